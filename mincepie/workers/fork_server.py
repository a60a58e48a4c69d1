"""The helper process that forks workers, reports their exits, and kills them when its parent ends.

It runs no user code, so it can always clean up, even after a `kill -9` of its parent. Each worker
leads a process group, so a mapper's subprocesses end with it.

The client sends a command and a slot index; the descriptor of the worker's channel follows _START.
The server sends a ProcessEvent when a worker starts, and another when it exits.
"""

import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from mincepie.core import signals, stdio
from mincepie.engine.worker_status import STATUS_BYTES, WorkerStatus, get_status_view
from mincepie.storage import frame_io
from mincepie.workers import worker_process

if TYPE_CHECKING:
    from mincepie.workers.descriptors import OpenFileSnapshot

_START, _KILL, _QUIT = range(3)
_POLL_INTERVAL = 0.2
_SPAWN_CODE = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import main; main()"


class WorkerEntryPoint:
    """The code that a fork server and its workers run. It is pickled if the server is spawned."""

    def run_worker(self, slot_index: int, status: WorkerStatus, channel: Connection, /) -> None:
        """The main function of a worker process."""
        raise NotImplementedError

    def on_server_start(self, *, forked: bool) -> None:
        """Called in the fork server when it starts."""

    def on_poll(self) -> None:
        """Called in the fork server a few times a second."""

    def on_parent_death(self) -> None:
        """Called in the fork server before it exits, if its parent died."""


class ProcessEvent(NamedTuple):
    slot_index: int
    pid: int
    exit_code: int | None = None  # None when the worker has just started


class ForkServerClient:
    """Starts a fork server, and controls its workers by their index in `range(slot_count)`."""

    def __init__(
        self, entry_point: WorkerEntryPoint, slot_count: int, directory: str, *, fork: bool
    ) -> None:
        from mincepie.workers.descriptors import OpenFileSnapshot

        open_files = OpenFileSnapshot() if fork else None
        self.control, server_end = Pipe()
        self._process: subprocess.Popen[bytes] | None = None
        status_size = slot_count * STATUS_BYTES
        # One file holds the workers' statuses and, after them, a spawned server's entry point.
        with server_end, tempfile.TemporaryFile(dir=directory, buffering=0) as shared_file:
            shared_fd = shared_file.fileno()
            with (
                frame_io.wrap_write_errors(directory),
                open(shared_fd, "wb", closefd=False) as file,
            ):
                file.write(bytes(status_size) + (b"" if fork else pickle.dumps(entry_point)))
            self.statuses = mmap.mmap(shared_fd, status_size)
            stdio.flush_streams()
            if open_files:
                self._pid = self._fork_server(entry_point, server_end, open_files)
            else:
                fds = server_end.fileno(), shared_fd
                argv = [
                    sys.executable,
                    "-c",
                    _SPAWN_CODE,
                    *map(str, (*fds, status_size, *sys.path)),
                ]
                self._process = subprocess.Popen(argv, pass_fds=fds, start_new_session=True)

    def _fork_server(
        self, entry_point: WorkerEntryPoint, control: Connection, open_files: "OpenFileSnapshot"
    ) -> int:
        from mincepie.workers import openmp

        def run_server() -> None:
            self.control.close()
            os.setsid()  # only the driver handles a terminal's Ctrl-C
            entry_point.on_server_start(forked=True)
            _ForkServer(control, self.statuses, entry_point, open_files).serve_commands()

        openmp.stop_threads()
        return _fork_child(run_server)

    def start_worker(self, slot_index: int) -> Connection:
        channel, worker_end = Pipe()
        # An interrupt between the command and the descriptor would corrupt the stream.
        with worker_end, _open_socket(self.control) as sender, signals.block_stop_signals():
            _send_message(self.control, (_START, slot_index))
            with suppress(ConnectionError):
                socket.send_fds(sender, [b"\0"], [worker_end.fileno()])
        return channel

    def kill_worker(self, slot_index: int) -> None:
        _send_message(self.control, (_KILL, slot_index))

    def read_event(self) -> ProcessEvent | None:
        """Wait for the next event. Return None if the fork server has died."""
        self.control.poll(None)
        with suppress(EOFError, OSError), signals.block_stop_signals():
            event: ProcessEvent = self.control.recv()
            return event
        return None

    def close(self) -> bool:
        """Stop the fork server and its workers. Return False if it had already died."""
        _send_message(self.control, (_QUIT, 0))
        with self.control, suppress(ConnectionError):
            while os.read(self.control.fileno(), 4096):
                pass
        if self._process:
            return self._process.wait() == 0
        with suppress(ChildProcessError):  # the program ignores SIGCHLD
            return os.waitpid(self._pid, 0)[1] == 0
        return True


