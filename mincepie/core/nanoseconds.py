"""`datetime`, `timedelta` and `time` with a sub-microsecond part, for Arrow's nanosecond types.

Comparison, hashing, arithmetic and text include that part. The attribute names and the hashes are
those of pandas' Timestamp and Timedelta, so equal values of either library are one key.
"""

import operator
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from fractions import Fraction
from typing import Any, ClassVar

_MICROSECOND = timedelta(microseconds=1)
_NAIVE_EPOCH, _AWARE_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)


def get_nanosecond(value: Any) -> int:
    """The sub-microsecond part of a datetime, timedelta or time: 0 to 999."""
    return getattr(value, "nanoseconds" if isinstance(value, timedelta) else "nanosecond", 0)


def has_nanosecond_precision(value: Any) -> bool:
    return isinstance(value, _NanoMixin) or bool(get_nanosecond(value))


def drop_nanosecond(value: Any) -> Any:
    """`value` as an instance of the standard class itself, with the same tzinfo and fold."""
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    fields = value.hour, value.minute, value.second, value.microsecond
    if isinstance(value, time):
        return time(*fields, value.tzinfo, fold=value.fold)
    return datetime(value.year, value.month, value.day, *fields, value.tzinfo, fold=value.fold)


def attach_nanosecond(value: Any, nanosecond: int) -> Any:
    """A standard `value` as the corresponding class of this module."""
    if isinstance(value, timedelta):
        return NanoTimedelta.create_from(value, nanosecond)
    return (NanoTime if isinstance(value, time) else NanoDatetime).create_from(value, nanosecond)


def count_nanoseconds(value: Any) -> int:
    """The length of a timedelta, or the offset of a datetime or time from the Unix epoch."""
    elapsed = drop_nanosecond(value)
    if isinstance(elapsed, time):
        elapsed = datetime.combine(date(1970, 1, 1), elapsed)
    if isinstance(elapsed, datetime):
        elapsed -= _NAIVE_EPOCH if elapsed.utcoffset() is None else _AWARE_EPOCH
    return int(elapsed // _MICROSECOND) * 1000 + get_nanosecond(value)


def _create_timedelta(nanosecond_count: int) -> Any:
    microseconds, nanosecond = divmod(nanosecond_count, 1000)
    return attach_nanosecond(timedelta(microseconds=microseconds), nanosecond)


def _create_operator(operation: Callable[[int, int], Any]) -> Any:
    """Return a method that applies `operation` to the nanosecond counts of its two operands."""

    def apply_operator(self: Any, other: Any) -> Any:
        if not self._is_comparable(other):
            return NotImplemented
        return operation(count_nanoseconds(self), count_nanoseconds(other))

    return apply_operator


class _NanoMixin:
    _standard_class: ClassVar[type]
    nanosecond = 0  # inherited constructors do not set it

    @classmethod
    def create_from(cls: Any, value: Any, nanosecond: int) -> Any:
        # The constructor arguments in a pickle include tzinfo and, from protocol 4 on, fold.
        instance = cls(*value.__reduce_ex__(4)[1])
        instance.nanosecond = nanosecond
        return instance

    def _is_comparable(self: Any, other: Any) -> bool:
        if not isinstance(other, self._standard_class) or type(other).__name__ == "NaTType":
            return False
        return isinstance(self, timedelta) or (
            (self.utcoffset() is None) == (other.utcoffset() is None)
        )

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, self._standard_class):
            return NotImplemented
        return self._is_comparable(other) and count_nanoseconds(self) == count_nanoseconds(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __lt__, __le__ = _create_operator(operator.lt), _create_operator(operator.le)
    __gt__, __ge__ = _create_operator(operator.gt), _create_operator(operator.ge)

    def __hash__(self) -> int:
        if self.nanosecond:
            return hash(count_nanoseconds(self))
        standard = drop_nanosecond(self)
        if getattr(standard, "fold", 0) and (offset := standard.utcoffset()) is not None:
            standard = standard.replace(tzinfo=timezone(offset))  # the standard hash ignores fold
        return hash(standard)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return attach_nanosecond, (drop_nanosecond(self), self.nanosecond)

    def __repr__(self) -> str:
        arguments = repr(drop_nanosecond(self)).partition("(")[2].removesuffix(")")
        return f"{type(self).__name__}({arguments}, nanosecond={self.nanosecond})"


class _ClockMixin(_NanoMixin):
    def isoformat(self, *args: Any, timespec: str = "auto", **kwargs: Any) -> str:
        standard = drop_nanosecond(self)
        if timespec not in ("auto", "nanoseconds") or (timespec == "auto" and not self.nanosecond):
            return str(standard.isoformat(*args, timespec=timespec, **kwargs))
        head, _, tail = standard.isoformat(*args, timespec="microseconds", **kwargs).partition(".")
        return f"{head}.{tail[:6]}{self.nanosecond:03}{tail[6:]}"

    def replace(self, *args: Any, nanosecond: int | None = None, **kwargs: Any) -> Any:
        standard = drop_nanosecond(self).replace(*args, **kwargs)
        return attach_nanosecond(standard, self.nanosecond if nanosecond is None else nanosecond)


class NanoTime(_ClockMixin, time):
    """A time with the attribute `nanosecond`."""

    _standard_class = time


class NanoDatetime(_ClockMixin, datetime):
    """A datetime with the attribute `nanosecond`. Aware values compare and subtract by instant."""

    _standard_class = datetime

    def astimezone(self, tz: Any = None) -> Any:
        return attach_nanosecond(drop_nanosecond(self).astimezone(tz), self.nanosecond)

    def __add__(self, other: Any) -> Any:
        return _shift_datetime(self, other) if isinstance(other, timedelta) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, timedelta):
            return self + -other
        if not self._is_comparable(other):
            return NotImplemented
        return _create_timedelta(count_nanoseconds(self) - count_nanoseconds(other))

    def __rsub__(self, other: Any) -> Any:
        return -(self - other) if self._is_comparable(other) else NotImplemented


