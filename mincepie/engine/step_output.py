"""The order of a step's output, and how the last stage's blocks are read in that order."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

from mincepie.core.batch import AnyBatch, Batch
from mincepie.core.sort_keys import SortKey, get_sort_key
from mincepie.core.splits import Split
from mincepie.engine.messages import StepConfig, TaskOutput
from mincepie.engine.slices import slice_sections
from mincepie.engine.task_outputs import group_sections, is_mostly_columnar
from mincepie.engine.user_code import is_partition_reducer, yields_pairs
from mincepie.storage import external_sort
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockSection, IndexEntry
from mincepie.storage.external_sort import merge_runs, read_run

#: A key in a tuple, since None is a key too; or None, for no bound.
KeyBound = tuple[Any] | None

Render = Callable[[AnyBatch], bytes]

_MIN_RANGE_BYTES = 16 << 20  # about a frame of every run, which neighbouring ranges both read
_MIN_PARALLEL_PAIRS = 200_000
_SAMPLED_RUNS = 8


def _get_sort_order(config: StepConfig) -> str | None:
    keeps_yield_order = is_partition_reducer(config.reducer) and not config.reducer.ordered
    return config.options.sort or ("none" if keeps_yield_order else None)


def get_output_key_function(config: StepConfig) -> external_sort.SortKeyFunction | None:
    """Return the last stage's sort key function, or None if its pairs need no sort."""
    order = _get_sort_order(config)
    if order == "value":
        return external_sort.build_value_sort_keys
    if not config.reducer:
        return external_sort.get_keys if order == "key" else None
    return external_sort.get_keys if yields_pairs(config.reducer) and order != "none" else None


