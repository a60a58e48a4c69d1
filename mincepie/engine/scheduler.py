"""Assigns records to workers. Events in, tasks out; no I/O and no clock of its own.

Work is a set of spans of records. A task is a list of consecutive spans, sized from the seconds per
record of earlier tasks: one record at first, then up to a time slice, and an equal share near the
end. A task also stops when its time slice expires or it is preempted, and the rest is requeued.

A split with an unknown record count is normally assigned whole. When workers would otherwise idle
and calls are slow, it is cut speculatively: a task that starts past its end reads no records.

On an overloaded host a short task's time is mostly CPU wait, which looks like slow calls. Waiting
only adds time, so once a task has shown that calls are fast, only a later, long task can show that
they have become slow. Until then, speculative cuts are made large enough to give that evidence.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

#: A split's number and a record's number in it. The end of a split is `(split + 1, 0)`.
Position = tuple[int, int]
#: A position, and the number of workers that have been lost there.
FailureCount = tuple[Position, int]

_SLOW_CALL_SECONDS = 0.001  # above this, rereading a split costs little relative to the calls
_MAX_REREAD_BYTES = 16 << 20  # the largest split that several workers may each read
_IDLE_TIMEOUT = 0.05  # idle seconds before running tasks are preempted
_MIN_FAST_RECORDS = 16  # a task with this many fast records shows that calls are fast
_PROBE_RECORDS, _PROBE_SECONDS = 1024, 1.0  # a speculative cut is enlarged to the smaller of these
_MAX_WAIT_SECONDS = 0.5  # CPU wait is assumed to add less than this to a task
_MIN_FAST_SECONDS = 0.05  # the shortest task, once calls are known to be fast


class Span(NamedTuple):
    split: int
    start: int
    stop: int | None = None

    @property
    def position(self) -> Position:
        return self.split, self.start

    @property
    def end(self) -> Position:
        return (self.split + 1, 0) if self.stop is None else (self.split, self.stop)


class TaskProgress(NamedTuple):
    """A finished task's report to the scheduler."""

    end: Position
    record_count: int
    seconds: float | None  # None if the time does not predict that of later records
    overhead_seconds: float  # seconds spent closing the block
    split_lengths: dict[int, int]  # for each split read to its end, an upper bound on its records


class _RunningTask(NamedTuple):
    spans: list[Span]
    record_count: float  # an estimate
    due_time: float
    start_time: float
    expected_fast: bool


def find_pending_spans(
    split_count: int, completed: Iterable[tuple[Position, Position]]
) -> Iterator[Span]:
    """Yield the spans that the `completed` (start, end) intervals do not cover."""
    split, record = 0, 0
    for start, end in [*sorted(completed), ((split_count, 0), (split_count, 0))]:
        while split < start[0]:
            yield Span(split, record)
            split, record = split + 1, 0
        if (split, record) < start:
            yield Span(split, record, start[1])
        split, record = max(end, (split, record))


