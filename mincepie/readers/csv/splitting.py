"""CSV splits. A boundary is a line end, advanced to the record's end if it is inside quotes."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice, repeat, zip_longest
from typing import Any

from mincepie.core import counters
from mincepie.core.column_names import Row
from mincepie.core.errors import BadInput
from mincepie.core.splits import Record, Split
from mincepie.readers.csv import quotes, rows
from mincepie.readers.csv.header import Layout
from mincepie.readers.input_resolver import MapSplits
from mincepie.readers.text_split import TextSplit

_SCAN_BYTES = 1 << 18  # small enough to stay in the CPU cache between read and scan
_TAIL_BYTES = 1 << 13  # the end of a split, which is scanned first for a closing quote


@dataclass
class _CsvSplit(TextSplit):
    """Yields each batch or error as one record, unless a subclass expands the batches."""

    layout: Layout

    def complete_record(self, stream: io.BufferedReader, data: bytes) -> bytes:
        if not quotes.compute_transition(data, self.layout.delimiter).from_outside:
            return data
        tail = quotes.read_record_tail(self.text, stream, self.layout.delimiter)
        if len(tail) > self.text.max_line + len(b"\r\n"):
            raise rows.build_length_error(self.layout, rows.find_last_row_line(self.layout, data))
        return data + tail

    def read(self, start: int) -> Iterator[Record]:
        return chain.from_iterable(self._read_items(start))

    def _read_items(self, start: int) -> Iterator[Iterable[Record]]:
        prefix, first = f"{self.text.file.name}:{self.start}+", 0
        dropped: Counter[str] = Counter()
        if self.layout.title and self.start == self.layout.start:
            dropped[rows.TITLE_COUNTER] = 1
        for items in chain(self._parse_chunks(dropped), [[]]):
            if first >= start:  # else the task that read this chunk's first record has counted
                for name, row_count in dropped.items():
                    counters.increment_counter(name, row_count)
            dropped.clear()
            for item in items:
                size = self._count_item_records(item)
                if first + size > start:
                    values = [item] if isinstance(item, BadInput) else self._get_values(item)
                    keys = (f"{prefix}{index}" for index in count(first))
                    records = zip(keys, values, strict=False)
                    yield islice(records, start - first, None) if start > first else records
                first += size

    def _parse_chunks(self, dropped: Counter[str]) -> Iterator[list[Any]]:
        offset = self.start
        try:
            for data in self.read_chunks():
                yield self._parse_chunk(data, dropped)
                offset += len(data)
        except rows.CsvSyntaxError as error:
            line = self.text.get_line_number(offset) + (error.row or 0)
            raise self.text.build_error(line, error) from None

    def _parse_chunk(self, data: bytes, dropped: Counter[str]) -> list[Any]:
        from mincepie.readers.csv import batches

        return batches.parse_chunk(self.layout, data, dropped)

    def _find_lines(self, data: bytes) -> list[int]:
        return [line for line, _ in rows.scan_rows(self.layout, data, Counter())]

    def count_records(self, data: bytes) -> int:
        return sum(map(self._count_item_records, self._parse_chunk(data, Counter())))

    def _count_item_records(self, item: Any) -> int:
        return 1

    def _get_values(self, batch: Any) -> Iterable[Any]:
        return [batch]


class CsvRowSplit(_CsvSplit):
    def _count_item_records(self, item: Any) -> int:
        return _count_rows(item)

    def _get_values(self, batch: Any) -> Iterable[Row]:
        fields = zip(*(column.to_pylist() for column in batch.columns), strict=True)
        return map(Row, map(zip, repeat(batch.schema.names), fields))

    def find_row_lines(self, data: bytes) -> Sequence[Sequence[int]]:
        return [[line] for line in self._find_lines(data)]


class CsvBatchSplit(_CsvSplit):
    unit = "batch"

    def find_row_lines(self, data: bytes) -> Sequence[Sequence[int]]:
        starts = iter(self._find_lines(data))
        sizes = map(_count_rows, self._parse_chunk(data, Counter()))
        return [list(islice(starts, size)) for size in sizes]


def _count_rows(item: Any) -> int:
    return 1 if isinstance(item, BadInput) else len(item)


def build_splits(cls: type[_CsvSplit], layouts: list[Layout], map_splits: MapSplits) -> list[Split]:
    files = [_build_candidates(cls, layout) for layout in layouts]
    scans = iter(map_splits(_scan_quotes, [split for file in files for split in file[:-1]]))
    result: list[Split] = []
    for layout, candidates in zip(layouts, files, strict=True):
        starts, inside = [layout.start], False
        for split in candidates[1:]:
            transition, tail_bytes = next(scans)
            inside = transition[inside]
            start = split.start + (tail_bytes if inside else 0)
            if (tail_bytes or not inside) and starts[-1] < start < layout.text.file.size:
                starts.append(start)
        result += [cls(layout.text, *bounds, layout) for bounds in zip_longest(starts, starts[1:])]
    return result


def _build_candidates(cls: type[_CsvSplit], layout: Layout) -> list[_CsvSplit]:
    ranges = layout.text.find_split_ranges(layout.start)
    return [cls(layout.text, start, stop, layout) for start, stop in ranges]


def _scan_quotes(split: _CsvSplit) -> tuple[quotes.QuoteTransition, int]:
    """Return the split's quote transition, and how far an open quoted record extends past it.

    The byte count is 0 if it is unknown, and the split is then merged with the next.
    """
    text, delimiter, stop = split.text, split.layout.delimiter, split.stop or 0
    with text.open(max(split.start, stop - _TAIL_BYTES), stop, small_read=True) as stream:
        text.read_lines(stream, 1)
        transition = quotes.compute_transition(stream.read(), delimiter)
    if transition.from_outside != transition.from_inside:
        transition = quotes.QuoteTransition(False, True)
        scanned = replace(text, chunk_bytes=min(text.chunk_bytes, _SCAN_BYTES))
        for data in TextSplit(scanned, split.start, stop).read_chunks():
            step = quotes.compute_transition(data, delimiter)
            transition = quotes.QuoteTransition(*(step[state] for state in transition))
    if transition == (False, False):
        return transition, 0
    max_bytes = text.chunk_bytes if transition.from_outside else _TAIL_BYTES
    with text.open(stop, small_read=True) as stream:
        tail = quotes.read_record_tail(replace(text, max_line=max_bytes), stream, delimiter)
    return transition, len(tail) if len(tail) <= max_bytes else 0
