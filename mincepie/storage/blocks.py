"""Block files: the storage format of pairs for shuffle, spill, results and checkpoints.

A block holds numbered sections. A section is a sequence of frames of pairs, listed in an index
frame. A task's block ends with a summary frame, so a truncated block is detectable.
"""

import io
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any, BinaryIO, NamedTuple

from mincepie.core.batch import AnyBatch, Batch
from mincepie.storage import frame_io
from mincepie.storage.block_store import BlockStore
from mincepie.storage.frame_io import ARROW, INDEX, PAIRS, SUMMARY
from mincepie.storage.remote_store import MAX_MESSAGE_BYTES, ByteRange

#: The target decoded size of a frame. A merge holds one or two frames for each of its runs.
FRAME_BYTES = 1 << 18

_MAX_FIRST_KEY_BYTES = 256


class Frame(NamedTuple):
    """For PAIRS, the data is one or more pickles of `(keys, values)`; for ARROW, an IPC stream."""

    kind: int
    data: bytes
    estimated_bytes: int

    def decode_batch(self) -> AnyBatch:
        if self.kind == ARROW:
            from mincepie.columnar.batch import ColumnBatch

            return ColumnBatch.from_bytes(self.data)
        stream = io.BytesIO(self.data)
        keys, values = pickle.load(stream)
        while stream.tell() < len(self.data):
            more_keys, more_values = pickle.load(stream)
            keys += more_keys
            values += more_values
        return Batch(keys, values, self.estimated_bytes)


class FrameBuilder:
    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self.pair_count = self.estimated_bytes = 0

    def add_pairs(self, keys: list[Any], values: list[Any], is_atomic: bool) -> int:
        """Pickle the pairs and return their size. The caller updates `estimated_bytes`."""
        start = self._buffer.tell()
        pickler = pickle.Pickler(self._buffer, 5)
        # The memo takes most of the time, and only objects that can share references need it.
        pickler.fast = is_atomic
        pickler.dump((keys, values))
        self.pair_count += len(keys)
        return self._buffer.tell() - start

    def take_frame(self) -> Frame:
        frame = Frame(PAIRS, self._buffer.getvalue(), self.estimated_bytes)
        self._buffer, self.pair_count, self.estimated_bytes = io.BytesIO(), 0, 0
        return frame


class IndexEntry(NamedTuple):
    """A frame's entry in its section's index."""

    offset: int
    size: int
    pair_count: int
    first_key_bytes: bytes  # pickled; empty if longer than _MAX_FIRST_KEY_BYTES

    def get_first_key(self) -> tuple[Any] | None:
        return (pickle.loads(self.first_key_bytes),) if self.first_key_bytes else None


class BlockSection(NamedTuple):
    """The location of one section of a block: `offset` and `size` are those of its index."""

    path: str
    offset: int
    size: int
    estimated_bytes: int
    pair_count: int

    def read_index(self, store: BlockStore) -> list[IndexEntry]:
        return next(_read_indexes([self], store))

    def read_frames(
        self, store: BlockStore, entries: Iterable[IndexEntry] | None = None
    ) -> Iterator[Frame]:
        """Yield the frames of `entries` (default: all). Prefetch is small: a merge opens many."""
        entries = self.read_index(store) if entries is None else entries
        ranges = (ByteRange(self.path, entry.offset, entry.size) for entry in entries)
        yield from starmap(Frame, store.read_frames(ranges, FRAME_BYTES))

    def estimate_max_frame_bytes(self, store: BlockStore) -> int:
        """Estimate the decoded size of the largest frame from the stored sizes in the index."""
        if self.estimated_bytes <= FRAME_BYTES // 16:  # not worth a read
            return self.estimated_bytes
        sizes = [entry.size for entry in self.read_index(store)]
        return self.estimated_bytes * max(sizes) // sum(sizes)

    def read_batches(self, store: BlockStore) -> Iterator[AnyBatch]:
        return map(Frame.decode_batch, self.read_frames(store))


