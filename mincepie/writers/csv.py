"""CSV output for spreadsheets."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from mincepie.writers.basic import encode_text
from mincepie.writers.tabular import TableWriter
from mincepie.writers.text_encoding import are_numbers, to_text

# Semicolons and tabs too, so that no reader detects one as the delimiter.
_SPECIAL_CHARS = '",;\t\r\n'
_FORMULA_PREFIXES = "=+-@\uff1d\uff0b\uff0d\uff20"  # Excel accepts the full-width forms too
_FORMULA = re.compile(rf"\s*[{re.escape(_FORMULA_PREFIXES)}]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+]((\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)? ?%?)?\s*", re.ASCII)
# The first UTF-8 byte of each formula prefix, and of each character that `\s` matches.
_POSSIBLE_FORMULA_FIRST_BYTES = b"=+-@\xef" + bytes(range(33)) + b"\xc2\xe1\xe2\xe3"
_needs_quotes = re.compile(f"[{_SPECIAL_CHARS}]").search


class CsvWriter(TableWriter):
    """A header, then one row per pair. Text that looks like a formula is prefixed with '."""

    def dump(self, pairs: Mapping[Any, Any], file: BinaryIO) -> None:
        file.write(_encode_rows([[name] for name in self.get_columns()]))
        file.writelines(self.convert_batches(pairs, _encode_rows))


def _encode_rows(columns: list[Any]) -> bytes:
    """`columns` are lists or Arrow arrays."""
    if not all(isinstance(column, list) for column in columns):
        from mincepie.columnar import encoding, rendering

        if len(columns) > 1 and not any(isinstance(column, list) for column in columns):
            special_bytes = _SPECIAL_CHARS.encode()
            cells = [
                rendering.format_cells(
                    column, _format_column, special_bytes, "", _POSSIBLE_FORMULA_FIRST_BYTES
                )
                for column in columns
            ]
            return rendering.join_lines(cells, ",")
        columns = [
            column if isinstance(column, list) else encoding.decode_column(column)
            for column in columns
        ]
    if len(columns) == 1:  # an empty line is not parsed as a row
        lines: Iterable[str] = (cell or '""' for cell in _format_column(columns[0]))
    else:
        lines = map(",".join, zip(*map(_format_column, columns), strict=True))
    return encode_text("\n".join([*lines, ""]))


def _format_column(column: list[Any]) -> Iterable[str]:
    types = set(map(type, column))
    if are_numbers(column, types):
        return map(str, column)
    if types != {str}:
        column = ["" if cell is None else to_text(cell, _escape_formula) for cell in column]
    elif _may_contain_formula(column):
        column = list(map(_escape_formula, column))
    text = "".join(column)
    return map(_quote_cell, column) if any(char in text for char in _SPECIAL_CHARS) else column


def _may_contain_formula(column: list[str]) -> bool:
    initials = {cell[0] for cell in column if cell}
    return any(char in _FORMULA_PREFIXES or char.isspace() for char in initials)


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _quote_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _needs_quotes(text) else text
