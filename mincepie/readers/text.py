"""Plain text input, by line or by block of lines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any, TypeVar

from mincepie.core.errors import BadInput
from mincepie.core.splits import Record, Split
from mincepie.readers.basic import BasicReader
from mincepie.readers.text_file import UNDECODABLE, TextFile, count_line_ends
from mincepie.readers.text_split import TextSplit

C = TypeVar("C", bound=TextSplit)
L = TypeVar("L", bound="LineSplit")


def _build_splits(reader: BasicReader, input: Any, cls: type[C]) -> list[C]:
    texts = [TextFile.from_options(file, reader.options) for file in reader.inputs.files(input)]
    return [cls(text, *bounds) for text in texts for bounds in text.find_split_ranges()]


def build_line_splits(reader: BasicReader, input: Any, cls: type[L]) -> list[L]:
    """Keys contain line indexes, so count the lines of all but each file's last split."""
    splits = _build_splits(reader, input, cls)
    bounded_splits = [split for split in splits if split.stop is not None]
    counts = iter(reader.inputs.map_splits(_count_lines, bounded_splits))
    first_line = 0
    for split in splits:
        split.first_line = first_line
        first_line = 0 if split.stop is None else first_line + next(counts)
    return splits


def _count_lines(split: TextSplit) -> int:
    return sum(map(count_line_ends, split.read_chunks()))


class FileReader(BasicReader):
    """One record per line: the key "file:index" (0-based), and the stripped line."""

    def split(self, input: Any) -> Iterable[Split]:
        return build_line_splits(self, input, LineSplit)


@dataclass
class LineSplit(TextSplit):
    """One record per line. Line-based formats override `parse_records`."""

    first_line: int = 0

    def read(self, start: int) -> Iterator[Record]:
        return islice(chain.from_iterable(self._parse_chunks()), start, None)

    def _parse_chunks(self) -> Iterator[Iterable[Record]]:
        first_line = self.first_line
        for data in self.read_chunks():
            text = self.decode_chunk(data)
            lines = _split_lines(text)
            yield self.parse_records(text, lines, first_line)
            first_line += len(lines)

    def parse_records(self, text: str, lines: list[str], first_line: int) -> Iterable[Record]:
        """Parse a chunk, passed as `text` and as `lines`, that starts at index `first_line`."""
        values: Iterable[str | BadInput] = map(str.strip, lines)
        if UNDECODABLE in text:
            build_error = self.text.build_decode_error
            values = (build_error() if UNDECODABLE in line else line.strip() for line in lines)
        return zip(self.generate_keys(first_line), values, strict=False)

    def generate_keys(self, first_line: int) -> Iterator[str]:
        prefix = f"{self.text.file.name}:"
        return (f"{prefix}{index}" for index in count(first_line))

    def locate(self, record: int, row: int | None = None) -> str:
        return f"{self.text.file.name}, line {self.first_line + record + 1}"


class SparseLineSplit(LineSplit):
    """A LineSplit in which some lines are not records: by default, the blank ones."""

    locate = TextSplit.locate

    def is_record(self, line: str) -> bool:
        return bool(line.strip())

    def find_row_lines(self, data: bytes) -> Sequence[Sequence[int]]:
        lines = _split_lines(self.decode_chunk(data))
        return [[index] for index, line in enumerate(lines) if self.is_record(line)]


def _split_lines(text: str) -> list[str]:
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


class TextBlockReader(BasicReader):
    """One record per block of about 1 MB: a str of whole lines with LF line ends."""

    def split(self, input: Any) -> Iterable[Split]:
        return _build_splits(self, input, _BlockSplit)


class _BlockSplit(TextSplit):
    unit = "block"

    def read(self, start: int) -> Iterator[Record]:
        texts = chain.from_iterable(map(self._decode_blocks, self.read_chunks()))
        for index, text in islice(enumerate(texts), start, None):
            key = f"{self.text.file.name}:{self.start}+{index}"
            yield key, self.text.build_decode_error() if UNDECODABLE in text else text

    def _decode_blocks(self, data: bytes) -> Iterator[str]:
        """Decode a chunk. Each undecodable line is its own block, so it can be skipped alone."""
        block, offset = self.decode_chunk(data), 0
        while (error_offset := block.find(UNDECODABLE, offset)) >= 0:
            start = block.rfind("\n", 0, error_offset) + 1
            stop = block.find("\n", error_offset) + 1 or len(block)
            yield from filter(None, (block[offset:start], block[start:stop]))
            offset = stop
        if offset < len(block):
            yield block[offset:]

    def find_row_lines(self, data: bytes) -> Sequence[Sequence[int]]:
        spans = [range(0)]
        for text in self._decode_blocks(data):
            spans.append(range(spans[-1].stop, spans[-1].stop + text.count("\n", 0, -1) + 1))
        return spans[1:]
