"""Arrow data as Python values, exact to the nanosecond and the same with or without pandas.

For a nanosecond type, pyarrow's own conversion returns pandas' classes where pandas is installed,
and otherwise raises or truncates.
"""

from typing import Any

import pyarrow as pa

from mincepie.core.nanoseconds import attach_nanosecond


def convert_array(array: Any) -> Any:
    """`array.to_pylist()`, for an array, a chunked array, a RecordBatch or a table."""
    if isinstance(array, pa.RecordBatch | pa.Table):
        if not any(map(_has_nanoseconds, array.schema.types)):
            return array.to_pylist()
        rows = zip(*map(convert_array, array.columns), strict=True)
        return [dict(zip(array.schema.names, row, strict=True)) for row in rows]
    if not (isinstance(array, pa.Array | pa.ChunkedArray) and _has_nanoseconds(array.type)):
        return array.to_pylist()
    if _is_nanosecond_type(array.type):
        return _convert_nanoseconds(array.cast(pa.int64()).to_pylist(), array.type)
    return list(map(convert_scalar, array))


def convert_scalar(scalar: Any) -> Any:
    """`scalar.as_py()`."""
    if not (isinstance(scalar, pa.Scalar) and scalar.is_valid and _has_nanoseconds(scalar.type)):
        return scalar.as_py()
    return _convert_valid_scalar(scalar)


def _convert_valid_scalar(scalar: Any) -> Any:
    arrow_type = scalar.type
    if _is_nanosecond_type(arrow_type):
        return _convert_nanoseconds([scalar.value], arrow_type)[0]
    if pa.types.is_struct(arrow_type):
        return {field.name: convert_scalar(scalar[index]) for index, field in enumerate(arrow_type)}
    if pa.types.is_map(arrow_type):
        return list(zip(*map(convert_array, scalar.values.flatten()), strict=True))
    if isinstance(scalar, pa.ListScalar):
        return convert_array(scalar.values)
    return convert_scalar(scalar.value)  # dictionary-encoded, run-end-encoded or a union


def _convert_nanoseconds(counts: list[Any], arrow_type: Any) -> list[Any]:
    microsecond_type: Any = pa.duration("us")
    if pa.types.is_timestamp(arrow_type):
        microsecond_type = pa.timestamp("us", arrow_type.tz)
    elif pa.types.is_time(arrow_type):
        microsecond_type = pa.time64("us")
    microseconds = [None if count is None else count // 1000 for count in counts]
    values = pa.array(microseconds, pa.int64()).cast(microsecond_type).to_pylist()
    return [
        None if count is None else attach_nanosecond(value, count % 1000)
        for value, count in zip(values, counts, strict=True)
    ]


def _is_nanosecond_type(arrow_type: Any) -> bool:
    return getattr(arrow_type, "unit", None) == "ns"


def _has_nanoseconds(arrow_type: Any) -> bool:
    if pa.types.is_dictionary(arrow_type):
        return _has_nanoseconds(arrow_type.value_type)
    children = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return _is_nanosecond_type(arrow_type) or any(map(_has_nanoseconds, children))
