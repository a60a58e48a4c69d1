"""The smallest memory budget gives the same result as any other."""

from collections import defaultdict

from mincepie import Items
from tests.behaviour import jobs


def test_many_keys_are_grouped_on_disk(run):
    expected = defaultdict(list)
    for n in range(500):
        for key, value in jobs.emit_shared_keys(n, n):
            expected[key].append(value)
    result = run(jobs.emit_shared_keys, "IdentityReducer", Items(range(500)), memory="1M")
    assert list(result.items()) == sorted(expected.items())


def test_key_larger_than_budget_gets_sequence_on_disk(run):
    total = sum(range(40_000))
    result = run(jobs.emit_hot_key, jobs.iterate_twice, Items(range(40)), memory="1M")
    assert result["hot"] == (False, 40_000, total, total, 0, 39_999)


def test_sort_key_orders_key_that_spills(run):
    result = run(jobs.emit_hot_key, jobs.LastDigitSortReducer, Items(range(30)), memory="1M")
    assert result["hot"] == sorted(range(30_000), key=lambda n: n % 10)


def test_one_call_may_yield_more_than_budget(run):
    result = run(jobs.emit_many_pairs, "MaxReducer", Items([60_000]), memory="1M", sort="value")
    assert list(result.items()) == [(n % 1000, n) for n in range(59_999, 58_999, -1)]
