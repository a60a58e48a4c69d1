"""Operations on chunks: byte strings that consist of LF-terminated lines."""

from collections.abc import Iterable, Iterator
from itertools import chain

from mincepie.core.batch import Batch
from mincepie.core.value_copy import PAIR_BYTES
from mincepie.engine.messages import StepConfig
from mincepie.storage.external_sort import sort_on_disk

#: The buffer size at which a chunk is emitted.
CHUNK_BYTES = 1 << 16


def split_lines(chunk: bytes) -> list[bytes]:
    """Split at LF only; `splitlines` would split at CR too."""
    return chunk.split(b"\n")[:-1]


def terminate_last_line(data: bytes) -> bytes:
    return data if data.endswith(b"\n") or not data else data + b"\n"


def regroup_into_chunks(fragments: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup a byte stream into chunks of about CHUNK_BYTES."""
    buffer = bytearray()
    for fragment in fragments:
        buffer += fragment
        if len(buffer) >= CHUNK_BYTES and b"\n" in fragment:
            end = buffer.rindex(b"\n") + 1
            yield bytes(buffer[:end])
            del buffer[:end]
    if buffer:
        yield terminate_last_line(bytes(buffer))


def sort_lines(fragments: Iterable[bytes], config: StepConfig) -> Iterator[bytes]:
    """Yield a stream's lines in the order of `LC_ALL=C sort`, within `config.memory`."""
    batches = map(_build_batch, regroup_into_chunks(fragments))
    for batch in _sort_batches(batches, config.scratch, config.memory // 2):
        yield "\n".join([*batch.keys, ""]).encode("latin-1")


def _build_batch(chunk: bytes) -> Batch:
    # Latin-1 keys sort bytewise, and faster than bytes. They omit LF, which would sort after a tab.
    lines = chunk.decode("latin-1").split("\n")[:-1]
    return Batch(lines, [None] * len(lines), len(chunk) + PAIR_BYTES * len(lines))


def _sort_batches(batches: Iterator[Batch], directory: str, budget: int) -> Iterator[Batch]:
    """Sort in memory, unless the input exceeds one run of the external sort."""
    buffered, buffered_bytes = [], 0
    for batch in batches:
        buffered.append(batch)
        if (buffered_bytes := buffered_bytes + batch.estimated_bytes) > budget // 3:
            return sort_on_disk(chain(iter(buffered), batches), directory, budget)
    batch = Batch.concatenate(buffered)
    batch.keys.sort()
    return batch.split_by_size(1 << 20)
