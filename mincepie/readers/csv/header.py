"""Detects a CSV file's layout: its delimiter, title, columns and first data row."""

import functools
import importlib.util
import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from mincepie.core import column_names
from mincepie.core.column_names import normalize_name
from mincepie.core.errors import BadInput, UsageError
from mincepie.core.options import Options
from mincepie.core.splits import Split
from mincepie.filesystem.input_file import InputFile, split_extensions
from mincepie.readers.csv import numerals
from mincepie.readers.text_file import UNDECODABLE, TextFile

#: Bytes in a chunk. With smaller chunks, per-chunk overhead would rival Arrow's parse time.
CHUNK_BYTES = 2 << 20
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 16, 100
_DELIMITERS = ",;\t"
_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t"}
_OTHER_FORMATS = {
    ".parquet": "read it with --reader=ParquetReader",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save the sheet as CSV"),
    ".zip": "unpack it first",
}
HEADER_HINT = "if the header was misread, see --skip_rows, --delimiter and --columns"


class CsvOptions(NamedTuple):
    """The CSV settings of the reader and the job."""

    types: Mapping[str, Any]
    optional: Sequence[str]
    headerless: Sequence[str]
    continues_header: Callable[[list[str]], bool]
    delimiters: str
    columns: Sequence[str]
    skip_rows: int

    @classmethod
    def from_reader(cls, reader: Any, options: Options) -> "CsvOptions":
        delimiter = _DELIMITER_ALIASES.get(options.delimiter or "", options.delimiter)
        if delimiter and (len(delimiter) > 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise UsageError(f"--delimiter is one ASCII character or `tab`, not {delimiter!r}")
        columns = next(parse_csv(options.columns, ",")) if options.columns else ()
        settings = dict(reader.types), reader.optional, reader.headerless, reader.continues_header
        return cls(*settings, delimiter or _DELIMITERS, columns, options.skip_rows)


class ColumnSpec(NamedTuple):
    """A column to read. `position` is None for an optional column that the file lacks."""

    name: str
    position: int | None
    type: Any

    @property
    def is_number(self) -> bool:
        return str(self.type).startswith(("int", "uint", "float", "double", "decimal"))


@dataclass(frozen=True)
class Layout:
    text: TextFile
    #: One character; and a space, if the file has one after each.
    delimiter: str
    header: Sequence[str]
    #: The fields in a row: the header's, and any empty ones that a spreadsheet has added.
    field_count: int
    #: The offset of the first row.
    start: int
    title: str | None
    continues_header: Callable[[list[str]], bool]
    specs: Sequence[ColumnSpec]
    decimal_mark: str | None

    @property
    def default_mark(self) -> str | None:
        """The decimal mark to try first. In files with semicolons, "." often groups thousands."""
        return self.decimal_mark or (None if self.delimiter[0] == ";" else ".")

    @functools.cached_property
    def normalized_header(self) -> list[str]:
        return list(map(normalize_name, self.header))

    @functools.cached_property
    def has_numerals(self) -> bool:
        """Whether a repeated header could be parsed as a row of numbers."""
        return any(map(numerals.parse_number, self.header))

    @functools.cached_property
    def indices(self) -> list[int]:
        """The positions of the columns to read."""
        return [spec.position for spec in self.specs if spec.position is not None]


@dataclass
class HeaderSplit(Split):
    text: TextFile
    size: int = _SAMPLE_BYTES

    @classmethod
    def from_file(cls, file: InputFile, options: Options) -> "HeaderSplit":
        if hint := _OTHER_FORMATS.get(split_extensions(file.name)[0]):
            raise UsageError(f"{file.name} is not a CSV file, by its name; {hint}")
        return cls(TextFile.from_options(file, options, CHUNK_BYTES))


def _load_private_csv() -> Any:
    """A second instance of the C module behind `csv`, with a field size limit of its own.

    The limit is state of the module, so raising it in the shared instance would affect the caller.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(sys.maxsize)  # --max_line is the limit instead
    return module


_csv = _load_private_csv()


def parse_csv(text: str, delimiter: str, *, strict: bool = False) -> Any:
    lines, skip_spaces = io.StringIO(text, newline=""), len(delimiter) > 1
    return _csv.reader(lines, delimiter=delimiter[0], skipinitialspace=skip_spaces, strict=strict)


def count_cells(cells: Sequence[str]) -> int:
    """Count `cells`, excluding trailing empty ones."""
    size = len(cells)
    while size and not cells[size - 1].strip():
        size -= 1
    return size


class _Sample(NamedTuple):
    data: bytes
    offset: int
    is_complete: bool


class _Row(NamedTuple):
    cells: list[str]
    first: int  # 0-based line of the sample
    stop: int


def detect_layout(options: CsvOptions, split: HeaderSplit) -> Layout | None:
    """Return the file's layout, or None if the file is empty."""
    text = split.text
    sample = _read_sample(text, options.skip_rows)
    build_dialect = functools.partial(_Dialect, options, sample, text.decode(sample.data))
    dialects = [build_dialect(delimiter).detect_spacing() for delimiter in options.delimiters]
    if not all(dialect.rows for dialect in dialects) and sample.is_complete:
        return None
    best = max(dialects, key=lambda dialect: dialect.score)
    line = options.skip_rows + 1 + (best.rows[0].first if best.rows else 0)
    is_tsv = split_extensions(text.file.name)[0] == ".tsv"
    best_dialects = [dialect for dialect in dialects if dialect.score == best.score]
    delimiters = [dialect.delimiter[0] for dialect in best_dialects if len(dialect.header) > 1]
    try:
        if len(delimiters) > 1 and "\t" in delimiters and is_tsv:
            best = dialects[-1]
        elif len(delimiters) > 1:
            choices = " or ".join(map(repr, delimiters))
            raise BadInput(f"the delimiter may be {choices}; set --delimiter")
        return best.build_layout(text)
    except BadInput as error:
        raise text.build_error(line, error) from None


def _read_sample(text: TextFile, skip_rows: int) -> _Sample:
    with text.open(small_read=True) as stream:
        offset = 0
        for line_number in range(1, skip_rows + 1):
            if not (line := text.read_lines(stream, 1)):
                break
            if len(line.rstrip(b"\r\n")) > text.max_line:
                raise text.build_error(line_number, text.describe_length_limit())
            offset += len(line)
        data = text.read_lines(stream, _SAMPLE_BYTES)
        text.check_lengths(data, offset)
        return _Sample(data, offset, not stream.peek(1))


class _Dialect:
    """The first rows of a file, parsed with one candidate delimiter."""

    def __init__(self, options: CsvOptions, sample: _Sample, decoded: str, delimiter: str) -> None:
        self._options, self._sample, self.delimiter = options, sample, delimiter
        self._decoded = decoded
        self.rows = list(islice(self._parse_rows(), _SAMPLE_ROWS))
        self._title = self.rows.pop(0).cells[0].strip() if self._has_title() else None
        first_row = self.rows[0].cells if self.rows else []
        names = options.columns or (options.headerless if self._is_headerless(first_row) else ())
        self._has_header = not names
        self.header = [name.strip() for name in names or first_row]
        self._body = self.rows[1:] if self._has_header else self.rows[:]
        while self._has_header and self._body and options.continues_header(self._body[0].cells):
            del self._body[0]
        self.score = self._compute_score()

    def detect_spacing(self) -> "_Dialect":
        """Parse `a, b` like `a,b` if the first two rows both have a space after the delimiter."""
        if len(self.rows) < 2 or min(len(row.cells) for row in self.rows[:2]) < 2:
            return self
        if all(cell.startswith(" ") for cell in (*self.rows[0].cells[1:], self.rows[1].cells[1])):
            return _Dialect(self._options, self._sample, self._decoded, f"{self.delimiter} ")
        return self

    def _parse_rows(self) -> Iterator[_Row]:
        reader, first = parse_csv(self._decoded, self.delimiter), 0
        for cells in reader:
            if count_cells(cells):
                yield _Row(cells, first, reader.line_num)
            first = reader.line_num

    def _has_title(self) -> bool:
        """Whether a one-cell row precedes a wider header that most later rows match."""
        if self._options.columns or len(self.rows) < (3 if self._sample.is_complete else 2):
            return False
        title, header, *body = (row.cells for row in self.rows)
        is_header = count_cells(header) > 1 and not any(map(numerals.parse_number, header))
        return count_cells(title) <= 1 and is_header and _is_common_size(len(header), body)

    def _is_headerless(self, first_row: list[str]) -> bool:
        fits = count_cells(first_row) <= len(self._options.headerless) <= len(first_row)
        return fits and any(cell.strip()[:1].isdigit() for cell in first_row)

    def _has_required(self) -> bool:
        required = self._options.types.keys() - self._options.optional
        names = set(map(normalize_name, self.header))
        return bool(required) and names.issuperset(map(normalize_name, required))

    def _compute_score(self) -> tuple[bool, ...]:
        """Score this delimiter. The comma wins ties."""
        body = [row.cells for row in self._body]
        size = len(self.header)
        fits = _is_common_size(size, body) or _is_common_size(self._count_fields(), body)
        if size > 1:
            return self._has_required(), True, fits, self._title is None
        # Wide rows below one cell are a table under titles, which must not pass for one column.
        last = len(body[-1]) if body else 0
        is_table = last > 1 and _is_common_size(last, body) and self._has_header
        return self._has_required(), False, is_table and not self._has_required()

    def _count_fields(self) -> int:
        """Return the fields per row, allowing trailing delimiters that every data row has."""
        body = [row.cells for row in self._body]
        sizes = set(map(len, body))
        name_count = count_cells(self.header)
        is_padded = len(sizes) == 1 and name_count > 1 and max(map(count_cells, body)) <= name_count
        return max(*sizes, name_count) if is_padded else len(self.header)

    def build_layout(self, text: TextFile) -> Layout:
        self._check_header(text)
        header = self.header[: count_cells(self.header)]
        if any(len(header) < count_cells(row.cells) <= len(self.header) for row in self._body):
            if not self._has_required():
                raise BadInput(f"column {len(header) + 1} has data but no name; {HEADER_HINT}")
            header = self.header
        header_rows = self.rows[: len(self.rows) - len(self._body)]
        line_count = header_rows[-1].stop if header_rows else 0
        lines = self._sample.data.splitlines(keepends=True)[:line_count]
        start = self._sample.offset + sum(map(len, lines))
        specs = list(self._resolve_columns(column_names.deduplicate_names(header)))
        numeric = [spec.position for spec in specs if spec.is_number and spec.position is not None]
        field_count, continues_header = self._count_fields(), self._options.continues_header
        rows = [row.cells for row in self._body if len(row.cells) == field_count]
        mark = numerals.detect_decimal_mark(row[index] for row in rows for index in numeric)
        fields = header, field_count, start, self._title, continues_header, specs, mark
        return Layout(text, self.delimiter, *fields)

    def _check_header(self, text: TextFile) -> None:
        if not self.rows:
            raise BadInput(f"no CSV header in the first {_SAMPLE_BYTES:,} bytes; set --skip_rows")
        if any(UNDECODABLE in name or "\0" in name for name in self.header):
            raise text.build_decode_error()
        if self._has_header:
            _, first, stop = self.rows[0]
            lines = io.StringIO(self._decoded, newline="").readlines()[first:stop]
            check_quotes("".join(lines), self.delimiter)

    def _resolve_columns(self, names: list[str]) -> Iterator[ColumnSpec]:
        types, optional = self._options.types, self._options.optional
        if not types:
            yield from (ColumnSpec(name, index, "string") for index, name in enumerate(names))
        for name, dtype in types.items():
            position = column_names.find_column(name, names)
            if position is None and name not in optional:
                error = column_names.build_missing_column_error(name, names)
                raise BadInput(f"{error}; {HEADER_HINT}")
            yield ColumnSpec(name, position, dtype)


def _is_common_size(size: int, rows: list[list[str]]) -> bool:
    """Whether at least half of `rows` have `size` cells."""
    return 2 * sum(len(row) == size for row in rows) >= len(rows)


def check_quotes(record: str, delimiter: str) -> None:
    """Reject a quote that is unclosed, or closed only by the opening quote of a later field."""
    try:
        next(parse_csv(record, delimiter, strict=True))
    except _csv.Error:
        terminated = record.rstrip("\r\n") + "\n"
        if any("\n" in cell or "\r" in cell for cell in next(parse_csv(terminated, delimiter))):
            raise BadInput("a quote opens a field here and is not closed") from None
