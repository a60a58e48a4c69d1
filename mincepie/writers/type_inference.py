"""Infers the Arrow type of a column of Python values.

Arrow's own inference depends on the order of the values, and silently converts a datetime to a
date or True to 1.0. Here a column that no type represents exactly becomes text.

A `dtype` is None (only nulls so far), TEXT, an Arrow type, IntegerType, ListType or a dict of
field types.
"""

import datetime
import decimal
from bisect import bisect_right
from functools import reduce
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mincepie.core.nanoseconds import count_nanoseconds, drop_nanosecond, has_nanosecond_precision
from mincepie.writers.tabular import replace_pandas_nulls, transpose_rows
from mincepie.writers.text_encoding import to_json_type, to_text

TEXT = "text"
_MAX_FIELD_COUNT = 1024  # a dict with more keys is data, not a record
_SCALAR_TYPES = {str: pa.string(), bool: pa.bool_(), float: pa.float64(), bytes: pa.binary()}
_LEAF_TYPES = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, np.generic)
_TIME_TYPES = (datetime.datetime, datetime.time, datetime.timedelta)
_NANOSECOND_TYPES = {
    pa.timestamp("us"): pa.timestamp("ns"),
    pa.timestamp("us", "UTC"): pa.timestamp("ns", "UTC"),
    pa.duration("us"): pa.duration("ns"),
    pa.time64("us"): pa.time64("ns"),
}


class IntegerType(NamedTuple):
    """`rank` indexes _INTEGER_BOUNDS: the values fit a float64, an int64 or a decimal."""

    rank: int


_INTEGER_BOUNDS = 2**53, 2**63, 10**38


class ListType(NamedTuple):
    item: Any


def infer_type(cells: Any) -> Any:
    if isinstance(cells, np.ndarray):
        if cells.dtype == np.int64 and len(cells):
            return _infer_integer_type(cells.min(), cells.max())
        return pa.from_numpy_dtype(cells.dtype)
    cells = replace_pandas_nulls(cells)
    if len(set(map(type, cells))) == 1:
        return _infer_uniform_type(cells, type(cells[0]))
    types = dict.fromkeys(map(type, cells))
    groups = ((cls, [cell for cell in cells if type(cell) is cls]) for cls in types)
    return reduce(widen_types, (_infer_uniform_type(group, cls) for cls, group in groups), None)


def _infer_uniform_type(cells: list[Any], cls: type) -> Any:
    if cls is type(None) or cls in _SCALAR_TYPES:
        return _SCALAR_TYPES.get(cls)
    if cls is int or cls is np.int64:
        return _infer_integer_type(min(cells), max(cells))
    if issubclass(cls, dict):
        fields = transpose_rows(cells)
        return _limit_fields({name: infer_type(column) for name, column in fields.items()})
    if issubclass(cls, list | tuple | set | frozenset | np.ndarray):
        is_scalar = cls is np.ndarray and not all(cell.ndim for cell in cells)
        return TEXT if is_scalar else ListType(infer_type(_flatten_lists(cells)))
    if issubclass(cls, _TIME_TYPES) and cls not in _TIME_TYPES:
        dtype = infer_type(list(map(drop_nanosecond, cells)))
        is_precise = any(map(has_nanosecond_precision, cells))
        return _NANOSECOND_TYPES.get(dtype, dtype) if is_precise else dtype
    if issubclass(cls, datetime.datetime | datetime.time):
        has_tzinfo_values = {cell.tzinfo is not None for cell in cells}
        if True in has_tzinfo_values:
            needs_text = len(has_tzinfo_values) > 1 or issubclass(cls, datetime.time)
            return TEXT if needs_text else pa.timestamp("us", "UTC")
    try:
        return pa.array(cells).type if issubclass(cls, _LEAF_TYPES) else TEXT
    except (pa.ArrowException, TypeError):
        return TEXT


def _infer_integer_type(minimum: Any, maximum: Any) -> Any:
    magnitude = max(~int(minimum), int(maximum))
    rank = bisect_right(_INTEGER_BOUNDS, magnitude)
    return IntegerType(rank) if rank < len(_INTEGER_BOUNDS) else TEXT


def _limit_fields(fields: dict[str, Any]) -> Any:
    return fields if len(fields) <= _MAX_FIELD_COUNT else TEXT


