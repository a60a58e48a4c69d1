"""Instantiates, sets up, calls and tears down the user's mapper and reducer in a worker."""

import copy
import inspect
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any

from mincepie.core.base import BasicReducer, call_hook, get_mro_depth, overrides_method
from mincepie.core.errors import BadInput, FatalJobError, format_error, wrap_user_errors
from mincepie.core.keys import unwrap_times
from mincepie.core.sort_keys import argsort, get_sort_key
from mincepie.core.task_context import CallStreams, RandomStream, TaskContext
from mincepie.core.value_copy import copy_value
from mincepie.engine.messages import StepConfig
from mincepie.engine.object_shuffle import Combiner
from mincepie.engine.partition import describe_key
from mincepie.engine.record_loop import Call, as_pair
from mincepie.engine.reducers import CombiningReducer
from mincepie.engine.worker_status import (
    COMBINING,
    ENGINE,
    RECORD,
    SETTING_UP,
    SPLIT,
    STATE,
    TEARING_DOWN,
    WorkerStatus,
)
from mincepie.storage.external_groupby import StoredValues


class PartitionReducer(BasicReducer):
    """Receives a whole partition in one call, as a command or an MRJob's reducer requires."""

    #: Fixed, since the result may depend on which keys are together.
    partitions: int | None = 1
    #: False: pairs come out as yielded, partition after partition, unless --sort is set.
    ordered = True

    def reduce_all(self, groups: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        """Yield pairs. `groups` has each key with its values, in key order."""
        raise NotImplementedError


def is_subclass_or_instance(task: Any, base: type) -> bool:
    return issubclass(task if isinstance(task, type) else type(task), base)


def is_partition_reducer(reducer: Any) -> bool:
    return is_subclass_or_instance(reducer, PartitionReducer)


def get_batch_size(mapper: Any) -> int | None:
    """Return the number of records in a call of `map_batch`, or None if `map` is used."""
    return mapper.batch_size if _supersedes_method(mapper, "map_batch", "map") else None


def yields_pairs(reducer: Any) -> bool:
    if is_partition_reducer(reducer):
        return True
    return reducer is not None and inspect.isgeneratorfunction(inspect.unwrap(reducer.reduce))


def _supersedes_method(task: Any, name: str, other_name: str) -> bool:
    """Whether `task` overrides method `name`, and no later subclass overrides `other_name`."""
    if not overrides_method(task, name):
        return False
    return get_mro_depth(task, name) <= get_mro_depth(task, other_name)


def _has_combine(reducer: Any) -> bool:
    """A `combine` is valid only for the `reduce` that it was defined with, and unsorted values."""
    is_sorted = overrides_method(reducer, "sort_key")
    return not is_sorted and _supersedes_method(reducer, "combine", "reduce")


def _is_builtin_reducer(reducer: Any) -> bool:
    """Whether `reducer` behaves exactly as a built-in CombiningReducer."""
    is_builtin = getattr(reducer.reduce, "__module__", None) == CombiningReducer.__module__
    is_unmodified = not overrides_method(reducer, "sort_key") and not _has_combine(reducer)
    return is_subclass_or_instance(reducer, CombiningReducer) and is_builtin and is_unmodified


def has_combiner(reducer: Any) -> bool:
    return reducer is not None and (_is_builtin_reducer(reducer) or _has_combine(reducer))


def wrap_error(error: BaseException, heading: str) -> FatalJobError:
    return FatalJobError(format_error(error, heading))


class UserCodeInvoker:
    def __init__(self, config: StepConfig, status: WorkerStatus, context: TaskContext) -> None:
        self._config, self._status, self._context = config, status, context
        self._instances: list[Any] = []
        self._mappers: dict[int, Any] = {}
        self._combine_call_ids = count(COMBINING)
        self._combined_key: Any = None
        seed = f"{config.rng_seed} combine"
        self._combine_rngs = CallStreams(seed, lambda: status[STATE], self._describe_combine_call)

    def _get_mapper(self, task: Any) -> Any:
        if id(task) not in self._mappers:
            source_index = list(map(id, self._config.mappers)).index(id(task))
            self._mappers[id(task)] = self._create_instance(task, f"mapper {source_index}")
        return self._mappers[id(task)]

    @cached_property
    def reducer(self) -> Any:
        return self._create_instance(self._config.reducer, "reducer")

    def _create_instance(self, task: Any, role: str) -> Any:
        name = (task if isinstance(task, type) else type(task)).__name__
        state, self._status[STATE] = self._status[STATE], SETTING_UP
        stream, self._context.stream = self._context.stream, self._create_stream(f"setUp {role}")
        with wrap_user_errors(f"setUp of {name}"):
            instance = task() if isinstance(task, type) else copy.copy(task)
            instance._mincepie, instance._step_config = self._context, self._config
            instance.worker_index = self._context.worker_index
            call_hook(instance, "setUp", "set_up")
        self._instances.append(instance)
        self._status[STATE], self._context.stream = state, stream
        return instance

    def _create_stream(self, hook_name: str) -> RandomStream:
        """Create a hook's `self.rng`, which is identical in every worker."""
        return RandomStream(f"{self._config.rng_seed} {hook_name}")

    def tear_down(self) -> None:
        for instance in self._instances:
            # A worker lost inside the hook fails the job; one lost outside it is harmless.
            if overrides_method(instance, "tearDown") or overrides_method(instance, "tear_down"):
                self._status[STATE] = TEARING_DOWN
                self._context.stream = self._create_stream("tearDown")
                with wrap_user_errors(f"tearDown of {type(instance).__name__}"):
                    call_hook(instance, "tearDown", "tear_down")
        self._status[STATE] = ENGINE

    def get_map_function(self, mapper: Any) -> Call:
        if not get_batch_size(mapper):
            return self._get_mapper(mapper).map  # type: ignore[no-any-return]
        map_batch = self._get_mapper(mapper).map_batch

        def call_map_batch(keys: list[Any], values: list[Any]) -> Any:
            for row, value in enumerate(values):
                if type(value) is BadInput:
                    raise BadInput(str(value), row)
            return map_batch(keys, values)

        return call_map_batch

    def get_reduce_function(self) -> Call:
        reducer = self.reducer
        if isinstance(reducer, PartitionReducer):
            return lambda _, groups: reducer.reduce_all(groups)
        reduce = reducer._reduce_combined if _is_builtin_reducer(reducer) else reducer.reduce
        if overrides_method(reducer, "sort_key"):
            reduce = _wrap_with_sort(reduce, reducer.sort_key)

        def reduce_to_pair(key: Any, values: Any) -> Any:
            value = reduce(key, values)
            return None if value is None else ((key, value),)

        def reduce_to_pairs(key: Any, values: Any) -> Iterator[Any]:
            # Sorting by both keys puts ties in the order of a serial loop.
            for pair in reduce(key, values):
                if pair is not None:
                    new_key, value = as_pair(pair)
                    yield (new_key, key), value

        return reduce_to_pairs if yields_pairs(reducer) else reduce_to_pair

    def get_combiner(self) -> Combiner | None:
        reducer = self._config.reducer
        if _is_builtin_reducer(reducer):
            return Combiner(self._call_builtin_combine, reducer._aggregate)
        return Combiner(self._call_user_combine, None) if _has_combine(reducer) else None

    def _call_builtin_combine(self, key: Any, values: list[Any]) -> list[Any]:
        try:
            return self.reducer._combine_values(values)  # type: ignore[no-any-return]
        except FatalJobError:
            raise
        except Exception as error:
            raise wrap_error(error, f"reduce failed at {describe_key(key)}") from error

    def _describe_combine_call(self) -> str:
        # Calls for one key need different streams, and where they happen is not reproducible.
        return f"{get_sort_key(self._combined_key)} {self._status[SPLIT]} {self._status[RECORD]}"

    def _call_user_combine(self, key: Any, values: list[Any]) -> list[Any]:
        combine = self.reducer.combine
        self._status[STATE] = next(self._combine_call_ids)
        # A flush can interrupt a call of `map`, whose random numbers must not depend on that.
        self._combined_key = key
        stream, self._context.stream = self._context.stream, self._combine_rngs
        try:
            return [copy_value(combine(unwrap_times(key), values))[0]]
        except (Exception, SystemExit) as error:
            raise wrap_error(error, f"combine failed at {describe_key(key)}") from error
        finally:
            self._status[STATE], self._context.stream = ENGINE, stream


def _wrap_with_sort(reduce: Call, sort_key: Any) -> Call:
    def sort_and_reduce(key: Any, values: Any) -> Any:
        if isinstance(values, StoredValues):
            return reduce(key, values.sort_values(sort_key))
        return reduce(key, [values[index] for index in argsort(list(map(sort_key, values)))])

    return sort_and_reduce
