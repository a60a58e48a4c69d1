"""Parquet batches are a few MB whatever the encoding, and their boundaries are stable."""

import os
import pickle
from decimal import Decimal
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mincepie
from mincepie.readers import parquet_sizes, rebatching

MB = 1 << 20
TEXTS = [f"{n:010}" * 1000 for n in range(50)]
PLAIN = {"use_dictionary": False, "write_batch_size": 4}


def repeat_texts(row_count):
    return pa.array(TEXTS).take(np.arange(row_count) % len(TEXTS))


def make_lists(lengths, values):
    return pa.ListArray.from_arrays(pa.array([0, *accumulate(lengths)], pa.int32()), values)


def make_skewed_texts():
    return pa.array(["a"] * 30_000 + ["b" * (MB // 4)] * 400 + ["c"] * 30_000)


#: A function that makes a column of about 100 MB, and the options to write it with.
EXPANDING_COLUMNS = {
    "dictionary": (lambda: repeat_texts(10_000), {}),
    "dictionary_v2_pages": (lambda: repeat_texts(10_000), {"data_page_version": "2.0"}),
    "dictionary_small_groups": (lambda: repeat_texts(10_000).sort(), {"row_group_size": 200}),
    "dictionary_skewed": (make_skewed_texts, {}),
    "dictionary_fixed_width": (lambda: repeat_texts(10_000).cast(pa.binary(10_000)), {}),
    "dictionary_in_struct": (lambda: pa.StructArray.from_arrays([repeat_texts(10_000)], "t"), {}),
    "dictionary_in_list": (lambda: make_lists([0] + [10] * 1000, repeat_texts(10_000)), {}),
    "plain_skewed": (make_skewed_texts, {**PLAIN, "compression": "zstd"}),
    "delta": (
        lambda: pa.array([f"{TEXTS[0]}{n}" for n in range(10_000)]),
        {"use_dictionary": False, "column_encoding": {"data": "DELTA_BYTE_ARRAY"}},
    ),
    "rle_lists": (lambda: make_lists([4000] * 3000, np.zeros(12_000_000, int)), {}),
    "rle_lists_skewed": (
        lambda: make_lists([0] * 20_000 + [40_000] * 300, np.zeros(12_000_000, int)),
        {},
    ),
}


def map_batches(function, path="in.parquet"):
    """Return `function` of each batch of the file, in order."""
    result = mincepie.run(
        lambda key, batch: [(0, function(int(key.split(":")[1]), batch))],
        None,
        path,
        reader="ParquetReader",
        launch="inline",
    )
    return list(result.values())


@pytest.mark.parametrize("encoding", EXPANDING_COLUMNS)
def test_batch_size_is_bounded_for_every_encoding(encoding):
    make_column, options = EXPANDING_COLUMNS[encoding]
    column = make_column()
    table = pa.table({"id": np.arange(len(column), dtype=np.int32), "data": column})
    pq.write_table(table, "in.parquet", **options)
    baseline = pa.total_allocated_bytes()

    def measure_batch(first_row, batch):
        assert pa.table(batch).equals(table.slice(first_row, len(batch)))
        return len(batch), len(pickle.dumps(batch)), pa.total_allocated_bytes() - baseline

    row_counts, sizes, allocations = zip(*map_batches(measure_batch), strict=True)
    assert sum(row_counts) == len(table)
    assert max(sizes) < 5 * MB
    assert max(allocations) < 85 * MB


def make_mixed_table(row_count):
    def make_column(make_value, data_type=None):
        return pa.array([make_value(n) if n % 7 else None for n in range(row_count)], data_type)

    return pa.table(
        {
            "text": make_column(lambda n: f"{n:04}" * (n % 9)),
            "large": make_column(lambda n: b"x" * (n % 50), pa.large_binary()),
            "flag": make_column(lambda n: n % 2 == 0),
            "null": pa.nulls(row_count),
            "price": make_column(Decimal, pa.decimal128(9, 2)),
            "lists": make_column(lambda n: [[f"{n:09}"] * (n % 3)] * (n % 4)),
            "map": make_column(lambda n: [(f"{n:09}", n)], pa.map_(pa.string(), pa.int64())),
            "struct": make_column(lambda n: {"a": n, "b": f"{n:09}"}),
            "vector": pa.array([[n, n] for n in range(row_count)], pa.list_(pa.int32(), 2)),
            "category": make_column(lambda n: str(n // 100)).dictionary_encode(),
        }
    )


@pytest.mark.parametrize("dropped_columns", [[], ["category"]])
@pytest.mark.parametrize("max_read_bytes", [32 * MB, 50_000])
def test_ordinary_files_keep_pyarrow_boundaries(dropped_columns, max_read_bytes, monkeypatch):
    monkeypatch.setattr(parquet_sizes, "_MAX_READ_BYTES", max_read_bytes)
    monkeypatch.setattr("mincepie.readers.parquet._MAX_WINDOW_ROWS", 700)
    pq.write_table(make_mixed_table(3000).drop_columns(dropped_columns), "in.parquet", 1000)
    expected = [batch.to_pylist() for batch in pq.ParquetFile("in.parquet").iter_batches(700)]
    assert map_batches(lambda _, batch: batch.to_pylist()) == expected


def test_boundaries_are_independent_of_read_size(monkeypatch):
    monkeypatch.setattr(rebatching, "_MAX_WINDOW_BYTES", 40_000)
    monkeypatch.setattr(rebatching, "_BATCH_BYTES", 10_000)
    table = make_mixed_table(2000)
    pq.write_table(table, "in.parquet", 1200)
    outputs = []
    for read_rows in (3, 170, 2000):
        monkeypatch.setattr(parquet_sizes, "choose_read_rows", lambda *_, n=read_rows: n)
        outputs.append(map_batches(lambda _, batch: batch.to_pylist()))
    assert outputs[0] == outputs[1] == outputs[2]
    assert len(outputs[0]) > 10
    assert [row for rows in outputs[0] for row in rows] == table.to_pylist()


def test_footer_is_reread_after_replacement_with_same_size_and_mtime():
    sizes = set()
    for name in ("a", "b"):
        pq.write_table(pa.table({name: [1, 2]}), "in.parquet")
        os.utime("in.parquet", (1e9, 1e9))
        sizes.add(os.path.getsize("in.parquet"))
        assert map_batches(lambda _, batch: batch.to_pydict()) == [{name: [1, 2]}]
    assert len(sizes) == 1
