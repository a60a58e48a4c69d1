"""Sums that do not depend on how the values were divided among tasks.

Integers and Decimals are added exactly; so are floats, which are rounded once.
`compute_partial_sums` replaces many values by a few with exactly the same sum.
"""

import functools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import neg
from typing import Any

_INTEGERS, _FLOATS = {int}, {float}
_CHUNK_SIZE = 1 << 16  # values in memory at a time; they may come from disk


def compute_sum(values: Sequence[Any]) -> Any:
    types = set(map(type, values))
    if types == _INTEGERS:
        return sum(values)
    if types == _FLOATS:
        with suppress(OverflowError, ValueError):  # intermediate overflow, or both infinities
            return math.fsum(values) + 0.0
    integers, floats, others = _split_by_type(values)
    if _are_decimals(types):
        from mincepie.core import decimal_sum  # most jobs need not load the decimal module

        return decimal_sum.compute_sum(chain(others, integers) if integers else values)
    numbers = [_round_sum(sum(integers), floats)] if floats else integers
    # Other types are added in input order, and the numbers last.
    return _narrow_dtype(functools.reduce(_add_values, chain(others, numbers))) if values else 0


def compute_mean(values: Sequence[Any], count: int) -> Any:
    """The sum of `values` divided by `count`."""
    value_sum = compute_sum(values)
    if _are_decimals({type(value_sum)}):
        from mincepie.core import decimal_sum

        return decimal_sum.compute_mean(value_sum, count)
    return value_sum / count


def compute_partial_sums(values: list[Any]) -> list[Any]:
    """Return fewer values with exactly the same sum."""
    types = set(map(type, values))
    if types in (_INTEGERS, _FLOATS):
        return [sum(values)] if int in types else _compress_floats(values)
    integers, floats, other_values = _split_by_type(values)
    others = list(other_values)
    if _are_decimals(types):
        from mincepie.core import decimal_sum

        others = decimal_sum.compute_partial_sums(others)
    elif others and all(map(_is_ndarray, others)):
        others = [functools.reduce(_add_values, others)]
    return [*integers, *floats, *others]


def _are_decimals(types: set[type]) -> bool:
    """Whether `types` has Decimal and otherwise only integers. A subclass may not override `+`."""
    if "decimal" not in sys.modules:
        return False
    add = sys.modules["decimal"].Decimal.__add__
    others = [cls for cls in types if getattr(cls, "__add__", None) is not add]
    return len(others) < len(types) and all(_get_number_type(cls) is int for cls in others)


def _split_by_type(values: Sequence[Any]) -> tuple[list[int], list[float], Iterable[Any]]:
    """Return the partial sums of the integers, those of the floats, and all other values."""
    types = set(map(type, values))
    if types <= {int, bool}:
        return [sum(values)], [], ()
    integers: list[int] = []
    floats: list[float] = []
    casts = {cls: number for cls in types if (number := _get_number_type(cls))}
    iterator = iter(values)
    while casts and (chunk := list(islice(iterator, _CHUNK_SIZE))):
        if types != _FLOATS:
            numbers = [casts[type(value)](value) for value in chunk if type(value) in casts]
            integers += [number for number in numbers if type(number) is int]
            integers = [sum(integers)] if integers else []
            chunk = [number for number in numbers if type(number) is float]
        floats = _compress_floats(floats + chunk)
    return integers, floats, () if len(casts) == len(types) else _iterate_others(values, casts)


def _get_number_type(cls: type) -> type | None:
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(cls, numpy.timedelta64):  # a subclass of numpy.integer
        return None
    if issubclass(cls, (int, numpy.integer, numpy.bool_) if numpy else int):
        return int
    return float if issubclass(cls, (float, numpy.floating) if numpy else float) else None


def _iterate_others(values: Iterable[Any], casts: dict[type, type]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, str | bytes | list | tuple | None):
            raise TypeError(f"cannot add up values of type {type(value).__name__}")
        if _is_ndarray(value) and value.dtype.kind in "biu":
            too_large = value.dtype == "uint64" and (value >= 2**63).any()
            yield value.astype(object if too_large else "int64", copy=False)
        elif type(value) not in casts:
            yield value


def _add_values(left: Any, right: Any) -> Any:
    """`left + right`, except that int64 arrays that would overflow become object arrays."""
    if not (_is_ndarray(left) and _is_ndarray(right)):
        return left + right
    if "decimal" in sys.modules and (left.dtype.hasobject or right.dtype.hasobject):
        from mincepie.core import decimal_sum

        total = decimal_sum.add_arrays(left, right)
    else:
        total = left + right
    total = sys.modules["numpy"].asanyarray(total)  # the sum of 0-d arrays is a scalar
    is_int64 = total.dtype == "int64" == left.dtype == right.dtype
    # After an overflow, the sign of the sum differs from those of both operands.
    if is_int64 and ((left ^ total) & (right ^ total) < 0).any():
        return _add_values(left.astype(object), right)
    return total


def _narrow_dtype(total: Any) -> Any:
    """Convert to int64 if `total` fits, since another order of additions might not overflow."""
    if _is_ndarray(total) and total.dtype == object and set(map(type, total.flat)) == {int}:
        with suppress(OverflowError):
            return total.astype("int64")
    return total


def _is_ndarray(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def _compress_floats(floats: list[float]) -> list[float]:
    if len(floats) <= 4:
        return floats
    try:
        parts = [math.fsum(floats)]
        while math.isfinite(parts[0]) and (residual := math.fsum(chain(floats, map(neg, parts)))):
            parts.append(residual)
    except (OverflowError, ValueError):  # intermediate overflow, or both infinities
        return floats
    return parts


def _round_sum(integer: int, floats: list[float]) -> float:
    if non_finite := [value for value in floats if not math.isfinite(value)]:
        return sum(non_finite)
    with suppress(OverflowError):
        if float(integer) == integer:
            return math.fsum([integer, *floats]) + 0.0
    from fractions import Fraction

    exact = sum(map(Fraction, floats), Fraction(integer))
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
