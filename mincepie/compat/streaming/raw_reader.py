"""Hadoop-style input: one large block of unmodified lines per task.

Block boundaries depend only on the input, since a task's output may depend on them.
"""

import codecs
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from mincepie.compat.streaming.lines import terminate_last_line
from mincepie.core.splits import Record, Split
from mincepie.filesystem.input_file import InputFile
from mincepie.readers.basic import BasicReader
from mincepie.readers.text_file import UNDECODABLE, TextFile

_TARGET_TASK_COUNT = 16
_MAX_BLOCK_BYTES = 8 << 20


def choose_block_size(total_bytes: int) -> int:
    """Return the input bytes per task."""
    return max(1, min(-(-total_bytes // _TARGET_TASK_COUNT), _MAX_BLOCK_BYTES))


class LineBlock(NamedTuple):
    """LF-terminated lines, with their file and start offset."""

    data: bytes
    text: TextFile | None = None  # None: the output of an earlier step
    start: int = 0

    def describe_location(self, row: int | None = None) -> str:
        """Describe the block, or its line at index `row`, for an error message."""
        if self.text is None:
            return ""
        if not self.data:
            return self.text.file.name
        first_line = self.text.get_line_number(self.start)
        last_line = first_line + self.data.count(b"\n") - 1
        if row is None and last_line > first_line:
            return f"{self.text.file.name}, lines {first_line} to {last_line}"
        return f"{self.text.file.name}, line {first_line + (row or 0)}"


class RawReader(BasicReader):
    """Passes one LineBlock to each `map_batch` call. `min_block_size` is the minimum block size."""

    def __init__(self, min_block_size: int = 1) -> None:
        self.min_block_size = min_block_size

    def split(self, input: Any) -> Iterable[Split]:
        files = self.inputs.files(input)
        block_size = max(self.min_block_size, choose_block_size(sum(file.size for file in files)))
        return [split for file in files for split in self._split_file(file, block_size)]

    def _split_file(self, file: InputFile, block_size: int) -> list[Split]:
        text = TextFile.from_options(file, self.options)
        if not file.can_seek or _needs_transcoding(text):
            return [_LineBlockSplit(text, 0, None, _MAX_BLOCK_BYTES)]
        split_count = max(1, round(file.size / block_size))
        step = max(1, -(-file.size // split_count))
        offsets = range(0, max(1, file.size), step)
        return [_LineBlockSplit(text, offset, offset + step, step) for offset in offsets]


class FileBlockReader(BasicReader):
    """An empty block for each file, for a mapper that opens the file itself."""

    def split(self, input: Any) -> Iterable[Split]:
        texts = (TextFile.from_options(file, self.options) for file in self.inputs.files(input))
        return [_LineBlockSplit(text, 0, 0, 0) for text in texts]


def _needs_transcoding(text: TextFile) -> bool:
    return codecs.lookup(text.encoding).name != "utf-8"


@dataclass
class _LineBlockSplit(Split):
    """The lines that begin at offsets `start` to `stop`, in blocks of about `block_size` bytes."""

    text: TextFile
    start: int
    stop: int | None
    block_size: int

    in_batches = True
    unit = "block"

    def __post_init__(self) -> None:
        self.size = self.block_size if self.stop else self.text.file.size
        self.count = None if self.stop is None else 1

    def read(self, start: int) -> Iterator[Record]:
        for block in islice(self._read_blocks(), start, None):
            yield [self.text.file.name], [block]

    def check_records(self, start: int, stop: int) -> None:
        # With a block size of 0, the mapper opened the file itself.
        if not self.block_size and (snapshot := self.text.file.snapshot):
            snapshot.check_path(same_inode_only=True)

    def locate(self, record: int, row: int | None = None) -> str:
        block = next(islice(self._read_blocks(), record, None), LineBlock(b"", self.text))
        return block.describe_location()

    def _read_blocks(self) -> Iterator[LineBlock]:
        offset = max(0, self.start - 1)
        with self.text.open(offset) as stream:
            if self.start:  # a line that began before `start` belongs to the previous split
                offset += len(stream.readline(self.block_size + 1))
            while data := self._read_lines(stream, offset):
                chunk = terminate_last_line(self._transcode_chunk(data, offset))
                yield LineBlock(chunk, self.text, offset)
                offset += len(data)
        if not offset:  # an empty file gets a task too
            yield LineBlock(b"", self.text)

    def _read_lines(self, stream: io.BufferedReader, offset: int) -> bytes:
        data = stream.read(self.block_size if self.stop is None else max(0, self.stop - offset))
        if data and not data.endswith(b"\n"):
            data += stream.readline(self.text.max_line + 1)
        lines = data.split(b"\n") if len(data) > self.text.max_line else []
        for index, line in enumerate(lines):
            if len(line) > self.text.max_line:
                line_number = self.text.get_line_number(offset) + index
                raise self.text.build_error(line_number, self.text.describe_length_limit())
        return data

    def _transcode_chunk(self, data: bytes, offset: int) -> bytes:
        if not _needs_transcoding(self.text):
            return data
        decoded = self.text.decode(data)
        if (error_index := decoded.find(UNDECODABLE)) >= 0:
            line = self.text.get_line_number(offset) + decoded.count("\n", 0, error_index)
            raise self.text.build_error(line, self.text.build_decode_error())
        return decoded.encode()
