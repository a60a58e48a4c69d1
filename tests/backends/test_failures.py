"""After any failure under MPI, every rank exits promptly and the exit status is non-zero.

The `scratch` fixture checks that no process and no directory is left.
"""

import signal
import sys
from itertools import product
from pathlib import Path

import psutil
import pytest

from tests import chaos, chaos_job
from tests.backends import hosts
from tests.backends.conftest import find_rank_processes, with_each_mpi, write_script
from tests.support import ROOT, run_command, wait_until

FAULTY_SCRIPT = """
    def inject_fault(phase):
        if phase == sys.argv[1]:
            raise ValueError(f"trouble in {phase}")
    inject_fault(f"import-{RANK}")
    inject_fault("import")
    @mapreducer.REGISTER_DEFAULT_READER
    class Reader(mapreducer.BasicReader):
        def read(self, input):
            return inject_fault("reader") or enumerate(range(9))
    @mapreducer.REGISTER_DEFAULT_MAPPER
    class Mapper(mapreducer.BasicMapper):
        def setUp(self):
            inject_fault("setUp")
        def map(self, key, value):
            inject_fault("map")
    @mapreducer.REGISTER_DEFAULT_WRITER
    class Writer(mapreducer.BasicWriter):
        def write(self, result):
            inject_fault("writer")
    launcher.launch(["job", "--input=x"])
    inject_fault("later")
"""
EARLY_PHASES, LATE_PHASES = (
    ["import", "import-0", "import-2"],
    ["reader", "setUp", "writer", "later"],
)


@pytest.mark.parametrize(
    ("mpirun", "phase"),
    [
        *product([hosts.build_mpich_command, hosts.build_open_mpi_command], [*EARLY_PHASES, "map"]),
        *product([hosts.build_mpich_command], LATE_PHASES),
    ],
    indirect=["mpirun"],
)
def test_exception_ends_every_rank_with_one_traceback(mpirun, phase):
    completed = mpirun(3, write_script(FAULTY_SCRIPT), phase, status=1, timeout=60)
    assert completed.stderr.count("Traceback") == 1
    assert f"ValueError: trouble in {phase}" in completed.stderr


@with_each_mpi
def test_usage_error_is_printed_once(mpirun):
    completed = mpirun(3, ROOT / "launch.py", "--mapper=Nobody", "x", status=2)
    assert completed.stderr.count("no mapper is named") == 1


@with_each_mpi
def test_rank_exit_before_mpi_init_fails_job(mpirun):
    job = write_script("""
        if RANK == 1:
            os._exit(3)
        mincepie.run("IdentityMapper", None, {})
    """)
    assert mpirun(2, job, status=None, timeout=60).returncode != 0


@with_each_mpi
def test_script_exit_status_is_job_exit_status(mpirun):
    mpirun(3, write_script("mincepie.run('IdentityMapper', None, {1: 2}); sys.exit(7)"), status=7)


def test_mismatched_launcher_and_library_are_rejected(host):
    # Open MPI's launcher variable, which MPICH ignores.
    argv = ("env", "OMPI_COMM_WORLD_SIZE=4", sys.executable, ROOT / "launch.py")
    completed = run_command(
        *(host.prefix if host else ()), *argv, "--mapper=WordCountMapper", "x", status=2
    )
    assert "4 ranks were started, but MPICH sees 1" in completed.stderr


def test_missing_mpi_library_error_suggests_install():
    argv = ("env", "MPI4PY_LIBMPI=/nowhere/libmpi.so", sys.executable, ROOT / "launch.py")
    completed = run_command(*argv, "--mapper=WordCountMapper", "--launch=mpi", "x", status=2)
    assert "pip install mpich" in completed.stderr
    assert "Traceback" not in completed.stderr


