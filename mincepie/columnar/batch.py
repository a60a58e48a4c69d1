"""A batch of pairs as columns, and its encoding in a frame."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mincepie.columnar import buffers
from mincepie.columnar.buffers import Array, Vector
from mincepie.columnar.encoding import decode_column, encode_column, get_fields, get_item, is_tuple
from mincepie.core.batch import MAX_COLUMNAR_ROW_BYTES, AnyBatch, Batch, PartialMean
from mincepie.core.value_copy import PAIR_BYTES

_FIELD_BYTES, _DICT_BYTES = 60, 200  # of the Python objects that a row would become
_COLUMN_NAMES = ["key", "value", "count"]


class ColumnBatch:
    """The counterpart of `Batch`. A third column, if any, is the count of a partial mean."""

    def __init__(self, *columns: Array) -> None:
        self.columns = columns
        self.keys, self.values = columns[:2]

    @classmethod
    def from_bytes(cls, data: bytes) -> "ColumnBatch":
        batches = pa.ipc.open_stream(data)
        return cls.concatenate([cls(*batch.columns) for batch in batches])

    @classmethod
    def concatenate(cls, batches: Sequence["ColumnBatch"]) -> "ColumnBatch":
        """`batches` have the same `types`."""
        if len(batches) == 1:
            return batches[0]
        return cls(*map(pa.concat_arrays, zip(*(batch.columns for batch in batches), strict=True)))

    @property
    def types(self) -> list[Any]:
        return [column.type for column in self.columns]

    @property
    def pair_count(self) -> int:
        return len(self.keys)

    @cached_property
    def buffer_bytes(self) -> int:
        """The memory that the columns take."""
        fields = [field for column in self.columns for field in get_fields(column)]
        text_bytes = sum(len(buffers.get_data(field)) for field in fields if buffers.is_text(field))
        return text_bytes + 8 * len(fields) * self.pair_count

    @property
    def estimated_bytes(self) -> int:
        """The memory that the pairs would take as objects."""
        return self.buffer_bytes + self._get_row_overhead() * self.pair_count

    def to_objects(self) -> Batch:
        keys, values, *counts = map(decode_column, self.columns)
        if counts:
            values = list(map(PartialMean, counts[0], ([value] for value in values)))
        return Batch(keys, values, self.estimated_bytes)

    def to_bytes(self) -> bytes:
        batch = pa.RecordBatch.from_arrays(list(self.columns), _COLUMN_NAMES[: len(self.columns)])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return sink.getvalue().to_pybytes()

    def get_pair(self, row: int) -> tuple[Any, Any]:
        return get_item(self.keys, row), get_item(self.values, row)

    def slice_rows(self, start: int, stop: int) -> "ColumnBatch":
        return ColumnBatch(*(column[start:stop] for column in self.columns))

    def take_rows(self, rows: Vector) -> "ColumnBatch":
        return ColumnBatch(*(buffers.take_rows(column, rows) for column in self.columns))

    def split_by_size(self, target_bytes: int) -> Iterator["ColumnBatch"]:
        """The same pairs, in batches whose `estimated_bytes` are about `target_bytes`."""
        if self.estimated_bytes < 2 * target_bytes:
            yield from [self] if self.pair_count else []
            return
        row_bytes = np.full(self.pair_count, self._get_row_overhead() + 16)
        for column in self.columns:
            for field in filter(buffers.is_text, get_fields(column)):
                row_bytes += np.diff(buffers.get_offsets(field))
        ends, start = row_bytes.cumsum(), 0
        while start < self.pair_count:
            stop = int(ends.searchsorted(ends[start] + target_bytes))
            yield self.slice_rows(start, stop)
            start = stop

    def _get_row_overhead(self) -> int:
        overhead = PAIR_BYTES - 16
        for column in self.columns:
            if pa.types.is_struct(column.type):
                overhead += _FIELD_BYTES * column.type.num_fields
                overhead += 0 if is_tuple(column) else _DICT_BYTES
        return overhead


def convert_batch(batch: AnyBatch) -> ColumnBatch | None:
    """`batch` as columns, or None if they cannot hold it exactly or its pairs are large."""
    if isinstance(batch, ColumnBatch):
        return batch
    keys, values, size = batch.to_objects()
    if size > MAX_COLUMNAR_ROW_BYTES * len(keys) or (key_column := encode_column(keys)) is None:
        return None
    value_column = encode_column(values)
    return None if value_column is None else ColumnBatch(key_column, value_column)


def concatenate_columns(batches: Iterable[ColumnBatch | None]) -> ColumnBatch | None:
    """`batches` as one, or None as soon as one of them is None or has other types."""
    converted: list[ColumnBatch] = []
    for batch in batches:
        if batch is None or (converted and batch.types != converted[0].types):
            return None
        converted.append(batch)
    return ColumnBatch.concatenate(converted)
