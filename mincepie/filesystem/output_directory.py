"""An output directory: part files, then _SUCCESS. It replaces only a previous output."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse

from mincepie.core.errors import FatalJobError, UsageError
from mincepie.core.redaction import redact_urls
from mincepie.filesystem import atomic_write, cleanup, urls

_SUCCESS = "_SUCCESS"
_OUTPUT_NAME = re.compile(r"part-r-\d{5}(\.\w+){0,2}|_SUCCESS")
_STAGING_NAME = re.compile(r"_draft-[0-9a-f]{8}/")  # remote directories cannot be renamed


def check_replaceable(path: str, *, overwrite: bool) -> None:
    label = redact_urls(path)
    if not urls.is_url(path):
        target = os.path.realpath(path)
        if os.path.lexists(target) and not os.path.isdir(target):
            raise UsageError(f"the output {label} is a file; remove the trailing /")
        if os.path.ismount(target) or target == os.getcwd():
            raise UsageError(f"the output {label} cannot be replaced; use a subdirectory")
    with urls.wrap_errors(UsageError, f"cannot read the output {path}"):
        names = [name for name in _list_names(path) if not _STAGING_NAME.fullmatch(name)]
    if name := min(filterfalse(_OUTPUT_NAME.fullmatch, names), default=None):
        raise UsageError(f"the output {label} contains {name}, not a part file; use another path")
    if names and not overwrite:
        raise UsageError(f"the output {label} has previous results; --overwrite replaces them")


def _list_names(path: str) -> list[str]:
    """Return the names in the directory `path`. Those of subdirectories end in a slash."""
    with suppress(FileNotFoundError):
        if not urls.is_url(path):
            return [entry.name + ("/" if entry.is_dir() else "") for entry in os.scandir(path)]
        from mincepie.filesystem.remote.listing import list_directory

        fs, directory = urls.open_filesystem(path)
        return [
            os.path.basename(entry["name"].rstrip("/")) + ("" if entry["type"] == "file" else "/")
            for entry in list_directory(fs, directory)
            if entry["name"].strip("/") != directory.strip("/") or entry["size"]
        ]
    return []


@contextmanager
def open_directory(path: str, *, overwrite: bool) -> Iterator[tuple[str, list[str]]]:
    """Yield a staging directory and a list for its file names. Publish those files on success."""
    names: list[str] = []
    open_staging = _open_remote_staging if urls.is_url(path) else _open_local_staging
    with open_staging(path, names) as staging_path:
        yield staging_path, names
        check_replaceable(path, overwrite=overwrite)  # again: a job can take hours


@contextmanager
def _open_local_staging(path: str, names: list[str]) -> Iterator[str]:
    try:
        with atomic_write.replace_directory(path) as staging_path:
            yield staging_path
            if missing := set(names) - set(os.listdir(staging_path)):
                raise FatalJobError(f"{min(missing)} is not in {path}; all workers must share it")
            open(os.path.join(staging_path, _SUCCESS), "xb").close()
    except OSError as error:
        raise FatalJobError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _open_remote_staging(url: str, names: list[str]) -> Iterator[str]:
    """_SUCCESS marks a complete output, so it is removed first and written last."""
    staging_name = f"_draft-{os.urandom(4).hex()}"
    cleanup_key = cleanup.register_path(_remove_remote_staging, f"{url}{staging_name}")
    try:
        yield f"{url}{staging_name}"
        with urls.wrap_errors(FatalJobError, f"cannot write {url}"):
            # Connect only now: a server may close a connection that is idle during the job.
            fs, directory = urls.open_filesystem(url)
            directory = directory.rstrip("/")
            old_names = [name for name in _list_names(url) if name != f"{staging_name}/"]
            for name in sorted(old_names, key=lambda name: name != _SUCCESS):
                fs.rm(f"{directory}/{name}", recursive=name.endswith("/"))
            for name in names:
                fs.mv(f"{directory}/{staging_name}/{name}", f"{directory}/{name}")
            fs.pipe_file(f"{directory}/{_SUCCESS}", b"")
    finally:
        try:
            _remove_remote_staging(f"{url}{staging_name}")
        finally:
            cleanup.unregister_path(cleanup_key)


def _remove_remote_staging(url: str) -> None:
    # Readers ignore a leftover staging directory, and the next run removes it.
    with suppress(Exception):
        fs, path = urls.open_filesystem(url)
        fs.rm(path, recursive=True)
