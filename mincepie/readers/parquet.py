"""Parquet files, split by row group.

A split is divided into windows of equal row count, sized from its encoded bytes. A window is one
record, unless it decodes to so much that it has to be cut into several.
"""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any

from mincepie.core import column_names
from mincepie.core.errors import BadInput, FatalJobError
from mincepie.core.splits import Record, Split
from mincepie.filesystem.input_file import InputFile
from mincepie.readers.basic import BasicReader

_WINDOW_BYTES = 4 << 20  # the maximum encoded size of a window, and the minimum of a split
_MAX_WINDOW_ROWS = 1 << 16
_FOOTER_BYTES = 1 << 16


class ParquetReader(BasicReader):
    """One record per batch: the key "file:index" of its first row, and a pyarrow.RecordBatch.

    Args:
        columns: The names of the columns to read, matched case-insensitively. Default: all.
    """

    columns: Sequence[str] = ()

    def __init__(self, columns: Iterable[str] = ()) -> None:
        self.columns = column_names.to_name_list(columns)

    def split(self, input: Any) -> Iterable[Split]:
        files, listing_id = self.inputs.files(input), os.urandom(8)
        footers = [_FooterSplit(file, listing_id, self.columns) for file in files]
        return list(chain.from_iterable(self.inputs.map_splits(_split_file, footers)))


@dataclass
class _FooterSplit(Split):
    file: InputFile
    listing_id: bytes
    columns: Sequence[str]
    size: int = _FOOTER_BYTES


def _split_file(footer: _FooterSplit) -> list[Split]:
    file, metadata = footer.file, _read_metadata(footer.file, footer.listing_id)
    names = metadata.schema.to_arrow_schema().names
    try:
        columns = {name: names[_find_column(name, names)] for name in footer.columns}
    except BadInput as error:
        raise FatalJobError(f"{file.name}: {error}") from None
    splits: list[_RowGroupSplit] = []
    first = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if not splits or (splits[-1].size >= _WINDOW_BYTES and file.can_seek):
            splits.append(_RowGroupSplit(file, footer.listing_id, columns, [], first, first, 1))
        splits[-1].groups.append(index)
        splits[-1].size += group.total_byte_size
        splits[-1].stop = first = first + group.num_rows
    return [split for split in splits if split.stop > split.first]


def _find_column(name: str, names: list[str]) -> int:
    unique_names = column_names.deduplicate_names(names)
    if (index := column_names.find_column(name, unique_names)) is None:
        raise column_names.build_missing_column_error(name, unique_names)
    return index


@functools.lru_cache(1)
def _read_metadata(file: InputFile, listing_id: bytes) -> Any:
    """A large file's footer takes longer to parse than one of its splits to read.

    `listing_id` confines the cache to one step: a file can be replaced between steps or runs
    without a change in its size or modification time.
    """
    import pyarrow.parquet

    with file.wrap_read_errors(), file.open_seekable() as stream:
        return pyarrow.parquet.read_metadata(stream)


@dataclass
class _RowGroupSplit(Split):
    file: InputFile
    listing_id: bytes
    columns: dict[str, str]  # requested name -> name in the file
    groups: list[int]
    first: int  # row index in the file
    stop: int
    size: int
    unit = "batch"

    def read(self, start: int) -> Iterator[Record]:
        batches = islice(self._read_batches(), start, None)
        return ((f"{self.file.name}:{first}", batch) for first, batch in batches)

    def has_renumbered_records(self) -> bool:
        """Whether a window is cut. Checkpoints with record version 0 numbered whole windows."""
        return any(len(list(islice(window, 2))) > 1 for window in self._read_windows())

    def _read_batches(self) -> Iterator[tuple[int, Any]]:
        first = self.first
        for batch in chain.from_iterable(self._read_windows()):
            yield first, batch
            first += len(batch)

    def _read_windows(self) -> Iterator[Iterator[Any]]:
        """Yield an iterator of each window's batches."""
        import pyarrow.parquet

        from mincepie.readers.parquet_sizes import choose_read_rows
        from mincepie.readers.rebatching import group_by_window, rebatch_window

        metadata = _read_metadata(self.file, self.listing_id)
        row_count, names = self.stop - self.first, list(self.columns.values())
        window_rows = max(1, min(_MAX_WINDOW_ROWS, _WINDOW_BYTES * row_count // self.size))
        with self.file.wrap_read_errors(), self.file.open_seekable() as stream:
            read_rows = choose_read_rows(stream, metadata, self.groups, names, window_rows)
            # With a buffer, a row group larger than memory is read a page at a time.
            reader = pyarrow.parquet.ParquetFile(
                stream, metadata=metadata, buffer_size=1 << 20, pre_buffer=False
            )
            batches = self._decode_batches(reader, read_rows)
            window_ends = {*range(window_rows, row_count, window_rows), row_count}
            # pyarrow also ends a batch wherever a dictionary changes.
            fields = [field for field in reader.schema_arrow if not names or field.name in names]
            if any(pyarrow.types.is_dictionary(field.type) for field in fields):
                groups = map(metadata.row_group, self.groups)
                window_ends.update(accumulate(group.num_rows for group in groups))
            yield from map(rebatch_window, group_by_window(batches, sorted(window_ends - {0})))

    def _decode_batches(self, reader: Any, read_rows: int) -> Iterator[Any]:
        names, aliases = list(self.columns.values()), list(self.columns)
        with self.file.wrap_read_errors():
            batches = reader.iter_batches(read_rows, self.groups, names or None, use_threads=False)
            for batch in batches:
                yield batch.select(names).rename_columns(aliases) if names else batch

    def locate(self, record: int, row: int | None = None) -> str:
        first, batch = next(islice(self._read_batches(), record, None), (self.stop - 1, [None]))
        if row is None and len(batch) > 1:
            return f"{self.file.name}, rows {first + 1} to {first + len(batch)}"
        return f"{self.file.name}, row {first + 1 + (row or 0)}"
