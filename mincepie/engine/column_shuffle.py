"""The columnar half of the shuffle: combines and partitions in a map, and groups in a reduce."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mincepie.columnar import aggregation, buffers, grouping, hashing
from mincepie.columnar.batch import ColumnBatch, concatenate_columns, convert_batch
from mincepie.columnar.encoding import decode_column
from mincepie.core.batch import AnyBatch
from mincepie.core.splits import Record
from mincepie.storage.blocks import FRAME_BYTES, BlockWriter

_CHUNK_BYTES, _MAX_BUFFER_BYTES = 2 << 20, 24 << 20


class _CombiningBuffer:
    """Combining continues while it leaves less than `max_ratio` of the rows."""

    def __init__(self, aggregate: str | None, max_ratio: float) -> None:
        self.aggregate, self._max_ratio = aggregate, max_ratio
        self._batches: list[ColumnBatch] = []
        self.size = 0

    def add_batch(self, rows: ColumnBatch) -> None:
        self._batches.append(rows)
        self.size += rows.buffer_bytes + 1024

    def take_combined(self) -> ColumnBatch:
        batch = ColumnBatch.concatenate(self._batches)
        self._batches, self.size = [], 0
        combined = (self.aggregate and aggregation.combine_rows(batch, self.aggregate)) or batch
        if combined.pair_count >= self._max_ratio * batch.pair_count:
            self.aggregate = None
        return combined


class ColumnShuffle:
    """Buffers batches of one type. `aggregate` names the built-in reducer that combines them.

    Rows are combined twice: a chunk at a time, while they are in the CPU cache, and then all
    together. Each level stops for the rest of the task once it removes too few rows.
    """

    def __init__(
        self, block: BlockWriter, partition_count: int, budget: int, aggregate: str | None
    ) -> None:
        self._block, self._partition_count = block, partition_count
        # Grouping takes several times the memory of its input.
        self._max_bytes = min(_MAX_BUFFER_BYTES, budget // 8)
        self._types: list[Any] = []
        self._chunk, self._buffer = (
            _CombiningBuffer(aggregate, 0.4),
            _CombiningBuffer(aggregate, 0.75),
        )

    def add_batch(self, rows: ColumnBatch) -> None:
        """`rows` is what `prepare_rows` returned."""
        if rows.types != self._types:
            self.flush()
            self._types = rows.types
        self._chunk.add_batch(rows)
        if self._chunk.size > min(_CHUNK_BYTES, self._max_bytes):
            self._buffer.add_batch(self._chunk.take_combined())
        if self._buffer.size > self._max_bytes:
            combined = self._buffer.take_combined()
            if self._buffer.aggregate and combined.buffer_bytes < self._max_bytes // 2:
                self._buffer.add_batch(combined)
            else:
                self._write_partitions(combined)

    def flush(self) -> None:
        if self._chunk.size:
            self._buffer.add_batch(self._chunk.take_combined())
        if self._buffer.size:
            self._write_partitions(self._buffer.take_combined())

    def _write_partitions(self, batch: ColumnBatch) -> None:
        partitions = hashing.hash_column(batch.keys) % self._partition_count
        order, bounds = grouping.argsort_codes(partitions, self._partition_count)
        for partition, (start, stop) in enumerate(pairwise(bounds.tolist())):
            if start < stop:
                self._block.write_batch(
                    partition, batch.take_rows(order[start:stop]), 16 * FRAME_BYTES
                )


def prepare_rows(batch: ColumnBatch, aggregate: str | None) -> ColumnBatch | None:
    """`batch` in the form that the shuffle stores, or None if it needs the object path."""
    if not grouping.is_groupable(batch.keys):
        return None
    return aggregation.prepare_rows(batch, aggregate) if aggregate else batch


def load_partition(batches: Iterable[AnyBatch], aggregate: str | None) -> ColumnBatch | None:
    """All of a partition as columns, or None if it needs the object path."""
    converted = map(convert_batch, batches)
    return concatenate_columns(batch and prepare_rows(batch, aggregate) for batch in converted)


def reduce_partition(batch: ColumnBatch, aggregate: str) -> ColumnBatch | None:
    """The result of a built-in reducer, in key order."""
    reduced = aggregation.reduce_rows(batch, aggregate)
    if reduced and reduced.values.null_count:  # None drops its key
        return reduced.take_rows(np.flatnonzero(buffers.to_numpy(pc.is_valid(reduced.values))))
    return reduced


def iterate_groups(batch: ColumnBatch, start: int) -> Iterator[Record]:
    """Each key in order from index `start`, with the list of its values in input order."""
    keys, order, bounds = grouping.group_sorted(batch.keys)
    values = decode_column(buffers.take_rows(batch.values, order))
    ends = bounds[start:].tolist()
    value_lists = map(values.__getitem__, map(slice, ends, ends[1:]))
    return zip(decode_column(keys[start:]), value_lists, strict=True)
