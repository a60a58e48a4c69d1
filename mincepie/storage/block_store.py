"""Access to blocks on this host and, through the remote stores of backends, on other hosts."""

import io
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from mincepie.core.errors import FatalJobError
from mincepie.filesystem.scratch_directory import ScratchDirectory
from mincepie.storage import frame_io, remote_store
from mincepie.storage.frame_io import CorruptBlockError, FrameFields
from mincepie.storage.remote_store import ByteRange, Chunks, RemoteBlockStore

_MAX_RANGES_PER_FETCH = 4096


class BlockStore:
    """Reads and removes blocks. It tries a path on this host first, and then each remote store.

    A step and its Result share one. It is pickled without its remote stores, and the worker that
    receives it attaches its own.
    """

    def __init__(self, *remotes: RemoteBlockStore) -> None:
        self._remotes = list(remotes)

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockStore, ()

    def attach_remotes(self, *remotes: RemoteBlockStore) -> None:
        self._remotes += [remote for remote in remotes if remote not in self._remotes]

    def include_store(self, other: "BlockStore") -> None:
        """Attach the remote stores of `other`."""
        self.attach_remotes(*other._remotes)

    def create_scratch(self, parent: str | None) -> ScratchDirectory:
        """Create a scratch directory whose removal also removes its mirrors on other hosts."""
        scratch = ScratchDirectory(parent)
        scratch.call_on_removal(self._remove_remote)
        return scratch

    def read_frames(self, ranges: Iterable[ByteRange], prefetch_size: int) -> Iterator[FrameFields]:
        """Yield the frame in each range, fetching about `prefetch_size` remote bytes at a time."""
        ranges = iter(ranges)
        for first in ranges:
            try:
                yield frame_io.read_frame(first)
            except CorruptBlockError:
                if os.path.exists(first.path):
                    raise
                window = next(_group_ranges(chain([first], ranges), prefetch_size))
                missing = [item for item in window if not os.path.exists(item.path)]
                fetched = dict(zip(missing, self._fetch_chunked(missing), strict=True))
                for byte_range in window:
                    yield frame_io.read_frame(byte_range, fetched.pop(byte_range, None))

    def fetch_ranges(self, ranges: list[ByteRange]) -> Chunks:
        """The bytes of each range from the remote stores, or None where none of them has it."""
        chunks: Chunks = [None] * len(ranges)
        for remote in list(self._remotes):
            chunks = remote_store.fill_missing_chunks(ranges, chunks, remote.fetch_ranges)
        return chunks

    def download_file(self, path: str, destination: str) -> None:
        """Copy a whole file from another host."""
        partial_path = f"{destination}.{os.urandom(4).hex()}"
        frame_io.write_file(partial_path, self._fetch_file(path))
        os.replace(partial_path, destination)

    def read_summaries(self, directory: str) -> dict[str, bytes | None]:
        """Read the summary of each block in `directory` on every host; None if it is corrupt."""
        summaries = frame_io.read_local_summaries(directory)
        for remote in list(self._remotes):
            summaries |= remote.read_summaries(directory)
        return summaries

    def remove_path(self, path: str) -> None:
        """Remove a block, or a stage's directory on every host."""
        self._remove_remote(path)
        frame_io.remove_local(path)

    def _remove_remote(self, path: str) -> None:
        for remote in list(self._remotes):
            remote.remove_path(path)

    def _fetch_chunked(self, ranges: list[ByteRange]) -> Iterator[bytes]:
        """Yield the bytes of each range, fetched in bounded messages. Missing bytes are omitted."""
        max_size = remote_store.MAX_MESSAGE_BYTES // 2
        subranges = [list(_split_range(byte_range, max_size)) for byte_range in ranges]
        requests = _group_ranges(chain.from_iterable(subranges), max_size)
        chunks = chain.from_iterable(map(self.fetch_ranges, requests))
        for group in subranges:
            buffer = io.BytesIO()
            buffer.writelines(filter(None, islice(chunks, len(group))))
            yield buffer.getvalue()

    def _fetch_file(self, path: str) -> Iterator[bytes]:
        offset = 0
        while True:
            (chunk,) = self.fetch_ranges([ByteRange(path, offset, remote_store.MAX_MESSAGE_BYTES)])
            if chunk is None:
                raise FatalJobError(f"the temporary file {path} is missing")
            yield chunk
            if len(chunk) < remote_store.MAX_MESSAGE_BYTES:
                return
            offset += len(chunk)


def _split_range(byte_range: ByteRange, max_size: int) -> Iterator[ByteRange]:
    path, offset, size = byte_range
    for start in range(0, size, max_size):
        yield ByteRange(path, offset + start, min(max_size, size - start))


def _group_ranges(ranges: Iterable[ByteRange], target_size: int) -> Iterator[list[ByteRange]]:
    """Group ranges into lists, ending each list once it reaches `target_size` bytes."""
    group, size = [], 0
    for byte_range in ranges:
        group.append(byte_range)
        size += byte_range.size
        if size >= target_size or len(group) == _MAX_RANGES_PER_FETCH:
            yield group
            group, size = [], 0
    if group:
        yield group
