"""Conversions between Arrow and NumPy that go through the buffers.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas wherever it is installed, which
would cost each worker a quarter of a second and 45 MB.
"""

from typing import Any

import numpy as np
import pyarrow as pa

#: A `pyarrow.Array`, and a NumPy array. Their stubs are too narrow for generic code.
Array = Any
Vector = Any

_DTYPES = {pa.int32(): np.int32, pa.int64(): np.int64, pa.float64(): np.float64}


def from_numpy(vector: Vector, is_valid: Vector = None) -> Array:
    """An array that shares the memory of a numeric `vector`. It is null where not `is_valid`."""
    vector = vector if vector.flags.c_contiguous else vector.copy()
    data = _pack_bits(vector) if vector.dtype == bool else pa.py_buffer(vector)
    buffers: Any = [None if is_valid is None else _pack_bits(is_valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(vector.dtype), len(vector), buffers)


def to_numpy(array: Array) -> Vector:
    """A view of an int32, int64 or float64 array, or a copy of a bool one. Nulls are undefined."""
    if array.type == pa.bool_():
        return to_numpy(array.cast(pa.int32())).astype(bool)
    dtype = np.dtype(_DTYPES[array.type])
    return np.frombuffer(
        array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize
    )


def is_text(array: Array) -> bool:
    """Whether `array` holds str or bytes."""
    return array.type in (pa.string(), pa.binary())


def get_offsets(array: Array) -> Vector:
    """The start of each item of a str or bytes array in its data buffer, and the last end."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)


def get_data(array: Array) -> memoryview:
    """The bytes of all items of a str or bytes array, joined."""
    offsets = get_offsets(array)
    return memoryview(array.buffers()[2] or b"").cast("B")[offsets[0] : offsets[-1]]


def build_text(arrow_type: Any, offsets: Vector, data: Any, is_valid: Vector = None) -> Array:
    validity = None if is_valid is None else _pack_bits(is_valid)
    buffers: Any = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(arrow_type, len(offsets) - 1, buffers)


def make_scalar(text: str) -> Any:
    data = text.encode()
    return build_text(pa.string(), np.array([0, len(data)], np.int32), data)[0]


def take_rows(rows: Any, indexes: Vector) -> Any:
    """The items of an array, or the rows of a batch, at `indexes`."""
    return rows.take(from_numpy(indexes))


def _pack_bits(flags: Vector) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little").data)
