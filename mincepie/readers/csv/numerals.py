"""Parses locale-formatted numbers in numeric CSV columns."""

import re
from collections.abc import Iterable

from mincepie.core.errors import BadInput
from mincepie.core.splits import format_repr

#: Cells that are null in a non-text column.
NULL_VALUES = {"", "-", "#N/A", "N/A", "n/a", "NA", "NaN", "nan", "NULL", "null", "None", "<NA>"}
_LOWERCASE_NULL_VALUES = {mark.lower() for mark in NULL_VALUES}
_MIN_ROUNDED_INTEGER = 1e11  # from this value, Excel writes an exponent and drops digits
_GROUP_SEPARATORS = "' \xa0\u2019\u202f"


def _compile_pattern(mark: str, group: str) -> re.Pattern[str]:
    integer = rf"[1-9]\d{{0,2}}(?:[{group}{_GROUP_SEPARATORS}]\d{{3}})+|\d*"
    return re.compile(rf"([-+\u2212]?)({integer})(?:[{mark}](\d*))?([eE][-+]?\d+)?", re.ASCII)


_PATTERNS = {".": _compile_pattern(".", ","), ",": _compile_pattern(",", ".")}
_STRIP_SEPARATORS = str.maketrans("", "", ".," + _GROUP_SEPARATORS)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _LOWERCASE_NULL_VALUES


def parse_number(cell: str) -> dict[str, str]:
    """Return the normalized form of `cell` for each decimal mark with which it is a number."""
    forms = {}
    for mark, pattern in _PATTERNS.items():
        if (match := pattern.fullmatch(cell.strip())) and (match[2] or match[3]):
            sign = "" if match[1] in ("", "+") else "-"
            fraction = f".{match[3]}".rstrip("0").rstrip(".") if match[3] else ""
            integer = match[2].translate(_STRIP_SEPARATORS) or "0"
            forms[mark] = f"{sign}{integer}{fraction}{match[4] or ''}"
    return forms


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that some cell requires, preferring "." if both occur."""
    marks = {mark for forms in map(parse_number, cells) if len(forms) == 1 for mark in forms}
    return max(marks, default=None)


def normalize_number(cell: str, mark: str | None, *, is_integer: bool, assume_point: bool) -> str:
    """Normalize `cell` for Arrow. `mark` is the file's decimal mark, or None if unknown.

    If it is unknown, `assume_point` allows 1.234 to be parsed as a fraction.
    """
    forms = parse_number(cell)
    if not forms:
        return cell.strip()
    if mark is None and "." in cell and "." in forms and assume_point:
        mark = "."  # consistent with Arrow
    if mark is not None and mark not in forms:
        cause = f"does not have the decimal mark {mark!r} of the rows above"
        raise BadInput(f"{format_repr(cell)} {cause}")
    if mark is None and len(set(forms.values())) > 1:
        raise BadInput(
            f"{format_repr(cell)} may be {' or '.join(forms.values())}; "
            "save it with commas between fields, a decimal point and no thousands separator"
        )
    number = forms[mark or next(iter(forms))]
    if is_integer and "e" in number.lower() and float(number).is_integer():
        return str(int(float(number))) if abs(float(number)) < _MIN_ROUNDED_INTEGER else number
    return number
