"""The driver's standard streams. While user code runs, stdout is reserved for the results.

A job in the main thread, or one whose results go to stdout, redirects descriptor 1, which covers
subprocesses and C libraries. Any other job redirects only its own thread's `sys.stdout`, since the
program's other threads keep running.
"""

import fcntl
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any, BinaryIO

from mincepie.core.shared_context import share_context

_redirected_threads: list[threading.Thread] = []  # once for each nested redirection
_saved_descriptors: list[int] = []  # the real stdout, while descriptor 1 is redirected
_reserved_descriptors: set[int] = set()


class _StdoutRouter:
    """Replaces `sys.stdout`, and selects the stream for the calling thread."""

    def __init__(self, original: Any) -> None:
        self.original = original

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # for `isinstance(sys.stdout, io.TextIOBase)`
        return self.__getattr__("__class__")

    def __getattr__(self, name: str) -> Any:
        is_redirected = _saved_descriptors or threading.current_thread() in _redirected_threads
        return getattr((sys.stderr if is_redirected else self.original) or io.StringIO(), name)


def flush_streams() -> None:
    for stream in (_get_original_stdout(), sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


@contextmanager
def redirect_stdout_to_stderr(*, writes_stdout: bool = False) -> Iterator[None]:
    """Keep what user code and its subprocesses print out of the results."""
    thread = threading.current_thread()
    with ExitStack() as stack:
        stack.enter_context(reserve_descriptors())
        stack.enter_context(_install_router())
        if writes_stdout or thread is threading.main_thread():
            stack.enter_context(_redirect_descriptor())
        _redirected_threads.append(thread)
        stack.callback(_redirected_threads.remove, thread)
        yield


@share_context
@contextmanager
def _install_router() -> Iterator[None]:
    router: Any = _StdoutRouter(sys.stdout)
    with redirect_stdout(router):
        yield


@share_context
@contextmanager
def _redirect_descriptor() -> Iterator[None]:
    if sys.__stdout__ is None:  # Python started without stdout, so this number may be any file's
        yield
        return
    flush_streams()
    _saved_descriptors.append(os.dup(1))
    try:
        os.dup2(2, 1)
        yield
    finally:
        flush_streams()
        os.dup2(_saved_descriptors[-1], 1)
        os.close(_saved_descriptors.pop())


@share_context
@contextmanager
def reserve_descriptors() -> Iterator[None]:
    """Open /dev/null on closed standard descriptors, so that no other file gets their numbers."""
    try:
        for descriptor in range(3):
            if _get_access_mode(descriptor) is None:
                _reserved_descriptors.add(os.open(os.devnull, os.O_RDWR))
                os.set_inheritable(descriptor, True)
        yield
    finally:
        while _reserved_descriptors:
            os.close(_reserved_descriptors.pop())


def is_stdin_closed() -> bool:
    return _get_access_mode(0) is None or 0 in _reserved_descriptors


def is_writable(descriptor: int) -> bool:
    writable = _get_access_mode(descriptor) in (os.O_WRONLY, os.O_RDWR)
    return writable and descriptor not in _reserved_descriptors


def is_stdout_closed() -> bool:
    stream = _get_original_stdout()
    if stream is None or getattr(stream, "closed", False):
        return True
    return stream is sys.__stdout__ and not is_writable(1)


@contextmanager
def open_stdout() -> Iterator[BinaryIO]:
    """Yield stdout as a binary file, even while another thread's job has redirected it."""
    in_job = threading.current_thread() in _redirected_threads
    stream = sys.stderr if in_job else _get_original_stdout()
    stream.flush()
    if stream is sys.__stdout__:
        with open_descriptor(1) as file:
            yield file
    elif hasattr(stream, "buffer"):
        yield stream.buffer
    else:  # a notebook's stdout takes only text
        buffer = io.BytesIO()
        yield buffer
        stream.write(buffer.getvalue().decode(errors="replace"))
    stream.flush()


def open_descriptor(descriptor: int) -> BinaryIO:
    """A binary file that shares its offset with `descriptor`. For 1, that is the real stdout."""
    flush_streams()
    is_redirected = descriptor == 1 and _saved_descriptors
    return open(os.dup(_saved_descriptors[0] if is_redirected else descriptor), "wb")


def _get_original_stdout() -> Any:
    stream: Any = sys.stdout
    return stream.original if type(stream) is _StdoutRouter else stream


def _get_access_mode(descriptor: int) -> int | None:
    """None for a closed descriptor."""
    with suppress(OSError):
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return None
