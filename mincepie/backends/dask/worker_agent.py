"""The side that runs in a Dask worker. It runs no user code, so no job can crash that worker.

The driver submits `run_agent` once, and `exchange_message` for each task. Any other AgentRequest,
from the driver or from another agent, arrives through the Dask worker's RPC handler.
"""

import asyncio
import pickle
import selectors
import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from time import sleep
from typing import Any

from distributed import get_worker, secede

from mincepie.backends.dask import protocol
from mincepie.backends.dask.protocol import WorkerUnavailableError
from mincepie.backends.entry_point import SpawnedEntryPoint
from mincepie.core import resources
from mincepie.storage.remote_store import Chunks
from mincepie.workers import agent_messages
from mincepie.workers.bootstrap import SerializedTask, StepDescriptor
from mincepie.workers.node_agent import NodeAgent
from mincepie.workers.placement import WorkerPlacement
from mincepie.workers.worker_process import FetchRequest, LogRecords, WorkerMessage

#: A task, the chunks that a worker has requested from the driver, or None to keep waiting.
Payload = SerializedTask | Chunks | None

_POLL_INTERVAL = 0.05
_ALIVE_STATUSES = ("running", "paused", "closing_gracefully")

_agents: dict[str, "DaskAgent"] = {}


def run_agent(agent_id: str) -> None:
    """Run an agent until this Dask task is cancelled, as it is if the driver dies.

    The task also keeps an adaptive cluster from retiring the worker, with its blocks, as idle.
    """
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    worker.handlers[protocol.HANDLER_NAME] = _handle_rpc
    agent = _agents[agent_id] = DaskAgent(agent_id, worker)
    try:
        secede()
        with selectors.DefaultSelector() as selector:
            selector.register(agent.node_agent, selectors.EVENT_READ)
            while task.state in ("executing", "long-running"):
                selector.select(_POLL_INTERVAL)
                if worker.status.name not in _ALIVE_STATUSES or not agent.poll_events():
                    break
    finally:
        del _agents[agent_id]
        agent.close()


def exchange_message(agent_id: str, *arguments: Any) -> WorkerMessage | None:
    """Call the agent's `exchange_message`. None means retry: the agent has not started yet."""
    if agent := _agents.get(agent_id):
        return agent.exchange_message(*arguments)
    sleep(_POLL_INTERVAL)
    return None


async def _handle_rpc(message: bytes) -> list[bytes]:
    """Return a list of the pickled result, or an empty list if there is no such agent."""
    agent_id, request = pickle.loads(message)
    if isinstance(request, FetchRequest):  # needs neither the agent nor its lock
        return [pickle.dumps(await asyncio.to_thread(request.read_local_chunks))]
    if agent := _agents.get(agent_id):
        return [pickle.dumps(await asyncio.to_thread(agent.handle_request, request))]
    return []


@dataclass
class _Inbox:
    """One worker's messages during one task."""

    #: None means that no message will come.
    queue: SimpleQueue[WorkerMessage | None] = field(default_factory=SimpleQueue)
    #: The batch in `queue` that still grows, since every exchange costs a Dask task.
    log_batch: LogRecords | None = None
    #: A fetch whose missing chunks have been requested from the driver.
    partial_chunks: Chunks | None = None


