"""The output of each writer."""

import csv
import datetime
import io
import json
import pickle
import sys
from collections import namedtuple
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mincepie
from mincepie.writers import parquet
from tests.file_helpers import get_error_message, read_pairs, save_file, write_pairs, write_to_text
from tests.support import run_command

DAY = datetime.date(2024, 1, 2)
PAIRS = {"é\t": "a\\b", ("x", 1): {3, 2}}


@pytest.mark.parametrize(
    ("writer", "pairs_text", "values_text"),
    [
        ("TsvWriter", "é\\t\ta\\\\b\nx\t1\t[2, 3]\n", "a\\\\b\n[2, 3]\n"),
        ("BasicWriter", "'é\\t' : 'a\\\\b'\n('x', 1) : {2, 3}\n", "'a\\\\b'\n{2, 3}\n"),
        ("FileWriter", "'é\\t':'a\\\\b'\n('x', 1):{2, 3}\n", "'a\\\\b'\n{2, 3}\n"),
        ("MRJobWriter", '"\\u00e9\\t"\t"a\\\\b"\n["x", 1]\t[2, 3]\n', '"a\\\\b"\n[2, 3]\n'),
        (
            "JsonLinesWriter",
            '{"key": "é\\t", "value": "a\\\\b"}\n{"key": ["x", 1], "value": [2, 3]}\n',
            '"a\\\\b"\n[2, 3]\n',
        ),
        (
            "CsvWriter",
            'key,key1,key2,value\n"é\t",,,a\\b\n,x,1,"[2, 3]"\n',
            'value\na\\b\n"[2, 3]"\n',
        ),
    ],
)
def test_text_formats_with_and_without_keys(writer, pairs_text, values_text):
    assert write_to_text(PAIRS, "out", writer=writer) == pairs_text
    assert write_to_text(PAIRS, "out", writer=writer, values_only=True) == values_text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.5, "1.5"),
        (float("nan"), "NaN"),
        (True, "true"),
        (None, "null"),
        (DAY, "2024-01-02"),
        (Decimal("1.10"), "1.10"),
        (np.float32(0.5), "0.5"),
        (np.arange(2), "[0, 1]"),
        ({DAY: b"x"}, '{"2024-01-02": "x"}'),
        ("=1+1", "=1+1"),
    ],
)
def test_tsv_values(value, text):
    assert write_to_text({"k": value}, "out.tsv") == f"k\t{text}\n"


def test_unencodable_value_error_suggests_pickle():
    assert ".pkl" in get_error_message(write_pairs, {"k": object()}, "out.tsv")


@pytest.mark.parametrize("output", ["o.tsv", "o.jsonl.gz", "o.csv", "o.parquet", "o.csv/"])
@pytest.mark.parametrize("value", [object(), "\ud800"], ids=["object", "surrogate"])
def test_write_error_names_key(value, output):
    message = get_error_message(write_pairs, {"a": "fine", "b": value, "c": "fine"}, output)
    assert "Writer failed at key 'b': " in message


def test_pickle_is_one_plain_dict_or_list_that_keeps_types():
    cycle = []
    cycle.append(cycle)
    pairs = {("a", 1): ({2: b"\xff"}, (3,)), DAY: frozenset("ab")}
    loaded = pickle.loads(write_pairs(pairs | {"cycle": cycle}, "out.pkl").read_bytes())
    assert type(loaded) is dict and loaded["cycle"][0] is loaded.pop("cycle")
    assert loaded == pairs
    repeated = [("k", 1), ("k", 2)]
    assert pickle.loads(write_pairs(repeated, "out.pkl", values_only=True).read_bytes()) == [1, 2]
    assert "more than once" in get_error_message(write_pairs, repeated, "out.pkl")


def nest_row(key, row):
    cycle = row.copy()
    cycle["self"] = cycle
    return [(1, row), (2, [(row.copy(),)]), (3, SimpleNamespace(row=row)), (4, cycle)]


@pytest.mark.parametrize("values_only", [False, True])
def test_pickled_csv_rows_load_as_plain_dicts_without_mincepie(values_only):
    input_path = save_file("in.csv", "Shop,n\nnorth,1\n")
    read_pairs("CsvReader", input_path, nest_row, output="out.pkl", values_only=values_only)
    program = (
        "import pickle, sys; sys.modules['mincepie'] = None\n"
        "loaded = pickle.load(open('out.pkl', 'rb'))\n"
        "a, b, c, d = loaded.values() if type(loaded) is dict else loaded\n"
        "print([(type(row), row) for row in (a, b[0][0], c.row)], type(d), d['self'] is d)"
    )
    expected = [(dict, {"Shop": "north", "n": "1"})] * 3
    assert run_command(sys.executable, "-c", program).stdout == f"{expected} {dict} True\n"


