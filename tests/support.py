"""Constants and helpers that the tests share. The fixtures are in conftest.py."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
LAUNCH = [sys.executable, ROOT / "launch.py"]
MPIEXEC = Path(sys.executable).with_name("mpiexec")  # from the mpich wheel

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real files in ../shared are absent")


def require(is_available, description):
    """Skip where a system package is absent. CI installs them all, so there it is a failure."""
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def run_command(*argv, status=0, input=None, timeout=120, **options):
    """Run a command and check its exit status, unless `status` is None."""
    stdin = {"stdin": subprocess.DEVNULL} if input is None else {"input": input}
    options = {"encoding": "utf-8", "capture_output": True, **stdin, **options}
    completed = subprocess.run(list(map(str, argv)), timeout=timeout, **options)
    assert status in (None, completed.returncode), (
        f"status {completed.returncode}: {completed.stderr}"
    )
    return completed


def launch(*flags, **options):
    return run_command(*LAUNCH, *flags, **options)


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result
