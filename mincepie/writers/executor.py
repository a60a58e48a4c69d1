"""Where a writer's work runs. The driver substitutes an executor that uses the workers."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from mincepie.core.batch import AnyBatch, Batch
from mincepie.core.pair_mapping import PairMapping

#: Takes a part's index and its pairs.
PartFunction = Callable[[int, Mapping[Any, Any]], Any]
#: Turns pairs into bytes of the output.
Render = Callable[[AnyBatch], bytes]

_BATCH_SIZE = 4096


class WriteExecutor:
    """Runs everything in the calling process."""

    def map_parts(self, pairs: Mapping[Any, Any], function: PartFunction) -> list[Any]:
        """Call `function` for each part of `pairs`, of which there is at least one, in order."""
        return [function(0, pairs)]

    def render_batches(self, pairs: Mapping[Any, Any], render: Render) -> Iterator[bytes]:
        return map(render, read_batches(pairs))


def read_batches(pairs: Mapping[Any, Any]) -> Iterator[AnyBatch]:
    """The pairs, as columns wherever they are stored so."""
    if isinstance(pairs, PairMapping):
        return pairs._read_batches()
    return (Batch(keys, values, 0) for keys, values in iterate_batches(pairs))


def iterate_batches(pairs: Mapping[Any, Any]) -> Iterator[tuple[list[Any], list[Any]]]:
    if isinstance(pairs, PairMapping):
        yield from pairs.batches()
        return
    keys, values = iter(pairs), iter(pairs.values())
    while key_batch := list(islice(keys, _BATCH_SIZE)):
        yield key_batch, list(islice(values, len(key_batch)))
