"""cloudpickle, extended to the objects of a script that it rejects or only names.

Import this lazily: forked workers do not need cloudpickle.
"""

import enum
import functools
import importlib
import linecache
import marshal
import sys
import weakref
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle

from mincepie.core import user_flags
from mincepie.workers import file_pickling

_CACHE_WRAPPER_TYPE = type(functools.cache(id))
_WEAK_DICT_TYPES = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary)


class ScriptPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the script's code by value, and the flag registries by reference."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        #: The script's globals that were pickled by value, and that plain pickle would name.
        self.named_globals: dict[str, Any] = {}
        #: After a failure, the object that could not be reduced.
        self.last_object: Any = None
        script_globals = list(vars(sys.modules["__main__"]).values())
        self._global_ids = set(map(id, script_globals))
        for value in script_globals:
            if isinstance(value, type) and value.__module__ == "__main__":
                self._global_ids.update(map(id, vars(value).values()))
        registries = user_flags.get_flag_registries()
        self._flag_libraries = {id(registry): name for name, registry in registries.items()}

    def reducer_override(self, value: Any) -> Any:
        self.last_object, cls = value, type(value)
        if id(value) in self._flag_libraries:
            return _get_flag_registry, (self._flag_libraries[id(value)],)
        if cls is CodeType:  # cloudpickle 3.1.3 would replace its file name
            return _load_code, (marshal.dumps(value), linecache.getlines(value.co_filename))
        if cls is functools.cached_property:  # it holds a lock before Python 3.12
            return cls, (value.func,), {"attrname": value.attrname}
        if cls in _WEAK_DICT_TYPES:  # singledispatch has one
            return cls, (), None, None, iter(list(value.items()))
        if cls in file_pickling.FILE_TYPES and value not in (sys.stdout, sys.stderr, sys.stdin):
            return file_pickling.reduce_file(value)
        if cls is _CACHE_WRAPPER_TYPE and not _is_importable(value):
            self._record_global(value, getattr(value, "__qualname__", ""))
            state = {key: item for key, item in vars(value).items() if key != "cache_parameters"}
            return _wrap_in_cache, (value.__wrapped__, value.cache_parameters()), state
        if id(value) in self._global_ids:
            if cls is FunctionType:
                self._record_global(value, value.__qualname__)
            elif name := self._get_reduced_name(value):
                object.__new__(cls)  # raises for an extension type, whose state is inaccessible
                self._record_global(value, name)
                return object.__new__, (cls,), object.__getstate__(value)
        return super().reducer_override(value)

    def _record_global(self, value: Any, name: str) -> None:
        if vars(sys.modules["__main__"]).get(name) is value:
            self.named_globals[name] = value

    def _get_reduced_name(self, value: Any) -> str | None:
        """Return the name in __main__ that an instance's __reduce__ returns, if any."""
        if isinstance(value, type | enum.Enum) or type(value) in self.dispatch_table:
            return None
        if getattr(value, "__module__", None) != "__main__":
            return None
        reduction = value.__reduce_ex__(self.proto)
        return reduction if isinstance(reduction, str) else None


def _is_importable(wrapper: Any) -> bool:
    module_name = getattr(wrapper, "__module__", "__main__")
    target = None if module_name == "__main__" else sys.modules.get(module_name)
    for name in getattr(wrapper, "__qualname__", "").split("."):
        target = getattr(target, name, None)
    return target is wrapper


def _get_flag_registry(library: str) -> Any:
    return importlib.import_module(library).FLAGS


def _load_code(marshalled: bytes, source_lines: list[str]) -> CodeType:
    """Also register the source for tracebacks: a notebook cell or a remote script has no file."""
    code: CodeType = marshal.loads(marshalled)
    if source_lines:  # with no mtime, linecache never checks the entry against the disk
        linecache.cache[code.co_filename] = 0, None, source_lines, code.co_filename
    return code


def _wrap_in_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
