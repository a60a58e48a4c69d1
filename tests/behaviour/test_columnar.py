"""Pairs give the serial loop's result, whether they travel as columns, as objects or as both."""

import math
import os
import random
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import mincepie
from mincepie import Columns, Items, mapreducer
from mincepie.core.sort_keys import get_sort_key
from mincepie.engine import record_loop, sinks, step_runner

SEEDS = range(int(os.environ.get("MINCEPIE_SEEDS", 1)))
#: Thresholds at which a few hundred pairs take the columnar path, in many batches.
WORKER_LIMITS = [
    (record_loop, "_MAX_BATCH_PAIRS", 30),
    (record_loop, "_CHECK_INTERVAL", 10),
    (sinks, "_MAX_TABLE_BYTES", 0),
    (sinks, "_MIN_OUTPUT_ROWS", 1),
]


class Name(str):
    pass


def generate_text(rng):
    return "".join(rng.choices('ab\t\0é"=,\\\n\U0001f600', k=rng.randrange(3)))


# Each generator gives one Arrow type.
UNIFORM_KEYS = [
    generate_text,
    lambda rng: "https://example.org/a/long/common/prefix/" + str(rng.randrange(30)),
    lambda rng: generate_text(rng).encode(),
    lambda rng: rng.choice([rng.randrange(-3, 30), 2**61 - 1, 2**63 - 1, -(2**63)]),
    lambda rng: rng.choice([rng.randrange(9) / 2, math.inf]),
    lambda rng: rng.random() < 0.5,
    lambda rng: (rng.randrange(-2, 3), generate_text(rng)),
    lambda rng: (rng.randrange(3),),
    lambda rng: (rng.randrange(3) / 1, "a", b"b"),
]
IRREGULAR_KEYS = [1, 1.0, True, 2**64, math.nan, -0.0, None, Name("a"), "\udce9", (), (1, "a", 2)]
NUMBERS = [
    lambda rng: 1,
    lambda rng: rng.randrange(-9, 9),
    lambda rng: rng.choice([2**62, -(2**63), 2**53 + 1]),
    lambda rng: rng.uniform(-1, 1),
    lambda rng: rng.choice([1e16, -1e16, 0.1, 1e-300, 5e-324]),
]
IRREGULAR_NUMBERS = [True, 2**70, 1.0, 1]
VALUES = [
    *NUMBERS,
    *UNIFORM_KEYS,
    lambda rng: None,
    lambda rng: rng.choice([None, 1]),
    lambda rng: rng.choice([math.nan, -0.0, 0.0]),
    lambda rng: {"a": rng.randrange(9), "b": rng.choice([generate_text(rng), None])},
]


def sum_exactly(values):
    total = sum(map(Fraction, values))
    return float(total) if float in map(type, values) else int(total)


REDUCERS = {
    "IdentityReducer": list,
    "FirstElementReducer": lambda values: values[0],
    "CountReducer": len,
    "SumReducer": sum_exactly,
    "MeanReducer": lambda values: sum_exactly(values) / len(values),
    "MinReducer": min,
    "MaxReducer": max,
    "CountDistinctReducer": lambda values: len(set(values)),
}


class ReplayMapper(mapreducer.BasicMapper):
    def setUp(self):
        for module, name, limit in WORKER_LIMITS:
            setattr(module, name, limit)

    def map(self, key, pairs):
        return pairs


@pytest.fixture(autouse=True)
def lower_thresholds(monkeypatch):
    monkeypatch.setattr(step_runner, "_LARGE_JOB_PAIRS", 0)
    for module, name, _ in WORKER_LIMITS:  # restores them after an inline run
        monkeypatch.setattr(module, name, getattr(module, name))


