"""Deterministic conversion of values to text."""

import dataclasses
import datetime
import enum
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any

from mincepie.core.sort_keys import get_sort_key, is_pandas_null_type

#: A key in JSON text that may stand for a number, a bool or None, and so repeat a str.
_SCALAR_KEY = re.compile(r'"(?:-?\d[\d.e+-]*|true|false|null|NaN|-?Infinity)": ')


def to_json_type(value: Any) -> Any:
    """Convert a `value` that JSON does not support to the closest type that it does."""
    if getattr(getattr(value, "dtype", None), "kind", None) == "M":
        return value.astype(str).tolist()
    if hasattr(value, "to_pylist"):
        from mincepie.core.arrow_values import convert_array

        return convert_array(value)
    if is_pandas_null_type(type(value)):
        return None
    if hasattr(value, "tolist") and type(converted := value.tolist()) is not type(value):
        return converted
    if isinstance(value, set | frozenset):
        return sorted(value, key=get_sort_key)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping | Sequence):
        return dict(value) if isinstance(value, Mapping) else list(value)
    has_text_form = isinstance(value, numbers.Number | datetime.timedelta | os.PathLike)
    if has_text_form or type(value).__module__ in ("uuid", "ipaddress"):
        return str(value)
    raise TypeError(f"the type {type(value).__name__} has no form as text; write to a .pkl file")


class JsonEncoder:
    """Encodes every type that `to_json_type` supports, in dict keys too."""

    def __init__(self, *, ensure_ascii: bool) -> None:
        self._encode = json.JSONEncoder(ensure_ascii=ensure_ascii, default=to_json_type).encode
        self._encode_string = encode_basestring_ascii if ensure_ascii else encode_basestring

    def encode_all(self, values: list[Any]) -> Iterable[Any]:
        """Return objects whose `str` is the JSON of each of `values`."""
        types = set(map(type, values))
        if are_numbers(values, types):
            return values
        return map(self._encode_string if types == {str} else self, values)

    def __call__(self, value: Any) -> str:
        try:
            text = self._encode(value)
        except TypeError:  # `default` is not called for dict keys
            text = self._encode(self._convert_keys(value))
        if "{" in text and _may_have_duplicate_keys(value, text):
            _check_keys(text)
        return text

    def _convert_keys(self, value: Any) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, dict):
            keys, values = map(self._convert_key, value), map(self._convert_keys, value.values())
            return _build_unique_dict(list(zip(keys, values, strict=True)))
        if isinstance(value, list | tuple):
            return list(map(self._convert_keys, value))
        return self._convert_keys(to_json_type(value))

    def _convert_key(self, key: Any) -> Any:
        key = self._convert_keys(key)
        return self._encode(key) if isinstance(key, list | dict) else key


def _may_have_duplicate_keys(value: Any, text: str) -> bool:
    """A fast test on `value` and its JSON `text` that avoids a second parse for most values."""
    if isinstance(value, dict) and text.rfind("{") == 0:  # the only dict in it
        types = set(map(type, value))
        return types != {str} and types != {int}
    return bool(_SCALAR_KEY.search(text))


def _build_unique_dict(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("two keys of a dict are the same as text; write to a .pkl file")
    return result


_check_keys = json.JSONDecoder(object_pairs_hook=_build_unique_dict, parse_float=str).raw_decode
encode_json = JsonEncoder(ensure_ascii=False)


def are_numbers(values: list[Any], types: set[type]) -> bool:
    """Whether `str` returns valid JSON for all `values`, whose types are `types`."""
    return types == {int} or (types == {float} and all(map(math.isfinite, values)))


def to_text(value: Any, escape: Callable[[str], str] = str.__str__) -> str:
    """Format `value` as one cell: a str through `escape`, other types as JSON."""
    if isinstance(value, str):
        return escape(str.__str__(value))
    if type(value) is int or type(value).__name__ == "Decimal":
        return str(value)
    if isinstance(value, int | float | list | tuple | dict | None):
        return encode_json(value)
    return to_text(to_json_type(value), escape)


def format_stable_repr(value: Any) -> str:
    """Return `repr(value)` with sets sorted, since their order varies between processes."""
    text, cls = repr(value), type(value)
    if "{" not in text or "..." in text:
        return text
    if cls in (set, frozenset):
        inner = ", ".join(map(format_stable_repr, to_json_type(value)))
        return f"{{{inner}}}" if cls is set else f"frozenset({{{inner}}})"
    if cls is dict:
        inner = ", ".join(": ".join(map(format_stable_repr, item)) for item in value.items())
        return f"{{{inner}}}"
    if cls in (list, tuple):
        inner = ", ".join(map(format_stable_repr, value))
        return f"[{inner}]" if cls is list else f"({inner},)" if len(value) == 1 else f"({inner})"
    children = list(to_json_type(value).values()) if dataclasses.is_dataclass(cls) else []
    if isinstance(value, dict | tuple):  # such as a defaultdict or a named tuple
        children = [*value, *value.values()] if isinstance(value, dict) else list(value)
    for child in children:
        text = text.replace(repr(child), format_stable_repr(child))
    return text
