"""The events that the driver reports during a job. Every handler here is a no-op."""

from collections.abc import Callable, Mapping, Sequence

from mincepie.core.pair_mapping import PairMapping
from mincepie.core.splits import Split
from mincepie.engine.messages import Stage, StepConfig, TaskOutput, TaskResult, WorkerLost
from mincepie.engine.scheduler import Position, Span

#: Returns the current record of each worker that the backend can observe.
PositionGetter = Callable[[], Mapping[int, Position]]


class JobObserver:
    #: Whether workers should send TaskMetrics for each task, at a small cost in time.
    collects_metrics = False

    def on_step_start(self, name: str, config: StepConfig, worker_count: int) -> None:
        """The steps of a job run sequentially."""

    def on_stage_start(
        self, stage: Stage, splits: Sequence[Split], reused_outputs: list[TaskOutput]
    ) -> None:
        """`reused_outputs` has the outputs reused from an earlier run or attempt."""

    def on_task_start(self, worker: int, spans: Sequence[Span]) -> None: ...

    def on_task_end(self, worker: int, result: TaskResult) -> None: ...

    def on_worker_loss(self, worker: int, loss: WorkerLost) -> None: ...

    def on_tick(self, get_positions: PositionGetter) -> None:
        """Called many times a second while tasks run."""

    def on_stage_end(self) -> None: ...

    def on_write_start(self, pair_count: int) -> None:
        """A writer has received a Result. A step that starts now belongs to the writer."""

    def on_pairs_written(self, pair_count: int) -> None:
        """The writer has consumed `pair_count` more pairs."""

    def on_write_end(self) -> None: ...

    def on_job_end(self, result: PairMapping) -> None:
        """The outermost job or step has succeeded, and its output is written."""
