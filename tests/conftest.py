"""Every test runs in its own directory, and must leak no process and no scratch file."""

import gc
import logging
import os
import shutil
import signal
import tempfile
from contextlib import suppress

import psutil
import pytest

from mincepie.backends import local
from tests.slow_tests import is_slow
from tests.support import ROOT, wait_until

# A shell's background job ignores SIGINT, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before -m and -k deselect tests
def pytest_collection_modifyitems(items):
    for item in items:
        if is_slow(item.nodeid):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    """Undo the process-wide logging configuration of launch() and loglevel=."""
    log = logging.getLogger("mincepie")
    monkeypatch.setattr(log, "handlers", list(log.handlers))
    monkeypatch.setattr(log, "propagate", log.propagate)
    levels = {logger: logger.level for logger in (log, logging.root)}
    yield
    for logger, level in levels.items():
        logger.setLevel(level)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, caplog):
    """The temporary directory of this test and of its subprocesses."""
    directory = tempfile.mkdtemp(prefix="test-")  # short, since sockets have their paths in it
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", directory)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", directory)
    existing_processes = set(psutil.Process().children(recursive=True))

    def list_new_processes():
        return {
            *psutil.Process().children(recursive=True),
            *find_processes_by_tmpdir(directory),
        } - existing_processes

    def list_scratch_files():
        return [name for name in os.listdir(directory) if name.startswith("mincepie-")]

    yield directory
    local.close_idle_supervisors()
    if list_scratch_files() or set(psutil.Process().children()) - existing_processes:
        caplog.get_records("call").clear()  # a logged exception references the job's frames
        gc.collect()  # a Result keeps its scratch and cleanup process until it is unreachable
    wait_until(lambda: not list_new_processes() and not list_scratch_files(), 5)
    leaked_processes, leaked_files = list_new_processes(), list_scratch_files()
    for process in leaked_processes:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(directory)
    assert (leaked_processes, leaked_files) == (set(), [])


def find_processes_by_tmpdir(directory):
    """Yield the processes whose TMPDIR is `directory`, including orphans."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == directory:
                yield process
