"""Base classes of mappers and reducers."""

import random
from collections.abc import Callable
from operator import index
from typing import Any

from mincepie.core.task_context import TaskContext


class _RngDescriptor:
    """Not a property, so that a subclass can still assign its own `self.rng`."""

    def __get__(self, instance: "UserTask | None", owner: type) -> random.Random:
        return (instance or UserTask())._get_context().stream.get_rng()


class UserTask:
    """Base class of mappers and reducers. Each worker has its own instance."""

    #: 0..n-1 on this host. A worker that replaces a dead one keeps its index.
    worker_index = 0
    #: A `random.Random` with an independent stream for each call, determined by --seed.
    rng = _RngDescriptor()

    def setUp(self) -> None:
        """Called once in each worker, before its first call. Load a model here."""
        _call_override(self, "set_up")

    def set_up(self) -> None:
        """Alias of `setUp`; override either."""
        _call_override(self, "setUp")

    def tearDown(self) -> None:
        """Called once in each worker that was set up, when the job has succeeded."""
        _call_override(self, "tear_down")

    def tear_down(self) -> None:
        """Alias of `tearDown`; override either."""
        _call_override(self, "tearDown")

    def count(self, name: str, n: int = 1) -> None:
        """Increment a job counter. Totals are exact, even with retries or threads.

        Args:
            name: The counter's key in `Result.counters`.
            n: The integer to add.
        """
        self._get_context().increment_counter(str(name), index(n))

    def _get_context(self) -> TaskContext:
        # Created lazily, so that an instance works without a base __init__ and outside a job.
        try:
            return self._mincepie
        except AttributeError:
            self._mincepie: TaskContext = TaskContext()
            return self._mincepie


class BasicMapper(UserTask):
    """Maps each record to pairs. Override `map`, or `batch_size` and `map_batch`."""

    #: The reader to use when the job specifies none: a name, a class or an instance.
    reader: Any = None
    #: With `map_batch`, the number of records in a call.
    batch_size: int | None = None

    def map(self, key: Any, value: Any) -> Any:
        """Map one input record.

        Args:
            key: The record's key, as the reader defines it.
            value: The record's value, such as a line, a row or a file name.

        Yields:
            `(key, value)` pairs or `Columns`. An output key must be hashable and a value
            picklable. Returning an iterable of pairs or a `Columns` is equivalent; returning
            None emits nothing.
        """
        raise NotImplementedError

    def map_batch(self, keys: list[Any], values: list[Any]) -> Any:
        """Map `batch_size` consecutive records at once. Only the last batch is shorter.

        Args:
            keys: The records' keys.
            values: The records' values, in the same order.

        Yields:
            `(key, value)` pairs or `Columns`, as for `map`.
        """
        raise NotImplementedError


class BasicReducer(UserTask):
    """Reduces each key's values to a result. Override `reduce`."""

    def reduce(self, key: Any, values: Any) -> Any:
        """Reduce the values of one key.

        Args:
            key: A key that the mapper emitted.
            values: A list of the key's values, in input order unless `sort_key` is defined. If
                they do not fit in memory, a Sequence that reads them from disk.

        Returns:
            The key's output value, or None to drop the key. A generator instead yields any
            number of `(key, value)` pairs.
        """
        raise NotImplementedError

    def combine(self, key: Any, values: list[Any]) -> Any:
        """Optional: pre-aggregate values before the shuffle. May be called any number of times.

        Args:
            key: A key that the mapper emitted.
            values: Consecutive values of `key`, which may include earlier results of `combine`.

        Returns:
            One value that replaces `values` without changing the result of `reduce`.
        """
        raise NotImplementedError

    def sort_key(self, value: Any) -> Any:
        """Optional: define the order of the values that `reduce` receives.

        Args:
            value: One value of a key.

        Returns:
            The key to sort `value` by. Ties stay in input order.
        """
        raise NotImplementedError


class IdentityMapper(BasicMapper):
    """Emits each record unchanged."""

    def map(self, key: Any, value: Any) -> Any:
        return ((key, value),)


class FunctionMapper(BasicMapper):
    """Adapts `function(key, value)` to the mapper interface."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        vars(self)["map"] = function


class FunctionReducer(BasicReducer):
    """Adapts `function(key, values)` to the reducer interface."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        vars(self)["reduce"] = function


def get_mro_depth(owner: Any, name: str) -> int:
    """Return how many levels above `owner`, a class or an instance, `name` is defined."""
    namespaces = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    return next((i for i, level in enumerate(namespaces) if name in vars(level)), len(namespaces))


def overrides_method(owner: Any, name: str) -> bool:
    """Whether a mapper or reducer overrides the optional method `name`."""
    method = getattr(owner, name)
    inherited = getattr(BasicMapper, name, None) or getattr(BasicReducer, name)
    return method is not None and getattr(method, "__func__", method) is not inherited


def call_hook(instance: UserTask, *aliases: str) -> None:
    """Call the most derived override of a hook, under whichever of `aliases` it is defined."""
    min_depth = min(get_mro_depth(instance, name) for name in aliases)
    nearest_names = [name for name in aliases if get_mro_depth(instance, name) == min_depth]
    hooks = {
        getattr(instance, name): name for name in nearest_names if overrides_method(instance, name)
    }
    # If one class defines both aliases, either may call the other, so each runs at most once.
    wrappers = {name: _wrap_call_once(hook) for hook, name in hooks.items() if len(hooks) > 1}
    vars(instance).update(wrappers)
    try:
        for name in hooks.values():
            _call_override(instance, name)
    finally:
        for name in wrappers:
            del vars(instance)[name]


def _wrap_call_once(hook: Callable[[], None]) -> Callable[[], None]:
    pending = [hook]
    return lambda: pending.pop()() if pending else None


_running_hooks: set[Callable[[], None]] = set()


def _call_override(instance: UserTask, name: str) -> None:
    """Call the override of `name`, unless this call came from it through `super()`."""
    if overrides_method(instance, name) and (hook := getattr(instance, name)) not in _running_hooks:
        _running_hooks.add(hook)
        try:
            hook()
        finally:
            _running_hooks.remove(hook)
