"""Case-insensitive lookup of columns by name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from mincepie.core.errors import BadInput

_MAX_LISTED_NAMES = 60


class MissingColumnError(BadInput, KeyError):
    """A KeyError that is reported with its file, and with no traceback."""

    __str__ = BaseException.__str__  # KeyError's would add quotes


def to_name_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without surrounding whitespace."""
    return name.strip().lower()


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Make `names` unique: two columns `a` become `a (1)` and `a (2)`."""
    names = list(names)
    total_counts, seen_counts = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        if total_counts[name] > 1:
            seen_counts[name] += 1
            names[index] = f"{name} ({seen_counts[name]})".lstrip()
    return names


def find_column(name: str, names: Sequence[str]) -> int | None:
    """Return the index of the exact match of `name`, or of its only case-insensitive match."""
    if name in names:
        return names.index(name)
    key = normalize_name(name)
    variants = key, f"{key} (1)", f"{key} (2)"
    matches = [index for index, column in enumerate(names) if normalize_name(column) in variants]
    if len(matches) > 1:
        choices = " or ".join(repr(names[index]) for index in matches)
        raise BadInput(f"more than one column is named {name!r}; rename one, or read {choices}")
    return matches[0] if matches and normalize_name(names[matches[0]]) == key else None


def build_missing_column_error(name: object, names: Sequence[str]) -> MissingColumnError:
    listing = ", ".join(repr(str(column)[:80]) for column in names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        listing += f" and {len(names) - _MAX_LISTED_NAMES} more"
    return MissingColumnError(f"no column is named {name!r}; the columns are {listing}")


class Row(dict[str, Any]):
    """A dict of a row's fields, with case-insensitive lookup."""

    __slots__ = ()

    def __missing__(self, name: str) -> Any:
        if (column := self._resolve_name(name)) is None:
            raise build_missing_column_error(name, list(self))
        return self[column]

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self, name) or self._resolve_name(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default

    def copy(self) -> "Row":
        return Row(self)

    def _resolve_name(self, name: object) -> str | None:
        key = name, *self
        if key not in _name_cache:
            if len(_name_cache) > 1000:
                _name_cache.clear()
            names = [column for column in self if isinstance(column, str)]
            index = find_column(name, names) if isinstance(name, str) else None
            _name_cache[key] = None if index is None else names[index]
        return _name_cache[key]


_name_cache: dict[tuple[object, ...], str | None] = {}  # rows of one file repeat lookups
