"""Determines whether an offset in a CSV file is inside quotes, without parsing.

An even run of quotes changes nothing. An odd run after a separator or line end opens a field or
closes one. Any other odd run leaves the parser outside quotes, whatever came before. So a scan
backwards can stop at the first run of that last kind.
"""

import codecs
import io
import re
from typing import NamedTuple

from mincepie.readers.text_file import TextFile

_QUOTE, _SPACE = b'" '
_QUOTED_TEXT = re.compile(rb'[^"]*(?:""[^"]*)*')  # a prefix that cannot close the field
_MAX_EVEN_RUNS = 64  # beyond this, removing all quote pairs at once is faster


class QuoteTransition(NamedTuple):
    """Whether some lines end inside quotes, for each start state. Indexable by that state."""

    from_outside: bool
    from_inside: bool


def compute_transition(data: bytes, delimiter: str) -> QuoteTransition:
    openers = b"\n\r" + delimiter[0].encode()
    toggled, offset, even_runs = False, len(data), 0
    while (last := data.rfind(b'"', 0, offset)) >= 0:
        offset = last
        while offset and data[offset - 1] == _QUOTE:
            offset -= 1
        if (last - offset) % 2 == 0:
            while offset and len(delimiter) > 1 and data[offset - 1] == _SPACE:  # skipinitialspace
                offset -= 1
            if offset and data[offset - 1] not in openers and not _follows_bom(data, offset):
                return QuoteTransition(toggled, toggled)
            toggled = not toggled
        elif (even_runs := even_runs + 1) == _MAX_EVEN_RUNS and len(delimiter) == 1:
            data = data[:offset].replace(b'""', b"")
            offset = len(data)
    return QuoteTransition(toggled, not toggled)


def _follows_bom(data: bytes, offset: int) -> bool:
    """A byte order mark that starts a line is dropped before the parser sees it."""
    start = offset - len(codecs.BOM_UTF8)
    return data.endswith(codecs.BOM_UTF8, 0, offset) and (not start or data[start - 1] in b"\n\r")


def read_record_tail(text: TextFile, stream: io.BufferedReader, delimiter: str) -> bytes:
    """Read from a line start inside quotes to the record's end, or just past `max_line`."""
    chunks: list[bytes] = []
    size, inside = 0, True
    while inside and size <= text.max_line and (buffered := stream.peek(1)):
        data = stream.read(_QUOTED_TEXT.match(buffered).end())  # type: ignore[union-attr]
        if not data:
            data = text.read_lines(stream, 1)
            inside = compute_transition(data, delimiter).from_inside
        chunks.append(data)
        size += len(data)
    return b"".join(chunks)
