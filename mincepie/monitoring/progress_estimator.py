"""Estimates the completed fraction of a stage from the record ranges that tasks have covered.

Splits are weighted by record count if every count is known, and otherwise by bytes. The length of
an uncounted split is extrapolated from the records per byte of the splits read to their end.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from time import monotonic

from mincepie.core.splits import Split
from mincepie.engine.scheduler import Position
from mincepie.readers.text_split import TextSplit

RecordRange = tuple[Position, Position]

_MAX_SAMPLE_BYTES, _SAMPLE_TIMEOUT = 2 << 20, 0.2


class ProgressEstimator:
    def __init__(self, splits: Sequence[Split]) -> None:
        self._splits = splits
        self._uses_bytes = any(split.count is None for split in splits)
        self._weights = [max(1, s.size) if self._uses_bytes else s.count or 0 for s in splits]
        self._total_weight, self._finished_weight = sum(self._weights), 0
        self._is_finished = bytearray(len(splits))
        # For partly processed splits, by index: records processed, and an upper bound on the total.
        self._processed_counts: Counter[int] = Counter()
        self._max_lengths: dict[int, int] = {}
        self._sample_records = self._sample_bytes = 0
        self._has_sampled = False

    def add_range(self, record_range: RecordRange, split_lengths: Mapping[int, int]) -> None:
        for index, start, stop in _iterate_split_ranges(record_range):
            if self._is_finished[index]:  # a speculative range that starts past the split's end
                continue
            if stop is None:
                stop = split_lengths.get(index, self._splits[index].count or start)
                self._max_lengths[index] = min(stop, self._max_lengths.get(index, stop))
            self._processed_counts[index] += stop - start
            length = self._get_max_length(index)
            if length is not None and self._processed_counts[index] >= length:
                self._is_finished[index] = True
                self._finished_weight += self._weights[index]
                del self._processed_counts[index]
                self._max_lengths.pop(index, None)
                if length and self._splits[index].count is None:
                    self._sample_records += length
                    self._sample_bytes += self._weights[index]

    def estimate_progress(self, active_ranges: Iterable[RecordRange]) -> tuple[float | None, int]:
        """Return the completed fraction (None if unknown) and the records in `active_ranges`."""
        active_counts: Counter[int] = Counter()
        for record_range in active_ranges:
            for index, start, stop in _iterate_split_ranges(record_range):
                if not self._is_finished[index]:
                    stop = int(self._estimate_length(index)) if stop is None else stop
                    active_counts[index] += max(0, stop - start)
        weight: float = self._finished_weight
        for index, record_count in (self._processed_counts + active_counts).items():
            if length := self._estimate_length(index):
                weight += self._weights[index] * min(1, record_count / length)
        is_known = self._total_weight and (weight or not self._uses_bytes or self._sample_bytes)
        return weight / self._total_weight if is_known else None, active_counts.total()

    def sample_density(self) -> None:
        """Count the records of one small split, so that a short file of slow records has an ETA."""
        if self._has_sampled or self._sample_bytes or not self._uses_bytes:
            return
        self._has_sampled = True
        split = next(split for split in self._splits if split.count is None)
        # Reading a user-defined or remote split may block indefinitely.
        is_local_text = isinstance(split, TextSplit) and not split.text.file.is_remote
        if not is_local_text or split.size > _MAX_SAMPLE_BYTES:
            return
        record_count, deadline = 0, monotonic() + _SAMPLE_TIMEOUT
        with suppress(Exception):  # a worker will hit the same error and report it
            for _ in split.read(0):
                record_count += 1
                if monotonic() > deadline:
                    return
            self._sample_records, self._sample_bytes = record_count, max(1, split.size)

    def _get_max_length(self, index: int) -> int | None:
        count = self._splits[index].count
        return self._max_lengths.get(index) if count is None else count

    def _estimate_length(self, index: int) -> float:
        """Return a split's record count: exact, extrapolated, or 0 if unknown."""
        limit = self._get_max_length(index)
        estimate = self._weights[index] * self._sample_records / max(1, self._sample_bytes)
        if limit is None:
            return estimate
        return min(limit, estimate) if estimate and self._splits[index].count is None else limit


def _iterate_split_ranges(record_range: RecordRange) -> Iterator[tuple[int, int, int | None]]:
    """Yield (split index, start, stop) for each split in the range; stop is None at its end."""
    (first_index, start), (last_index, stop) = record_range
    for index in range(first_index, last_index):
        yield index, start, None
        start = 0
    if stop > start:
        yield last_index, start, stop
