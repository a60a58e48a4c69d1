"""Multi-step jobs, and the context that the steps of a running job share."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mincepie.checkpoint.store import Checkpoint
from mincepie.core.errors import UsageError
from mincepie.core.options import Options, suggest_name
from mincepie.engine.messages import StepIdentity
from mincepie.engine.observer import JobObserver
from mincepie.filesystem.input_file import InputFile
from mincepie.filesystem.scratch_directory import ScratchDirectory


class BasicJob:
    """Base class of multi-step jobs. Define `run`, and call `mincepie.run` in it for each step.

    Steps inherit the job's execution and input options.

    Args:
        **parameters: Values for the attributes that the class lists in `parameters`.

    Attributes:
        parameters: Help text by attribute name. Each of these attributes becomes a flag and a
            keyword of `mincepie.run`, with the type of its default.
        sort, limit, writer, values_only: Defaults for the options of these names, which apply
            to the result of `run`.
        options: The job's options, set before `run` is called.
    """

    parameters: ClassVar[Mapping[str, str]] = {}
    sort: str | None = None
    limit: int | None = None
    writer: Any = None
    values_only = False
    options = Options()

    def __init__(self, **parameters: Any) -> None:
        if name := min(parameters.keys() - self.parameters.keys(), default=None):
            suggestion = suggest_name(name, self.parameters)
            raise UsageError(f"{type(self).__name__} has no parameter {name!r}{suggestion}")
        vars(self).update(parameters)

    def run(self, input: Any) -> Mapping[Any, Any]:
        """Run the steps, and return a Result or a dict.

        Args:
            input: The `input` argument of `mincepie.run`; from the command line, a list of paths.
        """
        raise NotImplementedError

    def _adapt_writer(self, writer: Any, options: Options, *, returned: bool) -> Any:
        """Return a substitute for `writer`. If `returned`, the caller also reads the Result."""
        return writer


class PipeCache:
    """Keeps the copy of each pipe until the job ends, since several steps may read it."""

    def __init__(self, parent_directory: str | None) -> None:
        self._parent_directory = parent_directory
        self._scratch: ScratchDirectory | None = None
        self._copies: dict[str, InputFile] = {}

    def get_copy(self, name: str, create_copy: Callable[[str], InputFile]) -> InputFile:
        if name not in self._copies:
            self._scratch = self._scratch or ScratchDirectory(self._parent_directory)
            self._copies[name] = create_copy(self._scratch.path)
        return self._copies[name]

    def close(self) -> None:
        if self._scratch:
            self._scratch.remove()


@dataclass
class RunContext:
    """The state of one call of `launch` or `run`, shared with its steps."""

    observer: JobObserver
    checkpoint: Checkpoint | None
    identity: StepIdentity
    pipes: PipeCache | None = None
    #: The outputs of this run and its enclosing jobs. No step may read them.
    output_paths: list[str] = field(default_factory=list)
    #: The outputs that steps have written so far, shared with the enclosing jobs.
    written_paths: set[str] = field(default_factory=set)
    inherited_options: dict[str, Any] = field(default_factory=dict)
    counters: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    step_count: int = 0


_current_job: ContextVar[RunContext | None] = ContextVar("job", default=None)
get_current_job = _current_job.get


@contextmanager
def enter_job(context: RunContext | None) -> Iterator[None]:
    """Make calls of `mincepie.run` steps of the job in `context`, or top-level runs if None."""
    token = _current_job.set(context)
    try:
        yield
    finally:
        _current_job.reset(token)
