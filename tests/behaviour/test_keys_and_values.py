"""Keys group as they would in a dict, and a value arrives as it was yielded."""

import datetime
import math
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import numpy.random
import pandas as pd
import pyarrow as pa
import pytest

from mincepie import Columns, Items, JobError
from tests.behaviour import jobs
from tests.behaviour.jobs import replay_pairs, to_records


def test_key_partitioning_is_consistent_across_workers(run):
    result = run(jobs.emit_five_keys, "SumReducer", Items(range(24)), num_clients=3)
    keys = [None, "x", ("x", None), datetime.date(2013, 1, 1), jobs.Point(1, "x")]
    assert list(result.items()) == [(key, 24) for key in keys]


def test_equal_numbers_group_under_first_key(run):
    keys = [1, 1.0, True, Decimal(1), np.int64(1), "1", Fraction(1, 2), 0.5, Decimal("0.5")]
    result = run(replay_pairs, "CountReducer", to_records((key, 0) for key in keys))
    assert repr(list(result.items())) == "[(Fraction(1, 2), 3), (1, 5), ('1', 1)]"


def test_decimal_groups_with_later_equal_numpy_integer(run):
    pairs = [(Decimal(1), 1), (np.int64(1), 1), ((Decimal(2),), 1), ((np.int8(2),), 1)]
    result = run(replay_pairs, "SumReducer", Items([pairs]))
    assert list(result.items()) == [(1, 2), ((2,), 2)]
    assert type(next(iter(result))) is Decimal


def test_equal_tuples_group_regardless_of_element_identity(run):
    assert dict(run(jobs.emit_equal_tuples, "SumReducer", Items(range(4)))) == {
        ("word1", "word1"): 4
    }


def test_nans_and_signed_zeros_each_form_one_key(run):
    result = run(jobs.emit_nans_and_zeros, "SumReducer", Items(range(3)))
    assert repr(list(result.items())) == "[(0.0, 3), (nan, 3), ((nan, 'in a tuple'), 3)]"
    assert result[float("nan")] == 3


def test_nans_and_zeros_in_columns(run):
    keys = [0.0, math.nan, -0.0, -math.nan]
    columns = [Columns(np.array(keys), 1), Columns(pa.array(keys), 1)]
    result = run(replay_pairs, "SumReducer", Items(columns))
    assert repr(list(result.items())) == "[(0.0, 4), (nan, 4)]"


@pytest.mark.parametrize("memory", ["1M", "100M"])
def test_pandas_nulls_are_keys_distinct_from_none_and_nan(run, memory):
    keys = [None, 1, 2.5, math.nan, pd.NA, pd.NaT, "a", (1, "a"), (pd.NA, "a"), frozenset([pd.NA])]
    pairs = [(key, bytes(600_000 if key is pd.NA else 1)) for key in keys[::-1] * 2]
    result = run(replay_pairs, count_values, Items([pairs]), memory=memory)
    assert repr(list(result.items())) == repr([(key, 2) for key in keys])
    assert [result[key] for key in keys] == [2] * len(keys)


def test_disk_index_matches_keys_as_dict_does(inline_run):
    keys = [1, pd.NA, pd.Timestamp(1), np.datetime64(1, "ns")]
    result = inline_run(
        replay_pairs, None, to_records((key, bytes(600_000)) for key in keys), memory="1M"
    )
    assert [len(result[key]) for key in keys] == [600_000] * 4


def count_values(key, values):
    return len(values)


class CustomPath(PurePosixPath):
    pass


def test_equal_paths_of_different_classes_are_one_key(run):
    classes = [Path, PurePosixPath, CustomPath]
    keys = [cls(f"a/{index}") for index in range(9) for cls in classes]
    keys += [(Path("a"), 1), (PurePosixPath("a"), 1), PureWindowsPath("A"), PureWindowsPath("a")]
    result = run(replay_pairs, "CountReducer", to_records((key, 0) for key in keys), num_clients=3)
    assert sorted(map(repr, result.items())) == sorted(map(repr, Counter(keys).items()))


@pytest.mark.parametrize("memory", ["1M", "100M"])
def test_numpy_times_group_with_standard_times_as_in_dict(run, memory):
    keys = [
        *(datetime.datetime(2020, 1, 1), np.datetime64("2020-01-01"), datetime.date(2020, 1, 1)),
        *(datetime.datetime(2020, 1, 1, 1), np.datetime64("2020-01-01T01", "ns")),
        *(datetime.datetime(2020, 1, 1, 2), np.datetime64("2020-01-01T02", "us")),
        *(datetime.timedelta(seconds=1), np.timedelta64(10**9, "ns")),
    ] * 4
    result = run(
        replay_pairs, count_values, to_records((key, bytes(200_000)) for key in keys), memory=memory
    )
    assert sorted(map(repr, result.items())) == sorted(map(repr, Counter(keys).items()))


