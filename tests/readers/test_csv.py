"""CSV variants yield the same rows as a clean file, or an error that names the cause."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mincepie
from mincepie.mapreducer import CsvBatchReader, CsvReader
from mincepie.readers.csv import batches, header, quotes, splitting
from tests.file_helpers import (
    get_error_message,
    read_pairs,
    read_rows,
    run_at_every_split_size,
    save_file,
)
from tests.support import DATA, needs_data

EXPECTED_ROWS = [{"n": "1", "m": "a b"}, {"n": "2", "m": "é"}]
VARIANTS = {
    "plain": "n,m\n1,a b\n2,é\n",
    "no last line end": "n,m\n1,a b\n2,é",
    "semicolons": "n;m\n1;a b\n2;é\n",
    "tabs": "n\tm\n1\ta b\n2\té\n",
    "CRLF": "n,m\r\n1,a b\r\n2,é\r\n",
    "CR": "n,m\r1,a b\r2,é\r",
    "BOM": '\ufeff"n","m"\n"1","a b"\n"2","é"\n',
    "empty rows": "\n\nn,m\n\n1,a b\n \n2,é\n\n",
    "bare separators": ',\nn,m\n1,a b\n,\n"",""\n,,,\n2,é\n , \n',
    "title": "Report\nn,m\n1,a b\n2,é\n",
    "padded title": "Report, March;\n;\nn;m\n1;a b\n2;é\n",
    "sep line": "sep=;\nn;m\n1;a b\n2;é\n",
    "cat": "n,m\n1,a b\nn,m\n2,é\n",
    "cat of other spellings": '\ufeffn,m\n1,a b\n\ufeff" N","M "\n2,é\n',
    "cat of titled files": "Report,\nn,m\n1,a b\nReport,\nn,m\n2,é\n",
    "spaces around names": " n , m \n1,a b\n2,é\n",
    "a space after each separator": 'n, m\n1, "a b"\n2, é\n',
    "empty last columns": "n,m,,\n1,a b,,\n2,é,,\n",
    "a separator ends each row": "n,m\n1,a b,\n2,é,\n",
    "another order": "m,n\na b,1\né,2\n",
}


def read_directly(reader, name="in.csv"):
    """Read a file's rows without the engine, which is fast enough for thousands of calls."""
    actual = [value for _, value in reader.read(name)]
    if isinstance(reader, CsvBatchReader):
        return [row for batch in actual for row in batch.to_pylist()]
    return actual


@pytest.mark.parametrize("text", ["n,m\n\n", "n,m\r\n\r\n\r\n", "n\n\n", "1,2\n\n"])
@pytest.mark.parametrize("reader", [CsvReader, CsvBatchReader])
def test_header_followed_by_empty_lines_yields_no_rows(text, reader):
    save_file("in.csv", text)
    assert read_directly(reader()) == []
    assert read_directly(reader({text[0]: int})) == []


def test_long_fields_do_not_change_global_field_size_limit():
    def get_limit_and_length(key, row):
        yield csv.field_size_limit(), len(row["m"])

    save_file("in.csv", 'n,m\n1,"' + "x" * 200_000 + '"\nn,m\n')  # a repeated header needs rows.py
    original_limit = csv.field_size_limit(1000)
    try:
        assert dict(read_pairs("CsvReader", "in.csv", get_limit_and_length)) == {1000: 200_000}
        reader = header.parse_csv("x" * 2000, ",")  # also unchanged during a parse
        assert (csv.field_size_limit(), next(reader)) == (1000, ["x" * 2000])
    finally:
        final_limit = csv.field_size_limit(original_limit)
    assert final_limit == 1000


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("reader", [CsvReader, CsvBatchReader])
def test_format_variants_yield_same_rows(variant, reader):
    save_file("in.csv", VARIANTS[variant])
    assert all(
        item == EXPECTED_ROWS
        for item in run_at_every_split_size(VARIANTS[variant], lambda: read_directly(reader()))
    )
    assert read_directly(reader({"N": int})) == [{"N": 1}, {"N": 2}]


@pytest.mark.parametrize(
    "text",
    [
        'id,t\n1,"a\n2,b"\n3,c\n',
        'id,t\n1,5" disk\n2,"a\n9,b"\n3,"c"\n',
        'id,t\n1,"a""\n"",""b"\n2,""\n3,",\n"\n',
        'id,t\r\n1,"a\r\n\r\nid,t\r\n,"\r\n2,a\0b\r\n',
        '"i\nd",t\n1,"a"b\n',
    ],
)
def test_quotes_at_every_split_size(text):
    save_file("in.csv", text)
    expected = list(csv.DictReader(io.StringIO(text, newline="")))
    assert all(
        item == expected
        for item in run_at_every_split_size(text, lambda: read_directly(CsvReader()))
    )


