"""The readers of TSV, JSON lines, pickle and Parquet."""

import gzip
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mincepie
from mincepie.mapreducer import ParquetReader
from tests.file_helpers import (
    get_error_message,
    read_pairs,
    read_values,
    run_at_every_split_size,
    save_file,
    write_pairs,
)


@pytest.mark.parametrize(
    "pairs",
    [
        [(" a", "b "), ("", "")],
        [("a\tb", "c\\n\r\n"), ("\\", '["\\t"]'), ("x", "\u2028")],
        [(("a", "b\t"), "1"), (("c", ""), "2")],
        [(("a", "b"), "1"), ("c", "\\")],
    ],
)
def test_tsv_round_trips_text(pairs):
    assert list(read_pairs("TsvReader", write_pairs(pairs, "out.tsv")).items()) == pairs


def test_tsv_yields_other_types_as_json_text():
    pairs = [(1, 2.5), (None, ["a\nb"]), ("c", {"q": '"\\'})]
    expected = [("1", "2.5"), ("null", '["a\\nb"]'), ("c", '{"q": "\\"\\\\"}')]
    assert list(read_pairs("TsvReader", write_pairs(pairs, "out.tsv")).items()) == expected
    values_only_result = read_pairs(
        "TsvReader", write_pairs({1: "a", 2: "b"}, "out.tsv", values_only=True)
    )
    assert dict(values_only_result) == {"out.tsv:0": "a", "out.tsv:1": "b"}


def test_tsv_skips_blank_lines_and_rejects_line_without_tab():
    assert read_values("TsvReader", "a\t1\n\n \nb\t2\n\n") == ["1", "2"]
    assert read_values("TsvReader", "a\n\nb\n") == ["a", "", "b"]
    assert "line 3: this line has no tab" in get_error_message(
        read_values, "TsvReader", "a\t1\n\nb 2\n"
    )


def test_json_lines_at_every_split_size():
    text = '\ufeff{"a": "\u2028"}\r\n\n [1]\nnull\n \n12345678901234567890'
    save_file("f", text)
    expected = {"f:0": {"a": "\u2028"}, "f:2": [1], "f:3": None, "f:5": 12345678901234567890}
    actual = run_at_every_split_size(text, lambda: dict(read_pairs("JsonLinesReader", "f")))
    assert all(item == expected for item in actual)


@pytest.mark.parametrize("line", ['{"a": ', "1 2", "1, 2", "[" * 100_000])
def test_invalid_json_error_names_file_and_line(line):
    text = f"1\n\n{line}\n4\n"
    assert "in.txt, line 3: this " in get_error_message(read_values, "JsonLinesReader", text)
    assert read_values("JsonLinesReader", text, max_bad_records=1) == [1, 4]


def test_pickles():
    data = pickle.dumps({("a", 1): {2}}) + pickle.dumps(["x", "y"]) + pickle.dumps(3.5)
    expected = {("a", 1): {2}, "f:0": "x", "f:1": "y", "f:2": 3.5}
    assert dict(read_pairs("PickleReader", save_file("f", data))) == expected
    assert "cannot read f" in get_error_message(
        read_pairs, "PickleReader", save_file("f", data[:-1])
    )


def test_parquet_is_split_by_row_group_and_names_rows():
    table = pa.table({"Id": range(600_000), "x": range(600_000)})
    pq.write_table(table, "f.parquet", row_group_size=100_000)
    assert len(ParquetReader().split("f.parquet")) > 1
    result = read_pairs(ParquetReader(["id"]), "f.parquet", launch="local", num_clients=2)
    assert pa.Table.from_batches(result.values()) == pa.table({"id": table["Id"]})
    assert all(key == f"f.parquet:{batch['id'][0]}" for key, batch in result.items())

    def refuse(key, batch):
        if 500_000 in (ids := batch["Id"].to_pylist()):
            raise mincepie.BadInput("no", ids.index(500_000))

    assert "f.parquet, row 500001: no" in get_error_message(
        read_pairs, "ParquetReader", "f.parquet", refuse
    )


def test_parquet_compressed_empty_corrupt_and_missing_column():
    pq.write_table(pa.table({"a": [1]}), "f.parquet")
    data = Path("f.parquet").read_bytes()
    (batch,) = read_values("ParquetReader", gzip.compress(data), "f.parquet.gz")
    assert batch.to_pylist() == [{"a": 1}]
    assert not read_pairs("ParquetReader", write_pairs({}, "empty.parquet"))
    assert "cannot read in.txt" in get_error_message(read_values, "ParquetReader", data[:-3])
    message = get_error_message(read_pairs, ParquetReader(["b"]), "f.parquet")
    assert "f.parquet: no column is named 'b'; the columns are 'a'" in message
