"""Short one-line labels for keys and values, in reports and charts."""

import reprlib
from itertools import islice
from typing import Any

from mincepie.core.value_copy import is_numpy_scalar

_MAX_REPR_LENGTH = 200


class _LabelRepr(reprlib.Repr):
    """A repr that truncates large containers."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxtuple, self.maxlist, self.maxdict = 3, 10, 10, 10
        self.maxstring = self.maxother = _MAX_REPR_LENGTH

    def repr1(self, value: Any, level: int) -> str:
        return str(value) if is_numpy_scalar(value) else super().repr1(value, level)

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        """Keep insertion order; reprlib would sort the keys."""
        head = islice(value.items(), self.maxdict if level > 0 else 0)
        items = [f"{self.repr1(k, level - 1)}: {self.repr1(v, level - 1)}" for k, v in head]
        if len(value) > len(items):
            items.append("...")
        return "{" + ", ".join(items) + "}"

    def repr_date(self, value: Any, level: int) -> str:
        return str(value)

    repr_datetime = repr_Decimal = repr_date


def format_label(value: Any) -> str:
    """Return a printable, unpadded string unchanged, and a truncated repr of any other value."""
    is_plain = isinstance(value, str) and value and value.isprintable() and value == value.strip()
    try:
        text = str(value) if is_plain else _LabelRepr().repr(value)
    except ValueError:  # an integer of thousands of digits
        text = f"<{type(value).__name__}>"
    text = truncate_middle(text, 2 * _MAX_REPR_LENGTH)
    return text if text.isprintable() else escape_unprintable(" ".join(text.split()))


def escape_unprintable(text: str) -> str:
    """Escape the characters that a browser or a terminal would hide or interpret."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def truncate_middle(text: str, max_length: int) -> str:
    """Truncate in the middle, since both ends of a path or a traceback are informative."""
    half = (max_length - 3) // 2
    return text if len(text) <= max_length else f"{text[:half]}...{text[-half:]}"