def test_quotes_after_delimiter_and_space_at_every_split_size():
    text = 'id, t\n1, "a, \n2, b"\n3, "c"\n'
    save_file("in.csv", text)
    expected = [{"id": "1", "t": "a, \n2, b"}, {"id": "3", "t": "c"}]
    assert all(
        item == expected
        for item in run_at_every_split_size(text, lambda: read_directly(CsvReader()))
    )


@st.composite
def generate_tables(draw):
    """Generate CSV text with arbitrary quotes, delimiters and line ends, and its delimiter."""
    delimiter = draw(st.sampled_from(",;\t"))
    quoted = st.text(f'a"\n\r é{delimiter}', max_size=5).map(lambda item: item.replace('"', '""'))
    unquoted = st.text('a" é', max_size=4).map(lambda item: item.lstrip('"'))
    row = st.tuples(*[unquoted | quoted.map('"{}"'.format)] * 2).map(delimiter.join)
    non_data_row = st.sampled_from(
        ["", delimiter, delimiter * 3, f"x{delimiter}y", f'"X"{delimiter} y']
    )
    end = st.sampled_from(["\n", "\r\n", "\r"])
    body = draw(st.lists(st.tuples(row | row | non_data_row, end).map("".join), max_size=6))
    return f"x{delimiter}y\n{''.join(body)}".removesuffix(draw(end)), delimiter


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(generate_tables())
def test_rows_match_csv_module_at_every_split_size(table):
    text, delimiter = table
    save_file("in.csv", text)
    parsed = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    non_empty_rows = (item for item in parsed if "".join(item).strip())
    expected = [
        {"x": x, "y": y} for x, y in non_empty_rows if (x.strip().lower(), y.strip()) != ("x", "y")
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "_TAIL_BYTES", 6)
        patch.setattr(quotes, "_MAX_EVEN_RUNS", 2)
        patch.setattr(batches, "_MIN_SLICE_BYTES", 4)
        actual = run_at_every_split_size(text, lambda: read_directly(CsvReader()))
    assert all(item == expected for item in actual)


def test_large_file_with_multiline_fields_is_split_evenly():
    body = "a line, with a comma\n" * 20
    save_file("in.csv", "id,body\n" + "".join(f'{n},"{body}""x"""\n' for n in range(15_000)))
    sizes = [split.size for split in CsvReader().split("in.csv")]
    assert len(sizes) == 4 and max(sizes) < 1.01 * header.CHUNK_BYTES
    actual = read_pairs(CsvReader({"id": int}), "in.csv", launch="local", num_clients=2)
    assert [row["id"] for row in actual.values()] == list(range(15_000))
    assert len(set(actual)) == 15_000


def test_headers_are_per_file_and_dropped_rows_are_counted():
    save_file("in/a.csv", "n,m\n1,1\n2,2\n")
    save_file("in/b.csv", "Title\nM;N\n4;3")
    save_file("in/c.csv", "n,m\n5,5\nn,m\nn,m\n")
    save_file("in/d.csv", "")
    for result in run_at_every_split_size("." * 12, lambda: read_pairs(CsvReader(["n"]), "in")):
        assert [row["n"] for row in result.values()] == ["1", "2", "3", "5"]
        assert result.counters == {"CSV titles dropped": 1, "repeated CSV headers dropped": 2}


def test_dropped_header_is_counted_once_across_tasks():
    save_file("in.csv", "n,m\n" + "1,1\nn,m\n" * 3000)
    result = read_pairs("CsvReader", "in.csv", launch="local", num_clients=2)
    assert (len(result), result.counters) == (3000, {"repeated CSV headers dropped": 3000})


def test_repeated_numeric_header_is_dropped():
    actual = read_rows("land,2019\na,5\nland,2019\nb,6\n", CsvReader({"2019": int}))
    assert actual == [{"2019": 5}, {"2019": 6}]


def test_empty_file_logs_warning(caplog):
    names = [save_file("a.csv", "n\n1\n"), save_file("b.csv", ""), save_file("c.csv", "\n")]
    assert list(read_pairs("CsvReader", names).values()) == [{"n": "1"}]
    assert caplog.messages == ["b.csv has no header and no rows (and 1 more)"]


def test_row_with_empty_selected_columns_is_kept():
    assert read_rows("a,b\n1,\n,\n2,x\n", CsvReader(["b"])) == [{"b": ""}, {"b": "x"}]


def test_one_column():
    assert read_rows("word\nword\nx\n") == [{"word": "word"}, {"word": "x"}]
    assert read_rows("word\na;b\nc\nd\n") == [{"word": item} for item in ("a;b", "c", "d")]


