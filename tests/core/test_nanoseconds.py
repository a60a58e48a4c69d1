"""Arrow's nanosecond types in Columns keep every digit, with or without pandas."""

import operator
import pickle
import sys
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mincepie
from mincepie import Columns, Items
from tests.behaviour.jobs import replay_pairs
from tests.support import run_command

PROGRAM = """
import pathlib, sys

class PandasBlocker:
    def find_spec(self, name, path, target=None):
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)

directory = pathlib.Path(sys.argv[1])
directory.mkdir()
if directory.name == "without_pandas":
    sys.meta_path.insert(0, PandasBlocker())

import pyarrow as pa
import mincepie

TYPES = {
    "naive": pa.timestamp("ns"),
    "aware": pa.timestamp("ns", "Europe/Oslo"),
    "duration": pa.duration("ns"),
    "time": pa.time64("ns"),
}

def map_to_columns(key, name):
    keys = pa.array([1001, 1000, 1002, 1001, None], TYPES[name])
    return mincepie.Columns(keys, pa.array([1, 2, 3, 4, 5], "duration[ns]"))

for name in TYPES:
    for extension in "tsv", "csv", "jsonl", "parquet", "pkl":
        output = directory / f"{name}.{extension}"
        items = mincepie.Items([name])
        mincepie.run(map_to_columns, "SumReducer", items, output=output, launch="inline")
"""


def convert_column(array):
    return [value for _, value in Columns(pa.nulls(len(array)), array)]


def test_outputs_are_exact_and_identical_with_and_without_pandas():
    contents = []
    for directory in "without_pandas", "with_pandas":
        run_command(sys.executable, "-c", PROGRAM, directory)
        contents.append({path.name: path.read_bytes() for path in Path(directory).iterdir()})
    assert contents[0] == contents[1]
    assert contents[0]["aware.tsv"].decode().splitlines() == [
        "null\t0:00:00.000000005",
        "1970-01-01T01:00:00.000001+01:00\t0:00:00.000000002",
        "1970-01-01T01:00:00.000001001+01:00\t0:00:00.000000005",
        "1970-01-01T01:00:00.000001002+01:00\t0:00:00.000000003",
    ]
    assert b"\n00:00:00.000001001\t" in contents[0]["time.tsv"]
    for name in "naive", "aware", "duration", "time":
        table = pq.read_table(f"without_pandas/{name}.parquet")
        assert [arrow_type.unit for arrow_type in table.schema.types] == ["ns", "ns"]
        counts = [column.cast("int64").to_pylist() for column in table]
        assert counts == [[None, 1000, 1001, 1002], [5, 2, 5, 3]]
        assert len(pickle.loads(contents[0][f"{name}.pkl"])) == 4


@pytest.mark.parametrize("pandas_first", [False, True])
@pytest.mark.parametrize(
    "arrow_type", [pa.timestamp("ns"), pa.timestamp("ns", "America/New_York"), pa.duration("ns")]
)
def test_keys_group_with_equal_pandas_values(arrow_type, pandas_first):
    repeated_hour = [(1636261200 + seconds) * 10**9 + 1 for seconds in (0, 3600)]
    keys = pa.array([-1, 1000, 1001, *repeated_hour], arrow_type)
    records = [Columns(keys, 1), [(key, 1) for key in keys.to_pylist()]]
    items = Items(records[::-1] if pandas_first else records)
    result = mincepie.run(replay_pairs, "SumReducer", items, launch="inline")
    assert list(result.values()) == [result[key] for key in keys.to_pylist()] == [2] * 5


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [("SumReducer", 3006), ("MeanReducer", 1002), ("MinReducer", 1000), ("MaxReducer", 1005)],
)
def test_built_in_reducers_keep_nanoseconds(reducer, expected):
    columns = Columns(pa.array([0] * 3), pa.array([1001, 1000, 1005], pa.duration("ns")))
    result = mincepie.run(replay_pairs, reducer, Items([columns]), launch="inline")
    assert result[0] == pd.Timedelta(expected)


def test_nested_encoded_and_scalar_values_keep_nanoseconds():
    times = pa.array([1, None], pa.time64("ns"))
    value = convert_column(times)[0]
    assert value.isoformat() == "00:00:00.000000001"
    expected_by_array = [
        (times.dictionary_encode(), [value, None]),
        (pa.chunked_array([times[:1], times[1:]]), [value, None]),
        (pa.ListArray.from_arrays([0, 2], times), [[value, None]]),
        (pa.FixedSizeListArray.from_arrays(times, 1), [[value], [None]]),
        (pa.StructArray.from_arrays([times], ["t"]), [{"t": value}, {"t": None}]),
        (pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], times), [[("a", value)], [("b", None)]]),
        (pa.record_batch([times], ["t"]), [{"t": value}, {"t": None}]),
    ]
    for array, expected in expected_by_array:
        assert convert_column(array) == expected
    assert list(Columns(pa.array([0]), times[0])) == [(0, value)]


def test_arithmetic_and_comparisons_agree_with_pandas():
    counts = [-1001, -1, 999, 1000, 2001]
    arrays = [
        pa.array(counts, arrow_type)
        for arrow_type in (pa.timestamp("ns", "UTC"), pa.duration("ns"))
    ]
    times, durations = (
        list(zip(convert_column(array), array.to_pylist(), strict=True)) for array in arrays
    )
    comparisons = [operator.eq, operator.ne, operator.lt, operator.ge]
    divisions = [operator.truediv, operator.floordiv, operator.mod]
    for left_operands, right_operands, operations in [
        (times, times, [operator.sub, *comparisons]),
        (times, durations, [operator.add, operator.sub]),
        (durations, times, [operator.add]),
        (durations, durations, [operator.add, operator.sub, *divisions, *comparisons]),
        (durations, [(3, 3)], [operator.mul]),
    ]:
        for left, right, operation in product(left_operands, right_operands, operations):
            assert operation(left[0], right[0]) == operation(left[1], right[1]), (left, right)


def test_datetime_methods_keep_nanoseconds():
    value = convert_column(pa.array([1], pa.timestamp("ns", "Europe/Oslo")))[0]
    assert isinstance(value, datetime)
    assert str(value.astimezone(UTC)) == "1970-01-01 00:00:00.000000001+00:00"
    assert value.replace(year=2000).nanosecond == (value + timedelta(1)).nanosecond == 1
    assert value.isoformat(timespec="seconds") == "1970-01-01T01:00:00+01:00"
    assert value.replace(nanosecond=0) == datetime(1970, 1, 1, tzinfo=UTC)


def test_pickle_of_whole_microseconds_has_standard_classes_and_both_repeated_hours():
    counts = [(1636261200 + seconds) * 10**9 for seconds in (0, 3600)]
    keys = pa.array(counts, pa.timestamp("ns", "America/New_York"))
    items = Items([Columns(keys, 1)])
    mincepie.run(replay_pairs, "SumReducer", items, output="out.pkl", launch="inline")
    loaded = pickle.loads(Path("out.pkl").read_bytes())
    assert [(type(key), key.timestamp() * 10**9) for key in loaded] == [
        (datetime, count) for count in counts
    ]
