"""Reads the output of TsvWriter."""

import functools
import json
import re
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from mincepie.core.errors import BadInput
from mincepie.core.splits import Record, Split
from mincepie.readers.basic import BasicReader
from mincepie.readers.text import SparseLineSplit, build_line_splits
from mincepie.readers.text_file import UNDECODABLE
from mincepie.writers.tsv import ESCAPES

_UNESCAPES = {escape: char for char, escape in ESCAPES.items()}
_ESCAPE = re.compile(r"\\.?")


class TsvReader(BasicReader):
    """One record per line, as text: the last column is the value, and the others are the key.

    Several key columns form a tuple. Without any, the key is "file:index" (0-based).
    """

    def split(self, input: Any) -> Iterable[Split]:
        return build_line_splits(self, input, _TsvSplit)


class _TsvSplit(SparseLineSplit):
    @functools.cached_property
    def _has_keys(self) -> bool:
        """False for a file written with --values_only."""
        with self.text.open(small_read=True) as stream:
            return b"\t" in self.text.read_lines(stream, 1 << 16)

    def parse_records(self, text: str, lines: list[str], first_line: int) -> Iterable[Record]:
        tab_counts = set(map(str.count, lines, repeat("\t")))
        if len(tab_counts) != 1 or 0 in tab_counts or not self._has_keys or UNDECODABLE in text:
            pairs = zip(self.generate_keys(first_line), lines, strict=False)
            return (self._parse_line(key, line) for key, line in pairs if self.is_record(line))
        # All lines have the same cell count, so one str.split yields the columns.
        width, cells = tab_counts.pop() + 1, text.removesuffix("\n").replace("\n", "\t").split("\t")
        if "\\" in text:
            cells = [_unescape_cell(cell) if "\\" in cell else cell for cell in cells]
        *key_columns, values = (cells[index::width] for index in range(width))
        keys = key_columns[0] if width == 2 else zip(*key_columns, strict=True)
        return zip(keys, values, strict=True)

    def is_record(self, line: str) -> bool:
        return not self._has_keys or bool(line.strip(" "))

    def _parse_line(self, line_key: str, line: str) -> Record:
        if UNDECODABLE in line:
            return line_key, self.text.build_decode_error()
        if ("\t" in line) != self._has_keys:
            cause = "no tab, though others have" if self._has_keys else "a tab, unlike those above"
            return line_key, BadInput(f"this line has {cause}; for a table, use CsvReader")
        *keys, value = map(_unescape_cell, line.split("\t")) if "\\" in line else line.split("\t")
        if len(keys) > 1:
            return tuple(keys), value
        return keys[0] if keys else line_key, value


def _unescape_cell(cell: str) -> str:
    """Reverse TsvWriter's escapes. JSON cells were not escaped, and keep their backslashes."""
    if not _UNESCAPES.keys() >= set(_ESCAPE.findall(cell)):
        return cell
    text = _ESCAPE.sub(lambda match: _UNESCAPES[match[0]], cell)
    return cell if cell.startswith(("[", "{")) and _is_json(cell) and not _is_json(text) else text


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
