"""CSV input. Both readers share one implementation.

header.py detects the delimiter and columns, quotes.py finds safe split offsets, and batches.py
parses a chunk with Arrow, falling back to rows.py wherever Arrow's result might differ.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from mincepie.core.column_names import to_name_list
from mincepie.core.splits import Split
from mincepie.readers.basic import BasicReader

log = logging.getLogger("mincepie")

_ARROW_TYPE_NAMES = {str: "string", int: "int64", float: "float64", bool: "bool"}


class CsvReader(BasicReader):
    """One record per row: a dict of its fields, with case-insensitive column names.

    Args:
        columns: The names of the columns to read, or a mapping from name to type: str, int,
            float, bool, or an Arrow type or its name. Default: all columns, as str.
        optional: Columns that a file may lack. Their fields are then None.

    Attributes:
        headerless: The column names for a file whose first row is data.
    """

    headerless: Sequence[str] = ()
    # For a subclass whose __init__ does not call super().__init__.
    types: Mapping[str, Any] = MappingProxyType({})
    optional: Sequence[str] = ()
    _in_batches = False

    def __init__(
        self, columns: Iterable[str] | Mapping[str, Any] = (), *, optional: Iterable[str] = ()
    ) -> None:
        self.optional = to_name_list(optional)
        if not isinstance(columns, Mapping):
            columns = dict.fromkeys(to_name_list(columns), str)
        types = {name: _ARROW_TYPE_NAMES.get(dtype, dtype) for name, dtype in columns.items()}
        self.types = types | {name: "string" for name in self.optional if name not in types}

    @staticmethod
    def continues_header(cells: list[str]) -> bool:
        """Whether a row is part of a multi-row header. Override it for such files.

        Args:
            cells: The fields of a row directly below the header.
        """
        return False

    def split(self, input: Any) -> Iterable[Split]:
        from mincepie.readers.csv import header, splitting

        options = header.CsvOptions.from_reader(self, self.options)
        files = self.inputs.files(input)
        headers = [header.HeaderSplit.from_file(file, self.options) for file in files]
        layouts = self.inputs.map_splits(partial(header.detect_layout, options), headers)
        if empty := [file.name for file, layout in zip(files, layouts, strict=True) if not layout]:
            suffix = f" (and {len(empty) - 1} more)" if len(empty) > 1 else ""
            log.warning("%s has no header and no rows%s", empty[0], suffix)
        cls = splitting.CsvBatchSplit if self._in_batches else splitting.CsvRowSplit
        return splitting.build_splits(cls, list(filter(None, layouts)), self.inputs.map_splits)


class CsvBatchReader(CsvReader):
    """One record per batch of rows, as a pyarrow.RecordBatch.

    Args:
        columns: As for CsvReader. The batch's columns have these exact names.
        optional: As for CsvReader.
    """

    _in_batches = True
