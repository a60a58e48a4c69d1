"""The plain data in the globals of the user's own modules, for workers that cannot inherit it.

cloudpickle sends the script's globals, but only the names of modules. A job that sets
`config.threshold`, or a global of the module that it is in, would leave the old value in workers.
"""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from mincepie.checkpoint import fingerprint

# Instances from these packages are plain values. Other objects may be compared by identity.
_DATA_PACKAGES = (
    *("argparse", "collections", "datetime", "decimal", "fractions", "pathlib", "re"),
    "numpy",
)


class _DataPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)  # pickled by name
        if not is_code and type(value).__module__.partition(".")[0] not in _DATA_PACKAGES:
            raise pickle.PicklingError
        return NotImplemented


def export_globals(user_tasks: list[Any]) -> dict[str, dict[str, bytes]]:
    """Pickle the data globals of the mappers' and reducers' modules and their direct imports."""
    names = {"__main__", *_list_module_names(user_tasks)}
    modules = {sys.modules[name] for name in names if name in sys.modules}
    values = [value for module in modules for value in vars(module).values()]
    user_paths = fingerprint.hash_user_sources()
    return {
        module.__name__: dict(_pickle_globals(module))
        for module in modules | {value for value in values if type(value) is ModuleType}
        if module.__name__ != "__main__"
        and os.path.realpath(vars(module).get("__file__") or "") in user_paths
    }


def restore_globals(module_data: dict[str, dict[str, bytes]]) -> None:
    """Set the exported globals. Call this after unpickling the job, which imports the modules."""
    for module_name, values in module_data.items():
        for name, pickled in values.items() if module_name in sys.modules else ():
            with suppress(AttributeError):  # the value refers to a driver-only function
                setattr(sys.modules[module_name], name, pickle.loads(pickled))


def _list_module_names(user_tasks: list[Any]) -> Iterator[str]:
    for user_task in user_tasks:
        task_class = user_task if isinstance(user_task, type) else type(user_task)
        yield from (base.__module__ for base in task_class.mro())
        attributes = getattr(user_task, "__dict__", {}).values()  # such as a wrapped function
        yield from (value.__module__ for value in attributes if isinstance(value, FunctionType))


def _pickle_globals(module: ModuleType) -> Iterator[tuple[str, bytes]]:
    for name, value in list(vars(module).items()):
        if not name.startswith("__") and not callable(value):
            with suppress(Exception):
                _DataPickler(stream := io.BytesIO(), 5).dump(value)
                yield name, stream.getvalue()
