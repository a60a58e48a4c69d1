"""The driver's event loop for one stage: dispatches tasks and handles the workers' replies."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic

from mincepie.core.errors import FatalJobError
from mincepie.core.splits import Split
from mincepie.engine import messages
from mincepie.engine.bad_records import format_limit_message
from mincepie.engine.observer import JobObserver
from mincepie.engine.partition import PartitionSplit
from mincepie.engine.scheduler import Scheduler, find_pending_spans
from mincepie.storage.block_store import BlockStore
from mincepie.storage.frame_io import CorruptBlockError

log = logging.getLogger("mincepie")

MAX_ATTEMPTS = 3
POLL_INTERVAL = 0.05


@dataclass
class WorkerPool:
    """The state that the stages of a step share."""

    config: messages.StepConfig
    backend: messages.Backend
    store: BlockStore
    observer: JobObserver
    worker_count: int
    started_workers: set[int]  # those that need a tear-down message


class StageRunner:
    """Runs the records of `splits` that `outputs`, from an earlier run or attempt, do not cover."""

    def __init__(
        self,
        pool: WorkerPool,
        stage: messages.Stage,
        splits: Sequence[Split],
        outputs: list[messages.TaskOutput],
        time_slice: float,
    ) -> None:
        self._pool, self._backend, self._observer = pool, pool.backend, pool.observer
        self._stage, self._splits, self._outputs = stage, splits, outputs
        self._time_slice = time_slice
        pending = find_pending_spans(
            len(splits), [(output.start, output.end) for output in outputs]
        )
        split_sizes = [(split.count, split.size) for split in splits]
        self._scheduler = Scheduler(split_sizes, pending, pool.worker_count, time_slice)
        self._busy_workers: set[int] = set()
        self._skipped_records: list[str] = []

    def run(self) -> list[messages.TaskOutput]:
        """Return all of the stage's outputs, in input order."""
        self._add_skipped_records([record for output in self._outputs for record in output.skipped])
        self._observer.on_stage_start(self._stage, self._splits, self._outputs)
        self._dispatch_tasks()
        while not self._scheduler.is_finished:
            for worker in self._scheduler.select_preemptions(monotonic()):
                self._backend.preempt_worker(worker)
            self._handle_replies()
            self._dispatch_tasks()
        self._observer.on_stage_end()
        return sorted(self._outputs, key=lambda output: output.start)

    def _dispatch_tasks(self) -> None:
        if (worker_count := self._backend.worker_count) > self._pool.worker_count:
            self._pool.worker_count = worker_count
            self._scheduler.add_workers(worker_count)
        for worker, spans in self._scheduler.assign_tasks(monotonic()):
            self._busy_workers.add(worker)
            self._pool.started_workers.add(worker)
            splits = [self._splits[span.split] for span in spans]
            task = messages.Task(self._stage, spans, splits, self._time_slice, self._pool.store)
            self._backend.send_task(worker, task)
            self._observer.on_task_start(worker, spans)

    def _receive_replies(self) -> list[tuple[int, messages.Reply]]:
        replies = list(self._backend.receive_replies(POLL_INTERVAL))
        self._busy_workers -= {worker for worker, _ in replies}
        return replies

    def _handle_replies(self) -> None:
        replies = self._receive_replies()
        self._observer.on_tick(self._backend.get_positions)
        for worker, reply in replies:
            if isinstance(reply, messages.TaskResult):
                self._handle_result(worker, reply)
            elif isinstance(reply, messages.WorkerLost):
                self._handle_worker_loss(worker, reply)
            elif isinstance(reply, messages.TaskFailure):
                # The step retries after a corrupt block, which needs every worker idle.
                while isinstance(reply.error, CorruptBlockError) and self._busy_workers:
                    self._receive_replies()
                raise reply.error

    def _handle_result(self, worker: int, result: messages.TaskResult) -> None:
        _, count, seconds, overhead, _ = result.progress
        duration = "a first task" if seconds is None else f"{seconds:.3f} + {overhead:.3f} s"
        log.debug("%s: worker %d did %d records in %s", self._stage.name, worker, count, duration)
        self._observer.on_task_end(worker, result)
        self._scheduler.complete_task(worker, result.progress)
        self._outputs.append(result.output)
        self._add_skipped_records(result.output.skipped)

    def _add_skipped_records(self, records: list[str]) -> None:
        self._skipped_records += records
        if len(self._skipped_records) > (limit := self._pool.config.options.max_bad_records):
            heading = f"{format_limit_message(limit)}; the last of them:"
            raise FatalJobError("\n  ".join([heading, *self._skipped_records[-5:]]))

    def _handle_worker_loss(self, worker: int, loss: messages.WorkerLost) -> None:
        """Requeue the worker's task, or fail after MAX_ATTEMPTS losses at one position."""
        self._observer.on_worker_loss(worker, loss)
        self._pool.started_workers.discard(worker)
        failure = self._scheduler.handle_worker_loss(worker, loss.position)
        if failure is None:  # the worker was idle
            return
        (split_index, record), attempt_count = failure
        cause = f"a worker on {loss.host} {loss.cause}"
        if attempt_count < MAX_ATTEMPTS:
            log.warning("%s; trying its task again", cause)
            return
        split = self._splits[split_index]
        if isinstance(split, PartitionSplit):
            split = replace(split, config=self._pool.config)
        location = f"at {split.locate(record)}" if loss.position else f"while {loss.activity}"
        raise FatalJobError(f"{self._stage.name} failed {MAX_ATTEMPTS} times {location}: {cause}")
