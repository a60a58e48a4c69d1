"""A local or remote input file as a stream of decompressed bytes."""

import functools
import importlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mincepie.core.errors import FatalJobError
from mincepie.filesystem import urls

if TYPE_CHECKING:
    from mincepie.filesystem.snapshots import Snapshot

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD}
_COMPRESSED_BUFFER_SIZE = 1 << 16


@functools.lru_cache(256)
def split_extensions(name: str) -> tuple[str, str]:
    """Return the format and compression extensions, as in (".csv", ".gz"). Either may be empty."""
    stem, extension = os.path.splitext(name.rstrip("/").lower())
    return (os.path.splitext(stem)[1], extension) if extension in _CODECS else (extension, "")


def open_compressed(file: Any, extension: str, mode: str) -> Any:
    """Wrap the binary `file` in the codec for `extension`. `mode` is "rb" or "wb"."""
    module = importlib.import_module(_CODECS[extension])
    if extension == ".gz":  # the name and time in its header would differ from run to run
        return module.GzipFile("", mode, 6, file, mtime=0)
    stream = module.open(file, mode)
    if mode == "wb":
        stream.write(b"")  # otherwise zstd writes no frame for empty data, which is no valid file
    return stream


@dataclass(frozen=True)
class InputFile:
    """An input file, as a reader receives it. It is picklable, so a Split may store it.

    Attributes:
        name: The name as the user gave it, without URL credentials. Use it in keys and messages.
        path: The absolute path or the complete URL.
        size: The stored size in bytes, before decompression. 0 if a server does not report it.
        version: A string that changes when the contents do, such as an ETag.
        snapshot: The listed state of a local file, against which reads are checked. None for a
            URL or the private copy of a pipe.
    """

    name: str
    path: str = field(repr=False)  # a URL may hold a password
    size: int
    version: str = ""
    snapshot: "Snapshot | None" = field(default=None, repr=False)

    @property
    def is_remote(self) -> bool:
        return urls.is_url(self.path)

    @property
    def can_seek(self) -> bool:
        """Whether reading can start anywhere, so that the file can be split."""
        return not (split_extensions(self.name)[1] or urls.is_http(self.path))

    @property
    def openable_path(self) -> str:
        """A name that user code can open: `name` for a local file, `path` for a URL or a pipe."""
        return self.name if os.path.abspath(self.name) == self.path else self.path

    @contextmanager
    def open(
        self, start: int = 0, stop: int | None = None, *, small_read: bool = False
    ) -> Iterator[io.BufferedReader]:
        """Return a context manager for a binary stream of the decompressed contents.

        Args:
            start: The offset of the first byte. Unless `can_seek`, earlier bytes are read and
                discarded.
            stop: The offset after the last byte, or None for the end of the file.
            small_read: Whether few bytes will be read, so that remote requests should be small.
        """
        with ExitStack() as stack:
            with self.wrap_read_errors():
                raw = stack.enter_context(self._open_raw(small_read))
                if compression := split_extensions(self.name)[1]:
                    raw = stack.enter_context(self._decompress_stream(raw, compression))
                if start and self.can_seek:
                    raw.seek(start)
            reader: Any = _BoundedReader(self, raw, start if self.can_seek else 0, stop)
            stream = io.BufferedReader(reader)
            if not self.can_seek:
                skip_bytes(stream, start)
            yield stream

    def open_seekable(self) -> Any:
        """Return a seekable binary file for the caller to close; in memory unless `can_seek`."""
        if self.can_seek:
            with self.wrap_read_errors():
                raw = self._open_raw(small_read=True)
            return io.BufferedReader(raw) if self.snapshot else raw
        with self.open() as stream:
            return io.BytesIO(stream.read())

    def wrap_read_errors(self) -> Any:
        """Return a context manager that converts any error to a JobError naming this file."""
        name = self.path if self.is_remote else self.name
        return urls.wrap_errors(FatalJobError, f"cannot read {name}")

    def _decompress_stream(self, raw: Any, compression: str) -> Any:
        reader: Any = _BoundedReader(self, raw, 0, None)
        stream = io.BufferedReader(reader, _COMPRESSED_BUFFER_SIZE)
        if not stream.peek(1):  # gzip would accept it as empty data
            cause = f"it is truncated, since a {compression} file cannot have 0 bytes"
            raise FatalJobError(f"cannot read {self.name}: {cause}; restore it or remove it")
        return open_compressed(stream, compression, "rb")

    def _open_raw(self, small_read: bool) -> Any:
        if self.snapshot:
            return self.snapshot.open_reader()
        if not self.is_remote:
            return open(self.path, "rb")
        return urls.open_file(self.path, self.size, self.version, small_read=small_read)


def skip_bytes(stream: io.BufferedReader, size: int) -> None:
    while size > 0 and (data := stream.read(min(size, 1 << 20))):
        size -= len(data)


class _BoundedReader(io.RawIOBase):
    """A file's bytes up to `stop`, with errors that name the file."""

    def __init__(self, file: InputFile, raw: Any, position: int, stop: int | None) -> None:
        self._file, self._raw, self._position, self._stop = file, raw, position, stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: None if self._stop is None else self._stop - self._position]
        with self._file.wrap_read_errors():
            size: int = self._raw.readinto(view) if view else 0
        self._position += size
        if view and not size and self._stop is not None:
            raise FatalJobError(f"cannot read {self._file.name}: it has shrunk since the job began")
        return size
