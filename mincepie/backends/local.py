"""Workers on the driver's host. A worker, or its replacement, starts with its first task.

Where it is safe, workers are forked and inherit the job. Otherwise they receive it pickled, and
their fork server is a new interpreter. Later steps reuse that, since it is slow to start.
"""

import atexit
import os
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from mincepie.backends.entry_point import SpawnedEntryPoint
from mincepie.backends.mpi import environment
from mincepie.core import resources
from mincepie.engine.messages import Backend, Reply, StepConfig, Task
from mincepie.engine.scheduler import Position
from mincepie.engine.worker_status import WorkerStatus
from mincepie.storage import frame_io
from mincepie.storage.block_store import BlockStore
from mincepie.workers import job_serialization, worker_process
from mincepie.workers.bootstrap import StepDescriptor, serialize_task
from mincepie.workers.fork_server import WorkerEntryPoint
from mincepie.workers.placement import Location, place_round_robin
from mincepie.workers.supervisor import Supervisor

#: Supervisors between steps, each with the state that its spawned fork server inherited.
_idle_supervisors: list[tuple[object, Supervisor]] = []
os.register_at_fork(after_in_child=_idle_supervisors.clear)


@atexit.register
def close_idle_supervisors() -> None:
    """Stop the fork servers that are kept for later steps."""
    while _idle_supervisors:
        _idle_supervisors.pop()[1].close()


@dataclass
class _ForkedEntryPoint(WorkerEntryPoint):
    config: StepConfig
    worker_count: int

    def on_server_start(self, *, forked: bool) -> None:
        # Once for all workers, since each change starts BLAS's threads.
        worker_process.limit_threads(self.worker_count)

    def run_worker(self, slot_index: int, status: WorkerStatus, channel: Connection) -> None:
        environment.hide_rank_variables()  # a job that a mapper runs is a local one
        worker_process.serve_tasks(
            lambda _: self.config, slot_index, self.worker_count, status, channel
        )


class LocalBackend(Backend):
    """Chooses between fork and spawn at the first task, since a reader may start a thread."""

    def __init__(self, config: StepConfig, worker_count: int, store: BlockStore) -> None:
        self._config, self._worker_count, self._store = config, worker_count, store
        self._supervisor: Supervisor | None = None
        self._descriptor: StepDescriptor | None = None  # None if workers inherit the job

    def send_task(self, worker: int, task: Task | None) -> None:
        supervisor = self._supervisor = self._supervisor or self._open_supervisor()
        if worker not in supervisor:
            supervisor.start_worker(worker, self._config.options.task_timeout)
            if descriptor := self._descriptor:
                worker_config = self._placements[worker].build_worker_config(
                    descriptor, descriptor.scratch
                )
                supervisor.send_message(worker, worker_config)
        if self._descriptor:
            supervisor.send_message(worker, serialize_task(task))
        else:
            supervisor.send_bytes(worker, job_serialization.pickle_task(task))

    def receive_replies(self, timeout: float) -> list[tuple[int, Reply]]:
        assert self._supervisor
        replies = []
        for worker, message in self._supervisor.receive_messages(timeout):
            if isinstance(message, worker_process.FetchRequest):  # for a Result on a cluster
                self._supervisor.send_message(worker, self._store.fetch_ranges(message.ranges))
            elif isinstance(message, worker_process.LogRecords):
                from mincepie.workers.log_forwarding import emit_log_records

                emit_log_records([(worker, message)])
            else:
                replies.append((worker, message))
        return replies

    def preempt_worker(self, worker: int) -> None:
        assert self._supervisor
        self._supervisor.preempt_worker(worker)

    def get_positions(self) -> dict[int, Position]:
        return self._supervisor.get_positions() if self._supervisor else {}

    def close(self) -> None:
        if self._supervisor and self._descriptor:
            self._supervisor.kill_workers(self.get_positions().keys())
            frame_io.remove_local(self._descriptor.bundle_path)
            _idle_supervisors.append((self._inherited_state, self._supervisor))
        elif self._supervisor:
            self._supervisor.close()

    def _open_supervisor(self) -> Supervisor:
        config, worker_count = self._config, self._worker_count
        if job_serialization.can_fork():
            worker_process.get_thread_pools()
            entry_point = _ForkedEntryPoint(config, worker_count)
            return Supervisor(entry_point, worker_count, config.scratch, fork=True)
        self._descriptor = StepDescriptor.from_bundle(
            config, job_serialization.build_bundle(config), {}
        )
        self._placements = place_round_robin([Location("localhost")], worker_count)
        self._inherited_state = _get_inherited_state()
        return _acquire_spawned_supervisor(self._inherited_state)


def _get_inherited_state() -> object:
    """The state that a new process inherits from this one, and that no message can update."""
    stderr = os.fstat(2)
    return dict(os.environ), stderr.st_dev, stderr.st_ino, resources.get_cpu_affinity()


def _acquire_spawned_supervisor(required_state: object) -> Supervisor:
    with suppress(IndexError):  # instead of a length check, since steps may run in several threads
        while True:
            inherited_state, supervisor = _idle_supervisors.pop()
            if inherited_state == required_state and supervisor.can_start_workers():
                return supervisor
            supervisor.close()
    return Supervisor(SpawnedEntryPoint(), fork=False)
