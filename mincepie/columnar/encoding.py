"""Python objects to Arrow columns and back, with their exact types and values.

A column holds str, bytes, int, float, bool or None, or one of these with None. Tuples of one length
are a struct whose fields have empty names, and dicts with the same str keys are a struct too.
"""

import functools
import operator
import struct
from collections.abc import Sequence
from itertools import chain, repeat
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mincepie.columnar import buffers
from mincepie.columnar.buffers import Array, Vector

_NUMBER_FORMATS = {int: "q", float: "d", bool: "?"}
_MAX_FIELD_COUNT = 64  # a dict with more keys is data, not a record


def encode_column(items: Sequence[Any], item_type: type | None = None) -> Array | None:
    """`items` as an array, or None if no array holds them exactly.

    `item_type` is the exact type of every item, if the caller has checked that.
    """
    types = {item_type} if item_type else _find_types(items)
    if types == {tuple} or types == {dict}:
        return _encode_struct(items)
    return _encode_atoms(items, types)


def _encode_atoms(items: Sequence[Any], types: set[type]) -> Array | None:
    if types == {NoneType}:
        return pa.nulls(len(items))
    if len(types - {NoneType}) != 1:
        return None
    (item_type,) = types - {NoneType}
    if item_type not in (str, bytes, *_NUMBER_FORMATS):
        return None
    is_valid = None
    if NoneType in types:
        is_valid = np.fromiter(map(operator.is_not, items, repeat(None)), bool, len(items))
        items = [item_type() if item is None else item for item in items]
    try:
        if item_type in _NUMBER_FORMATS:
            code = _NUMBER_FORMATS[item_type]
            vector = np.frombuffer(struct.pack(f"{len(items)}{code}", *items), code)
            return buffers.from_numpy(vector, is_valid)
        return _encode_text(items, item_type, is_valid)
    except (struct.error, UnicodeEncodeError):  # beyond 64 bits, or a lone surrogate
        return None


def _encode_text(items: Sequence[Any], item_type: type, is_valid: Vector) -> Array:
    # One join and a search for the separators is several times as fast as a call for each item.
    data = "\0".join(items).encode() if item_type is str else b"\0".join(items)
    separators = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
    offsets = np.zeros(len(items) + 1, np.int32)
    if len(separators) == len(items) - 1:
        data = data.translate(None, b"\0")
        offsets[1:-1], offsets[-1] = separators - np.arange(len(separators)), len(data)
    else:
        encoded = list(map(str.encode, items)) if item_type is str else items
        data, offsets[1:] = b"".join(encoded), np.cumsum(list(map(len, encoded)))
    arrow_type = pa.string() if item_type is str else pa.binary()
    return buffers.build_text(arrow_type, offsets, data, is_valid)


def _encode_struct(rows: Sequence[Any]) -> Array | None:
    names = list(rows[0]) if type(rows[0]) is dict else None
    if not 0 < len(rows[0]) <= _MAX_FIELD_COUNT or len(set(map(len, rows))) > 1:
        return None
    if names:
        all_names = list(chain.from_iterable(rows))
        is_uniform = _find_types(all_names) == {str} and all_names == names * len(rows)
        if not (is_uniform and has_valid_names(names)):
            return None
        cells = list(chain.from_iterable(map(dict.values, rows)))
    else:
        cells = functools.reduce(operator.iadd, rows, [])
    arrays, field_count = [], len(rows[0])
    for field in range(field_count):
        items = cells[field::field_count]
        if (array := _encode_atoms(items, _find_types(items))) is None:
            return None
        arrays.append(array)
    return build_struct(arrays, names)


def _find_types(items: Sequence[Any]) -> set[type]:
    types = list(map(type, items))
    return set(types[:1] if types and types.count(types[0]) == len(types) else types)


def has_valid_names(names: list[Any]) -> bool:
    """Whether dicts with these keys can be a struct. An empty name would mean a tuple."""
    are_text = all(type(name) is str and name.isprintable() and name for name in names)
    return are_text and 0 < len(names) == len(set(names))


def build_struct(arrays: list[Array], names: list[str] | None) -> Array:
    """A column of dicts with these `names` as keys, or of tuples for None."""
    return pa.StructArray.from_arrays(arrays, names or [""] * len(arrays))


def is_tuple(array: Array) -> bool:
    return pa.types.is_struct(array.type) and not array.type.field(0).name


def get_fields(array: Array) -> list[Array]:
    """The columns of a tuple or dict array. Any other array is its own only field."""
    if not pa.types.is_struct(array.type):
        return [array]
    return [array.field(index) for index in range(array.type.num_fields)]


def decode_column(array: Array) -> list[Any]:
    """The Python objects that `array` stands for."""
    items: list[Any]
    if pa.types.is_struct(array.type):
        rows: Any = zip(*map(decode_column, get_fields(array)), strict=True)
        names = [field.name for field in array.type]
        items = list(rows if is_tuple(array) else map(dict, map(zip, repeat(names), rows)))
    elif not array.null_count and array.type in (pa.int64(), pa.float64()):
        items = buffers.to_numpy(array).tolist()
    else:
        items = array.to_pylist()
    return items


def get_item(array: Array, row: int) -> Any:
    if is_tuple(array):
        return tuple([field[row].as_py() for field in get_fields(array)])
    return array[row].as_py()


def sample_extremes(array: Array) -> list[Any]:
    """A few items that have the types and the range of all the items of `array`."""
    extremes = [pc.min_max(field).as_py().values() for field in get_fields(array)]
    if is_tuple(array):
        return list(zip(*extremes, strict=True))
    return list(extremes[0])


def repeat_value(value: Any, count: int) -> Array | None:
    """A column of `count` copies of `value`."""
    if type(value) is int and value.bit_length() < 64:
        return buffers.from_numpy(np.full(count, value, np.int64))
    if (array := encode_column([value])) is None:
        return None
    return pa.repeat(array[0], count)
