"""Built-in reducers, users' reducers, and the order of the output."""

import math

import numpy as np
import pytest

from mincepie import Items, JobError
from tests.behaviour import jobs
from tests.behaviour.jobs import replay_pairs, to_records

VALUES = {"a": [3, 1, 4, 1, 5, 9, 2, 6, 5], "b": [0], "c": [1e16, 1, -1e16], "d": [1, math.nan, 0]}


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [
        ("IdentityReducer", list(VALUES.values())),
        ("SumReducer", [36, 0, 1.0, math.nan]),
        ("FirstElementReducer", [3, 0, 1e16, 1]),
        ("NoPassReducer", []),
        ("CountReducer", [9, 1, 3, 3]),
        ("MinReducer", [1, 0, -1e16, math.nan]),
        ("MaxReducer", [9, 0, 1e16, math.nan]),
        ("MeanReducer", [4.0, 0.0, 1 / 3, math.nan]),
        ("CountDistinctReducer", [7, 1, 3, 3]),
    ],
)
def test_built_in_reducers(run, reducer, expected):
    pairs = [(key, value) for key, values in VALUES.items() for value in values]
    result = run(replay_pairs, reducer, to_records(pairs))
    assert repr(list(result.items())) == repr(list(zip(VALUES, expected, strict=False)))


def test_sums_widen_numpy_integers(run):
    pairs = [("array", np.full(2, 200, np.uint8)), ("scalar", np.uint8(200))] * 2
    result = run(replay_pairs, "SumReducer", to_records(pairs))
    assert (result["array"].tolist(), result["scalar"]) == ([400, 400], 400)


def test_only_none_drops_key(run):
    values = [None, 0, "", False, [], np.zeros(2)]
    result = run(replay_pairs, jobs.get_only_value, to_records(enumerate(values)))
    assert repr(list(result.items())) == repr(list(enumerate(values))[1:])


def test_reducer_is_not_implicit_combiner(run):
    records = [[("k", 1), ("k", 2), ("k", 3)], [("k", 10)]]
    assert run(replay_pairs, jobs.AverageReducer, Items(records))["k"] == 4


def test_combine_gets_consecutive_values(run):
    records = [[("k", f"{n},"), ("k", ";")] for n in range(300)]
    result = run(replay_pairs, jobs.JoinReducer, Items(records))
    assert result["k"] == "".join(f"{n},;" for n in range(300))
    assert result.counters["combined"] >= 600


def test_subclass_that_overrides_reduce_does_not_inherit_combine(run):
    assert run(replay_pairs, jobs.LengthReducer, Items([[("k", "a"), ("k", "b")]] * 3))["k"] == 6


def test_values_are_reiterable_list(run):
    assert run(replay_pairs, jobs.iterate_twice, to_records(("k", n) for n in (1, 2, 3)))["k"] == (
        (True, 3, 6, 6, 1, 3)
    )


def test_sort_key_orders_values_and_keeps_ties_in_input_order(run):
    result = run(
        replay_pairs, jobs.LastDigitSortReducer, to_records(("k", n) for n in (29, 31, 11, 20, 21))
    )
    assert result["k"] == [20, 31, 11, 21, 29]


def test_generator_yields_pairs_that_sort_stably(run):
    pairs = [("z", 2), ("b", 2), ("z", 1), ("a", 3), ("m", 2)]
    result = run(replay_pairs, jobs.invert_pairs, to_records(pairs))
    assert list(result.items()) == [(1, "z"), (2, "b"), (2, "m"), (2, "z"), (3, "a")]
    assert result[1] == "z"
    with pytest.raises(JobError, match="more than once"):
        result[2]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"limit": 2}, b"a\t1\nb\t5\n"),
        ({"limit": 0}, b""),
        ({"sort": "value"}, b"d\t10\nb\t5\nc\t5\na\t1\n"),
        ({"sort": "value", "limit": 2}, b"d\t10\nb\t5\n"),
    ],
)
def test_sort_and_limit(run, tmp_path, options, expected):
    pairs = [("c", 5), ("d", 4), ("a", 1), ("b", 5), ("d", 6)]
    run(replay_pairs, "SumReducer", to_records(pairs), output=tmp_path / "out.tsv", **options)
    assert (tmp_path / "out.tsv").read_bytes() == expected


def test_unsorted_output_has_every_pair(run):
    result = run(jobs.emit_twice, "SumReducer", Items(range(500)), sort="none")
    assert sorted(result.items()) == [(n, 3) for n in range(500)]


@pytest.mark.parametrize("sort", [None, "key"])
def test_with_no_reducer_pairs_come_in_input_order_unless_sorted(run, sort):
    pairs = [(n * 7 % 10, n * n) for n in range(3000)]
    expected = sorted(pairs, key=lambda pair: pair[0]) if sort else pairs
    assert list(run(jobs.emit_square, None, Items(range(3000)), sort=sort).items()) == expected


def test_empty_input_gives_empty_output(run, tmp_path):
    assert len(run(replay_pairs, "SumReducer", Items([]), output=tmp_path / "out.tsv")) == 0
    assert (tmp_path / "out.tsv").read_bytes() == b""
