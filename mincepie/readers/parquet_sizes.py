"""Chooses how many Parquet rows to decode at once.

The footer gives only encoded sizes, and a row can decode to any multiple of those. So each column
chunk's largest rows are estimated from its type, its dictionary and its page headers.
"""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mincepie.readers.parquet_pages import Page, read_pages

_MAX_READ_BYTES = 32 << 20
_SKEW_BYTES = 2 << 20  # skew within less data than this is ignored
_SMALL_DICTIONARY_BYTES = 1 << 10  # below this, the page's size serves as the largest entry's
# Nothing tells how list elements are distributed over rows, so lists are read in small steps.
_LIST_READ_ROWS, _LIST_READ_VALUES = 64, 8192
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # bytes; 8 for other numbers


def choose_read_rows(
    stream: BinaryIO, metadata: Any, groups: list[int], columns: Sequence[str], max_rows: int
) -> int:
    """Return a row count up to `max_rows` that decodes to about _MAX_READ_BYTES at most.

    `columns` names the columns that will be read, and is empty for all of them.
    """
    prefixes = tuple(f"{name}." for name in columns) or ("",)
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    selected = [(i, leaf) for i, leaf in enumerate(leaves) if f"{leaf.path}.".startswith(prefixes)]
    read_rows = max_rows
    for group_index in groups:
        group = metadata.row_group(group_index)
        if not group.num_rows:
            continue
        row_bytes = list_bytes = list_values = 0.0
        for index, leaf in selected:
            if leaf.physical_type == "BYTE_ARRAY":
                value_bytes = _estimate_binary_bytes(stream, metadata, group_index, index)
            else:
                value_bytes = max(leaf.length or 0, _VALUE_BYTES.get(leaf.physical_type, 8))
            value_count = group.column(index).num_values
            row_bytes += value_bytes * value_count / group.num_rows
            if leaf.max_repetition_level:
                list_bytes += value_bytes * value_count
                list_values += value_count
        # A read can span small row groups, so the limit applies even if the whole group fits.
        read_rows = min(read_rows, int(_MAX_READ_BYTES / max(row_bytes, 1)))
        if list_bytes > _MAX_READ_BYTES:
            list_rows = int(_LIST_READ_VALUES * group.num_rows / list_values)
            read_rows = min(read_rows, _LIST_READ_ROWS, list_rows)
    return max(1, read_rows)


def _estimate_binary_bytes(stream: BinaryIO, metadata: Any, group: int, column: int) -> float:
    """Estimate the decoded bytes per value in the densest region of a BYTE_ARRAY chunk."""
    chunk = metadata.row_group(group).column(column)
    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # shared prefixes: any value may be as long as a page
        return max((page.size for page in read_pages(stream, chunk)), default=0)
    value_bytes: float = 4 + chunk.total_uncompressed_size / max(1, chunk.num_values)
    if chunk.total_uncompressed_size > 4 * _SKEW_BYTES:
        value_bytes = max(value_bytes, _find_max_density(list(read_pages(stream, chunk))))
    first_page = next(read_pages(stream, chunk), None)
    if first_page and first_page.is_dictionary:
        entry_bytes = None
        if first_page.size > _SMALL_DICTIONARY_BYTES:
            entry_bytes = _find_max_entry_bytes(stream, metadata, group, column)
        value_bytes = max(value_bytes, entry_bytes or first_page.size)
    return value_bytes


def _find_max_density(pages: list[Page]) -> float:
    """Return the most bytes per value in any run of data pages of _SKEW_BYTES or more."""
    density = 0.0
    size = value_count = 0
    for page in pages:
        if page.is_dictionary:
            continue
        size += page.size
        value_count += page.value_count
        if size >= _SKEW_BYTES:
            density = max(density, size / max(1, value_count), page.size / max(1, page.value_count))
            size = value_count = 0
        if page.size > _MAX_READ_BYTES:  # a few of its values may hold all of its bytes
            density = max(density, _SKEW_BYTES)
    return density


def _find_max_entry_bytes(stream: BinaryIO, metadata: Any, group: int, column: int) -> int | None:
    """Return the length of a chunk's longest dictionary entry, or None if it is unavailable."""
    path = metadata.schema.column(column).path
    file = pq.ParquetFile(
        stream, metadata=metadata, read_dictionary=[path], buffer_size=1 << 16, pre_buffer=False
    )
    # The first row comes with the whole dictionary.
    array: Any = next(file.reader.iter_batches(1, [group], [column], use_threads=False)).column(0)
    while array.type.num_fields and not isinstance(array, pa.ExtensionArray):
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
    if not isinstance(array, pa.DictionaryArray) or not len(array.dictionary):
        return None
    entries: Any = array.dictionary.cast(pa.large_binary())
    offsets = np.frombuffer(entries.buffers()[1], np.int64, len(entries) + 1)
    return int(np.diff(offsets).max())
