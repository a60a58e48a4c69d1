"""A ZIP archive of the user's modules, for hosts that share no file system with the driver.

The archive is the last section of a job bundle; zipimport ignores the bytes that precede it.
"""

import io
import os
import sys
import zipfile
import zipimport
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from mincepie.checkpoint import fingerprint
from mincepie.storage import frame_io


def append_archive(bundle_path: str) -> None:
    """Append the imported source files that belong to no installed package to a job bundle."""
    user_paths, paths = fingerprint.hash_user_sources(), {}
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(path, str) and os.path.realpath(path) in user_paths and name != "__main__":
            suffix = "/__init__.py" if os.path.basename(path) == "__init__.py" else ".py"
            paths[name.replace(".", "/") + suffix] = path
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for directory in sorted(set(map(os.path.dirname, paths)) - {""}):
            archive.mkdir(directory)  # a namespace package needs a directory entry
        for member_name, path in paths.items():
            if os.path.isfile(path):
                archive.write(path, member_name)
    with (
        frame_io.wrap_write_errors(os.path.dirname(bundle_path)),
        open(bundle_path, "ab") as bundle,
    ):
        bundle.write(buffer.getvalue())


def install_finder(bundle_path: str) -> None:
    """Import from the bundle each module that is missing or different on this host."""
    sys.path.append(bundle_path)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _ArchiveFinder(bundle_path))


class _ArchiveFinder:
    """Prefers an identical module on this host, which has its data files beside it."""

    def __init__(self, archive_path: str) -> None:
        self._archive_path = archive_path
        with zipfile.ZipFile(archive_path) as archive:
            self._sources = {name: archive.read(name) for name in archive.namelist()}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        source = self._sources.get(f"{stem}/__init__.py", self._sources.get(f"{stem}.py"))
        if source is None:
            return None
        local_spec = PathFinder.find_spec(name, path)
        with suppress(OSError):
            if local_spec and local_spec.origin and Path(local_spec.origin).read_bytes() == source:
                return local_spec
        directory = os.path.join(self._archive_path, os.path.dirname(stem))
        return zipimport.zipimporter(directory).find_spec(name)
