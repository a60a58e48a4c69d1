"""Successful jobs under MPI."""

import random
import sys
import time
from pathlib import Path

import pytest

from tests.backends.conftest import find_rank_processes, with_each_mpi, write_script
from tests.support import ROOT, launch, run_command, wait_until

WORD_COUNT_FLAGS = ("--mapper=WordCountMapper", "--reducer=SumReducer")
SUITE_ARGUMENTS = (
    "-m",
    "pytest",
    "-q",
    "-pno:cacheprovider",
    "--basetemp=suite",
    ROOT / "tests/behaviour",
)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("rank_count", [1, 2, 5])
def test_behaviour_suite_passes(mpirun, rank_count):
    completed = mpirun(rank_count, *SUITE_ARGUMENTS, timeout=900, status=None)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert completed.stdout.count(" passed") == 1


@with_each_mpi
def test_output_matches_inline_backend(mpirun):
    rng = random.Random(1)
    for name in "abc":
        words = (f"w{int(rng.paretovariate(0.5))}" for _ in range(20_000))
        Path(f"{name}.txt").write_text("\n".join(words))
    job = write_script("""
        @mapreducer.REGISTER_DEFAULT_MAPPER
        class Positions(mapreducer.BasicMapper):
            reader = "FileReader"
            def map(self, position, word):
                yield word, position
                yield len(word), self.rng.random()
        launcher.launch()
    """)
    flags = (job, "--reducer=IdentityReducer", "?.txt")
    expected = run_command(sys.executable, *flags, "--launch=inline").stdout
    assert expected.count(".txt:") == 60_000
    for rank_count in (1, 2, 5):
        assert mpirun(rank_count, *flags).stdout == expected


@with_each_mpi
def test_every_rank_runs_tasks_and_only_rank_0_continues_script(mpirun):
    job = write_script("""
        class Rendezvous(mapreducer.BasicMapper):
            def map(self, key, value):
                open(f"at-{self.worker_index}", "w").close()
                while not all(os.path.exists(f"at-{n}") for n in range(3)):
                    time.sleep(0.01)
                yield os.getppid(), self.worker_index
        try:
            result = mincepie.run(Rendezvous, "FirstElementReducer", Items(range(3)))
            print(sorted(result.values()))
        finally:
            print("finally on", RANK)
    """)
    assert mpirun(3, job).stdout == "[0, 1, 2]\nfinally on 0\n"


def test_later_step_sees_new_globals_directory_and_environment(mpirun):
    job = write_script("""
        def read_state(key, value):
            time.sleep(0.02)
            yield (FACTOR, os.environ["ROUND"], os.path.basename(os.getcwd())), 1
        for FACTOR in (1, 2):
            os.environ["ROUND"] = str(FACTOR)
            os.mkdir(f"in-{FACTOR}-{RANK}")
            if FACTOR == 2:
                os.chdir(f"in-{FACTOR}-{RANK}")
            result = mincepie.run(read_state, "SumReducer", Items(range(9)))
        print(dict(result))
    """)
    assert mpirun(3, job).stdout == "{(2, '2', 'in-2-0'): 9}\n"


@pytest.mark.parametrize("backend", ["mpi", "fork", "spawn"])
def test_step_sees_module_globals_set_by_job(mpirun, backend, monkeypatch):
    Path("config.py").write_text("WEIGHTS = {'a': 0}")
    module = """
        import config, logging
        FACTOR, MISSING = 0, object()
        DEFAULTS = [MISSING]
        def scale(key, value):
            assert DEFAULTS[0] is MISSING
            logging.debug("logged")
            yield "sum", value * FACTOR * config.WEIGHTS["a"]
        @mapreducer.REGISTER_JOB
        class Loop(mapreducer.BasicJob):
            def run(self, input):
                global FACTOR
                FACTOR, config.WEIGHTS["a"] = 2, 10
                return mincepie.run(scale, "SumReducer", Items(range(10)))
    """
    argv = (
        ROOT / "launch.py",
        f"--module={write_script(module)}",
        "--job=Loop",
        "--loglevel=10",
        "x",
    )
    if backend != "mpi":
        monkeypatch.setenv("MINCEPIE_START_METHOD", backend)
    completed = mpirun(2, *argv) if backend == "mpi" else run_command(sys.executable, *argv)
    assert (completed.stdout, completed.stderr.count("logged")) == ("sum\t900\n", 10)


@pytest.mark.parametrize("backend", ["mpi", "local"])
def test_task_carries_function_that_worker_cannot_import(mpirun, backend):
    job = write_script("""
        big = mincepie.run(lambda k, v: [(k, bytes(6 << 20))], None, {1: 2}, launch=sys.argv[1])
        def get_size(number, part):
            return len(part[1]), os.getpid() != DRIVER
        DRIVER = os.getpid()
        from mincepie.engine.observer import JobObserver
        from mincepie.driver.writing import WorkerExecutor
        map_parts = WorkerExecutor(JobObserver()).map_parts
        print(map_parts(big, get_size) + map_parts(big, lambda *part: get_size(*part)))
    """)
    assert mpirun(1, job, backend).stdout == f"{[(6 << 20, True)] * 2}\n"


