"""The built-in reducers on columns.

`combine_rows` replaces each key's rows by fewer rows with the same result, as the reducer's own
combiner does for objects, so either can continue the other's work.
"""

import math

import numpy as np
import pyarrow as pa

from mincepie.columnar import buffers
from mincepie.columnar.batch import ColumnBatch
from mincepie.columnar.buffers import Array, Vector
from mincepie.columnar.encoding import build_struct, get_fields
from mincepie.columnar.grouping import (
    Groups,
    argsort_columns,
    find_first_rows,
    group_rows,
    is_groupable,
)

_NUMBER_TYPES = (pa.int64(), pa.float64())
_MAX_FLOAT = 2.0**900  # beyond this, the scale in `_split_floats` could overflow
_MAX_EXACT_INTEGER = 2**53  # in a float


def prepare_rows(batch: ColumnBatch, aggregate: str) -> ColumnBatch | None:
    """`batch` with the columns that `combine_rows` returns, or None if it needs objects."""
    if aggregate in ("sum", "count", "mean"):
        is_supported = batch.values.type in _NUMBER_TYPES and not batch.values.null_count
    else:
        is_supported = aggregate == "first" or is_groupable(batch.values)
    if not is_supported:
        return None
    if aggregate == "mean" and len(batch.columns) == 2:
        return ColumnBatch(*batch.columns, buffers.from_numpy(np.ones(batch.pair_count, np.int64)))
    return batch


def combine_rows(batch: ColumnBatch, aggregate: str) -> ColumnBatch | None:
    """Fewer rows with the same result, or None if a sum needs Python's numbers."""
    if aggregate == "distinct":
        pairs = build_struct([*get_fields(batch.keys), *get_fields(batch.values)], None)
        return batch.take_rows(find_first_rows(group_rows(pairs).codes))
    groups = group_rows(batch.keys)
    if aggregate in ("first", "min", "max"):
        return ColumnBatch(groups.keys, _select_values(batch.values, groups, aggregate))
    if (terms := _sum_values(batch.values, groups)) is None:
        return None
    count_terms = [_sum_integers(buffers.to_numpy(counts), groups) for counts in batch.columns[2:]]
    batches = [ColumnBatch(groups.keys, *map(buffers.from_numpy, [terms[0], *count_terms]))]
    for term in terms[1:]:
        zeros = [np.zeros_like(counts) for counts in count_terms]
        rows = ColumnBatch(groups.keys, *map(buffers.from_numpy, [term, *zeros]))
        batches.append(rows.take_rows(np.flatnonzero(term)))
    return ColumnBatch.concatenate(batches)


def reduce_rows(batch: ColumnBatch, aggregate: str) -> ColumnBatch | None:
    """Each key's result, in key order. None if a sum needs Python's numbers."""
    if aggregate == "distinct":
        batch = combine_rows(batch, aggregate) or batch
    groups = group_rows(batch.keys)
    if aggregate == "distinct":
        values = buffers.from_numpy(np.bincount(groups.codes))
    elif aggregate in ("first", "min", "max"):
        values = _select_values(batch.values, groups, aggregate)
    elif terms := _sum_values(batch.values, groups):
        totals = _add_terms(terms)
        if aggregate == "mean":
            totals = _compute_means(
                totals, _sum_integers(buffers.to_numpy(batch.columns[2]), groups)
            )
        values = buffers.from_numpy(totals)
    else:
        return None
    return ColumnBatch(groups.keys, values).take_rows(argsort_columns(groups.keys))


def _select_values(values: Array, groups: Groups, aggregate: str) -> Array:
    first_values = buffers.take_rows(values, find_first_rows(groups.codes))
    if aggregate == "first":
        return first_values
    select = np.minimum if aggregate == "min" else np.maximum
    if values.type in _NUMBER_TYPES:
        selected = buffers.to_numpy(first_values).copy()
        select.at(selected, groups.codes, buffers.to_numpy(values))
        return buffers.from_numpy(selected)
    order = argsort_columns(values)
    ranks = np.full(len(groups.keys), len(order) if aggregate == "min" else 0)
    select.at(ranks, groups.codes.take(order), np.arange(len(order)))
    return buffers.take_rows(values, order.take(ranks))


def _sum_values(values: Array, groups: Groups) -> list[Vector] | None:
    """For each key, one or more terms that add up to exactly the sum of its values."""
    numbers = buffers.to_numpy(values)
    magnitude = max(-numbers.min().item(), numbers.max().item())
    if numbers.dtype == np.int64:
        return [_sum_integers(numbers, groups)] if magnitude * len(numbers) < 2**63 else None
    if not magnitude < _MAX_FLOAT:  # also for NaN
        return None
    return [np.bincount(groups.codes, part) for part in _split_floats(numbers)]


def _sum_integers(integers: Vector, groups: Groups) -> Vector:
    totals = np.zeros(len(groups.keys), np.int64)
    np.add.at(totals, groups.codes, integers)
    return totals


def _split_floats(floats: Vector) -> list[Vector]:
    """Vectors that add up to `floats`, and whose own items add up with no rounding in any order.

    Adding and subtracting a large power of two rounds each item to a multiple of one unit, and
    leaves enough spare bits for the carries.
    """
    parts: list[Vector] = []
    while (magnitude := np.abs(floats).max()) or not parts:
        scale = math.ldexp(1, math.frexp(magnitude)[1] + len(floats).bit_length() + 1)
        parts.append((floats + scale) - scale)
        floats = floats - parts[-1]
    return parts


def _add_terms(terms: list[Vector]) -> Vector:
    """The correctly rounded sum of each key's terms. One float addition is that already."""
    if len(terms) <= 2:
        return sum(terms[1:], terms[0])
    return np.fromiter(map(math.fsum, zip(*(term.tolist() for term in terms), strict=True)), float)


def _compute_means(totals: Vector, counts: Vector) -> Vector:
    if totals.dtype == np.int64 and np.abs(totals).max() > _MAX_EXACT_INTEGER:
        return (totals.astype(object) / counts.astype(object)).astype(float)
    return totals / counts