def test_columns_delimiter_and_skip_rows_options():
    assert read_rows("1,a b\n2,é\n", columns="n, m") == EXPECTED_ROWS
    assert read_rows("1;a b\n2;é\n", columns="n,m") == EXPECTED_ROWS
    assert read_rows("n|m\n1|a b\n2|é\n", delimiter="|") == EXPECTED_ROWS
    assert read_rows('"one, two\n\nthree,4\nn,m\n1,a b\n2,é\n', skip_rows=3) == EXPECTED_ROWS
    assert read_rows("a,b\tc\n1,2\t3\n", delimiter="tab") == [{"a,b": "1,2", "c": "3"}]
    assert "one ASCII character" in get_error_message(read_rows, "a\n", delimiter="||")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(encoding):
    data = VARIANTS["title"].encode(encoding)
    actual = run_at_every_split_size(data[:12], lambda: read_rows(data, encoding=encoding))
    assert all(item == EXPECTED_ROWS for item in actual)


@pytest.mark.parametrize(
    ("data", "fragments"),
    [
        ("a,b\n1,2\n3\n", ["line 3", "1 field where the header has 2"]),
        ('a,b\n"x\ny",2\n3,4,5\n', ["line 4", "3 fields"]),
        ('a,b\n1,2\n3,"x\n4,y\n', ["line 3", "not closed"]),
        ('a,b\n1,2\n3,"x', ["line 3", "not closed"]),
        ('a,b\n1,"x\n2,y\n3,"z"\n', ["line 2", "not closed"]),
        ('a,"b\n1,2\n', ["line 1", "not closed"]),
        ("One\nTwo\na,b\n1,2\n3,4\n", ["line 3", "--skip_rows"]),
        ("One\nTwo\na;b\n1;2\n3;4\n", ["line 3", "--skip_rows"]),
        ("One,,\nTwo,,\na,b,c\n1,2,3\n", ["line 1", "--skip_rows"]),
        ("Made,today\na,b,c\n1,2,3\n", ["line 2", "--skip_rows"]),
        ("price\n1,5\n2,5\n", ["line 2", "--delimiter"]),
        ("a;b,c\n1;2,3\n", ["line 1", "--delimiter"]),
        ("a,b\n1,2\nb,a\n2,1\n", ["line 3", "another order"]),
        (b"a,b\n1,2\n3,\xe9\n", ["line 3", "--encoding"]),
        ("a,b\n1,2\n".encode("utf-16"), ["line 1", "--encoding"]),
        ("a,b\n1,2\n".encode("utf-16-le"), ["line 1", "--encoding"]),
    ],
)
@pytest.mark.parametrize("reader", ["CsvReader", "CsvBatchReader"])
def test_ambiguous_input_error_names_file_and_line(data, fragments, reader):
    for message in run_at_every_split_size(
        data[:5], lambda: get_error_message(read_rows, data, reader)
    ):
        assert all(fragment in message for fragment in ["in.csv", *fragments]), message
    assert fragments[0] in get_error_message(read_rows, data, reader)


def test_only_bad_rows_are_skipped():
    data = b'n,m\n1,"a\nb"\nragged\n2,b\nx,c\n3,\xff\n4,d\n'
    for name, saved in ("in.csv", data), ("in.csv.gz", gzip.compress(data)):
        reader = CsvBatchReader({"n": int, "m": str})
        result = read_pairs(reader, save_file(name, saved), max_bad_records=3)
        assert [n for batch in result.values() for n in batch["n"].to_pylist()] == [1, 2, 4]
        assert [item.split(":")[0] for item in result.skipped] == [
            f"{name}, line {n}" for n in "467"
        ]


def test_unclosed_multiline_quote_cannot_be_skipped():
    assert "not closed" in get_error_message(read_rows, 'a,b\n1,"x\n2,y\n3,z\n', max_bad_records=9)


def test_bad_input_row_index_maps_to_line():
    def refuse(key, batch):
        if "29999" in (ids := batch["id"].to_pylist()):
            raise mincepie.BadInput("not this one", ids.index("29999"))

    save_file(
        "in.csv", "Title\nid,t\n\n" + "".join(f'{n},"{"x" * 100}\n"\n' for n in range(30_000))
    )
    message = get_error_message(read_pairs, "CsvBatchReader", "in.csv", refuse)
    assert "in.csv, line 60002: not this one" in message


def test_column_lookup_ignores_case_and_error_lists_columns():
    (row,) = read_rows(" Id ,SCORE\n1,2\n")
    assert (row["id"], row.get("Score"), "score" in row, row.get("x", 0)) == ("1", "2", True, 0)
    with pytest.raises(KeyError):
        row["x"]
    for options in {"mapper": lambda key, row: row["Tags"]}, {"reader": CsvReader(["Tags"])}:
        message = get_error_message(read_rows, " Id ,SCORE\n1,2\n", **options)
        assert "in.csv, line" in message and "'Tags'; the columns are 'Id', 'SCORE'" in message
        assert "Traceback" not in message


