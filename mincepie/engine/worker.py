"""Runs tasks: each is a pure function from some records to one block.

Every backend uses this module, in a worker process or in the driver's own.
"""

import contextvars
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from time import monotonic, monotonic_ns
from typing import TYPE_CHECKING, Any, NoReturn

from mincepie.checkpoint import fingerprint
from mincepie.core import counters
from mincepie.core.base import IdentityMapper
from mincepie.core.batch import Batch
from mincepie.core.errors import BadInput, FatalJobError, JobError
from mincepie.core.keys import canonicalize_keys
from mincepie.core.sort_keys import get_sort_key
from mincepie.core.splits import Record, Split
from mincepie.core.task_context import CallStreams, TaskContext
from mincepie.engine import messages, sinks, user_code
from mincepie.engine.bad_records import BadRecordHandler
from mincepie.engine.encoder import ColumnEncoder
from mincepie.engine.messages import Stage, StepConfig, Task, TaskOutput, TaskResult
from mincepie.engine.partition import PartitionSplit, describe_key
from mincepie.engine.record_loop import Call, RecordLoop
from mincepie.engine.scheduler import Position, Span, TaskProgress
from mincepie.engine.slices import SliceSplit
from mincepie.engine.step_output import MergeSplit, get_output_key_function
from mincepie.engine.user_code import UserCodeInvoker, wrap_error
from mincepie.engine.worker_status import (
    CALLING,
    DEADLINE,
    ENGINE,
    RECORD,
    SPLIT,
    STATE,
    WorkerStatus,
)
from mincepie.storage.blocks import BlockWriter
from mincepie.storage.external_sort import RunWriter

if TYPE_CHECKING:
    from mincepie.engine import metrics


class Worker:
    def __init__(
        self, config: StepConfig, index: int, status: WorkerStatus, *, in_driver: bool = False
    ) -> None:
        self.config, self.status, self.in_driver = config, status, in_driver
        self.context = TaskContext(index)
        self.invoker = UserCodeInvoker(config, status, self.context)
        #: The split that the last task stopped in, to continue without rereading it.
        self.cursor: tuple[Stage, Position, Iterator[Record]] | None = None
        self.split_cache: dict[Any, Any] = {}
        self._module_count = len(sys.modules)
        self._previous_stage: Stage | None = None
        self.encoder = ColumnEncoder(0)

    def run_task(self, task: Task | None) -> messages.Reply:
        """Run a task; for None, tear down."""
        token = counters.CURRENT_CONTEXT.set(self.context)
        try:
            if task is not None:
                return self._execute_task(task)
            self.cursor, self.split_cache = None, {}
            self.invoker.tear_down()
            return messages.WorkerClosed(self.context.swap_counters({}))
        except JobError as error:
            return messages.TaskFailure(error)
        except Exception as error:
            return messages.TaskFailure(wrap_error(error, "a worker failed"))
        finally:
            counters.CURRENT_CONTEXT.reset(token)

    def _execute_task(self, task: Task) -> TaskResult:
        self.status[STATE] = ENGINE
        self.status[DEADLINE] = monotonic_ns() + int(task.time_slice * 1e9)
        if task.stage != self._previous_stage:
            self.encoder = ColumnEncoder(task.stage.min_columnar_pairs)
        block = BlockWriter(task.stage.directory)
        try:
            output, progress, task_metrics = _TaskExecution(self, task, block).run()
            if len(sys.modules) > self._module_count:
                self._module_count = len(sys.modules)
                if self.config.options.checkpoint:
                    output.sources = fingerprint.hash_user_sources()
                if self._previous_stage != task.stage:  # import time would count as record time
                    progress = progress._replace(seconds=None)
            self._previous_stage = task.stage
            block.close(output.to_summary())
        except BaseException:
            block.discard()
            self.context.swap_counters({})
            raise
        return TaskResult(output, progress, task_metrics)


