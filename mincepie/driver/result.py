"""The result of a job: a read-only Mapping that may be larger than memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from mincepie.core import resources
from mincepie.core.batch import AnyBatch
from mincepie.core.options import Options
from mincepie.core.pair_mapping import PairMapping
from mincepie.core.value_copy import TABLE_ENTRY_BYTES
from mincepie.driver.jobs import RunContext
from mincepie.driver.result_index import DiskIndex
from mincepie.engine.step_output import StepOutput
from mincepie.filesystem.scratch_directory import ScratchDirectory

_MAX_MEMORY_INDEX_BYTES = 512 << 20  # a larger index is on disk, whatever the budget


class Result(PairMapping):
    """A job's pairs, as a read-only Mapping in output order. `run` and `launch` create it.

    The pairs stay on disk until this object is garbage-collected.

    Args:
        output: The blocks that hold the pairs.
        scratch: The directory of those blocks, which this object keeps alive.
        options: The options of the step that produced them.
        counters: The job's counters by name; also an attribute.
        skipped: A message for each record that `max_bad_records` skipped; also an attribute.
        identity: A digest of the step's fingerprint, if the step has a checkpoint.
        generation: The length of the longest chain of steps that precede this one.
    """

    #: Called with the pair count of each batch that a writer reads.
    _on_read: Callable[[int], None] | None = None

    def __init__(
        self,
        output: StepOutput,
        scratch: ScratchDirectory,
        options: Options,
        counters: dict[str, int],
        skipped: list[str],
        identity: str | None = None,
        generation: int = 0,
    ) -> None:
        self._output, self._scratch, self._options = output, scratch, options
        self._identity, self._generation = identity, generation
        self.counters, self.skipped = counters, skipped

    def batches(self) -> Iterator[tuple[list[Any], list[Any]]]:
        """Yield all pairs as `(keys, values)` lists, which is the fastest way to read them."""
        return (batch.to_objects()[:2] for batch in self._read_batches())

    def _read_batches(self) -> Iterator[AnyBatch]:
        # A generator, whose frame keeps the files alive.
        for batch in self._output.read_batches(self._scratch.path):
            yield batch
            if self._on_read:
                self._on_read(batch.pair_count)

    @property
    def may_repeat(self) -> bool:
        """Whether a key can repeat: the step has no reducer, or one that yields pairs."""
        return self._output.may_repeat

    def to_arrow(self) -> Any:
        """Return all pairs as a `pyarrow.Table`, with the columns of a Parquet output."""
        from mincepie.writers.parquet import build_table

        return build_table(self)

    def _drop_order(self) -> "Result":
        """Skip the merge before a new sort, unless the order must break ties of equal keys."""
        if self.may_repeat or not self._output.is_complete:
            return self
        return self._derive_result(replace(self._output, key_function=None), {}, [])

    def _finalize_job(self, limit: int | None, context: RunContext) -> "Result":
        """Return the first `limit` pairs, with the counters and skipped records of the job."""
        pair_count = len(self) if limit is None else min(limit, len(self))
        output = replace(self._output, pair_count=pair_count)
        return self._derive_result(output, dict(sorted(context.counters.items())), context.skipped)

    def _derive_result(self, output: StepOutput, counters: Any, skipped: list[str]) -> "Result":
        scratch, options = self._scratch, self._options
        return Result(output, scratch, options, counters, skipped, generation=self._generation)

    def __len__(self) -> int:
        return self._output.pair_count

    def _build_index(self) -> Any:
        budget = resources.get_memory_budget(self._options, resources.count_cores())
        index_bytes = self._output.estimated_bytes + TABLE_ENTRY_BYTES * len(self)
        if index_bytes > min(budget // 2, _MAX_MEMORY_INDEX_BYTES):
            # The index needs no order, and a merge would hold a frame of every run.
            output = (
                replace(self._output, key_function=None)
                if self._output.is_complete
                else self._output
            )
            return DiskIndex(self._derive_result(output, {}, []).items(), self._scratch.path)
        return super()._build_index()
