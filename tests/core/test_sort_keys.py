"""The order of keys and their partitions agree with Python's `==` and `<`, in every process."""

import os
import random
import sys
from contextlib import suppress
from datetime import datetime, time, timedelta
from itertools import combinations
from pathlib import PosixPath
from zoneinfo import ZoneInfo

import pandas as pd

from mincepie.core.keys import canonicalize_key, compute_partitions, pair_with_hash
from mincepie.core.sort_keys import argsort, get_sort_key
from tests.engine import samples
from tests.support import run_command


def generate_keys(count):
    rng = random.Random(0)
    return [canonicalize_key(samples.generate_any_key(rng)) for _ in range(count)]


def test_equal_keys_share_partition_in_any_batch():
    keys = generate_keys(400)
    partitions = compute_partitions(keys, 61)
    assert partitions == [compute_partitions([key], 61)[0] for key in keys]
    for (left, left_partition), (right, right_partition) in combinations(
        zip(keys, partitions, strict=True), 2
    ):
        assert pair_with_hash(left) != pair_with_hash(right) or left_partition == right_partition


def test_order_matches_python_for_comparable_keys():
    comparison_count = 0
    for kind in ("text", "integers", "plain", "moments", "named", "tied"):
        rng = random.Random(kind)
        keys = [samples.KEY_GENERATORS[kind](rng) for _ in range(80)]
        for left, right in combinations(keys, 2):
            with suppress(TypeError):
                if type(left) is type(right) and left < right:
                    assert get_sort_key(left) < get_sort_key(right)
                    comparison_count += 1
    assert comparison_count > 1000


def test_stable_hash_matches_checkpoint_format_1():
    keys = [
        datetime(2021, 11, 7, 1, fold=1, tzinfo=ZoneInfo("America/New_York")),
        *(datetime(2020, 1, 1), time(1), timedelta(-1, 2, 3), PosixPath("a/b")),
        *(pd.Timestamp(1001, tz="Europe/Oslo"), pd.Timedelta(-1001)),
    ]
    expected = [228281, 115255, 167532, 354287, 555155, 290364, 707567]
    assert compute_partitions(list(map(canonicalize_key, keys)), 1_000_003) == expected


def format_partitions_and_order():
    keys = generate_keys(400)
    return f"{compute_partitions(keys, 61)} {argsort(keys)}"


def test_partitions_and_order_are_independent_of_hash_seed():
    program = f"import {__name__} as test; print(test.format_partitions_and_order())"
    completed = run_command(
        sys.executable, "-c", program, env={**os.environ, "PYTHONHASHSEED": "12345"}
    )
    assert completed.stdout.strip() == format_partitions_and_order()
