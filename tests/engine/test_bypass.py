"""A map task bypasses its combiner when keys rarely repeat."""

import random

import pytest

import mincepie
from mincepie.engine import object_shuffle

REFERENCE_REDUCERS = {
    "SumReducer": sum,
    "CountReducer": len,
    "MinReducer": min,
    "MeanReducer": lambda values: sum(values) / len(values),
    "FirstElementReducer": lambda values: values[0],
    "CountDistinctReducer": lambda values: len(set(values)),
}


@pytest.mark.parametrize("reducer", REFERENCE_REDUCERS)
def test_bypass_result_matches_serial_loop(reducer, monkeypatch):
    monkeypatch.setattr(object_shuffle, "_TRIAL_PAIRS", 50)
    rng = random.Random(0)
    pairs = [(n, rng.randrange(9)) for n in range(15_000)]
    pairs += [(float(rng.randrange(99)), 1) for _ in range(9000)]  # equal to earlier keys
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    result = mincepie.run(lambda *_: pairs, reducer, {0: 0}, launch="inline")
    expected = [(key, REFERENCE_REDUCERS[reducer](values)) for key, values in groups.items()]
    assert repr(list(result.items())) == repr(expected)
