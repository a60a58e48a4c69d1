"""Read the listed version of a file on an fsspec file system, or fail."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fsspec.implementations.ftp import FTPFile

from mincepie.filesystem.remote.listing import get_info, has_protocol
from mincepie.filesystem.remote.versions import FileChangedError, check_unchanged

Connect = Callable[[], tuple[Any, str]]

_SMALL_BLOCK_SIZE, _BLOCK_SIZE = 1 << 17, 4 << 20  # bytes per request
_READ_AHEAD = 1 << 16  # what fsspec adds to each request of a _VerifiedFile


def open_file(connect: Connect, size: int, version: str, *, small_read: bool) -> Any:
    """Return a seekable binary file. `connect` returns a file system and the file's path."""
    fs, path = connect()
    block_size = _SMALL_BLOCK_SIZE if small_read else _BLOCK_SIZE
    if not has_protocol(fs, "s3"):
        return io.BufferedReader(_VerifiedFile(connect, fs, path, size, version), block_size)
    # s3fs sends the ETag in `details` as If-Match with every request, so one check is enough.
    file = fs.open(path, "rb", block_size=block_size)
    check_unchanged(file.details, size, version)
    return file


class _VerifiedFile(io.RawIOBase):
    """Checks the file's metadata after each read, for protocols without conditional requests."""

    def __init__(self, connect: Connect, fs: Any, path: str, size: int, version: str) -> None:
        self._connect, self._fs, self._path = connect, fs, path
        self._size, self._version = size, version
        self._position = 0
        self._file: Any = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._size and self._position >= self._size:
            return 0
        try:
            data = self._read_block(len(buffer))
        except FileChangedError:
            raise
        except Exception:
            # Retry once: servers close a connection that is idle while a slow mapper runs.
            self._close_file()
            self._fs, self._path = self._connect()
            data = self._read_block(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read_block(self, count: int) -> bytes:
        if self._file is None:
            self._file = self._open_file()
        if self._file.tell() != self._position:
            self._file.seek(self._position)
        data: bytes = self._file.read(count)
        check_unchanged(get_info(self._fs, self._path), self._size, self._version)
        if not data and self._position < self._size:
            raise OSError(f"the transfer ended at byte {self._position} of {self._size}")
        return data

    def _open_file(self) -> Any:
        if not has_protocol(self._fs, "ftp"):
            return self._fs.open(self._path, "rb", block_size=_READ_AHEAD)
        # `fs.open` takes no size, and for a symbolic link would use that of the link itself.
        return FTPFile(self._fs, self._path, block_size=_READ_AHEAD, size=self._size)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(Exception):  # the connection may be broken
                file.close()

    def close(self) -> None:
        self._close_file()
        super().close()