def test_optional_column_may_be_absent():
    reader = CsvReader({"a": int, "b": int}, optional=["b", "c"])
    assert read_rows("a,c\n1,x\n", reader) == [{"a": 1, "b": None, "c": "x"}]


def test_duplicate_column_names():
    data = "a,b,a\n1,2,3\n"
    assert read_rows(data) == [{"a (1)": "1", "b": "2", "a (2)": "3"}]
    assert read_rows(data, CsvReader(["b"])) == [{"b": "2"}]
    for options in {"mapper": lambda key, row: row["a"]}, {"reader": CsvBatchReader(["a"])}:
        assert "more than one column is named 'a'" in get_error_message(read_rows, data, **options)


def test_types_are_not_inferred():
    cells = ["007", "NA", "12345678901234567890", "null", " 1.50", "TRUE", "2024-01-02"]
    data = "n,v\n" + "1,1\n" * 1_000_000 + "".join(f"1,{cell}\n" for cell in ["1.5", *cells])
    *_, last = (batch for _, batch in CsvBatchReader().read(save_file("in.csv", data)))
    assert last["v"].to_pylist()[-9:] == ["1", "1.5", *cells]


@pytest.mark.parametrize(
    ("dtype", "cells", "expected"),
    [
        (int, ["+1", " 2 ", "523.0", "1,000,571", "\u22124", "NA", ""], [1, 2, 523, 1000571, -4]),
        (
            float,
            ["1e3", ".5", "1,234.5", "1,234", "1 234.5", "Null"],
            [1e3, 0.5, 1234.5, 1234, 1234.5],
        ),
        (float, ["40,66", "1.234", "1.234,5", "1,234"], [40.66, 1234, 1234.5, 1.234]),
        (float, ["40,66", "1,234"], [40.66, 1.234]),
        (int, ["5.23E+02", "1e3"], [523, 1000]),
        (bool, ["true", " FALSE"], [True, False]),
    ],
)
def test_number_formats(dtype, cells, expected):
    actual = read_rows("k;v\n" + "".join(f"k1;{cell}\n" for cell in cells), CsvReader({"v": dtype}))
    assert [row["v"] for row in actual] == expected + [None] * (len(cells) - len(expected))


@pytest.mark.parametrize(
    ("dtype", "cell", "cause"),
    [
        (float, "1,234", "may be 1234 or 1.234"),
        (int, "1.000", "may be 1 or 1000"),
        (int, "1.5", "is not a whole number"),
        (int, "12345678901234567890", "is not a whole number within int64"),
        (int, "1.23457E+11", "is not a whole number"),
        (float, "$4", "is not a number"),
    ],
)
def test_field_type_mismatch(dtype, cell, cause):
    message = get_error_message(read_rows, f"k;v\na;1\nb;{cell}\n", CsvReader({"v": dtype}))
    assert "in.csv, line 3: in the column v" in message and cause in message


def test_invalid_column_type():
    for dtype in "nope", list:
        assert "the type of the column a" in get_error_message(
            read_rows, "a\n1\n", CsvReader({"a": dtype})
        )


def test_field_over_max_line_is_rejected():
    long_field = "x\n" * 600
    assert (
        read_rows(f'a,b\n1,"{long_field * 200}"\n')[0]["b"] == long_field * 200
    )  # past the csv module's limit
    for data in (
        f'a,b\n1,2\n3,"{long_field}"\n',
        f'a,b\n1,2\n3,"{long_field * 2000}',
        f"a,b\n1,2\n{'x' * 2000}",
    ):
        message = get_error_message(read_rows, data, max_line="1K")
        assert "in.csv, line 3" in message and "--max_line" in message


@needs_data
def test_csv_spectrum():
    paths = list((DATA / "csv-spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_bytes())
        assert read_directly(CsvReader(), path) == read_directly(CsvBatchReader(), path) == expected


@needs_data
def test_real_posts(monkeypatch):
    monkeypatch.setattr(header, "CHUNK_BYTES", 20_000)
    path = DATA / "posts" / "Query1.csv"
    with open(path, encoding="utf-8", newline="") as file:
        assert read_directly(CsvReader(), path) == list(csv.DictReader(file))


@pytest.mark.parametrize(("name", "advice"), [("a.parquet", "ParquetReader"), ("a.xlsx", "as CSV")])
def test_non_csv_extension_is_rejected(name, advice):
    assert advice in get_error_message(read_pairs, CsvReader, save_file(name, b"PAR1\x15\x04\xff"))
