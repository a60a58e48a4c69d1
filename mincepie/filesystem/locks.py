"""Exclusive file locks: flock, or a lease where the file system has no flock.

A lease is a file whose holder updates its modification time. It is held by a child process, since a
thread would rule out forked workers, and would stop while a mapper holds the GIL. The child prints
its status, and releases the lease when its stdin has a line or ends.
"""

import errno
import fcntl
import importlib
import logging
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from mincepie.core import signals
from mincepie.filesystem.cleanup import build_python_command

log = logging.getLogger("mincepie")

_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_LOCK_TIMEOUT = 2.0  # seconds; a killed run's workers keep its lock until they exit
_HEARTBEAT_INTERVAL = 0.5
_LEASE_DURATION = 30.0  # seconds without a heartbeat; every contender must use the same value
_ACQUIRED, _BUSY, _WAITING = "acquired", "busy", "waiting"


def try_lock(descriptor: int) -> bool:
    """Lock a file until it is closed or its process dies. False if it is already locked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class ExclusiveLock:
    """A lock on `path`. It may create other files whose names start with `path` and a dot."""

    def __init__(self, path: str) -> None:
        self._lease_path = f"{path}.lease"
        self._lease_holder: subprocess.Popen[bytes] | None = None
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def acquire(self) -> bool:
        """Return False if another process holds the lock. Call `close` in either case."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        try:
            while not try_lock(self._descriptor):
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
            return self._acquire_lease()
        # Another host may have mounted the same file system without flock.
        return not os.path.exists(self._lease_path) or self._acquire_lease()

    def close(self) -> None:
        os.close(self._descriptor)
        if self._lease_holder:
            self._lease_holder.communicate(b"\n")  # forked children may keep its stdin open

    def _acquire_lease(self) -> bool:
        self._lease_holder = subprocess.Popen(
            build_python_command(__name__, self._lease_path, str(_LEASE_DURATION)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            start_new_session=True,
        )
        assert self._lease_holder.stdout
        status = "no output"
        for line in self._lease_holder.stdout:
            status = line.decode(errors="replace").strip()
            if status in (_ACQUIRED, _BUSY):
                return status == _ACQUIRED
            if status == _WAITING:
                message = "%s has no heartbeat; waiting up to %g seconds for it to expire"
                log.warning(message, self._lease_path, _LEASE_DURATION)
        raise OSError(f"flock is not supported, and the lease {self._lease_path} failed: {status}")


def main(path: str, duration: str) -> None:
    """Hold the lease at `path` for the parent process."""
    signals.set_stop_handler(signal.SIG_IGN)  # batch systems signal every process of a job
    lease = importlib.import_module("filelock").SoftFileLease(
        path, lease_duration=float(duration), heartbeat_interval=_HEARTBEAT_INTERVAL, mode=0o600
    )
    try:
        acquired = _wait_for_lease(lease)
        print(_ACQUIRED if acquired else _BUSY, flush=True)
        if acquired:
            sys.stdin.readline()
    finally:
        lease.release()


def _wait_for_lease(lease: Any) -> bool:
    """Acquire `lease` once it is released or expired. Return False if its holder is alive."""
    start_time = time.monotonic()
    modification_times = set()
    reported = False
    while True:
        with suppress(TimeoutError):
            lease.acquire(blocking=False)
            return True
        # Opening the file bypasses the attribute cache of NFS.
        with suppress(FileNotFoundError), open(lease.lock_file, "rb") as file:
            modification_times.add(os.fstat(file.fileno()).st_mtime_ns)
        elapsed = time.monotonic() - start_time
        if elapsed > _LOCK_TIMEOUT:
            if len(modification_times) > 1 or elapsed > 2 * lease.lease_duration + _LOCK_TIMEOUT:
                return False
            if not reported:
                print(_WAITING, flush=True)
                reported = True
        if select.select([sys.stdin], [], [], 0.1)[0]:  # the parent was stopped
            return False
