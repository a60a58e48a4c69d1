"""Parses a chunk row by row with the csv module. This is the reference implementation."""

from collections import Counter
from collections.abc import Iterator

from mincepie.core.column_names import normalize_name
from mincepie.core.errors import BadInput
from mincepie.readers.csv.header import HEADER_HINT, Layout, check_quotes, count_cells, parse_csv
from mincepie.readers.text_file import UNDECODABLE

TITLE_COUNTER, HEADER_COUNTER = "CSV titles dropped", "repeated CSV headers dropped"

Cells = list[str]


class CsvSyntaxError(BadInput):
    """An error that skipping one record cannot fix. `row` is its line in the chunk."""


def scan_rows(
    layout: Layout, data: bytes, dropped: Counter[str]
) -> Iterator[tuple[int, Cells | BadInput]]:
    """Yield each data row with its 0-based line. Count titles and headers in `dropped`."""
    decoded = layout.text.decode(data)
    has_decode_errors = UNDECODABLE in decoded
    heading_names = {*layout.normalized_header, normalize_name(layout.title or "")} | {""}
    width = len(layout.header)
    under_header = True  # the previous chunk may end with a header
    for line, cells in _parse_records(layout, data, decoded):
        if isinstance(cells, BadInput):
            yield line, cells
            continue
        if not cells or normalize_name(cells[0]) in heading_names:
            if not count_cells(cells):
                continue
            if counter := _classify_heading(layout, cells, line):
                dropped[counter] += 1
                under_header = True
                continue
        if under_header and layout.continues_header(cells):
            continue
        under_header = False
        if len(cells) != width and (len(cells) != layout.field_count or count_cells(cells) > width):
            actual = f"{len(cells)} fields" if len(cells) > 1 else f"{len(cells)} field"
            cause = f"this row has {actual} where the header has {width}"
            yield line, BadInput(f"{cause}; {HEADER_HINT}")
        elif has_decode_errors and any(UNDECODABLE in cells[index] for index in layout.indices):
            yield line, layout.text.build_decode_error()
        else:
            yield line, cells


def _parse_records(
    layout: Layout, data: bytes, decoded: str
) -> Iterator[tuple[int, Cells | BadInput]]:
    text, lines = layout.text, data.splitlines(keepends=True)
    reader, stop = parse_csv(decoded, layout.delimiter), 0
    for cells in reader:
        line, stop = stop, reader.line_num
        if stop - line > 1 or stop == len(lines):
            record = b"".join(lines[line:stop])
            if len(record.rstrip(b"\r\n")) > text.max_line:
                raise build_length_error(layout, line)
            try:
                check_quotes(text.decode(record), layout.delimiter)
            except BadInput as error:
                if stop - line > 1:  # the open field includes other rows
                    raise CsvSyntaxError(str(error), line) from None
                cells = error
        yield line, cells


def build_length_error(layout: Layout, line: int) -> CsvSyntaxError:
    return CsvSyntaxError(f"{layout.text.describe_length_limit('row')}, or close its quote", line)


def find_last_row_line(layout: Layout, data: bytes) -> int:
    """Return the 0-based line on which the last row of `data` starts."""
    reader = parse_csv(layout.text.decode(data), layout.delimiter)
    return [0, *(reader.line_num for _ in reader)][-2]


def _classify_heading(layout: Layout, cells: Cells, line: int) -> str | None:
    """Return the counter name if `cells` is the title or header of a concatenated file."""
    names = [normalize_name(cell) for cell in cells[: count_cells(cells)]]
    header = layout.normalized_header[: count_cells(layout.normalized_header)]
    if len(header) == 1:  # a value may equal the only column's name
        return None
    if names == header:
        return HEADER_COUNTER
    if sorted(names) == sorted(header):
        message = "a header has the columns in another order; pass the files as separate inputs"
        raise CsvSyntaxError(message, line)
    is_title = layout.title and names == [normalize_name(layout.title)]
    return TITLE_COUNTER if is_title else None
