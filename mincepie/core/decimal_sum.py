"""Exact sums of Decimals and integers, independent of the thread's decimal context."""

import decimal
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from itertools import islice
from typing import Any

#: A sum with more significant digits is refused: 1e999999999 + 1 alone would take 400 MB.
MAX_DIGITS = 1_000_000
_CHUNK_SIZE = 1 << 16  # values in memory at a time; they may come from disk


def _create_context(precision: int, *traps: Any) -> decimal.Context:
    # Every field is specified, since the defaults come from the mutable DefaultContext.
    fields: dict[str, Any] = {"Emin": decimal.MIN_EMIN, "Emax": decimal.MAX_EMAX, "flags": []}
    rounding = decimal.ROUND_HALF_EVEN
    return decimal.Context(precision, rounding, capitals=1, clamp=0, traps=list(traps), **fields)


_EXACT_CONTEXT = _create_context(MAX_DIGITS, decimal.Rounded)
# An addition takes time in proportion to the digits of the running sum, so this one stays short.
_SHORT_CONTEXT = _create_context(1000, decimal.Rounded)
_DIVISION_CONTEXT = _create_context(28)  # the decimal module's default precision


def compute_partial_sums(values: Iterable[Any]) -> list[Any]:
    """Fewer values with exactly the same sum: usually one, and at most one for each exponent."""
    partial_sums: list[Any] = []
    iterator = iter(values)
    while chunk := list(islice(iterator, _CHUNK_SIZE)):
        partial_sums = _add_chunk(partial_sums + chunk)
    return partial_sums


def _add_chunk(values: list[Any]) -> list[Any]:
    with suppress(decimal.Rounded):
        total = Decimal(reduce(_SHORT_CONTEXT.add, values))
        # The sign and payload of a NaN would depend on the order of the additions.
        return [Decimal("NaN") if total.is_nan() else total]
    decimals = list(map(Decimal, values))
    if special_values := [value for value in decimals if not value.is_finite()]:
        return _add_chunk(special_values)
    by_exponent: dict[Any, list[Decimal]] = {}
    for value in decimals:
        by_exponent.setdefault(value.as_tuple().exponent, []).append(value)
    # Largest first, so that terms which cancel do not count toward MAX_DIGITS.
    return [_add_exactly(by_exponent[exponent]) for exponent in sorted(by_exponent, reverse=True)]


def _add_exactly(values: list[Decimal]) -> Decimal:
    try:
        return reduce(_EXACT_CONTEXT.add, values)
    except decimal.Rounded:
        largest = max(value.adjusted() for value in values)
        smallest = min(int(value.as_tuple().exponent) for value in values)
        raise ValueError(
            f"the exact sum of Decimals with exponents from {smallest} to {largest} needs more "
            f"than {MAX_DIGITS:,} digits; quantize the values or convert them to float"
        ) from None


def compute_sum(values: Iterable[Any]) -> Decimal:
    return _add_exactly(compute_partial_sums(values))


def compute_mean(total: Decimal, count: int) -> Decimal:
    return _DIVISION_CONTEXT.divide(total, count)


def add_arrays(first: Any, second: Any) -> Any:
    """The sum of two NumPy arrays of dtype object, exact for the Decimals in them."""
    with decimal.localcontext(_EXACT_CONTEXT):
        return first + second
