"""One pickled dict, written as a stream."""

import copyreg
import datetime
import io
import pickle
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, BinaryIO

from mincepie.core.column_names import Row
from mincepie.core.errors import FatalJobError
from mincepie.core.keys import is_ambiguous, may_need_proxies, replace_times, wrap_times
from mincepie.core.nanoseconds import NanoDatetime, NanoTime, NanoTimedelta, drop_nanosecond
from mincepie.core.pair_mapping import PairMapping
from mincepie.core.splits import format_repr
from mincepie.core.value_copy import ATOMIC_TYPES, is_numpy_scalar
from mincepie.writers.basic import BasicWriter
from mincepie.writers.executor import iterate_batches
from mincepie.writers.text_encoding import to_json_type


class PickleWriter(BasicWriter):
    """One plain dict, pickled. The only format that keeps every type."""

    def dump(self, pairs: Mapping[Any, Any], file: BinaryIO) -> None:
        pickler = pickle.Pickler(file, 5)
        # The memo would hold every pair, and make the bytes depend on which strings are shared.
        pickler.fast = True
        pickler.dispatch_table = {**copyreg.dispatch_table, Row: _reduce_row}
        if self.options.values_only:
            batches = (_wrap_non_trees(values) for _, values in iterate_batches(pairs))
            pickler.dump(_Reducible(list, (), None, chain.from_iterable(batches)))
        else:
            items = chain.from_iterable(_iterate_items(pairs))
            pickler.dump(_Reducible(dict, (), None, None, items))


class _Reducible:
    """Pickles as the given `__reduce__` tuple, whose item iterators are streamed."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _reduce_row(row: Row) -> Any:
    """Pickle a CSV row as a plain dict, so that loading the file does not import mincepie."""
    return dict, (), None, None, iter(row.items())


def _iterate_items(pairs: Mapping[Any, Any]) -> Iterator[Iterable[tuple[Any, Any]]]:
    seen = set()
    ambiguous_keys: set[Any] = set()
    for keys, values in iterate_batches(pairs):
        has_times = may_need_proxies(keys)
        may_repeat = isinstance(pairs, PairMapping) and pairs.may_repeat
        for key in (map(wrap_times, keys) if has_times else keys) if may_repeat else ():
            if key in seen:
                raise FatalJobError(
                    f"the key {format_repr(key)} comes more than once, and a dict would keep only "
                    "one value; add --reducer=IdentityReducer, or write another format"
                )
            seen.add(key)
        if has_times:
            keys = [_disambiguate_key(key, ambiguous_keys) for key in keys]
        yield zip(_wrap_non_trees(keys), _wrap_non_trees(values), strict=True)


def _disambiguate_key(key: Any, earlier_keys: set[Any]) -> Any:
    """`key`, with fixed UTC offsets if the loaded dict would merge it with one of `earlier_keys`.

    A dict ignores `fold`, so it cannot hold both occurrences of a wall time in one ZoneInfo.
    """
    fixed_key = replace_times(key, _fix_ambiguous_offset)
    if fixed_key is key:
        return key
    loaded_key = pickle.loads(_pickle_value(key))  # equality depends on the tzinfo's identity
    if loaded_key in earlier_keys:
        return fixed_key
    earlier_keys.add(loaded_key)
    return key


def _fix_ambiguous_offset(value: Any) -> Any:
    if getattr(value, "tzinfo", None) is None or not is_ambiguous(value):
        return value
    return value.replace(tzinfo=datetime.timezone(value.utcoffset(), value.tzname() or ""))


def _wrap_non_trees(values: list[Any]) -> Iterable[Any]:
    if set(map(type, values)) <= ATOMIC_TYPES:
        return values
    return (value if _is_tree(value, set()) else _nest_pickle(value) for value in values)


def _is_tree(value: Any, seen: set[int]) -> bool:
    """Whether a value is plain data with no shared or cyclic parts, and so needs no memo."""
    cls = type(value)
    if cls in ATOMIC_TYPES:
        return True
    if id(value) in seen or cls not in (tuple, list, dict, Row):
        return False
    if cls is not tuple:
        seen.add(id(value))
    children = (*value, *value.values()) if isinstance(value, dict) else value
    is_flat = set(map(type, children)) <= ATOMIC_TYPES
    return is_flat or all(_is_tree(child, seen) for child in children)


def _nest_pickle(value: Any) -> _Reducible:
    """Wrap `value` in a pickle of its own, with a memo, which loads as `value` itself."""
    return _Reducible(pickle.loads, (_pickle_value(value),))


def _pickle_value(value: Any) -> bytes:
    data = io.BytesIO()
    _DeterministicPickler(data, 5).dump(value)
    return data.getvalue()


class _DeterministicPickler(pickle._Pickler):
    """Writes the same bytes in every run. Only the pure-Python pickler can override sets."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in (set, frozenset):  # their own order differs between processes
            return type(obj), (to_json_type(obj),)
        if isinstance(obj, NanoDatetime | NanoTime | NanoTimedelta) and not obj.nanosecond:
            return drop_nanosecond(obj).__reduce_ex__(5)  # loads without mincepie
        return _reduce_row(obj) if type(obj) is Row else NotImplemented

    def memoize(self, obj: Any) -> None:
        # Whether two equal constants are one object depends on task boundaries.
        cls = type(obj)
        is_constant = cls in ATOMIC_TYPES or cls in (tuple, frozenset) or is_numpy_scalar(obj)
        if not is_constant and cls.__module__ != "numpy.dtypes":
            super().memoize(obj)  # type: ignore[misc]