class Scheduler:
    def __init__(
        self,
        split_sizes: Sequence[tuple[int | None, int]],
        pending: Iterable[Span],
        worker_count: int,
        time_slice: float,
    ) -> None:
        """`split_sizes` has each split's count of records, or None, and its size in bytes."""
        self._split_sizes, self._worker_count, self._time_slice = (
            split_sizes,
            worker_count,
            time_slice,
        )
        self._pending: dict[Position, Span] = {}
        self._queue: list[Position] = []  # a heap; entries no longer pending are skipped
        self._pending_records = self._pending_bytes = 0
        self._idle_workers = list(reversed(range(worker_count)))
        self._running: dict[int, _RunningTask] = {}
        self._due_time_sum = self._running_records = 0.0
        self._stop_positions: dict[int, Position] = {}
        self._split_lengths: dict[int, int] = {}
        self._seen_records = self._seen_bytes = 0
        self._record_seconds: float | None = None
        self._min_record_seconds = math.inf  # since the last interrupted task
        self._calls_are_fast = False
        self._overhead = 0.0
        self._failure_counts: Counter[Position] = Counter()
        self._start_time: float | None = None
        self._idle_since: float | None = None
        for span in pending:
            self._add_pending(span)

    @property
    def is_finished(self) -> bool:
        return not self._pending and not self._running

    def add_workers(self, worker_count: int) -> None:
        """Grow the pool to `worker_count` workers."""
        self._idle_workers[:0] = reversed(range(self._worker_count, worker_count))
        self._worker_count = max(self._worker_count, worker_count)

    def assign_tasks(self, now: float) -> Iterator[tuple[int, list[Span]]]:
        """Yield (worker, spans) for each idle worker that gets a task."""
        self._start_time = now if self._start_time is None else self._start_time
        elapsed = now - self._start_time
        while self._idle_workers and (span := self._select_span(self._idle_workers[-1], elapsed)):
            worker = self._idle_workers.pop()
            spans, record_count = self._take_spans(span, self._compute_task_size(now))
            due_time = now + record_count * (self._record_seconds or 0)
            self._running[worker] = _RunningTask(
                spans, record_count, due_time, now, self._calls_are_fast
            )
            self._running_records += record_count
            self._due_time_sum += due_time
            self._idle_since = None
            yield worker, spans

    def select_preemptions(self, now: float) -> list[int]:
        """Return the workers that should stop, so that idle ones can share their records."""
        if not self._idle_workers or self._pending:
            return []
        if self._idle_since is None:
            self._idle_since = now
        if now - self._idle_since < max(_IDLE_TIMEOUT, 2 * self._overhead):
            return []
        self._idle_since = now
        min_age = 0 if self._has_slow_calls() else _MAX_WAIT_SECONDS
        return [
            worker
            for worker, task in self._running.items()
            if now - task.start_time >= min_age and self._is_divisible(task.spans)
        ]

    def complete_task(self, worker: int, progress: TaskProgress) -> None:
        for split, count in progress.split_lengths.items():
            if self._split_sizes[split][0] is None and split not in self._split_lengths:
                self._seen_records += count
                self._seen_bytes += self._get_size(split)
            self._split_lengths[split] = min(count, self._split_lengths.get(split, count))
        if progress.record_count and progress.seconds is not None:
            self._update_timing(self._running[worker], progress, progress.seconds)
            self._overhead = progress.overhead_seconds
        self._stop_positions[worker] = progress.end
        for span in self._release_worker(worker):
            if span.end > progress.end:
                self._add_pending(Span(*max(span.position, progress.end), span.stop))

    def handle_worker_loss(self, worker: int, position: Position | None) -> FailureCount | None:
        """Requeue a lost worker's task. Return the failed position and its failure count."""
        if worker not in self._running:
            return None
        spans = self._release_worker(worker)
        position = position or spans[0].position
        self._failure_counts[position] += 1
        for span in spans:
            # The retry stops before that record, so that the preceding output is kept.
            if span.position < position < span.end:
                self._add_pending(span._replace(stop=position[1]))
                self._add_pending(span._replace(start=position[1]))
            else:
                self._add_pending(span)
        return position, self._failure_counts[position]

    def _update_timing(self, task: _RunningTask, progress: TaskProgress, seconds: float) -> None:
        record_seconds = max(seconds / progress.record_count, 1e-9)
        is_fast = progress.record_count >= _MIN_FAST_RECORDS and record_seconds < _SLOW_CALL_SECONDS
        is_interrupted = progress.end < task.spans[-1].end
        is_long = seconds >= min(_MAX_WAIT_SECONDS, self._time_slice)
        may_indicate_slow_calls = task.expected_fast and is_interrupted and is_long
        if self._calls_are_fast and not (is_fast or may_indicate_slow_calls):
            return
        self._record_seconds, self._calls_are_fast = record_seconds, is_fast
        if is_interrupted or record_seconds < self._min_record_seconds:
            self._min_record_seconds = record_seconds

    def _has_slow_calls(self) -> bool:
        return self._record_seconds is None or self._record_seconds >= _SLOW_CALL_SECONDS

    def _release_worker(self, worker: int) -> list[Span]:
        task = self._running.pop(worker)
        self._due_time_sum -= task.due_time
        self._running_records -= task.record_count
        self._idle_workers.append(worker)
        return task.spans

    def _select_span(self, worker: int, elapsed: float) -> Span | None:
        """Select a task's first span, preferring the split that `worker` still has open."""
        position = self._stop_positions.pop(worker, None)
        span = self._pending.get(position) if position else None
        if span and span.start and not self._is_empty(span):
            return span
        while self._queue:
            span = self._pending.get(self._queue[0])
            if span and not self._is_empty(span):
                # A tiny job finishes before a worker could start on a speculative cut.
                is_speculative = span.start and self._split_sizes[span.split][0] is None
                is_within_idle_timeout = self._running and elapsed < _IDLE_TIMEOUT
                return None if is_speculative and is_within_idle_timeout else span
            heapq.heappop(self._queue)
            if span:
                self._remove_pending(span)
        return None

    def _compute_task_size(self, now: float) -> float:
        """Return the target number of records in the next task."""
        if self._record_seconds is None:
            return 1
        running_seconds = max(0.0, self._due_time_sum - now * len(self._running))
        if self._calls_are_fast:  # a due time may come from a first call that was far slower
            running_seconds = min(running_seconds, self._running_records * self._record_seconds)
        pending_records = self._pending_records + self._pending_bytes * self._get_density()
        pending_seconds = pending_records * self._record_seconds
        share_seconds = (pending_seconds + running_seconds) / self._worker_count
        if pending_seconds < 1.4 * share_seconds:  # too little would be left to be worth a task
            share_seconds *= 1.4
        min_seconds = max(4 * self._overhead, _MIN_FAST_SECONDS if self._calls_are_fast else 0)
        return max(1, min(self._time_slice, max(share_seconds, min_seconds)) / self._record_seconds)

    def _take_spans(self, span: Span | None, target_count: float) -> tuple[list[Span], float]:
        spans: list[Span] = []
        record_count = 0.0
        while span and record_count + 1 <= target_count:
            self._remove_pending(span)
            stop = self._find_task_stop(span, int(target_count - record_count))
            if stop is not None:
                self._add_pending(span._replace(start=stop))
                span = span._replace(stop=stop)
            spans.append(span)
            record_count += self._estimate_records(span)
            is_unknown = self._split_sizes[span.split][0] is None and not self._seen_bytes
            if span.stop is not None or is_unknown or span.end in self._failure_counts:
                break
            span = self._pending.get(span.end)
        return spans, record_count

    def _find_task_stop(self, span: Span, target_count: int) -> int | None:
        """Return the record at which to cut `span`, or None to assign all of it."""
        stop = self._split_sizes[span.split][0] if span.stop is None else span.stop
        if stop is None:
            if len(self._pending) >= self._worker_count - 1 or not self._should_divide(span):
                return None
            # Each task reads the split again, so they must grow even if little seems to be left.
            slice_records = int(self._time_slice / (self._record_seconds or 1))
            min_count = min(span.start // (4 * self._worker_count), slice_records)
            # Shorter near the start, so that a tiny file's slow calls reach every worker.
            probe_seconds = _PROBE_SECONDS / (1 if span.start > 2 * self._worker_count else 4)
            probe_count = min(_PROBE_RECORDS, int(probe_seconds / self._min_record_seconds))
            target_count = min(target_count, 1 + span.start // self._worker_count)
            return span.start + max(min_count, probe_count, target_count)
        return span.start + target_count if span.start + target_count < stop else None

    def _should_divide(self, span: Span) -> bool:
        size = self._get_size(span.split)
        is_single_record = self._seen_bytes and size * self._get_density() < 1.5 and span.start < 2
        return self._has_slow_calls() and size <= _MAX_REREAD_BYTES and not is_single_record

    def _is_divisible(self, spans: list[Span]) -> bool:
        if len(spans) > 1:
            return True
        record_count, size = self._measure_span(spans[0])
        return self._should_divide(spans[0]) if size else record_count > 1

    def _is_empty(self, span: Span) -> bool:
        count = self._split_lengths.get(span.split, self._split_sizes[span.split][0])
        return count is not None and span.start >= count

    def _get_size(self, split: int) -> int:
        return max(1, self._split_sizes[split][1])

    def _get_density(self) -> float:
        """Return the mean number of records per byte in the splits read so far."""
        return self._seen_records / max(1, self._seen_bytes)

    def _measure_span(self, span: Span) -> tuple[int, int]:
        """Return (record count, 0) if the count is known, or else (0, the split's bytes)."""
        stop = self._split_sizes[span.split][0] if span.stop is None else span.stop
        return (0, self._get_size(span.split)) if stop is None else (max(0, stop - span.start), 0)

    def _estimate_records(self, span: Span) -> float:
        record_count, size = self._measure_span(span)
        return max(1, size * self._get_density() - span.start) if size else record_count

    def _add_pending(self, span: Span) -> None:
        self._pending[span.position] = span
        heapq.heappush(self._queue, span.position)
        self._update_totals(span, 1)

    def _remove_pending(self, span: Span) -> None:
        del self._pending[span.position]
        self._update_totals(span, -1)

    def _update_totals(self, span: Span, sign: int) -> None:
        record_count, size = self._measure_span(span)
        self._pending_records += sign * record_count
        self._pending_bytes += sign * size
