"""A local input file as it was when it was listed, and reads that return only those bytes.

File status decides the usual case, in which nothing has changed. Otherwise a checksum taken at
listing distinguishes an append, `touch` or `chmod` from a rewrite. It covers all of a small file,
and only samples of a large one, since the driver cannot read the whole input.
"""

import io
import os
import time
import zlib
from contextlib import suppress
from typing import Any, NamedTuple

from mincepie.core.errors import FatalJobError

FULL_CHECKSUM_SIZE = 32 << 10
_SAMPLE_SIZE, _SAMPLE_INTERVAL, _MAX_SAMPLES = 4 << 10, 256 << 10, 32
# Seconds. An append sets the modification time first and the size afterwards.
_APPEND_DELAY = 0.1

#: Size, modification time, change time and inode number.
StatSignature = tuple[int, int, int, int]


class Snapshot(NamedTuple):
    """What identifies the first `size` bytes of a file. `name` is for error messages."""

    name: str
    path: str
    signature: StatSignature
    checksum: int
    host: str
    listed_ns: int

    @property
    def size(self) -> int:
        return self.signature[0]

    def open_reader(self) -> "SnapshotReader":
        return SnapshotReader(self)

    def check_descriptor(self, descriptor: int) -> StatSignature:
        """Raise unless the open file starts with the listed bytes. Return its signature."""
        signature = get_stat_signature(os.fstat(descriptor))
        if signature == self.signature:
            return signature
        if signature[0] < self.size:
            raise self.build_error("has shrunk")
        if self.size > FULL_CHECKSUM_SIZE and not self._rules_out_edit(signature):
            time.sleep(_APPEND_DELAY)
            if not self._rules_out_edit(get_stat_signature(os.fstat(descriptor))):
                raise self.build_error("has been modified, touched or replaced")
        if _compute_checksum(descriptor, self.size) != self.checksum:
            raise self.build_error("has been modified or replaced")
        return signature

    def _rules_out_edit(self, signature: StatSignature) -> bool:
        """Whether the status rules out an edit between the samples."""
        size, mtime_ns, ctime_ns, inode = signature
        is_same_inode = inode == self.signature[3]
        if signature[:3] == self.signature[:3]:
            return True
        # Inode numbers are comparable only on one host.
        if not is_same_inode and self.host == os.uname().nodename:
            return False
        # An append; chmod, a link or a rename.
        if size > self.size or mtime_ns == self.signature[1]:
            return True
        return not is_same_inode and ctime_ns < self.listed_ns  # a copy on this host's own disk

    def check_path(self, *, same_inode_only: bool = False) -> None:
        """For a file that user code opens. A missing file is left for that code to report.

        After the code has run, pass `same_inode_only`: only a write in place can have mixed two
        versions, and the code itself may have moved or replaced its input.
        """
        with suppress(OSError):
            signature = get_stat_signature(os.stat(self.path))
            if signature != self.signature and (
                signature[3] == self.signature[3] or not same_inode_only
            ):
                self.open_reader().close()

    def build_error(self, change: str) -> FatalJobError:
        return FatalJobError(
            f"cannot read {self.name}: it {change} since the job listed it; "
            "run the job again when nothing rewrites the file, or on a copy"
        )


def get_stat_signature(status: os.stat_result) -> StatSignature:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def take_snapshot(name: str, path: str, descriptor: int, status: os.stat_result) -> Snapshot | None:
    """None for a file whose size says nothing about its contents, as in /proc and /sys."""
    size = status.st_size
    if not status.st_blocks and size <= FULL_CHECKSUM_SIZE:
        is_wrong_size = len(os.pread(descriptor, size + 1, 0)) != size
        if is_wrong_size and os.fstat(descriptor).st_size == size:
            return None
    checksum = _compute_checksum(descriptor, size)
    return Snapshot(
        name, path, get_stat_signature(status), checksum, os.uname().nodename, time.time_ns()
    )


def _compute_checksum(descriptor: int, size: int) -> int:
    """Of the first `size` bytes, or of evenly spaced samples that include both ends."""
    if size <= FULL_CHECKSUM_SIZE:
        return zlib.crc32(os.pread(descriptor, size, 0))
    sample_count, checksum = min(_MAX_SAMPLES, 3 + size // _SAMPLE_INTERVAL), 0
    for index in range(sample_count):
        offset = (size - _SAMPLE_SIZE) * index // (sample_count - 1)
        checksum = zlib.crc32(os.pread(descriptor, _SAMPLE_SIZE, offset), checksum)
    return checksum


def _open_nonblocking(path: str, flags: int) -> int:
    """The path may have become a FIFO, whose open would wait for a writer."""
    return os.open(path, flags | os.O_NONBLOCK)


class SnapshotReader(io.RawIOBase):
    """The listed bytes of a file. Each read is checked before its bytes are returned."""

    _file: Any = None  # for `close`, if opening the file fails

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._position = snapshot, 0
        self._file = io.FileIO(snapshot.path, opener=_open_nonblocking)
        try:
            self._checked_signature = snapshot.check_descriptor(self._file.fileno())
        except BaseException:
            self.close()
            raise

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._snapshot.size}
        self._position = int(self._file.seek(origins[whence] + offset))
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self._snapshot.size - self._position)]
        if not view:
            return 0
        byte_count: int = self._file.readinto(view)
        # After the read, since a write sets the modification time before it changes any byte.
        if get_stat_signature(os.fstat(self._file.fileno())) != self._checked_signature:
            self._checked_signature = self._snapshot.check_descriptor(self._file.fileno())
        if not byte_count:
            raise self._snapshot.build_error("has shrunk")
        self._position += byte_count
        return byte_count

    def close(self) -> None:
        if self._file:
            self._file.close()
        super().close()
