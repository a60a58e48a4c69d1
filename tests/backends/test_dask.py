"""Dask-specific behaviour. The behaviour suite runs on Dask too."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mincepie
from mincepie import Items, JobError, UsageError
from tests import dask_cluster
from tests.support import launch, require, run_command, wait_until

distributed = pytest.importorskip("distributed")

SCRIPT = """
import dataclasses
from absl import flags
from mincepie import launcher, mapreducer
import helper

flags.DEFINE_integer("weight", 1, "")
FLAGS = flags.FLAGS

@dataclasses.dataclass(frozen=True)
class Word:
    text: str

@mapreducer.REGISTER_DEFAULT_MAPPER
class Words(mapreducer.BasicMapper):
    reader = "FileReader"
    def map(self, key, line):
        return [(word, (Word(word), FLAGS.weight)) for word in helper.split(line)]

@mapreducer.REGISTER_DEFAULT_REDUCER
class Total(mapreducer.BasicReducer):
    def reduce(self, word, values):
        return sum(weight for key, weight in values if key == Word(word))

launcher.launch()
"""
MRJOB = """
from mrjob.job import MRJob
class Job(MRJob):
    FILES = ["unit"]
    def mapper(self, _, line):
        return [(word, int(open("unit").read())) for word in line.split()]
    def reducer(self, word, counts):
        yield word, sum(counts)
Job.run()
"""


@pytest.fixture(scope="module")
def idle_cluster():
    with dask_cluster.start_cluster([1, 1]) as started:
        yield started


@pytest.fixture
def cluster(idle_cluster):
    from mincepie.backends.dask.cluster import close_idle_clusters

    yield idle_cluster
    close_idle_clusters()


def kill_dask_worker_once(marker):
    """Called by a mapper or reducer, whose grandparent is the Dask worker."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return
    status = Path(f"/proc/{os.getppid()}/stat").read_text()
    os.kill(int(status.rpartition(")")[2].split()[1]), signal.SIGKILL)
    time.sleep(60)


class WorkerKillingMapper(mincepie.mapreducer.BasicMapper):
    def map(self, _, n):
        time.sleep(0.002)
        if n == 700:
            kill_dask_worker_once("map")
        self.count("records")
        yield n % 100, n


def reduce_and_kill_worker(key, values):
    time.sleep(0.005)
    if key in (20, 40, 59):
        kill_dask_worker_once(f"reduce-{key}")
    return list(values)


def test_result_survives_worker_kills_in_map_in_reduce_and_before_read():
    expected = {key: list(range(key, 1000, 100)) for key in range(100)}
    with dask_cluster.start_cluster([1] * 5) as cluster:
        options = {"address": cluster.address, "scratch": cluster.scratch}
        result = mincepie.run(
            WorkerKillingMapper, reduce_and_kill_worker, Items(range(1000)), **options
        )
        (survivor,) = (worker for worker in cluster.workers if worker.poll() is None)
        survivor.kill()
        assert (dict(result), result.counters) == (expected, {"records": 1000})
        cluster.add_worker()  # which finds none of the Result's blocks on the cluster
        assert dict(mincepie.run(None, None, result, **options)) == expected


def wait_for_second_process(_, n):
    """Be slow until two processes have run this mapper."""
    Path(f"seen-{os.getpid()}").touch()
    if len(list(Path().glob("seen-*"))) < 2:
        time.sleep(0.2)
    return [(os.getpid(), 1)]


def test_job_waits_for_workers_uses_new_workers_and_fails_on_scheduler_loss(caplog):
    with ThreadPoolExecutor() as pool, dask_cluster.start_cluster([]) as cluster:
        address = cluster.address
        job = pool.submit(
            mincepie.run, wait_for_second_process, "SumReducer", Items(range(500)), address=address
        )
        assert wait_until(lambda: "waiting for a worker" in caplog.text)
        cluster.add_worker()
        assert wait_until(lambda: list(Path().glob("seen-*")))
        cluster.add_worker()
        assert (len(job.result(200)), sum(job.result().values())) == (2, 500)
        job = pool.submit(mincepie.run, sleep_forever, None, Items([1]), address=address)
        assert wait_until(Path("asleep").exists)
        cluster.scheduler.kill()
        with pytest.raises(JobError, match=r"scheduler at .* was lost"):
            job.result(100)


def sleep_forever(_, n):
    Path("asleep").touch()
    time.sleep(600)


def test_script_modules_flags_and_stdin_reach_workers_without_shared_disk(cluster):
    require(dask_cluster.can_hide_directories(), "mount namespaces")
    files = {"count.py": SCRIPT, "helper.py": "split = lambda line: line.split()", "unit": "3"}
    for name, text in (files | {"job.py": MRJOB}).items():
        (cluster.private / name).write_text(text)
    flags = "--launch=dask", f"--address={cluster.address}", f"--scratch={cluster.scratch}"
    options = {"input": "a b\nb\n", "cwd": cluster.private}
    completed = run_command(sys.executable, "count.py", "--weight=5", *flags, **options)
    assert completed.stdout == "a\t5\nb\t10\n"
    assert launch("--mrjob=job.py", *flags, **options).stdout == '"a"\t3\n"b"\t6\n'
    assert wait_until(lambda: not any(worker.children() for worker in cluster.workers), 5)
    assert not cluster.list_leftovers()
    completed = launch("--mapper=WordCountMapper", "unit", *flags, cwd=cluster.private, status=1)
    assert "cannot read unit" in completed.stderr


