"""Finds the variable through which a job refers to an object, for error messages."""

import gc
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mincepie.core.errors import FatalJobError, summarize_error
from mincepie.core.splits import format_repr


def describe_reference(roots: list[Any], target: Any) -> str | None:
    """Return text such as "the global CONFIG['db'].lock" for the shortest path to `target`."""
    queue = deque((root, f"the attribute {type(root).__name__}") for root in roots)
    visited = {id(root): root for root in roots}
    while queue:
        value, path = queue.popleft()
        if value is target:
            return path
        with suppress(Exception):  # a proxy may raise on any attribute access
            for child, child_path in _list_children(value, path):
                if id(child) not in visited and not isinstance(child, str | bytes | int | float):
                    visited[id(child)] = child
                    queue.append((child, child_path))
    return None


def build_pickling_error(variable: str, error: Exception) -> FatalJobError:
    return FatalJobError(
        f"cannot send {variable} to the workers: {summarize_error(error)}. Create it in setUp, "
        "which runs in each worker. On a cluster, or in a program that has threads, the mapper, "
        "the reducer and the globals that they use are pickled"
    )


def _list_children(value: Any, path: str) -> Iterator[tuple[Any, str]]:
    if isinstance(value, ModuleType):
        return
    if isinstance(value, FunctionType):
        yield from _list_variables(value)
        return
    if isinstance(value, type):
        path = f"the attribute {value.__name__}"
    elif isinstance(value, dict):
        yield from ((item, f"{path}[{format_repr(key)}]") for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((item, f"{path}[{index}]") for index, item in enumerate(value))
    yield from ((item, f"{path}.{name}") for name, item in getattr(value, "__dict__", {}).items())
    yield from ((item, path) for item in gc.get_referents(value))  # slots, bases, partials, ...


def _list_variables(function: FunctionType) -> Iterator[tuple[Any, str]]:
    code, owner = function.__code__, function.__qualname__
    if function.__module__ == "__main__" or "<" in owner:  # the others are pickled by name
        for name in _list_names(code):
            if name in function.__globals__:
                yield function.__globals__[name], f"the global {name}"
        yield function.__defaults__, f"the default argument {owner}.__defaults__"
        yield function.__kwdefaults__, f"the default argument {owner}.__kwdefaults__"
        yield from ((obj, f"the attribute {owner}.{name}") for name, obj in vars(function).items())
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield cell, f"the closure variable {name}"


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
