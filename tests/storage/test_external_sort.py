"""The merge is stable, and holds few pairs at once however large they are."""

import random
import tracemalloc

import pytest

from mincepie.core.batch import Batch
from mincepie.storage import external_sort
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockWriter


def write_runs(directory, runs, pair_bytes):
    block = BlockWriter(str(directory))
    for run_index, pairs in enumerate(runs):
        keys, values = [key for key, _ in pairs], [value for _, value in pairs]
        block.write_batch(run_index, Batch(keys, values, pair_bytes * len(pairs)))
    sections = block.write_index()
    block.close()
    return [
        [sections[run_index]] if run_index in sections else [] for run_index in range(len(runs))
    ]


@pytest.mark.parametrize(("fan_in", "max_bytes"), [(128, 1 << 30), (3, 1 << 30), (128, 1)])
def test_merge_is_stable_for_any_pass_count(tmp_path, fan_in, max_bytes):
    rng = random.Random(0)
    for count in (0, 1, 2, 7, 20):
        keys = [sorted(rng.choices(range(50), k=rng.choice([0, 1, 200]))) for _ in range(count)]
        runs = [
            [(key, (run_index, n)) for n, key in enumerate(run)]
            for run_index, run in enumerate(keys)
        ]
        batches = external_sort.merge_runs(
            write_runs(tmp_path, runs, 9000),
            external_sort.get_keys,
            BlockStore(),
            tmp_path,
            fan_in,
            max_bytes,
        )
        merged = [pair for batch in batches for pair in zip(*batch[:2], strict=True)]
        assert merged == sorted(pair for run in runs for pair in run)


def assert_bounded_merge(runs, directory, pair_count):
    tracemalloc.start()
    try:
        batches = external_sort.merge_runs(
            runs, external_sort.get_keys, BlockStore(), directory, max_bytes=4 << 20
        )
        assert [key for batch in batches for key in batch.keys] == list(range(pair_count))
        assert tracemalloc.get_traced_memory()[1] < 25 << 20
    finally:
        tracemalloc.stop()


def test_merge_of_large_values_has_bounded_memory(tmp_path):
    value = bytes(1 << 20)
    runs = write_runs(tmp_path, [[(n, value)] for n in range(60)], len(value))
    assert_bounded_merge(runs, tmp_path, 60)


def test_merge_of_runs_ending_in_large_pairs_has_bounded_memory(tmp_path):
    block = BlockWriter(str(tmp_path))
    for run_index in range(60):
        block.write_batch(run_index, Batch([run_index], [b""], 110))
        block.write_batch(run_index, Batch([60 + run_index], [bytes(1 << 20)], 1 << 20))
    runs = [[section] for section in block.write_index().values()]
    block.close()
    assert_bounded_merge(runs, tmp_path, 120)
