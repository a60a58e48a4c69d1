"""The job observer: turns engine events into progress, a summary and the report's history."""

import logging
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING

from mincepie.core import stdio
from mincepie.core.labels import escape_unprintable
from mincepie.core.options import Options
from mincepie.core.pair_mapping import PairMapping
from mincepie.core.splits import Split
from mincepie.engine.messages import Stage, StepConfig, TaskOutput, TaskResult, WorkerLost
from mincepie.engine.observer import JobObserver, PositionGetter
from mincepie.engine.scheduler import Position, Span
from mincepie.monitoring.formatting import format_bytes, format_count, format_duration
from mincepie.monitoring.phase import Phase, WorkerPhase
from mincepie.monitoring.progress import ProgressDisplay, StepStatus

if TYPE_CHECKING:
    from mincepie.monitoring.report.history import JobHistory

log = logging.getLogger("mincepie")


class Monitor(JobObserver):
    def __init__(self, options: Options) -> None:
        self.display = ProgressDisplay(options)
        self.history: JobHistory | None = None
        self.result: PairMapping | None = None
        self.start_time = monotonic()
        self.step_count = self.retry_count = self.reused_task_count = self.input_bytes = 0
        # Record counts by unit.
        self.mapped_counts: Counter[str] = Counter()
        self.reduced_counts: Counter[str] = Counter()
        #: The start time and spans of each busy worker's task.
        self.running_tasks: dict[int, tuple[float, Sequence[Span]]] = {}
        self._output = options.output
        self._heading = ""
        self._is_final_sort = self._workers_render_output = False
        self._phases: list[Phase] = []
        self._write_phase: Phase | None = None
        # This step's record counts by stage and task start, so that a rerun stage counts once.
        self._task_records: defaultdict[str, dict[Position, int]] = defaultdict(dict)
        self._step_input_count: int | None = None  # this step's share of `mapped_counts`

    def on_step_start(self, name: str, config: StepConfig, worker_count: int) -> None:
        if not self._write_phase:
            self.step_count += 1
            prefix = f"step {self.step_count}, " if self.step_count > 1 else ""
            self._heading = f"{prefix}{name} on {format_count(worker_count, 'worker')}"
            self._is_final_sort = config.identity.is_final_sort
            self._phases, self._task_records, self._step_input_count = [], defaultdict(dict), None
            if self.history:
                self.history.start_step(self.step_count, name, worker_count)

    def on_stage_start(
        self, stage: Stage, splits: Sequence[Split], reused: list[TaskOutput]
    ) -> None:
        self.running_tasks.clear()
        counts = self._task_records[stage.name]
        checkpointed = [output for output in reused if output.start not in counts]
        self.reused_task_count += len(checkpointed)
        self._task_records[stage.name] = {task.start: counts.get(task.start, 0) for task in reused}
        if self._write_phase in self._phases:  # the writer has delegated to the workers
            self._phases.pop()
        name = "write" if self._write_phase and stage.name == "scan" else stage.name
        has_renderer = (getattr(split, "render", None) for split in splits)
        self._workers_render_output = name == "merge" and any(has_renderer)
        self._start_phase(WorkerPhase(name, splits, reused))
        if self.history:
            self.history.add_reused_outputs(checkpointed)

    def on_task_start(self, worker_id: int, spans: Sequence[Span]) -> None:
        self.running_tasks[worker_id] = monotonic(), spans

    def on_task_end(self, worker_id: int, result: TaskResult) -> None:
        phase, (start_time, _) = self._phases[-1], self.running_tasks.pop(worker_id)
        assert isinstance(phase, WorkerPhase)
        phase.add_result(result)
        self._task_records[phase.name][result.output.start] = result.progress.record_count
        if self.history:
            self.history.add_task(worker_id, start_time, result)

    def on_worker_loss(self, worker_id: int, loss: WorkerLost) -> None:
        if task := self.running_tasks.pop(worker_id, None):
            self.retry_count += 1
            if self.history:
                self.history.add_lost_task(worker_id, task[0], loss)

    def on_tick(self, get_positions: PositionGetter) -> None:
        self.display.update_progress(lambda: self._get_status(get_positions))

    def on_stage_end(self) -> None:
        phase = self._phases[-1]
        phase.end_time = monotonic()
        record_count = sum(self._task_records[phase.name].values())
        # A later step that reads no files consumes intermediate results, not job input.
        is_job_input = not self._is_final_sort and (self.step_count == 1 or phase.input_bytes)
        if phase.name == "map" and is_job_input:
            if self._step_input_count is None:
                self.input_bytes += phase.input_bytes
            self.mapped_counts[phase.unit] += record_count - (self._step_input_count or 0)
            self._step_input_count = record_count
        elif phase.name == "reduce":  # a resumed step may reduce no records
            self.reduced_counts = Counter({phase.unit: record_count} if record_count else {})
        elif self._write_phase and self._workers_render_output:
            # The driver has yet to compress and store the rendered output.
            self._write_phase.start_time = monotonic()
            self._start_phase(self._write_phase)

    def on_write_start(self, pair_count: int) -> None:
        self._write_phase = Phase("write", pair_count)
        self._start_phase(self._write_phase)
        if _shares_stderr(self._output):
            self.display.close()
            self.display.is_paused = True

    def on_pairs_written(self, pair_count: int) -> None:
        if phase := self._write_phase:
            # A writer may iterate over the pairs twice.
            phase.record_count = min(phase.record_count + pair_count, phase.expected_count)
            self.on_tick(dict)

    def on_write_end(self) -> None:
        assert self._write_phase
        self._write_phase.end_time = monotonic()
        if self._workers_render_output:
            self._write_phase.record_count = self._write_phase.expected_count
        self._write_phase, self.display.is_paused = None, False

    def on_job_end(self, result: PairMapping) -> None:
        self.result = result
        self.display.close()
        stdio.flush_streams()  # results precede the summary
        for record in result.skipped:
            log.warning("skipped %s", record)
        self.display.log_message(self._format_summary(result))
        for name, count in result.counters.items():
            self.display.log_message(f"{escape_unprintable(str(name))}: {count}")

    def _start_phase(self, phase: Phase) -> None:
        self._phases.append(phase)
        if self.history:
            self.history.start_phase(phase)

    def _get_status(self, get_positions: PositionGetter) -> StepStatus:
        positions = get_positions()
        active_ranges = [
            (spans[0].position, positions[worker_id])
            for worker_id, (_, spans) in self.running_tasks.items()
            # Until a worker starts its task, it reports a position in the previous one.
            if worker_id in positions and spans[0].position <= positions[worker_id] <= spans[-1].end
        ]
        return self._heading, [phase.take_snapshot(active_ranges) for phase in self._phases]

    def _format_summary(self, result: PairMapping) -> str:
        size = f" ({format_bytes(self.input_bytes)})" if self.input_bytes else ""
        parts = [
            f"{_format_counts(self.mapped_counts)}{size} in" if self.mapped_counts else "",
            format_count(self.step_count, "step") if self.step_count > 1 else "",
            _format_counts(self.reduced_counts),
            f"{format_count(len(result), 'pair')} out",
            f"{format_count(n, 'finished task')} reused" if (n := self.reused_task_count) else "",
            format_count(self.retry_count, "retry") if self.retry_count else "",
            f"{len(result.skipped):,} skipped" if result.skipped else "",
        ]
        duration = format_duration(monotonic() - self.start_time)
        return f"done in {duration}: {', '.join(filter(None, parts))}"


def _format_counts(counts_by_unit: Counter[str]) -> str:
    return " and ".join(format_count(count, unit) for unit, count in counts_by_unit.items())


def _shares_stderr(output: str | None) -> bool:
    """Whether `output` may reach the same destination as stderr, directly or through a pager."""
    if output not in (None, "-") and not str(output).startswith("/dev/"):
        return False
    try:
        is_piped = not stat.S_ISREG(os.fstat(1).st_mode)
        return os.path.sameopenfile(1, 2) or (is_piped and os.isatty(2))
    except OSError:
        return False
