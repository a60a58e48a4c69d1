"""Expansion of a file name, a directory or a glob to local paths.

The `glob` module is not used for matching: it cannot skip names that start with `_`, it follows
symlink cycles, and it omits unreadable directories silently.
"""

import fnmatch
import os
import re
import stat
from collections.abc import Iterator
from glob import has_magic

from mincepie.core.errors import UsageError

_HIDDEN_PREFIXES = (".", "_")
_LEADING_SET = re.compile(r"\[(?!!)[^\]]*\]")

Ancestors = tuple[tuple[int, int], ...]  # the device and inode number of each enclosing directory


def find_paths(name: str) -> list[str]:
    """Return the sorted paths of the files that `name` matches. Raise UsageError if none do."""
    try:
        matches = [name] if os.path.exists(name) else list(_match_glob(os.path.expanduser(name)))
        # `**` matches a directory and those in it, so a file may be found more than once.
        paths = sorted({path for match in matches for path in _walk_files(match)})
    except OSError as error:
        raise UsageError(f"cannot read the input {error.filename}: {error.strerror}") from error
    if not paths:
        raise UsageError(f"no input {'files in' if matches else 'matches'} {name!r}")
    return paths


def _match_glob(pattern: str) -> Iterator[str]:
    if not has_magic(pattern):
        if _path_exists(pattern):
            yield pattern
        return
    parent, component = os.path.split(pattern)
    for directory in _match_glob(parent) if has_magic(parent) else [parent]:
        if not os.path.isdir(directory or os.curdir):
            continue
        if component == "**":
            yield from _walk_directories(directory)
        elif has_magic(component):
            names = fnmatch.filter(os.listdir(directory or os.curdir), component)
            visible = (name for name in names if _is_visible(name, component))
            yield from (os.path.join(directory, name) for name in visible)
        elif _path_exists(path := os.path.join(directory, component)):
            yield path


def _path_exists(path: str) -> bool:
    """Like `os.path.lexists`, except that a directory that cannot be searched is an error."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return True


def _is_visible(name: str, component: str) -> bool:
    """A hidden name matches only if the pattern has its first character: `_*` or `[._]*`."""
    if not name.startswith(_HIDDEN_PREFIXES):
        return True
    leading_set = _LEADING_SET.match(component)
    return name[0] in (leading_set[0] if leading_set else component[0])


def _walk_directories(directory: str, ancestors: Ancestors = ()) -> Iterator[str]:
    yield directory
    ancestors = _enter_directory(directory, ancestors)
    for path, is_file in _list_directory(directory):
        if not is_file and os.path.isdir(path):
            yield from _walk_directories(path, ancestors)


def _walk_files(path: str, ancestors: Ancestors = ()) -> Iterator[str]:
    if not stat.S_ISDIR(os.stat(path or os.curdir).st_mode):
        yield path
        return
    ancestors = _enter_directory(path, ancestors)
    for child, is_file in _list_directory(path):
        yield from [child] if is_file else _walk_files(child, ancestors)


def _enter_directory(directory: str, ancestors: Ancestors) -> Ancestors:
    status = os.stat(directory or os.curdir)
    identity = status.st_dev, status.st_ino
    if identity in ancestors:
        raise UsageError(
            f"cannot read the input {directory}: a symlink leads back to a directory that "
            "contains it; remove the symlink, or name the files with a glob that has no **"
        )
    return *ancestors, identity


def _list_directory(directory: str) -> list[tuple[str, bool]]:
    """Each path that is not hidden, and whether it is a regular file and no symlink."""
    with os.scandir(directory or os.curdir) as entries:
        return [
            (os.path.join(directory, entry.name), entry.is_file(follow_symlinks=False))
            for entry in entries
            if not entry.name.startswith(_HIDDEN_PREFIXES)
        ]
