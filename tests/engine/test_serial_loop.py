"""The engine's result equals that of a serial loop over a dict, for any division into tasks."""

import math
import numbers
import os
import random
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

import mincepie
from mincepie import Columns, mapreducer
from mincepie.core.splits import split_sequence
from mincepie.engine.scheduler import Scheduler
from tests.behaviour.jobs import replay_pairs
from tests.engine import samples

SEEDS = range(int(os.environ.get("MINCEPIE_SEEDS", 2)))


def sum_exactly(values):
    total = sum(
        Fraction(value.item() if isinstance(value, np.generic) else value) for value in values
    )
    return (
        float(total)
        if any(isinstance(value, float | np.floating) for value in values)
        else int(total)
    )


REDUCERS = {
    "IdentityReducer": list,
    "SumReducer": sum_exactly,
    "CountReducer": len,
    "MeanReducer": lambda values: sum_exactly(values) / len(values),
    "MinReducer": min,
    "MaxReducer": max,
    "FirstElementReducer": lambda values: values[0],
    "CountDistinctReducer": lambda values: len(set(values)),
}


class RangeReader(mapreducer.BasicReader):
    def __init__(self, count, split_size):
        self.count, self.split_size = count, split_size

    def split(self, input):
        return split_sequence(range(self.count), self.split_size)


class ReplayMapper(mapreducer.BasicMapper):
    def __init__(self, records):
        self.records = records

    def map(self, key, value):
        return self.records[key]


def normalize_key(key):
    """Unify NaNs, and convert Decimals, which raise when compared with a NumPy integer."""
    if isinstance(key, tuple):
        return tuple(map(normalize_key, key))
    if isinstance(key, numbers.Number) and key != key:
        return math.nan
    return Fraction(key) if isinstance(key, Decimal) else key


def run_serial_loop(records, reduce):
    groups = {}
    for emitted in records:
        for item in emitted:
            for key, value in item if isinstance(item, Columns) else [item]:
                groups.setdefault(normalize_key(key), (key, []))[1].append(value)
    return [(key, reduce(values)) for key, values in groups.values()]


def format_key(key):
    """Return a repr, which distinguishes 1 from 1.0, with sets sorted to ignore the hash seed."""
    if not isinstance(key, tuple | frozenset):
        return repr(key)
    parts = list(map(format_key, key))
    return f"{type(key).__name__}({', '.join(parts if isinstance(key, tuple) else sorted(parts))})"


def format_pair(pair):
    return f"{format_key(pair[0])}: {pair[1]!r}"


