"""Kills a job's workers and its driver at random times, resumes it, and checks the output.

MINCEPIE_CHAOS_ROUNDS sets the number of rounds. A round's seed determines its input and its delays;
the point in the job at which each signal arrives depends on timing.
"""

import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from tests import chaos_job
from tests.support import wait_until

ROUND_COUNT = int(os.environ.get("MINCEPIE_CHAOS_ROUNDS", 3))

_PREVIOUS_OUTPUT = b"an earlier output\n"
_MAX_WORKER_KILLS = 2  # per run: a third at the same record would correctly fail the job
_DRIVER_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def build_local_argv(rng):
    return [sys.executable, chaos_job.__file__, f"--num_clients={rng.randint(1, 4)}"]


def run_round(seed, directory, build_argv=build_local_argv):
    """Run one round in the empty `directory`. Return the numbers of workers and drivers killed.

    `build_argv(rng)` returns the argv that starts `chaos_job`, such as `mpiexec -n 3 python FILE`.
    """
    rng, directory = random.Random(seed), Path(directory)
    reducer = rng.choice(["DigestReducer", "DigestReducer", "SumReducer"])
    expected, counters = _write_input(rng, directory, reducer)
    flags = [f"--reducer={reducer}", "--checkpoint=saved", "--max_bad_records=99", "in-*.txt"]
    output, kill_counts = directory / "out.tsv", Counter()
    output.write_bytes(_PREVIOUS_OUTPUT)
    for remaining_runs in reversed(range(rng.randint(2, 4))):
        argv = [*build_argv(rng), *flags, "--output=out.tsv", f"--memory={rng.choice([1, 64])}M"]
        _run_with_kills(
            rng,
            directory,
            argv,
            kill_counts,
            rng.choice(_DRIVER_SIGNALS) if remaining_runs else None,
        )
        assert output.read_bytes() in (_PREVIOUS_OUTPUT, expected)
    assert output.read_bytes() == expected
    assert json.loads((directory / "counters.json").read_text()) == counters
    assert not list(directory.glob(".out.tsv*"))
    return kill_counts


def _write_input(rng, directory, reducer):
    """Write the input, and compute the expected output and counters with a serial loop."""
    groups, record_count, bad_count = defaultdict(list), 0, 0
    for file_index in range(rng.randint(1, 4)):
        lines = [rng.choice([rng.randrange(10**6)] * 99 + ["bad"]) for _ in range(300)]
        (directory / f"in-{file_index}.txt").write_text("".join(f"{line}\n" for line in lines))
        bad_count += lines.count("bad")
        for line in (line for line in lines if line != "bad"):
            record_count += 1
            for key, value in [(-1, 1.0), *chaos_job.generate_pairs(line)]:
                groups[key].append(value)
    reduce = chaos_job.compute_digest if reducer == "DigestReducer" else math.fsum
    text = "".join(f"{key}\t{json.dumps(reduce(groups[key]))}\n" for key in sorted(groups))
    counters = {"records": record_count} | (
        {"keys": len(groups)} if reducer == "DigestReducer" else {}
    )
    return text.encode(), [counters, bad_count]


def _run_with_kills(rng, directory, argv, kill_counts, driver_signal):
    for path in [*directory.glob("worker-*"), *directory.glob("counters.json")]:
        path.unlink()
    delays = [rng.uniform(0, 0.12) for _ in range(_MAX_WORKER_KILLS + 1)]
    worker_indexes = [rng.randrange(60) for _ in range(rng.randint(0, _MAX_WORKER_KILLS))]
    waits_for_workers = rng.random() < 0.85  # so that most signals arrive after a slow start-up
    with open(directory / "log", "w") as log:
        driver = psutil.Popen(argv, cwd=directory, stdin=subprocess.DEVNULL, stderr=log)
    try:
        if waits_for_workers:
            wait_until(lambda: any(directory.glob("worker-*")) or driver.poll() is not None)
        for worker_index in worker_indexes:
            time.sleep(delays.pop())
            with suppress(psutil.NoSuchProcess, ZeroDivisionError):
                descendants = driver.children(recursive=True)
                workers = [
                    child for child in descendants if (directory / f"worker-{child.pid}").exists()
                ]
                workers[worker_index % len(workers)].kill()
                kill_counts["workers"] += 1
        time.sleep(delays.pop())
        if driver_signal and driver.poll() is None:
            driver.send_signal(driver_signal)
            kill_counts["drivers"] += 1
            driver.wait(60)
        else:
            assert driver.wait(120) == 0, (directory / "log").read_text()
    finally:
        with suppress(psutil.NoSuchProcess):
            driver.kill()
