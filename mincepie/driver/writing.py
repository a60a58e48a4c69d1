"""Runs a writer on a Result, in the workers where that is faster."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from mincepie import backends
from mincepie.core.errors import wrap_user_errors
from mincepie.core.options import Options
from mincepie.core.splits import Split
from mincepie.driver.result import Result
from mincepie.driver.sources import get_display_name, split_result
from mincepie.driver.step_context import open_step
from mincepie.engine.observer import JobObserver
from mincepie.engine.slices import SliceSplit
from mincepie.engine.step_output import StepOutput
from mincepie.engine.step_runner import StepRunner
from mincepie.storage.external_sort import read_objects
from mincepie.writers.basic import BasicWriter
from mincepie.writers.executor import PartFunction, Render, WriteExecutor

_PAIRS_PER_PART = 1 << 18
_MAX_PART_COUNT = 4096  # beyond this, parts grow


def write_result(
    writer: BasicWriter, result: Result, observer: JobObserver, live_step: StepRunner | None
) -> None:
    """Run `writer`. `live_step` is the step that made `result`, if its workers still run."""
    writer._executor = WorkerExecutor(observer, live_step)
    result._on_read = observer.on_pairs_written
    observer.on_write_start(len(result))
    try:
        with wrap_user_errors(get_display_name(writer)):
            writer.write(result)
    finally:
        result._on_read = None
        observer.on_write_end()


class WorkerExecutor(WriteExecutor):
    """Starts workers on the backend that produced a Result."""

    def __init__(self, observer: JobObserver, live_step: StepRunner | None = None) -> None:
        self._observer, self._live_step = observer, live_step

    def map_parts(self, pairs: Mapping[Any, Any], function: PartFunction) -> list[Any]:
        """Part boundaries depend on the number of pairs alone."""
        if not isinstance(pairs, Result):
            return super().map_parts(pairs, function)
        part_size = max(_PAIRS_PER_PART, -(-len(pairs) // _MAX_PART_COUNT))
        with self._open_step(pairs, pairs._scratch.path) as step:
            slices = split_result(pairs, step, part_size) or [SliceSplit([], 0, step.store, 0)]
            parts = [_PartSplit(index, split) for index, split in enumerate(slices)]
            return step.map_splits(partial(_run_part_function, function, pairs.may_repeat), parts)

    def render_batches(self, pairs: Mapping[Any, Any], render: Render) -> Iterator[bytes]:
        if not (
            isinstance(pairs, Result) and (self._live_step or _should_render_in_workers(pairs))
        ):
            yield from super().render_batches(pairs, render)
            return
        options, store = pairs._options, pairs._output.store
        scratch = store.create_scratch(options.scratch)
        try:
            with self._open_step(pairs, scratch.path) as step:
                sections = step.render_output(pairs._output, render, scratch.path)
            for batch in read_objects(sections, store):
                yield from batch.values
        finally:
            scratch.remove()

    def _open_step(self, result: Result, scratch_path: str) -> AbstractContextManager[StepRunner]:
        if self._live_step:
            return nullcontext(self._live_step)
        options, store = result._options, result._output.store
        return open_step("writing", options, scratch_path, store, self._observer)


def can_reuse_workers(writer: BasicWriter, output: StepOutput, options: Options) -> bool:
    """Whether a step's workers should write its output, since they have already imported Arrow."""
    is_supported = backends.get_capabilities(options).renders_in_workers
    return is_supported and output.is_columnar and writer._is_builtin()


def _should_render_in_workers(result: Result) -> bool:
    options = result._options
    if not backends.get_capabilities(options).renders_in_workers:
        return False
    return result._output.should_parallelize(backends.count_workers(options))


class _PartSplit(Split):
    def __init__(self, index: int, pairs: SliceSplit) -> None:
        self.index, self.pairs, self.size = index, pairs, pairs.size


def _run_part_function(function: PartFunction, may_repeat: bool, part: _PartSplit) -> Any:
    store = part.pairs.store
    scratch = store.create_scratch(None)
    try:
        output = StepOutput([[part.pairs]], part.pairs.count, may_repeat, store)
        with wrap_user_errors("writing a part"):
            return function(part.index, Result(output, scratch, Options(), {}, []))
    finally:
        scratch.remove()