def read_all_frames(sections: Sequence[BlockSection], store: BlockStore) -> Iterator[Frame]:
    """Read the frames of consecutive sections, fetching remote frames in bulk."""
    ranges = (
        ByteRange(section.path, entry.offset, entry.size)
        for section, entries in zip(sections, _read_indexes(sections, store), strict=True)
        for entry in entries
    )
    return starmap(Frame, store.read_frames(ranges, MAX_MESSAGE_BYTES))


def _read_indexes(
    sections: Iterable[BlockSection], store: BlockStore
) -> Iterator[list[IndexEntry]]:
    ranges = (ByteRange(*section[:3]) for section in sections)
    for _, index, _ in store.read_frames(ranges, MAX_MESSAGE_BYTES):
        yield list(starmap(IndexEntry, pickle.loads(index)))


class BlockWriter:
    """Writes one new block in `directory`. The file is created on the first write."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self.path = os.path.join(directory, f"{os.urandom(8).hex()}.block")
        self.pair_count = self.columnar_pair_count = 0
        self._file: BinaryIO | None = None
        self._size = 0
        self._entries: dict[int, list[tuple[int, int, int, bytes]]] = {}
        self._section_bytes: dict[int, int] = {}

    def write_batch(self, section: int, batch: AnyBatch, frame_bytes: int = FRAME_BYTES) -> None:
        """Append pairs to a section, in frames of about `frame_bytes`."""
        chunk: Any
        for chunk in batch.split_by_size(frame_bytes):
            if isinstance(chunk, Batch):
                frame = _pickle_batch(chunk)
                if len(frame.data) > 4 * frame_bytes and chunk.pair_count > 1:  # a few are large
                    chunk = chunk._replace(estimated_bytes=frame.estimated_bytes)
                    del frame  # or each level of recursion would hold a copy
                    self.write_batch(section, chunk, frame_bytes)
                    continue
            else:
                frame = Frame(ARROW, chunk.to_bytes(), chunk.estimated_bytes)
                self.columnar_pair_count += chunk.pair_count
            first_key = pickle.dumps(chunk.get_pair(0)[0], 5)
            first_key = first_key if len(first_key) <= _MAX_FIRST_KEY_BYTES else b""
            self.write_frame(section, frame, chunk.pair_count, first_key)

    def write_frame(
        self, section: int, frame: Frame, pair_count: int, first_key: bytes = b""
    ) -> None:
        entry = (*self._append_frame(frame), pair_count, first_key)
        self._entries.setdefault(section, []).append(entry)
        self._section_bytes[section] = self._section_bytes.get(section, 0) + frame.estimated_bytes
        self.pair_count += pair_count

    def write_index(self) -> dict[int, BlockSection]:
        """Finish the sections written so far, and make them readable."""
        sections = {}
        for section, entries in self._entries.items():
            location = self._append_frame(Frame(INDEX, pickle.dumps(entries, 5), 0))
            size, pair_count = self._section_bytes[section], sum(entry[2] for entry in entries)
            sections[section] = BlockSection(self.path, *location, size, pair_count)
        self._entries, self._section_bytes = {}, {}
        if self._file:
            with frame_io.wrap_write_errors(self._directory):
                self._file.flush()
        return sections

    def close(self, summary: bytes | None = None) -> None:
        if summary is not None:
            self._append_frame(Frame(SUMMARY, summary, 0))
        if self._file:
            with frame_io.wrap_write_errors(self._directory):
                self._file.close()

    def discard(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            with suppress(OSError):
                os.unlink(self.path)

    def _append_frame(self, frame: Frame) -> tuple[int, int]:
        """Write a frame and return its offset and size."""
        header = frame_io.build_header(*frame)
        with frame_io.wrap_write_errors(self._directory):
            self._file = self._file or open(self.path, "xb", opener=_open_private)  # noqa: SIM115
            self._file.write(header)
            self._file.write(frame.data)
        offset = self._size
        self._size += len(header) + len(frame.data)
        return offset, self._size - offset


def _pickle_batch(batch: Batch) -> Frame:
    builder = FrameBuilder()
    pickled_bytes = builder.add_pairs(batch.keys, batch.values, batch.is_atomic())
    builder.estimated_bytes = max(pickled_bytes, batch.estimated_bytes)
    return builder.take_frame()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