def test_globals_come_from_rank_0_unless_unpicklable(mpirun):
    job = write_script("""
        import threading
        RANDOM_BYTES, LOCK = os.urandom(8), threading.Lock()
        SETTINGS = {"lock": threading.Lock(), "step": 1}
        def map_direct(key, value):
            with LOCK:
                time.sleep(0.02)
                yield RANDOM_BYTES, 1
        def map_nested(key, value):
            for pair in map_direct(key, value):
                yield pair[0], SETTINGS["step"]
        for mapper in (map_nested, map_direct):
            print(dict(mincepie.run(mapper, "SumReducer", Items(range(9)))) == {RANDOM_BYTES: 9})
        SETTINGS["step"] = 2  # so the other ranks' copies would give a wrong answer
        mincepie.run(map_nested, "SumReducer", Items(range(9)))
    """)
    completed = mpirun(3, job, status=1)
    assert completed.stdout == "True\nTrue\n"
    assert "cannot pickle '_thread.lock'" in completed.stderr


def test_flags_reach_every_rank_and_launch_may_be_called_again(mpirun):
    job = write_script("""
        from absl import flags
        flags.DEFINE_integer("factor", 0, "")
        FLAGS = flags.FLAGS
        @mapreducer.REGISTER_DEFAULT_MAPPER
        class Scale(mapreducer.BasicMapper):
            reader = "IterateReader"
            def map(self, key, value):
                time.sleep(0.02)
                yield "sum", value * FLAGS.factor
        for factor in (2, 3):
            launcher.launch(["job", "--reducer=SumReducer", "--input=10", f"--factor={factor}"])
    """)
    assert mpirun(3, job).stdout == "sum\t90\nsum\t135\n"


def test_result_frees_its_scratch_on_every_rank(mpirun):
    job = write_script("""
        def list_scratch_directories():
            return [name for name in os.listdir(os.environ["TMPDIR"]) if "mincepie-" in name]
        result = mincepie.run(lambda k, v: time.sleep(0.05) or [(k, v)], None, Items(range(9)))
        print(len(list_scratch_directories()), sum(result.values()))
        del result
        while list_scratch_directories():
            time.sleep(0.01)
    """)
    assert mpirun(3, job).stdout == "3 36\n"


def test_threads_subprocesses_and_local_backend_work_under_mpi(mpirun):
    job = write_script("""
        import subprocess
        from concurrent.futures import ThreadPoolExecutor
        CHILD = "import mincepie as m; print(len(m.run('IdentityMapper', None, {1: 2})))"
        def sum_range(count):
            items = Items(range(count))
            return mincepie.run(lambda k, v: [(0, v)], "SumReducer", items, num_clients=3)
        def map_nested(key, value):
            yield key, subprocess.check_output([sys.executable, "-c", CHILD], text=True)
        first = sum_range(10)
        with ThreadPoolExecutor(3) as pool:
            sums = [result[0] for result in pool.map(sum_range, (10, 100, 1000))]
        local_result = mincepie.run(map_nested, None, first, launch="local")
        print(sums, dict(local_result), file=sys.__stdout__)
        mpi_result = mincepie.run(map_nested, None, first)
        print(dict(mpi_result), dict(map_nested(0, 0)), file=sys.__stdout__)
    """)
    completed = mpirun(2, job)
    output = completed.stdout + completed.stderr
    assert "[45, 4950, 499500] {0: '1\\n'}\n{0: '1\\n'} {0: '1\\n'}\n" in output


@with_each_mpi
def test_script_can_use_mpi_directly(mpirun):
    job = write_script("""
        from mpi4py import MPI
        FACTOR = MPI.COMM_WORLD.allreduce(1)
        print(mincepie.run(lambda k, v: [(0, v * FACTOR)], "SumReducer", Items(range(10)))[0])
    """)
    assert mpirun(2, job).stdout == "90\n"


def test_one_rank_needs_no_launcher(host):
    argv = (sys.executable, ROOT / "launch.py", *WORD_COUNT_FLAGS, "--launch=mpi", "-")
    assert run_command(*(host.prefix if host else ()), *argv, input="a a").stdout == "a\t2\n"


@with_each_mpi
def test_stdin_requires_explicit_input_flag(mpirun):
    assert (
        mpirun(2, ROOT / "launch.py", *WORD_COUNT_FLAGS, "--input=-", input="a b a").stdout
        == "a\t2\nb\t1\n"
    )
    completed = mpirun(2, ROOT / "launch.py", *WORD_COUNT_FLAGS, input="a b a", status=2)
    assert completed.stderr.count("--input=-") == 1


def test_version_is_printed_once(mpirun):
    assert mpirun(3, ROOT / "launch.py", "--version").stdout.count("mincepie") == 1


@pytest.mark.parametrize("value", ["server", "client"])
def test_unsupported_launch_value_lists_alternatives(value):
    output = launch(*WORD_COUNT_FLAGS, f"--launch={value}", status=2).stderr
    assert "mpirun" in output
    assert "--launch=dask" in output


@with_each_mpi
def test_idle_ranks_sleep(mpirun):
    job = write_script("""
        def map_slowly(key, value):
            open("asleep", "w").close()
            time.sleep(3)
        mincepie.run(map_slowly, None, Items([0]))
    """)
    running = mpirun.start(3, job)
    assert wait_until(Path("asleep").exists)
    processes = find_rank_processes(running).values()
    before = [sum(rank.cpu_times()[:2]) for rank in processes]
    time.sleep(2)
    used = [
        sum(rank.cpu_times()[:2]) - start_time
        for rank, start_time in zip(processes, before, strict=True)
    ]
    assert len(used) == 3
    assert max(used) < 0.2
    assert running.wait(30) == 0
