"""Finds checkpointed map output whose record numbers no longer mean the same rows.

Under record version 0 a Parquet window was always one record; now a large one is several. Output
that covers such a split completely is still valid, and output that covers part of it is not.
"""

from collections.abc import Sequence
from itertools import chain

from mincepie.core.errors import UsageError
from mincepie.core.splits import BatchSplit, Split
from mincepie.engine.messages import RECORD_VERSION, TaskOutput
from mincepie.engine.scheduler import find_pending_spans


def find_stale_outputs(outputs: list[TaskOutput], splits: Sequence[Split]) -> list[TaskOutput]:
    """Return the `outputs` that must be recomputed. The others keep their positions."""
    old_outputs = [output for output in outputs if output.record_version < RECORD_VERSION]
    if not old_outputs:
        return []
    _check_batch_splits(splits)
    is_renumbered: dict[int, bool] = {}
    stale: list[TaskOutput] = []
    while True:  # dropping an output may leave the split at its other end incomplete
        completed = [(output.start, output.end) for output in old_outputs]
        pending = find_pending_spans(len(splits), completed)
        incomplete = {span.split for span in pending if span[1:] != (0, None)}
        for index in incomplete - is_renumbered.keys():
            is_renumbered[index] = _has_renumbered_records(splits[index])
        invalid = {index for index in incomplete if is_renumbered[index]}
        valid_outputs: list[TaskOutput] = []
        for output in old_outputs:
            partial_splits = {split for split, record in (output.start, output.end) if record}
            (stale if partial_splits & invalid else valid_outputs).append(output)
        if len(valid_outputs) == len(old_outputs):
            return stale
        old_outputs = valid_outputs


def _has_renumbered_records(split: Split) -> bool:
    check = getattr(split, "has_renumbered_records", None)
    return bool(check and check())


def _check_batch_splits(splits: Sequence[Split]) -> None:
    """Refuse renumbered input to `map_batch`, where it shifts the records of all later splits."""
    inputs = chain.from_iterable(split.splits for split in splits if isinstance(split, BatchSplit))
    unique_inputs = {id(split): split for split in inputs}.values()
    source = next(filter(_has_renumbered_records, unique_inputs), None)
    if source is not None:
        raise UsageError(
            f"cannot resume map_batch at {source.locate(0)}: this version of mincepie reads that "
            "file in smaller batches than the one that wrote the checkpoint. Finish the job with "
            "that version, or pass another --checkpoint. Nothing was deleted"
        )