@pytest.fixture
def assert_matches_serial(monkeypatch):
    """Run some records in several ways, and compare each result with the serial loop's."""

    def assert_matches_serial(rng, records, reducer):
        expected = sorted(map(format_pair, run_serial_loop(records, REDUCERS[reducer])))
        outputs = set()
        option_sets = [{"launch": "inline"}, {"launch": "inline", "memory": "1M"}]
        for options in [
            *option_sets,
            {"num_clients": rng.randint(2, 4), "memory": rng.choice(["1M", "3M"])},
        ]:
            # Tasks are sized by the clock, which would give such fast records to one task.
            max_task_size = rng.choice([3, 20, 1000])
            monkeypatch.setattr(
                Scheduler, "_compute_task_size", lambda *_, n=max_task_size: rng.randint(1, n)
            )
            reader = RangeReader(len(records), rng.choice([1, 7, 1000]))
            result = mincepie.run(ReplayMapper(records), reducer, "-", reader=reader, **options)
            output = tuple(map(format_pair, result.items()))
            assert sorted(output) == expected, options
            outputs.add(output)
        assert len(outputs) == 1
        return result

    return assert_matches_serial


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", samples.KEY_GENERATORS)
def test_key_types_match_serial_loop(assert_matches_serial, monkeypatch, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    keys = [samples.KEY_GENERATORS[kind](rng) for _ in range(150)]
    records = [[(rng.choice(keys), n) for _ in range(rng.randrange(12))] for n in range(50)]
    # Inflate the size of keys, so that under the smallest budgets they are all grouped on disk.
    monkeypatch.setattr("mincepie.engine.partition.TABLE_ENTRY_BYTES", 2 << 20)
    result = assert_matches_serial(rng, records, ("IdentityReducer", "CountReducer")[seed % 2])
    assert all(key in result for emitted in records for key, _ in emitted)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("reducer", REDUCERS)
def test_built_in_reducers_on_pairs(assert_matches_serial, reducer, seed):
    rng = random.Random(f"{reducer} {seed}")
    key_count = (3, 3000)[seed % 2]

    def generate_value():
        addend = samples.generate_addend(rng)
        # NumPy compares its numbers with Python's after rounding, which is not transitive.
        needs_ordering = reducer in ("MinReducer", "MaxReducer") and isinstance(addend, np.generic)
        return addend.item() if needs_ordering else addend

    records = [
        [
            (rng.randrange(key_count), 1 if n % 3 else generate_value())
            for _ in range(rng.randrange(400))
        ]
        for n in range(40)
    ]
    assert all(a < b for a, b in pairwise(assert_matches_serial(rng, records, reducer)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("reducer", list(REDUCERS)[:6])
def test_built_in_reducers_on_columns(assert_matches_serial, reducer, mixed, seed):
    rng = random.Random(f"{reducer} {mixed} {seed}")

    def generate_item():
        if mixed and rng.random() < 0.3:
            return rng.choice([True, 2.0, "a", None]), rng.choice([1, 2.5])
        columns = samples.generate_columns(rng, rng.choice([0, 1, 50]))
        needs_ordering = reducer in ("MinReducer", "MaxReducer") and isinstance(
            columns.values, np.generic
        )
        return generate_item() if needs_ordering else columns

    layouts = [generate_item() for _ in range(30 if mixed else 2)]
    assert_matches_serial(
        rng, [rng.choices(layouts, k=rng.randrange(4)) for _ in range(30)], reducer
    )


@pytest.mark.parametrize("entries", [["a", None, "a", "unused"], [1, None, 1, 5], [0.5] * 4])
def test_counts_of_dictionary_keys_with_nulls_and_repeated_entries(assert_matches_serial, entries):
    keys = pa.DictionaryArray.from_arrays(pa.array([0, 1, None, 2, 0], pa.int8()), entries)
    records = [[Columns(key_array, 1)] for key_array in (keys, keys[2:], keys[:0])]
    assert_matches_serial(random.Random(0), records, "SumReducer")


class Cyclic(samples.Residue):
    def __lt__(self, other):
        return (other.n - self.n) % 5 in (1, 2)


def test_keys_without_total_order_fail_on_disk():
    rng = random.Random(0)
    records = mincepie.Items([[(Cyclic(rng.randrange(5)), "x" * 20_000) for _ in range(100)]])
    assert len(mincepie.run(replay_pairs, "IdentityReducer", records, launch="inline")) == 5
    with pytest.raises(mincepie.JobError, match="no total order"):
        mincepie.run(replay_pairs, "IdentityReducer", records, launch="inline", memory="1M")


@pytest.mark.parametrize("size", [1, 2, 3])
def test_sum_and_min_do_not_depend_on_task_boundaries(monkeypatch, size):
    monkeypatch.setattr(Scheduler, "_compute_task_size", lambda *_: size)

    def reduce_values(reducer, values):
        records = mincepie.Items([[("k", value)] for value in values])
        return mincepie.run(replay_pairs, reducer, records, launch="inline")["k"]

    assert reduce_values("SumReducer", [1e16, 1, -1e16]) == 1
    assert reduce_values("SumReducer", [1e308] * 5 + [-1e308] * 4) == 1e308
    assert math.isnan(reduce_values("SumReducer", [math.inf, 1, 2, 3, 4, -math.inf]))
    assert math.isnan(reduce_values("MinReducer", [1, math.nan, 0]))
    large = np.array([2**62, 1])
    assert reduce_values("SumReducer", [large] * 4).tolist() == [2**64, 4]
    assert repr(reduce_values("SumReducer", [large] * 4 + [-large] * 3)) == repr(large)
    assert reduce_values("SumReducer", [np.array([2**64 - 1], "u8")] * 2).tolist() == [2**65 - 2]
    assert repr(reduce_values("SumReducer", [np.array(1)] * 4)) == "array(4)"


def test_sort_of_mixed_values_does_not_depend_on_budget():
    rng = random.Random(0)
    generators = [
        samples.generate_text,
        samples.generate_number,
        samples.generate_time,
        lambda _: None,
        lambda _: {"a": 1},
    ]
    pairs = [(n % 50, rng.choice(generators)(rng)) for n in range(6000)]

    def run_sort(**options):
        records = mincepie.Items([pairs])
        return list(
            map(repr, mincepie.run(replay_pairs, None, records, sort="value", **options).items())
        )

    in_memory = run_sort(launch="inline")
    assert sorted(in_memory) == sorted(map(repr, pairs))
    assert run_sort(launch="inline", memory="1M") == in_memory
    assert run_sort(launch="inline", memory="1M", limit=3000) == in_memory[:3000]
