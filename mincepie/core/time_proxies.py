"""Proxies that compare by instant, for time values whose own `==` or hash does not.

Python compares two datetimes with the same tzinfo by wall time, which ignores `fold`, and treats an
ambiguous one as unequal to every datetime of another zone. A proxy exists only in memory: it is
pickled as its original, so blocks and Results hold the user's own values.
"""

from datetime import datetime, timedelta, timezone
from typing import Any

from mincepie.core.nanoseconds import NanoDatetime, NanoTimedelta, drop_nanosecond, get_nanosecond


class _Proxy:
    original: Any

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.original.__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.original)


class _TimedeltaProxy(_Proxy, NanoTimedelta):
    pass


class _DatetimeProxy(_Proxy, NanoDatetime):
    #: The same instant at a fixed offset, for which the standard `==` and hash are correct.
    fixed_offset_value: datetime

    def __eq__(self, other: object) -> Any:
        if type(other) is _DatetimeProxy:
            return (
                self.fixed_offset_value == other.fixed_offset_value
                and self.nanosecond == other.nanosecond
            )
        return super().__eq__(other)

    def __hash__(self) -> int:
        return super().__hash__() if self.nanosecond else hash(self.fixed_offset_value)


def create_proxy(value: datetime | timedelta) -> Any:
    if isinstance(value, NanoDatetime | NanoTimedelta):  # these compare by instant already
        return value
    stdlib_value = drop_nanosecond(value)
    if isinstance(value, timedelta):
        proxy = _TimedeltaProxy.create_from(stdlib_value, get_nanosecond(value))
    else:
        proxy = _DatetimeProxy.create_from(stdlib_value, get_nanosecond(value))
        offset = stdlib_value.utcoffset()
        proxy.fixed_offset_value = stdlib_value.replace(
            tzinfo=None if offset is None else timezone(offset)
        )
    proxy.original = value
    return proxy


def get_original(value: Any) -> Any:
    return value.original if isinstance(value, _Proxy) else value
