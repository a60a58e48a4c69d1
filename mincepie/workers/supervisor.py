"""Monitors the worker processes of this host: their messages, exits and timeouts.

Each worker has a slot and a socket pair of its own. Workers share no lock or queue, so the death
of one cannot block another. Nothing here unpickles a task, so a supervisor never loads user code.
"""

import os
import pickle
import selectors
import signal
import socket
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from time import monotonic

from mincepie.core.errors import FatalJobError, UsageError
from mincepie.engine import worker_status
from mincepie.engine.messages import TaskFailure
from mincepie.engine.scheduler import Position
from mincepie.workers.fork_server import ForkServerClient, WorkerEntryPoint
from mincepie.workers.worker_process import LogRecords, WorkerMessage

#: Slots of a supervisor that serves several steps, whose worker counts are not known in advance.
_DEFAULT_SLOT_COUNT = 1024
#: Log records to read from one worker before polling the others.
_LOG_BATCH_SIZE = 500


@dataclass
class _WorkerProcess:
    channel: Connection
    status: worker_status.WorkerStatus
    timer: worker_status.CallTimer
    task_timeout: float | None
    pid: int | None = None
    timed_out: bool = False

    def describe_exit(self, exit_code: int) -> str:
        if self.timed_out:
            return f"took more than --task_timeout={self.task_timeout:g} seconds"
        if exit_code >= 0:
            return f"exited with status {exit_code}"
        signal_names = {number.value: number.name for number in signal.Signals}
        hint = ", as happens when memory runs out" if -exit_code == signal.SIGKILL else ""
        return f"was killed by {signal_names.get(-exit_code, f'signal {-exit_code}')}{hint}"


class Supervisor:
    """Owns a fork server, whose shared memory is a temporary file in `directory`."""

    def __init__(
        self, entry_point: WorkerEntryPoint, slot_count: int = 0, directory: str = "", *, fork: bool
    ) -> None:
        self._slot_count = slot_count or _DEFAULT_SLOT_COUNT
        directory = directory or tempfile.gettempdir()
        self._fork_server = ForkServerClient(entry_point, self._slot_count, directory, fork=fork)
        self._processes: dict[int, _WorkerProcess] = {}  # by slot index
        self._messages: list[tuple[int, WorkerMessage]] = []
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._fork_server.control, selectors.EVENT_READ)
        self._last_check_time = monotonic()
        self._is_fork_server_dead = False

    def __contains__(self, slot_index: int) -> bool:
        return slot_index in self._processes

    def fileno(self) -> int:
        """A descriptor that is readable when `receive_messages` has input to process."""
        return self._selector.fileno()

    def can_start_workers(self) -> bool:
        """Call this only between steps, since it discards pending messages."""
        self.receive_messages(0)
        return not self._is_fork_server_dead

    def start_worker(self, slot_index: int, task_timeout: float | None) -> None:
        if slot_index >= self._slot_count:
            raise UsageError(f"--num_clients exceeds {self._slot_count} workers per fork server")
        status = worker_status.get_status_view(self._fork_server.statuses, slot_index)
        status[worker_status.STATE] = worker_status.ENGINE
        channel = self._fork_server.start_worker(slot_index)
        self._selector.register(channel, selectors.EVENT_READ, slot_index)
        timer = worker_status.CallTimer(status)
        self._processes[slot_index] = _WorkerProcess(channel, status, timer, task_timeout)

    def send_message(self, slot_index: int, message: object) -> None:
        self.send_bytes(slot_index, pickle.dumps(message))

    def send_bytes(self, slot_index: int, pickled: bytes) -> None:
        with suppress(KeyError, OSError):  # the fork server reports a worker's death
            self._processes[slot_index].channel.send_bytes(pickled)

    def receive_messages(self, timeout: float) -> list[tuple[int, WorkerMessage]]:
        """Return pairs of a slot index and a message, which is WorkerLost if the worker exited."""
        ready = [key.data for key, _ in self._selector.select(0 if self._messages else timeout)]
        for slot_index in ready:
            if slot_index is not None:
                self._read_channel(slot_index)
        if None in ready or self._is_fork_server_dead:
            self._handle_process_event()
        self._enforce_timeouts()
        messages, self._messages = self._messages, []
        return messages

    def preempt_worker(self, slot_index: int) -> None:
        if slot_index in self._processes:
            self._processes[slot_index].status[worker_status.DEADLINE] = 0

    def get_positions(self) -> dict[int, Position]:
        """The current record of each worker, by slot index."""
        return {
            index: (process.status[worker_status.SPLIT], process.status[worker_status.RECORD])
            for index, process in self._processes.items()
        }

    def kill_workers(self, slot_indexes: Collection[int]) -> None:
        """Kill these workers, wait for their exits, and discard their pending messages."""
        for slot_index in slot_indexes:
            self._fork_server.kill_worker(slot_index)
        while not self._processes.keys().isdisjoint(slot_indexes):
            self._handle_process_event()
        self._messages = [(i, message) for i, message in self._messages if i not in slot_indexes]

    def close(self) -> None:
        if not self._fork_server.close():
            self._kill_orphans()
        for process in self._processes.values():
            process.channel.close()
        self._selector.close()

    def _read_channel(self, slot_index: int) -> bool:
        """Read a batch of log records and at most one other message. Return whether any came."""
        channel = self._processes[slot_index].channel
        records: list[bytes] = []
        messages: list[WorkerMessage] = []
        try:
            while not (messages or channel.closed) and channel.poll():
                if isinstance(message := channel.recv(), LogRecords):
                    records += message.records
                else:
                    messages.append(message)
                if len(records) >= _LOG_BATCH_SIZE:
                    break
        except (EOFError, OSError):
            self._close_channel(channel)
        if records:
            messages.insert(0, LogRecords(records))
        self._messages += [(slot_index, message) for message in messages]
        return bool(messages)

    def _close_channel(self, channel: Connection) -> None:
        if not channel.closed:
            self._selector.unregister(channel)
            channel.close()

    def _handle_process_event(self) -> None:
        if (event := self._fork_server.read_event()) is None:
            return self._handle_fork_server_death()
        process = self._processes[event.slot_index]
        process.pid = event.pid
        if event.exit_code is not None:
            while self._read_channel(event.slot_index):
                pass
            cause = process.describe_exit(event.exit_code)
            loss = worker_status.build_loss_message(process.status, cause, socket.gethostname())
            self._remove_worker(event.slot_index, loss)

    def _handle_fork_server_death(self) -> None:
        if not self._is_fork_server_dead:
            self._selector.unregister(self._fork_server.control)
            self._is_fork_server_dead = True
        self._kill_orphans()
        host = socket.gethostname()
        error = FatalJobError(f"the process that starts workers on {host} was killed")
        for slot_index in list(self._processes):
            self._remove_worker(slot_index, TaskFailure(error))

    def _remove_worker(self, slot_index: int, last_message: WorkerMessage) -> None:
        self._close_channel(self._processes.pop(slot_index).channel)
        self._messages.append((slot_index, last_message))

    def _kill_orphans(self) -> None:
        for process in self._processes.values():
            if process.pid:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _enforce_timeouts(self) -> None:
        now = monotonic()
        elapsed, self._last_check_time = now - self._last_check_time, now
        for slot_index, process in self._processes.items():
            timeout = process.task_timeout
            if (
                timeout
                and not process.timed_out
                and process.timer.update_elapsed(elapsed) > timeout
            ):
                process.timed_out = True
                self._fork_server.kill_worker(slot_index)
