"""MPI launchers. They listen on every address, so they run in a network namespace if possible."""

import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from tests.backends import hosts
from tests.support import run_command


class Launcher:
    def __init__(self, argv):
        self._argv = argv
        self.processes = []

    def build_argv(self, rank_count):
        return [*self._argv, "-n", rank_count, sys.executable]

    def __call__(self, rank_count, *arguments, **options):
        """Run Python with `arguments` on `rank_count` ranks."""
        return run_command(*self.build_argv(rank_count), *arguments, **options)

    def start(self, rank_count, *arguments):
        argv = map(str, (*self.build_argv(rank_count), *arguments))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.processes.append(subprocess.Popen(list(argv), stdin=subprocess.DEVNULL, **pipes))
        return self.processes[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with process:
                process.kill()


@pytest.fixture(scope="package")
def host(tmp_path_factory):
    directory = tmp_path_factory.mktemp("host")
    with (
        hosts.Host("localhost", directory)
        if hosts.can_create_namespaces()
        else nullcontext() as test_host
    ):
        yield test_host


@pytest.fixture
def mpirun(request, host, scratch):
    """MPICH's launcher, unless the test is marked with `each_mpi`."""
    build_command = getattr(request, "param", hosts.build_mpich_command)
    with Launcher([*(host.prefix if host else ()), *build_command()]) as launcher:
        yield launcher


with_each_mpi = pytest.mark.parametrize(
    "mpirun", [hosts.build_mpich_command, hosts.build_open_mpi_command], indirect=True
)

_PROLOGUE = """\
import os, signal, sys, time
import mincepie
from mincepie import Items, launcher, mapreducer
RANK = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
"""


def write_script(text, name="job.py"):
    """Write a user's script, preceded by the usual imports and a RANK constant."""
    Path(name).write_text(_PROLOGUE + dedent(text))
    return name


def find_rank_processes(launcher):
    """Return a running launcher's rank processes, keyed by rank."""
    processes_by_rank = {}
    for process in psutil.Process(launcher.pid).children(recursive=True):
        with suppress(psutil.Error):
            environ = process.environ()
            if rank := environ.get("PMI_RANK") or environ.get("OMPI_COMM_WORLD_RANK"):
                processes_by_rank.setdefault(
                    int(rank), process
                )  # a parent comes before its children
    return processes_by_rank
