"""Measures the wall time and peak memory of a command in a subprocess."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

PROJECT_ROOT = Path(__file__).parent.parent
JOBS_COMMAND = [sys.executable, "-m", "benchmarks.jobs"]
LAUNCH_COMMAND = [sys.executable, "launch.py"]
_MAX_POLL_INTERVAL = 0.2  # seconds; polling competes with the command for CPU

# An installed package has cached bytecode, so the checkout must be able to cache it too.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Measurement(NamedTuple):
    """Wall time and peak resident bytes, which are sampled from Linux's /proc."""

    seconds: float
    driver_rss: int
    worker_rss: int  # maximum over the driver's descendants
    total_rss: int


def parse_round_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def time_command(command: Sequence[object]) -> float:
    start_time = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=PROJECT_ROOT, check=True, stdin=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def _list_process_tree(root: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return []


def _parse_status_bytes(status: str, field: str) -> int:
    return int(status.split(f"{field}:")[1].split()[0]) * 1024


def measure_command(command: Sequence[object]) -> Measurement:
    """Run `command`, and exit with its stderr if it fails."""
    argv = list(map(str, command))
    peak_rss_by_pid: dict[int, int] = {}
    total_rss_samples = [0]
    finished = threading.Event()

    def sample_memory(root: psutil.Process) -> None:
        interval = 0.02
        while not finished.wait(interval := min(_MAX_POLL_INTERVAL, 1.5 * interval)):
            total_rss_samples.append(0)
            for process in _list_process_tree(root):
                with suppress(OSError, IndexError):  # the process has exited
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak_rss_by_pid[process.pid] = _parse_status_bytes(status, "VmHWM")
                    total_rss_samples[-1] += _parse_status_bytes(status, "VmRSS")

    with tempfile.TemporaryFile() as stderr:
        start_time = time.perf_counter()
        driver = subprocess.Popen(argv, cwd=PROJECT_ROOT, stdin=subprocess.DEVNULL, stderr=stderr)
        sampler = threading.Thread(
            target=sample_memory, args=[psutil.Process(driver.pid)], daemon=True
        )
        sampler.start()
        driver.wait()
        seconds = time.perf_counter() - start_time
        finished.set()
        sampler.join()
        if driver.returncode:
            stderr.seek(0)
            raise SystemExit(
                f"{shlex.join(argv)} exited with status {driver.returncode}:\n"
                + stderr.read().decode(errors="replace")
            )
    driver_rss = peak_rss_by_pid.pop(driver.pid, 0)
    worker_rss = max(peak_rss_by_pid.values(), default=0)
    return Measurement(seconds, driver_rss, worker_rss, max(total_rss_samples))