@dataclass
class StepOutput:
    """A finished step's pairs, on disk."""

    runs: list[list[Any]]  # of BlockSection, SliceSplit or KeyRange
    pair_count: int
    may_repeat: bool
    store: BlockStore
    key_function: external_sort.SortKeyFunction | None = None  # None: one run after another
    fan_in: int = external_sort.MAX_FAN_IN
    has_paired_keys: bool = False  # each key is (yielded key, reduced key)
    is_columnar: bool = False  # most of its pairs are

    @classmethod
    def from_task_outputs(
        cls, config: StepConfig, outputs: list[TaskOutput], store: BlockStore
    ) -> "StepOutput":
        key_function = get_output_key_function(config)
        if key_function:
            runs = [[section] for output in outputs for section in output.sections.values()]
            fan_in = external_sort.MAX_FAN_IN
        else:
            runs = group_sections(outputs)
            fan_in = len(runs)
            is_sorted = config.reducer and _get_sort_order(config) != "none"
            key_function = external_sort.get_keys if is_sorted else None
        pair_count, limit = sum(output.pair_count for output in outputs), config.options.limit
        pair_count = pair_count if limit is None else min(pair_count, limit)
        is_generator = yields_pairs(config.reducer)
        has_paired_keys = is_generator and not is_partition_reducer(config.reducer)
        may_repeat = is_generator or not config.reducer
        return cls(
            runs,
            pair_count,
            may_repeat,
            store,
            key_function,
            fan_in,
            has_paired_keys,
            is_mostly_columnar(outputs),
        )

    @property
    def sections(self) -> list[BlockSection]:
        return list(chain.from_iterable(self.runs))

    @property
    def estimated_bytes(self) -> int:
        return sum(section.estimated_bytes for section in self.sections)

    @property
    def is_complete(self) -> bool:
        """Whether --limit leaves every pair."""
        return self.pair_count == sum(section.pair_count for section in self.sections)

    @property
    def is_merged(self) -> bool:
        """Whether `sections` hold the pairs as they are, in order."""
        return not self.has_paired_keys and (self.key_function is None or len(self.runs) < 2)

    def read_batches(self, scratch: str) -> Iterator[AnyBatch]:
        if self.key_function:
            batches = merge_runs(self.runs, self.key_function, self.store, scratch, self.fan_in)
        else:
            batches = read_run(self.sections, self.store)
        remaining = self.pair_count
        for batch in batches if remaining else ():
            batch = batch.slice_rows(0, remaining)
            yield _drop_reduced_keys(batch) if self.has_paired_keys else batch
            if not (remaining := remaining - batch.pair_count):
                return

    def should_parallelize(self, worker_count: int) -> bool:
        """Whether there are enough pairs for workers to merge them faster than the driver."""
        return self.pair_count >= _MIN_PARALLEL_PAIRS and self._choose_range_count(worker_count) > 1

    def _choose_range_count(self, worker_count: int) -> int:
        is_divisible = (
            self.is_complete and self.key_function is not external_sort.build_value_sort_keys
        )
        return min(worker_count, self.estimated_bytes // _MIN_RANGE_BYTES) if is_divisible else 1

    def split_by_key(self, worker_count: int) -> list["MergeSplit"]:
        """Divide the pairs into key ranges that workers can merge in parallel."""
        if (range_count := self._choose_range_count(worker_count)) < 2:
            return [MergeSplit(self)]
        if self.key_function is None:
            slice_size = -(-self.pair_count // range_count)
            slices = slice_sections(self.sections, self.pair_count, self.store, slice_size)
            return [MergeSplit(replace(self, runs=[[split]])) for split in slices]
        sampled = chain.from_iterable(self.runs[:: len(self.runs) // _SAMPLED_RUNS + 1])
        entries = chain.from_iterable(section.read_index(self.store) for section in sampled)
        keys = sorted(filter(None, map(IndexEntry.get_first_key, entries)), key=get_sort_key)
        bounds = [keys[len(keys) * index // range_count] for index in range(1, range_count) if keys]
        splits = []
        for low, high in pairwise([None, *bounds, None]):
            runs = [[KeyRange(section, low, high) for section in run] for run in self.runs]
            splits.append(MergeSplit(replace(self, runs=runs)))
        return splits


@dataclass
class MergeSplit(Split):
    """The one record of a merge task."""

    output: StepOutput
    #: Turns pairs into a file's bytes, which are then the only values.
    render: Render | None = None
    count = 1

    def read_batches(self, scratch: str) -> Iterator[AnyBatch]:
        for batch in self.output.read_batches(scratch):
            if self.render:
                data = self.render(batch)
                batch = Batch([None], [data], len(data))
            yield batch


class KeyRange(NamedTuple):
    """The pairs of a sorted section with keys from `low` up to, but excluding, `high`."""

    section: BlockSection
    low: KeyBound
    high: KeyBound

    def estimate_max_frame_bytes(self, store: BlockStore) -> int:
        return self.section.estimate_max_frame_bytes(store)

    def read_batches(self, store: BlockStore) -> Iterator[AnyBatch]:
        entries, first = self.section.read_index(store), 0
        for index, entry in enumerate(entries if self.low else ()):
            if key := entry.get_first_key():
                if get_sort_key(key) >= get_sort_key(self.low):
                    break
                first = index
        for frame in self.section.read_frames(store, entries[first:]):
            batch = frame.decode_batch()
            start = _bisect_keys(batch, self.low) if self.low else 0
            stop = _bisect_keys(batch, self.high) if self.high else batch.pair_count
            if start < stop:
                yield batch.slice_rows(start, stop)
            if stop < batch.pair_count:
                return


def _bisect_keys(batch: AnyBatch, bound: tuple[Any]) -> int:
    def get_row_key(row: int) -> SortKey:
        return get_sort_key(batch.get_pair(row)[0])

    target, last_row = get_sort_key(bound[0]), batch.pair_count - 1
    if target <= get_row_key(0):  # the usual two cases, since few frames hold a bound
        return 0
    if target > get_row_key(last_row):
        return batch.pair_count
    return bisect_left(range(last_row), target, key=get_row_key)


def _drop_reduced_keys(batch: Any) -> AnyBatch:
    if isinstance(batch, Batch):
        return batch._replace(keys=[key for key, _ in batch.keys])
    return type(batch)(batch.keys.field(0), batch.values)  # type: ignore[no-any-return]
