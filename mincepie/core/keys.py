"""Key equality, canonical keys, and the hash that assigns a key to a partition."""

import copy
import dataclasses
import datetime
import functools
import operator
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain
from types import ModuleType, NoneType
from typing import Any
from zlib import crc32

from mincepie.core import sort_keys
from mincepie.core.value_copy import copy_value, is_numpy_scalar, is_plain_tuple_type

#: Every NaN key becomes this object, which dicts and tuples then match by identity.
NAN = float("nan")

_DATETIME = datetime.datetime
_PLAIN_TYPES = frozenset({str, int, bytes, bool, NoneType, datetime.date})
#: The tzinfo types with which a datetime is plain too.
_FIXED_ZONES = frozenset({NoneType, datetime.timezone})
_TIME_TYPES = (datetime.datetime, datetime.timedelta)
_CONTAINER_TYPES = (tuple, list, frozenset)


def canonicalize_key(key: Any) -> Any:
    """Return a validated copy of `key`, with `NAN` for any NaN and with `wrap_times` applied."""
    cls = type(key)
    if cls is tuple:
        for part in key:
            if type(part) not in _PLAIN_TYPES and (
                type(part) is not _DATETIME or type(part.tzinfo) not in _FIXED_ZONES
            ):
                return tuple(map(canonicalize_key, key))
        return key
    if cls in _PLAIN_TYPES:
        return key
    if cls is _DATETIME:
        return key if type(key.tzinfo) in _FIXED_ZONES else _wrap_time(key)
    if cls is float or is_numpy_scalar(key):
        return key if key == key else NAN
    if is_plain_tuple_type(cls) and (_PLAIN_TYPES.issuperset(map(type, key)) or are_plain(key)):
        return key
    return _validate_and_copy(key)


def _validate_and_copy(key: Any) -> Any:
    name = type(key).__name__
    try:
        hash(key)
    except TypeError:
        raise TypeError(f"a {name} cannot be a key or part of one; use a tuple") from None
    if type(key) is frozenset:
        return frozenset(map(canonicalize_key, key))
    if isinstance(key, tuple) and hasattr(key, "_make"):
        return key._make(map(canonicalize_key, key))
    if sort_keys.is_pandas_null_type(type(key)):  # a singleton, which dicts match by identity
        return key
    if key != key:
        return NAN
    if name == "Decimal":
        from mincepie.core import decimal_key  # most jobs need not load the decimal module

        if decimal_key.is_decimal(key):
            return decimal_key.make_comparable(key)
    key_copy = wrap_times(copy_value(key)[0])
    if key_copy != wrap_times(key):
        raise TypeError(
            f"a {name} cannot be a key, since a copy of it is not equal to it; "
            "use a tuple or a frozen dataclass"
        )
    return key_copy


def wrap_times(key: Any) -> Any:
    """`key` with a proxy for each time value in it that would not compare by instant."""
    return replace_times(key, _wrap_time)


def unwrap_times(key: Any) -> Any:
    """The inverse of `wrap_times`, for a key that user code receives."""
    return replace_times(key, _unwrap_time)


