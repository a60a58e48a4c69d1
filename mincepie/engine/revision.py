"""Finds the saved work of release 0.1.0 that this code would compute differently.

That release wrote checkpoint format 1. Its blocks are valid, except where it had
other `self.rng` streams, grouped or partitioned a key differently, or rounded a Decimal sum.
"""

import dataclasses
import datetime
import pathlib
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from mincepie.checkpoint import fingerprint
from mincepie.core import keys, sort_keys
from mincepie.core.batch import Batch
from mincepie.engine.messages import StepConfig
from mincepie.engine.task_outputs import load_valid_outputs
from mincepie.storage.block_store import BlockStore
from mincepie.storage.frame_io import PAIRS

_DEFAULT_DECIMAL_PRECISION = 28


def find_outdated_stages(config: StepConfig, map_path: str, reduce_path: str) -> list[str]:
    """Return the names of the stages whose blocks must be recomputed."""
    if _reads_rng(config.mappers):
        return ["map", "reduce"]
    if config.reducer is None:
        return []
    if any(_has_regrouped_key(batch.keys) for batch in _read_batches(map_path)):
        return ["map", "reduce"]
    adds_values = getattr(config.reducer, "_aggregate", None) in ("sum", "mean")
    sums = _read_batches(reduce_path) if adds_values else ()
    is_rounded = any(any(map(_may_be_rounded, batch.values)) for batch in sums)
    return ["reduce"] if is_rounded or _reads_rng([config.reducer]) else []


def _reads_rng(tasks: list[Any]) -> bool:
    """Whether the code of `tasks` reads an attribute `rng` that it does not assign itself."""
    operations = fingerprint.find_operations(tasks, "rng")
    return "LOAD_ATTR" in operations and "STORE_ATTR" not in operations


def _read_batches(directory: str) -> Iterator[Batch]:
    store = BlockStore()
    for output in load_valid_outputs(directory, store)[0]:
        for section in output.sections.values():
            frames = section.read_frames(store)
            yield from (
                frame.decode_batch().to_objects() for frame in frames if frame.kind == PAIRS
            )


def _has_regrouped_key(elements: list[Any]) -> bool:
    return not keys.are_plain(elements) and any(map(_is_regrouped, elements))


def _is_regrouped(key: Any) -> bool:
    if isinstance(key, tuple | frozenset):
        return _has_regrouped_key(list(key))
    if dataclasses.is_dataclass(key):
        return _has_regrouped_key([getattr(key, field.name) for field in dataclasses.fields(key)])
    if sort_keys.is_pandas_null_type(type(key)):
        return True
    if isinstance(key, datetime.datetime):
        return keys.is_ambiguous(key)
    return isinstance(key, pathlib.PurePath) and type(key) is not pathlib.PosixPath


def _may_be_rounded(value: Any) -> bool:
    return isinstance(value, Decimal) and len(value.as_tuple().digits) >= _DEFAULT_DECIMAL_PRECISION
