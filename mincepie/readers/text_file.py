"""Splits text files at line boundaries, and decodes them.

A line ends at LF, CRLF or CR. Split offsets depend only on the file, so records and keys are
independent of the worker count. An encoding that cannot be split, such as UTF-16, is transcoded to
UTF-8 while reading, and offsets refer to the transcoded bytes.
"""

import codecs
import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from mincepie.core.errors import BadInput, FatalJobError
from mincepie.core.options import Options, parse_size
from mincepie.filesystem.input_file import InputFile, skip_bytes

#: Bytes in a split, and in a chunk, unless a format overrides it.
CHUNK_BYTES = 1 << 20
_CHUNKS_PER_REMOTE_SPLIT = 32  # each split boundary costs a request
_MAX_SPLIT_COUNT = 4096  # per file; larger files get larger splits

#: Replaces undecodable bytes. It is a lone surrogate, so valid text never contains it.
UNDECODABLE = "\udfff"
# Encodings in which an ASCII byte is always that character, so decoding can restart after it.
_SPLITTABLE = re.compile(r"utf-8.*|ascii|iso8859-\d+|cp125\d|cp437|cp85\d|mac-[^af].*|koi8-.*")

# Once glibc has freed a block this large, it keeps smaller ones (see mallopt's M_MMAP_THRESHOLD).
# Otherwise each chunk's memory is page-faulted again, which takes longer than reading it.
bytes(12 << 20)

codecs.register_error("mincepie.mark", lambda error: (UNDECODABLE, getattr(error, "end", 0)))


@dataclass(frozen=True)
class TextFile:
    """An input file with its text options."""

    file: InputFile
    encoding: str
    max_line: int
    chunk_bytes: int

    @classmethod
    def from_options(cls, file: InputFile, options: Options, chunk_bytes: int = 0) -> Self:
        max_line = parse_size(options.max_line, "max_line")
        return cls(file, options.encoding, max_line, chunk_bytes or CHUNK_BYTES)

    @functools.cached_property
    def _is_splittable(self) -> bool:
        return bool(_SPLITTABLE.fullmatch(codecs.lookup(self.encoding).name))

    @functools.cached_property
    def is_utf8(self) -> bool:
        """Whether the bytes that `open` gives are UTF-8."""
        return not self._is_splittable or codecs.lookup(self.encoding).name.startswith("utf-8")

    @contextmanager
    def open(
        self, start: int = 0, stop: int | None = None, *, small_read: bool = False
    ) -> Iterator[io.BufferedReader]:
        with self.file.open(
            start if self._is_splittable else 0, stop, small_read=small_read
        ) as stream:
            if not self._is_splittable:
                stream = io.BufferedReader(_Utf8TranscodingStream(self, stream))
                skip_bytes(stream, start)
            yield stream

    def decode(self, data: bytes) -> str:
        encoding = "utf-8" if self.is_utf8 else self.encoding
        return (strip_boms(data) if self.is_utf8 else data).decode(encoding, "mincepie.mark")

    def build_decode_error(self) -> BadInput:
        return BadInput(
            f"this is not {self.encoding} text; name the file's encoding with --encoding, "
            "such as cp1252 or utf-16"
        )

    def read_lines(self, stream: io.BufferedReader, size: int) -> bytes:
        """Read `size` bytes and the rest of the last line, stopping soon after `max_line`."""
        data = stream.read(size)
        if data and not data.endswith((b"\r", b"\n")):
            data += _read_line_tail(stream, self.max_line + 1)
        if data.endswith(b"\r") and stream.peek(1).startswith(b"\n"):
            data += stream.read(1)
        return data

    def check_lengths(self, data: bytes, offset: int) -> None:
        for index, line in enumerate(data.splitlines() if len(data) > self.max_line else ()):
            if len(line) > self.max_line:
                line_number = self.get_line_number(offset) + index
                raise self.build_error(line_number, self.describe_length_limit())

    def find_split_ranges(self, start: int = 0) -> list[tuple[int, int | None]]:
        """Return each split's start and stop offsets. The last stop is None, for end of file."""
        starts, size = [start], self.file.size
        chunk_count = _CHUNKS_PER_REMOTE_SPLIT if self.file.is_remote else 1
        step = max(self.chunk_bytes * chunk_count, size // _MAX_SPLIT_COUNT)
        can_split = self._is_splittable and self.file.can_seek
        while can_split and (offset := starts[-1] + step - 1) < size:
            with self.file.open(offset, small_read=True) as stream:
                line_remainder = self.read_lines(stream, 1)
            if len(line_remainder) > self.max_line or offset + len(line_remainder) >= size:
                break
            starts.append(offset + len(line_remainder))
        return [*pairwise(starts), (starts[-1], None)]

    def get_line_number(self, offset: int, start: int = 0, line: int = 1) -> int:
        """Return the 1-based line number at `offset`, counting from `line` at offset `start`."""
        with self.open(start) as stream:
            while start < offset:
                if not (data := self.read_lines(stream, min(CHUNK_BYTES, offset - start))):
                    break
                start, line = start + len(data), line + count_line_ends(data)
        return line

    def build_error(self, line: int, message: object) -> FatalJobError:
        return FatalJobError(f"{self.file.name}, line {line}: {message}")

    def describe_length_limit(self, unit: str = "line") -> str:
        return f"this {unit} is over {self.max_line:,} bytes long; raise --max_line to allow it"


def strip_boms(data: bytes) -> bytes:
    """Remove UTF-8 byte order marks at line starts, where `cat` leaves them."""
    bom = codecs.BOM_UTF8
    if bom[:1] not in data or bom not in data:  # one byte is much faster to find
        return data
    return data.removeprefix(bom).replace(b"\n" + bom, b"\n").replace(b"\r" + bom, b"\r")


def _read_line_tail(stream: io.BufferedReader, max_bytes: int) -> bytes:
    """Read through the next LF or CR, stopping soon after `max_bytes`."""
    chunks, size = [], 0
    while size <= max_bytes and (buffered := stream.peek(1)):
        line_ends = [index + 1 for byte in b"\n\r" if (index := buffered.find(byte)) >= 0]
        chunks.append(stream.read(min(line_ends, default=len(buffered))))
        size += len(chunks[-1])
        if line_ends:
            break
    return b"".join(chunks)


def count_line_ends(data: bytes) -> int:
    bare_cr_count = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + bare_cr_count


class _Utf8TranscodingStream(io.RawIOBase):
    """Transcodes a stream to UTF-8."""

    def __init__(self, text: TextFile, stream: io.BufferedReader) -> None:
        self._name = text.file.name
        self._text = io.TextIOWrapper(stream, text.encoding, "mincepie.mark", newline="")
        self._encoded = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._encoded.readinto(buffer):
            return size
        try:
            self._encoded = io.BytesIO(self._text.read(1 << 16).encode("utf-8", "surrogatepass"))
        except UnicodeError as error:  # such as UTF-16 with no byte order mark
            raise FatalJobError(f"cannot read {self._name}: {error}; check --encoding") from error
        return self._encoded.readinto(buffer)
