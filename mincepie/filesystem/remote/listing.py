"""Expand a directory or glob on an fsspec file system.

fsspec's own `find` and `glob` skip directories that they cannot list, so this walks the tree. It
enters only directories that can hold a match, and any failure to list one is an error.
"""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from mincepie.core.errors import describe_cause
from mincepie.filesystem.remote import ftp
from mincepie.filesystem.remote.versions import Version, build_version

Info = dict[str, Any]
#: The ways in which a glob can still match below a directory, each as its remaining segments.
Patterns = set[tuple[str, ...]]


def has_protocol(fs: Any, *protocols: str) -> bool:
    names = [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
    return not set(protocols).isdisjoint(names)


def get_info(fs: Any, path: str) -> Info:
    """Return the current metadata of `path`, following a symbolic link."""
    if has_protocol(fs, "ftp"):
        return _resolve_link(fs, ftp.get_info(fs.ftp, path))
    fs.invalidate_cache()
    return _resolve_link(fs, fs.info(path))


def list_directory(fs: Any, path: str, prefix: str = "") -> list[Info]:
    """Return the entries of `path`. Those whose names lack `prefix` may be omitted."""
    if has_protocol(fs, "ftp"):
        return ftp.list_directory(fs.ftp, path)
    if prefix and has_protocol(fs, "s3"):
        with suppress(ValueError):  # older s3fs cannot combine prefix with maxdepth
            matches = fs.find(path, maxdepth=1, withdirs=True, prefix=prefix, detail=True)
            return list(matches.values())
    entries: list[Info] = fs.ls(path, detail=True)
    return entries


def find_files(fs: Any, path: str) -> list[tuple[str, int, Version]]:
    """Return the path, size and version of each file that `path` matches, sorted by path."""
    files = []
    for name, info in sorted(dict(_expand_path(fs, path)).items()):
        validators = ftp.collect_validators(info) if has_protocol(fs, "ftp") else {}
        files.append((name, info.get("size") or 0, build_version(info, validators)))
    return files


def _expand_path(fs: Any, path: str) -> Iterator[tuple[str, Info]]:
    try:
        info = get_info(fs, path)
    except Exception:  # the listing below raises the error again, unless `path` is a valid glob
        info = {}
    if info.get("type") == "file":
        yield path, info
        return
    root, segments = path, path.split("/")
    pattern: tuple[str, ...] = ()
    if not info and glob.has_magic(path):
        index = next(index for index, segment in enumerate(segments) if glob.has_magic(segment))
        root, pattern = "/".join(segments[:index]) or fs.root_marker, tuple(segments[index:])
    # A directory that matches contributes every file below it.
    with suppress(FileNotFoundError):  # only for `root`: _walk_directory converts the others
        yield from _walk_directory(fs, root, {(*pattern, "**")})


def _walk_directory(fs: Any, path: str, patterns: Patterns) -> Iterator[tuple[str, Info]]:
    parent = f"{path.rstrip('/')}/" if path else ""
    for entry in _list_candidates(fs, path, patterns):
        name = entry["name"].rstrip("/")
        is_marker = entry["name"].endswith("/") and entry["type"] == "file"
        if is_marker or name.strip("/") == path.strip("/"):
            continue
        remaining = patterns
        for segment in name.lstrip("/").removeprefix(parent.lstrip("/")).split("/"):
            remaining = _match_segment(remaining, segment)
        if not remaining:
            continue
        try:
            entry = _resolve_link(fs, entry)
            if entry["type"] == "directory":
                yield from _walk_directory(fs, name, remaining)
            elif any(set(pattern) == {"**"} for pattern in remaining):
                yield name, entry
        except _ListingError:
            raise
        except Exception as error:
            raise _ListingError(None, f"cannot list {name}: {describe_cause(error)}") from error


class _ListingError(OSError):
    """An error that already names the subdirectory."""


def _list_candidates(fs: Any, path: str, patterns: Patterns) -> list[Info]:
    first_components = {pattern[0] for pattern in patterns}
    if "**" in first_components and has_protocol(fs, "s3", "gs", "abfs"):
        # An object store lists a whole subtree in one paginated request, and omits no error.
        return list(fs.find(path, detail=True).values())
    prefix = re.split(r"[*?[]", first_components.pop())[0] if len(first_components) == 1 else ""
    return list_directory(fs, path, prefix)


def _match_segment(patterns: Patterns, name: str) -> Patterns:
    """Return what remains of `patterns` after the path segment `name`."""
    is_hidden = name.startswith((".", "_"))
    remaining: Patterns = set()
    for pattern in filter(None, patterns):
        if pattern[0] == "**":
            remaining |= _match_segment({pattern[1:]}, name)
            if not is_hidden:
                remaining.add(pattern)
        elif fnmatchcase(name, pattern[0]) and (not is_hidden or pattern[0][0] == name[0]):
            remaining.add(pattern[1:])
    return remaining


def _resolve_link(fs: Any, info: Info) -> Info:
    if info["type"] != "link":
        return info
    if has_protocol(fs, "ftp"):
        return ftp.resolve_link(fs.ftp, info)
    target: Info = fs.info(info["name"])
    return target