class _TaskExecution:
    """The state of one running task."""

    def __init__(self, worker: Worker, task: Task, block: BlockWriter) -> None:
        self._worker, self._task, self._block = worker, task, block
        self._config, self._status, self._stage = worker.config, worker.status, task.stage
        self._sink = self._choose_sink()
        self._metrics_sink: metrics.MetricsSink | None = None
        if self._config.collects_metrics:
            from mincepie.engine.metrics import MetricsSink

            counting = self._stage.name == "map" and _hides_counts(self._config.reducer)
            self._sink = self._metrics_sink = MetricsSink(self._sink, counting=counting)
        self._loop = RecordLoop(self._sink, self._status, worker.context)
        self._bad_records = BadRecordHandler(self._config, worker.context, self._locate_record)
        self._skips_errors = self._stage.name == "map" and self._config.options.max_bad_records > 0
        self._split = task.splits[0]
        self._split_lengths: dict[int, int] = {}
        self._record_count = 0
        self._start_time, self._setup_seconds = monotonic(), 0.0

    def run(self) -> TaskResult:
        self._worker.context.stream = _create_streams(self._worker, self._stage)
        for span, split in zip(self._task.spans, self._task.splits, strict=True):
            self._split = split
            split.bind_cache(self._worker.split_cache)
            end = self._run_span(span)
            if end < span.end or monotonic_ns() > self._status[DEADLINE]:
                break
        self._loop.flush()
        stop_time = monotonic()
        self._sink.flush()
        block, start = self._block, self._task.spans[0].position
        # What a background thread counts from here on is sent with the next reply.
        counts, skipped = self._worker.context.swap_counters({}), self._bad_records.skipped
        sections = block.write_index()
        output = TaskOutput(block.path, start, end, sections, block.pair_count, counts, skipped)
        output.columnar_pair_count = block.columnar_pair_count
        # The time of setUp does not predict that of later records.
        seconds = stop_time - self._start_time - self._setup_seconds
        overhead = monotonic() - stop_time
        progress = TaskProgress(end, self._record_count, seconds, overhead, self._split_lengths)
        task_metrics = self._metrics_sink and self._metrics_sink.build_metrics(self._setup_seconds)
        return TaskResult(output, progress, task_metrics)

    def _run_span(self, span: Span) -> Position:
        self._status[RECORD], self._status[SPLIT] = span.start, span.split
        self._sink.begin_split(span.split)
        try:
            record, is_exhausted = self._run_in_bulk(span) or self._run_records(span)
            if self._stage.name == "reduce":  # each partition is a separate section
                self._loop.flush()
        except FatalJobError:
            raise
        except BaseException as error:
            self._raise_failure(error)
        self._record_count += record - span.start
        if not is_exhausted:
            return span.split, record
        self._split_lengths[span.split] = record
        return span.split + 1, 0

    def _run_in_bulk(self, span: Span) -> tuple[int, bool] | None:
        """Process a span that needs no user code, a batch at a time. Returns as `_run_records`."""
        if isinstance(self._split, SliceSplit) and self._split.is_columnar:
            is_identity = (
                self._stage.name == "map" and self._get_mapper(span.split) is IdentityMapper
            )
            return self._copy_slice(self._split, span) if is_identity else None
        if isinstance(self._split, MergeSplit):
            for merged_batch in self._split.read_batches(self._config.scratch):
                self._sink.add_batch(merged_batch)
            return 1, True
        if not isinstance(self._split, PartitionSplit):
            return None
        self._split.config = self._config
        combiner = self._worker.invoker.get_combiner()
        aggregate = combiner.aggregate if combiner and span[1:] == (0, None) else None
        if aggregate and (batch := self._split.reduce_columns(aggregate)):
            self._sink.add_batch(batch)
            return batch.pair_count, True
        return None

    def _copy_slice(self, split: SliceSplit, span: Span) -> tuple[int, bool]:
        stop = split.count if span.stop is None else min(span.stop, split.count)
        self._loop.flush()
        for batch in replace(split, count=stop).read_batches(split.store, span.start):
            if isinstance(batch, Batch):
                batch = batch._replace(keys=canonicalize_keys(batch.keys))
            self._sink.add_batch(batch)
        return stop, stop == split.count

    def _get_mapper(self, split: int) -> Any:
        return self._config.mappers[bisect_right(self._stage.source_ends, split)]

    def _run_records(self, span: Span) -> tuple[int, bool]:
        """Return the next record's index, and whether the split is exhausted."""
        worker = self._worker
        if worker.cursor and worker.cursor[:2] == (self._stage, span.position):
            cursor = worker.cursor[2]
        else:
            worker.cursor = None  # its memory is needed for the next one
            cursor = iter(self._split.read(span.start))
        worker.cursor = None
        records = cursor if span.stop is None else islice(cursor, span.stop - span.start)
        first = next(records, None)
        if first is None:  # no setUp for a task that starts past the end
            return span.start, True
        call = self._choose_call(span.split)
        on_bad_input = self._bad_records.skip_unreadable if self._skips_errors else _raise_bad_input
        record, timed_out = self._loop.run(chain([first], records), span.start, call, on_bad_input)
        self._split.check_records(span.start, record)
        worker.context.record = (None, None)
        if record != self._split.count and (timed_out or record == span.stop):
            worker.cursor = self._stage, (span.split, record), cursor
            return record, False
        return record, True

    def _choose_call(self, split: int) -> Call:
        if self._stage.function:
            return partial(_apply_to_split, self._stage.function, self._status)
        start_time, invoker = monotonic(), self._worker.invoker
        is_reduce = self._stage.name == "reduce"
        mapper = self._get_mapper(split)
        call = invoker.get_reduce_function() if is_reduce else invoker.get_map_function(mapper)
        self._setup_seconds += monotonic() - start_time
        if self._metrics_sink and is_reduce and not _hides_counts(self._config.reducer):
            return self._metrics_sink.wrap_reduce(call)
        if not self._skips_errors:
            return call
        if user_code.get_batch_size(mapper):
            return self._bad_records.wrap_map_batch(call)
        return self._bad_records.wrap_map(call)

    def _choose_sink(self) -> sinks.Sink:
        config, stage, block, encoder = self._config, self._stage, self._block, self._worker.encoder
        if stage.name == "map" and config.reducer:
            combiner = self._worker.invoker.get_combiner()
            return sinks.ShuffleSink(block, encoder, stage.partition_count, config.memory, combiner)
        if stage.name in ("map", "reduce") and (key_function := get_output_key_function(config)):
            run_writer = RunWriter(block, key_function, config.memory // 2, config.options.limit)
            return sinks.SortingSink(run_writer, encoder)
        return sinks.OrderedSink(
            block, encoder, stage.partition_count if stage.name == "reduce" else 0
        )

    def _locate_record(self, row: int | None) -> str:
        if isinstance(self._split, PartitionSplit) and not self._split.is_single_record:
            return describe_key(self._worker.context.record[0])
        # In an empty context, so that reading the split again counts nothing twice.
        return contextvars.Context().run(self._split.locate, self._status[RECORD], row)

    def _raise_failure(self, error: BaseException) -> NoReturn:
        if isinstance(error, KeyboardInterrupt) and self._worker.in_driver:
            raise error
        if self._status[STATE] == CALLING:
            location = self._locate_record(error.row if isinstance(error, BadInput) else None)
            raise wrap_error(error, f"{self._stage.name} failed at {location}") from error
        activity = "grouping keys" if self._stage.name == "reduce" else "reading the input"
        raise wrap_error(error, f"{activity} failed") from error


def _create_streams(worker: Worker, stage: Stage) -> CallStreams:
    """Create the `self.rng` streams for one task's records."""
    status, context = worker.status, worker.context

    def describe_call() -> str:
        if stage.name == "reduce":  # a key's partition depends on the number of workers
            return repr(get_sort_key(context.record[0]))
        # Not the key, which records may share and which may contain the input's path.
        source_index = bisect_right(stage.source_ends, status[SPLIT])
        first_split = stage.source_ends[source_index - 1] if source_index else 0
        return f"{source_index} {status[SPLIT] - first_split} {status[RECORD]}"

    seed = f"{worker.config.rng_seed} {stage.name}"
    return CallStreams(seed, lambda: (status[SPLIT], status[RECORD]), describe_call)


def _hides_counts(reducer: Any) -> bool:
    """Whether the calls of `reduce` do not show how many values each key has."""
    return user_code.has_combiner(reducer) or user_code.is_partition_reducer(reducer)


def _raise_bad_input(key: Any, error: BadInput) -> NoReturn:
    raise error


def _apply_to_split(function: Any, status: WorkerStatus, key: Any, split: Split) -> Any:
    status[STATE] = ENGINE  # --task_timeout is for the user's calls
    return ((key, function(split)),)
