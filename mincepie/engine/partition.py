"""A partition as a split: its records are its keys, in order, each with its values."""

import gc
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from mincepie.core.batch import Batch
from mincepie.core.keys import canonicalize_keys, may_need_proxies, unwrap_times
from mincepie.core.sort_keys import argsort
from mincepie.core.splits import Record, Split, format_repr
from mincepie.core.value_copy import TABLE_ENTRY_BYTES
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockSection, read_all_frames
from mincepie.storage.external_groupby import group_on_disk

if TYPE_CHECKING:
    from mincepie.columnar.batch import ColumnBatch

_MAX_ARROW_BYTES = 1 << 30  # one string array holds 2 GiB


@dataclass
class PartitionSplit(Split):
    """One section of each map task's block, in input order."""

    sections: list[BlockSection]
    store: BlockStore
    is_single_record: bool = False  # one record, whose value is an iterator of all the others
    is_columnar: bool = False  # most of its pairs are
    config: Any = None  # set by the worker, whose budget and scratch it uses

    def __post_init__(self) -> None:
        self.size = sum(section.estimated_bytes for section in self.sections)
        self.count = 1 if self.is_single_record else None

    def read(self, start: int) -> Iterator[Record]:
        if self.is_single_record:
            return iter([(None, self._read_groups(0))][start:])
        return self._read_groups(start)

    def _read_groups(self, start: int) -> Iterator[Record]:
        scratch, budget = self.config.scratch, self.config.memory
        columns = self._load_columns(None) if self.size <= budget else None
        if columns and len(columns.columns) == 2:
            from mincepie.engine.column_shuffle import iterate_groups

            return iterate_groups(columns, start)
        table = self._group_in_memory() if self.size <= budget else None
        if table is None:
            return islice(group_on_disk(self._read_batches(), scratch, budget), start, None)
        keys = list(table)
        keys = [keys[index] for index in argsort(keys)[start:]]
        original_keys = map(unwrap_times, keys) if may_need_proxies(keys) else keys
        return zip(original_keys, map(table.pop, keys), strict=True)

    def locate(self, record: int, row: int | None = None) -> str:
        return "a partition" if self.is_single_record else describe_key(next(self.read(record))[0])

    def reduce_columns(self, aggregate: str) -> "ColumnBatch | None":
        """Return the whole partition's result, or None if it needs calls of the reducer."""
        # `size` is that of objects, which take several times the memory of columns.
        columns = self._load_columns(aggregate) if self.size <= 2 * self.config.memory else None
        if columns is None:
            return None
        from mincepie.engine.column_shuffle import reduce_partition

        return reduce_partition(columns, aggregate)

    def _load_columns(self, aggregate: str | None) -> "ColumnBatch | None":
        if not self.is_columnar or self.size > _MAX_ARROW_BYTES:
            return None
        from mincepie.engine.column_shuffle import load_partition

        frames = read_all_frames(self.sections, self.store)
        return load_partition((frame.decode_batch() for frame in frames), aggregate)

    def _read_batches(self) -> Iterator[Batch]:
        for frame in read_all_frames(self.sections, self.store):
            yield frame.decode_batch().to_objects()

    def _group_in_memory(self) -> dict[Any, list[Any]] | None:
        """Return each key's values, or None if they exceed the memory budget."""
        table: defaultdict[Any, list[Any]] = defaultdict(list)
        was_gc_enabled = gc.isenabled()
        gc.disable()  # nothing here is garbage, and each pass would walk the whole table
        try:
            for keys, values, _ in self._read_batches():
                for key, value in zip(canonicalize_keys(keys), values, strict=True):
                    table[key].append(value)
                if self.size + TABLE_ENTRY_BYTES * len(table) > self.config.memory:
                    return None
        finally:
            if was_gc_enabled:
                gc.enable()
        return table


def describe_key(key: Any) -> str:
    return f"key {format_repr(key)}"
