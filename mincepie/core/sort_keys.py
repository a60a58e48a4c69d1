"""One total order over keys of any type, the same in every process.

None comes first, then numbers, NaN, pandas' NA and NaT, text, bytes, tuples, sets, times, records
and the rest. Aware datetimes are ordered by instant. Otherwise this order agrees with Python's
wherever that can compare two keys, so plain keys are sorted natively.
"""

import datetime
import enum
import numbers
import operator
import sys
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from mincepie.core.value_copy import is_plain_tuple_type

NONE, NUMBER, NOT_A_NUMBER, TEXT, BYTES, TUPLE, SET, TIMESTAMP, DURATION, NAMED, OPAQUE = range(11)

#: A type rank, then an atomic value, an OpaqueKey or a tuple of sort keys.
SortKey = tuple[int, Any]

_ATOMIC_RANKS = {str: TEXT, int: NUMBER, bool: NUMBER, bytes: BYTES}
_BASE_CONVERTERS: list[tuple[Any, Any]] = [(str, str.__str__), (bytes, bytes), (tuple, tuple)]
_MICROSECOND = datetime.timedelta(microseconds=1)


class NumberedKey(NamedTuple):
    """Sorts as its key does, and by its number where that ties."""

    number: int
    key: Any


def get_sort_key(key: Any) -> SortKey:
    """Return a value that is comparable with every other sort key, and equal for equal keys."""
    cls = type(key)
    if cls in _ATOMIC_RANKS:
        return _ATOMIC_RANKS[cls], key
    if cls is float:
        return (NUMBER, key) if key == key else (NOT_A_NUMBER, 0)
    if cls is tuple or cls is list or (cls is not NumberedKey and is_plain_tuple_type(cls)):
        return _build_key(TUPLE, key)
    return (NONE, 0) if key is None else _convert_other(key)


def is_pandas_null_type(cls: type) -> bool:
    """Whether `kind` is the type of `pandas.NA` or `pandas.NaT`, without importing pandas."""
    return cls.__name__ in ("NAType", "NaTType") and cls.__module__.startswith("pandas")


def _build_key(rank: int, parts: Any) -> SortKey:
    return rank, tuple(map(get_sort_key, parts))


def _convert_other(key: Any) -> SortKey:
    cls = type(key)
    if cls is NumberedKey:
        return (*get_sort_key(key.key), key.number)  # type: ignore[return-value]
    if is_pandas_null_type(cls):
        return NOT_A_NUMBER, 2 if isinstance(key, datetime.datetime) else 1
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(key, numpy.generic | numpy.ndarray) and cls is not numpy.longdouble:
        return _convert_numpy(key)
    for base, convert in _BASE_CONVERTERS:
        if isinstance(key, base) and cls.__eq__ is base.__eq__:
            return get_sort_key(convert(key))
    if isinstance(key, numbers.Number):
        return _convert_number(key)
    if isinstance(key, frozenset | set):
        return SET, tuple(sorted(map(get_sort_key, key)))
    if isinstance(key, datetime.date):
        return _convert_date(key)
    if isinstance(key, datetime.time):
        offset = key.utcoffset()
        micros = _count_microseconds(datetime.date.min, key, offset)
        # A zero is omitted, which keeps the partitions of checkpoint format 1.
        nanosecond = filter(None, [getattr(key, "nanosecond", 0)])
        return _build_key(TIMESTAMP, (3 if offset is None else 4, micros, *nanosecond))
    if isinstance(key, datetime.timedelta):
        micros = (key.days * 86_400 + key.seconds) * 10**6 + key.microseconds
        return _build_key(DURATION, (micros, getattr(key, "nanoseconds", 0)))
    pathlib = sys.modules.get("pathlib")
    if pathlib and isinstance(key, pathlib.PurePath) and cls.__eq__ is pathlib.PurePath.__eq__:
        # Paths of one flavour are equal whatever their classes.
        if isinstance(key, pathlib.PureWindowsPath):
            return _build_key(NAMED, ("PureWindowsPath", [part.lower() for part in key.parts]))
        return _build_key(NAMED, ("PosixPath", key.parts))
    parts = _get_fields(key)
    return _build_key(NAMED, (cls.__name__, *parts)) if parts else (OPAQUE, OpaqueKey(key))


def _convert_number(key: Any) -> SortKey:
    if key != key:
        return NOT_A_NUMBER, 0
    if isinstance(key, complex):
        parts = "complex", key.real, key.imag
        return _build_key(NAMED, parts) if key.imag else (NUMBER, key.real)
    return NUMBER, int(key) if isinstance(key, int) else key


