"""Messages between ranks. A blocking receive would spin a core, so ranks poll and sleep."""

from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

# A rank sleeps for a fraction of its idle time: low latency when busy, low CPU use when idle.
_BACKOFF_FACTOR, _MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.125, 0.0001, 0.004


class MpiTransport:
    """Delivers in the order sent, from one rank to another or to itself."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self._comm, self._status = comm, MPI.Status()
        self.rank: int = comm.rank
        self._loopback_queue: deque[Any] = deque()
        self._pending_sends: list[Any] = []
        self._last_activity_time = monotonic()

    @property
    def pending_send_count(self) -> int:
        """A large message progresses only while its sender keeps calling `receive_messages`."""
        return len(self._pending_sends) + len(self._loopback_queue)

    def send_message(self, rank: int, message: Any) -> None:
        if rank == self.rank:
            self._loopback_queue.append(message)
        else:
            self._pending_sends.append(self._comm.isend(message, rank))
        self._reset_backoff()

    def receive_messages(self) -> Iterator[tuple[int, Any]]:
        """Yield the source rank and content of each message that has arrived."""
        while self._loopback_queue:
            yield self.rank, self._loopback_queue.popleft()
        probe, status = self._comm.improbe, self._status
        # The first probe often only drives MPI's progress engine.
        while message := probe(status=status) or probe(status=status):
            yield status.source, message.recv()
            self._reset_backoff()
        self._pending_sends = [request for request in self._pending_sends if not request.Test()]

    def start_barrier(self) -> Callable[[], bool]:
        """Return a function that tests whether every rank has entered the barrier."""
        is_complete: Callable[[], bool] = self._comm.Ibarrier().Test
        return is_complete

    def _reset_backoff(self) -> None:
        self._last_activity_time = monotonic()

    def get_poll_interval(self) -> float:
        """Seconds to sleep before the next `receive_messages`."""
        if self._loopback_queue:
            return 0
        if self._pending_sends:
            return _MIN_POLL_INTERVAL
        backoff = (monotonic() - self._last_activity_time) * _BACKOFF_FACTOR
        return min(max(_MIN_POLL_INTERVAL, backoff), _MAX_POLL_INTERVAL)
