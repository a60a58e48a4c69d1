"""Stored pairs as splits, divided by count so that boundaries do not depend on block layout."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

from mincepie.core.batch import AnyBatch
from mincepie.core.splits import Record, Split
from mincepie.core.value_copy import copy_value
from mincepie.engine.record_loop import as_pair, collect_batches
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockSection, BlockWriter

_SLICE_PAIRS = 1 << 16


@dataclass
class SliceSplit(Split):
    """`count` pairs of consecutive sections, after the first `skip_count`."""

    sections: list[BlockSection]
    skip_count: int
    store: BlockStore
    count: int
    is_columnar: bool = False  # most of its pairs are

    def __post_init__(self) -> None:
        total_bytes = sum(section.estimated_bytes for section in self.sections)
        pair_count = sum(section.pair_count for section in self.sections)
        self.size = self.estimated_bytes = total_bytes * self.count // max(1, pair_count)

    def read_batches(self, store: BlockStore, start: int = 0) -> Iterator[AnyBatch]:
        skip_count, remaining = self.skip_count + start, self.count - start
        for section in self.sections if remaining > 0 else ():
            entries, first = section.read_index(store), 0
            while first < len(entries) and skip_count >= entries[first].pair_count:
                skip_count -= entries[first].pair_count
                first += 1
            for frame in section.read_frames(store, entries[first:]):
                batch = frame.decode_batch().slice_rows(skip_count, skip_count + remaining)
                skip_count, remaining = 0, remaining - batch.pair_count
                yield batch
                if not remaining:
                    return

    def read(self, start: int) -> Iterator[Record]:
        batches = (batch.to_objects() for batch in self.read_batches(self.store, start))
        return chain.from_iterable(zip(keys, values, strict=True) for keys, values, _ in batches)


def slice_sections(
    sections: list[BlockSection], pair_count: int, store: BlockStore, slice_size: int = _SLICE_PAIRS
) -> list[SliceSplit]:
    """Divide the first `pair_count` pairs of `sections` into slices of `slice_size` pairs."""
    offsets = [0, *accumulate(section.pair_count for section in sections)]
    slices = []
    for start in range(0, pair_count, slice_size):
        count = min(slice_size, pair_count - start)
        first, stop = bisect_right(offsets, start) - 1, bisect_left(offsets, start + count)
        slices.append(SliceSplit(sections[first:stop], start - offsets[first], store, count))
    return slices


def spool_records(records: Iterable[Any], directory: str, store: BlockStore) -> list[Split]:
    """Write records that only the driver can produce, for workers to read."""
    block = BlockWriter(directory)
    for batch in collect_batches(map(as_pair, records), lambda key: copy_value(key)[0]):
        # Many sections, so that each index is short.
        block.write_batch(block.pair_count // _SLICE_PAIRS, batch)
    sections = list(block.write_index().values())
    block.close()
    return list(slice_sections(sections, block.pair_count, store))
