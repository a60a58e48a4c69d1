"""The state behind `self.count` and `self.rng`, which a worker shares with the user's code."""

import os
import random
import threading
from collections.abc import Callable, Hashable
from typing import Any

# Not an attribute of TaskContext, since a mapper that uses multiprocessing pickles its context.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class RandomStream:
    """One `random.Random`, created on first use because seeding is slower than most calls."""

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self._current: tuple[Hashable, random.Random] | None = None

    def get_rng(self) -> random.Random:
        call_id = self._get_call_id()
        with _lock:
            if self._current is None or self._current[0] != call_id:
                self._current = call_id, random.Random(self._build_seed())
            return self._current[1]

    def _get_call_id(self) -> Hashable:
        """A value that changes whenever a new stream must start."""
        return None

    def _build_seed(self) -> str:
        return self._seed

    def __reduce__(self) -> tuple[Any, ...]:
        return RandomStream, (self._build_seed(),)


class CallStreams(RandomStream):
    """A new `random.Random` for each call.

    `describe_call` names the current call in a way that is independent of task boundaries.
    """

    def __init__(
        self, seed: str, get_call_id: Callable[[], Hashable], describe_call: Callable[[], str]
    ) -> None:
        super().__init__(seed)
        self._get_call_id = get_call_id  # type: ignore[method-assign]
        self._describe_call = describe_call

    def _build_seed(self) -> str:
        return f"{self._seed} {self._describe_call()}"


class TaskContext:
    """The current record, random stream and counters of a worker's mapper and reducer."""

    def __init__(self, worker_index: int = 0) -> None:
        self.worker_index = worker_index
        self.record: tuple[Any, Any] = (None, None)
        self.stream = RandomStream("")
        self._counters: dict[str, int] = {}

    def increment_counter(self, name: str, amount: int) -> None:
        with _lock:
            self._counters[name] = self._counters.get(name, 0) + amount

    def copy_counters(self) -> dict[str, int]:
        return self._counters.copy()

    def swap_counters(self, counters: dict[str, int]) -> dict[str, int]:
        """Install `counters` and return the previous ones, which no thread changes afterwards."""
        with _lock:
            previous, self._counters = self._counters, counters
        return previous