def _flatten_lists(cells: list[Any]) -> Any:
    """The items of some lists. A NumPy array, if they are all vectors of one numeric dtype."""
    if cells and all(type(cell) is np.ndarray and cell.ndim == 1 for cell in cells):
        dtypes = {cell.dtype for cell in cells}
        if len(dtypes) == 1 and cells[0].dtype.kind in "biuf" and cells[0].dtype.itemsize <= 8:
            return np.concatenate(cells)
    ordered = (to_json_type(cell) if isinstance(cell, set | frozenset) else cell for cell in cells)
    return list(chain.from_iterable(ordered))


def widen_types(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, ListType) and isinstance(second, ListType):
        return ListType(widen_types(first.item, second.item))
    if isinstance(first, dict) and isinstance(second, dict):
        names = first | second
        return _limit_fields(
            {name: widen_types(first.get(name), second.get(name)) for name in names}
        )
    if type(first) is type(second) and first == second:
        return first
    for other_type, nanosecond_type in (first, second), (second, first):
        if _is_nanosecond_type(nanosecond_type) and isinstance(other_type, pa.DataType):
            return (
                nanosecond_type
                if nanosecond_type.equals(_NANOSECOND_TYPES.get(other_type, other_type))
                else TEXT
            )
    if all(isinstance(dtype, pa.Decimal128Type) for dtype in (first, second)):
        scale = max(first.scale, second.scale)
        digits = scale + max(first.precision - first.scale, second.precision - second.scale)
        return pa.decimal128(digits, scale) if digits <= 38 else TEXT
    ranks = _get_rank(first), _get_rank(second)
    if None in ranks:
        return TEXT
    if min(ranks) < 0:
        return pa.float64() if max(ranks) <= 0 else TEXT
    return IntegerType(max(ranks))


def _is_nanosecond_type(dtype: Any) -> bool:
    return getattr(dtype, "unit", None) == "ns"


def _get_rank(dtype: Any) -> Any:
    """Return the IntegerType rank of `dtype`, -1 for a float type, or None if it is not numeric."""
    if isinstance(dtype, IntegerType):
        return dtype.rank
    if isinstance(dtype, pa.DataType) and pa.types.is_integer(dtype):
        return 2 if dtype == pa.uint64() else int(dtype == pa.int64())
    return -1 if isinstance(dtype, pa.DataType) and pa.types.is_floating(dtype) else None


def build_array(cells: Any, dtype: Any) -> Any:
    """Convert `cells` to an Arrow array of the inferred `dtype`."""
    cells = replace_pandas_nulls(cells)
    if isinstance(dtype, ListType):
        sizes = (0 if cell is None else len(cell) for cell in cells)
        offsets = pa.array(accumulate(sizes, initial=0), pa.int32())
        lists = [cell for cell in cells if cell is not None]
        items = build_array(_flatten_lists(lists), dtype.item)
        return pa.ListArray.from_arrays(offsets, items, mask=_build_null_mask(cells))
    if isinstance(dtype, dict) and dtype:
        fields = transpose_rows([cell or {} for cell in cells])
        nulls = [None] * len(cells)
        arrays = [build_array(fields.get(name) or nulls, dtype[name]) for name in dtype]
        return pa.StructArray.from_arrays(arrays, list(dtype), mask=_build_null_mask(cells))
    if dtype is None or isinstance(dtype, dict | str):  # Parquet has no struct without fields
        return pa.array([None if cell is None else to_text(cell) for cell in cells], pa.string())
    if isinstance(dtype, IntegerType):
        dtype = pa.decimal128(38) if dtype.rank == 2 else pa.int64()
        if pa.types.is_decimal(dtype):
            cells = [None if cell is None else int(cell) for cell in cells]
    elif _is_nanosecond_type(dtype):
        return pa.array(map(_encode_nanoseconds, cells), pa.int64()).cast(dtype)
    return pa.array(cells).cast(dtype) if isinstance(cells, np.ndarray) else pa.array(cells, dtype)


def _encode_nanoseconds(cell: Any) -> int | None:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.item()  # None for NaT, and an int for the unit ns
    if cell is None or type(cell) is int:
        return cell
    if abs(count := count_nanoseconds(cell)) >= 2**63:
        raise ValueError(
            f"{cell} is out of range for a column with nanosecond values, which spans 292 years "
            "either side of 1970 or of zero; replace it with None, or write to a .jsonl file"
        )
    return count


def _build_null_mask(cells: list[Any]) -> Any:
    return pa.array([cell is None for cell in cells], pa.bool_())
