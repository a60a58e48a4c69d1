"""The progress of one phase of a step: an engine stage, or writing the output."""

from collections.abc import Iterable, Sequence
from time import monotonic
from typing import NamedTuple

from mincepie.core.splits import Split
from mincepie.engine.messages import TaskOutput, TaskResult
from mincepie.engine.partition import PartitionSplit
from mincepie.monitoring.formatting import format_bytes, format_count, format_duration, format_rate
from mincepie.monitoring.progress_estimator import ProgressEstimator, RecordRange


class ProgressSnapshot(NamedTuple):
    """A phase's progress for display. A string is empty while its value is unknown."""

    name: str
    fraction: float | None
    amount: str
    rate: str
    timing: str


class Phase:
    """A phase in which the driver processes `expected_count` pairs."""

    unit = "pair"
    input_bytes = 0  # 0 if unknown

    def __init__(self, name: str, expected_count: int = 0) -> None:
        self.name, self.expected_count, self.record_count = name, expected_count, 0
        self.start_time = monotonic()
        self.end_time: float | None = None
        self._reused_fraction = 0.0

    @property
    def elapsed_seconds(self) -> float:
        return (self.end_time or monotonic()) - self.start_time

    def take_snapshot(self, active_ranges: Iterable[RecordRange]) -> ProgressSnapshot:
        fraction, active_count = (1, 0) if self.end_time else self._estimate_progress(active_ranges)
        record_count, seconds = self.record_count + active_count, max(self.elapsed_seconds, 1e-6)
        computed_fraction = (fraction or 0) - self._reused_fraction
        if self.input_bytes * computed_fraction > record_count * 10_000:  # records are blocks
            amount = format_bytes(self.input_bytes * (fraction or 0))
            rate = f"{format_bytes(self.input_bytes * computed_fraction / seconds)}/s"
        else:
            amount = format_count(record_count, self.unit)
            rate = format_rate(record_count / seconds) if record_count else ""
        if self.end_time:
            return ProgressSnapshot(self.name, 1, amount, rate, f"took {format_duration(seconds)}")
        timing = ""
        if fraction and computed_fraction > 0 and seconds >= 0.3:
            eta = max(1.0, seconds * (1 - fraction) / computed_fraction)
            timing = f"{eta:.0f} s left" if eta < 10 else f"{format_duration(eta)} left"
        return ProgressSnapshot(self.name, fraction and min(fraction, 0.99), amount, rate, timing)

    def _estimate_progress(self, active_ranges: Iterable[RecordRange]) -> tuple[float | None, int]:
        return self.record_count / self.expected_count if self.expected_count else None, 0


class WorkerPhase(Phase):
    """A phase in which workers process `splits`."""

    def __init__(self, name: str, splits: Sequence[Split], reused: list[TaskOutput]) -> None:
        super().__init__(name)
        self._estimator = ProgressEstimator(splits)
        for output in reused:
            self._estimator.add_range((output.start, output.end), {})
        self._reused_fraction = self._estimator.estimate_progress([])[0] or 0
        first_split = splits[0] if splits else None
        if isinstance(first_split, PartitionSplit):
            self.unit = "partition" if first_split.is_single_record else "key"
        elif name == "map":
            self.unit = (first_split or Split).unit
            sizes = (split.size for split in splits if split.count is None)
            self.input_bytes = sum(size for size in sizes if size > 1)  # 1 means unknown
        else:
            self.unit = "part"

    def add_result(self, result: TaskResult) -> None:
        output, progress = result.output, result.progress
        self.record_count += progress.record_count
        self._estimator.add_range((output.start, output.end), progress.split_lengths)

    def _estimate_progress(self, active_ranges: Iterable[RecordRange]) -> tuple[float | None, int]:
        if self.elapsed_seconds > 0.5:
            self._estimator.sample_density()
        return self._estimator.estimate_progress(active_ranges)
