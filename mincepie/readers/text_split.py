"""The base split of text formats: reads chunks of whole lines, and locates records by line."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mincepie.core.splits import Split
from mincepie.readers.text_file import TextFile, count_line_ends


@dataclass
class TextSplit(Split):
    """The lines in a byte range of a file. Subclasses parse each chunk into records."""

    text: TextFile
    start: int
    stop: int | None  # None: to the end

    def __post_init__(self) -> None:
        self.size = max(1, (self.stop or self.text.file.size) - self.start)
        self._locator = _RecordLocator()

    def bind_cache(self, cache: dict[Any, Any]) -> None:
        """Share one locator through a worker's `cache`: each task has its own copy of a split."""
        self._locator = cache.setdefault(_RecordLocator, self._locator)

    def read_chunks(self) -> Iterator[bytes]:
        """Yield whole lines, about `text.chunk_bytes` at a time."""
        text, offset = self.text, self.start
        size = self.size if self.stop and self.size < 2 * text.chunk_bytes else text.chunk_bytes
        with text.open(offset, self.stop) as stream:
            while data := self.complete_record(stream, text.read_lines(stream, size)):
                text.check_lengths(data, offset)
                yield data
                offset += len(data)

    def complete_record(self, stream: io.BufferedReader, data: bytes) -> bytes:
        """Extend `data` to a record boundary, in formats whose records can span lines."""
        return data

    def decode_chunk(self, data: bytes) -> str:
        """Decode `data`, and normalize line ends to LF."""
        text = self.text.decode(data)
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    def find_row_lines(self, data: bytes) -> Sequence[Sequence[int]]:
        """For each record in `data`, return the 0-based start lines of its rows."""
        raise NotImplementedError

    def count_records(self, data: bytes) -> int:
        return len(self.find_row_lines(data))

    def locate(self, record: int, row: int | None = None) -> str:
        line, rows = self._locator.find_lines(self, record)
        if row is not None and 0 <= row < len(rows):
            rows = [rows[row]]
        if len(rows) > 1:
            return f"{self.text.file.name}, lines {line + rows[0]} to {line + rows[-1]}"
        return f"{self.text.file.name}, line {line + rows[0]}"


class _RecordLocator:
    """Finds line numbers in a second pass over the file.

    Each lookup resumes from the previous one, so a run of bad records takes linear time.
    """

    def __init__(self) -> None:
        self._split: TextSplit | None = None
        self._start_line = 1
        self._chunks: Iterator[tuple[range, int, bytes]] = iter(())
        self._records, self._line = range(0), 1  # of the current chunk
        self._rows: Sequence[Sequence[int]] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecordLocator, ()  # an open file cannot be pickled

    def find_lines(self, split: TextSplit, record: int) -> tuple[int, Sequence[int]]:
        """Return the first line of the chunk with `record`, and its entry in `find_row_lines`."""
        if split != self._split or record < self._records.start:
            self._start_split(split)
        if record not in self._records:
            chunk = next((chunk for chunk in self._chunks if record in chunk[0]), None)
            if chunk is None:  # a worker was lost after the last record
                self._split = None
                return split.text.get_line_number(split.start), [0]
            self._records, self._line, data = chunk
            self._rows = split.find_row_lines(data)
        return self._line, self._rows[record - self._records.start]

    def _start_split(self, split: TextSplit) -> None:
        previous, offset, line = self._split, 0, 1
        if previous and previous.text == split.text and previous.start <= split.start:
            offset, line = previous.start, self._start_line
        self._start_line = split.text.get_line_number(split.start, offset, line)
        self._split = replace(split)  # a copy, since a reference cycle would keep the file open
        self._chunks, self._records = _index_chunks(self._split, self._start_line), range(0)


def _index_chunks(split: TextSplit, line: int) -> Iterator[tuple[range, int, bytes]]:
    """Yield each chunk's record indexes, first line number and bytes."""
    records = range(0)
    for data in split.read_chunks():
        records = range(records.stop, records.stop + split.count_records(data))
        yield records, line, data
        line += count_line_ends(data)
