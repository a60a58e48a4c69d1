"""The protocol between the driver and its workers: messages, and the Backend that moves them.

The driver sends an idle worker a Task, and receives a TaskResult, TaskFailure or WorkerLost. At the
end it sends None to each worker that it has used, and receives WorkerClosed or one of the last two.
"""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mincepie.checkpoint.format_v1 import SUMMARY_KEYS
from mincepie.core.errors import JobError
from mincepie.core.options import Options
from mincepie.core.splits import Split
from mincepie.engine.scheduler import Position, Span, TaskProgress
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockSection

#: Increases when a reader divides a split into other records. See `renumbering`.
RECORD_VERSION = 1


class StepIdentity(NamedTuple):
    """Distinguishes a step from the other steps of a program."""

    #: The step's number in its job, after the numbers of any enclosing jobs.
    position: tuple[int, ...] = ()
    #: The length of the longest chain of Results that leads to its input.
    generation: int = 0
    #: True for the step that only sorts what a job has returned.
    is_final_sort: bool = False


@dataclass(frozen=True)
class StepConfig:
    """The configuration of a step's workers. Mappers and reducer are classes or instances."""

    mappers: list[Any]  # one for each source
    reducer: Any
    options: Options
    memory: int
    scratch: str
    collects_metrics: bool = False  # for a report
    identity: StepIdentity = field(default_factory=StepIdentity)

    @property
    def rng_seed(self) -> str:
        """The prefix of the seed of every `self.rng` in this step."""
        return f"{self.options.seed} {self.identity.position} {self.identity.generation}"


@dataclass(frozen=True)
class Stage:
    """One pass over a list of splits. In a reduce, each record is a key with its values."""

    name: Literal["scan", "map", "reduce", "merge"]
    directory: str
    partition_count: int = 0
    source_ends: tuple[int, ...] = ()  # in a map, the number of the split after each source's last
    function: Callable[[Any], Any] | None = None  # what a scan computes
    min_columnar_pairs: int = sys.maxsize  # each worker emits this many before it uses Arrow


class Task(NamedTuple):
    stage: Stage
    spans: list[Span]
    splits: list[Split]
    time_slice: float
    #: The same object as in any of `splits` that read blocks, also after pickling.
    store: BlockStore


@dataclass
class TaskOutput:
    """The block, counters and skipped records of the input from `start` up to `end`."""

    path: str
    start: Position
    end: Position
    sections: dict[int, BlockSection]
    pair_count: int
    counters: dict[str, int]
    skipped: list[str]
    sources: dict[str, str] = field(default_factory=dict)
    record_version: int = RECORD_VERSION
    columnar_pair_count: int = 0

    def to_summary(self) -> bytes:
        sections = [(index, *section[1:]) for index, section in self.sections.items()]
        fields = {**vars(self), "path": None, "sections": sections}
        return json.dumps({SUMMARY_KEYS.get(name, name): fields[name] for name in fields}).encode()

    @classmethod
    def from_summary(cls, path: str, summary: bytes) -> "TaskOutput":
        field_names = {key: name for name, key in SUMMARY_KEYS.items()}
        fields = {field_names.get(key, key): value for key, value in json.loads(summary).items()}
        fields["sections"] = {row[0]: BlockSection(path, *row[1:]) for row in fields["sections"]}
        fields |= {"path": path, "start": tuple(fields["start"]), "end": tuple(fields["end"])}
        return cls(**{"record_version": 0, **fields})


class TaskResult(NamedTuple):
    output: TaskOutput
    progress: TaskProgress
    metrics: Any = None  # a TaskMetrics if StepConfig.collects_metrics


class WorkerClosed(NamedTuple):
    counters: dict[str, int]


class TaskFailure(NamedTuple):
    error: JobError


class WorkerLost(NamedTuple):
    """A worker died or exceeded --task_timeout. The next task starts a new one."""

    cause: str
    host: str
    position: Position | None  # the record being processed, if it was in map or reduce
    activity: str  # otherwise, a description of its state


Reply = TaskResult | WorkerClosed | TaskFailure | WorkerLost


class Backend:
    """Starts workers and transports messages. Scheduling and retries are the engine's."""

    @property
    def worker_count(self) -> int:
        """The current number of workers if more can join during a step, otherwise 0."""
        return 0

    @property
    def departure_count(self) -> int:
        """The number of hosts that have left, each possibly with blocks."""
        return 0

    def send_task(self, worker: int, task: Task | None) -> None:
        raise NotImplementedError

    def receive_replies(self, timeout: float) -> Iterable[tuple[int, Reply]]:
        raise NotImplementedError

    def preempt_worker(self, worker: int) -> None:
        """Ask a worker to end its task after the current record."""

    def get_positions(self) -> dict[int, Position]:
        """Return the current record of each worker on the driver's host."""
        return {}

    def close(self) -> None:
        """Stop every worker, even a busy one."""
