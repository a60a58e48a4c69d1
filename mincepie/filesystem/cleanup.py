"""Removal of temporary paths after their owner process is killed.

While a process has registered paths, it has one child: a shell that reads the registrations from a
pipe into environment variables. The owner kills the shell when it unregisters its last path. If the
owner dies first, the shell reads end-of-file and executes Python, which removes the paths. So a
normal run pays for neither a second interpreter nor a fork of its own address space.
"""

import fcntl
import itertools
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from mincepie.core import signals
from mincepie.core.version import PACKAGE_DIRECTORY

_VARIABLE_PREFIX = "MINCEPIE_CLEANUP_"
# A line is NAME=HEX to register or NAME to unregister, so the shell never parses a path.
# Batch systems signal every process of a job. Bash's `read` times out if TMOUT is set.
_SHELL_SCRIPT = """\
trap '' HUP INT QUIT TERM USR1 USR2
unset TMOUT
while read -r line; do
    case $line in *=*) export "$line";; *) unset "$line";; esac
done
exec "$@"
"""
_RETRY_TIMEOUT = 5.0  # seconds; the owner's workers can create files until they are killed


def build_python_command(module: str, *arguments: str) -> list[str]:
    """Return a command that calls `main(*arguments)` of `module` in a new interpreter."""
    package_parent = os.path.dirname(PACKAGE_DIRECTORY)
    search_path = [*(path for path in map(str, sys.path) if os.path.isabs(path)), package_parent]
    code = f"import sys; sys.path[:] = {search_path!a}; import {module} as m; m.main(*sys.argv[1:])"
    return [sys.executable, f"-Xutf8={sys.flags.utf8_mode}", "-c", code, *arguments]


class _CleanupProcess:
    """The shell, and the write end of its stdin."""

    def __init__(self) -> None:
        read_fd, write_fd = os.pipe()
        try:
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _SHELL_SCRIPT, "cleanup", *build_python_command(__name__)],
                stdin=read_fd,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # not reached by Ctrl-C or by killpg on the owner
            )
            # If stdout was closed, the pipe must not get its number: a dup2 would close it.
            self.descriptor = fcntl.fcntl(write_fd, fcntl.F_DUPFD_CLOEXEC, 3)
        finally:
            os.close(read_fd)
            os.close(write_fd)

    def send_line(self, line: str) -> None:
        with suppress(BrokenPipeError), open(self.descriptor, "wb", closefd=False) as pipe:
            pipe.write(f"{line}\n".encode())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.descriptor)


class _Registry:
    """The paths that this process owns."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a finalizer can unregister a path at any allocation
        self._lines: dict[str, str] = {}
        self._counter = itertools.count()
        self._cleaner: _CleanupProcess | None = None

    def register_path(self, remove: Callable[[str], None], path: str) -> str:
        """Have `remove(path)` called if this process dies. Return a key for `unregister_path`.

        `remove` must be a module-level function. Register a path before creating it.
        """
        with signals.block_stop_signals(), self._lock:
            key = f"{_VARIABLE_PREFIX}{next(self._counter)}"
            self._lines[key] = f"{key}={pickle.dumps((remove, path)).hex()}"
            self._send_update(self._lines[key])
            return key

    def unregister_path(self, key: str) -> None:
        with signals.block_stop_signals(), self._lock:
            del self._lines[key]
            if not self._lines:
                self._stop_cleaner()
            elif self._cleaner:
                self._send_update(key)

    def reset_after_fork(self) -> None:
        """Close the child's copy of the pipe, which would delay end-of-file."""
        if self._cleaner:
            os.close(self._cleaner.descriptor)
            self._cleaner.process.returncode = 0  # not this process's child: no ResourceWarning
        self._lock, self._lines, self._cleaner = threading.RLock(), {}, None

    def _send_update(self, line: str) -> None:
        if self._cleaner and self._cleaner.process.poll() is None:
            self._cleaner.send_line(line)
            return
        self._stop_cleaner()
        with suppress(OSError):  # without a shell, the next run removes the paths
            self._cleaner = _CleanupProcess()
            self._cleaner.send_line("\n".join(self._lines.values()))

    def _stop_cleaner(self) -> None:
        cleaner, self._cleaner = self._cleaner, None
        if cleaner:
            cleaner.close()


_registry = _Registry()
register_path, unregister_path = _registry.register_path, _registry.unregister_path
os.register_at_fork(after_in_child=_registry.reset_after_fork)


def main() -> None:
    """Remove the paths of a dead owner."""
    entries = [
        pickle.loads(bytes.fromhex(value))
        for name, value in os.environ.items()
        if name.startswith(_VARIABLE_PREFIX)
    ]
    entries.sort(key=lambda entry: not os.path.isabs(entry[1]))  # URLs last: a server can hang
    deadline = time.monotonic() + _RETRY_TIMEOUT
    while entries and time.monotonic() < deadline:
        for remove, path in entries:
            with suppress(Exception):
                remove(path)
        if entries := [(remove, path) for remove, path in entries if os.path.lexists(path)]:
            time.sleep(0.05)
