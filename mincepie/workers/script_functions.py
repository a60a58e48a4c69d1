"""The script's functions as records, as in Items([mean, median]).

Records are pickled by name, so a worker's __main__ must define these functions. Sending every
function would also send every global that any of them uses.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from mincepie.core.errors import FatalJobError

_CHUNK_BYTES = 1 << 20
_OVERLAP_BYTES = 256  # the longest string that pickle writes with a one-byte length


def list_definitions(*, classes: bool) -> dict[str, Any]:
    """Return the classes, or else the other callables, that the script defines as globals."""
    return {
        name: value
        for name, value in list(vars(sys.modules["__main__"]).items())
        if callable(value) and isinstance(value, type) == classes
        if getattr(value, "__module__", None) == "__main__"
    }


def find_in_input(scratch_directory: str) -> dict[str, Any]:
    """Return the functions that the step's spooled input may name. A false match is harmless."""
    functions = list_definitions(classes=False)
    names: set[str] = set()
    for path in Path(scratch_directory).glob("*.block") if functions else ():
        if any(b"__main__" in chunk for chunk in _read_chunks(path)):
            for chunk in _read_chunks(path):
                names.update(name for name in functions if _encode_name(name) in chunk)
    return {name: functions[name] for name in names}


def install_missing_function_hook(names: list[str]) -> None:
    """In a worker, make __main__ raise FatalJobError for any of `names` that it lacks."""

    def raise_lookup_error(name: str) -> NoReturn:
        if name not in names:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        raise FatalJobError(
            f"a record holds the script's function {name}, which could not be sent to the "
            "workers; define it in an importable module, or put its name in the record"
        )

    vars(sys.modules["__main__"]).setdefault("__getattr__", raise_lookup_error)


def _encode_name(name: str) -> bytes:
    """Return `name` as pickle writes a short string: a length byte, then UTF-8."""
    return bytes([len(name.encode()) % 256]) + name.encode()


def _read_chunks(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        overlap = b""
        while chunk := file.read(_CHUNK_BYTES):
            yield overlap + chunk
            overlap = chunk[-_OVERLAP_BYTES:]
