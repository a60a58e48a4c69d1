"""Lines of text from columns, for the writers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mincepie.columnar import buffers
from mincepie.columnar.buffers import Array
from mincepie.columnar.encoding import decode_column, encode_column, get_fields, is_tuple

#: A writer's conversion of Python objects to cells, which defines its format.
CellFormatter = Callable[[list[Any]], Iterable[Any]]


def format_cells(
    array: Array,
    format_objects: CellFormatter,
    special_bytes: bytes,
    quote: str = "",
    special_initials: bytes = b"",
) -> Array:
    """The text of each cell, as `format_objects` gives it.

    Integers, and text that needs only a `quote` around it, do not become objects. That is text
    which holds none of `special_bytes` and starts with none of `special_initials`.
    """
    if array.type == pa.int64() and not array.null_count:
        return array.cast(pa.string())
    if array.type == pa.string() and not array.null_count:
        data = bytes(buffers.get_data(array))
        is_plain = len(data.translate(None, special_bytes)) == len(data)
        if is_plain and not (special_initials and _has_initial(array, special_initials)):
            return _join_pieces([quote, array, quote]) if quote else array
    return encode_column(list(map(str, format_objects(decode_column(array)))), str)


def format_json(array: Array, format_objects: CellFormatter, escaped_bytes: bytes) -> Array:
    """Like `format_cells` for JSON, where tuples and dicts are joined from their fields."""
    cells = [format_cells(field, format_objects, escaped_bytes, '"') for field in get_fields(array)]
    if not pa.types.is_struct(array.type):
        return cells[0]
    names = format_objects([field.name for field in array.type])
    labels = ["" if is_tuple(array) else f"{name}: " for name in names]
    pieces = [piece for pair in zip(labels, cells, strict=True) for piece in (", ", *pair)]
    opening, closing = "[]" if is_tuple(array) else "{}"
    return _join_pieces([opening, *pieces[1:], closing])


def join_lines(cells: Sequence[Array], separator: str, prefix: str = "", suffix: str = "") -> bytes:
    """A line for each row: `prefix`, the cells with `separator` between them, and `suffix`."""
    pieces = [piece for column in cells for piece in (separator, column)]
    return bytes(buffers.get_data(_join_pieces([prefix, *pieces[1:], f"{suffix}\n"])))


def _has_initial(array: Array, initial_bytes: bytes) -> bool:
    """Whether an item of a str array may start with one of `initial_bytes`."""
    offsets, data = buffers.get_offsets(array), np.frombuffer(array.buffers()[2] or b"a", np.uint8)
    initials = data.take(offsets[:-1], mode="clip").tobytes()
    return len(initials.translate(None, initial_bytes)) < len(initials)


def _join_pieces(pieces: list[Any]) -> Array:
    arguments = [
        buffers.make_scalar(piece) if isinstance(piece, str) else piece
        for piece in pieces
        if len(piece)
    ]
    return pc.binary_join_element_wise(*arguments, buffers.make_scalar(""))
