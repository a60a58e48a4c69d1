"""Decides which pairs become Arrow columns, and converts them."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mincepie.core.batch import MAX_COLUMNAR_ROW_BYTES, AnyBatch, Batch
from mincepie.core.value_copy import PAIR_BYTES, SMALL_KEY_BYTES

if TYPE_CHECKING:
    from mincepie.columnar.batch import ColumnBatch

_STR_BYTES = sys.getsizeof("")


@dataclass
class PendingPairs:
    """The pairs that the record loop has collected, with what it has learned of their types."""

    keys: list[Any]
    #: One for each key; empty if every key has `constant`.
    values: list[Any]
    constant: Any
    has_str_keys: bool
    #: The bytes of the values and keys that the loop has measured: not numbers and short str keys.
    measured_bytes: int

    @property
    def pair_count(self) -> int:
        return len(self.keys)

    def get_pair(self, row: int) -> tuple[Any, Any]:
        return self.keys[row], self.values[row] if self.values else self.constant

    def to_objects(self) -> Batch:
        size = PAIR_BYTES * len(self.keys) + self.measured_bytes
        short_keys = self.keys if self.has_str_keys else [k for k in self.keys if type(k) is str]
        size += max(
            0, sys.getsizeof("".join(short_keys)) - (SMALL_KEY_BYTES - _STR_BYTES) * len(short_keys)
        )
        return Batch(self.keys, self.values or [self.constant] * len(self.keys), size)


#: What a sink takes.
Pairs = PendingPairs | AnyBatch


def is_columnar(pairs: Pairs) -> bool:
    return not isinstance(pairs, PendingPairs | Batch)


class ColumnEncoder:
    """One worker's policy for a stage. Importing Arrow pays only after `min_pair_count` pairs."""

    def __init__(self, min_pair_count: int) -> None:
        self._remaining_count = min_pair_count
        #: Set once a combiner's table has grown so large that Arrow groups the keys faster.
        self.has_many_keys = False

    def count_pairs(self, pairs: Pairs) -> None:
        self._remaining_count = (
            0 if is_columnar(pairs) else self._remaining_count - pairs.pair_count
        )

    def encode_pairs(self, pairs: Pairs) -> "ColumnBatch | None":
        """`pairs` as columns, or None if they should or must stay objects."""
        if self._remaining_count > 0:
            return None
        max_bytes = MAX_COLUMNAR_ROW_BYTES * pairs.pair_count
        if isinstance(pairs, PendingPairs) and pairs.measured_bytes > max_bytes:
            return None
        from mincepie.columnar import encoding
        from mincepie.columnar.batch import ColumnBatch, convert_batch

        if not isinstance(pairs, PendingPairs):
            return convert_batch(pairs)
        keys = encoding.encode_column(pairs.keys, str if pairs.has_str_keys else None)
        if keys is None:
            return None
        if pairs.values:
            values = encoding.encode_column(pairs.values)
        else:
            values = encoding.repeat_value(pairs.constant, len(keys))
        return None if values is None else ColumnBatch(keys, values)
