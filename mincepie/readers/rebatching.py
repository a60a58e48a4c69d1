"""Regroups Arrow batches by row count and by decoded size.

Boundaries depend on the rows alone, not on the sizes of the input batches or on how pyarrow
allocates buffers, because checkpoints store batch numbers.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

#: A window above this decoded size is cut. Changing either size renumbers checkpointed records.
_MAX_WINDOW_BYTES = 16 << 20
_BATCH_BYTES = 4 << 20


def group_by_window(batches: Iterable[Any], window_ends: Iterable[int]) -> Iterator[Iterator[Any]]:
    """Yield the slices of `batches` in each window. `window_ends` are ascending row offsets."""

    def slice_batches() -> Iterator[tuple[int, Any]]:
        ends = iter(window_ends)
        position = end = 0
        for batch in batches:
            while len(batch):
                if position == end:
                    end = next(ends)
                row_count = min(len(batch), end - position)
                yield end, batch if row_count == len(batch) else batch.slice(0, row_count)
                position += row_count
                batch = batch.slice(row_count) if row_count < len(batch) else ()

    for _, slices in groupby(slice_batches(), itemgetter(0)):
        yield map(itemgetter(1), slices)


def rebatch_window(slices: Iterable[Any]) -> Iterator[Any]:
    """Yield a window as one batch or, above _MAX_WINDOW_BYTES, as batches of _BATCH_BYTES."""
    pending: list[Any] = []
    size_bound = 0  # buffer sizes are cheap to get, and never less than measured sizes
    is_oversized = False
    for batch_slice in slices:
        pending.append(batch_slice)
        size_bound += batch_slice.get_total_buffer_size()
        if size_bound <= (_BATCH_BYTES if is_oversized else _MAX_WINDOW_BYTES):
            continue
        batch = pending[0] if len(pending) == 1 else _concat_batches(pending)
        offsets = _to_offsets(sum(map(_measure_rows, batch.columns)))
        is_oversized = is_oversized or offsets[-1] > _MAX_WINDOW_BYTES
        start = 0
        while is_oversized and offsets[-1] - offsets[start] > _BATCH_BYTES:
            stop = int(offsets.searchsorted(offsets[start] + _BATCH_BYTES, "right")) - 1
            stop = max(stop, start + 1)
            yield _concat_batches([batch.slice(start, stop - start)])
            start = stop
        remainder = _concat_batches([batch.slice(start)]) if start else batch
        pending = [remainder] if start < len(batch) else []
        size_bound = offsets[-1] - offsets[start]
    if pending:
        yield _concat_batches(pending) if len(pending) > 1 or _is_slice(pending[0]) else pending[0]


def _is_slice(batch: Any) -> bool:
    return any(column.offset for column in batch.columns)


def _concat_batches(batches: list[Any]) -> Any:
    """Copy rows into a new batch. A slice would keep, and pickle, all of its parent's buffers."""
    schema = batches[0].schema
    columns = zip(*[batch.columns for batch in batches], strict=True)
    return pa.RecordBatch.from_arrays(list(map(pa.concat_arrays, columns)), schema=schema)


def _to_offsets(sizes: Any) -> Any:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _measure_rows(array: Any) -> Any:
    """Return each row's bytes, not counting validity bitmaps and shared dictionaries."""
    import pyarrow.compute as pc

    if isinstance(array, pa.ExtensionArray):
        return _measure_rows(array.storage)
    data_type, row_count = array.type, len(array)
    if not row_count or pa.types.is_null(data_type):
        return np.zeros(row_count, np.int64)
    if pa.types.is_struct(data_type):
        return sum(_measure_rows(array.field(index)) for index in range(data_type.num_fields))
    if pa.types.is_fixed_size_list(data_type):
        length = data_type.list_size
        elements = array.values.slice(array.offset * length, row_count * length)
        return _measure_rows(elements).reshape(row_count, length).sum(axis=1)
    if pa.types.is_list_view(data_type) or pa.types.is_large_list_view(data_type):
        offsets = _to_offsets(array.value_lengths().fill_null(0).to_numpy())
        return 4 + np.diff(_to_offsets(_measure_rows(array.flatten()))[offsets])
    if data_type.num_fields:  # a list or a map
        offsets = array.offsets.to_numpy()
        elements = array.values.slice(offsets[0], offsets[-1] - offsets[0])
        return 4 + np.diff(_to_offsets(_measure_rows(elements))[offsets - offsets[0]])
    if data_type in (pa.string_view(), pa.binary_view()):
        array = array.cast(pa.large_binary())
    if array.type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return 4 + pc.binary_length(array).fill_null(0).to_numpy().astype(np.int64)
    return np.full(row_count, data_type.bit_width // 8, np.int64)
