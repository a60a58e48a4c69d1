"""Benchmarks within one process: step overhead, large values, and calls of uneven duration."""

import random
import statistics
import time
from collections.abc import Callable
from multiprocessing import Pool
from typing import Any

import numpy as np

import mincepie
from mincepie.core.resources import count_cores

_ROUND_COUNT = 5


def time_call(function: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def create_array(fill_value: int) -> Any:
    return np.full(1 << 17, float(fill_value))


def benchmark_arrays() -> None:
    """Return 1,000 arrays of 1 MB from the workers, and read each in the caller."""
    numbers = range(1000)

    def run_mincepie() -> None:
        result = mincepie.run(
            lambda _, number: [(number, create_array(number))], None, mincepie.Items(numbers)
        )
        assert [array[-1] for array in result.values()] == list(numbers)

    def run_pool() -> None:
        with Pool() as pool:
            assert [array[-1] for array in pool.map(create_array, numbers)] == list(numbers)

    ratios = [time_call(run_pool) / time_call(run_mincepie) for _ in range(_ROUND_COUNT)]
    print(f"1 MB arrays: Pool.map takes {statistics.median(ratios):.2f} times as long")


def busy_wait(key: Any, duration: float) -> None:
    deadline = time.perf_counter() + duration
    while time.perf_counter() < deadline:
        pass


def benchmark_calls(label: str, durations: list[float]) -> None:
    seconds = time_call(lambda: mincepie.run(busy_wait, None, mincepie.Items(durations)))
    print(f"{label}: {sum(durations) / count_cores() / seconds:.1%} of the ideal speed-up")


def benchmark_steps() -> None:
    result: Any = {"a": 1, "b": 2}
    durations = []
    for _ in range(41):
        start_time = time.perf_counter()
        result = mincepie.run(lambda key, count: [(key, count + 1)], "SumReducer", result)
        durations.append(time.perf_counter() - start_time)
    # The first step includes worker start-up.
    print(f"a step on tiny input: {statistics.median(durations[1:]) * 1000:.0f} ms")


if __name__ == "__main__":
    benchmark_steps()
    benchmark_arrays()
    benchmark_calls("calls of 10 ms", [0.01] * 1000)
    rng = random.Random(0)
    benchmark_calls("calls of 10 to 500 ms", [0.01 * 50 ** rng.random() ** 3 for _ in range(300)])