def generate_records(rng, value_generators, irregular_values, type_count):
    """Return lists of pairs. With `type_count` > 1, the types switch and have rare exceptions."""
    types = [(rng.choice(UNIFORM_KEYS), rng.choice(value_generators)) for _ in range(type_count)]
    records = []
    for _ in range(12):
        generate_key, generate_value = rng.choice(types)
        pairs = [(generate_key(rng), generate_value(rng)) for _ in range(rng.randrange(1, 150))]
        if type_count > 1 and rng.random() < 0.4:
            pairs[0] = rng.choice(IRREGULAR_KEYS), pairs[0][1]
            pairs[-1] = pairs[-1][0], rng.choice(irregular_values)
        records.append(pairs)
    return records


def choose_options(rng):
    return {"num_clients": rng.randint(1, 3), "memory": rng.choice(["1M", "64M"])}


def format_pairs(pairs):
    """Return reprs, which distinguish 1 from 1.0 and True, and a str from its subclass."""
    return [repr((key, value, type(key), type(value))) for key, value in pairs]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("reducer", REDUCERS)
def test_reducers_match_serial_loop(run, reducer, seed):
    rng = random.Random(f"{reducer} {seed}")
    takes_any_value = reducer in list(REDUCERS)[:3]
    values = (VALUES, IRREGULAR_KEYS) if takes_any_value else (NUMBERS, IRREGULAR_NUMBERS)
    for type_count in (1, 1, 2, 4):
        records, groups = generate_records(rng, *values, type_count), {}
        for key, value in (pair for pairs in records for pair in pairs):
            groups.setdefault(key, []).append(value)
        reduced = [
            (key, REDUCERS[reducer](groups[key])) for key in sorted(groups, key=get_sort_key)
        ]
        result = run(ReplayMapper, reducer, Items(records), **choose_options(rng))
        expected = [(key, value) for key, value in reduced if value is not None]
        assert format_pairs(result.items()) == format_pairs(expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sort", ["none", "key"])
def test_map_only_and_later_steps_keep_pairs(run, sort, seed):
    rng = random.Random(f"{sort} {seed}")
    for type_count in (1, 1, 3):
        records = generate_records(rng, VALUES, IRREGULAR_KEYS, type_count)
        pairs = [pair for pairs in records for pair in pairs]
        result = run(ReplayMapper, None, Items(records), sort=sort, **choose_options(rng))
        if sort == "key":
            pairs.sort(key=lambda pair: get_sort_key(pair[0]))
        assert format_pairs(result.items()) == format_pairs(pairs)
        assert format_pairs(run(None, None, result).items()) == format_pairs(pairs)
        assert sum(run(None, "CountReducer", result).values()) == len(pairs)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", ["tsv", "csv", "jsonl", "parquet"])
def test_output_bytes_match_object_path(run, monkeypatch, suffix, seed):
    rng = random.Random(f"{suffix} {seed}")
    for _ in range(4):
        records = Items(generate_records(rng, VALUES, [], 1))
        options = {
            "sort": rng.choice(["none", "key", "value"]),
            "limit": rng.choice([None, 70]),
            "values_only": rng.random() < 0.3,
        }
        result = run(ReplayMapper, None, records, output=f"columns.{suffix}", **options)
        assert result._output.is_columnar or options["sort"] == "value"  # only numbers sort so
        with monkeypatch.context() as patch:
            patch.setattr(step_runner, "_LARGE_JOB_PAIRS", 10**9)
            result = mincepie.run(
                ReplayMapper, None, records, output=f"objects.{suffix}", launch="inline", **options
            )
        assert not result._output.is_columnar
        assert Path(f"columns.{suffix}").read_bytes() == Path(f"objects.{suffix}").read_bytes()


def emit_columns(key, offset):
    numbers = np.arange(offset, offset + 4)
    table = pa.table({"number": numbers, "half": numbers / 2})
    yield Columns((numbers % 2, pa.array(["a", "a", "b", "b"])), table)
    yield Columns(numbers % 2, (numbers, numbers > 4))


def test_columns_take_several_key_and_value_arrays(run):
    result = run(emit_columns, "IdentityReducer", Items([0, 4]))
    assert result[1, "b"] == [{"number": 3, "half": 1.5}, {"number": 7, "half": 3.5}]
    assert repr(result[0]) == "[(0, False), (2, False), (4, False), (6, True)]"
    assert len(result) == 6
