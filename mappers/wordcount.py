"""Vectorized word count: Arrow splits the text and counts the words."""

import struct
from pathlib import Path
from typing import Any

from mincepie import mapreducer

# Whitespace for str.split(), but not for Arrow's ASCII splitter.
_ASCII_SPACES = "\x1c\x1d\x1e\x1f"
_UNICODE_SPACES = (
    "\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
_MIN_ARROW_LENGTH = 1 << 11  # for shorter text, str.split() is faster than a call to Arrow


@mapreducer.REGISTER_MAPPER
class WordCountMapper(mapreducer.BasicMapper):
    """Each word of the text, as str.split() finds them, with a count of 1."""

    reader = "TextBlockReader"
    sample = Path(__file__).parent / "samples" / "words.txt"

    def map(self, key: Any, value: str) -> Any:
        if len(value) < _MIN_ARROW_LENGTH:
            return [(word, 1) for word in value.split()]
        return mapreducer.Columns(split_words(value), 1)


@mapreducer.REGISTER_REDUCER
class WordCountReducer(mapreducer.SumReducer):
    """The total of a word's counts."""


def split_words(text: str) -> Any:
    """Return `text.split()` as an Arrow array."""
    # Imported here, so that jobs which only share the launcher do not wait for it.
    import pyarrow as pa
    import pyarrow.compute as pc

    for space in _ASCII_SPACES if text.isascii() else _ASCII_SPACES + _UNICODE_SPACES:
        text = text.replace(space, " ")
    # Arrow would give an empty word for white space at either end.
    data = text.strip().encode()
    # From buffers, since pa.array would import pandas.
    buffers: Any = [None, pa.py_buffer(struct.pack("2i", 0, len(data))), pa.py_buffer(data)]
    texts: Any = pa.Array.from_buffers(pa.string(), 1 if data else 0, buffers)
    return pc.ascii_split_whitespace(texts).flatten()
