"""Checkpoints, scratch and staging where flock fails or is not shared between hosts (simulated)."""

import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests import scripts
from tests.support import ROOT, require, run_command, wait_until

# Every Python process of a simulated host imports this. With FLOCK=unshared, flock always succeeds.
SITECUSTOMIZE = """
import errno, fcntl, os, socket
def flock(descriptor, operation):
    if os.environ["FLOCK"] != "unshared":
        number = getattr(errno, os.environ["FLOCK"])
        raise OSError(number, os.strerror(number))
if os.environ["FLOCK"] != "supported":
    fcntl.flock = flock
socket.gethostname = lambda: os.environ["HOST"]
"""

# With BLOCK_IN set, the job creates the file "blocked" there, and waits for the file "resume".
JOB = """
    import threading
    from mincepie.filesystem import locks
    locks._LEASE_DURATION = float(os.environ.get("LEASE_DURATION", 30))

    def block_if_requested(stage):
        if os.environ.get("BLOCK_IN") == stage:
            open("blocked", "w").close()
            while not os.path.exists("resume"):
                time.sleep(0.01)

    @mapreducer.REGISTER_DEFAULT_MAPPER
    class Mapper(mapreducer.BasicMapper):
        reader = "IterateReader"
        def map(self, key, value):
            print("map called")
            block_if_requested("map")
            yield "key", 1

    @mapreducer.REGISTER_WRITER
    class HostWriter(mapreducer.BasicWriter):
        def write(self, result):
            with self.open() as file:
                block_if_requested("write")
                file.write(f"{os.environ['HOST']} {len(result)}".encode())

    launcher.launch()
    assert threading.active_count() == 1
"""


@pytest.fixture(autouse=True)
def simulated_hosts(scratch, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", f"{Path('site').absolute()}:{ROOT}")
    scripts.write_script(JOB)


@pytest.fixture
def filelock():
    require(find_spec("filelock"), "filelock")


def run_job(host, flock, *flags, status=0):
    environment = {**os.environ, "HOST": host, "FLOCK": flock}
    return run_command(sys.executable, "job.py", "1", *flags, env=environment, status=status)


def start_blocked_job(host, flock, stage, *flags):
    environment = {**os.environ, "HOST": host, "FLOCK": flock, "BLOCK_IN": stage}
    arguments = [sys.executable, "job.py", "1", *flags]
    driver = psutil.Popen(arguments, env=environment, stdout=subprocess.DEVNULL)
    wait_until(lambda: os.path.exists("blocked") or driver.poll() is not None, 60)
    assert driver.poll() is None
    return driver


def resume_job(driver):
    Path("resume").touch()
    assert driver.wait(60) == 0


def kill_process_tree(driver):
    processes = [driver, *driver.children(recursive=True)]
    for stop in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            stop(process)
    driver.wait()


def find_staging_paths():
    return list(Path().glob(".*.mincepie-*"))


@pytest.mark.parametrize("flock", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_checkpoint_resumes_without_flock(filelock, flock):
    first, second = (run_job(host, flock, "--checkpoint=saved") for host in "ab")
    assert first.stdout == second.stdout == "key\t1\n"
    assert "map called" in first.stderr and "map called" not in second.stderr
    assert sorted(os.listdir("saved")) == ["mincepie-checkpoint.json", "mincepie.lock", "step-0"]


@pytest.mark.parametrize(("host", "flock"), [("a", "ENOSYS"), ("b", "ENOSYS"), ("b", "supported")])
def test_checkpoint_without_flock_excludes_second_run(filelock, host, flock):
    driver = start_blocked_job("a", "ENOSYS", "map", "--checkpoint=saved")
    assert "another run is using it" in run_job(host, flock, "--checkpoint=saved", status=2).stderr
    resume_job(driver)


def test_suspended_driver_keeps_its_lease(filelock, monkeypatch):
    monkeypatch.setenv("LEASE_DURATION", "3")
    driver = start_blocked_job("a", "ENOSYS", "map", "--checkpoint=saved")
    driver.suspend()
    assert "another run" in run_job("b", "ENOSYS", "--checkpoint=saved", status=2).stderr
    driver.resume()
    resume_job(driver)


def test_killed_driver_releases_its_lease_and_scratch(filelock, scratch):
    driver = start_blocked_job("a", "ENOSYS", "map", "--checkpoint=saved")
    driver.kill()
    driver.wait()
    assert wait_until(lambda: not os.listdir(scratch) and not list(Path("saved").glob("*.lease")))
    assert run_job("b", "ENOSYS", "--checkpoint=saved").stdout == "key\t1\n"


@pytest.mark.parametrize("host", ["a", "b"])
def test_lease_of_crashed_host_expires(filelock, monkeypatch, host):
    monkeypatch.setenv("LEASE_DURATION", "3")
    flags = "--checkpoint=saved", "--scratch=."
    kill_process_tree(start_blocked_job("a", "ENOSYS", "map", *flags))
    completed = run_job(host, "ENOSYS", *flags)
    assert completed.stdout == "key\t1\n"
    assert ("has no heartbeat" in completed.stderr) == (host == "b")


@pytest.mark.parametrize(
    ("first_name", "second_name"),
    [
        ("x" * 48 + "1/", "x" * 48 + "2/"),
        ("x" * 48 + "1", "x" * 48 + "2"),
        ("\U0001f600" * 63 + "1/", "\U0001f600" * 63 + "2"),
        ("out/", "out/"),
        ("out", "out"),
    ],
    ids=["directories", "files", "multi-byte", "same directory", "same file"],
)
def test_live_staging_directory_of_another_host_is_kept(first_name, second_name):
    def read_output(name):
        return Path(name, "part-r-00000" if name.endswith("/") else "").read_text()

    flags = "--writer=HostWriter", "--overwrite"
    driver = start_blocked_job("a", "unshared", "write", f"--output={first_name}", *flags)
    run_job("b", "unshared", f"--output={second_name}", *flags)
    assert read_output(second_name) == "b 1"
    resume_job(driver)
    assert read_output(first_name) == "a 1"
    assert find_staging_paths() == []


@pytest.mark.parametrize("flock", [("ENOSYS", "ENOSYS"), ("ENOLCK", "supported")], ids=str)
def test_live_staging_directory_and_scratch_without_lock_are_kept(scratch, flock):
    flags = "--writer=HostWriter", "--output=out"
    driver = start_blocked_job("a", flock[0], "write", *flags)
    live_paths = os.listdir(scratch), find_staging_paths()
    run_job("a", flock[1], *flags)
    assert (os.listdir(scratch), find_staging_paths()) == live_paths
    resume_job(driver)


@pytest.mark.parametrize("output", ["out", "out/"])
@pytest.mark.parametrize("host", ["a", "b"])
def test_staging_directory_of_crashed_host_is_removed(host, output):
    flags = "--writer=HostWriter", f"--output={output}", "--overwrite", "--scratch=."
    kill_process_tree(start_blocked_job("a", "supported", "write", *flags))
    (staging_path,) = find_staging_paths()
    if host == "b":  # only the age of the staging directory can show that it is stale
        expired_time = time.time() - 8 * 24 * 3600
        for path in [*staging_path.rglob("*"), staging_path]:
            os.utime(path, (expired_time, expired_time))
    run_job(host, "supported", *flags)
    assert find_staging_paths() == []
