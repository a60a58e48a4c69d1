"""Local workers: start-up, inherited state, and clean-up of processes and scratch directories."""

import multiprocessing
import os
import resource
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import threadpoolctl

import mincepie
from mincepie import Items, JobError, mapreducer
from tests import scripts
from tests.behaviour import jobs
from tests.support import run_command, wait_until


@pytest.fixture(params=["fork", "spawn"])
def start_method(request, monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", request.param)


def list_scratch_directories(parent):
    return list(Path(parent).glob("mincepie-*"))


def sleep_one_second(key, value):
    start_time = time.monotonic()
    time.sleep(1)
    yield os.getpid(), start_time


def test_slow_records_of_small_file_are_distributed_evenly():
    Path("in.txt").write_text("call\n" * 8)
    result = mincepie.run(
        sleep_one_second, "IdentityReducer", "in.txt", reader="FileReader", num_clients=4
    )
    assert list(map(len, result.values())) == [2, 2, 2, 2]


class WorkerIndexMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        jobs.append_line("workers", f"{self.worker_index} {os.getpid()}")
        if self.worker_index == 1 and jobs.is_first_call("died"):
            os._exit(1)
        wait_until(lambda: len(set(Path("workers").read_text().splitlines())) == 3)


def test_replacement_worker_keeps_worker_index():
    mincepie.run(WorkerIndexMapper, None, Items(range(4)), num_clients=2)
    assert sorted(line[0] for line in set(Path("workers").read_text().splitlines())) == list("011")


@pytest.mark.parametrize("launch", ["inline", "fork", "spawn"])
def test_stdout_of_user_code_and_child_processes_goes_to_stderr(monkeypatch, launch):
    body = """
        child = multiprocessing.Process(target=print, args=["from a child"])
        child.start()
        child.join()
        print("from map")
        os.system("echo from a shell")
        yield key, child.exitcode
    """
    program = scripts.write_mapper_script(body, "import multiprocessing")
    monkeypatch.setenv("MINCEPIE_START_METHOD", launch.replace("inline", "fork"))
    completed = run_command(
        *program, 1, "--loglevel=30", *["--launch=inline"] * (launch == "inline")
    )
    assert (completed.stdout, completed.stderr) == (
        "0\t0\n",
        "from a child\nfrom map\nfrom a shell\n",
    )


def map_with_pool(key, value):
    with multiprocessing.Pool(2) as pool:
        yield key, pool.map(abs, [-1, -2])


def test_mapper_can_use_multiprocessing_pool(start_method):
    assert dict(mincepie.run(map_with_pool, None, Items([0]))) == {0: [1, 2]}


def get_blas_thread_counts(key, value):
    np.ones((2, 2)) @ np.ones((2, 2))
    return [(pool["filepath"], pool["num_threads"]) for pool in threadpoolctl.threadpool_info()]


def test_blas_thread_count_is_limited_per_worker(start_method, monkeypatch):
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)
    core_count = len(os.sched_getaffinity(0))
    assert set(
        mincepie.run(get_blas_thread_counts, None, Items([0]), num_clients=core_count).values()
    ) == {1}


