"""Turns the arrays of a user's `Columns` into the column types that the engine works on."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mincepie.columnar import buffers
from mincepie.columnar.batch import ColumnBatch
from mincepie.columnar.buffers import Array
from mincepie.columnar.encoding import build_struct, encode_column, has_valid_names, repeat_value
from mincepie.core.columns import Columns, is_array

_MAX_CHUNK_ROWS, _MAX_CHUNK_BYTES = 1 << 18, 4 << 20
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
#: For each test of an Arrow type, a type whose items are the same Python objects.
_CONVERSIONS = (
    (pa.types.is_integer, pa.int64()),
    (pa.types.is_float32, pa.float64()),
    (pa.types.is_float64, pa.float64()),
    (pa.types.is_boolean, pa.bool_()),
    (pa.types.is_string, pa.string()),
    (pa.types.is_large_string, pa.string()),
    (pa.types.is_binary, pa.binary()),
    (pa.types.is_large_binary, pa.binary()),
)


def split_columns(columns: Columns) -> Iterator[Columns]:
    """The same pairs, in chunks that stay small when their shared strings are expanded."""
    row_bytes = _estimate_row_bytes((columns.keys, columns.values)) if len(columns) else 1
    step = max(1, min(_MAX_CHUNK_ROWS, _MAX_CHUNK_BYTES // row_bytes))
    return (columns.slice_rows(start, start + step) for start in range(0, len(columns), step))


def convert_columns(columns: Columns) -> ColumnBatch | None:
    """A copy of `columns`, whose buffers the mapper may reuse. None if it needs the object path."""
    if (keys := _convert_side(columns.keys, len(columns))) is None:
        return None
    values = _convert_side(columns.values, len(columns))
    return None if values is None else ColumnBatch(keys, values)


def count_dictionary_keys(keys: Any) -> Columns | None:
    """Each distinct key with its count, if `keys` has codes that can be counted with no hashing."""
    return Columns(*keys.value_counts().flatten()) if isinstance(keys, pa.DictionaryArray) else None


def _estimate_row_bytes(source: Any) -> int:
    """The size of a row of a table, array, scalar or tuple of those. Rows may share one string."""
    if isinstance(source, pa.RecordBatch | pa.Table):
        source = tuple(source.columns)
    if isinstance(source, tuple):
        return 1 + sum(map(_estimate_row_bytes, source))
    if not is_array(source):
        return sys.getsizeof(source) if isinstance(source, str | bytes) else 8
    if isinstance(source, np.ndarray) and source.dtype == object:
        return max(map(sys.getsizeof, source.tolist()))
    chunks: list[Array] = source.chunks if isinstance(source, pa.ChunkedArray) else [source]
    if isinstance(chunks[0], pa.DictionaryArray) and chunks[0].type.value_type in _TEXT_TYPES:
        lengths = (pc.max(pc.binary_length(chunk.dictionary)).as_py() for chunk in chunks)
        return 8 + max(filter(None, lengths), default=0)
    return int(getattr(source, "nbytes", 0)) // len(source)


def _convert_side(side: Any, row_count: int) -> Array | None:
    names = None
    if isinstance(side, pa.RecordBatch | pa.Table):
        side, names = tuple(side.columns), side.schema.names
        if not has_valid_names(names):
            return None
    if is_array(side):
        return _convert_array(side)
    if not (isinstance(side, tuple) and all(map(is_array, side))):
        return repeat_value(side, row_count)
    arrays = list(map(_convert_array, side))
    return None if any(array is None for array in arrays) else build_struct(arrays, names)


def _convert_array(array: Any) -> Array | None:
    if type(array) is np.ndarray and array.ndim == 1 and array.dtype.isnative:
        if array.dtype.kind in "USO":
            return None if isinstance(array[0], tuple | dict) else encode_column(array.tolist())
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            return None
        array = buffers.from_numpy(array)
    if not isinstance(array, pa.Array | pa.ChunkedArray):
        return None
    item_type = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    target = next((target for matches, target in _CONVERSIONS if matches(item_type)), None)
    if target is None:
        return None
    try:
        array = array.cast(item_type).cast(target)
    except pa.ArrowInvalid:  # a uint64 beyond int64
        return None
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return pa.concat_arrays([*chunks, pa.nulls(0, target)])  # two arrays, to force a copy
