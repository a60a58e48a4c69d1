"""The loop that every rank runs: pass requests to its NodeAgent, and serve blocks to other ranks.

Each MPI message is a request ID and a body. Unless a request's ID is None, its result returns as a
Response with the same ID. No rank blocks on a response, so ranks cannot deadlock.

    rank 0 to any rank    AgentRequest
    any rank to rank 0    WorkerEvent
    any rank to any rank  FetchRequest
"""

import select
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from time import monotonic, sleep
from typing import Any, NamedTuple

from mincepie.backends.mpi.transport import MpiTransport
from mincepie.storage import remote_store
from mincepie.storage.remote_store import ByteRange, Chunks
from mincepie.workers import agent_messages
from mincepie.workers.agent_messages import AgentRequest, WorkerEvent
from mincepie.workers.node_agent import NodeAgent
from mincepie.workers.worker_process import FetchRequest

_MAX_PENDING_SENDS = 16  # bounds the chunks in memory, however many ranks fetch at once
_DRAIN_TIMEOUT = 5.0


class Response(NamedTuple):
    result: Any


def get_owner_rank(path: str) -> int:
    owner_id = remote_store.get_owner_id(path) or ""
    return int(owner_id) if owner_id.isdigit() else 0


class RpcServer:
    def __init__(self, transport: MpiTransport, agent: NodeAgent) -> None:
        self.transport, self._agent = transport, agent
        self.is_shutdown_requested = False
        #: On rank 0, for each running step: its workers' unread replies and log records.
        self.inboxes: dict[str, list[tuple[int, Any]]] = {}
        self._pending_fetches: deque[tuple[int, int, FetchRequest]] = deque()
        self._request_ids = count()
        self._callbacks: dict[int, Callable[[Any], None]] = {}

    def notify_rank(self, rank: int, body: AgentRequest | WorkerEvent) -> None:
        self.transport.send_message(rank, (None, body))

    def call_ranks(
        self, requests: Mapping[int, AgentRequest], callback: Callable[[dict[int, Any]], None]
    ) -> None:
        """Send each rank its request, and call `callback` with all the results, by rank."""
        results: dict[int, Any] = {}

        def record_result(rank: int, result: Any) -> None:
            results[rank] = result
            if len(results) == len(requests):
                callback(results)

        for rank, request in requests.items():
            request_id = next(self._request_ids)
            self._callbacks[request_id] = partial(record_result, rank)
            self.transport.send_message(rank, (request_id, request))
        if not requests:
            callback(results)

    def fetch_ranges(self, ranges: list[ByteRange], callback: Callable[[Chunks], None]) -> None:
        fetch = agent_messages.GroupedFetch(ranges, get_owner_rank)
        self.call_ranks(fetch.requests, lambda results: callback(fetch.merge_responses(results)))

    def process_events(self) -> None:
        """Handle the pending messages of this rank's workers and of other ranks."""
        for event in self._agent.poll_events():
            if isinstance(event.message, FetchRequest):
                self.fetch_ranges(event.message.ranges, partial(self._supply_chunks, event))
            else:
                self.notify_rank(0, event)
        self._process_messages()

    def wait_for_events(self) -> None:
        """Sleep until a worker sends a message, or until MPI should be polled again."""
        select.select([self._agent], [], [], self.transport.get_poll_interval())

    def close(self) -> None:
        """Stop the workers, and complete every exchange: MPI_Finalize may hang on a partial one."""
        self._agent.close()
        deadline = monotonic() + _DRAIN_TIMEOUT  # a KeyboardInterrupt may have lost a response
        while (self._callbacks or self.transport.pending_send_count) and monotonic() <= deadline:
            self._process_messages()
            sleep(self.transport.get_poll_interval())
        is_barrier_complete = self.transport.start_barrier()
        while not is_barrier_complete():
            self._process_messages()
            sleep(self.transport.get_poll_interval())

    def _supply_chunks(self, event: WorkerEvent, chunks: Chunks) -> None:
        self._agent.handle_request(agent_messages.SupplyChunks(event.step, event.worker, chunks))

    def _process_messages(self) -> None:
        for source, (request_id, body) in self.transport.receive_messages():
            match body:
                case WorkerEvent(step, worker, message):
                    self.inboxes.get(step, []).append((worker, message))
                case Response(result):
                    self._callbacks.pop(request_id)(result)
                case FetchRequest():
                    self._pending_fetches.append((source, request_id, body))
                case agent_messages.Shutdown():
                    self.is_shutdown_requested = True
                case _:
                    self._handle_request(source, request_id, body)
        while self._pending_fetches and self.transport.pending_send_count < _MAX_PENDING_SENDS:
            self._handle_request(*self._pending_fetches.popleft())

    def _handle_request(self, source: int, request_id: int | None, request: AgentRequest) -> None:
        result = self._agent.handle_request(request)
        if request_id is not None:
            self.transport.send_message(source, (request_id, Response(result)))
