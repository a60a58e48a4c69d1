"""The backend of one step.

The task scheduler's workers are only numbers. Each task takes a free slot, which is a thread of a
Dask worker, and waits for one if the cluster has shrunk.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

from mincepie.backends.dask import protocol
from mincepie.backends.dask.block_store import DaskBlockStore
from mincepie.backends.dask.cluster import DaskWorkerProxy, open_cluster
from mincepie.backends.dask.protocol import WorkerUnavailableError
from mincepie.core.errors import FatalJobError, JobError, format_error
from mincepie.engine import messages
from mincepie.engine.messages import Reply, StepConfig, Task, TaskFailure, WorkerClosed, WorkerLost
from mincepie.engine.worker_status import STATE_DESCRIPTIONS, TEARING_DOWN
from mincepie.storage import frame_io, remote_store
from mincepie.storage.block_store import BlockStore
from mincepie.storage.remote_store import ByteRange, Chunks, get_scratch_root
from mincepie.workers import agent_messages, job_serialization, source_archive
from mincepie.workers.bootstrap import SerializedTask, StepDescriptor, serialize_task
from mincepie.workers.log_forwarding import emit_log_records
from mincepie.workers.placement import Location, WorkerPlacement, place_worker
from mincepie.workers.worker_process import FetchRequest, LogRecords, WorkerMessage

log = logging.getLogger("mincepie")

_MAX_CONCURRENT_COPIES = 8  # each one passes through the Dask scheduler's memory


@dataclass(eq=False)
class _WorkerSlot:
    proxy: DaskWorkerProxy
    placement: WorkerPlacement
    is_busy: bool = False
    is_preempting: bool = False

    @property
    def is_available(self) -> bool:
        return not self.is_busy and self.proxy.accepts_tasks


class DaskBackend(messages.Backend):
    def __init__(self, config: StepConfig, store: BlockStore) -> None:
        self._store, self._remote_store = store, DaskBlockStore()
        store.attach_remotes(self._remote_store)
        self._config, self._exit_stack = config, ExitStack()
        self._cluster = self._exit_stack.enter_context(open_cluster(config.options.address))
        self._descriptor: StepDescriptor | None = None
        self._replies: SimpleQueue[tuple[int, Reply | LogRecords]] = SimpleQueue()
        self._futures: set[Future[Any]] = set()
        self._closing_workers: list[int] = []
        # Only the event loop uses the attributes below.
        self._slots: list[_WorkerSlot] = []
        self._last_slots: dict[int, _WorkerSlot] = {}  # by worker
        self._slot_ids = count()
        self._slots_changed = asyncio.Condition()
        self._copy_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_COPIES)
        self._start_coroutine(self._monitor_cluster())

    @property
    def worker_count(self) -> int:
        return self._cluster.count_workers(self._config.options.num_clients)

    @property
    def departure_count(self) -> int:
        return self._cluster.departure_count

    def send_task(self, worker: int, task: Task | None) -> None:
        if self._descriptor is None:
            self._descriptor = StepDescriptor.from_bundle(
                self._config, job_serialization.build_bundle(self._config), {}
            )
            source_archive.append_archive(self._descriptor.bundle_path)
        if task is None:
            self._closing_workers.append(worker)
            return
        if is_shuffle := task.stage.name == "map" and self._config.reducer is not None:
            self._remote_store.shuffle_directories.add(task.stage.directory)
        run_task = partial(self._run_task, worker, serialize_task(task), copy_output=not is_shuffle)
        self._start_coroutine(self._enqueue_reply(worker, run_task))

    def receive_replies(self, timeout: float) -> list[tuple[int, Reply]]:
        self._cluster.check_connection()
        if self._closing_workers:
            first_worker, *other_workers = self._closing_workers
            self._closing_workers = []
            self._start_coroutine(self._enqueue_reply(first_worker, self._close_slots))
            return [(worker, WorkerClosed({})) for worker in other_workers]
        replies = []
        with suppress(Empty):
            replies.append(self._replies.get(timeout=timeout))
            while True:
                replies.append(self._replies.get_nowait())
        return emit_log_records(replies)

    def preempt_worker(self, worker: int) -> None:
        self._start_coroutine(self._send_preemption(worker))

    def close(self) -> None:
        # If the scheduler is unreachable, the agents close by themselves.
        with self._exit_stack, suppress(FatalJobError):
            for future in list(self._futures):
                future.cancel()
            if self._descriptor:
                self._cluster.run_coroutine(self._finish_step(self._descriptor.bundle_path))

    def _start_coroutine(self, coroutine: Coroutine[Any, Any, None]) -> None:
        future = self._cluster.start_coroutine(coroutine)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)

    async def _monitor_cluster(self) -> None:
        was_empty = False
        while True:
            if not was_empty and not self._cluster.thread_count:
                log.warning("waiting for a worker to join the Dask cluster")
            was_empty = not self._cluster.thread_count
            await asyncio.sleep(protocol.REFRESH_INTERVAL)
            await self._cluster.refresh_workers()
            await self._notify_waiters()

    async def _notify_waiters(self) -> None:
        async with self._slots_changed:
            self._slots_changed.notify_all()

    async def _enqueue_reply(self, worker: int, get_reply: Callable[[], Awaitable[Reply]]) -> None:
        try:
            reply = await get_reply()
        except JobError as error:
            reply = TaskFailure(error)
        except Exception as error:
            reply = TaskFailure(FatalJobError(format_error(error, "a call to Dask failed")))
        self._replies.put((worker, reply))

    async def _run_task(self, worker: int, task: SerializedTask, *, copy_output: bool) -> Reply:
        async with self._slots_changed:
            while not (slot := self._find_slot(worker)):
                await self._slots_changed.wait()
            self._last_slots[worker], slot.is_busy, slot.is_preempting = slot, True, False
        try:
            reply = await self._run_in_slot(slot, task)
            path = reply.output.path if isinstance(reply, messages.TaskResult) else ""
            if copy_output and remote_store.get_owner_id(path):
                async with self._copy_semaphore:
                    await self._remote_store.copy_block(slot.proxy, path, task.directory)
            return reply
        except WorkerUnavailableError:
            slot.proxy.mark_departed()  # if it is still alive, it rejoins with a new agent
            return WorkerLost("left the Dask cluster", slot.proxy.host, None, "running its task")
        finally:
            slot.is_busy = False
            await self._notify_waiters()

    async def _run_in_slot(self, slot: _WorkerSlot, task: SerializedTask) -> Reply:
        message: WorkerMessage = await slot.proxy.exchange_message(
            self._descriptor, slot.placement, task
        )
        while isinstance(message, FetchRequest | LogRecords):
            chunks = None
            if isinstance(message, FetchRequest):
                chunks = await asyncio.to_thread(self._read_driver_chunks, message.ranges)
            else:  # log handlers may block, so they run in the caller's thread
                self._replies.put((slot.placement.worker, message))
            message = await slot.proxy.exchange_message(self._descriptor, slot.placement, chunks)
        return message

    def _read_driver_chunks(self, ranges: list[ByteRange]) -> Chunks:
        """Read what no agent could supply: the driver's own files, and its copies of blocks."""
        chunks = [
            frame_io.read_range(byte_range) if get_scratch_root(byte_range.path) else None
            for byte_range in ranges
        ]
        return remote_store.fill_missing_chunks(ranges, chunks, self._store.fetch_ranges)

    def _find_slot(self, worker: int) -> _WorkerSlot | None:
        """Prefer the worker's last slot, where a split may be open, and then any existing slot."""
        if (last_slot := self._last_slots.get(worker)) and last_slot.is_available:
            return last_slot
        self._slots = [slot for slot in self._slots if not slot.proxy.departed.is_set()]
        return next((slot for slot in self._slots if slot.is_available), None) or self._add_slot()

    def _add_slot(self) -> _WorkerSlot | None:
        slot_counts = Counter(slot.proxy for slot in self._slots)
        proxies = self._cluster.proxies.values()
        usable = [proxy for proxy in proxies if proxy.accepts_tasks]
        usable = [proxy for proxy in usable if slot_counts[proxy] < proxy.thread_count]
        if not usable:
            return None
        proxy = min(usable, key=slot_counts.__getitem__)
        location = Location(proxy.host)
        thread_count = sum(other.thread_count for other in proxies if other.host == proxy.host)
        host_load = Counter({location: min(self.worker_count, thread_count)})
        host_slots = [slot for slot in self._slots if slot.proxy.host == proxy.host]
        used_indexes = {slot.placement.index_on_host for slot in host_slots}
        placement = place_worker(next(self._slot_ids), location, host_load, used_indexes)
        self._slots.append(_WorkerSlot(proxy, placement))
        return self._slots[-1]

    async def _send_preemption(self, worker: int) -> None:
        slot = self._last_slots.get(worker)
        if self._descriptor and slot and slot.is_busy and not slot.is_preempting:
            slot.is_preempting = True
            request = agent_messages.PreemptWorker(
                self._descriptor.bundle_path, slot.placement.worker
            )
            with suppress(WorkerUnavailableError):
                await slot.proxy.call_agent(request)
            slot.is_preempting = False

    async def _close_slots(self) -> Reply:
        """Return one reply for all slots, since they do not map one to one to workers."""

        async def close_slot(slot: _WorkerSlot) -> Reply | None:
            with suppress(WorkerUnavailableError):
                return await self._run_in_slot(slot, serialize_task(None))
            return None

        counters: Counter[str] = Counter()
        for reply in await asyncio.gather(*map(close_slot, self._slots)):
            if isinstance(reply, WorkerClosed):
                counters.update(reply.counters)
            elif isinstance(reply, TaskFailure) or (
                isinstance(reply, WorkerLost) and reply.activity == STATE_DESCRIPTIONS[TEARING_DOWN]
            ):
                return reply
        return WorkerClosed(counters)

    async def _finish_step(self, step: str) -> None:
        proxies = {slot.proxy for slot in self._slots}
        await self._cluster.broadcast_request(agent_messages.FinishStep(step), proxies)
