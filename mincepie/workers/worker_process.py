"""The main loop of a worker process: reset inherited state, then reply to each task."""

import functools
import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

from mincepie.core import resources, signals, stdio
from mincepie.core.errors import JobError, wrap_user_errors
from mincepie.engine.messages import Reply, StepConfig, Task, TaskFailure
from mincepie.engine.worker import Worker
from mincepie.engine.worker_status import WorkerStatus
from mincepie.storage import frame_io, remote_store
from mincepie.storage.block_store import BlockStore

if TYPE_CHECKING:
    from mincepie.workers.log_forwarding import LogConfig

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def redirect_stdio() -> None:
    """Leave stdin and stdout to the driver. Output of user code goes to stderr."""
    with open(os.devnull, "rb") as devnull:
        os.dup2(devnull.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = open(  # noqa: SIM115
        2, "w", buffering=1, errors="backslashreplace", closefd=False
    )


class FetchRequest(NamedTuple):
    """A request for bytes on another host, from a worker to its supervisor or between agents."""

    ranges: list[remote_store.ByteRange]

    def read_local_chunks(self) -> remote_store.Chunks:
        return list(map(frame_io.read_range, self.ranges))


class LogRecords(NamedTuple):
    """Records for the driver's log handlers. They stay pickled until they reach the driver."""

    records: list[bytes]


#: What a supervisor receives from a worker.
WorkerMessage = Reply | FetchRequest | LogRecords


class _SupervisorBlockStore(remote_store.RemoteBlockStore):
    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._send_lock = threading.RLock()  # any thread of user code may log

    def send_message(self, message: WorkerMessage) -> None:
        if self._channel.closed:  # in a forked child, where the lock may never be released
            raise BrokenPipeError
        with self._send_lock:
            self._channel.send(message)

    def fetch_ranges(self, ranges: list[remote_store.ByteRange]) -> list[bytes | None]:
        self.send_message(FetchRequest(ranges))
        chunks: list[bytes | None] = self._channel.recv()
        return chunks


def serve_tasks(
    load_config: Callable[[BlockStore], StepConfig],
    index_on_host: int,
    workers_on_cores: int,
    status: WorkerStatus,
    channel: Connection,
    unpickle_task: Callable[[bytes, BlockStore], Task | None] = lambda data, store: pickle.loads(
        data
    ),
    log_config: "LogConfig | None" = None,
) -> None:
    """Run the tasks that arrive on `channel`, until it closes.

    With `log_config`, log records go to the driver; without it, to the inherited handlers.
    """
    from mincepie.workers.descriptors import flush_inherited_files

    _reset_process_state(workers_on_cores)
    # A mapper's own children must not keep the channel open after this process dies.
    os.set_inheritable(channel.fileno(), False)
    os.register_at_fork(after_in_child=channel.close)
    supervisor = _SupervisorBlockStore(channel)
    store = BlockStore(supervisor)

    def load_job() -> StepConfig:
        if log_config is None:
            return load_config(store)
        log_config.configure_logging(
            supervisor.send_message
        )  # makes basicConfig in a module a no-op
        config = load_config(store)
        log_config.configure_logging(
            supervisor.send_message
        )  # removes the handlers that imports added
        return config

    worker: Worker | None = None
    descriptors = _list_descriptors()
    with suppress(EOFError, ConnectionError):
        while True:
            message = channel.recv_bytes()
            try:
                with wrap_user_errors("loading the job in a worker"):
                    worker = worker or Worker(load_job(), index_on_host, status)
                    task = unpickle_task(message, store)
            except JobError as error:
                supervisor.send_message(_strip_error_causes(TaskFailure(error)))
                continue
            if task:
                task.store.include_store(store)
            reply: Reply = worker.run_task(task)
            if task is None:
                worker = None
                if descriptors is None or _list_descriptors() != descriptors:
                    gc.collect()  # closes the files that user code left open
            stdio.flush_streams()
            try:
                with wrap_user_errors("flushing a file that the script opened"):
                    flush_inherited_files()
            except JobError as error:
                reply = reply if isinstance(reply, TaskFailure) else TaskFailure(error)
            supervisor.send_message(_strip_error_causes(reply))


def _strip_error_causes(reply: Reply) -> Reply:
    """Keep only an error's message. If tblib is loaded, pickle would include its causes too."""
    if isinstance(reply, TaskFailure):
        return TaskFailure(type(reply.error)(*reply.error.args))
    return reply


def _list_descriptors() -> list[str] | None:
    with suppress(OSError):
        return os.listdir("/dev/fd")
    return None


def _reset_process_state(workers_on_cores: int) -> None:
    gc.freeze()  # collecting inherited objects would copy all of their pages
    signals.set_stop_handler(signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals.STOP_SIGNALS)
    if "numpy.random" in sys.modules:  # or every worker would draw the same numbers
        sys.modules["numpy.random"].seed()
    limit_threads(workers_on_cores)


def get_thread_pools() -> list[Any]:
    """The pools of loaded libraries. The driver calls this before forking, to fill the cache."""
    return _find_thread_pools(len(sys.modules)) if "numpy" in sys.modules else []


@functools.lru_cache(1)
def _find_thread_pools(module_count: int) -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().lib_controllers)


def limit_threads(workers_on_cores: int) -> None:
    """Limit libraries to one worker's share of the cores, unless the environment sets a limit."""
    if any(name in os.environ for name in _THREAD_COUNT_VARIABLES):
        return
    thread_count = max(1, resources.count_cores() // workers_on_cores)
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)))
    for pool in get_thread_pools():  # these have already read the variables
        if pool.num_threads > thread_count:
            pool.set_num_threads(thread_count)
    if "pyarrow" in sys.modules:
        sys.modules["pyarrow"].set_cpu_count(thread_count)
