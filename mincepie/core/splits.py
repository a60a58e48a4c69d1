"""Splits: the units of input that workers read independently."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from mincepie.core.redaction import redact_urls

Record = tuple[Any, Any]


class Split:
    """A small, picklable description of some records. Subclass it to split your own format.

    Reading must give the same records every time. For a record that cannot be read, yield a
    `BadInput` as the value: it is then reported, or skipped under --max_bad_records.
    """

    #: The number of records, if that is known without reading them.
    count: int | None = None
    #: The approximate size in bytes, used if `count` is None.
    size: int = 1
    #: The progress display's name for a record, such as "batch" if it has many rows or lines.
    unit = "record"

    def read(self, start: int) -> Iterator[Record]:
        """Read the records. A subclass must override this.

        Args:
            start: The number of leading records to skip.

        Yields:
            `(key, value)` records, which become the arguments of `map`.
        """
        raise NotImplementedError

    def bind_cache(self, cache: dict[Any, Any]) -> None:
        """Called before each task, which has its own copy of the split.

        Args:
            cache: Storage that the worker keeps between tasks, for `locate` to resume from.
        """

    def check_records(self, start: int, stop: int) -> None:
        """Called after records are mapped. Raise to discard their output and fail the job.

        Override it if records name files, which may have changed while the mapper read them.

        Args:
            start: The index of the first mapped record.
            stop: The index after the last mapped record.
        """

    def locate(self, record: int, row: int | None = None) -> str:
        """Return the location of a record, for an error message.

        Args:
            record: The index of the record in this split.
            row: The index of a row within the record, from `BadInput.row`.
        """
        key, value = next(self.read(record))
        location = f"record {format_repr(key)}"
        if isinstance(value, str):
            location += f" ({format_repr(value)})"
        return location if row is None else f"{location}, row {row}"


def format_repr(value: Any) -> str:
    """Return a repr of at most 200 characters, redacted since a record may be a URL."""
    text = redact_urls(repr(value))
    return text if len(text) <= 200 else f"{text[:100]}...{text[-97:]}"


@dataclass
class ListSplit(Split):
    """A split that stores its records in memory."""

    keys: Sequence[Any]
    values: Sequence[Any]

    def __post_init__(self) -> None:
        self.count = len(self.keys)

    def read(self, start: int) -> Iterator[Record]:
        return zip(self.keys[start:], self.values[start:], strict=True)


def split_sequence(values: Sequence[Any], size: int = 1024) -> list[Split]:
    """Return splits of up to `size` records `(index, value)`."""
    keys = range(len(values))
    return [ListSplit(keys[i : i + size], values[i : i + size]) for i in keys[::size]]


@dataclass
class BatchSplit(Split):
    """Records `first` to `stop` of consecutive splits, as `(keys, values)` batches."""

    splits: list[Split]
    counts: list[int]
    first: int
    stop: int
    batch_size: int
    unit = "batch"

    def __post_init__(self) -> None:
        self.count = len(range(self.first, self.stop, self.batch_size))

    def read(self, start: int) -> Iterator[Record]:
        first = self.first + start * self.batch_size
        remaining = chain.from_iterable(split.read(0) for split in self.splits[1:])
        records = islice(chain(self.splits[0].read(first), remaining), max(0, self.stop - first))
        while batch := list(islice(records, self.batch_size)):
            yield [key for key, _ in batch], [value for _, value in batch]

    def bind_cache(self, cache: dict[Any, Any]) -> None:
        for split in self.splits:
            split.bind_cache(cache)

    def check_records(self, start: int, stop: int) -> None:
        start = self.first + start * self.batch_size
        stop = min(self.stop, self.first + stop * self.batch_size)
        for split, count in zip(self.splits, self.counts, strict=True):
            if start < count and stop > 0:
                split.check_records(max(0, start), min(stop, count))
            start, stop = start - count, stop - count

    def locate(self, record: int, row: int | None = None) -> str:
        index, split_index = self.first + record * self.batch_size + (row or 0), 0
        while index >= self.counts[split_index] and split_index + 1 < len(self.splits):
            index -= self.counts[split_index]
            split_index += 1
        location = self.splits[split_index].locate(index)
        return f"the batch that starts at {location}" if row is None else location


def regroup_into_batches(splits: list[Split], counts: list[int], batch_size: int) -> list[Split]:
    """Regroup records into full batches. A batch belongs to the split where it starts."""
    batch_splits: list[Split] = []
    first = 0
    for split_index, count in enumerate(counts):
        stop = first + len(range(first, count, batch_size)) * batch_size
        if stop > first:
            end, record_count = split_index + 1, count
            while record_count < stop and end < len(splits):
                record_count += counts[end]
                end += 1
            span = slice(split_index, end)
            batch_splits.append(BatchSplit(splits[span], counts[span], first, stop, batch_size))
        first = stop - count
    return batch_splits


def count_records(split: Split) -> int:
    return sum(1 for _ in split.read(0)) if split.count is None else split.count
