"""The base of CSV and Parquet output: expands pairs into columns, and infers the schema.

The schema precedes the first row, but a later pair may add a column or widen a type. So a file is
written with the schema of the first batch, and rewritten after a mismatch. Streams and part files
cannot be rewritten, so their schema is inferred in a separate pass.
"""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any, Self

from mincepie.core.batch import AnyBatch, Batch
from mincepie.core.errors import FatalJobError
from mincepie.core.sort_keys import is_pandas_null_type
from mincepie.filesystem import output_file
from mincepie.writers.basic import BasicWriter, T
from mincepie.writers.executor import read_batches
from mincepie.writers.text_encoding import to_text

_MAX_COLUMN_COUNT = 16_384  # as in Excel

#: (is_value_column, name)
Column = tuple[bool, str]
#: The writer-specific type of each column. None means that only nulls were seen.
Schema = dict[Column, Any]


class _SchemaMismatchError(Exception):
    """A batch does not fit the schema that was inferred from the first batch."""


class TableWriter(BasicWriter):
    """Subclasses define `dump`, which calls `get_columns` and `convert_batches`."""

    schema: Schema
    _is_guess = False

    def infer_type(self, cells: list[Any]) -> Any:
        """Return the type of a column's `cells`. None in formats without types."""

    def widen_types(self, first: Any, second: Any) -> Any:
        """Return the narrowest type that holds both `first` and `second`."""

    def write(self, result: Mapping[Any, Any]) -> None:
        output = self.options.output
        if output_file.is_directory_output(output):
            schemas = self._executor.map_parts(result, self.copy_for_workers()._infer_part_schema)
            return BasicWriter.write(self._copy_with(self._merge_schemas(schemas)), result)
        if not output_file.is_stream(output):
            schema = self._infer_schema(islice(read_batches(result), 1))
            with suppress(_SchemaMismatchError):
                return BasicWriter.write(self._copy_with(schema, is_guess=True), result)
        return BasicWriter.write(self.copy_with_inferred_schema(result), result)

    def copy_with_inferred_schema(self, pairs: Mapping[Any, Any]) -> Self:
        """Return a copy whose schema fits all `pairs`."""
        return self._copy_with(self._infer_schema(read_batches(pairs)))

    def _copy_with(self, schema: Schema, *, is_guess: bool = False) -> Self:
        writer = copy.copy(self)
        writer.schema, writer._is_guess = schema, is_guess
        return writer

    def _infer_part_schema(self, index: int, part: Mapping[Any, Any]) -> Schema:
        return self._infer_schema(read_batches(part))

    def _infer_schema(self, batches: Iterable[AnyBatch]) -> Schema:
        return self._merge_schemas(map(self._infer_types, map(self._expand_batch, batches)))

    def _infer_types(self, table: dict[Column, Any]) -> Schema:
        return {column: self.infer_type(_sample_cells(cells)) for column, cells in table.items()}

    def _merge_schemas(self, schemas: Iterable[Schema]) -> Schema:
        merged: Schema = {}
        for schema in schemas:
            for column, dtype in schema.items():
                merged[column] = self.widen_types(merged.get(column), dtype)
            _check_column_count(merged)
        return merged

    def _expand_batch(self, batch: Any) -> dict[Column, Any]:
        """Each column's cells: a list, or an Arrow array if `batch` is columnar."""
        if isinstance(batch, Batch) or not self._is_builtin():
            return self._expand_pairs(*batch.to_objects()[:2])
        from mincepie.columnar.encoding import get_fields

        key, value = batch.get_pair(0)
        table: dict[Column, Any] = {}
        if not self.options.values_only:
            key_columns = [(False, name) for name in _get_key_fields(key)]
            table |= zip(key_columns, get_fields(batch.keys), strict=True)
        if isinstance(value, dict):
            table |= zip([(True, name) for name in value], get_fields(batch.values), strict=True)
        elif batch.values.null_count < batch.pair_count:
            table[True, "value"] = batch.values
        return table

    def _expand_pairs(self, keys: list[Any], values: list[Any]) -> dict[Column, list[Any]]:
        table = {(True, name): cells for name, cells in _expand_values(values).items()}
        if not self.options.values_only:
            table = {(False, name): cells for name, cells in _expand_keys(keys).items()} | table
        return {column: replace_pandas_nulls(cells) for column, cells in table.items()}

    def get_columns(self) -> dict[str, Column]:
        """Return the columns in file order, by name."""
        keys = [column for column in self.schema if not column[0]] or [(False, "key")]
        values = [column for column in self.schema if column[0]] or [(True, "value")]
        layout = {} if self.options.values_only else {column[1]: column for column in keys}
        value_names = {name for _, name in values}
        for column in values:
            name = column[1]
            while name in layout or (name in value_names and name != column[1]):
                name = f"value_{name}"
            layout[name] = column
        return layout

    def convert_batches(
        self, pairs: Mapping[Any, Any], convert: Callable[[list[list[Any]]], T]
    ) -> Iterator[T]:
        """Yield `convert(columns)` for each batch, with the columns in `get_columns` order."""
        layout = self.get_columns().values()

        def convert_table(table: dict[Column, Any], row_count: int) -> T | None:
            schemas = [self.schema, self._infer_types(table)] if self._is_guess else []
            if schemas and self._merge_schemas(schemas) != self.schema:
                return None
            return convert([table.get(column, [None] * row_count) for column in layout])

        def convert_pairs(keys: list[Any], values: list[Any]) -> T | None:
            return convert_table(self._expand_pairs(keys, values), len(keys))

        for batch in read_batches(pairs):
            if isinstance(batch, Batch):
                converted = self._convert_batch(convert_pairs, batch.keys, batch.values)
            else:
                converted = convert_table(self._expand_batch(batch), batch.pair_count)
            if converted is None:
                raise _SchemaMismatchError
            yield converted


