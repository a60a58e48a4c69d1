"""Copies of values as they were when yielded, and estimates of the memory that they take."""

import datetime
import functools
import operator
import pickle
import sys
from collections.abc import Callable
from itertools import chain, islice
from types import GeneratorType
from typing import Any

from mincepie.core.column_names import Row

#: Bytes of memory for a pair of small objects in two lists.
PAIR_BYTES = 110
#: The share of PAIR_BYTES that is reserved for the key object, and for the value object.
SMALL_KEY_BYTES, SMALL_VALUE_BYTES = 60, 32
#: Further bytes for a key that has an entry and a list in a table.
TABLE_ENTRY_BYTES = 150

#: Immutable types whose instances are all small. An int can have any size.
FIXED_SIZE_TYPES: frozenset[type] = frozenset(
    {float, bool, type(None), datetime.date, datetime.datetime}
)
ATOMIC_TYPES = FIXED_SIZE_TYPES | {int, str, bytes}
_CONTAINER_TYPES = frozenset({list, dict, Row, set, frozenset})
_get_size = operator.methodcaller("__sizeof__")  # several times as fast as sys.getsizeof
_OBJECT_BYTES = 56
_COMPARISON_METHODS = ("__eq__", "__lt__", "__hash__")

_TypePredicate = Callable[[type], bool]
_cache_by_type: Callable[[_TypePredicate], _TypePredicate] = functools.lru_cache(256)


def copy_value(value: Any) -> tuple[Any, int]:
    """Return a deep copy of `value` and its estimated size. Raise if it cannot be pickled."""
    cls = type(value)
    if cls in ATOMIC_TYPES:
        return value, value.__sizeof__()
    if cls is tuple or cls is list:
        if size := _measure_flat(value):
            return value[:], size
        if cls is tuple:
            copies, sizes = zip(*map(copy_value, value), strict=True)
            return copies, _OBJECT_BYTES + sum(sizes)
    elif cls is dict or cls is Row:
        if _measure_flat(value) and (size := _measure_flat(value.values())):
            return value.copy(), size + sys.getsizeof(value)
    elif is_numpy_scalar(value):
        return value, 32 + value.nbytes
    elif cls.__name__ == "ndarray" and cls.__module__ == "numpy" and not value.dtype.hasobject:
        return value.copy(order="K"), 2 * _OBJECT_BYTES + value.nbytes
    elif is_plain_tuple_type(cls) and (size := _measure_flat(value)) and _is_picklable_class(cls):
        return value, size
    elif cls is GeneratorType:
        raise TypeError("a generator cannot be a value; make it a list, or yield its pairs")
    data = pickle.dumps(value, 5)
    return pickle.loads(data), _estimate_from_pickle(value, len(data))


def _estimate_from_pickle(value: Any, pickled_size: int) -> int:
    cls = type(value)
    if (cls is set or cls is frozenset) and (size := _measure_flat(value)):
        return size + sys.getsizeof(value)
    # Objects take several times their pickled size, except for large arrays and other buffers.
    object_bytes = pickled_size if cls in _CONTAINER_TYPES else min(pickled_size, 1 << 18)
    return 4 * _OBJECT_BYTES + pickled_size + 3 * object_bytes


@_cache_by_type
def is_plain_tuple_type(cls: type) -> bool:
    """Whether `cls` is tuple, or a named tuple with no `__dict__` and no custom comparison."""
    if cls is tuple:
        return True
    if cls.__bases__ != (tuple,) or not hasattr(cls, "_make") or cls.__dictoffset__:
        return False
    return all(getattr(cls, name) is getattr(tuple, name) for name in _COMPARISON_METHODS)


@_cache_by_type
def _is_picklable_class(cls: type) -> bool:
    """Whether pickle can reference `cls`. If not, the record that yields an instance must fail."""
    try:
        pickle.dumps(cls)
    except (pickle.PicklingError, AttributeError):
        return False
    return True


def _measure_flat(parts: Any) -> int:
    """Return the estimated size of a container of atomic values, or 0 for any other container."""
    size = _OBJECT_BYTES
    for part in parts:
        if type(part) not in ATOMIC_TYPES:
            return 0
        size += 8 + part.__sizeof__()
    return size


def is_numpy_scalar(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and isinstance(value, numpy.generic) and type(value) is not numpy.void)


def estimate_size(value: Any) -> int:
    """Return the estimated size of a key or value that has already been copied."""
    cls = type(value)
    if cls in ATOMIC_TYPES:
        return int(value.__sizeof__())
    if isinstance(value, tuple):
        return _measure_flat(value) or _OBJECT_BYTES + sum(map(estimate_size, value))
    if cls is list or cls is dict or cls is Row or cls.__module__ == "numpy":
        return copy_value(value)[1]
    try:
        return _estimate_from_pickle(value, len(pickle.dumps(value, 5)))
    except (pickle.PicklingError, AttributeError, TypeError):
        return _OBJECT_BYTES  # reported when the value is written


def estimate_total_size(objects: list[Any]) -> int:
    """Return the estimated size of all `objects`. A sample would miss rare large ones."""
    types = set(map(type, objects))
    if types <= ATOMIC_TYPES:
        get_size: Any = types.pop().__sizeof__ if len(types) == 1 else _get_size
        return sum(map(get_size, objects))
    if types == {tuple}:
        parts = list(chain.from_iterable(objects))
        return _OBJECT_BYTES * len(objects) + 8 * len(parts) + estimate_total_size(parts)
    return sum(map(estimate_size, objects))


def estimate_extra_key_bytes(keys: list[Any]) -> int:
    """Return the estimated size of `keys` in excess of SMALL_KEY_BYTES each."""
    return max(0, estimate_total_size(keys) - SMALL_KEY_BYTES * len(keys))


def estimate_pair_bytes(values: list[Any]) -> int:
    """Return the estimated size of pairs that have these `values` and small keys."""
    extra_bytes = estimate_total_size(values) - SMALL_VALUE_BYTES * len(values)
    return PAIR_BYTES * len(values) + max(0, extra_bytes)


def estimate_new_key_bytes(table: dict[Any, Any], previous_length: int) -> int:
    """Return the extra bytes of the keys inserted since `table` had `previous_length` entries."""
    return estimate_extra_key_bytes(list(islice(reversed(table), len(table) - previous_length)))
