"""The messages to and from a NodeAgent, which MPI and Dask both carry.

A step is identified by `Plan.step`. Only FetchRequest and ReadSummaries have a result.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from mincepie.storage.remote_store import ByteRange, Chunks
from mincepie.workers.bootstrap import SerializedTask, StepDescriptor
from mincepie.workers.placement import WorkerPlacement
from mincepie.workers.worker_process import FetchRequest, WorkerMessage

Owner = TypeVar("Owner")


class OpenStep(NamedTuple):
    """Precedes the step's first RunTask."""

    descriptor: StepDescriptor


class RunTask(NamedTuple):
    """Send a task to a worker, and start that worker if it is not running."""

    step: str
    placement: WorkerPlacement
    task: SerializedTask


class SupplyChunks(NamedTuple):
    """The response to a worker's FetchRequest."""

    step: str
    worker: int
    chunks: Chunks


class PreemptWorker(NamedTuple):
    """Make a worker end its task after the current record."""

    step: str
    worker: int


class FinishStep(NamedTuple):
    """Kill the step's workers, and keep its blocks."""

    step: str


class ReadSummaries(NamedTuple):
    """Validate the blocks in the agent's mirror of a directory of the driver."""

    directory: str


class RemovePath(NamedTuple):
    """Remove one of the agent's blocks, or its mirror of a directory of the driver."""

    path: str


class Shutdown(NamedTuple):
    """Close the agent. The transport that hosts the agent handles this."""


class WorkerEvent(NamedTuple):
    """From an agent: a message of one of its workers."""

    step: str
    worker: int
    message: WorkerMessage


StepRequest = OpenStep | RunTask | SupplyChunks | PreemptWorker | FinishStep
AgentRequest = StepRequest | FetchRequest | ReadSummaries | RemovePath | Shutdown


class GroupedFetch(Generic[Owner]):
    """Divides `ranges` into one request for each owner, which `get_owner` derives from a path."""

    def __init__(self, ranges: list[ByteRange], get_owner: Callable[[str], Owner]) -> None:
        self._owners = [get_owner(byte_range.path) for byte_range in ranges]
        self.requests: dict[Owner, FetchRequest] = defaultdict(lambda: FetchRequest([]))
        for owner, byte_range in zip(self._owners, ranges, strict=True):
            self.requests[owner].ranges.append(byte_range)

    def merge_responses(self, responses: Mapping[Owner, Chunks]) -> Chunks:
        """Return the chunks in the order of `ranges`; None where the owner has no response."""
        chunks = {owner: iter(response) for owner, response in responses.items()}
        return [next(chunks[owner]) if owner in chunks else None for owner in self._owners]
