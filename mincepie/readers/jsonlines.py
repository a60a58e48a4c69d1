"""JSON Lines input."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from mincepie.core.errors import BadInput
from mincepie.core.splits import Record, Split
from mincepie.readers.basic import BasicReader
from mincepie.readers.text import SparseLineSplit, build_line_splits
from mincepie.readers.text_file import UNDECODABLE


class JsonLinesReader(BasicReader):
    """One record per non-blank line: the key "file:index" (0-based), and the JSON value."""

    def split(self, input: Any) -> Iterable[Split]:
        return build_line_splits(self, input, _JsonLinesSplit)


class _JsonLinesSplit(SparseLineSplit):
    def parse_records(self, text: str, lines: list[str], first_line: int) -> Iterator[Record]:
        decode, has_decode_errors = json.JSONDecoder().decode, UNDECODABLE in text
        for key, line in zip(self.generate_keys(first_line), lines, strict=False):
            try:
                is_undecodable = has_decode_errors and UNDECODABLE in line
                value = self.text.build_decode_error() if is_undecodable else decode(line)
            except (ValueError, RecursionError) as error:
                if not line.strip():
                    continue
                value = _build_json_error(error)
            yield key, value


def _build_json_error(error: Exception) -> BadInput:
    if not isinstance(error, json.JSONDecodeError):
        return BadInput(f"this JSON cannot be read: {error}")
    cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return BadInput(f"this line is not one whole JSON value ({cause})")
