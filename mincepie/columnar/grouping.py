"""Grouping and sorting of columns, in the order of `sort_keys.get_sort_key`."""

import operator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mincepie.columnar import buffers
from mincepie.columnar.batch import ColumnBatch
from mincepie.columnar.buffers import Array, Vector
from mincepie.columnar.encoding import get_fields, is_tuple

_GROUPABLE_TYPES = (pa.string(), pa.binary(), pa.int64(), pa.float64(), pa.bool_())
_PREFIX_MASKS = np.array([2**64 - 2 ** (64 - 8 * length) for length in range(9)], np.uint64)


class Groups(NamedTuple):
    #: For each row, the index of its key in `keys`.
    codes: Vector
    #: The distinct keys, in the order of their first rows.
    keys: Array


def is_groupable(array: Array) -> bool:
    """Whether Arrow's equality and order are Python's for these items."""
    if pa.types.is_struct(array.type) and not is_tuple(array):
        return False
    for field in get_fields(array):
        if field.type not in _GROUPABLE_TYPES or field.null_count:
            return False
        if field.type == pa.float64():
            floats = buffers.to_numpy(field)
            if np.isnan(floats).any() or np.signbit(floats[floats == 0]).any():
                return False
    return True


def group_rows(keys: Array) -> Groups:
    """Number the distinct items of a groupable column."""
    if not is_tuple(keys):
        encoded = keys.dictionary_encode()
        return Groups(buffers.to_numpy(encoded.indices), encoded.dictionary)
    first, *others = map(group_rows, get_fields(keys))
    codes = first.codes
    for field in others:
        combined = codes.astype(np.int64) * len(field.keys) + field.codes
        codes = group_rows(buffers.from_numpy(combined)).codes
    return Groups(codes, buffers.take_rows(keys, find_first_rows(codes)))


def find_first_rows(codes: Vector) -> Vector:
    """The first row of each group. Codes are in order of appearance, so it sets a new maximum."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def argsort_columns(*arrays: Array) -> Vector:
    """The stable order of rows by groupable columns, the first of which is the most significant."""
    fields = [field for array in arrays for field in get_fields(array)]
    if len(fields) == 1 and buffers.is_text(fields[0]) and len(fields[0]) > 1:
        return _argsort_text(fields[0])
    return _argsort_in_arrow(fields)


def _argsort_text(array: Array) -> Vector:
    """NumPy sorts eight bytes of each item several times as fast as Arrow compares strings."""
    prefixes = _load_prefixes(array)
    order = np.argsort(prefixes)
    prefixes = prefixes.take(order)
    equals_next = prefixes[:-1] == prefixes[1:]
    is_tied = np.append(equals_next, False) | np.append(False, equals_next)
    tied_rows = np.sort(order[is_tied])
    order[is_tied] = tied_rows.take(_argsort_in_arrow([buffers.take_rows(array, tied_rows)]))
    return order


def _load_prefixes(array: Array) -> Vector:
    """The eight bytes of each item that follow the prefix common to all, padded with zeros."""
    lowest, highest = pc.min_max(array.view(pa.binary())).as_py().values()
    common_length = sum(takewhile(bool, map(operator.eq, lowest, highest)))
    offsets, data = buffers.get_offsets(array), bytes(buffers.get_data(array)) + bytes(8)
    words = np.ndarray(len(data) - 7, ">u8", data, strides=(1,))  # one at each byte
    prefixes = words[offsets[:-1] - offsets[0] + common_length].astype(np.uint64)
    return prefixes & _PREFIX_MASKS.take(np.diff(offsets) - common_length, mode="clip")


def _argsort_in_arrow(fields: list[Array]) -> Vector:
    names = list(map(str, range(len(fields))))
    rows = pa.RecordBatch.from_arrays(fields, names)
    order = pc.sort_indices(rows, [(name, "ascending") for name in names])
    return buffers.to_numpy(order.view(pa.int64()))


def argsort_codes(codes: Vector, code_count: int) -> tuple[Vector, Vector]:
    """The stable order of rows by `codes`, and where each code starts and the last ends in it."""
    if code_count <= 1 << 16:  # NumPy has a radix sort for these
        order = np.argsort(
            codes.astype(np.uint8 if code_count <= 256 else np.uint16), kind="stable"
        )
    else:
        order = np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & 0xFFFFFFFF
    bounds = np.zeros(code_count + 1, np.int64)
    np.cumsum(np.bincount(codes, minlength=code_count), out=bounds[1:])
    return order, bounds


def group_sorted(keys: Array) -> tuple[Array, Vector, Vector]:
    """The distinct keys in order, the order of the rows, and each key's bounds in that order."""
    groups = group_rows(keys)
    key_order = argsort_columns(groups.keys)
    ranks = np.empty(len(key_order), np.int32)
    ranks[key_order] = np.arange(len(key_order))
    row_order, bounds = argsort_codes(ranks.take(groups.codes), len(ranks))
    return buffers.take_rows(groups.keys, key_order), row_order, bounds


def sort_rows(batch: ColumnBatch, *, by_value: bool, limit: int | None) -> ColumnBatch | None:
    """The first `limit` rows by key, or by descending value and then key. The sort is stable."""
    if not is_groupable(batch.keys):
        return None
    if not by_value:
        return batch.take_rows(argsort_columns(batch.keys)[:limit])
    if batch.values.type not in (pa.int64(), pa.float64()) or not is_groupable(batch.values):
        return None
    numbers = buffers.to_numpy(batch.values)
    if limit and limit < len(numbers):  # only these rows need their keys compared
        rows = np.flatnonzero(numbers >= np.partition(numbers, -limit)[-limit])
        batch, numbers = batch.take_rows(rows), numbers.take(rows)
    negated = ~numbers if numbers.dtype == np.int64 else -numbers
    return batch.take_rows(argsort_columns(buffers.from_numpy(negated), batch.keys)[:limit])
