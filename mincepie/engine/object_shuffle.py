"""The object half of a map task's shuffle, for few keys and for pairs that Arrow cannot hold."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

from mincepie.core.batch import Batch
from mincepie.core.keys import compute_partitions
from mincepie.core.value_copy import (
    PAIR_BYTES,
    TABLE_ENTRY_BYTES,
    estimate_extra_key_bytes,
    estimate_new_key_bytes,
    estimate_pair_bytes,
)
from mincepie.engine.encoder import Pairs, PendingPairs
from mincepie.storage.blocks import FRAME_BYTES, BlockWriter, FrameBuilder

_MAX_BUFFER_BYTES = 32 << 20  # buffering more uncombined pairs than this gains nothing
_TRIAL_PAIRS = 100_000  # pairs after which combining is bypassed if keys rarely repeat
_CHUNK_PAIRS = 2048  # the maximum number of a table's pairs in one batch


class PartitionSink:
    """Each section is a partition, in input order.

    Pairs are pickled soon, while they are still in the cache, and are buffered as bytes.
    """

    def __init__(self, block: BlockWriter, partition_count: int, budget: int) -> None:
        self._block, self._budget = block, min(budget // 2, _MAX_BUFFER_BYTES)
        self._builders = [FrameBuilder() for _ in range(partition_count)]
        self._pending: list[Batch] = []
        self._max_pending_bytes = min(
            max(8192, 32 * partition_count) * PAIR_BYTES, self._budget // 2
        )
        self._pending_bytes = self._pickled_bytes = 0

    def add_batch(self, pairs: Pairs) -> None:
        for chunk in pairs.to_objects().split_by_size(self._max_pending_bytes):
            self._pending.append(chunk)
            self._pending_bytes += chunk.estimated_bytes
            if self._pending_bytes >= self._max_pending_bytes:
                self._pickle_pending()
                if self._pickled_bytes > self._budget // 2:
                    self.flush()

    def _pickle_pending(self) -> None:
        batch = Batch.concatenate(self._pending)
        self._pending, self._pending_bytes = [], 0
        keys: list[list[Any]] = [[] for _ in self._builders]
        values: list[list[Any]] = [[] for _ in self._builders]
        partitions = compute_partitions(batch.keys, len(keys))
        for partition, key, value in zip(partitions, batch.keys, batch.values, strict=True):
            keys[partition].append(key)
            values[partition].append(value)
        is_atomic = batch.is_atomic()
        sizes = {
            partition: frame.add_pairs(keys[partition], values[partition], is_atomic)
            for partition, frame in enumerate(self._builders)
            if keys[partition]
        }
        total_size = sum(sizes.values())
        self._pickled_bytes += total_size
        # Bytes beyond PAIR_BYTES are shared by pickled size: one partition may get all large pairs.
        excess = max(0, batch.estimated_bytes - PAIR_BYTES * len(partitions))
        for partition, size in sizes.items():
            frame = self._builders[partition]
            frame.estimated_bytes += max(
                size, PAIR_BYTES * len(keys[partition]) + excess * size // total_size
            )
            if frame.estimated_bytes > 4 * FRAME_BYTES:
                self._write_partition(partition)

    def _write_partition(self, partition: int) -> None:
        pair_count = self._builders[partition].pair_count
        frame = self._builders[partition].take_frame()
        self._pickled_bytes -= len(frame.data)
        self._block.write_frame(partition, frame, pair_count)

    def flush(self) -> None:
        self._pickle_pending()
        for partition, frame in enumerate(self._builders):
            if frame.pair_count:
                self._write_partition(partition)


class Combiner(NamedTuple):
    """How a key's values may be replaced by fewer."""

    combine: Callable[[Any, list[Any]], list[Any]]
    aggregate: str | None  # the name of the same operation in columnar.aggregation

    def is_count_of(self, constant: Any) -> bool:
        """Whether combining pairs that all have the value `constant` only counts them."""
        return self.aggregate in ("sum", "count") and type(constant) is int and constant == 1


