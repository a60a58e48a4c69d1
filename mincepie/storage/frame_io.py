"""Frame encoding, and operations on block files and their directories on this host.

A block is a sequence of frames, each with a header that has its length and checksum. The reader
verifies both, which detects corruption on disk and in transit.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from mincepie.core.errors import FatalJobError
from mincepie.filesystem import scratch_directory
from mincepie.storage.remote_store import ByteRange

PAIRS, ARROW, INDEX, SUMMARY = range(4)
#: A frame's kind, data and estimated decoded size in bytes.
FrameFields = tuple[int, bytes, int]

_HEADER_FIELDS = struct.Struct("<BQQ")  # kind, data length, estimated bytes
_CHECKSUM = struct.Struct("<I")


class CorruptBlockError(FatalJobError):
    """A block is missing, truncated or modified."""


def build_header(kind: int, data: bytes, estimated_bytes: int) -> bytes:
    fields = _HEADER_FIELDS.pack(kind, len(data), estimated_bytes)
    return fields + _CHECKSUM.pack(zlib.crc32(data, zlib.crc32(fields)))


def read_frame(byte_range: ByteRange, fetched: bytes | None = None) -> FrameFields:
    """Decode the frame in `byte_range` from its `fetched` bytes, or else from the local file."""
    with _wrap_read_errors(byte_range.path):
        if fetched is not None:
            return _read_next_frame(io.BytesIO(fetched), byte_range.size)
        # Opened for each frame: a merge reads more sections than a process may keep open.
        with open(byte_range.path, "rb") as file:
            file.seek(byte_range.offset)
            return _read_next_frame(file, byte_range.size)


def read_range(byte_range: ByteRange) -> bytes | None:
    """Read a range of a local file for another host. Return None if the file is unreadable."""
    with suppress(OSError), open(byte_range.path, "rb") as file:
        return os.pread(file.fileno(), byte_range.size, byte_range.offset)
    return None


def write_file(path: str, chunks: Iterable[bytes]) -> None:
    with wrap_write_errors(os.path.dirname(path)), open(path, "xb") as file:
        file.writelines(chunks)


def make_directory(path: str) -> str:
    with wrap_write_errors(os.path.dirname(path)):
        os.makedirs(path, 0o700, exist_ok=True)
    return path


def read_local_summaries(directory: str) -> dict[str, bytes | None]:
    names = os.listdir(directory) if os.path.isdir(directory) else ()
    paths = [os.path.join(directory, name) for name in names if name.endswith(".block")]
    return {path: read_summary(path) for path in paths}


def read_summary(path: str) -> bytes | None:
    """Verify every frame of a local block and return its summary, or None if it is corrupt."""
    with suppress(CorruptBlockError), _wrap_read_errors(path), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        while (frame := _read_next_frame(file, size))[0] != SUMMARY:
            pass
        return frame[1]
    return None


def remove_local(path: str) -> None:
    if os.path.isdir(path):
        scratch_directory.remove_tree(path)
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)


def _read_next_frame(file: BinaryIO, max_length: int) -> FrameFields:
    fields = file.read(_HEADER_FIELDS.size)
    kind, length, estimated_bytes = _HEADER_FIELDS.unpack(fields)
    (checksum,) = _CHECKSUM.unpack(file.read(_CHECKSUM.size))
    if length > max_length:
        raise ValueError(f"frame length {length} exceeds {max_length} bytes")
    data = file.read(length)
    if zlib.crc32(data, zlib.crc32(fields)) != checksum:
        raise ValueError("frame checksum mismatch")
    return kind, data, estimated_bytes


@contextmanager
def _wrap_read_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, struct.error) as error:
        raise CorruptBlockError(f"the block {path} is damaged or missing") from error


@contextmanager
def wrap_write_errors(directory: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise build_write_error(directory, error) from error


def build_write_error(directory: str, error: OSError) -> FatalJobError:
    return FatalJobError(
        f"cannot write in {directory}: {error.strerror}; "
        "free disk space, or point --scratch or --checkpoint elsewhere"
    )
