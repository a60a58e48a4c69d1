"""External sort: sorted runs on disk, and a stable merge of them.

The merge works a batch at a time. It takes from each run the pairs that precede every pair still
on disk, and sorts those: objects with `sorted`, which is fast on presorted input, and columns in
Arrow.
"""

import heapq
import operator
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from mincepie.core.batch import AnyBatch, Batch
from mincepie.core.sort_keys import TEXT, SortKey, argsort, get_descending_key, get_sort_key
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import FRAME_BYTES, BlockSection, BlockWriter

#: Maps keys and values to their sort keys.
SortKeyFunction = Callable[[list[Any], list[Any]], list[Any]]
#: Sections whose concatenated pairs are sorted.
Run = list[BlockSection]

MAX_FAN_IN = 128  # runs in memory at once
_MAX_MERGE_BYTES = 48 << 20  # limit on the total size of their largest frames
# Pairs interleaved at a time. More objects would fall out of the cache.
_PAIRS_PER_ROUND, _COLUMNAR_PAIRS_PER_ROUND = 1 << 13, 1 << 17


def get_keys(keys: list[Any], values: list[Any]) -> list[Any]:
    return keys


def build_value_sort_keys(keys: list[Any], values: list[Any]) -> list[Any]:
    return list(zip(map(get_descending_key, values), keys, strict=True))


def read_run(run: Iterable[BlockSection], store: BlockStore) -> Iterator[AnyBatch]:
    return chain.from_iterable(section.read_batches(store) for section in run)


def read_objects(run: Iterable[BlockSection], store: BlockStore) -> Iterator[Batch]:
    return (batch.to_objects() for batch in read_run(run, store))


def concatenate_batches(batches: Sequence[AnyBatch]) -> AnyBatch:
    """Join `batches`: as columns if most of their pairs are, and all of them can be."""
    object_count = sum(batch.pair_count for batch in batches if isinstance(batch, Batch))
    if 2 * object_count < sum(batch.pair_count for batch in batches):
        from mincepie.columnar.batch import concatenate_columns, convert_batch

        converted = (convert_batch(batch) for batch in batches if batch.pair_count)
        if columns := concatenate_columns(converted):
            return columns
    return Batch.concatenate([batch.to_objects() for batch in batches])


def sort_batches(
    batches: Sequence[AnyBatch], key_function: SortKeyFunction, limit: int | None = None
) -> AnyBatch:
    batch: Any = concatenate_batches(batches)
    if not isinstance(batch, Batch):
        from mincepie.columnar.grouping import sort_rows

        if columns := sort_rows(batch, by_value=key_function is build_value_sort_keys, limit=limit):
            return columns
    keys, values, size = batch.to_objects()
    count = len(keys)
    if (
        key_function is build_value_sort_keys
        and limit
        and limit < count // 8
        and _are_comparable_numbers(values)
    ):
        threshold = heapq.nlargest(limit, values)[-1]  # only these need sort keys
        candidates = [index for index, value in enumerate(values) if value >= threshold]
        keys = [keys[index] for index in candidates]
        values = [values[index] for index in candidates]
    order = argsort(key_function(keys, values))[:limit]
    size = size * len(order) // max(count, 1)
    return Batch([keys[index] for index in order], [values[index] for index in order], size)


def _are_comparable_numbers(values: list[Any]) -> bool:
    """Whether all values are plain numbers, with no NaN."""
    return set(map(type, values)) <= {int, float} and all(map(operator.eq, values, values))


class RunWriter:
    """Sorts batches in chunks that fit `budget`. Each section of `block` is a sorted run."""

    def __init__(
        self, block: BlockWriter, key_function: SortKeyFunction, budget: int, limit: int | None
    ) -> None:
        self._block, self._key_function, self._budget, self._limit = (
            block,
            key_function,
            budget,
            limit,
        )
        self._batches: list[AnyBatch] = []
        self._buffered_bytes = 0
        self._run_index = 0
        self._last_sort_key: SortKey | None = None

    def add_batch(self, batch: AnyBatch) -> None:
        self._batches.append(batch)
        self._buffered_bytes += batch.estimated_bytes
        if self._buffered_bytes > self._budget // 3:  # sorting needs memory of its own
            self.flush()

    def flush(self) -> None:
        batch = sort_batches(self._batches, self._key_function, self._limit)
        self._batches, self._buffered_bytes = [], 0
        if batch.pair_count:
            sort_keys = _LazySortKeys(batch, self._key_function)
            first, last = get_sort_key(sort_keys[0]), get_sort_key(sort_keys[batch.pair_count - 1])
            # A chunk that continues the previous one, as with one huge key, extends its run.
            if self._last_sort_key is not None and first < self._last_sort_key:
                self._run_index += 1
            self._last_sort_key = last
            self._block.write_batch(self._run_index, batch)