def _sample_cells(cells: Any) -> Any:
    """A list whose inferred type is that of `cells`."""
    if isinstance(cells, list):
        return cells
    from mincepie.columnar.encoding import sample_extremes

    return sample_extremes(cells)


def _check_column_count(columns: dict[Any, Any]) -> None:
    if len(columns) > _MAX_COLUMN_COUNT:
        limit = f"{_MAX_COLUMN_COUNT:,}"
        raise FatalJobError(f"the values' keys make over {limit} columns; write to a .jsonl file")


def replace_pandas_nulls(cells: Any) -> Any:
    """`cells` with None for each `pandas.NA` and `pandas.NaT`."""
    if "pandas" not in sys.modules or not isinstance(cells, list):
        return cells
    if not any(map(is_pandas_null_type, set(map(type, cells)))):
        return cells
    return [None if is_pandas_null_type(type(cell)) else cell for cell in cells]


def _expand_keys(keys: list[Any]) -> dict[str, list[Any]]:
    types = set(map(type, keys))
    if not any(issubclass(cls, tuple) for cls in types):
        return {"key": keys}
    if len(types) == 1 and len(set(map(len, keys))) == 1:
        names = _get_key_fields(keys[0])
        return {name: list(map(itemgetter(index), keys)) for index, name in enumerate(names)}
    return transpose_rows(list(map(_get_key_fields, keys)))


def _get_key_fields(key: Any) -> dict[str, Any]:
    if not isinstance(key, tuple):
        return {"key": key}
    names = getattr(key, "_fields", None) or [f"key{index + 1}" for index in range(len(key))]
    return dict(zip(names, key, strict=True))


def _expand_values(values: list[Any]) -> dict[str, list[Any]]:
    types = set(map(type, values))
    if not any(issubclass(cls, Mapping) for cls in types):
        return {} if types == {type(None)} else {"value": values}
    if not all(issubclass(cls, dict) for cls in types):
        values = list(map(_to_dict, values))
    return transpose_rows(values)


def _to_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    return {} if value is None else {"value": value}


def transpose_rows(rows: list[dict[Any, Any]]) -> dict[str, list[Any]]:
    """Convert `rows` to columns, in order of each key's first occurrence."""
    fields = dict.fromkeys(chain.from_iterable(rows))
    _check_column_count(fields)
    # dict's own `get`, since a CSV row's would find a name in another letter case too.
    columns = {to_text(field): list(map(dict.get, rows, repeat(field))) for field in fields}
    if len(columns) < len(fields):
        raise FatalJobError('two keys of the values, such as 1 and "1", would name one column')
    return columns
