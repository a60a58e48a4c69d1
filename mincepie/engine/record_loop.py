"""The loop that calls user code on each record of a task and collects the pairs.

It runs for every pair of every job, so its common cases are written inline. Keys go into one list.
Values go into another, unless they are all the same immutable object, as in a count. Anything large
is measured as it comes, so a batch exceeds _MAX_BATCH_BYTES by little more than one pair.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from time import monotonic_ns
from types import GeneratorType
from typing import Any

from mincepie.core.batch import Batch
from mincepie.core.columns import Columns
from mincepie.core.errors import BadInput
from mincepie.core.keys import canonicalize_key
from mincepie.core.splits import Record, format_repr
from mincepie.core.task_context import TaskContext
from mincepie.core.value_copy import (
    ATOMIC_TYPES,
    FIXED_SIZE_TYPES,
    PAIR_BYTES,
    SMALL_KEY_BYTES,
    copy_value,
    estimate_size,
)
from mincepie.engine.encoder import PendingPairs
from mincepie.engine.sinks import Sink
from mincepie.engine.worker_status import CALLING, DEADLINE, ENGINE, RECORD, STATE, WorkerStatus

Call = Callable[[Any, Any], Any]

_MAX_BATCH_PAIRS, _MAX_BATCH_BYTES = 4000, 1 << 20
_CHECK_INTERVAL = 250  # pairs between checks of those limits; CPython allocates no int this small
_LARGE_BYTES = 1024  # after a key or value of this size, they are checked at once
_NO_VALUE = object()
_COMMON_RETURN_TYPES = frozenset({GeneratorType, list, tuple})


class RecordLoop:
    def __init__(self, sink: Sink, status: WorkerStatus, context: TaskContext) -> None:
        self._sink, self._status, self._context = sink, status, context
        self._keys: list[Any] = []
        self._values: list[Any] = []
        # The locals of `run`, between its calls; see PendingPairs.
        self._state: tuple[Any, bool, int] = _NO_VALUE, True, 0

    def run(
        self, records: Iterable[Record], record: int, call: Call, on_unreadable: Call
    ) -> tuple[int, bool]:
        """Return the next record's index, and whether the deadline interrupted the loop."""
        keys, values, status, context = self._keys, self._values, self._status, self._context
        constant, has_str_keys, measured_bytes = self._state
        countdown, timed_out = 1, False
        # Locals load faster than builtins and globals.
        get_type, get_length, str_type, int_type, tuple_type = type, len, str, int, tuple
        for context.record in records:
            key, value = context.record
            status[RECORD] = record
            status[STATE] = CALLING
            pairs = on_unreadable(key, value) if get_type(value) is BadInput else call(key, value)
            for pair in (
                pairs if get_type(pairs) in _COMMON_RETURN_TYPES else to_pair_iterable(pairs)
            ):
                if get_type(pair) is not tuple_type:
                    if pair is None:
                        continue
                    if isinstance(pair, Columns):
                        constant, has_str_keys, measured_bytes = self._drain_pairs(
                            constant, has_str_keys, measured_bytes
                        )
                        self._add_columns(pair)
                        continue
                    pair = as_pair(pair)
                try:
                    key, value = pair
                except ValueError:
                    raise _build_pair_error(pair) from None
                if get_type(key) is not str_type:
                    has_str_keys = False
                    if get_type(key) is not int_type or key.bit_length() > 64:
                        if not (get_type(key) is tuple_type and (size := _measure_tuple(key))):
                            key = canonicalize_key(key)
                            size = 0 if get_type(key) in FIXED_SIZE_TYPES else estimate_size(key)
                        measured_bytes += size
                        countdown = 1 if size > _LARGE_BYTES else countdown
                elif get_length(key) > 256:
                    measured_bytes += get_length(key)
                    countdown = 1
                if value is not constant:
                    if get_type(value) is int_type:
                        is_small = value.bit_length() <= 64
                    else:
                        is_small = get_type(value) in FIXED_SIZE_TYPES
                    if not is_small:
                        if not (get_type(value) is tuple_type and (size := _measure_tuple(value))):
                            value, size = copy_value(value)
                        measured_bytes += size
                        countdown = 1 if size > _LARGE_BYTES else countdown
                    if values:
                        values.append(value)
                    elif is_small and not keys:
                        constant = value
                    else:
                        values += [constant] * len(keys)
                        values.append(value)
                        constant = _NO_VALUE
                keys.append(key)
                countdown -= 1
                if not countdown:
                    countdown = _CHECK_INTERVAL
                    if len(keys) >= _MAX_BATCH_PAIRS or measured_bytes > _MAX_BATCH_BYTES:
                        constant, has_str_keys, measured_bytes = self._drain_pairs(
                            constant, has_str_keys, measured_bytes
                        )
            status[STATE] = ENGINE
            record += 1
            if monotonic_ns() > status[DEADLINE]:
                timed_out = True
                break
        self._state = constant, has_str_keys, measured_bytes
        return record, timed_out

    def flush(self) -> None:
        self._state = self._drain_pairs(*self._state)

    def _drain_pairs(
        self, constant: Any, has_str_keys: bool, measured_bytes: int
    ) -> tuple[Any, bool, int]:
        """Pass the pairs to the sink, and return the state of an empty batch."""
        keys, values = self._keys, self._values
        if keys:
            state, self._status[STATE] = self._status[STATE], ENGINE
            pairs = PendingPairs(keys[:], values[:], constant, has_str_keys, measured_bytes)
            del keys[:], values[:]
            self._sink.add_batch(pairs)
            self._status[STATE] = state
        return _NO_VALUE, True, 0

    def _add_columns(self, columns: Columns) -> None:
        from mincepie.columnar.user_columns import convert_columns, split_columns

        self._status[STATE] = ENGINE
        try:
            for chunk in split_columns(self._sink.simplify_columns(columns)):
                converted = convert_columns(chunk)
                for batch in [converted] if converted else collect_batches(chunk, canonicalize_key):
                    self._sink.add_batch(batch)
        finally:  # so that a bad key is attributed to its record
            self._status[STATE] = CALLING


