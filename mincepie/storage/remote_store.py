"""The interface to files in other hosts' scratch directories, and the owner of such a path.

Each remote node keeps a mirror of the step's scratch directory, with the same stage directories.
Block names are random, so a reader first opens the path unchanged, which works on the same host
and on a shared file system, and only then asks a RemoteBlockStore.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

#: The maximum number of file bytes in one message.
MAX_MESSAGE_BYTES = 8 << 20

_SCRATCH_PATTERN = re.compile(r".*/mincepie-[0-9a-f]{8}-\w+(?:@([^/]+))?(?![^/])", re.DOTALL)


class ByteRange(NamedTuple):
    path: str
    offset: int
    size: int


#: The bytes of each requested range, or None where it is unavailable.
Chunks = list[bytes | None]


class RemoteBlockStore:
    """Access to other hosts' files. Each method ignores paths that it does not serve."""

    def fetch_ranges(self, ranges: list[ByteRange]) -> Chunks:
        """Run `frame_io.read_range` for each range on the host that has the file."""
        raise NotImplementedError

    def read_summaries(self, directory: str) -> dict[str, bytes | None]:
        """Run `frame_io.read_local_summaries` on every mirror of the driver's `directory`."""
        return {}

    def remove_path(self, path: str) -> None:
        """Remove a block, or the mirrors of a driver's directory. A finalizer may call this."""


def get_scratch_root(path: str) -> str | None:
    """Return the scratch directory that is or contains `path`."""
    match = _SCRATCH_PATTERN.match(path)
    return match[0] if match else None


def get_owner_id(path: str) -> str | None:
    """Return the id of the node whose scratch directory contains `path`; None for the driver."""
    match = _SCRATCH_PATTERN.match(path)
    return match[1] if match else None


def fill_missing_chunks(
    ranges: list[ByteRange], chunks: Chunks, fetch: Callable[[list[ByteRange]], Chunks]
) -> Chunks:
    """Replace each None in `chunks` with the result of `fetch` for its range."""
    missing = [ranges[index] for index, chunk in enumerate(chunks) if chunk is None]
    fetched = iter(fetch(missing) if missing else ())
    return [next(fetched) if chunk is None else chunk for chunk in chunks]
