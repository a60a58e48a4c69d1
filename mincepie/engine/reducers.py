"""The built-in reducers."""

from collections.abc import Callable, Sequence
from typing import Any

from mincepie.core import exact_sum
from mincepie.core.base import BasicReducer
from mincepie.core.batch import PartialMean
from mincepie.core.keys import NAN, canonicalize_key, may_need_proxies, wrap_times
from mincepie.storage.external_groupby import StoredValues


class CombiningReducer(BasicReducer):
    """A reducer whose map tasks may replace a key's values by fewer, with the same result.

    Unlike `combine`, `_combine_values` may leave several values, which keeps sums of floats exact.
    """

    #: The equivalent Arrow aggregation for Columns: count, sum, min, max or mean.
    _aggregate: str | None = None

    def _combine_values(self, values: list[Any]) -> list[Any]:
        raise NotImplementedError

    def _reduce_combined(self, key: Any, values: Sequence[Any]) -> Any:
        """Reduce values that `_combine_values` has returned."""
        return self.reduce(key, values)


class IdentityReducer(BasicReducer):
    """The list of a key's values."""

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return list(values)


class SumReducer(CombiningReducer):
    """The sum of a key's values, exact for integers, floats and Decimals."""

    _aggregate = "sum"

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return exact_sum.compute_sum(values)

    def _combine_values(self, values: list[Any]) -> list[Any]:
        return exact_sum.compute_partial_sums(values)


class CountReducer(CombiningReducer):
    """How many values a key has."""

    _aggregate = "count"

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return len(values)

    # Map tasks do the counting, so these two receive counts instead of values.
    def _combine_values(self, values: list[Any]) -> list[Any]:
        return [sum(values)]

    def _reduce_combined(self, key: Any, values: Sequence[Any]) -> Any:
        return sum(values)


class SelectionReducer(CombiningReducer):
    """A reducer that selects one of the values, so it can also serve as its own combiner."""

    def _combine_values(self, values: list[Any]) -> list[Any]:
        return [self.reduce(None, values)]


class FirstElementReducer(SelectionReducer):
    """A key's first value, in input order."""

    _aggregate = "first"

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return values[0]


class NoPassReducer(SelectionReducer):
    """Drops every key, for mappers that write their own files."""

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return None


class MinReducer(SelectionReducer):
    """A key's smallest value; NaN if any is NaN."""

    _aggregate = "min"

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return _select_extreme(min, values)


class MaxReducer(SelectionReducer):
    """A key's largest value; NaN if any is NaN."""

    _aggregate = "max"

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return _select_extreme(max, values)


def _select_extreme(select: Callable[..., Any], values: Sequence[Any]) -> Any:
    if any(value != value for value in values):
        return NAN
    return select(values, key=wrap_times) if may_need_proxies(values) else select(values)


class MeanReducer(CombiningReducer):
    """The mean of a key's values."""

    _aggregate = "mean"

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        return exact_sum.compute_mean(values, len(values))

    def _combine_values(self, values: list[Any]) -> list[Any]:
        return values if len(values) < 8 else [_merge_means(values)]

    def _reduce_combined(self, key: Any, values: Sequence[Any]) -> Any:
        size, partial_sums = _merge_means(values)
        return exact_sum.compute_mean(partial_sums, size)


def _merge_means(values: Sequence[Any]) -> PartialMean:
    size, partial_sums, limit = 0, [], 1024
    for value in values:
        if type(value) is PartialMean:
            size += value.size
            partial_sums += value.parts
        else:
            size += 1
            partial_sums.append(value)
        if len(partial_sums) > limit:
            partial_sums = exact_sum.compute_partial_sums(partial_sums)
            limit += len(partial_sums)
    return PartialMean(size, exact_sum.compute_partial_sums(partial_sums))


class CountDistinctReducer(CombiningReducer):
    """How many different values a key has."""

    _aggregate = "distinct"

    def reduce(self, key: Any, values: Sequence[Any]) -> Any:
        if isinstance(values, StoredValues):
            return values.count_distinct()
        return len(self._combine_values(values))

    def _combine_values(self, values: Sequence[Any]) -> list[Any]:
        return list(dict.fromkeys(map(canonicalize_key, values)))