class DaskAgent:
    """A NodeAgent that the threads of one Dask worker share."""

    def __init__(self, agent_id: str, dask_worker: Any) -> None:
        self.node_agent = NodeAgent(agent_id, SpawnedEntryPoint(), fork=False)
        self._dask_worker, self._lock, self._is_open = dask_worker, threading.RLock(), True
        self._inboxes: dict[tuple[str, int], _Inbox] = defaultdict(_Inbox)  # by step and worker
        self._finished_steps: set[str] = set()
        self._unreachable_peers: set[str] = set()

    def poll_events(self) -> bool:
        """Move the workers' messages to their inboxes. Return whether the agent is still open."""
        with self._lock:
            for step, worker, message in self.node_agent.poll_events() if self._is_open else ():
                inbox = self._inboxes[step, worker]
                if not isinstance(message, LogRecords):
                    inbox.queue.put(message)
                elif inbox.log_batch:
                    inbox.log_batch.records.extend(message.records)
                else:
                    inbox.log_batch = message
                    inbox.queue.put(message)
            return self._is_open

    def handle_request(self, request: agent_messages.AgentRequest) -> Any:
        with self._lock:
            if isinstance(request, agent_messages.Shutdown):
                self.close()
            elif isinstance(request, agent_messages.FinishStep):
                self._close_inboxes(request.step)
            return self.node_agent.handle_request(request) if self._is_open else None

    def close(self) -> None:
        with self._lock:
            for step, _ in list(self._inboxes):
                self._close_inboxes(step)
            if self._is_open:
                self._is_open = False
                self.node_agent.close()

    def exchange_message(
        self, descriptor: StepDescriptor, placement: WorkerPlacement, payload: Payload
    ) -> WorkerMessage:
        """Deliver `payload` to a worker, and wait for its next message to the driver."""
        key = descriptor.bundle_path, placement.worker
        with self._lock:
            if not self.poll_events() or descriptor.bundle_path in self._finished_steps:
                raise WorkerUnavailableError
            if isinstance(payload, SerializedTask):
                self._inboxes[key] = _Inbox()  # the old one may report that an idle worker died
                self.handle_request(
                    agent_messages.OpenStep(self._limit_memory(descriptor, placement))
                )
                self.handle_request(
                    agent_messages.RunTask(descriptor.bundle_path, placement, payload)
                )
            inbox = self._inboxes.get(key)
            if inbox is None or (isinstance(payload, list) and inbox.partial_chunks is None):
                # Dask has rerun this call on a worker that was restarted at the same address.
                raise WorkerUnavailableError
            if isinstance(payload, list) and inbox.partial_chunks:
                supplied = iter(payload)
                fetched, inbox.partial_chunks = inbox.partial_chunks, None
                chunks = [next(supplied) if chunk is None else chunk for chunk in fetched]
                self.handle_request(agent_messages.SupplyChunks(*key, chunks))
        while isinstance(message := inbox.queue.get(), FetchRequest):
            fetch = protocol.fetch_from_agents(message.ranges, self._call_peer)
            loop = self._dask_worker.loop.asyncio_loop
            chunks = asyncio.run_coroutine_threadsafe(fetch, loop).result()
            if None in chunks:
                inbox.partial_chunks = chunks
                pairs = zip(message.ranges, chunks, strict=True)
                return FetchRequest([byte_range for byte_range, chunk in pairs if chunk is None])
            self.handle_request(agent_messages.SupplyChunks(*key, chunks))
        if message is None:
            raise WorkerUnavailableError
        if isinstance(message, LogRecords):
            with self._lock:
                inbox.log_batch = None
        return message

    def _close_inboxes(self, step: str) -> None:
        self._finished_steps.add(step)
        for inbox_step, worker in list(self._inboxes):
            if inbox_step == step:
                self._inboxes.pop((step, worker)).queue.put(None)

    def _limit_memory(
        self, descriptor: StepDescriptor, placement: WorkerPlacement
    ) -> StepDescriptor:
        """Unless --memory is set, stay within this Dask worker's memory limit."""
        limit = self._dask_worker.memory_manager.memory_limit
        if descriptor.options.memory is not None or not limit:
            return descriptor
        thread_budget = max(1 << 20, int(limit) // 2 // self._dask_worker.state.nthreads)
        host_budget = resources.get_memory_budget(descriptor.options, placement.workers_on_host)
        return replace(
            descriptor, options=replace(descriptor.options, memory=min(thread_budget, host_budget))
        )

    async def _call_peer(self, agent_id: str, request: FetchRequest) -> Any:
        if agent_id in self._unreachable_peers:
            raise WorkerUnavailableError
        address = protocol.get_agent_address(agent_id)
        handler = getattr(self._dask_worker.rpc(address), protocol.HANDLER_NAME)
        try:
            call = handler(message=pickle.dumps((agent_id, request)))
            (response,) = await protocol.await_call(call, self._wait_for_departure(address))
        except (WorkerUnavailableError, ValueError):  # ValueError: a new worker has that address
            self._unreachable_peers.add(agent_id)  # the driver may still reach it
            raise WorkerUnavailableError from None
        return pickle.loads(response)

    async def _wait_for_departure(self, address: str) -> None:
        await asyncio.sleep(protocol.REFRESH_INTERVAL)
        while await self._dask_worker.scheduler.ncores(workers=[address]):
            await asyncio.sleep(protocol.REFRESH_INTERVAL)