class _ForkServer:
    def __init__(
        self,
        control: Connection,
        statuses: mmap.mmap,
        entry_point: WorkerEntryPoint,
        files: "OpenFileSnapshot | None",
    ) -> None:
        self._control, self._statuses, self._entry_point = control, statuses, entry_point
        self._open_files = files
        self._pids: dict[int, int] = {}  # by slot index
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()

    def serve_commands(self) -> None:
        worker_process.redirect_stdio()
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signals.set_stop_handler(signal.SIG_IGN)  # a batch system signals every process of a job
        try:
            has_quit = self._run_event_loop()
        finally:
            for pid in self._pids.values():
                _kill_process_group(pid)
            for pid in self._pids.values():
                os.waitpid(pid, 0)
            self._close_wakeup_sockets()
        if not has_quit:
            self._entry_point.on_parent_death()

    def _run_event_loop(self) -> bool:
        """Return True on _QUIT, and False if the parent has died."""
        parent_pid = os.getppid()
        # Another child of the parent may hold the connection open, so EOF is not enough.
        while os.getppid() == parent_pid:
            self._entry_point.on_poll()
            ready = wait([self._control, self._wakeup_reader], _POLL_INTERVAL)
            if self._wakeup_reader in ready:
                self._wakeup_reader.recv(4096)
                self._reap_workers()
            if self._control in ready:
                try:
                    command, slot_index = self._control.recv()
                    if command == _START:
                        with _open_socket(self._control) as receiver:
                            _, (channel_fd,), _, _ = socket.recv_fds(receiver, 1, 1)
                except (EOFError, OSError, ValueError):  # ValueError: EOF instead of a descriptor
                    break
                if command == _QUIT:
                    return True
                if command == _START:
                    self._start_worker(slot_index, channel_fd)
                elif slot_index in self._pids:
                    _kill_process_group(self._pids[slot_index])
        return False

    def _start_worker(self, slot_index: int, channel_fd: int) -> None:
        def run_worker() -> None:
            os.setpgid(0, 0)
            self._close_wakeup_sockets()
            self._control.close()
            if self._open_files:
                self._open_files.separate_offsets()
            status = get_status_view(self._statuses, slot_index)
            self._entry_point.run_worker(slot_index, status, Connection(channel_fd))

        pid = self._pids[slot_index] = _fork_child(run_worker)
        os.close(channel_fd)
        _send_message(self._control, ProcessEvent(slot_index, pid))

    def _reap_workers(self) -> None:
        for slot_index, pid in list(self._pids.items()):
            reaped_pid, wait_status = os.waitpid(pid, os.WNOHANG)
            if reaped_pid:
                del self._pids[slot_index]
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
                exit_code = os.waitstatus_to_exitcode(wait_status)
                _send_message(self._control, ProcessEvent(slot_index, pid, exit_code))

    def _close_wakeup_sockets(self) -> None:
        signal.set_wakeup_fd(-1)
        self._wakeup_reader.close()
        self._wakeup_writer.close()


def _kill_process_group(pid: int) -> None:
    # Also by pid, since the worker may not have created its group yet.
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _fork_child(target: Callable[[], None]) -> int:
    # A signal handler must not run in the child, where it would unwind the driver's stack.
    with signals.block_stop_signals():
        return os.fork() or _run_and_exit(target)


def _run_and_exit(target: Callable[[], None]) -> NoReturn:
    try:
        target()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _send_message(control: Connection, message: object) -> None:
    with suppress(ConnectionError):  # the next read reports the peer's death
        control.send(message)


def _open_socket(control: Connection) -> socket.socket:
    """Duplicate `control` as a socket, which can pass descriptors."""
    duplicate = socket.socket(fileno=os.dup(control.fileno()))
    duplicate.setblocking(True)  # overrides the program's socket.setdefaulttimeout
    return duplicate


def main() -> None:
    """Run a fork server in a new interpreter. It never loads the job, so it is safe to fork."""
    control_fd, shared_fd, status_size = map(int, sys.argv[1:4])
    statuses = mmap.mmap(shared_fd, 0)
    os.close(shared_fd)
    entry_point = pickle.loads(statuses[status_size:])
    entry_point.on_server_start(forked=False)
    _run_and_exit(_ForkServer(Connection(control_fd), statuses, entry_point, None).serve_commands)
