"""Rank 0's side. It has no thread of its own: its RpcServer runs whenever the driver waits."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import Any

from mincepie.backends.mpi.rpc_server import RpcServer, get_owner_rank
from mincepie.engine.messages import Backend, Reply, StepConfig, Task
from mincepie.storage.remote_store import ByteRange, Chunks, RemoteBlockStore, get_scratch_root
from mincepie.workers import agent_messages, job_serialization
from mincepie.workers.agent_messages import AgentRequest
from mincepie.workers.bootstrap import StepDescriptor, serialize_task
from mincepie.workers.log_forwarding import emit_log_records
from mincepie.workers.placement import Location, place_round_robin
from mincepie.workers.worker_process import LogRecords


class MpiDriver(RemoteBlockStore):
    """Thread-safe access to all ranks, for the lifetime of rank 0's script."""

    def __init__(
        self,
        server: RpcServer,
        locations: list[Location],
        main_snapshot: job_serialization.MainModuleSnapshot | None,
    ) -> None:
        self.locations, self.main_snapshot, self.inboxes = locations, main_snapshot, server.inboxes
        self.mirror_ranks: dict[str, set[int]] = {}  # by scratch directory
        self._server, self._pid, self._initial_environ = server, os.getpid(), dict(os.environ)
        self._lock = threading.Lock()
        self._pending_calls: deque[Callable[[], None]] = deque()

    @property
    def is_active(self) -> bool:
        """False after shutdown, and in a child that the script has forked."""
        return os.getpid() == self._pid

    def notify_rank(self, rank: int, request: AgentRequest) -> None:
        self._submit_call(partial(self._server.notify_rank, rank, request))

    def call_ranks(self, ranks: Iterable[int], request: AgentRequest) -> dict[int, Any]:
        return dict(self._call_blocking(self._server.call_ranks, dict.fromkeys(ranks, request)))

    def wait_until(self, condition: Callable[[], object], timeout: float = math.inf) -> None:
        deadline = monotonic() + timeout
        while True:
            with self._lock:
                self._server.process_events()
            self._run_pending_calls()
            if condition() or monotonic() >= deadline:
                return
            self._server.wait_for_events()

    def receive_messages(
        self, step_id: str, timeout: float
    ) -> list[tuple[int, Reply | LogRecords]]:
        self.wait_until(lambda: self.inboxes[step_id], timeout)
        with self._lock:
            messages, self.inboxes[step_id] = self.inboxes[step_id], []
        return messages

    def get_environ_changes(self) -> dict[str, str | None]:
        """The variables that the script has changed since the other ranks stopped running it."""
        names = {name for name, _ in self._initial_environ.items() ^ os.environ.items()}
        return {name: os.environ.get(name) for name in names}

    def fetch_ranges(self, ranges: list[ByteRange]) -> Chunks:
        if not self.is_active:
            return [None] * len(ranges)
        return list(self._call_blocking(self._server.fetch_ranges, ranges))

    def read_summaries(self, directory: str) -> dict[str, bytes | None]:
        ranks = self.mirror_ranks.get(get_scratch_root(directory) or "")
        if not (ranks and self.is_active):
            return {}
        results = self.call_ranks(ranks, agent_messages.ReadSummaries(directory))
        return {path: summary for result in results.values() for path, summary in result.items()}

    def remove_path(self, path: str) -> None:
        ranks = {get_owner_rank(path), *self.mirror_ranks.get(get_scratch_root(path) or "", ())}
        self.mirror_ranks.pop(path, None)
        if self.is_active:
            for rank in ranks - {0}:
                self.notify_rank(rank, agent_messages.RemovePath(path))

    def request_shutdown(self) -> None:
        for rank in range(1, len(self.locations)):
            self.notify_rank(rank, agent_messages.Shutdown())
        self._pid = 0

    def _call_blocking(self, method: Callable[[Any, Any], None], argument: Any) -> Any:
        """Call `method(argument, callback)`, and return the value that the callback receives."""
        results: list[Any] = []
        self._submit_call(partial(method, argument, results.append))
        # Control may return to the script next, which must not leave a message partly sent.
        self.wait_until(lambda: results and not self._server.transport.pending_send_count)
        return results[0]

    def _submit_call(self, call: Callable[[], None]) -> None:
        """Run `call` now, unless another thread, or code that a finalizer has interrupted, holds
        the lock. In that case the holder runs it."""
        self._pending_calls.append(call)
        self._run_pending_calls()

    def _run_pending_calls(self) -> None:
        while self._pending_calls and self._lock.acquire(blocking=False):
            try:
                while self._pending_calls:
                    self._pending_calls.popleft()()
            finally:
                self._lock.release()


class MpiBackend(Backend):
    """The backend of one step. A rank receives OpenStep just before its first task."""

    def __init__(self, driver: MpiDriver, config: StepConfig, worker_count: int) -> None:
        self._driver, self._config, self._rank_count = driver, config, len(driver.locations)
        self._placements = place_round_robin(driver.locations, worker_count)
        self._descriptor: StepDescriptor | None = None
        self._step_id = ""
        self._opened_ranks: set[int] = set()

    def send_task(self, worker: int, task: Task | None) -> None:
        driver, rank = self._driver, worker % self._rank_count
        if self._descriptor is None:
            pickled_job = job_serialization.build_bundle(self._config, driver.main_snapshot)
            self._descriptor = StepDescriptor.from_bundle(
                self._config, pickled_job, driver.get_environ_changes()
            )
            self._step_id = self._descriptor.bundle_path
            driver.inboxes[self._step_id] = []
        if rank not in self._opened_ranks:
            self._opened_ranks.add(rank)
            driver.notify_rank(rank, agent_messages.OpenStep(self._descriptor))
        request = agent_messages.RunTask(
            self._step_id, self._placements[worker], serialize_task(task)
        )
        for scratch in filter(
            None, (self._config.scratch, get_scratch_root(request.task.directory))
        ):
            driver.mirror_ranks.setdefault(scratch, set()).add(rank)
        driver.notify_rank(rank, request)

    def receive_replies(self, timeout: float) -> list[tuple[int, Reply]]:
        return emit_log_records(self._driver.receive_messages(self._step_id, timeout))

    def preempt_worker(self, worker: int) -> None:
        request = agent_messages.PreemptWorker(self._step_id, worker)
        self._driver.notify_rank(worker % self._rank_count, request)

    def close(self) -> None:
        self._driver.call_ranks(self._opened_ranks, agent_messages.FinishStep(self._step_id))
        self._driver.inboxes.pop(self._step_id, None)
