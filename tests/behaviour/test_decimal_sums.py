"""Sums of Decimals are exact, whatever the decimal context and the task boundaries."""

import decimal
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from mincepie import Columns, Items, JobError
from mincepie.engine.scheduler import Scheduler
from tests.behaviour.jobs import replay_pairs, to_records

LONG = Decimal("12345678901234567890.123456789012345678")
LONG_SUM = Decimal("12345678901234567890.123456789012345679")


def replay_with_low_precision(key, pairs):
    decimal.setcontext(decimal.Context(3, decimal.ROUND_FLOOR, traps=[decimal.Inexact]))
    return pairs


def test_decimal_sum_is_exact(run):
    pairs = [("long", LONG), ("long", Decimal("1e-18"))]
    pairs += [("mixed", value) for value in (10**40, Decimal("0.10"), True, np.int8(2))]
    result = run(replay_pairs, "SumReducer", to_records(pairs))
    assert repr(list(result.values())) == repr([LONG_SUM, Decimal(f"{10**40 + 3}.10")])


def test_sum_and_mean_ignore_decimal_context(run):
    values = [Decimal("1e40"), *[Decimal("1.01")] * 10, Decimal("-1e40")]
    with decimal.localcontext(prec=2):
        results = [
            run(replay_with_low_precision, reducer, to_records((0, value) for value in values))[0]
            for reducer in ("SumReducer", "MeanReducer")
        ]
    assert repr(results) == repr([Decimal("10.10"), Decimal("10.10") / 12])


def test_decimal_columns_and_arrays_sum_exactly(run):
    values = [LONG, Decimal("1e-18")]
    columns = Columns(pa.array(["column"] * 2), pa.array(values))
    arrays = [("array", np.array([value])) for value in values]
    result = run(replay_pairs, "SumReducer", Items([columns, arrays]))
    assert (result["column"], result["array"].tolist()) == (LONG_SUM, [LONG_SUM])


def test_sort_by_value_uses_every_digit(run):
    result = run(
        replay_pairs, "SumReducer", to_records([("a", LONG), ("b", LONG_SUM)]), sort="value"
    )
    assert list(result) == ["b", "a"]


def test_excessive_exponent_range_is_rejected(run):
    pairs = [("wide", Decimal("1e999999999999")), ("wide", 1)]
    with pytest.raises(JobError, match=r"(?s)key 'wide'.*more than 1,000,000 digits; quantize"):
        run(replay_pairs, "SumReducer", to_records(pairs))


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("1 Infinity 2", "Infinity"),
        ("Infinity 1 -Infinity", "NaN"),
        ("1 sNaN -NaN7", "NaN"),
        ("1e999999999 1 -Infinity", "-Infinity"),
        ("1e999999999 1 -1e999999999", "1"),
        ("9e999999 9e999999", "1.8E+1000000"),
        ("-0.0 -0", "-0.0"),
        ("1e2000 1 1", str(10**2000 + 2)),
    ],
    ids=lambda text: text[:30],
)
@pytest.mark.parametrize("task_size", [1, 2, 3])
def test_edge_cases_do_not_depend_on_tasks(inline_run, monkeypatch, task_size, terms, expected):
    monkeypatch.setattr(Scheduler, "_compute_task_size", lambda *_: task_size)
    result = inline_run(
        replay_pairs, "SumReducer", to_records((0, Decimal(term)) for term in terms.split())
    )
    assert str(result[0]) == expected


@pytest.mark.parametrize("task_size", [1, 7, 1000])
def test_random_sums_equal_rational_sum(inline_run, monkeypatch, task_size):
    monkeypatch.setattr(Scheduler, "_compute_task_size", lambda *_: task_size)
    rng = random.Random(0)
    values = [Decimal(f"{rng.randint(-999, 999)}e{rng.randint(-900, 900)}") for _ in range(60)]
    values += [rng.randrange(10**30) for _ in range(10)]
    rng.shuffle(values)
    result = inline_run(replay_pairs, "SumReducer", to_records((0, value) for value in values))
    assert Fraction(result[0]) == sum(map(Fraction, values))