def test_explicit_omp_num_threads_is_preserved(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    result = mincepie.run(lambda *_: [(0, os.environ["OMP_NUM_THREADS"])], None, Items([0]))
    assert result[0] == "3"


def test_workers_receive_script_classes_and_current_globals(start_method):
    program = """
        import collections, dataclasses, enum
        Pair = collections.namedtuple("Pair", "a b")
        Side = enum.Enum("Side", "LEFT RIGHT")

        @dataclasses.dataclass(frozen=True)
        class Box:
            n: int

        def box(key, pair):
            yield (Box(pair.a % 2), Side.LEFT), Pair(pair.b * factor, Box(0))

        for factor in (1, 10):
            result = mincepie.run(box, "MaxReducer", Items([Pair(n, n) for n in range(4)]))
            assert result[Box(1), Side.LEFT] == Pair(3 * factor, Box(0))
            print(*(type(value) is Pair for value in result.values()))
    """
    assert scripts.run_script(program).stdout == "True True\n" * 2


def test_local_class_instance_error_names_record():
    class Local: ...

    with pytest.raises(JobError, match=r"record 0: .*local object"):
        mincepie.run(lambda *_: [(0, Local())], None, Items([0]))


@pytest.mark.parametrize("statement", ["sys.exit(0)", "next(iter(()))"])
def test_exit_in_map_gives_status_1(statement):
    assert "record 0" in run_command(*scripts.write_mapper_script(statement), 1, status=1).stderr


def start_driver(*flags):
    """Start a driver whose two workers sleep; return it and its descendants."""
    arguments = [
        *scripts.write_mapper_script("os.system('sleep 600')"),
        "4",
        "--num_clients=2",
        *flags,
    ]
    driver = psutil.Popen(arguments, stderr=subprocess.PIPE, text=True)
    assert wait_until(lambda: [child.name() for child in driver.children(True)].count("sleep") == 2)
    return driver, driver.children(recursive=True)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("signal_name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)]
)
def test_signal_terminates_descendants_and_preserves_output(
    start_method, scratch, signal_name, status
):
    Path("out.tsv").write_text("earlier")
    driver, descendants = start_driver("--output=out.tsv")
    driver.send_signal(getattr(signal, signal_name))
    assert wait_until(
        lambda: all(map(has_exited, descendants)) and not list_scratch_directories(scratch), 5
    )
    stderr = driver.communicate()[1]
    assert driver.returncode == status
    assert stderr == ("" if status < 0 else f"mincepie: stopped by {signal_name}\n")
    assert Path("out.tsv").read_text() == "earlier"


def test_scratch_is_private_no_port_is_open_and_next_run_removes_stale_scratch(scratch):
    driver, descendants = start_driver()
    (directory,) = list_scratch_directories(scratch)
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert not any(process.net_connections("inet") for process in (driver, *descendants))
    mincepie.run(jobs.emit_twice, None, Items([0]))
    assert directory.exists()
    for stop_process in (psutil.Process.suspend, psutil.Process.kill):  # simulates a power failure
        for process in (driver, *descendants):
            stop_process(process)
    driver.communicate()
    assert wait_until(lambda: all(map(has_exited, descendants)))
    assert directory.exists()
    mincepie.run(jobs.emit_twice, None, Items([0]))
    assert not directory.exists()


def test_scratch_is_removed_when_result_is_unreferenced(tmp_path):
    result = mincepie.run(jobs.emit_twice, "SumReducer", Items([0]), scratch=tmp_path)
    assert len(list_scratch_directories(tmp_path)) == 1
    items = iter(result.items())
    del result
    assert list(items) == [(0, 3)]
    del items
    assert list_scratch_directories(tmp_path) == []


LARGE_OUTPUT_BODY = """
print("called", key)
yield key, "x" * 50_000
"""


def test_full_disk_reports_error_and_preserves_completed_tasks():
    namespace = ["unshare", "--map-root-user", "--mount"]
    probe = subprocess.run(["sh", "-c", " ".join([*namespace, "true"])], capture_output=True)
    if probe.returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    job_command = " ".join(
        [
            *scripts.write_mapper_script(LARGE_OUTPUT_BODY),
            "40 --num_clients=1 --checkpoint=disk/saved",
        ]
    )
    shell_script = f"""
        mkdir disk && mount -t tmpfs -o size=1M small disk || exit
        {job_command} --output=out.tsv 2>first; echo $?; ls out.tsv
        mount -o remount,size=20M disk
        {job_command} --output=out.tsv 2>second; echo $?
        mount -o remount,size=3M disk; echo earlier >disk/out.tsv
        {job_command} --output=disk/out.tsv 2>third; echo $?; cat disk/out.tsv; ls -A disk
    """
    assert (
        run_command(*namespace, "sh", "-c", shell_script).stdout
        == "1\n0\n1\nearlier\nout.tsv\nsaved\n"
    )
    first, second, third = (Path(name).read_text() for name in ("first", "second", "third"))
    for stderr in (first, third):
        assert "No space left on device" in stderr
        assert "Traceback" not in stderr
    assert "called 0\n" in first
    assert "called 0\n" not in second
    assert "called" not in third
    assert Path("out.tsv").read_text() == "".join(f"{n}\t{'x' * 50_000}\n" for n in range(40))


def test_scratch_write_error_suggests_scratch_flag():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    completed = run_command(
        *scripts.write_mapper_script(LARGE_OUTPUT_BODY), 40, status=1, preexec_fn=limit_file_size
    )
    assert "File too large; free disk space, or point --scratch" in completed.stderr


def test_failure_reaches_driver_when_tblib_pickles_exception_causes():
    script = """
import threading, tblib.pickling_support, mincepie
tblib.pickling_support.install()  # as importing Dask does
def fail(key, value):
    raise ValueError(threading.Lock())
mincepie.run(fail, None, {1: 1})
"""
    assert "map failed at record 1" in run_command(sys.executable, "-c", script, status=1).stderr