def sort_on_disk(batches: Iterable[Batch], directory: str, budget: int) -> Iterator[Batch]:
    """Sort pairs by key, stably, through a temporary block."""
    block = BlockWriter(directory)
    try:
        writer = RunWriter(block, get_keys, budget, None)
        for batch in batches:
            writer.add_batch(batch)
        writer.flush()
        max_bytes = min(_MAX_MERGE_BYTES, max(budget // 2, 16 * FRAME_BYTES))
        runs = [[section] for section in block.write_index().values()]
        for merged in merge_runs(runs, get_keys, BlockStore(), directory, max_bytes=max_bytes):
            yield merged.to_objects()
    finally:
        block.discard()


def merge_runs(
    runs: list[Run],
    key_function: SortKeyFunction,
    store: BlockStore,
    directory: str,
    fan_in: int = MAX_FAN_IN,
    max_bytes: int = _MAX_MERGE_BYTES,
) -> Iterator[AnyBatch]:
    """Merge sorted runs. Of equal pairs, those of an earlier run come first."""
    block = BlockWriter(directory)
    try:
        pending = deque(runs)
        cursors = _open_cursors(pending, key_function, store, fan_in, max_bytes)
        while pending:  # too many runs for one pass: merge groups into longer runs
            while cursors:
                for batch in _merge_cursors(cursors, key_function):
                    block.write_batch(len(pending), batch)
                cursors = _open_cursors(pending, key_function, store, fan_in, max_bytes)
            pending += ([section] for section in block.write_index().values())
            cursors = _open_cursors(pending, key_function, store, fan_in, max_bytes)
        yield from _merge_cursors(cursors, key_function)
    finally:
        block.discard()


def _open_cursors(
    pending: deque[Run],
    key_function: SortKeyFunction,
    store: BlockStore,
    fan_in: int,
    max_bytes: int,
) -> list["_RunCursor"]:
    """Pop as many runs as fit in `max_bytes`, even if all are at their largest frames."""
    cursors: list[_RunCursor] = []
    while pending and (len(cursors) < 2 or (len(cursors) < fan_in and max_bytes > 0)):
        run = pending.popleft()
        cursors.append(_RunCursor(run, key_function, store))
        max_bytes -= max((section.estimate_max_frame_bytes(store) for section in run), default=0)
    return cursors


class _LazySortKeys:
    """The sort keys of a batch, computed only for the rows that a binary search visits."""

    def __init__(self, batch: AnyBatch, key_function: SortKeyFunction) -> None:
        self._batch, self._key_function = batch, key_function

    def __len__(self) -> int:
        return self._batch.pair_count

    def __getitem__(self, row: int) -> Any:
        key, value = self._batch.get_pair(row)
        return self._key_function([key], [value])[0]


class _RunCursor:
    """Buffers the pairs of a run that have been read but not yet merged."""

    def __init__(self, run: Run, key_function: SortKeyFunction, store: BlockStore) -> None:
        self._batches, self._key_function = read_run(run, store), key_function
        self.buffer: AnyBatch = Batch([], [], 0)
        self._refill_threshold = 0
        self.has_more = True

    @property
    def sort_keys(self) -> Any:
        if isinstance(self.buffer, Batch) and self._key_function is get_keys:
            return self.buffer.keys
        return _LazySortKeys(self.buffer, self._key_function)

    def fill_buffer(self) -> None:
        if self.has_more and self.buffer.pair_count <= self._refill_threshold:
            batch = next(self._batches, None)
            self.has_more = batch is not None
            if batch is not None:
                self.buffer = concatenate_batches([self.buffer, batch])
                self._refill_threshold = batch.pair_count // 2

    def take_batch(self, count: int) -> AnyBatch:
        buffer = self.buffer
        self.buffer = buffer.slice_rows(count, buffer.pair_count)
        return buffer.slice_rows(0, count)


def _merge_cursors(cursors: list[_RunCursor], key_function: SortKeyFunction) -> Iterator[AnyBatch]:
    while True:
        for cursor in cursors:
            cursor.fill_buffer()
        if not (cursors := [cursor for cursor in cursors if cursor.buffer.pair_count]):
            return
        counts = zip(cursors, _count_mergeable_pairs(cursors), strict=True)
        batches = [cursor.take_batch(count) for cursor, count in counts if count]
        yield batches[0] if len(batches) == 1 else sort_batches(batches, key_function)


def _count_mergeable_pairs(cursors: list[_RunCursor]) -> list[int]:
    """For each cursor, count the buffered pairs that no unread pair can precede."""
    has_columns = not all(isinstance(cursor.buffer, Batch) for cursor in cursors)
    round_size = _COLUMNAR_PAIRS_PER_ROUND if has_columns else _PAIRS_PER_ROUND
    window = max(round_size // len(cursors), 64)
    endpoints = [
        (get_sort_key(cursor.sort_keys[min(window, len(cursor.sort_keys)) - 1]), index)
        for index, cursor in enumerate(cursors)
        if cursor.has_more or len(cursor.sort_keys) > window
    ]
    if not endpoints:
        return [cursor.buffer.pair_count for cursor in cursors]
    bound, bound_index = min(endpoints)
    # Earlier runs also take the pairs that equal the bound, which keeps the merge stable.
    searches = [
        partial(bisect_right if index <= bound_index else bisect_left, cursor.sort_keys)
        for index, cursor in enumerate(cursors)
    ]
    if bound[0] == TEXT:
        with suppress(TypeError):  # a str either compares correctly with a sort key, or raises
            return [search(bound[1]) for search in searches]
    return [search(bound, key=get_sort_key) for search in searches]
