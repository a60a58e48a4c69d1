"""The driver's side of one step: runs its stages in order, and handles only blocks' metadata."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from mincepie.checkpoint.store import SavedStep
from mincepie.core.errors import FatalJobError
from mincepie.core.splits import Split, split_sequence
from mincepie.engine import messages
from mincepie.engine.messages import Backend, Stage, StepConfig, TaskOutput
from mincepie.engine.observer import JobObserver
from mincepie.engine.partition import PartitionSplit
from mincepie.engine.renumbering import find_stale_outputs
from mincepie.engine.stage_runner import MAX_ATTEMPTS, POLL_INTERVAL, StageRunner, WorkerPool
from mincepie.engine.step_output import MergeSplit, Render, StepOutput
from mincepie.engine.task_outputs import group_sections, is_mostly_columnar, load_valid_outputs
from mincepie.engine.user_code import has_combiner, is_partition_reducer
from mincepie.engine.worker_status import STATE_DESCRIPTIONS, TEARING_DOWN
from mincepie.storage import external_sort, frame_io
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockSection

log = logging.getLogger("mincepie")

# Longer tasks combine more; shorter ones lose less work in a crash.
_TASK_SECONDS, _CHECKPOINT_TASK_SECONDS = 4.0, 1.0
# With more workers than this, tasks grow in proportion: the driver holds the index of every block.
_TASK_SCALING_THRESHOLD = 64
_MAX_DRIVER_SCAN_BYTES = 4 << 20  # the driver reads this much faster than workers can start
# Importing Arrow takes as long as shuffling _LARGE_JOB_PAIRS objects. Where the input is large, a
# worker that has emitted _LARGE_TASK_PAIRS is likely to emit many more.
_LARGE_INPUT_BYTES, _LARGE_JOB_PAIRS, _LARGE_TASK_PAIRS = 8 << 20, 400_000, 8000
_PARTITION_COUNTS = (61, 127, 251, 509, 1021, 2039, 4093)  # primes


def choose_partition_count(config: StepConfig, worker_count: int, input_bytes: int) -> int:
    """Choose enough to keep workers busy and tables in the CPU cache, which halves reduce time."""
    if is_partition_reducer(config.reducer) and config.reducer.partitions:
        return int(config.reducer.partitions)
    partition_bytes = (32 << 20) if has_combiner(config.reducer) else (2 << 20)
    min_count = max(2 * worker_count, min(input_bytes // partition_bytes, 1000))
    return next((count for count in _PARTITION_COUNTS if count >= min_count), _PARTITION_COUNTS[-1])


class StepRunner:
    def __init__(
        self,
        config: StepConfig,
        backend: Backend,
        store: BlockStore,
        worker_count: int,
        observer: JobObserver,
    ) -> None:
        self.config, self.store = config, store
        self._pool = WorkerPool(config, backend, store, observer, worker_count, set())
        self._checkpoint: SavedStep | None = None
        self.counters: Counter[str] = Counter()
        self.skipped: list[str] = []

    @property
    def worker_count(self) -> int:
        return self._pool.worker_count

    def map_splits(self, function: Callable[[Any], Any], splits: Sequence[Split]) -> list[Any]:
        """Apply `function` to each split, in the workers unless the splits are small."""
        if sum(split.size for split in splits) <= _MAX_DRIVER_SCAN_BYTES:
            return list(map(function, splits))
        directory = self._make_directory(f"scan-{os.urandom(4).hex()}")
        stage = Stage("scan", directory, function=function)
        outputs = self._run_stage(stage, split_sequence(splits), [])
        sections = [section for output in outputs for section in output.sections.values()]
        batches = external_sort.read_objects(sections, self.store)
        return [value for batch in batches for value in batch.values]

    def merge_output(self, output: StepOutput, scratch: str) -> StepOutput:
        """Merge `output` into one run in the directory `scratch`, which may be another step's."""
        self.store.include_store(output.store)
        if output.is_merged:
            return output
        splits = replace(output, store=self.store).split_by_key(self.worker_count)
        runs = self._run_merge(splits, scratch)
        output.store.include_store(self.store)
        return StepOutput(
            runs, output.pair_count, output.may_repeat, output.store, is_columnar=output.is_columnar
        )

    def render_output(self, output: StepOutput, render: Render, scratch: str) -> list[BlockSection]:
        """Return sections whose values are the bytes that `render` makes of `output`, in order."""
        splits = [replace(split, render=render) for split in output.split_by_key(self.worker_count)]
        return list(chain.from_iterable(self._run_merge(splits, scratch)))

    def run(
        self,
        splits: list[Split],
        source_ends: tuple[int, ...],
        partition_count: int,
        checkpoint: SavedStep | None,
        input_bytes: int,
    ) -> StepOutput:
        """Map `splits`, reduce if the step has a reducer, and tear down the workers."""
        self._checkpoint = checkpoint
        threshold = _LARGE_TASK_PAIRS if input_bytes >= _LARGE_INPUT_BYTES else _LARGE_JOB_PAIRS
        stage = Stage("map", self._make_directory("map"), partition_count, source_ends)
        stage = replace(stage, min_columnar_pairs=threshold)
        map_outputs = final_outputs = self._resume_stage(stage, splits)
        if self.config.reducer:
            map_outputs, final_outputs = self._run_reduce(stage, splits, map_outputs)
            self._add_totals(final_outputs)
            if not checkpoint:
                self.store.remove_path(stage.directory)
        self._add_totals(map_outputs)
        self._tear_down_workers()
        return StepOutput.from_task_outputs(self.config, final_outputs, self.store)

    def _run_merge(self, splits: list[MergeSplit], scratch: str) -> list[list[BlockSection]]:
        directory = frame_io.make_directory(os.path.join(scratch, f"merge-{os.urandom(4).hex()}"))
        return group_sections(self._run_stage(Stage("merge", directory), splits, []))

    def _run_reduce(
        self, map_stage: Stage, map_splits: list[Split], map_outputs: list[TaskOutput]
    ) -> tuple[list[TaskOutput], list[TaskOutput]]:
        """Reduce, recomputing corrupt map blocks. Return the map and the reduce outputs."""
        stage = Stage("reduce", self._make_directory("reduce"), map_stage.partition_count)
        is_single_record = is_partition_reducer(self.config.reducer)
        failures: Counter[int] = Counter()  # by departure count: each departure may lose blocks
        while True:
            # A PartitionReducer is called even if there are no pairs.
            groups = group_sections(map_outputs) or ([[]] if is_single_record else [])
            is_columnar = is_mostly_columnar(map_outputs)
            splits = [
                PartitionSplit(group, self.store, is_single_record, is_columnar) for group in groups
            ]
            stage = replace(stage, min_columnar_pairs=0 if is_columnar else _LARGE_JOB_PAIRS)
            try:
                return map_outputs, self._resume_stage(stage, splits)
            except frame_io.CorruptBlockError as error:
                departure_count = self._pool.backend.departure_count
                failures[departure_count] += 1
                if failures[departure_count] == MAX_ATTEMPTS:
                    raise
                log.warning("%s; computing it again", error)
            map_outputs = self._resume_stage(map_stage, map_splits)

    def _make_directory(self, name: str) -> str:
        if self._checkpoint:
            return self._checkpoint.get_directory(name)
        return frame_io.make_directory(os.path.join(self.config.scratch, name))

    def _resume_stage(self, stage: Stage, splits: Sequence[Split]) -> list[TaskOutput]:
        """Run a stage, reusing the valid outputs of an earlier run or attempt."""
        outputs, invalid_paths = load_valid_outputs(stage.directory, self.store)
        if self._checkpoint:
            sources = {
                path: digest for output in outputs for path, digest in output.sources.items()
            }
            self._checkpoint.check_sources(sources)
            stale = find_stale_outputs(outputs, splits) if stage.name == "map" and splits else []
            invalid_paths += [output.path for output in stale]
            outputs = [output for output in outputs if output not in stale]
        for path in invalid_paths:
            self.store.remove_path(path)
        if outputs:
            log.info("keeping finished %s tasks: %d", stage.name, len(outputs))
        return self._run_stage(stage, splits, outputs)

    def _run_stage(
        self, stage: Stage, splits: Sequence[Split], outputs: list[TaskOutput]
    ) -> list[TaskOutput]:
        time_slice = _CHECKPOINT_TASK_SECONDS if self._checkpoint else _TASK_SECONDS
        time_slice *= max(1, self.worker_count / _TASK_SCALING_THRESHOLD)
        return StageRunner(self._pool, stage, splits, outputs, time_slice).run()

    def _add_totals(self, outputs: list[TaskOutput]) -> None:
        for output in outputs:
            self.counters.update(output.counters)
            self.skipped += output.skipped

    def _tear_down_workers(self) -> None:
        backend, workers = self._pool.backend, self._pool.started_workers
        for worker in workers:
            backend.send_task(worker, None)
        while workers:
            for worker, reply in backend.receive_replies(POLL_INTERVAL):
                workers.discard(worker)
                match reply:
                    case messages.WorkerClosed(counters):
                        self.counters.update(counters)
                    case messages.TaskFailure(error):
                        raise error
                    case messages.WorkerLost() if (
                        reply.activity == STATE_DESCRIPTIONS[TEARING_DOWN]
                    ):
                        raise FatalJobError(f"a worker on {reply.host} {reply.cause} in tearDown")