def replace_times(key: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply `convert` to each datetime and timedelta in `key`. An unchanged `key` is not copied."""
    cls: Any = type(key)
    if cls in _PLAIN_TYPES or cls is float:
        return key
    if isinstance(key, _TIME_TYPES):
        return convert(key)
    if cls in _CONTAINER_TYPES or (isinstance(key, tuple) and hasattr(cls, "_make")):
        parts = [replace_times(part, convert) for part in key]
        return key if all(map(operator.is_, parts, key)) else getattr(cls, "_make", cls)(parts)
    converted = key
    for name in _get_compared_fields(cls):
        value = getattr(key, name, None)
        if (new_value := replace_times(value, convert)) is not value:
            converted = copy.copy(key) if converted is key else converted
            object.__setattr__(converted, name, new_value)  # the dataclass may be frozen
    return converted


@functools.lru_cache(256)
def _get_compared_fields(cls: type) -> list[str]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field.name for field in fields if field.compare]


def may_need_proxies(values: Collection[Any]) -> bool:
    """False only if `wrap_times` would change none of `values`. Faster than calling it."""
    types: set[Any] = set(map(type, values)) - _PLAIN_TYPES - {float, datetime.timedelta}
    if not types:
        return False
    if _DATETIME in types and _have_fixed_zones(values):
        types.remove(_DATETIME)
    if containers := {cls for cls in types if issubclass(cls, _CONTAINER_TYPES)}:
        if not isinstance(values, list):  # they may not fit in memory
            return True
        parts = chain.from_iterable(value for value in values if type(value) in containers)
        if may_need_proxies(list(parts)):
            return True
    return any(issubclass(cls, _TIME_TYPES) or _get_compared_fields(cls) for cls in types)


def is_ambiguous(value: datetime.datetime) -> bool:
    """Whether the UTC offset depends on `fold`, as it does in a repeated or a skipped hour."""
    return value.utcoffset() != value.replace(fold=1 - value.fold).utcoffset()


def _wrap_time(value: Any) -> Any:
    return _import_time_proxies().create_proxy(value) if _needs_proxy(value) else value


def _unwrap_time(value: Any) -> Any:
    return value if type(value) in _TIME_TYPES else _import_time_proxies().get_original(value)


def _needs_proxy(value: Any) -> bool:
    zone_type = type(getattr(value, "tzinfo", None))
    if type(value) is not _DATETIME:
        if sort_keys.is_pandas_null_type(type(value)):
            return False
        # pandas ignores `fold` in its hash, and the nanoseconds of other classes in its `==`.
        has_nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
        return bool(has_nanoseconds) or zone_type not in _FIXED_ZONES
    if zone_type.__module__ == "zoneinfo":
        return is_ambiguous(value)
    # pytz has a tzinfo for each offset. In dateutil, two wall times can be one instant.
    return zone_type not in _FIXED_ZONES and not zone_type.__module__.startswith("pytz")


@functools.cache
def _import_time_proxies() -> ModuleType:
    from mincepie.core import time_proxies  # few jobs need it

    return time_proxies


def pair_with_hash(key: Any) -> tuple[int, Any]:
    """Equal only for keys that a dict treats as equal. NumPy's `==` matches more, or raises."""
    return hash(key), key


def are_plain(keys: Collection[Any]) -> bool:
    """Whether these keys are canonical as they are, and `==` alone groups them."""
    types = set(map(type, keys)) - _PLAIN_TYPES
    return not types or (types == {_DATETIME} and _have_fixed_zones(keys))


def _have_fixed_zones(values: Collection[Any]) -> bool:
    return {type(value.tzinfo) for value in values if type(value) is _DATETIME} <= _FIXED_ZONES


def canonicalize_keys(keys: list[Any]) -> list[Any]:
    """Canonicalize unpickled keys: pickling preserves neither the identity of NAN nor proxies."""
    return keys if are_plain(keys) else list(map(canonicalize_key, keys))


def compute_stable_hash(key: Any) -> int:
    """A hash that agrees with `==` and is the same in every process, as `hash` is not."""
    cls = type(key)
    if cls is str:
        return crc32(key.encode("utf-8", "surrogatepass"))
    if cls is int:
        return hash(key)
    if cls is tuple:
        return hash(tuple(map(compute_stable_hash, key)))
    return _hash_sort_key(sort_keys.get_sort_key(key))


def _hash_sort_key(key: sort_keys.SortKey) -> int:
    rank, payload = key
    if rank == sort_keys.TEXT:
        return compute_stable_hash(payload)
    if rank == sort_keys.BYTES:
        return crc32(payload)
    if type(payload) is tuple:
        return hash(tuple(map(_hash_sort_key, payload)))
    return 0 if rank == sort_keys.OPAQUE else hash(payload)


def compute_partitions(keys: list[Any], count: int) -> list[int]:
    """Return each key's partition. `count` is prime, so round numbers are distributed evenly."""
    if set(map(type, keys)) == {str}:  # not a subclass, which may have an == of its own
        with suppress(UnicodeEncodeError):
            return [key_hash % count for key_hash in map(crc32, map(str.encode, keys))]
    return [key_hash % count for key_hash in map(compute_stable_hash, keys)]


class KeyInterner:
    """Replaces each opaque key by the first equal one, since sorting may not make them adjacent.

    Interned keys are numbered, since their `<` may leave unequal keys tied.
    """

    def __init__(self) -> None:
        self._interned: dict[Any, Any] = {}
        self._seen_numbers: set[int] = set()
        self._last_number: int | None = None

    def intern_keys(self, keys: list[Any]) -> list[Any]:
        if are_plain(keys):
            return keys
        return list(map(self._intern_key, keys))

    def check_adjacent(self, keys: list[Any]) -> None:
        """Given each batch of sorted `keys`, raise TypeError if equal keys are not adjacent."""
        for key in keys if self._interned else ():
            number = key.number if type(key) is sort_keys.NumberedKey else None
            if number is not None and number != self._last_number:
                if number in self._seen_numbers:
                    raise TypeError(
                        f"keys such as {key.key!r:.200} do not fit in --memory, and cannot be "
                        "sorted on disk since their < is no total order; use tuples"
                    )
                self._seen_numbers.add(number)
            self._last_number = number

    def _intern_key(self, key: Any) -> Any:
        if not _is_opaque(sort_keys.get_sort_key(key)):
            return key
        return self._interned.setdefault(key, sort_keys.NumberedKey(len(self._interned), key))


def _is_opaque(key: sort_keys.SortKey) -> bool:
    rank, payload = key
    return any(map(_is_opaque, payload)) if type(payload) is tuple else rank == sort_keys.OPAQUE