def _convert_numpy(key: Any) -> SortKey:
    if key.ndim or key.dtype.kind not in "mM" or key != key:
        return get_sort_key(key.tolist())
    if key.dtype.kind == "m" and key.dtype.name.endswith(("Y]", "M]")):  # of no fixed length
        return _build_key(NAMED, ("months", int(key.astype("m8[M]").astype("int64"))))
    truncated = key.astype(f"{key.dtype.kind}8[us]")
    nanoseconds = int((key - truncated).astype("m8[ns]").astype("int64"))
    rank, parts = get_sort_key(truncated.item())
    return (rank, parts) if rank == NUMBER else (rank, (*parts[:-1], (NUMBER, nanoseconds)))


def _convert_date(key: datetime.date) -> SortKey:
    if not isinstance(key, datetime.datetime):
        return _build_key(TIMESTAMP, (0, key.toordinal()))
    offset = key.utcoffset()
    micros = _count_microseconds(key.date(), key.time(), offset)
    nanosecond = getattr(key, "nanosecond", 0)
    return _build_key(TIMESTAMP, (1 if offset is None else 2, micros, nanosecond))


def _count_microseconds(date: datetime.date, time: datetime.time, utc_offset: Any) -> int:
    elapsed = datetime.datetime.combine(date, time, None) - datetime.datetime.min
    return int((elapsed - (utc_offset or datetime.timedelta())) // _MICROSECOND)


def _get_fields(key: Any) -> list[Any]:
    """Return the fields that define equality and order, or [] if they are unknown."""
    cls = type(key)
    if isinstance(key, enum.Enum):
        return [key.value, key.name]
    if cls.__module__ == "uuid":
        return [key.int]
    if hasattr(cls, "__dataclass_fields__") and _has_generated_comparisons(cls):
        import dataclasses

        return [getattr(key, field.name) for field in dataclasses.fields(key) if field.compare]
    return []


def _has_generated_comparisons(cls: Any) -> bool:
    """Whether `dataclass` generated `__eq__`, and `__lt__` too if that is defined."""
    methods = [cls.__eq__, cls.__lt__] if hasattr(cls.__lt__, "__code__") else [cls.__eq__]
    codes = [getattr(method, "__code__", None) for method in methods]
    return all(code and code.co_filename == "<string>" for code in codes)


class OpaqueKey:
    """A key with user-defined equality. Ordered by its own `<`, or else by its pickled state."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def __eq__(self, other: Any) -> bool:
        return not (self < other or other < self)

    def __lt__(self, other: "OpaqueKey") -> bool:
        try:
            return bool(self.key < other.key)
        except (TypeError, ValueError):
            return self._state < other._state

    def __repr__(self) -> str:
        return repr(self._state)

    @cached_property
    def _state(self) -> SortKey:
        key = self.key
        if isinstance(key, dict):
            state: Any = sorted(key.items(), key=lambda item: get_sort_key(item[0]))
        elif hasattr(key, "__qualname__"):
            state = key.__qualname__
        else:
            reduced = key.__reduce_ex__(2)
            state = reduced if isinstance(reduced, str) else reduced[1:3]
        return get_sort_key((type(key).__qualname__, state))


class ReversedKey:
    """A sort key that reverses the order of values."""

    def __init__(self, value: Any) -> None:
        self.sort_key = get_sort_key(value)

    def __lt__(self, other: "ReversedKey") -> bool:
        return other.sort_key < self.sort_key


def get_descending_key(value: Any) -> Any:
    """Return a sort key for numbers in descending order, then NaN, then the rest, descending."""
    if type(value) is int or type(value) is float:
        return -value
    rank, number = get_sort_key(value)
    if rank == NOT_A_NUMBER:
        return float("nan")
    if rank != NUMBER:
        return ReversedKey(value)
    # A Decimal's unary minus rounds to the context's precision.
    return number.copy_negate() if hasattr(number, "copy_negate") else -number


def argsort(keys: list[Any]) -> list[int]:
    """Return the indices that sort `keys` stably."""
    if _is_natively_sortable(keys):
        with suppress(TypeError):  # mixed types, such as str and int
            return sorted(range(len(keys)), key=keys.__getitem__)
    return sorted(range(len(keys)), key=list(map(get_sort_key, keys)).__getitem__)


def _is_natively_sortable(keys: list[Any]) -> bool:
    """Whether `<` either orders these keys or raises. With NaN or sets it would do neither."""
    types = set(map(type, keys))
    if tuple_types := set(filter(is_plain_tuple_type, types)) - {NumberedKey}:
        tuples = keys if types == tuple_types else [key for key in keys if type(key) in tuple_types]
        if not _is_natively_sortable(list(chain.from_iterable(tuples))):
            return False
    if not types - tuple_types <= {str, int, bool, bytes, float, datetime.date}:
        return False
    return float not in types or all(map(operator.eq, keys, keys))
