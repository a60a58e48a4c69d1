"""Per-worker offsets for the files that were open at a fork.

A fork shares each file's offset, so one worker's seek would move another's read. Opening
/proc/self/fd/N gives an independent offset, even for a deleted file.

    read-only, or "a+"   reopened when the worker starts
    write-only           shared, so that writes follow each other
    read-write           shared until the worker first reads or seeks through the file object;
                         with no file object, reopened unless the file is empty

os.lseek and os.read on a file object's descriptor cannot be intercepted, so they alone do not
reopen it. Nor does fileno(), which os.fsync, flock and subprocess call on shared log files.
"""

import fcntl
import gc
import io
import os
import stat
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

_FD_DIRECTORY = "/proc/self/fd"
_FILE_TYPES = frozenset({io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper})
_INTERCEPTED_METHODS = ("read", "readall", "readinto", "seek", "tell", "write")

#: In a worker, the writable file objects that it inherited.
_inherited_writers: list[Any] = []


class _Descriptor(NamedTuple):
    number: int
    flags: int
    offset: int
    status: os.stat_result

    def reopen_file(self, offset: int) -> None:
        # F_GETFL also reports O_NOFOLLOW and O_TMPFILE, with which the open would fail.
        flags = self.flags & (os.O_ACCMODE | os.O_APPEND | os.O_SYNC)
        with suppress(OSError):  # closed since the fork, or no longer permitted
            if not os.path.samestat(os.fstat(self.number), self.status):
                return
            reopened = os.open(f"{_FD_DIRECTORY}/{self.number}", flags)
            try:
                os.lseek(reopened, offset, os.SEEK_SET)
                os.dup2(reopened, self.number, os.get_inheritable(self.number))
            finally:
                os.close(reopened)


class OpenFileSnapshot:
    """A snapshot to take just before a fork, since the parent may move its offsets afterwards."""

    def __init__(self) -> None:
        writable = {entry.number for entry in _list_descriptors() if entry.flags & os.O_ACCMODE}
        self._writers = _find_file_objects(writable) if writable else []
        for file in self._writers:  # or every worker would write the buffered data again
            with suppress(OSError):
                file.flush()
        self._descriptors = _list_descriptors()

    def separate_offsets(self) -> None:
        """Call this in each worker, before any user code."""
        _inherited_writers[:] = self._writers
        raw_files = {file.fileno(): file for file in self._writers if type(file) is io.FileIO}
        for descriptor in self._descriptors:
            access = descriptor.flags & os.O_ACCMODE
            always_reopen = access == os.O_RDONLY or descriptor.flags & os.O_APPEND
            if access == os.O_WRONLY:
                continue
            if not always_reopen and descriptor.number in raw_files:
                _reopen_on_first_read(raw_files[descriptor.number], descriptor)
            elif always_reopen or descriptor.status.st_size:
                descriptor.reopen_file(descriptor.offset)


def flush_inherited_files() -> None:
    """Workers are killed at the end of a step, which would discard buffered writes."""
    for file in _inherited_writers:
        with suppress(ValueError):  # closed or detached
            file.flush()


def _list_descriptors() -> list[_Descriptor]:
    """Return the regular files that are open, apart from the standard streams."""
    descriptors = []
    for number in map(int, os.listdir(_FD_DIRECTORY) if os.path.isdir(_FD_DIRECTORY) else ()):
        with suppress(OSError):
            if number > 2 and stat.S_ISREG((status := os.fstat(number)).st_mode):
                flags, offset = fcntl.fcntl(number, fcntl.F_GETFL), os.lseek(number, 0, os.SEEK_CUR)
                descriptors.append(_Descriptor(number, flags, offset, status))
    return descriptors


def _find_file_objects(numbers: set[int]) -> list[Any]:
    """Return the raw, buffered and text layers that write directly to these descriptors."""
    files = []
    for file in [obj for obj in gc.get_objects() if type(obj) in _FILE_TYPES]:
        with suppress(ValueError):  # closed or detached
            buffer = getattr(file, "buffer", file)
            raw = getattr(buffer, "raw", buffer)
            if type(raw) is io.FileIO and raw.fileno() in numbers:
                files.append(file)
    return files


def _reopen_on_first_read(raw: io.FileIO, descriptor: _Descriptor) -> None:
    """Mode "w+" may be a log or a lookup table, and only its use tells which.

    The buffered layer calls the raw file's methods by name, so instance attributes intercept them.
    """
    offset = descriptor.offset  # this worker's; other workers move the shared one

    def intercept_call(name: str, *arguments: Any) -> Any:
        nonlocal offset
        call_method = partial(getattr(io.FileIO, name), raw, *arguments)
        if name == "tell":  # an empty file is probably a log, which child processes also extend
            return offset if descriptor.status.st_size else call_method()
        if name == "write":
            byte_count, offset = call_method(), io.FileIO.tell(raw)
            return byte_count
        if (name, *arguments) == ("seek", 0, os.SEEK_END):  # may precede an append
            offset = call_method()
            return offset
        if (name, *arguments) != ("seek", 0, os.SEEK_CUR):  # which every flush calls
            for method in _INTERCEPTED_METHODS:
                vars(raw).pop(method, None)
            descriptor.reopen_file(offset)
        return call_method()

    vars(raw).update({name: partial(intercept_call, name) for name in _INTERCEPTED_METHODS})
