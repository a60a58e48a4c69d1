"""Tab-separated lines, the default output."""

from collections.abc import Iterable
from typing import Any

from mincepie.writers.basic import BasicWriter
from mincepie.writers.text_encoding import are_numbers, to_text

ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


class TsvWriter(BasicWriter):
    """Lines of key, tab, value. A str is written verbatim but for escapes, other types as JSON."""

    def format(self, keys: list[Any], values: list[Any]) -> str:
        key_cells = () if self.options.values_only else _format_keys(keys)
        return self.join_lines(key_cells, "\t", _format_column(values))

    def _render_columns(self, batch: Any) -> bytes:
        from mincepie.columnar import encoding, rendering

        columns = [
            *([] if self.options.values_only else encoding.get_fields(batch.keys)),
            batch.values,
        ]
        special_bytes = "".join(ESCAPES).encode()
        cells = [
            rendering.format_cells(column, _format_column, special_bytes) for column in columns
        ]
        return rendering.join_lines(cells, "\t")


def _format_keys(keys: list[Any]) -> Iterable[Any]:
    types = set(map(type, keys))
    if not any(issubclass(cls, tuple) for cls in types):
        return _format_column(keys, types)
    if types == {tuple} and len(set(map(len, keys))) == 1 and keys[0]:
        columns = [map(str, _format_column(list(cells))) for cells in zip(*keys, strict=True)]
        return map("\t".join, zip(*columns, strict=True))
    rows = (key if isinstance(key, tuple) else (key,) for key in keys)
    return ("\t".join(map(_format_cell, row)) for row in rows)


def _format_column(column: list[Any], types: set[type] | None = None) -> Iterable[Any]:
    """Format `column`. In the common case that `str` suffices, return it unchanged."""
    types = types or set(map(type, column))
    if types == {str}:
        text = "".join(column)
        return map(_escape_text, column) if any(char in text for char in ESCAPES) else column
    return column if are_numbers(column, types) else map(_format_cell, column)


def _format_cell(value: Any) -> str:
    return to_text(value, _escape_text)


def _escape_text(text: str) -> str:
    for char, escape in ESCAPES.items():  # much faster than str.translate
        text = text.replace(char, escape)
    return text
