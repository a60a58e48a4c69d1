"""A real Dask cluster on loopback. Where the system allows, its workers share no scratch."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.support import ROOT, require, wait_until

_LOOPBACK_FLAGS = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
_MOUNT_SCRIPT = (
    'for directory in $HIDDEN; do mount -t tmpfs none "$directory" || exit; done; exec "$@"'
)
_UNSHARE_PREFIX = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT_SCRIPT, "sh"]


def can_hide_directories():
    if not shutil.which("unshare"):
        return False
    environ = {**os.environ, "HIDDEN": tempfile.gettempdir()}
    return not subprocess.run(
        [*_UNSHARE_PREFIX, "true"], env=environ, capture_output=True
    ).returncode


class Cluster:
    """`scratch` and `private` are directories that look different, and empty, to each worker."""

    def __init__(self, directory):
        self.scratch, self.private = Path(directory, "scratch"), Path(directory, "private")
        self.scratch.mkdir()
        self.private.mkdir()
        self._directory, self._processes, self.workers = directory, [], []
        hidden = f"{self.scratch} {self.private}"
        self._environ = {
            **os.environ,
            "PYTHONPATH": str(ROOT),
            "TMPDIR": directory,
            "HIDDEN": hidden,
        }
        self._environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"  # to save CPU
        self._prefix = _UNSHARE_PREFIX if can_hide_directories() else []

    def start_scheduler(self, *flags):
        scheduler_file = Path(self._directory, "scheduler.json")
        self.scheduler = self._start_process(
            [], "scheduler", "--port=0", f"--scheduler-file={scheduler_file}", *flags
        )
        assert wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"), 60
        )
        self.address = json.loads(scheduler_file.read_text())["address"]

    def add_worker(self, thread_count=1):
        flags = self.address, f"--nthreads={thread_count}", "--no-nanny"
        self.workers.append(self._start_process(self._prefix, "worker", *flags))

    def list_leftovers(self):
        """The remaining scratch directories, and the remaining children of fork servers."""
        alive = [worker for worker in self.workers if worker.poll() is None]
        directories = [
            self.scratch,
            *(Path(f"/proc/{worker.pid}/root{self.scratch}") for worker in alive),
        ]
        fork_servers = [child for worker in alive for child in worker.children()]
        files = [path for directory in directories for path in directory.glob("mincepie-*")]
        processes = []
        for fork_server in fork_servers:
            with suppress(psutil.NoSuchProcess):  # it may exit after it was listed
                processes += fork_server.children()
        return files + processes

    def _start_process(self, prefix, *arguments):
        command = [*prefix, sys.executable, "-m", "dask", *arguments, *_LOOPBACK_FLAGS]
        with open(Path(self._directory, "log"), "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = psutil.Popen(command, env=self._environ, cwd=self._directory, **streams)
        self._processes.append(process)
        return process

    def stop_processes(self):
        for process in self._processes:
            if process.poll() is None:
                fork_servers = process.children()
                process.kill()
                process.wait()
                psutil.wait_procs(fork_servers, 1)
        print(Path(self._directory, "log").read_text()[-20_000:])  # shown if a test has failed


@contextmanager
def start_cluster(thread_counts, *flags):
    """A cluster with a worker for each number in `thread_counts`."""
    require(find_spec("distributed"), "Dask")
    from distributed import Client

    from mincepie.backends.dask.cluster import close_idle_clusters

    with tempfile.TemporaryDirectory(prefix="dask-") as directory:
        cluster = Cluster(directory)
        try:
            cluster.start_scheduler(*flags)
            for thread_count in thread_counts:
                cluster.add_worker(thread_count)
            if thread_counts:
                with Client(cluster.address, set_as_default=False) as client:
                    client.wait_for_workers(len(thread_counts), timeout=60)
            yield cluster
        finally:
            close_idle_clusters()
            cluster.stop_processes()