def _shift_datetime(value: datetime, duration: timedelta) -> Any:
    microseconds, nanosecond = divmod(get_nanosecond(value) + count_nanoseconds(duration), 1000)
    standard = drop_nanosecond(value)
    if microseconds:  # an addition resets fold
        standard += timedelta(microseconds=microseconds)
    return attach_nanosecond(standard, nanosecond)


class NanoTimedelta(_NanoMixin, timedelta):
    """A timedelta with the attribute `nanoseconds`."""

    _standard_class = timedelta

    @property
    def nanoseconds(self) -> int:
        return self.nanosecond

    def total_seconds(self) -> float:
        return count_nanoseconds(self) / 10**9

    def __str__(self) -> str:
        if not self.nanosecond:
            return str(drop_nanosecond(self))
        padding = "" if self.microseconds else ".000000"
        return f"{drop_nanosecond(self)}{padding}{self.nanosecond:03}"

    def __bool__(self) -> bool:
        return bool(count_nanoseconds(self))

    def __pos__(self) -> Any:
        return self

    def __neg__(self) -> Any:
        return _create_timedelta(-count_nanoseconds(self))

    def __abs__(self) -> Any:
        return _create_timedelta(abs(count_nanoseconds(self)))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, datetime):
            return _shift_datetime(other, self)
        if not isinstance(other, timedelta):
            return NotImplemented
        return _create_timedelta(count_nanoseconds(self) + count_nanoseconds(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, timedelta) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return _create_timedelta(round(count_nanoseconds(self) * Fraction(other)))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, timedelta):
            return count_nanoseconds(self) / count_nanoseconds(other)
        if not isinstance(other, int | float):
            return NotImplemented
        return _create_timedelta(round(count_nanoseconds(self) / Fraction(other)))

    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, timedelta):
            return count_nanoseconds(self) // count_nanoseconds(other)
        if not isinstance(other, int):
            return NotImplemented
        return _create_timedelta(count_nanoseconds(self) // other)

    def __divmod__(self, other: Any) -> Any:
        return (self // other, self % other) if isinstance(other, timedelta) else NotImplemented

    __mod__ = _create_operator(lambda dividend, divisor: _create_timedelta(dividend % divisor))
    __rtruediv__ = _create_operator(lambda divisor, dividend: dividend / divisor)
    __rfloordiv__ = _create_operator(lambda divisor, dividend: dividend // divisor)
