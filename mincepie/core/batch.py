"""Batches of pairs. `Batch` holds Python objects, and `columnar.batch.ColumnBatch` Arrow arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

from mincepie.core.value_copy import ATOMIC_TYPES

#: Larger pairs gain nothing from columns.
MAX_COLUMNAR_ROW_BYTES = 4096


class AnyBatch(Protocol):
    """What both encodings offer. Code that has no columnar path calls `to_objects`."""

    @property
    def pair_count(self) -> int: ...

    @property
    def estimated_bytes(self) -> int:
        """The memory that the pairs take, or would take, as Python objects."""

    def to_objects(self) -> "Batch": ...

    def get_pair(self, row: int) -> tuple[Any, Any]: ...

    def slice_rows(self, start: int, stop: int) -> Self: ...

    def split_by_size(self, target_bytes: int) -> Iterator[Self]: ...


class PartialMean(NamedTuple):
    """Represents `size` values of a mean, whose sum is the sum of `parts`."""

    size: int
    parts: list[Any]


class Batch(NamedTuple):
    """Parallel lists of keys and values, and their estimated memory use."""

    keys: list[Any]
    values: list[Any]
    estimated_bytes: int

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        keys: list[Any] = []
        values: list[Any] = []
        for batch in batches:
            keys += batch.keys
            values += batch.values
        return cls(keys, values, sum(batch.estimated_bytes for batch in batches))

    @property
    def pair_count(self) -> int:
        return len(self.keys)

    def to_objects(self) -> "Batch":
        return self

    def get_pair(self, row: int) -> tuple[Any, Any]:
        return self.keys[row], self.values[row]

    def slice_rows(self, start: int, stop: int) -> "Batch":
        keys = self.keys[start:stop]
        size = self.estimated_bytes * len(keys) // len(self.keys)
        return Batch(keys, self.values[start:stop], size)

    def split_by_size(self, target_bytes: int) -> Iterator["Batch"]:
        """Split into batches of about `target_bytes`."""
        batch_count = max(1, round(self.estimated_bytes / max(target_bytes, 1)))
        step = max(1, -(-len(self.keys) // batch_count))
        return (self.slice_rows(start, start + step) for start in range(0, len(self.keys), step))

    def is_atomic(self) -> bool:
        return {*map(type, self.values), *map(type, self.keys)} <= ATOMIC_TYPES
