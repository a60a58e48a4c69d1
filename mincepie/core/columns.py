"""A batch of pairs in columnar form, as a mapper returns it."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

_CHUNK_ROWS = 8192  # rows converted to Python objects at a time


class Columns:
    """The pairs `(keys[i], values[i])`, for `map` to return or yield.

    Args:
        keys: A one-dimensional Arrow or NumPy array, or a tuple of them for tuple keys.
        values: An array of the same length; a tuple of arrays, for tuples; a RecordBatch or a
            Table, for dicts; or one scalar for every key.
    """

    def __init__(self, keys: Any, values: Any) -> None:
        key_arrays = keys if isinstance(keys, tuple) else (keys,)
        if any(map(_is_table, key_arrays)):
            raise TypeError("a dict cannot be a key, so give Columns tuple(table.columns) as keys")
        if not key_arrays or not all(map(_is_vector, key_arrays)):
            raise TypeError("the keys of Columns must be one-dimensional Arrow or NumPy arrays")
        if hasattr(values, "as_py"):
            from mincepie.core.arrow_values import convert_scalar

            values = convert_scalar(values)
        elif hasattr(values, "__len__") and not isinstance(values, str | bytes):
            value_arrays = values if isinstance(values, tuple) else (values,)
            if not value_arrays or not all(map(is_array, value_arrays)):
                raise TypeError("the values of Columns must be Arrow or NumPy arrays, or a scalar")
        self.keys, self.values = keys, values
        self._row_count = len(key_arrays[0])
        for array in (*key_arrays, *self._list_arrays()):
            if len(array) != self._row_count:
                raise ValueError(f"Columns got {self._row_count} keys and {len(array)} values")

    def __len__(self) -> int:
        return self._row_count

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for start in range(0, len(self), _CHUNK_ROWS):
            chunk = self.slice_rows(start, start + _CHUNK_ROWS)
            yield from zip(_to_objects(chunk.keys), _to_objects(chunk.values), strict=False)

    def _list_arrays(self) -> list[Any]:
        """The arrays and tables of both sides."""
        sides = [side if _is_array_tuple(side) else (side,) for side in (self.keys, self.values)]
        return list(filter(is_array, (*sides[0], *sides[1])))

    def slice_rows(self, start: int, stop: int) -> "Columns":
        sliced = object.__new__(Columns)
        sliced.keys, sliced.values = (
            _slice_side(side, start, stop) for side in (self.keys, self.values)
        )
        sliced._row_count = len(range(len(self))[start:stop])
        return sliced


def is_array(value: Any) -> bool:
    """Whether `value` is an Arrow or NumPy array or an Arrow table, without importing either."""
    return hasattr(value, "to_pylist") or (hasattr(value, "tolist") and value.ndim > 0)


def _is_table(value: Any) -> bool:
    return hasattr(value, "num_columns")


def _is_vector(value: Any) -> bool:
    return is_array(value) and getattr(value, "ndim", 1) == 1


def _is_array_tuple(side: Any) -> bool:
    return isinstance(side, tuple) and all(map(is_array, side))


def _slice_side(side: Any, start: int, stop: int) -> Any:
    if _is_array_tuple(side):
        return tuple(array[start:stop] for array in side)
    return side[start:stop] if is_array(side) else side


def _to_objects(side: Any) -> Iterable[Any]:
    if _is_array_tuple(side):
        return zip(*map(_to_objects, side), strict=True)
    if not is_array(side):
        return repeat(side)
    if hasattr(side, "to_pylist"):
        from mincepie.core.arrow_values import convert_array

        items: list[Any] = convert_array(side)
        return items
    # tolist() would turn rows into lists, and nanosecond times into bare integers.
    return list(side) if side.ndim > 1 or side.dtype.kind in "mM" else list(side.tolist())
