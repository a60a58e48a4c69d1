"""The statistics collected for the report. Their size is bounded for a job of any size."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from time import monotonic

from mincepie.engine.messages import TaskOutput, TaskResult, WorkerLost
from mincepie.engine.metrics import LARGEST_KEY_COUNT
from mincepie.monitoring.formatting import format_count
from mincepie.monitoring.phase import Phase, WorkerPhase
from mincepie.monitoring.report.timeline import DRIVER_LANE, Timeline

# The first steps are listed individually, later ones by name, and the remainder as one group.
_MAX_UNGROUPED_STEPS, _MAX_STEP_GROUPS = 12, 24
_MAX_SLOWEST_TASKS, _MAX_MESSAGES, _MAX_TRACKED_KEYS = 5, 50, 5000


@dataclass
class PhaseStatistics:
    """Totals over the phases with the same name in a step or a group of steps."""

    unit: str
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    #: Wall time multiplied by the worker count; 0 for a phase that runs in the driver.
    worker_seconds: float = 0.0
    record_count: int = 0
    pair_count: int = 0
    task_count: int = 0
    seconds_by_activity: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class StepStatistics:
    """Statistics of one step or a group of steps."""

    name: str
    first_number: int
    step_count: int = 0
    phases: dict[str, PhaseStatistics] = field(default_factory=dict)
    largest_keys: list[tuple[str, int]] = field(default_factory=list)
    is_exact: bool = True


class JobHistory:
    def __init__(self) -> None:
        self.steps: dict[int | str, StepStatistics] = {}
        self.timeline = Timeline()
        self.hosts: dict[int, str] = {}
        #: A min-heap of (seconds, step number, phase name, worker id, formatted record count).
        self.slowest_tasks: list[tuple[float, int, str, int, str]] = []
        self.loss_messages: list[str] = []
        # A failed job has no Result to supply its counters and skipped records.
        self.counters: Counter[str] = Counter()
        self.skipped: list[str] = []
        self.skipped_count = self.peak_memory = self._step_number = self._worker_count = 0
        self._step, self._totals = StepStatistics("", 0), PhaseStatistics("")
        self._phase: Phase | None = None
        self._key_counts: Counter[str] = Counter()
        self._is_exact = True

    def start_step(self, number: int, name: str, worker_count: int) -> None:
        self._end_phase()
        group: int | str = number if number <= _MAX_UNGROUPED_STEPS else name
        if group not in self.steps and len(self.steps) >= _MAX_STEP_GROUPS:
            group = name = "other steps"
        self._step = self.steps.setdefault(group, StepStatistics(name, number))
        self._step.step_count += 1
        self._step_number, self._worker_count = number, worker_count
        self.timeline.worker_count = max(worker_count, self.timeline.worker_count)

    def start_phase(self, phase: Phase) -> None:
        self._end_phase()
        self._phase, phases = phase, self._step.phases
        self._totals = phases.setdefault(phase.name, PhaseStatistics(phase.unit))
        if "write" in phases:  # list it after a merge that the writer started
            phases["write"] = phases.pop("write")

    def add_reused_outputs(self, outputs: Iterable[TaskOutput]) -> None:
        for output in outputs:
            self._add_output(output)
            self._is_exact = False  # its keys were not counted

    def add_task(self, worker_id: int, start_time: float, result: TaskResult) -> None:
        assert self._phase
        name, totals, metrics, now = self._phase.name, self._totals, result.metrics, monotonic()
        # The inline backend reports a task's start only after the task has ended.
        start_time = min(start_time, now - metrics.seconds)
        records = format_count(result.progress.record_count, self._phase.unit)
        label = f"step {self._step_number}, {records}"
        self.timeline.add_bar(worker_id, start_time, now, name, label)
        push = heapq.heappush if len(self.slowest_tasks) < _MAX_SLOWEST_TASKS else heapq.heappushpop
        push(self.slowest_tasks, (now - start_time, self._step_number, name, worker_id, records))
        self._add_output(result.output)
        self.hosts[worker_id] = metrics.host
        self.peak_memory = max(self.peak_memory, metrics.peak_memory)
        totals.task_count += 1
        totals.pair_count += metrics.pair_count
        totals.cpu_seconds += metrics.cpu_seconds
        user_code_seconds = metrics.seconds - metrics.setup_seconds - metrics.sink_seconds
        totals.seconds_by_activity["user_code"] += max(0, user_code_seconds)
        totals.seconds_by_activity["setup"] += metrics.setup_seconds
        totals.seconds_by_activity["sink"] += metrics.sink_seconds
        self._key_counts.update(metrics.key_counts)
        self._is_exact &= metrics.is_exact
        if len(self._key_counts) > 2 * _MAX_TRACKED_KEYS:
            self._key_counts = Counter(dict(self._key_counts.most_common(_MAX_TRACKED_KEYS)))
            self._is_exact &= name == "reduce"  # reduce tasks have disjoint keys

    def add_lost_task(self, worker_id: int, start_time: float, loss: WorkerLost) -> None:
        assert self._phase
        self._add_aborted_task(worker_id, start_time, "lost")
        self.hosts[worker_id] = loss.host
        if len(self.loss_messages) < _MAX_MESSAGES:
            prefix = f"Step {self._step_number}, {self._phase.name}"
            self.loss_messages.append(f"{prefix}: worker {worker_id} on {loss.host} {loss.cause}")

    def end_job(self, running_tasks: Mapping[int, tuple[float, object]]) -> None:
        for worker_id, (start_time, _) in running_tasks.items():
            self._add_aborted_task(worker_id, start_time, "unfinished")
        self._end_phase()

    def _add_aborted_task(self, worker_id: int, start_time: float, kind: str) -> None:
        self.timeline.add_bar(worker_id, start_time, monotonic(), kind, f"step {self._step_number}")
        self._totals.seconds_by_activity["wasted"] += monotonic() - start_time

    def _add_output(self, output: TaskOutput) -> None:
        self.counters.update(output.counters)
        self.skipped_count += len(output.skipped)
        self.skipped += output.skipped[: _MAX_MESSAGES - len(self.skipped)]

    def _end_phase(self) -> None:
        phase, totals, step, self._phase = self._phase, self._totals, self._step, None
        if phase is None:
            return
        start_time, seconds = phase.start_time, phase.elapsed_seconds
        totals.seconds += seconds
        totals.unit = phase.unit
        totals.record_count += phase.record_count
        if isinstance(phase, WorkerPhase):
            totals.worker_seconds += seconds * self._worker_count
        elif phase.record_count:
            label = format_count(phase.record_count, phase.unit)
            self.timeline.add_bar(DRIVER_LANE, start_time, start_time + seconds, phase.name, label)
        keys = sorted(self._key_counts.items(), key=lambda pair: (-pair[1], pair[0]))
        if keys and (not step.largest_keys or keys[0][1] > step.largest_keys[0][1]):
            step.largest_keys = keys[:LARGEST_KEY_COUNT]
            step.is_exact = self._is_exact and phase.end_time is not None
        self._key_counts, self._is_exact = Counter(), True
