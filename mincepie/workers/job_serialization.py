"""The job bundle: one file with all the code and state that a worker cannot inherit.

    header    sys.path, sys.argv, flag values and the data globals of the user's modules
    job       the StepConfig and the script's definitions, by cloudpickle
    names     the script's other globals that records may refer to
    sources   optional: a ZIP archive of the user's modules (see source_archive)

An 8-byte prefix holds the total size of the first three sections.
"""

import io
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from mincepie.core import user_flags
from mincepie.core.errors import JobError, UsageError, wrap_user_errors
from mincepie.engine.messages import StepConfig, Task
from mincepie.workers import module_globals

# These have threads or devices that Python cannot detect, and hang or fail after a fork.
_FORK_UNSAFE_MODULES = ("jax", "tensorflow", "torch", "polars", "cupy", "mpi4py.MPI")
_PREFIX_BYTES = 8

_GetPersistentId = Callable[[Any], str | None]


def can_fork() -> bool:
    from mincepie.workers import openmp

    method = os.environ.get("MINCEPIE_START_METHOD")
    if method not in (None, "fork", "spawn"):
        raise UsageError(f"MINCEPIE_START_METHOD must be fork or spawn, not {method!r}")
    if method:
        return method == "fork"
    has_threads = threading.active_count() > 1 or any(map(sys.modules.get, _FORK_UNSAFE_MODULES))
    return not has_threads and sys.platform == "linux" and openmp.can_stop_threads()


class MainModuleSnapshot:
    """The identities of the globals of __main__ when a fork server inherited copies of them."""

    def __init__(self) -> None:
        self._names = {id(value): name for name, value in _get_main_globals().items()}
        self.may_be_stale = False  # whether the script may have mutated them since

    def find_name(self, value: Any) -> str | None:
        """Return the name of the workers' copy of `value`, unless that copy may be stale."""
        name = self._names.get(id(value))
        if name is None or _get_main_globals().get(name) is not value:
            return None
        return name if not self.may_be_stale or _is_resource(value) else None


def _is_resource(value: Any) -> bool:
    """Return True for a lock, a connection or an open file, but not for a container of one."""
    with suppress(Exception):
        if not isinstance(value, type | FunctionType):
            value.__reduce_ex__(5)
        return False
    return True


def _get_main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def pickle_task(
    task: Task | None, persistent_id: _GetPersistentId | None = None, *, by_value: bool = False
) -> bytes:
    """Pickle a task. Code that has a name is pickled by reference, unless `by_value` is set."""

    def pickle_with(pickler_class: Any) -> bytes:
        if persistent_id:
            methods = {"persistent_id": staticmethod(persistent_id)}
            pickler_class = type("PersistentIdPickler", (pickler_class,), methods)
        pickler_class(stream := io.BytesIO()).dump(task)
        return stream.getvalue()

    with wrap_user_errors("sending a split to a worker"):
        if not by_value:
            with suppress(pickle.PicklingError, AttributeError):
                return pickle_with(pickle.Pickler)
        from mincepie.workers.pickler import ScriptPickler

        return pickle_with(ScriptPickler)


def build_bundle(config: StepConfig, snapshot: MainModuleSnapshot | None = None) -> bytes:
    """Build a job bundle. Unpicklable globals that are in `snapshot` are referenced by name."""
    from mincepie.workers.pickler import ScriptPickler

    names: dict[int, str | None] = {}

    class GlobalReferencePickler(ScriptPickler):
        def persistent_id(self, value: Any) -> str | None:
            if id(value) not in names and snapshot and (name := snapshot.find_name(value)):
                names[id(value)] = None  # stops the recursion in _can_pickle
                names[id(value)] = None if _can_pickle(GlobalReferencePickler, value) else name
            return names.get(id(value))

    try:
        return _pickle_sections(ScriptPickler, config)
    except JobError:
        if snapshot is None:
            raise
        return _pickle_sections(GlobalReferencePickler, config)  # slower: one call per object


def _pickle_sections(pickler_class: Any, config: StepConfig) -> bytes:
    from mincepie.workers import references
    from mincepie.workers.script_functions import find_in_input, list_definitions

    # Pairs and splits refer to the script's classes by name, so a worker's __main__ needs them all.
    candidates = list_definitions(classes=True) | find_in_input(config.scratch)
    definitions = {name: obj for name, obj in candidates.items() if _can_pickle(pickler_class, obj)}
    user_tasks = [*config.mappers, config.reducer]
    stream = io.BytesIO()
    module_data = module_globals.export_globals(user_tasks)
    pickle.dump((sys.path, sys.argv, user_flags.export_values(), module_data), stream)
    pickler = pickler_class(stream)
    with wrap_user_errors("sending the mapper and reducer to the workers"):
        try:
            pickler.dump((config, definitions))
        except Exception as error:
            if not (variable := references.describe_reference(user_tasks, pickler.last_object)):
                raise
            raise references.build_pickling_error(variable, error) from error
    # Pairs may name these too. They are already in the memo, so this adds only references.
    pickler.dump((dict(pickler.named_globals), list(list_definitions(classes=False))))
    return stream.tell().to_bytes(_PREFIX_BYTES) + stream.getvalue()


def _can_pickle(pickler_class: Any, value: Any) -> bool:
    """A failure is not an error here: if the job uses `value`, pickling the job reports it."""
    with suppress(Exception), open(os.devnull, "wb") as null_file:
        pickler_class(null_file).dump(value)
        return True
    return False


class _GlobalReferenceUnpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return _get_main_globals()[name]


def load_bundle(path: str) -> StepConfig:
    """Apply the bundle at `path` to this process's modules and flags, and return its job."""
    from mincepie.workers import script_functions

    with open(path, "rb") as bundle:
        stream = io.BytesIO(bundle.read(int.from_bytes(bundle.read(_PREFIX_BYTES))))
        if bundle.read(1):
            from mincepie.workers import source_archive

            source_archive.install_finder(path)
    driver_path, sys.argv[:], flag_values, module_data = pickle.load(stream)
    sys.path[:] = dict.fromkeys([*driver_path, *sys.path])  # this host's site-packages may differ
    unpickler = _GlobalReferenceUnpickler(stream)
    config, definitions = unpickler.load()
    assert isinstance(config, StepConfig)
    named_globals, function_names = unpickler.load()
    _get_main_globals().update(definitions | named_globals)
    script_functions.install_missing_function_hook(function_names)
    user_flags.restore_values(flag_values)
    module_globals.restore_globals(module_data)
    return config
