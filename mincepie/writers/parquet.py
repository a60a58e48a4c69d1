"""Parquet output, and conversion of pairs to an Arrow table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from mincepie.writers.tabular import TableWriter

_ROW_GROUP_BYTES = 32 << 20  # a row group is the smallest split that a reader can make
_ROW_OVERHEAD_BYTES = 256  # limits a group of small rows to about 100,000


class ParquetWriter(TableWriter):
    """Typed columns: key and value, or one per field of tuple keys and dict values."""

    def infer_type(self, cells: list[Any]) -> Any:
        from mincepie.writers import type_inference

        return type_inference.infer_type(cells)

    def widen_types(self, first: Any, second: Any) -> Any:
        from mincepie.writers import type_inference

        return type_inference.widen_types(first, second)

    def dump(self, pairs: Mapping[Any, Any], file: BinaryIO) -> None:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(file, self.to_table().schema) as writer:
            for group in _split_row_groups(self.convert_batches(pairs, self.to_table)):
                writer.write_table(group.combine_chunks())

    def to_table(self, columns: list[list[Any]] | None = None) -> Any:
        import pyarrow as pa

        layout = self.get_columns()
        types = map(self.schema.get, layout.values())
        arrays = map(_build_array, columns or [[]] * len(layout), types)
        return pa.table(list(arrays), list(layout))


def build_table(pairs: Mapping[Any, Any]) -> Any:
    """The table that ParquetWriter writes for these pairs."""
    import pyarrow as pa

    writer = ParquetWriter().copy_with_inferred_schema(pairs)
    tables = list(writer.convert_batches(pairs, writer.to_table))
    return pa.concat_tables(tables or [writer.to_table()])


def _build_array(cells: Any, dtype: Any) -> Any:
    from mincepie.columnar.encoding import decode_column
    from mincepie.writers.type_inference import build_array

    if isinstance(cells, list):
        return build_array(cells, dtype)
    has_type = cells.type == build_array([], dtype).type
    return cells if has_type else build_array(decode_column(cells), dtype)


def _split_row_groups(tables: Iterable[Any]) -> Iterator[Any]:
    """Regroup `tables` by row size alone, so that the file is independent of batch boundaries."""
    import pyarrow as pa

    pending: list[Any] = []
    pending_bytes = 0
    for table in tables:
        row_bytes: Any = sum(_estimate_bytes(column.chunk(0)) for column in table.columns)
        ends = (row_bytes + _ROW_OVERHEAD_BYTES).cumsum()
        start, base = 0, -pending_bytes
        while (stop := int(ends.searchsorted(base + _ROW_GROUP_BYTES)) + 1) <= len(table):
            yield pa.concat_tables([*pending, table.slice(start, stop - start)])
            pending, start, base = [], stop, int(ends[stop - 1])
        pending += filter(len, [table.slice(start)])
        pending_bytes = int(ends[-1]) - base if len(ends) else pending_bytes
    if pending:
        yield pa.concat_tables(pending)


def _estimate_bytes(array: Any) -> Any:
    """Return the approximate size of each element of `array`."""
    import numpy as np
    import pyarrow as pa

    if pa.types.is_struct(array.type):
        return sum(_estimate_bytes(array.field(index)) for index in range(array.type.num_fields))
    if array.type not in (pa.string(), pa.binary()) and not pa.types.is_list(array.type):
        return np.full(len(array), 8)
    offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
    if pa.types.is_list(array.type):
        offsets = np.concatenate([[0], _estimate_bytes(array.values).cumsum()])[offsets]
    return np.diff(offsets).astype(np.int64)