class CombiningSink:
    """Groups pairs in a table and combines each key's values, before they are partitioned.

    A Counter takes the table's place for as long as only counting is needed.
    Where keys seldom repeat, the table would only cost time, and pairs bypass it.
    """

    def __init__(
        self, block: BlockWriter, partition_count: int, budget: int, combiner: Combiner
    ) -> None:
        self._block, self._partition_count, self._budget, self._combiner = (
            block,
            partition_count,
            budget,
            combiner,
        )
        self._counts: Counter[Any] = Counter()
        self._table: defaultdict[Any, list[Any]] = defaultdict(list)
        self._bypass: PartitionSink | None = None
        self._grouped_pair_count = 0  # pairs, since the table was last empty
        self._key_bytes = 0  # of the keys in the Counter and the table, beyond PAIR_BYTES
        self._combined_bytes = self._uncombined_bytes = 0  # of the table's values

    @property
    def key_count(self) -> int:
        return len(self._counts) + len(self._table)

    @property
    def cache_bytes(self) -> int:
        """Roughly the memory that grouping accesses at random. A list of values is spread out."""
        return 100 * len(self._counts) + 1000 * len(self._table)

    def add_batch(self, pairs: Pairs) -> None:
        is_count = isinstance(pairs, PendingPairs) and self._combiner.is_count_of(pairs.constant)
        if not is_count or self._table or self._bypass:
            self._group_batch(pairs.to_objects())
            return
        assert isinstance(pairs, PendingPairs)
        previous_length = len(self._counts)
        self._counts.update(pairs.keys)
        self._key_bytes += estimate_new_key_bytes(self._counts, previous_length)
        if self._estimate_bytes() > self._budget // 2:
            self._write_pairs()

    def _group_batch(self, batch: Batch) -> None:
        if self._bypass:
            self._bypass.add_batch(batch)
            return
        table, previous_length = self._table, len(self._table)
        self._grouped_pair_count += len(batch.keys)
        for key, value in zip(batch.keys, batch.values, strict=True):
            table[key].append(value)
        self._key_bytes += estimate_new_key_bytes(table, previous_length)
        self._uncombined_bytes += batch.estimated_bytes
        # A pass over the table is amortized over the values added since the last one.
        is_due = self._uncombined_bytes > max(
            _MAX_BUFFER_BYTES // 4, 2 * self._combined_bytes + 12 * PAIR_BYTES * len(table)
        )
        if self._grouped_pair_count > _TRIAL_PAIRS and len(table) > 0.75 * self._grouped_pair_count:
            self._write_pairs()
            self._bypass = PartitionSink(self._block, self._partition_count, self._budget)
        elif is_due or self._estimate_bytes() > self._budget // 2:
            self._combine_table()
            if self._estimate_bytes() > self._budget // 3:
                self._write_pairs()

    def _estimate_bytes(self) -> int:
        key_bytes = (
            len(self._table) * TABLE_ENTRY_BYTES + len(self._counts) * PAIR_BYTES + self._key_bytes
        )
        return key_bytes + self._combined_bytes + self._uncombined_bytes

    def _combine_table(self) -> None:
        if not self._uncombined_bytes:
            return
        combine = self._combiner.combine
        for key, values in self._table.items():
            if len(values) > 1:
                values[:] = combine(key, values)
        self._combined_bytes = estimate_pair_bytes(list(chain.from_iterable(self._table.values())))
        self._uncombined_bytes = 0

    def _write_pairs(self) -> None:
        if not self.key_count:
            return
        self._combine_table()
        sink = PartitionSink(self._block, self._partition_count, self._budget)
        value_lists = self._table.values()
        keys = [
            *self._counts,
            *chain.from_iterable(map(repeat, self._table, map(len, value_lists))),
        ]
        values = [*self._counts.values(), *chain.from_iterable(value_lists)]
        for batch in _split_into_batches(keys, values, _CHUNK_PAIRS):
            sink.add_batch(batch)
        sink.flush()
        self._counts.clear()
        self._table.clear()
        self._combined_bytes = self._grouped_pair_count = self._key_bytes = 0

    def flush(self) -> None:
        self._write_pairs()
        if self._bypass:
            self._bypass.flush()


def _split_into_batches(keys: list[Any], values: list[Any], pair_count: int) -> Iterator[Batch]:
    """Yield batches of at most `pair_count` pairs, and fewer where pairs are large.

    A table holds a key once, but it is pickled once for each of its values.
    """
    for start in range(0, len(keys), pair_count):
        chunk = keys[start : start + pair_count], values[start : start + pair_count]
        size = estimate_extra_key_bytes(chunk[0]) + estimate_pair_bytes(chunk[1])
        if size > 16 * FRAME_BYTES and pair_count > 1:
            yield from _split_into_batches(*chunk, max(1, pair_count // 16))
        else:
            yield Batch(*chunk, size)