def _measure_tuple(items: tuple[Any, ...]) -> int:
    """The size of a tuple that needs no copy as a value and no change as a key; otherwise 0."""
    size = 48
    for item in items:
        if type(item) is str:
            size += 56 + len(item)
        elif type(item) is int:
            if item.bit_length() > 64:
                return 0
            size += 40
        elif type(item) is float and item == item:
            size += 40
        else:
            return 0
    return size


def to_pair_iterable(returned: Any) -> Iterable[Any]:
    """Convert a call's return value to the items that it could have yielded."""
    if returned is None or isinstance(returned, Columns):
        return (returned,)
    if isinstance(returned, Mapping):
        return returned.items()
    if isinstance(returned, Iterable):
        return returned
    raise _build_pair_error(returned)


def as_pair(pair: Any) -> tuple[Any, Any]:
    # Not any sequence: a two-character string would be accepted as a pair.
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise _build_pair_error(pair)
    return pair[0], pair[1]


def _build_pair_error(item: Any) -> TypeError:
    actual = format_repr(item)
    return TypeError(f"expected (key, value) pairs, yielded or in a list, but got {actual}")


def collect_batches(pairs: Iterable[Record], copy_key: Callable[[Any], Any]) -> Iterator[Batch]:
    """Copy pairs into batches. Slower than RecordLoop; `copy_key` is applied to each key."""
    keys: list[Any] = []
    values: list[Any] = []
    batch_bytes = 0
    for key, value in pairs:
        value, size = copy_value(value)
        key = copy_key(key)
        keys.append(key)
        values.append(value)
        size += key.__sizeof__() if type(key) in ATOMIC_TYPES else estimate_size(key)
        batch_bytes += PAIR_BYTES - SMALL_KEY_BYTES + size
        if batch_bytes > _MAX_BATCH_BYTES:
            yield Batch(keys, values, batch_bytes)
            keys, values, batch_bytes = [], [], 0
    if keys:
        yield Batch(keys, values, batch_bytes)
