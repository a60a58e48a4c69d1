"""Sinks for a task's pairs: ordered, sorted or shuffled. Each picks the pairs' encoding."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mincepie.core.batch import AnyBatch, Batch
from mincepie.core.columns import Columns
from mincepie.engine.encoder import ColumnEncoder, Pairs, PendingPairs, is_columnar
from mincepie.engine.object_shuffle import Combiner, CombiningSink, PartitionSink
from mincepie.storage.blocks import FRAME_BYTES, BlockWriter
from mincepie.storage.external_sort import RunWriter

if TYPE_CHECKING:
    from mincepie.engine.column_shuffle import ColumnShuffle

#: Up to this size, a combiner's table stays in the CPU cache and is as fast as Arrow.
_MAX_TABLE_BYTES = 2 << 20
#: A smaller batch of output is stored as objects, so that its reader need not import Arrow.
_MIN_OUTPUT_ROWS = 256
#: Each change of encoding flushes a buffer, so a task that keeps changing settles on objects.
_MAX_ENCODING_CHANGES = 16


class Sink:
    """Takes pairs in input order, and writes them to one block."""

    def add_batch(self, pairs: Pairs) -> None:
        raise NotImplementedError

    def simplify_columns(self, columns: Columns) -> Columns:
        """Return pairs that give the same result as `columns`, and are cheaper to convert."""
        return columns

    def begin_split(self, split: int) -> None:
        """Later pairs come from this split."""

    def flush(self) -> None:
        """Write all buffered pairs."""


class OrderedSink(Sink):
    """Keeps input order: in one section or, given `section_count`, in one for each split."""

    def __init__(self, block: BlockWriter, encoder: ColumnEncoder, section_count: int = 0) -> None:
        self._block, self._encoder, self._section_count = block, encoder, section_count
        self._section = 0

    def add_batch(self, pairs: Pairs) -> None:
        # A merge holds a frame of every section.
        frame_bytes = FRAME_BYTES * 64 // (self._section_count or 64)
        self._block.write_batch(self._section, _encode_output(pairs, self._encoder), frame_bytes)

    def begin_split(self, split: int) -> None:
        self._section = split if self._section_count else 0


class SortingSink(Sink):
    """Each section is a sorted run."""

    def __init__(self, run_writer: RunWriter, encoder: ColumnEncoder) -> None:
        self._run_writer, self._encoder = run_writer, encoder

    def add_batch(self, pairs: Pairs) -> None:
        self._run_writer.add_batch(_encode_output(pairs, self._encoder))

    def flush(self) -> None:
        self._run_writer.flush()


def _encode_output(pairs: Pairs, encoder: ColumnEncoder) -> AnyBatch:
    encoder.count_pairs(pairs)
    columns = encoder.encode_pairs(pairs) if pairs.pair_count >= _MIN_OUTPUT_ROWS else None
    return columns or pairs.to_objects()


class ShuffleSink(Sink):
    """Each section is a partition, in input order.

    Pairs are buffered either as objects or as columns. To keep their order, one buffer is flushed
    before the other is used.
    """

    def __init__(
        self,
        block: BlockWriter,
        encoder: ColumnEncoder,
        partition_count: int,
        budget: int,
        combiner: Combiner | None,
    ) -> None:
        self._arguments = block, partition_count, budget
        self._encoder, self._combiner = encoder, combiner
        self._aggregate = combiner.aggregate if combiner else None
        self._objects = (
            CombiningSink(*self._arguments, combiner)
            if combiner
            else PartitionSink(*self._arguments)
        )
        self._columns: ColumnShuffle | None = None
        self._has_objects, self._change_count = False, 0

    def simplify_columns(self, columns: Columns) -> Columns:
        if self._aggregate == "count":
            return Columns(columns.keys, 1)
        if not (self._combiner and self._combiner.is_count_of(columns.values)):
            return columns
        from mincepie.columnar.user_columns import count_dictionary_keys

        return count_dictionary_keys(columns.keys) or columns

    def add_batch(self, pairs: Pairs) -> None:
        if self._aggregate == "count":
            pairs = _replace_values_with_ones(pairs)
        self._encoder.count_pairs(pairs)
        if self._prefers_columns(pairs) and self._add_columns(pairs):
            return
        if self._columns and not self._has_objects:
            self._columns.flush()
            self._change_count += 1
        self._has_objects = True
        self._objects.add_batch(pairs)
        if (
            isinstance(self._objects, CombiningSink)
            and self._objects.cache_bytes > _MAX_TABLE_BYTES
        ):
            self._encoder.has_many_keys = True

    def flush(self) -> None:
        self._objects.flush()
        if self._columns:
            self._columns.flush()

    def _prefers_columns(self, pairs: Pairs) -> bool:
        if self._change_count >= _MAX_ENCODING_CHANGES or (self._combiner and not self._aggregate):
            return False
        if is_columnar(pairs) or not self._combiner or self._encoder.has_many_keys:
            return True
        return self._columns is not None and not self._has_objects

    def _add_columns(self, pairs: Pairs) -> bool:
        if (batch := self._encoder.encode_pairs(pairs)) is None:
            return False
        from mincepie.engine.column_shuffle import ColumnShuffle, prepare_rows

        if (rows := prepare_rows(batch, self._aggregate)) is None:
            return False
        if self._has_objects:
            self._objects.flush()
            self._has_objects = False
        self._columns = self._columns or ColumnShuffle(*self._arguments, self._aggregate)
        self._columns.add_batch(rows)
        return True


def _replace_values_with_ones(pairs: Any) -> Pairs:
    if isinstance(pairs, PendingPairs):
        return replace(pairs, values=[], constant=1)
    if isinstance(pairs, Batch):
        return pairs._replace(values=[1] * pairs.pair_count)
    from mincepie.columnar.batch import ColumnBatch
    from mincepie.columnar.encoding import repeat_value

    return ColumnBatch(pairs.keys, repeat_value(1, pairs.pair_count))
