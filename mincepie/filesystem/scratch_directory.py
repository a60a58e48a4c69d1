"""Locked temporary directories, for scratch data and for staging outputs.

The owner removes a directory. If the owner is killed, its cleanup process does. If that is killed
too, the directory is left unlocked, and the next one with the same prefix on that host removes it.
"""

import fcntl
import os
import shutil
import socket
import tempfile
import weakref
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress

from mincepie.core.errors import UsageError
from mincepie.filesystem import cleanup
from mincepie.filesystem.locks import try_lock


def remove_tree(path: str) -> None:
    """Remove the directory `path` completely, even if a signal interrupts the removal."""
    try:
        shutil.rmtree(path, ignore_errors=True)
    except KeyboardInterrupt:
        remove_tree(path)
        raise


class LockedDirectory:
    """A new directory in `parent` that lasts until `remove()`, or as long as this object.

    `discard` is the module-level function that deletes it, in whichever process does that.
    """

    def __init__(
        self,
        parent: str,
        prefix: str,
        discard: Callable[[str], None],
        *,
        suffix: str = "",
        mode: int = 0o700,
    ) -> None:
        # Named for the host, since a shared file system may not share its locks.
        prefix += f"{zlib.crc32(socket.gethostname().encode()):08x}-"
        _discard_stale_directories(parent, prefix, discard)
        while True:
            self.path = os.path.join(parent, f"{prefix}{os.urandom(6).hex()}{suffix}")
            with ExitStack() as stack:  # runs last to first, whatever interrupts a callback
                stack.callback(cleanup.unregister_path, cleanup.register_path(discard, self.path))
                stack.callback(discard, self.path)  # again: NFS keeps a file while it is open
                os.mkdir(self.path, mode)
                if _lock_directory(self.path, stack):
                    stack.callback(discard, self.path)
                    self._exit_stack = stack.pop_all()
                    break
        self.remove = weakref.finalize(self, _close_if_owner, self._exit_stack, os.getpid())


class ScratchDirectory(LockedDirectory):
    """A private directory for blocks.

    Except on the driver, its name ends in `owner_id`, such as a rank number. The path of a block
    therefore identifies the process that serves it.
    """

    def __init__(self, parent: str | None, owner_id: str = "") -> None:
        parent = os.path.abspath(parent or tempfile.gettempdir())
        suffix = f"@{owner_id}" if owner_id else ""
        try:
            super().__init__(parent, "mincepie-", remove_tree, suffix=suffix)
        except OSError as error:
            raise UsageError(f"cannot use {parent} for --scratch: {error.strerror}") from error

    def call_on_removal(self, callback: Callable[[str], None]) -> None:
        """Call `callback` with the path, before the directory is removed."""
        self._exit_stack.callback(callback, self.path)


def _open_lock(directory: str) -> int:
    return os.open(os.path.join(directory, "lock"), os.O_RDWR | os.O_CREAT, 0o600)


def _lock_directory(path: str, stack: ExitStack) -> bool:
    """Lock `path` until `stack` closes. Return False if a sweep removed the directory first."""
    with suppress(FileNotFoundError):
        descriptor = _open_lock(path)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:  # ENOLCK can be transient, so a later sweep might get the lock
            os.write(descriptor, b"flock failed\n")
        return os.path.samestat(os.fstat(descriptor), os.stat(os.path.join(path, "lock")))
    return False


def _discard_stale_directories(parent: str, prefix: str, discard: Callable[[str], None]) -> None:
    """Discard this user's directories whose lock file is unlocked and empty."""
    entries = []
    with suppress(OSError):  # `parent` can be writable without being readable
        entries = [entry for entry in os.scandir(parent) if entry.name.startswith(prefix)]
    for entry in entries:
        with suppress(OSError):
            is_owned = entry.stat(follow_symlinks=False).st_uid == os.getuid()
            if is_owned and entry.is_dir(follow_symlinks=False):
                with open(_open_lock(entry.path), "rb") as lock:
                    if try_lock(lock.fileno()) and not lock.read(1):
                        discard(entry.path)


def _close_if_owner(stack: ExitStack, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child inherits this finalizer
        stack.close()