def test_stale_module_on_worker_is_not_imported(cluster):
    require(dask_cluster.can_hide_directories(), "mount namespaces")
    driver_files = {
        "same.py": "",
        "rate.py": "N = 2",
        "kit/__init__.py": "",
        "kit/unit.py": "N = 3",
    }
    worker_files = driver_files | {"rate.py": "N = 5", "kit/unit.py": "N = 7"}
    driver_files["kit/new.py"] = "N = 10"
    driver_files["stale.py"] = (
        "import os, sys, mincepie, same, rate, kit.unit, kit.new\n"
        "def mapper(*_):\n"
        "    yield os.path.isfile(same.__file__), rate.N * kit.unit.N * kit.new.N\n"
        "print(dict(mincepie.run(mapper, None, {0: 0}, address=sys.argv[1])))\n"
    )
    views = [(f"/proc/{worker.pid}/root", worker_files) for worker in cluster.workers]
    for root, files in [("", driver_files), *views]:
        for name, text in files.items():
            path = Path(f"{root}{cluster.private}", name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
    completed = run_command(sys.executable, "stale.py", cluster.address, cwd=cluster.private)
    assert completed.stdout == "{True: 60}\n"


def test_user_client_stays_open_and_result_outlives_it(cluster):
    with distributed.Client(cluster.address, set_as_default=False) as client:
        large = mincepie.run(
            lambda _, n: [(n, bytes([n]) * (9 << 20))],
            "FirstElementReducer",
            Items(range(2)),
            address=client,
            scratch=cluster.scratch,
        )
        assert client.submit(abs, -1).result() == 1
    assert dict(large) == {n: bytes([n]) * (9 << 20) for n in range(2)}
    assert wait_until(lambda: not any(worker.children() for worker in cluster.workers), 5)


def test_killed_driver_leaks_nothing_on_cluster(cluster):
    flags = f"--address={cluster.address}", f"--scratch={cluster.scratch}"
    Path("in").write_text("a\n")
    argv = [sys.executable, "-m", "mincepie", "--map_command=touch asleep; sleep 600", "in"]
    with subprocess.Popen([*argv, *flags]) as driver:
        started = wait_until(Path("asleep").exists)
        driver.kill()
    assert started
    assert wait_until(lambda: not any(worker.children() for worker in cluster.workers), 10)
    assert [path for path in cluster.list_leftovers() if "@" in path.name] == []


def test_blocks_transfer_over_dask_tls(monkeypatch):
    security = distributed.Security.temporary()
    Path("cert").write_text(security.tls_client_cert)
    Path("key").write_text(security.tls_client_key)
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": os.path.abspath("cert")}
    for role in "SCHEDULER", "WORKER", "CLIENT":
        settings |= {
            f"TLS__{role}__{kind.upper()}": os.path.abspath(kind) for kind in ("cert", "key")
        }
    for name, value in settings.items():
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__{name}", value)
    Path("in").write_text("a b\n" * 1000)
    with dask_cluster.start_cluster([], "--protocol=tls") as cluster:
        cluster.add_worker()
        cluster.add_worker()
        assert cluster.address.startswith("tls://")
        flags = f"--address={cluster.address}", f"--scratch={cluster.scratch}", "--limit=1"
        completed = launch("--reader=FileReader", "--reducer=CountReducer", "in", *flags)
    assert completed.stdout == "in:0\t1\n"


def test_missing_scheduler_is_reported_and_never_started(monkeypatch):
    with pytest.raises(UsageError, match="needs --address"):
        mincepie.run(None, None, {1: 1}, launch="dask")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.2s")
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        completed = launch(
            "--launch=dask", f"--address={address}", "--map_command=cat", input="", status=1
        )
    assert f"cannot connect to a Dask scheduler at {address}" in completed.stderr
    assert "Traceback" not in completed.stderr


@pytest.mark.parametrize(("address", "warnings"), [("127.0.0.1:1", 1), ("127.0.0.1", 0)])
def test_address_without_scheme_warns_that_dask_is_unused(address, warnings, caplog):
    assert dict(mincepie.run(None, None, {1: 2}, address=address)) == {1: 2}
    assert caplog.text.count("not using Dask") == warnings


def test_driver_lists_every_worker():
    """`Client.scheduler_info` stops at 5 workers, and only newer Dask accepts n_workers=."""
    from mincepie.backends.dask.cluster import close_idle_clusters, open_cluster

    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(
        n_workers=7, threads_per_worker=1, dashboard_address="127.0.0.1:0", **options
    ) as local_cluster:
        try:
            with open_cluster(local_cluster.scheduler_address) as connection:
                assert connection.thread_count == 7
        finally:
            close_idle_clusters()
