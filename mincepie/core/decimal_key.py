"""An integral Decimal as a key. `decimal.Decimal` raises when compared with a NumPy integer."""

import decimal
import numbers
from typing import Any


class Decimal(decimal.Decimal):
    """Pickled as `decimal.Decimal`. It has the same name, by which other modules recognize both."""

    __slots__ = ()
    __hash__ = decimal.Decimal.__hash__

    def __eq__(self, other: object) -> bool:
        return super().__eq__(int(other) if isinstance(other, numbers.Integral) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        return decimal.Decimal, (str(self),)


def is_decimal(key: Any) -> bool:
    return type(key) in (decimal.Decimal, Decimal)


def make_comparable(key: decimal.Decimal) -> decimal.Decimal:
    return Decimal(key) if key == key.to_integral_value() else key