def test_released_pickle_with_row_class_loads():
    released_pickle = b"\x80\x02}K\x01cmincepie.readers.names\nRow\n)\x81VShop\nVnorth\nss."
    assert read_pairs("PickleReader", save_file("old.pkl", released_pickle))[1]["shop"] == "north"


def test_pandas_nulls_are_written_as_null():
    pairs = {pd.NA: pd.NaT, 1: pd.Timestamp("2024-01-02")}
    assert write_to_text(pairs, "out.tsv") == "null\tnull\n1\t2024-01-02T00:00:00\n"
    assert write_to_text(pairs, "out.csv") == "key,value\n,\n1,2024-01-02T00:00:00\n"
    columns = pq.read_table(write_pairs(pairs, "out.parquet")).to_pydict()
    assert columns == {"key": [None, 1], "value": [None, datetime.datetime(2024, 1, 2)]}
    assert pickle.loads(write_pairs(pairs, "out.pkl").read_bytes())[pd.NA] is pd.NaT
    assert pq.read_table(write_pairs({0: [1, pd.NA]}, "out.parquet"))["value"].to_pylist() == [
        [1, None]
    ]


def test_parquet_preserves_pandas_nanoseconds():
    pairs = {pd.Timestamp(count): pd.Timedelta(-count) for count in (1000, 1001)}
    table = pq.read_table(write_pairs(pairs, "out.parquet"))
    assert table.schema.types == [pa.timestamp("ns"), pa.duration("ns")]
    assert [column.cast("int64").to_pylist() for column in table] == [[1000, 1001], [-1000, -1001]]
    message = get_error_message(
        write_pairs, {"a": pd.Timestamp(1), "b": datetime.datetime.max}, "out.parquet"
    )
    assert "key 'b'" in message and "out of range" in message


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "-1+cmd|x"])
def test_csv_escapes_formula(text):
    for value in text, text.encode():
        actual = list(csv.reader(io.StringIO(write_to_text({text: {text: value}}, "out.csv"))))
        assert actual == [["key", f"'{text}"], [f"'{text}"] * 2]


def test_csv_does_not_escape_numbers_or_plain_text():
    cells = ["-0.15%", "+3", "-1e-05", "-1,234.5", "-", "a=b", " a", 'q"', "a\rb", "a;b", ""]
    text = write_to_text([(cell, -1) for cell in cells], "out.csv")
    assert list(csv.reader(io.StringIO(text, newline="")))[1:] == [[item, "-1"] for item in cells]
    assert [row["key"] for row in read_pairs("CsvReader", "out.csv").values()] == cells


def write_table(pairs, **options):
    return pq.read_table(write_pairs(pairs, "out.parquet", **options))


def test_tuple_keys_and_dict_values_expand_to_columns():
    pairs = {("a", 1): {"n": 2, "key1": "x"}, ("b", 2): {"t": True, "n": 3}, ("c", 3): None}
    assert write_to_text(pairs, "out.csv") == (
        "key1,key2,n,value_key1,t\na,1,2,x,\nb,2,3,,true\nc,3,,,\n"
    )
    assert write_to_text(pairs, "out.csv", values_only=True).startswith("n,key1,t\n2,x,\n")
    assert write_table(pairs).to_pydict() == {
        "key1": ["a", "b", "c"],
        "key2": [1, 2, 3],
        "n": [2, 3, None],
        "value_key1": ["x", None, None],
        "t": [None, True, None],
    }
    assert write_table(pairs, values_only=True).column_names == ["n", "key1", "t"]


Location = namedtuple("Location", "land town")


def test_named_tuple_columns_and_header_of_empty_result():
    assert write_to_text({Location("a", "b"): 1}, "out.csv") == "land,town,value\na,b,1\n"
    assert write_to_text({}, "out.csv") == "key,value\n"
    assert write_table({}).to_pydict() == {"key": [], "value": []}


def test_schema_includes_late_columns_and_types(capsys):
    pairs = [(n, {"a": n}) for n in range(20_000)] + [(0, {"a": 1.5, "b": "x"})]
    text = write_to_text(pairs, "out.csv")
    assert text.startswith("key,a,b\n0,0,\n") and text.endswith("\n0,1.5,x\n")
    write_pairs(pairs, "-", writer="CsvWriter")
    assert capsys.readouterr().out == text
    assert write_table(pairs).to_pylist()[-2:] == [
        {"key": 19_999, "a": 19_999.0, "b": None},
        {"key": 0, "a": 1.5, "b": "x"},
    ]


