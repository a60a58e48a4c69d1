"""Pickling of open read-only files: a worker gets the same bytes at the same position."""

import gc
import io
import os
import pickle
import stat
import zlib
from contextlib import suppress
from typing import Any

from mincepie.core.errors import FatalJobError

FILE_TYPES = (io.FileIO, io.BufferedReader, io.TextIOWrapper)
#: A file of at most this size is also sent, for hosts that lack it.
_MAX_SENT_BYTES = 8 << 20
#: Bytes at each end of a larger file by which a worker recognizes its host's copy.
_SAMPLE_BYTES = 1 << 16


def reduce_file(file: Any) -> tuple[Any, ...]:
    """Return the pickle reduction of an instance of one of FILE_TYPES."""
    if file.writable():
        raise pickle.PicklingError("cannot pickle a file that is open for writing")
    buffer = getattr(file, "buffer", file)
    raw = getattr(buffer, "raw", buffer)
    if type(raw) is not io.FileIO or not stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
        raise pickle.PicklingError("cannot pickle a stream that is not a regular file")
    position = file.tell()
    if buffer is not file:
        return _open_text, (buffer, file.encoding, file.errors, _get_newline(file), position)
    size, path = os.fstat(raw.fileno()).st_size, _find_path(raw)
    contents = os.pread(raw.fileno(), size, 0) if size <= _MAX_SENT_BYTES else None
    if path is None and contents is None:
        raise pickle.PicklingError(f"cannot pickle a deleted file of {size} bytes")
    return _open_binary, (raw.name, path, _compute_signature(raw.fileno()), contents, position)


def _find_path(raw: io.FileIO) -> str | None:
    for name in (f"/proc/self/fd/{raw.fileno()}", raw.name):
        with suppress(OSError, TypeError):
            if os.path.samestat(os.stat(path := os.path.realpath(name)), os.fstat(raw.fileno())):
                return os.fsdecode(path)
    return None


def _compute_signature(descriptor: int) -> tuple[int, int]:
    """Return the size and a checksum. Copies on different hosts differ in inode and mtime."""
    size = os.fstat(descriptor).st_size
    if size <= _MAX_SENT_BYTES:
        return size, zlib.crc32(os.pread(descriptor, size, 0))
    ends = [os.pread(descriptor, _SAMPLE_BYTES, offset) for offset in (0, size - _SAMPLE_BYTES)]
    return size, zlib.crc32(b"".join(ends))


def _get_newline(file: io.TextIOWrapper) -> str | None:
    """Return the `newline` argument of open(), which CPython exposes only to the collector."""
    position = file.tell()
    file.seek(0)  # discards the decoded text, which could also equal a line terminator
    referents = gc.get_referents(file)
    file.seek(position)
    return next((newline for newline in ("", "\n", "\r", "\r\n") if newline in referents), None)


def _open_binary(
    name: Any, path: str | None, signature: tuple[int, int], contents: bytes | None, position: int
) -> Any:
    raw: Any = None
    with suppress(OSError):
        raw = io.FileIO(path or "")
    if raw and _compute_signature(raw.fileno()) != signature:
        raw = raw.close()
    if raw is None and contents is None:
        raise FatalJobError(
            f"the script has {path} open, but on {os.uname().nodename} that file is missing or "
            "different; copy it to every host, or open it in setUp"
        )
    raw = raw or io.BytesIO(contents or b"")
    raw.name = name
    raw.seek(position)
    return io.BufferedReader(raw)


def _open_text(buffer: Any, encoding: str, errors: str, newline: str | None, position: int) -> Any:
    file = io.TextIOWrapper(buffer, encoding, errors, newline)
    file.seek(position)
    return file
