"""How workers share their host's memory and their rank's cores."""

from collections import Counter

from mincepie.workers.placement import Location, place_round_robin, place_worker


def test_workers_share_memory_by_host_and_cores_by_binding():
    first, second, both = frozenset({0, 1}), frozenset({2, 3}), frozenset({0, 1, 2, 3})
    ranks = [Location("a", first), Location("b", both), Location("a", second), Location("b", both)]
    actual = [
        (placement.index_on_host, placement.workers_on_host, placement.workers_on_cores)
        for placement in place_round_robin(ranks, 5)
    ]
    assert actual == [(0, 3, 2), (0, 2, 2), (1, 3, 1), (1, 2, 2), (2, 3, 2)]


def test_replacement_worker_takes_lowest_free_index():
    location = Location("a")
    assert place_worker(7, location, Counter({location: 3}), {0, 2}) == (7, 1, 3, 3)
