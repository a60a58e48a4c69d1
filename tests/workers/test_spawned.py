"""With the spawn start method, consecutive steps reuse one fork server."""

import os

import psutil
import pytest

import mincepie
from tests.support import wait_until


def get_process_info(key, value):
    yield "process_info", (os.getppid(), os.getpid(), os.getcwd(), os.environ.get("COLOUR"))


@pytest.fixture
def run_step(monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", "spawn")
    return lambda: mincepie.run(get_process_info, None, {0: 0}, launch="local")["process_info"]


def test_later_step_reuses_fork_server_with_new_worker_and_current_cwd(run_step):
    server_pid, worker_pid, _, _ = run_step()
    os.mkdir("subdirectory")
    os.chdir("subdirectory")
    second_info = run_step()
    assert (second_info[0], second_info[2]) == (server_pid, os.getcwd())
    assert second_info[1] != worker_pid
    assert not psutil.pid_exists(worker_pid)


def test_later_step_has_current_environment(run_step, monkeypatch):
    assert run_step()[3] is None
    monkeypatch.setenv("COLOUR", "red")
    assert run_step()[3] == "red"


def test_fork_server_killed_between_steps_is_replaced(run_step):
    server = psutil.Process(run_step()[0])
    server.kill()
    assert wait_until(lambda: server.status() == psutil.STATUS_ZOMBIE)
    assert run_step()[0] != server.pid
