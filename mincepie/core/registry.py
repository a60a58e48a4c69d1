"""Classes by name. A user's class shadows a bundled one, which shadows a built-in one."""

import importlib
import os
import sys
from typing import Any, TypeVar

from mincepie.core.errors import UsageError
from mincepie.core.options import suggest_name
from mincepie.core.version import PACKAGE_NAME

_Class = TypeVar("_Class", bound=type)

# These import this package, so they are listed by name. tests/core/test_registry.py checks them.
_BUNDLED_MODULES = {"mappers.wordcount", "mappers.stocks", "mappers.stackexchange"}


class Registry:
    """The registered classes of one kind."""

    def __init__(self, kind: str, base: type) -> None:
        self.kind = kind
        self.base = base
        self.default: type | None = None
        self.classes: dict[str, Any] = {}  # excludes the lazy ones
        self._lazy_modules: dict[str, str] = {}

    def register_lazy(self, name: str, module_name: str) -> None:
        """Make the class `name` of a module available, without importing the module yet."""
        self._lazy_modules[name] = module_name

    def register(self, cls: _Class) -> _Class:
        """Make a class available by its name. Returns it, so this works as a decorator."""
        if not (isinstance(cls, type) and issubclass(cls, self.base)):
            raise UsageError(f"a {self.kind} is a subclass of {self.base.__name__}, not {cls!r}")
        existing = self.classes.get(cls.__name__)
        is_redefinition = existing and _get_origin(existing) == _get_origin(cls)
        if existing and _get_priority(existing) == _get_priority(cls) and not is_redefinition:
            modules = f"one in {existing.__module__} and one in {cls.__module__}"
            raise UsageError(f"two {self.kind}s are named {cls.__name__}: {modules}")
        if existing is None or _get_priority(cls) >= _get_priority(existing):
            self.classes[cls.__name__] = cls
            if is_redefinition and existing is self.default:
                self.default = cls
        return cls

    def register_default(self, cls: _Class) -> _Class:
        """Register a class, and use it when a job specifies none."""
        self.default = self.register(cls)
        return cls

    def lookup(self, name: str) -> Any:
        """Return the class registered as `name`, or raise UsageError."""
        if name in self.classes:
            return self.classes[name]
        if name in self._lazy_modules:
            return getattr(importlib.import_module(self._lazy_modules[name]), name)
        raise UsageError(f"no {self.kind} is named {name!r}{suggest_name(name, self.list_names())}")

    def list_names(self) -> list[str]:
        return sorted({*self._lazy_modules, *self.classes})


def is_bundled(cls: type) -> bool:
    return cls.__module__ in _BUNDLED_MODULES


def _get_priority(cls: type) -> int:
    if cls.__module__.startswith(f"{PACKAGE_NAME}."):
        return 0
    return 1 if is_bundled(cls) else 2


def _get_origin(cls: type) -> str:
    """Identify the module of `cls` by its file, since a script may also be imported by name."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return os.path.realpath(file) if file else cls.__module__
