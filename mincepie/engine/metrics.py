"""Per-task metrics, collected in the worker when a report is requested.

Without a combiner, the calls of `reduce` give exact counts of the largest keys. With one, keys are
counted as the mapper emits them: all of a task's first pairs, and a sample of the rest.
"""

import heapq
import random
import resource
import socket
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, process_time
from typing import Any, NamedTuple

from mincepie.core.columns import Columns
from mincepie.core.labels import format_label
from mincepie.core.value_copy import PAIR_BYTES, estimate_extra_key_bytes, estimate_new_key_bytes
from mincepie.engine.encoder import Pairs
from mincepie.engine.record_loop import Call
from mincepie.engine.sinks import Sink

#: How many of the largest keys a report lists.
LARGEST_KEY_COUNT = 10
_MAX_REPORTED_KEYS = 500  # keys of a map task, since the job's largest need not be the task's
_MAX_COUNTED_BYTES = 24 << 20  # bytes of keys that are counted before sampling starts
_SAMPLING_PERIOD = 64
_MIN_SAMPLED_COUNT = 8 * _SAMPLING_PERIOD  # a count from fewer samples is mostly noise


class TaskMetrics(NamedTuple):
    host: str
    seconds: float
    setup_seconds: float
    sink_seconds: float  # seconds spent combining, sorting and writing pairs
    cpu_seconds: float
    peak_memory: int  # the process's peak so far
    pair_count: int
    key_counts: dict[str, int]  # the number of values of each of the largest
    is_exact: bool


class MetricsSink(Sink):
    """Wraps a task's sink, timing it and counting its pairs."""

    def __init__(self, sink: Sink, *, counting: bool) -> None:
        self._sink, self._counts_keys = sink, counting
        self._start_time, self._start_cpu_time = monotonic(), process_time()
        self._sink_seconds = 0.0
        self._pair_count = self._counted_bytes = self._sampled_key_bytes = 0
        self._counts: Counter[Any] = Counter()
        self._sampled: Counter[Any] = Counter()
        self._is_exact = True
        self._largest: list[tuple[int, str]] = []  # a heap
        self._random = random.Random(0)

    def add_batch(self, pairs: Pairs) -> None:
        self._count_keys(pairs)
        with self._measure_time():
            self._sink.add_batch(pairs)

    def simplify_columns(self, columns: Columns) -> Columns:
        # Not if that merges rows, which must be counted one by one.
        simplified = self._sink.simplify_columns(columns)
        return simplified if len(simplified) == len(columns) else columns

    def begin_split(self, split: int) -> None:
        self._sink.begin_split(split)

    def flush(self) -> None:
        with self._measure_time():
            self._sink.flush()

    def wrap_reduce(self, reduce: Call) -> Call:
        """Wrap `reduce` to record the keys with the most values."""
        largest = self._largest
        largest += [(0, "")] * (LARGEST_KEY_COUNT - len(largest))

        def reduce_and_record(key: Any, values: Any) -> Any:
            if len(values) > largest[0][0]:
                heapq.heapreplace(largest, (len(values), format_label(key)))
            return reduce(key, values)

        return reduce_and_record

    def build_metrics(self, setup_seconds: float) -> TaskMetrics:
        counts = self._counts
        counts.update({key: count * _SAMPLING_PERIOD for key, count in self._sampled.items()})
        key_counts = Counter({label: count for count, label in self._largest if count})
        for key, count in counts.most_common(_MAX_REPORTED_KEYS):
            if count >= _MIN_SAMPLED_COUNT or key not in self._sampled:
                key_counts[format_label(key)] += count
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return TaskMetrics(
            socket.gethostname(),
            monotonic() - self._start_time,
            setup_seconds,
            self._sink_seconds,
            process_time() - self._start_cpu_time,
            peak if sys.platform == "darwin" else peak << 10,
            self._pair_count,
            dict(key_counts),
            self._is_exact and len(counts) <= _MAX_REPORTED_KEYS,
        )

    @contextmanager
    def _measure_time(self) -> Iterator[None]:
        start_time = monotonic()
        yield
        self._sink_seconds += monotonic() - start_time

    def _count_keys(self, pairs: Pairs) -> None:
        key_count = pairs.pair_count
        self._pair_count += key_count
        if not self._counts_keys:
            return
        if self._counted_bytes <= _MAX_COUNTED_BYTES:
            keys = pairs.to_objects().keys
            self._counted_bytes += PAIR_BYTES * key_count + estimate_extra_key_bytes(keys)
            if self._counted_bytes <= _MAX_COUNTED_BYTES:
                self._counts.update(keys)
                return
        # At random, since a fixed stride could alias with periodic data.
        self._is_exact = False
        sample_size = int(key_count / _SAMPLING_PERIOD + self._random.random())
        rows = self._random.choices(range(key_count), k=sample_size)
        self._add_samples([pairs.get_pair(row)[0] for row in rows])

    def _add_samples(self, keys: list[Any]) -> None:
        """Count sampled keys. Above _MAX_COUNTED_BYTES, evict the rarest (Misra-Gries)."""
        previous_length = len(self._sampled)
        self._sampled.update(keys)
        self._sampled_key_bytes += estimate_new_key_bytes(self._sampled, previous_length)
        while PAIR_BYTES * len(self._sampled) + self._sampled_key_bytes > _MAX_COUNTED_BYTES:
            counts = self._sampled.items()
            self._sampled = Counter({key: count - 1 for key, count in counts if count > 1})
            self._sampled_key_bytes = estimate_extra_key_bytes(list(self._sampled))
