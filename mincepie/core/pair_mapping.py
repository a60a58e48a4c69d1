"""A Mapping over a stream of pairs, in which keys may repeat."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from functools import cached_property
from itertools import chain, islice
from typing import Any

from mincepie.core.batch import AnyBatch, Batch
from mincepie.core.errors import JobError
from mincepie.core.keys import canonicalize_key, canonicalize_keys, wrap_times
from mincepie.core.splits import format_repr


class PairMapping(Mapping[Any, Any]):
    """Base class of Result and its copies. A subclass defines `batches` and `__len__`."""

    counters: dict[str, int]
    skipped: list[str]
    _generation = 0  # of the step that produced it; see StepIdentity

    @property
    def may_repeat(self) -> bool:
        """Whether a key can occur more than once."""
        return True

    def batches(self) -> Iterator[tuple[list[Any], list[Any]]]:
        raise NotImplementedError

    def _read_batches(self) -> Iterator[AnyBatch]:
        """Like `batches`, but in whichever encoding the pairs are stored."""
        return (Batch(keys, values, 0) for keys, values in self.batches())

    def items(self) -> ItemsView[Any, Any]:
        """Return a streaming view of all pairs, including each occurrence of a repeated key."""
        return _ItemsView(self)

    def values(self) -> ValuesView[Any]:
        return _ValuesView(self)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(keys for keys, _ in self.batches())

    def __contains__(self, key: object) -> bool:
        return any(True for _ in self._find_values(key))

    def __getitem__(self, key: Any) -> Any:
        values = list(islice(self._find_values(key), 2))
        if not values:
            raise KeyError(key)
        if len(values) > 1:
            raise JobError(f"the key {format_repr(key)} occurs more than once; use items()")
        return values[0]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        # Not as dicts, which would keep one value of a key that repeats.
        return len(self) == len(other) and _group_by_key(self) == _group_by_key(other)

    def __repr__(self) -> str:
        entries = [": ".join(map(format_repr, pair)) for pair in islice(self.items(), 5)]
        ellipsis = ", ..." if len(self) > 5 else ""
        return f"<Result of {len(self)} pairs: {', '.join(entries)}{ellipsis}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A Result's files do not outlive it, so a copy has to hold the pairs.
        arguments = list(self), list(self.values()), self.counters, self.skipped
        return InMemoryResult, arguments, {"_generation": self._generation}

    def _find_values(self, key: Any) -> Iterable[Any]:
        return self._index.get(canonicalize_key(key)) or []

    @cached_property
    def _index(self) -> Any:
        return self._build_index()

    def _build_index(self) -> Any:
        """Return an object whose `get(key)` returns the key's values."""
        return _group_by_key(self)


class InMemoryResult(PairMapping):
    """An unpickled Result, as received by a worker that cannot inherit the original."""

    def __init__(
        self, keys: list[Any], values: list[Any], counters: dict[str, int], skipped: list[str]
    ) -> None:
        self._keys, self._values, self.counters, self.skipped = keys, values, counters, skipped

    def batches(self) -> Iterator[tuple[list[Any], list[Any]]]:
        if self._keys:
            yield self._keys[:], self._values[:]

    def __len__(self) -> int:
        return len(self._keys)


def _group_by_key(pairs: Mapping[Any, Any]) -> dict[Any, list[Any]]:
    if not isinstance(pairs, PairMapping):
        return {wrap_times(key): [value] for key, value in pairs.items()}
    index: dict[Any, list[Any]] = {}
    for keys, values in pairs.batches():
        for key, value in zip(canonicalize_keys(keys), values, strict=True):
            index.setdefault(key, []).append(value)
    return index


class _ItemsView(ItemsView[Any, Any]):
    _mapping: PairMapping

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return chain.from_iterable(zip(*batch, strict=True) for batch in self._mapping.batches())

    def __contains__(self, pair: Any) -> bool:
        key, value = pair
        return value in self._mapping._find_values(key)


class _ValuesView(ValuesView[Any]):
    _mapping: PairMapping

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(values for _, values in self._mapping.batches())

    def __contains__(self, value: object) -> bool:
        return value in iter(self)
