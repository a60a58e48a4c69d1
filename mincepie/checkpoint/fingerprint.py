"""Hashes what saved results depend on into labelled digests (facts), to report what changed."""

import copyreg
import dis
import enum
import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Collection, Iterable, Iterator, MappingView
from contextlib import suppress
from itertools import chain, filterfalse
from typing import TYPE_CHECKING, Any

from mincepie.checkpoint import format_v1
from mincepie.core.base import UserTask
from mincepie.core.options import Options
from mincepie.core.pair_mapping import PairMapping
from mincepie.core.value_copy import ATOMIC_TYPES

if TYPE_CHECKING:
    import hashlib

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
_DATA_TYPES = (
    *(list, tuple, set, frozenset, dict, range, slice, complex, bytearray, enum.Enum),
    *(types.SimpleNamespace, types.MappingProxyType, MappingView, types.MethodDescriptorType),
)
_DATA_PACKAGES = (
    *("argparse.", "array.", "collections.", "configparser.", "datetime.", "decimal."),
    *("fractions.", "functools.", "ipaddress.", "operator.", "re.", "string.", "uuid."),
    *("zoneinfo.", "mincepie.", "numpy.", "pandas.", "pyarrow.", "scipy.sparse."),
)
_CACHE_WRAPPER_TYPE = type(functools.cache(id))

_source_digests: dict[types.ModuleType, tuple[Any, tuple[str, str]]] = {}


def _create_sha256() -> "hashlib._Hash":
    import hashlib  # lazy: loading OpenSSL slows the start of jobs with no checkpoint

    return hashlib.sha256()


def hash_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            hasher = _create_sha256()
            hasher.update(file.read())
            return hasher.hexdigest()
    except OSError:
        return "unreadable"


def hash_user_sources() -> dict[str, str]:
    """Return the digest, by path, of each user source file that this process has imported."""
    modules = list(filter(_is_user_module, list(sys.modules.values())))
    for module in modules:
        # Cached, so that an edit after the import is ignored. A reload creates a new spec.
        spec = vars(module).get("__spec__")
        if module not in _source_digests or _source_digests[module][0] is not spec:
            file = os.path.realpath(str(module.__file__))
            _source_digests[module] = spec, (file, hash_file(file))
    return dict(_source_digests[module][1] for module in modules)


@functools.cache
def _get_library_directories() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    directories = [
        paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")
    ]
    directories += [*site.getsitepackages(), site.getusersitepackages(), _PACKAGE_DIRECTORY]
    return tuple(os.path.join(os.path.realpath(directory), "") for directory in directories)


@functools.cache
def _is_user_file(file: str) -> bool:
    return file.endswith(".py") and not os.path.realpath(file).startswith(
        _get_library_directories()
    )


def hash_object(obj: Any) -> str:
    """Return a digest of a mapper, a reducer or their data that is the same in every process."""
    return hash_stream([obj])


def hash_stream(objects: Iterable[Any]) -> str:
    hasher = _ObjectHasher()
    return hasher.hash_objects([hasher.hash_objects(objects), hasher.hash_references()])


def hash_facts(facts: dict[str, Any], released: Collection[str] = ()) -> dict[str, str]:
    """Hash each fact, and each global, class attribute and parameter that it references.

    Code of the bundled modules named in `released` is hashed as release 0.1.0 had it.
    """
    hasher = _ObjectHasher(released)
    digests = {label: hasher.hash_objects([obj]) for label, obj in facts.items()}
    for obj in facts.values():
        if isinstance(obj, UserTask):
            class_name = format_v1.get_hashed_name(type(obj)).rpartition(".")[2]
            for name, value in format_v1.get_hashed_state(type(obj), vars(obj)).items():
                hasher.add_reference(f"the parameter {name} of {class_name}", obj, value)
    return hasher.hash_references() | digests


def find_operations(roles: list[Any], name: str) -> set[str]:
    """Return the bytecode operations on `name` in the user code that `roles` can reach."""
    hasher = _ObjectHasher()
    hasher.hash_objects(roles)
    hasher.hash_references()
    instructions = chain.from_iterable(map(_walk_instructions, hasher.code_objects))
    return {instruction.opname for instruction in instructions if instruction.argval == name}


