"""Parses a chunk into Arrow batches: with Arrow where that is safe, otherwise with rows.py."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mincepie.core.errors import BadInput, FatalJobError
from mincepie.core.splits import format_repr
from mincepie.readers.csv import numerals, quotes, rows
from mincepie.readers.csv.header import ColumnSpec, Layout, parse_csv
from mincepie.readers.text_file import count_line_ends, strip_boms

_MIN_SLICE_BYTES = 1 << 15  # one irregular row sends about this much to rows.py
_TEXT_TYPES = pa.string(), pa.large_string(), pa.binary()

Item = Any  # a RecordBatch of valid rows, or the BadInput of a bad row


def parse_chunk(layout: Layout, data: bytes, dropped: Counter[str]) -> list[Item]:
    """Return, in order, a batch for each run of valid rows and a BadInput for each bad row."""
    schema = pa.schema([(spec.name, _get_type(spec)) for spec in layout.specs])
    items = list(_parse_tables(layout, schema, data, dropped))
    return list(_map_runs(items, _merge_tables))


def _parse_tables(
    layout: Layout, schema: Any, data: bytes, dropped: Counter[str]
) -> Iterator[Item]:
    """Yield tables and errors. Data that Arrow rejects is subdivided down to _MIN_SLICE_BYTES."""
    if (table := _parse_with_arrow(layout, schema, data)) is not None:
        yield table
        return
    slices = list(_slice_chunk(data, layout.delimiter))
    if len(slices) == 1:
        yield from _parse_with_python(layout, schema, data, dropped)
        return
    for offset, data_slice in slices:
        try:
            yield from _parse_tables(layout, schema, data_slice, dropped)
        except rows.CsvSyntaxError as error:
            error.row = (error.row or 0) + count_line_ends(data[:offset])
            raise


def _map_runs(items: list[Any], convert: Callable[[list[Any]], Iterable[Item]]) -> Iterator[Item]:
    """Yield errors unchanged, and the results of `convert` for each run between them."""
    for is_error, group in groupby(items, lambda item: isinstance(item, BadInput)):
        run = list(group)
        yield from run if is_error else convert(run)


def _merge_tables(tables: list[Any]) -> Iterable[Item]:
    return filter(len, pa.concat_tables(tables).combine_chunks().to_batches())


def _get_type(spec: ColumnSpec) -> Any:
    if isinstance(spec.type, pa.DataType):
        return spec.type
    try:
        return pa.type_for_alias(spec.type)
    except (ValueError, TypeError, AttributeError):
        choices = "str, int, float, bool or an Arrow type"
        message = f"the type of the column {spec.name} is {spec.type!r}, not {choices}"
        raise FatalJobError(message) from None


def _slice_chunk(data: bytes, delimiter: str) -> Iterator[tuple[int, bytes]]:
    start = offset = 0
    inside, size = False, max(_MIN_SLICE_BYTES, len(data) // 8)
    while offset < len(data):
        stop = data.find(b"\n", offset + (0 if inside else size)) + 1 or len(data)
        inside, offset = quotes.compute_transition(data[offset:stop], delimiter)[inside], stop
        if not inside or offset == len(data):
            yield start, data[start:offset]
            start = offset


def _parse_with_arrow(layout: Layout, schema: Any, data: bytes) -> Any:
    """Return a table, or None if it might differ from the result of rows.py."""
    text = layout.text
    # Arrow's vectorised scan for separators takes a NUL for the end.
    if len(data) > text.max_line or b"\0" in data or len(layout.delimiter) > 1:
        return None
    data = strip_boms(data) if text.is_utf8 else text.decode(data).encode(errors="surrogatepass")
    if not _has_simple_quoting(data, layout.delimiter) or _continues_header(layout, data):
        return None
    types = {spec.position: _get_type(spec) for spec in layout.specs if spec.position is not None}
    padding = dict.fromkeys(range(len(layout.header), layout.field_count), pa.binary())
    if len(types) < len(layout.indices):  # one column under two names
        return None
    try:
        table = _read_csv(layout, data, types | padding or {0: pa.string()})
        if any(pc.sum(pc.binary_length(table[str(index)])).as_py() for index in padding):
            return None
        # Rare: only the unselected columns can show whether such a row is data.
        if _has_non_data_row(layout, table) or layout.has_numerals:
            all_types = dict.fromkeys(range(layout.field_count), pa.string())
            if _has_non_data_row(layout, _read_csv(layout, data, all_types)):
                return None
    except pa.ArrowInvalid:
        return None
    columns = [
        pa.nulls(len(table), _get_type(spec))
        if spec.position is None
        else table[str(spec.position)]
        for spec in layout.specs
    ]
    return pa.table(columns, schema=schema)


def _read_csv(layout: Layout, data: bytes, types: dict[int, Any]) -> Any:
    names = list(map(str, range(layout.field_count)))
    quote: Any = b'"' in data and '"'  # Arrow is faster with quoting disabled
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, quote_char=quote, newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            column_types={str(index): dtype for index, dtype in types.items()},
            include_columns=list(map(str, types)),
            null_values=list(numerals.NULL_VALUES),
            decimal_point=layout.default_mark or "\x01",  # unknown mark: integers only
        ),
    )


def _has_simple_quoting(data: bytes, delimiter: str) -> bool:
    """Whether quotes open and close whole fields. Arrow reads on past an unclosed one."""
    if b'"' not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    indices = np.flatnonzero(codes == ord('"'))
    before = codes.take(indices[::2] - 1, mode="clip")
    after = codes.take(indices[1::2] + 1, mode="clip")
    unexpected = (before.tobytes() + after.tobytes()).translate(None, b'"\r\n' + delimiter.encode())
    return len(indices) % 2 == 0 and not unexpected


def _continues_header(layout: Layout, data: bytes) -> bool:
    """Whether the first row continues a header, which may have ended the previous chunk."""
    prefix = data[:4096].lstrip(b"\r\n").decode(errors="replace")
    return layout.continues_header(next(parse_csv(prefix, layout.delimiter), []) or [""])


def _has_non_data_row(layout: Layout, table: Any) -> bool:
    """Whether some row has nothing but empty fields, column names and the title."""
    if not len(table):  # indices_nonzero segfaults on an array of no chunks in pyarrow 16 to 25
        return False
    columns = table.columns
    if any(not column.null_count and column.type not in _TEXT_TYPES for column in columns):
        return False
    non_data = pc.utf8_lower(pa.array(["", *layout.header, layout.title or ""], pa.string()))
    indices = None
    for column in sorted(columns, key=lambda column: column.get_total_buffer_size()):
        cells = column if indices is None else column.take(indices)
        if cells.type in _TEXT_TYPES:
            cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
            matches = pc.indices_nonzero(pc.is_in(pc.utf8_lower(cells), non_data))
        else:
            matches = pc.indices_nonzero(pc.is_null(cells))
        if not len(matches):
            return False
        indices = matches if indices is None else indices.take(matches)
    return True


def _parse_with_python(
    layout: Layout, schema: Any, data: bytes, dropped: Counter[str]
) -> Iterator[Item]:
    items = [row for _, row in rows.scan_rows(layout, data, dropped)]
    return _map_runs(items, partial(_convert_rows, layout, schema))


def _convert_rows(layout: Layout, schema: Any, row_list: Sequence[Any]) -> Iterator[Item]:
    """Yield `row_list` as a table. After a type error, bisect to find the bad row."""
    try:
        columns = [_build_column(layout, spec, row_list) for spec in layout.specs]
    except BadInput as error:
        if len(row_list) == 1:
            yield BadInput(str(error))
        else:
            yield from _convert_rows(layout, schema, row_list[: len(row_list) // 2])
            yield from _convert_rows(layout, schema, row_list[len(row_list) // 2 :])
    else:
        yield pa.table(columns, schema=schema)


def _build_column(layout: Layout, spec: ColumnSpec, row_list: Sequence[rows.Cells]) -> Any:
    dtype = _get_type(spec)
    if spec.position is None:
        return pa.nulls(len(row_list), dtype)
    cells = [row[spec.position] for row in row_list]
    if dtype in _TEXT_TYPES:
        return pa.array(cells, pa.string()).cast(dtype)
    if layout.default_mark == ".":
        with suppress(pa.ArrowInvalid):  # usually Arrow rejected a different row
            values = [None if cell in numerals.NULL_VALUES else cell for cell in cells]
            return pa.array(values, pa.string()).cast(dtype)
    is_integer = pa.types.is_integer(dtype)
    assume_point = layout.default_mark == "." and not is_integer

    def normalize_cell(cell: str) -> str | None:
        if numerals.is_missing(cell):
            return None
        if not spec.is_number:
            return cell.strip()
        mark = layout.decimal_mark
        return numerals.normalize_number(
            cell, mark, is_integer=is_integer, assume_point=assume_point
        )

    try:
        return pa.array(list(map(normalize_cell, cells)), pa.string()).cast(dtype)
    except BadInput as error:
        cause = str(error)
    except pa.ArrowInvalid:
        noun = "number" if spec.is_number else dtype
        expected = f"whole number within {dtype}" if is_integer else noun
        cause = f"{format_repr(cells[0])} is not a {expected}"
    raise BadInput(f"in the column {spec.name}, {cause}")
