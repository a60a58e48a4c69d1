"""The flags that users define with absl.flags or gflags. This module imports neither first."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mincepie.core.version import PACKAGE_NAME

LIBRARIES = ("absl.flags", "gflags")


def get_flag_registries() -> dict[str, Any]:
    """The global FLAGS of each library that is in use."""
    return {name: sys.modules[name].FLAGS for name in LIBRARIES if name in sys.modules}


def is_builtin_flag(flag: Any) -> bool:
    return hasattr(flag, "from_mincepie")


def export_values() -> dict[str, dict[str, Any]]:
    return {
        library: {name: flags[name].value for name in flags}
        for library, flags in get_flag_registries().items()
    }


def restore_values(exported: dict[str, dict[str, Any]]) -> None:
    """Give a new process's flags the driver's values."""
    for library, values in exported.items():
        module = importlib.import_module(library)
        for name, value in values.items():
            if name not in module.FLAGS:
                define_placeholder(module, name, value)
            module.FLAGS[name].value = value
            module.FLAGS[name].using_default_value = False  # survives a later definition
        _mark_parsed(module.FLAGS)


def define_placeholder(module: Any, name: str, value: Any) -> None:
    """Define a flag that only carries a value, and that any later definition overrides."""
    parser, serializer = module.ArgumentParser(), module.ArgumentSerializer()
    # gflags refuses a default of None for a flag that may be overridden.
    flag = module.Flag(parser, serializer, name, "", "", allow_override=True)
    flag.from_mincepie = True
    flag.value = value
    module.FLAGS[name] = flag


def get_user_flag_values() -> dict[str, Any]:
    """The values of user flags, excluding those that libraries such as absl.logging define."""
    values: dict[str, Any] = {}
    for flags in get_flag_registries().values():
        by_module = getattr(type(flags), "flags_by_module_dict", None)
        modules = by_module(flags) if by_module else flags.FlagsByModuleDict()
        for module, module_flags in modules.items():
            if not module.startswith(("absl.", "gflags", f"{PACKAGE_NAME}.")):
                values |= {
                    flag.name: flag.value for flag in module_flags if not is_builtin_flag(flag)
                }
    return values


@contextmanager
def allow_unparsed_reads() -> Iterator[None]:
    """Let flags that were never parsed be read, with their defaults."""
    unparsed = [flags for flags in get_flag_registries().values() if not flags.is_parsed()]
    for flags in unparsed:
        _mark_parsed(flags)
    try:
        yield
    finally:
        for flags in unparsed:
            _mark_parsed(flags, parsed=False)


def _mark_parsed(flags: Any, *, parsed: bool = True) -> None:
    # Both libraries use this attribute. Their public `unparse_flags` would reset the values.
    vars(flags)["__flags_parsed"] = parsed