BLOCKING_SCRIPT = """
    @mapreducer.REGISTER_DEFAULT_MAPPER
    class Slow(mapreducer.BasicMapper):
        reader, calls = "IterateReader", 0
        def map(self, key, value):
            self.calls += 1
            with open("calls", "a") as calls:
                print(value, file=calls)
            while self.calls > 3 and not os.path.exists("go"):
                open(f"stuck-{self.worker_index}", "w").close()
                time.sleep(0.05)
            if not os.path.exists("go"):
                time.sleep(0.05)
            self.count("records")
            yield value % 2, value
    print(launcher.launch().counters)
"""
EXPECTED_SUMS = "0\t249500\n1\t250000\n"


def start_blocked_job(mpirun, *flags):
    """Start a job on 3 ranks, and wait until every worker blocks after its first records."""
    Path("out.tsv").write_text("earlier")
    argv = (
        write_script(BLOCKING_SCRIPT),
        "--reducer=SumReducer",
        "--input=1000",
        "--output=out.tsv",
        *flags,
    )
    running = mpirun.start(3, *argv)
    assert wait_until(lambda: len(list(Path().glob("stuck-*"))) == 3)
    return running, argv


@with_each_mpi
@pytest.mark.parametrize(("target_rank", "rank_count"), [(0, 2), (2, 4)])
def test_killed_rank_fails_job_which_resumes_with_other_rank_count(mpirun, target_rank, rank_count):
    running, argv = start_blocked_job(mpirun, "--checkpoint=saved")
    find_rank_processes(running)[target_rank].kill()
    assert running.wait(30) != 0
    assert Path("out.tsv").read_text() == "earlier"
    Path("go").touch()
    Path("calls").unlink()
    assert mpirun(rank_count, *argv).stdout == "{'records': 1000}\n"
    assert Path("out.tsv").read_text() == EXPECTED_SUMS
    assert 991 <= len(Path("calls").read_text().split()) < 1000


@with_each_mpi
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_to_launcher_leaks_no_process(mpirun, signal_number):
    running, _ = start_blocked_job(mpirun)
    descendants = psutil.Process(running.pid).children(recursive=True)
    running.send_signal(signal_number)
    assert running.wait(30) != 0
    assert wait_until(lambda: not any(map(is_alive, descendants)), 10)
    assert Path("out.tsv").read_text() == "earlier"


def find_fork_server(rank):
    (fork_server,) = [child for child in rank.children() if child.cmdline()[0] != "/bin/sh"]
    return fork_server


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("target_rank", [0, 1])
def test_signal_to_one_rank_ends_all_ranks(mpirun, target_rank):
    running, _ = start_blocked_job(mpirun)
    find_rank_processes(running)[target_rank].terminate()
    assert running.wait(30) == 128 + signal.SIGTERM


@pytest.mark.parametrize("target_rank", [0, 1])
def test_killed_fork_server_fails_job(mpirun, target_rank):
    running, _ = start_blocked_job(mpirun)
    fork_server = find_fork_server(find_rank_processes(running)[target_rank])
    fork_server.kill()
    assert running.wait(30) == 1
    assert "the process that starts workers" in running.stderr.read()


@with_each_mpi
def test_tasks_of_killed_workers_are_retried(mpirun):
    running, _ = start_blocked_job(mpirun)
    for rank in find_rank_processes(running).values():
        find_fork_server(rank).children()[0].kill()
    Path("go").touch()
    assert running.communicate(timeout=60)[0] == "{'records': 1000}\n"
    assert (running.returncode, Path("out.tsv").read_text()) == (0, EXPECTED_SUMS)


@pytest.mark.parametrize("seed", range(chaos.ROUND_COUNT))
def test_job_survives_random_faults(mpirun, seed, tmp_path):
    def build_argv(rng):
        return list(map(str, [*mpirun.build_argv(rng.randint(1, 3)), chaos_job.__file__]))

    chaos.run_round(seed, tmp_path, build_argv)


def test_dask_address_is_rejected_on_multiple_ranks(mpirun):
    flags = "--mapper=WordCountMapper", "--address=tcp://127.0.0.1:1", "x"
    completed = mpirun(2, ROOT / "launch.py", *flags, status=2)
    assert completed.stderr.count("each of the 2 ranks would run the whole job") == 1
