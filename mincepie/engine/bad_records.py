"""--max_bad_records: a record's pairs and counts are buffered until its call has succeeded."""

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from mincepie.core.batch import Batch
from mincepie.core.columns import Columns
from mincepie.core.errors import BadInput, FatalJobError, format_error, summarize_error
from mincepie.core.keys import canonicalize_key
from mincepie.core.splits import Record
from mincepie.core.task_context import TaskContext
from mincepie.core.value_copy import copy_value
from mincepie.engine.messages import StepConfig
from mincepie.engine.record_loop import Call, as_pair, collect_batches, to_pair_iterable
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockWriter
from mincepie.storage.external_sort import read_objects

_MAX_BUFFER_BYTES = 8 << 20  # a call's pairs beyond this are spilled to disk


def format_limit_message(limit: int) -> str:
    return f"more than --max_bad_records={limit} records failed"


class BadRecordHandler:
    """Wraps calls so that one that raises emits nothing, and is listed in `skipped`."""

    def __init__(
        self, config: StepConfig, context: TaskContext, locate: Callable[[int | None], str]
    ) -> None:
        self._config, self._context, self._locate = config, context, locate
        self.skipped: list[str] = []

    def skip_unreadable(self, key: Any, error: BadInput) -> None:
        self._skip_record(error, error.row)

    def wrap_map(self, call: Call) -> Call:
        def call_guarded(key: Any, value: Any) -> Iterable[Any] | None:
            try:
                return self._call_atomically(call, key, value)
            except FatalJobError:
                raise
            except Exception as error:
                return self._retry_rows(call, key, self._skip_failed_row(error, value, 0))

        return call_guarded

    def _retry_rows(self, call: Call, key: Any, pending: list[tuple[int, Any]]) -> Iterator[Any]:
        while pending:
            offset, rows = pending.pop()
            try:
                pairs = self._call_atomically(call, key, rows)
            except FatalJobError:
                raise
            except Exception as error:
                pending += self._skip_failed_row(error, rows, offset, is_whole_record=False)
            else:
                yield from pairs

    def _skip_failed_row(
        self, error: Exception, rows: Any, offset: int, *, is_whole_record: bool = True
    ) -> list[tuple[int, Any]]:
        """Skip the row that `error` names. Return the rows after and before it, with offsets."""
        row = error.row if isinstance(error, BadInput) else None
        row_count, slice_rows = _get_row_slicer(rows)
        if row is not None and 0 <= row < row_count:
            self._skip_record(error, offset + row)
            ranges = [(row + 1, row_count), (0, row)]
            return [(offset + low, slice_rows(low, high)) for low, high in ranges if low < high]
        if is_whole_record:
            self._skip_record(error, None)
        else:
            suffix = f" and {row_count - 1} more after it" if row_count > 1 else ""
            self._skip_record(error, offset, suffix)
        return []

    def wrap_map_batch(self, call: Call) -> Call:
        """Retry a failed batch one record at a time, so that only bad records are skipped."""

        def try_call(keys: list[Any], values: list[Any], row: int | None) -> Iterable[Any] | None:
            try:
                return self._call_atomically(call, keys, values)
            except FatalJobError:
                raise
            except Exception as error:
                if row is not None:
                    self._skip_record(error, row)
                return None

        def call_guarded(keys: list[Any], values: list[Any]) -> Iterator[Any]:
            if len(keys) > 1:
                copies = list(map(_try_copy, values))  # a failing call may mutate its values
                if (pairs := try_call(keys[:], values, None)) is not None:
                    yield from pairs
                    return
                values = copies
            for row, (key, value) in enumerate(zip(keys, values, strict=True)):
                yield from try_call([key], [value], row) or ()

        return call_guarded

    def _call_atomically(self, call: Call, key: Any, value: Any) -> Iterable[Any]:
        saved_counters = self._context.copy_counters()
        try:
            returned = call(key, value)
            if isinstance(returned, Columns):  # the call has returned, so it cannot fail later
                return (returned,)
            return () if returned is None else self._buffer_pairs(_iterate_pairs(returned))
        except Exception:
            self._context.swap_counters(saved_counters)
            raise

    def _buffer_pairs(self, pairs: Iterator[Record]) -> Iterable[Record]:
        buffered: list[Batch] = []
        size = 0
        batches = collect_batches(pairs, canonicalize_key)
        for batch in batches:
            buffered.append(batch)
            size += batch.estimated_bytes
            if size > _MAX_BUFFER_BYTES:
                return self._spill_batches(chain(buffered, batches))
        return _flatten_batches(buffered)

    def _spill_batches(self, batches: Iterable[Batch]) -> Iterator[Record]:
        block = BlockWriter(self._config.scratch)
        try:
            for batch in batches:
                block.write_batch(0, batch)
        except BaseException:
            block.discard()
            raise

        def read_spilled() -> Iterator[Record]:
            yield from _flatten_batches(read_objects(block.write_index().values(), BlockStore()))
            block.discard()

        return read_spilled()

    def _skip_record(self, error: Exception, row: int | None, suffix: str = "") -> None:
        location = self._locate(row) + suffix
        self.skipped.append(f"{location}: {summarize_error(error)}")
        if len(self.skipped) > (limit := self._config.options.max_bad_records):
            heading = f"{format_limit_message(limit)}; the last at {location}"
            raise FatalJobError(format_error(error, heading))


def _try_copy(value: Any) -> Any:
    try:
        return copy_value(value)[0]
    except Exception:  # a user's Split may give what cannot be copied, such as an open file
        return value


def _get_row_slicer(value: Any) -> tuple[int, Callable[[int, int], Any]]:
    """Return the row count of a text or an Arrow batch, and a function that slices its rows."""
    if isinstance(value, str):
        lines = io.StringIO(value, newline="\n").readlines()
        return len(lines), lambda start, stop: "".join(lines[start:stop])
    return getattr(value, "num_rows", 0), lambda start, stop: value[start:stop]


def _iterate_pairs(returned: Any) -> Iterator[Record]:
    for item in to_pair_iterable(returned):
        if isinstance(item, Columns):
            yield from item
        elif item is not None:
            yield as_pair(item)


def _flatten_batches(batches: Iterable[Batch]) -> Iterator[Record]:
    return chain.from_iterable(zip(keys, values, strict=True) for keys, values, _ in batches)