def test_incomparable_keys_have_deterministic_order(run):
    keys = [None, -1, 2.5, "", "a", b"a", (None,), (1, "a"), ("a", 1), frozenset({1, "a"})]
    assert (
        list(run(replay_pairs, "SumReducer", to_records((key, 1) for key in reversed(keys))))
        == keys
    )


def test_arrays_under_mixed_keys_are_summed_and_written(run, tmp_path):
    pairs = [(key, np.array([1, 2])) for key in ("a", 1, None)] * 2
    run(replay_pairs, "SumReducer", to_records(pairs), output=tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_bytes() == b"null\t[2, 4]\n1\t[2, 4]\na\t[2, 4]\n"


def test_list_key_error_suggests_tuple(run):
    with pytest.raises(JobError, match=r"record 3.*use a tuple"):
        run(jobs.emit_list_key, "SumReducer", Items(range(5)))


def test_types_reach_reducer_unchanged(run):
    pair = ("a", 1), ({2: b"\xff"}, (3,), {4}, np.float32(5), True, Decimal(6), jobs.Point(7, ""))
    result = run(replay_pairs, lambda key, values: repr((key, *values)), to_records([pair]))
    assert list(result.values()) == [repr(pair)]


def test_cyclic_value_is_preserved(run):
    cyclic_list = [1]
    cyclic_list.append(cyclic_list)
    value = run(replay_pairs, jobs.get_only_value, to_records([("k", cyclic_list)]))["k"]
    assert value[0] == 1
    assert value[1] is value


def test_value_is_copied_when_yielded(run):
    assert dict(run(jobs.BufferReusingMapper, "IdentityReducer", Items([1, 2, 3]))) == {
        "flat": [[1], [2], [3]],
        "nested": [{"in": [1]}, {"in": [2]}, {"in": [3]}],
        "tuple": [([1],), ([2],), ([3],)],
    }


@pytest.mark.parametrize("as_columns", [False, True])
def test_yielded_array_can_be_reused(run, as_columns):
    result = run(jobs.ArrayReusingMapper(as_columns), "SumReducer", Items(range(1)))
    assert dict(result) == {1: 10, 2: 20, 3: 30}


def test_values_keep_input_order_when_first_task_is_slow(run):
    result = run(jobs.delay_first_record, "IdentityReducer", Items([10, 9, 2]), num_clients=3)
    assert result["k"] == [10, 9, 2]


def test_columns_do_not_overflow_and_keep_null_key(run):
    columns = [
        Columns(np.array(["big"] * 4), np.full(4, 2**62)),
        Columns(pa.array(["small"] * 2), np.full(2, 200, np.uint8)),
        Columns(pa.array([None, "small"]), pa.array([7, 0])),
    ]
    result = run(replay_pairs, "SumReducer", Items(columns))
    assert list(result.items()) == [(None, 7), ("big", 2**64), ("small", 400)]


def test_columns_are_equivalent_to_pairs_for_any_reducer(run):
    emitted = [("a", 0), Columns(np.array(["a", "b"]), np.array([1, 2])), ("b", 3)]
    result = run(replay_pairs, "IdentityReducer", Items([emitted, Columns(pa.array(["a"]), "x")]))
    assert repr(dict(result)) == "{'a': [0, 1, 'x'], 'b': [2, 3]}"


@pytest.mark.parametrize("reducer", ["SumReducer", "CountReducer"])
def test_plain_pairs_between_columns_keep_their_keys(run, reducer):
    special_keys = ["a\0", "\ud800", b"a", None, 1]
    columns = Columns(pa.array(["a", "b"]), 1)
    emitted = [item for key in special_keys for item in (columns, ("a", 1), columns, (key, 1))]
    result = run(replay_pairs, reducer, Items([emitted]))
    assert dict(result) == {"a": 15, "b": 10, **dict.fromkeys(special_keys, 1)}


def test_workers_draw_different_numbers_from_numpy(run):
    numpy.random.random()
    assert len(set(run(jobs.draw_from_numpy, None, Items(range(4)), num_clients=4).values())) == 4


def test_seed_set_in_set_up_is_respected(run):
    result = run(jobs.SeededDraw, None, Items(range(1)))
    assert result[0] == numpy.random.RandomState(7).random()