NOON = datetime.datetime(2024, 1, 2, 12)


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        ([1, None, -(2**63)], pa.int64(), None),
        ([1, 2**64], pa.decimal128(38), None),
        ([1, 0.5, np.float32(2)], pa.float64(), None),
        ([np.uint8(1)], pa.uint8(), None),
        ([np.uint8(1), -1], pa.int64(), None),
        (["=1", "\0"], pa.string(), None),
        ([b"\xff"], pa.binary(), None),
        ([DAY], pa.date32(), None),
        ([NOON], pa.timestamp("us"), None),
        ([NOON.replace(tzinfo=datetime.UTC)], pa.timestamp("us", "UTC"), None),
        ([Decimal("1.25"), Decimal(100)], pa.decimal128(5, 2), None),
        ([[], None, [1, 0.5]], pa.list_(pa.float64()), None),
        ([{"b", "a"}], pa.list_(pa.string()), [["a", "b"]]),
        ([np.ones(2, "f4"), np.ones(0, "f4")], pa.list_(pa.float32()), [[1, 1], []]),
        ([np.eye(2, dtype="i2")], pa.list_(pa.list_(pa.int16())), [[[1, 0], [0, 1]]]),
        ([np.ones(1, "f4"), [2]], pa.list_(pa.float64()), [[1], [2]]),
        ([[{"a": 1}, None]], pa.list_(pa.struct({"a": pa.int64()})), None),
        ([1, "a"], pa.string(), ["1", "a"]),
        ([0.5, True], pa.string(), ["0.5", "true"]),
        ([0.5, 2**53 + 1], pa.string(), ["0.5", "9007199254740993"]),
        ([DAY, NOON], pa.string(), ["2024-01-02", "2024-01-02T12:00:00"]),
        ([[{}]], pa.list_(pa.string()), [["{}"]]),
    ],
)
def test_parquet_types_are_lossless(cells, dtype, expected):
    column = write_table(list(enumerate(cells)))["value"]
    assert (column.type, column.to_pylist()) == (dtype, expected or cells)
    assert parquet.build_table(dict(enumerate(cells)))["value"] == column


@pytest.mark.parametrize("name", ["out.parquet", "out.pkl", "out.csv.gz", "out.jsonl.zst"])
def test_output_bytes_are_independent_of_workers_and_memory(name, monkeypatch, tmp_path):
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 1 << 20)

    def mapper(key, n):
        return [(n, {"text": "x" * (n % 50), "list": [n] * (n % 3)})]

    actual = []
    for options in {"launch": "inline"}, {"num_clients": 2, "memory": "1M"}:
        items = mincepie.Items(range(20_000))
        mincepie.run(mapper, "FirstElementReducer", items, output=name, **options)
        actual.append((tmp_path / name).read_bytes())
    assert actual[0] == actual[1]
    if name == "out.parquet":
        assert pq.read_metadata(name).num_row_groups > 3
        assert pq.read_table(name)["key"].to_pylist() == list(range(20_000))


COLLIDING_KEYS = {
    datetime.date(2024, 1, 1): "2024-01-01",
    7: "7",
    -1e-9: "-1e-09",
    True: "true",
    None: "null",
}


@pytest.mark.parametrize("name", ["out.jsonl", "out.tsv", "out.csv", "out.parquet"])
@pytest.mark.parametrize("key", COLLIDING_KEYS)
def test_dict_keys_with_equal_text_are_rejected(key, name):
    colliding = {key: 1, COLLIDING_KEYS[key]: 2}
    for value in colliding, [colliding], {"inner": colliding}:
        as_columns = name == "out.parquet" or (name == "out.csv" and value is colliding)
        message = "would name one column" if as_columns else "the same as text"
        with pytest.raises(mincepie.JobError, match=message):
            mincepie.run("IdentityMapper", None, {1: value}, launch="inline", output=name)


def test_same_key_in_two_dicts_is_accepted():
    pairs = {1: [{7: '"7": '}, {"7": {7: 0}}]}
    mincepie.run("IdentityMapper", None, pairs, launch="inline", output="out.jsonl")
    with open("out.jsonl") as file:
        assert json.load(file)["value"] == [{"7": '"7": '}, {"7": {"7": 0}}]
