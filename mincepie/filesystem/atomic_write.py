"""Atomic replacement of files and directories.

A staging directory is a hidden LockedDirectory beside its target. The content is written to `new`
in it, and renamed to the target. A directory needs two renames: the target first moves into
`previous`.
"""

import glob
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from mincepie.filesystem.scratch_directory import LockedDirectory, remove_tree

_NEW, _PREVIOUS = "new", "previous"
_MARKER = ".mincepie-"
_MAX_NAME_LENGTH = 48  # characters of up to 4 bytes; the staging name must fit in 255 bytes
#: Idle seconds after which staged output is removed, although no lock shows it stale.
_MAX_IDLE_TIME = 7 * 24 * 3600


@contextmanager
def replace_file(path: str, *, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success. `mode` applies if `path` does not exist."""
    target = os.path.realpath(path)
    with _open_staging(target, 0o700) as staging_path:
        new_path = os.path.join(staging_path, _NEW)
        descriptor = os.open(new_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with suppress(FileNotFoundError):
                shutil.copymode(target, new_path)
            with open(descriptor, "wb", closefd=False) as file:
                yield file
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(new_path, target)


@contextmanager
def replace_directory(path: str) -> Iterator[str]:
    """Yield an empty directory that replaces `path` on success."""
    target = os.path.realpath(path)
    with _open_staging(target, 0o777) as staging_path:  # cluster workers may run as another user
        new_path, previous = os.path.join(staging_path, _NEW), os.path.join(staging_path, _PREVIOUS)
        os.mkdir(new_path)
        os.mkdir(previous)
        with suppress(FileNotFoundError):
            shutil.copymode(target, new_path)
        yield new_path
        for leftover in glob.glob(f"{glob.escape(new_path)}/.*{_MARKER}*"):  # of a lost worker
            remove_tree(leftover)
        with suppress(FileNotFoundError):
            os.rename(target, os.path.join(previous, os.path.basename(target)))
        os.rename(new_path, target)


@contextmanager
def _open_staging(target: str, mode: int) -> Iterator[str]:
    parent, name = os.path.split(target)
    prefix = f".{name[:_MAX_NAME_LENGTH]}{_MARKER}"
    _discard_expired_staging(os.path.join(parent, prefix))
    directory = LockedDirectory(parent, prefix, _discard_staging, mode=mode)
    try:
        yield directory.path
    finally:
        directory.remove()


def _discard_expired_staging(prefix: str) -> None:
    """Discard what other hosts, earlier releases and file systems without flock left behind."""
    for staging_path in glob.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 8}*"):
        with suppress(OSError):
            is_owned = os.lstat(staging_path).st_uid == os.getuid()
            if is_owned and _get_idle_time(staging_path) > _MAX_IDLE_TIME:
                (_discard_staging if os.path.isdir(staging_path) else os.unlink)(staging_path)


def _get_idle_time(staging_path: str) -> float:
    paths = [staging_path]
    for parent, directories, files in os.walk(staging_path):
        paths += [os.path.join(parent, name) for name in (*directories, *files)]
    return time.time() - max(os.lstat(path).st_mtime for path in paths)


def _discard_staging(staging_path: str) -> None:
    """Remove `staging_path`. If its owner stopped between the renames, restore the target first."""
    previous = os.path.join(staging_path, _PREVIOUS)
    if os.path.isdir(os.path.join(staging_path, _NEW)):
        with suppress(FileNotFoundError):
            for name in os.listdir(previous):
                target = os.path.join(os.path.dirname(staging_path), name)
                if not os.path.lexists(target):  # if this raises, the only copy is not removed
                    os.rename(os.path.join(previous, name), target)
    remove_tree(staging_path)
