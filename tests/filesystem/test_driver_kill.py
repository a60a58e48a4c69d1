"""SIGKILL to the driver at each stage of a job leaves no scratch or staging directory."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import mincepie
from mincepie.filesystem import cleanup
from mincepie.filesystem.scratch_directory import ScratchDirectory
from tests import scripts
from tests.support import run_command, wait_until

SECOND_RENAME = r"/new', '[^']*/out'"
KILL_FUNCTIONS = """
    import re
    DRIVER_PID = os.getpid()
    def kill_driver():
        os.kill(DRIVER_PID, signal.SIGKILL)
        time.sleep(600)
    def kill_driver_before(event, pattern):
        '''Kill the driver at the first audit `event` whose arguments match `pattern`.'''
        def hook(name, arguments):
            if name == event and os.getpid() == DRIVER_PID and re.search(pattern, str(arguments)):
                kill_driver()
        sys.addaudithook(hook)
"""


def run_until_killed(program, *flags, body="yield 1, 2", **options):
    arguments = scripts.write_mapper_script(body, KILL_FUNCTIONS, program)
    run_command(*arguments, *flags, status=-signal.SIGKILL, **options)


def assert_no_temporary_paths(scratch):
    def find_temporary_paths():
        names = [*os.listdir(scratch), *os.listdir()]
        return [name for name in names if "mincepie-" in name]

    assert wait_until(lambda: not find_temporary_paths(), 20), find_temporary_paths()


@pytest.mark.parametrize(
    "program",
    [
        pytest.param("kill_driver_before('open', '/lock'); launcher.launch()", id="start"),
        pytest.param(
            "kill_driver_before('os.scandir', 'input_directory')\n"
            "mincepie.run(None, None, 'input_directory', reader='FileReader')",
            id="list",
        ),
        pytest.param(
            "mincepie.run(None, None, Items(n if n < 9 else kill_driver() for n in range(10)))",
            id="spool",
        ),
        pytest.param(
            "mincepie.run(lambda *_: kill_driver(), None, Items([0]), launch='inline')", id="inline"
        ),
        pytest.param(
            "results = [mincepie.run(Mapper, None, '1', launch='inline') for _ in range(4)]\n"
            "del results[1]; kill_driver()",
            id="results",
        ),
        pytest.param("kill_driver_before('os.rmdir', 'mincepie-'); launcher.launch()", id="exit"),
        pytest.param(
            "import fsspec.implementations.memory as memory\n"
            "memory.MemoryFileSystem.put_file = lambda *_: kill_driver()\n"
            "mincepie.run(Mapper, None, '1', output='memory:///out.tsv')",
            id="upload",
        ),
    ],
)
def test_kill_removes_scratch(scratch, program):
    Path("input_directory").mkdir()
    run_until_killed(program, "1")
    assert_no_temporary_paths(scratch)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_kill_removes_scratch_while_worker_creates_files(scratch, monkeypatch, start_method):
    monkeypatch.setenv("MINCEPIE_START_METHOD", start_method)
    body = """
        import glob, itertools
        (directory,) = glob.glob(os.environ["TMPDIR"] + "/mincepie-*")
        os.kill(DRIVER_PID, signal.SIGKILL)
        for index in itertools.count():
            open(f"{directory}/{index}", "x").close()
    """
    run_until_killed("launcher.launch()", "1", body=body)
    assert_no_temporary_paths(scratch)


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("--output", "out.tsv"),
        ("--output", " a=b\n'\"$(touch injected)\\*.tsv"),
        ("--output", "\U0001f600" * 62 + ".tsv"),
        ("--output", os.fsdecode(b"\xff.tsv")),
        ("--report", "report.html"),
    ],
    ids=["file", "shell syntax", "long name", "not UTF-8", "report"],
)
def test_kill_removes_staged_file(scratch, flag, name):
    program = "kill_driver_before('os.rename', '.mincepie-'); launcher.launch()"
    run_until_killed(program, "1", f"{flag}={name}")
    assert_no_temporary_paths(scratch)
    assert os.listdir() == ["job.py"]


@pytest.mark.parametrize(
    ("event", "pattern", "expected"),
    [
        ("open", "_SUCCESS", "a\t1\n"),
        ("os.rename", "/out', '", "a\t1\n"),
        ("os.rename", SECOND_RENAME, "a\t1\n"),
        ("os.remove", "_SUCCESS", "1\t2\n"),
    ],
    ids=["writing", "before renames", "between renames", "after renames"],
)
def test_kill_leaves_one_complete_directory_output(scratch, event, pattern, expected):
    mincepie.run(lambda *_: [("a", 1)], None, mincepie.Items([0]), output="out/")
    program = f"kill_driver_before({event!r}, {pattern!r}); launcher.launch()"
    run_until_killed(program, "1", "--output=out/", "--overwrite")
    assert_no_temporary_paths(scratch)
    contents = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert contents == {"_SUCCESS": "", "part-r-00000": expected}


def test_next_run_restores_directory_output_if_no_cleanup_process_did():
    mincepie.run(lambda *_: [("a", 1)], None, mincepie.Items([0]), output="out/")
    program = f"""
        import {cleanup.__name__} as cleanup
        cleanup.build_python_command = lambda *_: ["true"]
        kill_driver_before("os.rename", {SECOND_RENAME!r})
        launcher.launch()
    """
    run_until_killed(program, "1", "--output=out/", "--overwrite", "--scratch=.")
    assert not os.path.exists("out")
    with pytest.raises(mincepie.JobError, match="--overwrite"):
        mincepie.run(lambda *_: [("b", 2)], None, mincepie.Items([0]), output="out/")
    assert Path("out/part-r-00000").read_text() == "a\t1\n"


def test_kill_of_process_group_removes_scratch(scratch):
    program = "result = mincepie.run(Mapper, None, '1'); os.killpg(0, signal.SIGKILL)"
    run_until_killed(program, start_new_session=True)
    assert_no_temporary_paths(scratch)


def test_forked_child_of_script_does_not_delay_removal(scratch):
    program = """
        result = mincepie.run(Mapper, None, '1')
        if os.fork():
            kill_driver()
        sys.stdin.read()
        os._exit(0)
    """
    arguments = scripts.write_mapper_script("yield 1, 2", KILL_FUNCTIONS, program)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE) as driver:
        assert driver.wait(60) == -signal.SIGKILL
        assert_no_temporary_paths(scratch)


def test_killed_cleanup_process_is_replaced(scratch):
    program = """
        import psutil
        first = mincepie.run(Mapper, None, '1', launch='inline')
        (child,) = psutil.Process().children()
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        second = mincepie.run(Mapper, None, '1', launch='inline')
        kill_driver()
    """
    run_until_killed(program)
    assert_no_temporary_paths(scratch)


def test_one_isolated_cleanup_process_lasts_as_long_as_directories():
    earlier = set(psutil.Process().children())
    with open("inheritable", "w") as file:  # as MPI's descriptors are
        os.set_inheritable(file.fileno(), True)
        first, second = ScratchDirectory(None), ScratchDirectory(None)
    (child,) = set(psutil.Process().children()) - earlier
    assert child.cmdline()[0] == "/bin/sh" and os.getsid(child.pid) == child.pid
    if psutil.LINUX:
        assert wait_until(lambda: child.num_fds() == 3)
        assert {os.readlink(f"/proc/{child.pid}/fd/{number}") for number in (1, 2)} == {os.devnull}
    first.remove()
    assert child.is_running() and os.path.isdir(second.path)
    second.remove()
    assert not child.is_running()


def test_unregistered_path_is_kept(scratch):
    program = f"""
        from {cleanup.__name__} import register_path, unregister_path
        result = mincepie.run(Mapper, None, '1')
        unregister_path(register_path(os.unlink, os.path.abspath("job.py")))
        kill_driver()
    """
    run_until_killed(program)
    assert_no_temporary_paths(scratch)
    assert os.listdir() == ["job.py"]
