"""Grouping for partitions, and single keys, that do not fit in memory."""

import operator
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from mincepie.core.batch import Batch
from mincepie.core.keys import (
    KeyInterner,
    are_plain,
    canonicalize_key,
    canonicalize_keys,
    pair_with_hash,
    unwrap_times,
)
from mincepie.core.sort_keys import NumberedKey, get_sort_key
from mincepie.core.value_copy import estimate_extra_key_bytes
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import FRAME_BYTES, BlockSection, BlockWriter
from mincepie.storage.external_sort import read_objects, sort_on_disk


class StoredValues(Sequence[Any]):
    """The values of one key, on disk. Supports repeated iteration and indexing."""

    def __init__(self, batches: Iterable[Batch], directory: str, budget: int) -> None:
        self._directory, self._budget = directory, budget
        self._sections: list[BlockSection] = []
        self._starts = [0]
        self._cached: tuple[int, list[Any]] = (-1, [])
        block = BlockWriter(directory)
        weakref.finalize(self, block.discard)
        for _, values, size in batches:
            for chunk in Batch([None] * len(values), values, size).split_by_size(4 * FRAME_BYTES):
                block.write_batch(0, chunk, 8 * FRAME_BYTES)
                self._sections.append(block.write_index()[0])
                self._starts.append(self._starts[-1] + len(chunk.values))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._load_section, range(len(self._sections))))

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return list(map(self.__getitem__, position))
        section_index = bisect_right(self._starts, position) - 1
        if self._cached[0] != section_index:
            self._cached = section_index, self._load_section(section_index)
        return self._cached[1][position - self._starts[section_index]]

    def __eq__(self, other: object) -> bool:
        """Compare as a list of the values would."""
        if not isinstance(other, list | StoredValues):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        # A reducer may return its values, and the file does not outlive the call.
        return list, (), None, iter(self)

    def _load_section(self, index: int) -> list[Any]:
        batches = read_objects([self._sections[index]], BlockStore())
        return [value for batch in batches for value in batch.values]

    def _read_with_keys(self, key: Callable[[Any], Any]) -> Iterator[Batch]:
        for _, values, size in read_objects(self._sections, BlockStore()):
            keys = list(map(key, values))
            yield Batch(keys, values, size + estimate_extra_key_bytes(keys))

    def sort_values(self, key: Callable[[Any], Any]) -> "StoredValues":
        batches = sort_on_disk(self._read_with_keys(key), self._directory, self._budget)
        return StoredValues(batches, self._directory, self._budget)

    def count_distinct(self) -> int:
        batches = self._read_with_keys(canonicalize_key)
        groups = _sort_and_split(batches, self._directory, self._budget)
        return sum(1 for _ in groupby((group.keys[0] for group in groups), pair_with_hash))


def group_on_disk(
    batches: Iterable[Batch], directory: str, budget: int
) -> Iterator[tuple[Any, Any]]:
    """Yield each key with its values, in key order, using an external sort."""
    key_batches = _sort_and_split(batches, directory, budget)
    for (_, key), group in groupby(key_batches, lambda batch: pair_with_hash(batch.keys[0])):
        original_key = unwrap_times(key.key if type(key) is NumberedKey else key)
        yield original_key, _collect_values(group, directory, budget)


def _sort_and_split(batches: Iterable[Batch], directory: str, budget: int) -> Iterator[Batch]:
    """Yield batches of one key each, in key order. Batches of equal keys are consecutive."""
    return _separate_ties(_split_by_key(_sort_by_key(batches, directory, budget)), directory)


def _separate_ties(batches: Iterable[Batch], directory: str) -> Iterator[Batch]:
    """Defer each batch whose key sorts equal to the current key but is a different dict key.

    A `datetime64[D]` and the datetime of its midnight are such a pair.
    """
    current_key = current_sort_key = None
    deferred: BlockWriter | None = None
    try:
        for batch in batches:
            key = batch.keys[0]
            if (sort_key := get_sort_key(key)) != current_sort_key:
                if deferred:
                    yield from _read_deferred(deferred, directory)
                current_key, current_sort_key, deferred = key, sort_key, None
            elif pair_with_hash(key) != pair_with_hash(current_key):
                deferred = deferred or BlockWriter(directory)
                deferred.write_batch(0, batch)
                continue
            yield batch
        if deferred:
            yield from _read_deferred(deferred, directory)
    finally:
        if deferred:
            deferred.discard()


def _read_deferred(block: BlockWriter, directory: str) -> Iterator[Batch]:
    batches = (
        batch._replace(keys=canonicalize_keys(batch.keys))
        for batch in read_objects(block.write_index().values(), BlockStore())
    )
    yield from _separate_ties(batches, directory)
    block.discard()


def _sort_by_key(batches: Iterable[Batch], directory: str, budget: int) -> Iterator[Batch]:
    interner = KeyInterner()
    interned = (
        Batch(interner.intern_keys(canonicalize_keys(keys)), values, size)
        for keys, values, size in batches
    )
    for batch in sort_on_disk(interned, directory, budget):
        interner.check_adjacent(batch.keys)
        yield batch._replace(keys=canonicalize_keys(batch.keys))


def _split_by_key(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Split sorted batches wherever the key changes."""
    for keys, values, size in batches:
        start = 0
        for _, group in groupby(keys, None if are_plain(keys) else pair_with_hash):
            group_keys = list(group)
            count = len(group_keys)
            yield Batch(group_keys, values[start : start + count], size * count // len(keys))
            start += count


def _collect_values(batches: Iterator[Batch], directory: str, budget: int) -> Sequence[Any]:
    values: list[Any] = []
    size = 0
    for batch in batches:
        values += batch.values
        size += batch.estimated_bytes
        if size > budget:
            return StoredValues(chain([Batch([], values, size)], batches), directory, budget)
    return values