class _ObjectHasher:
    """Hashes data inline, and each global and class attribute once, as a labelled reference.

    Mutually recursive functions would otherwise be traversed along every path between them.
    """

    def __init__(self, released_modules: Collection[str] = ()) -> None:
        self._released_modules = released_modules
        self._ancestor_ids: set[int] = set()  # detects cycles
        self._owners: dict[tuple[str, int], Any] = {}  # kept alive, so that no id is reused
        self._references: list[tuple[str, Any]] = []
        self.code_objects: list[types.CodeType] = []

    def add_reference(self, label: str, owner: Any, value: Any) -> None:
        if (label, id(owner)) not in self._owners:
            self._owners[label, id(owner)] = owner
            self._references.append((label, value))

    def hash_references(self) -> dict[str, str]:
        digests: dict[str, list[str]] = {}
        for label, value in self._references:  # grows during the iteration
            digests.setdefault(label, []).append(self.hash_objects([value]))
        return {label: self.hash_objects(sorted(digests[label])) for label in sorted(digests)}

    def hash_objects(self, objects: Iterable[Any]) -> str:
        hasher = _create_sha256()
        for part in chain.from_iterable(map(self._serialize_object, objects)):
            data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
            hasher.update(b"%d:" % len(data))
            hasher.update(data)
        return hasher.hexdigest()

    def _serialize_object(self, obj: Any) -> Iterator[str | bytes]:
        yield format_v1.get_hashed_name(type(obj))
        if type(obj) in ATOMIC_TYPES:
            yield obj if isinstance(obj, str | bytes) else _format_atom(obj)
        elif id(obj) not in self._ancestor_ids:
            self._ancestor_ids.add(id(obj))
            if isinstance(obj, set | frozenset):
                yield from sorted(self.hash_objects([member]) for member in obj)
            else:
                for part in self._visit_children(obj):
                    yield from self._serialize_object(part)
            self._ancestor_ids.remove(id(obj))
            yield "end"

    def _visit_children(self, obj: Any) -> Any:
        if isinstance(obj, type):
            for base in filterfalse(_is_library, obj.__mro__):
                if base.__module__ not in self._released_modules:
                    self._add_class_attributes(base)
            return list(map(format_v1.get_hashed_name, obj.__mro__))
        if not isinstance(obj, types.FunctionType):
            return _get_children(obj)
        if obj.__module__ in self._released_modules:
            return *_get_bindings(obj), format_v1.compile_released_function(obj), vars(obj)
        if _is_library(obj):
            return _get_bindings(obj)
        self.code_objects.append(obj.__code__)
        for name, owner, value in _find_global_reads(obj):
            self.add_reference(f"the global {name}", owner, value)
        return *_get_bindings(obj), obj.__code__, vars(obj)

    def _add_class_attributes(self, cls: type) -> None:
        for name, value in vars(cls).items():
            if callable(value) or not name.startswith(("__", "_abc_")):
                self.add_reference(f"{cls.__qualname__}.{name}", cls, value)


def _format_atom(atom: Any) -> str:
    return hex(atom) if type(atom) is int else repr(atom)  # repr refuses very long integers


def _get_children(obj: Any) -> Any:
    if type(obj) in (list, tuple):
        return obj
    if type(obj) in (dict, types.MappingProxyType):
        return obj.items()
    if isinstance(obj, MappingView):  # these cannot be pickled
        return obj
    if isinstance(obj, types.ModuleType):
        return (obj.__name__,)
    if isinstance(obj, Options):  # reachable from a mapper that references its job
        return format_v1.get_hashed_options(obj).items()
    if isinstance(obj, PairMapping):  # checkpoint format 1 does not hash its _generation
        return obj.__reduce__()[:2]
    if isinstance(obj, types.CodeType):
        return obj.co_code, obj.co_consts, obj.co_names
    if isinstance(obj, property):
        return (obj.fget,)
    if isinstance(obj, staticmethod | classmethod | _CACHE_WRAPPER_TYPE):
        return (obj.__wrapped__,)
    try:
        reducer = copyreg.dispatch_table.get(type(obj))  # as pickle does, for re.Pattern
        reduced = reducer(obj) if reducer else obj.__reduce_ex__(4)
    except Exception:  # a lock or a connection, which holds no parameters
        return ()
    if isinstance(reduced, str):
        return (reduced,)
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    parts[2:3] = [format_v1.get_hashed_state(type(obj), state) for state in parts[2:3]]
    return parts


def _is_library(obj: Any) -> bool:
    """Whether a class or function is installed, rather than in a user's file or notebook."""
    name = obj.__module__
    return name != "__main__" and not _is_user_module(sys.modules.get(name))


def _is_user_module(module: Any) -> bool:
    # Not getattr, which would make a lazy module load.
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return isinstance(file, str) and _is_user_file(file)


def _get_bindings(function: types.FunctionType) -> Iterator[Any]:
    yield format_v1.get_hashed_name(function), function.__defaults__, function.__kwdefaults__
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet bound
            yield cell.cell_contents


def _find_global_reads(function: types.FunctionType) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, namespace and value of each global read, including `module.name`."""
    namespace = None  # the user namespace in which the next instruction looks up its name
    for instruction in _walk_instructions(function.__code__):
        if instruction.opname == "EXTENDED_ARG":
            continue
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            namespace = function.__globals__
        elif instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            namespace = None
        if namespace is None or instruction.argval not in namespace:
            namespace = None
            continue
        value = namespace[instruction.argval]
        if _is_hashed_global(value):
            yield instruction.argval, namespace, value
        namespace = vars(value) if _has_user_globals(value) else None


def _has_user_globals(module: Any) -> bool:
    """Whether `module` is a user module, or a namespace package that may contain one."""
    if type(module) is not types.ModuleType:
        return False
    is_namespace_package = "__path__" in vars(module) and vars(module).get("__file__") is None
    return is_namespace_package or _is_user_module(module)


def _walk_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _walk_instructions(constant)


def _is_hashed_global(value: Any) -> bool:
    """Data and user code are hashed; loggers, clients and loaded models are not."""
    if isinstance(value, (*ATOMIC_TYPES, *_DATA_TYPES, type, types.FunctionType, os.PathLike)):
        return True
    if isinstance(value, types.MethodType | types.BuiltinFunctionType):
        owner = value.__self__
        if type(owner).__module__.startswith("numpy.random"):  # `rand`, seeded anew in each run
            return False
        return isinstance(owner, types.ModuleType) or _is_hashed_global(owner)
    return f"{type(value).__module__}.".startswith(_DATA_PACKAGES) or not _is_library(type(value))
