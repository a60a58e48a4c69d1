"""Start-up of a worker that is not forked from the driver: it fetches its job and input files."""

import importlib
import io
import os
import pickle
import re
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple

from mincepie.core.options import Options
from mincepie.engine.messages import StepConfig, Task
from mincepie.engine.worker_status import WorkerStatus
from mincepie.storage import frame_io, remote_store
from mincepie.storage.block_store import BlockStore
from mincepie.workers import job_serialization, worker_process
from mincepie.workers.fork_server import WorkerEntryPoint

if TYPE_CHECKING:
    from mincepie.workers.log_forwarding import LogConfig


@dataclass(frozen=True)
class StepDescriptor:
    """The description of a step that the driver sends to each host. It contains no user code."""

    bundle_path: (
        str  # the path of the job bundle in the driver's scratch directory; identifies the step
    )
    options: Options
    cwd: str
    environ: dict[str, str | None]  # changes to make; None removes a variable
    log_config: "LogConfig"

    @classmethod
    def from_bundle(
        cls, config: StepConfig, bundle: bytes, environ: dict[str, str | None]
    ) -> "StepDescriptor":
        """Write `bundle` to a file, which workers fetch in bounded chunks like any other."""
        from mincepie.workers.log_forwarding import LogConfig

        path = os.path.join(config.scratch, f"job-{os.urandom(4).hex()}")
        frame_io.write_file(path, [bundle])
        return cls(path, config.options, os.getcwd(), environ, LogConfig.from_current_process())

    @property
    def scratch(self) -> str:
        return os.path.dirname(self.bundle_path)


class SerializedTask(NamedTuple):
    """A pickled task and its stage's directory, which each host replaces with its own mirror."""

    pickled: bytes
    directory: str


def serialize_task(task: Task | None) -> SerializedTask:
    """Pickle a task, with persistent ids for the paths of spooled pipes such as stdin."""
    # The function of map_splits may be defined in the script, which workers cannot import.
    by_value = bool(task and task.stage.function)
    pickled = job_serialization.pickle_task(task, by_value=by_value)
    if b"/input-" in pickled:  # persistent_id costs one call per object
        pickled = job_serialization.pickle_task(task, _match_spool_path, by_value=by_value)
    return SerializedTask(pickled, task.stage.directory if task else "")


def _match_spool_path(value: object) -> str | None:
    if type(value) is not str or not (scratch := remote_store.get_scratch_root(value)):
        return None
    return value if re.fullmatch(r"/input-[\w.]+", value.removeprefix(scratch)) else None


@dataclass(frozen=True)
class WorkerConfig:
    """A worker's configuration, which is the first message that it receives."""

    descriptor: StepDescriptor
    scratch: str  # this host's mirror of the driver's scratch directory
    memory: int
    index: int
    colocated_worker_count: int  # the number of workers that share this process's cores

    def apply_environment(self) -> None:
        for name, value in self.descriptor.environ.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        # If this host lacks the driver's cwd, relative paths must not resolve to unrelated files.
        os.chdir(self.descriptor.cwd if os.path.isdir(self.descriptor.cwd) else self.scratch)
        importlib.invalidate_caches()  # a module may be newer than the fork server

    def load_job(self, store: BlockStore) -> StepConfig:
        config = job_serialization.load_bundle(self._fetch_file(store, self.descriptor.bundle_path))
        return replace(config, scratch=self.scratch, memory=self.memory)

    def load_task(self, message: bytes, store: BlockStore) -> Task | None:
        pickled, directory = pickle.loads(message)

        class FileFetchingUnpickler(pickle.Unpickler):
            persistent_load = staticmethod(partial(self._fetch_file, store))

        task: Task | None = FileFetchingUnpickler(io.BytesIO(pickled)).load()
        return task and task._replace(stage=replace(task.stage, directory=directory))

    def _fetch_file(self, store: BlockStore, path: str) -> str:
        """Return a local path for the driver's file `path`, downloading the file if necessary."""
        if os.path.exists(path):
            return path
        if not os.path.exists(local_path := os.path.join(self.scratch, os.path.basename(path))):
            store.download_file(path, local_path)
        return local_path


class RemoteEntryPoint(WorkerEntryPoint):
    """The entry point of workers that receive their job after they start."""

    def on_server_start(self, *, forked: bool) -> None:
        # Import these once in the fork server, instead of in each step's workers.
        for name in ("descriptors", "log_forwarding", "pickler", "script_functions"):
            importlib.import_module(f"{__package__}.{name}")

    def run_worker(self, slot_index: int, status: WorkerStatus, channel: Connection) -> None:
        config: WorkerConfig = channel.recv()
        config.apply_environment()
        load_job, load_task, log_config = (
            config.load_job,
            config.load_task,
            config.descriptor.log_config,
        )
        worker_process.serve_tasks(
            load_job,
            config.index,
            config.colocated_worker_count,
            status,
            channel,
            load_task,
            log_config,
        )
