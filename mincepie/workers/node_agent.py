"""The driver's agent in an MPI rank or a Dask worker. It runs workers, and stores their blocks.

It is independent of the transport, runs no user code, and outlives any number of steps.
"""

import os
import socket
from typing import Any

from mincepie.core.errors import JobError, UsageError
from mincepie.engine.messages import TaskFailure
from mincepie.filesystem.scratch_directory import ScratchDirectory
from mincepie.storage import frame_io, remote_store
from mincepie.workers import agent_messages
from mincepie.workers.agent_messages import WorkerEvent
from mincepie.workers.bootstrap import RemoteEntryPoint, SerializedTask, StepDescriptor
from mincepie.workers.placement import WorkerPlacement, find_free_index
from mincepie.workers.supervisor import Supervisor
from mincepie.workers.worker_process import FetchRequest


class NodeAgent:
    """`owner_id` is in the paths of its blocks. If empty, it shares the driver's scratch."""

    def __init__(self, owner_id: str, entry_point: RemoteEntryPoint, *, fork: bool) -> None:
        self.owner_id = owner_id
        self._supervisor = Supervisor(entry_point, fork=fork)
        self._plans: dict[str, StepDescriptor] = {}
        self._mirrors: dict[str, ScratchDirectory] = {}  # by the driver's scratch directory
        self._slots: dict[tuple[str, int], int] = {}  # by step and worker
        self._failures: list[WorkerEvent] = []

    def fileno(self) -> int:
        """A descriptor that is readable when `poll_events` has input to process."""
        return self._supervisor.fileno()

    def handle_request(self, request: agent_messages.AgentRequest) -> Any:
        match request:
            case agent_messages.OpenStep(descriptor):
                self._plans[descriptor.bundle_path] = descriptor
            case agent_messages.RunTask(step, placement, task):
                self._send_task(self._plans[step], placement, task)
            case agent_messages.SupplyChunks(step, worker, chunks) if (step, worker) in self._slots:
                self._supervisor.send_message(self._slots[step, worker], chunks)
            case agent_messages.PreemptWorker(step, worker) if (step, worker) in self._slots:
                self._supervisor.preempt_worker(self._slots[step, worker])
            case agent_messages.FinishStep(step):
                self._finish_step(step)
            case agent_messages.RemovePath(path):
                self._remove_path(path)
            case agent_messages.ReadSummaries(directory):
                mirror_path = self._get_mirror_path(directory)
                return frame_io.read_local_summaries(mirror_path) if mirror_path else {}
            case FetchRequest():
                return request.read_local_chunks()
        return None

    def poll_events(self) -> list[WorkerEvent]:
        """Does not block. Each FetchRequest among the events needs a SupplyChunks."""
        events, self._failures = self._failures, []
        if messages := self._supervisor.receive_messages(0):
            worker_keys = {slot_index: key for key, slot_index in self._slots.items()}
            events += [WorkerEvent(*worker_keys[index], message) for index, message in messages]
        return events

    def close(self) -> None:
        self._supervisor.close()
        for scratch in list(self._mirrors):
            self._remove_path(scratch)

    def _send_task(
        self, descriptor: StepDescriptor, placement: WorkerPlacement, task: SerializedTask
    ) -> None:
        try:
            slot_index = self._slots.get((descriptor.bundle_path, placement.worker))
            if slot_index is None or slot_index not in self._supervisor:
                slot_index = self._start_worker(descriptor, placement)
            directory = task.directory and self._resolve_directory(descriptor, task.directory)
            self._supervisor.send_message(slot_index, (task.pickled, directory))
        except JobError as error:
            failure = TaskFailure(type(error)(f"{error} (on {socket.gethostname()})"))
            self._failures.append(WorkerEvent(descriptor.bundle_path, placement.worker, failure))

    def _start_worker(self, descriptor: StepDescriptor, placement: WorkerPlacement) -> int:
        config = placement.build_worker_config(
            descriptor, self._resolve_directory(descriptor, descriptor.scratch)
        )
        key = descriptor.bundle_path, placement.worker
        slot_index = self._slots.get(key, find_free_index(set(self._slots.values())))
        self._supervisor.start_worker(slot_index, descriptor.options.task_timeout)
        self._slots[key] = slot_index
        self._supervisor.send_message(slot_index, config)
        return slot_index

    def _finish_step(self, step: str) -> None:
        self._plans.pop(step, None)
        self._failures = [failure for failure in self._failures if failure.step != step]
        workers = [worker for worker_step, worker in self._slots if worker_step == step]
        self._supervisor.kill_workers([self._slots[step, worker] for worker in workers])
        for worker in workers:
            del self._slots[step, worker]
        if job_path := self._get_mirror_path(step) if self.owner_id else step:
            frame_io.remove_local(job_path)

    def _remove_path(self, path: str) -> None:
        if path in self._mirrors:
            self._mirrors.pop(path).remove()
        elif remote_store.get_owner_id(path) == self.owner_id:
            frame_io.remove_local(path)
        elif mirror_path := self._get_mirror_path(path):
            frame_io.remove_local(mirror_path)

    def _get_mirror_path(self, path: str) -> str | None:
        scratch = remote_store.get_scratch_root(path) or ""
        mirror = self._mirrors.get(scratch)
        return mirror.path + path.removeprefix(scratch) if mirror else None

    def _resolve_directory(self, descriptor: StepDescriptor, directory: str) -> str:
        """Return this host's equivalent of the driver's `directory`, creating it if necessary."""
        scratch = remote_store.get_scratch_root(directory)
        if not scratch and not os.path.isdir(directory):
            raise UsageError(f"cannot access {directory}; --checkpoint needs a shared file system")
        if not scratch or not self.owner_id:
            return directory
        if scratch not in self._mirrors:
            parent = descriptor.options.scratch and os.path.join(
                descriptor.cwd, descriptor.options.scratch
            )
            self._mirrors[scratch] = ScratchDirectory(parent, self.owner_id)
        return frame_io.make_directory(
            self._mirrors[scratch].path + directory.removeprefix(scratch)
        )
