"""Resolves a job's input arguments to files, and those to splits."""

import io
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from mincepie.checkpoint import fingerprint, store
from mincepie.core import stdio
from mincepie.core.base import get_mro_depth
from mincepie.core.errors import UsageError, wrap_user_errors
from mincepie.core.options import Options
from mincepie.core.redaction import redact_urls
from mincepie.core.splits import Split
from mincepie.engine.slices import spool_records
from mincepie.filesystem import snapshots, urls
from mincepie.filesystem.input_file import InputFile
from mincepie.storage.block_store import BlockStore
from mincepie.storage.frame_io import build_write_error

MapSplits = Callable[[Callable[[Any], Any], Sequence[Split]], list[Any]]
#: Takes a pipe's name and a function that copies it into a directory. Returns the copy.
PipeCopier = Callable[[str, Callable[[str], InputFile]], InputFile]


class InputResolver:
    """Lists one job's input files, and records them for the checkpoint."""

    def __init__(
        self,
        options: Options,
        scratch: str | None,
        map_splits: MapSplits,
        copier: PipeCopier | None = None,
        outputs: Sequence[str] = (),
        store: BlockStore | None = None,
    ) -> None:
        """`outputs` are the output paths of the step and of its enclosing jobs."""
        self._outputs, self._store = outputs, store or BlockStore()
        self._options, self._scratch, self._copier = options, scratch, copier
        self.map_splits = map_splits
        self._files: list[InputFile] = []
        self._is_spooled = False

    @property
    def size(self) -> int:
        return sum(file.size for file in self._files)

    def split_input(self, input: Any, reader: Any) -> list[Split]:
        names = _to_names(input)
        argument = names[0] if len(names) == 1 else names
        reader.inputs = self
        with wrap_user_errors(type(reader).__name__):
            if get_mro_depth(reader, "split") <= get_mro_depth(reader, "read"):
                return list(reader.split(argument))
            self._files += filter(self._is_input, find_local_files(names))
            check_not_overwritten(self._outputs, self._files)
            assert self._scratch
            self._is_spooled = True
            records = reader.read(argument)
            pairs = records.items() if isinstance(records, Mapping) else records
            splits = spool_records(pairs, self._scratch, self._store)
            for file in self._files:  # `read` has opened them itself
                if file.snapshot:
                    file.snapshot.check_path(same_inode_only=True)
            return splits

    def files(self, input: Any) -> list[InputFile]:
        """List the input files: in argument order, and sorted within each argument.

        Args:
            input: A path, directory, glob or URL, or a list of them.
        """
        names = map(urls.strip_file_scheme, _to_names(input))
        files = [
            file for name in names for file in self._resolve_name(name) if self._is_input(file)
        ]
        check_not_overwritten(self._outputs, files)
        self._files += files
        return files

    def _is_input(self, file: InputFile) -> bool:
        """Exclude checkpoint files, which may be inside an input directory."""
        directory = self._options.checkpoint
        return not directory or file.is_remote or not store.is_checkpoint_file(directory, file.path)

    def _resolve_name(self, name: str) -> list[InputFile]:
        if not urls.is_url(name):
            return [self._resolve_local(path, name) for path in expand_path(name)]
        if not (remote_files := urls.list_files(name)):
            raise UsageError(f"no input matches {redact_urls(name)!r}")
        return [InputFile(*fields) for fields in remote_files]

    def _resolve_local(self, path: str, name: str) -> InputFile:
        """Resolve `path`, one of the paths that the input `name` expands to."""
        if not _is_stream(path):
            return _stat_file(path)
        if path not in (name, os.path.expanduser(name)):  # a pipe may never get a writer
            raise UsageError(
                f"{path}, found in the input {name}, is a pipe, socket or device; "
                "name it as an input of its own to read it, or use a glob that omits it"
            )
        return self._spool_pipe(path)

    def _spool_pipe(self, name: str) -> InputFile:
        """A pipe can be read only once and by one process, so workers get a copy."""
        label = "stdin" if name == "-" else name
        if name in ("-", "/dev/stdin", "/dev/fd/0") and stdio.is_stdin_closed():
            raise UsageError("stdin is closed; name a file as the input")
        if self._options.checkpoint or not self._scratch:
            raise UsageError(f"{label} cannot be read again, as --checkpoint needs; save it first")
        copy_into = partial(_copy_pipe, name, label)
        return self._copier(name, copy_into) if self._copier else copy_into(self._scratch)

    def collect_facts(self, splits: list[Split], written: Collection[str]) -> dict[str, str]:
        """Return the facts by which a checkpoint detects changed input.

        A resumed job rewrites the `written` outputs of earlier steps, so those are hashed.
        """
        facts, paths = {}, list(map(urls.strip_file_scheme, written))
        for file in self._files:
            is_rewritten = any(_would_replace(path, file) for path in paths)
            version = f"{file.size} bytes, version {file.version}"
            facts[f"the input {file.name}"] = _hash_contents(file) if is_rewritten else version
        # Without URL credentials, which may be renewed between runs.
        locations = [(file.name, redact_urls(file.path)) for file in self._files]
        facts["the list of inputs"] = fingerprint.hash_object(locations)
        facts["the number of records"] = fingerprint.hash_object([split.count for split in splits])
        if self._is_spooled:
            digests = [fingerprint.hash_stream(split.read(0)) for split in splits]
            facts["the input's records"] = fingerprint.hash_object(digests)
        return facts


def find_local_files(input: Any) -> Iterator[InputFile]:
    """Yield the local files in `input`, which for a user's reader or job may be any object."""
    for name in input if isinstance(input, list | tuple) else [input]:
        if isinstance(name, str | os.PathLike) and not urls.is_url(path := os.fspath(name)):
            with suppress(UsageError):
                yield from map(_stat_file, filter(os.path.isfile, expand_path(path)))


def check_not_overwritten(outputs: Iterable[str], files: Iterable[InputFile]) -> None:
    paths = map(urls.strip_file_scheme, outputs)
    existing = [path for path in paths if urls.is_url(path) or os.path.exists(path)]
    for file in files if existing else ():
        if any(_would_replace(output, file) for output in existing):
            raise UsageError(f"the output would replace the input {file.name}")


def _would_replace(output: str, file: InputFile) -> bool:
    """Whether `output` is `file` or its directory."""
    if file.is_remote or urls.is_url(output):
        return f"{file.name}/".startswith(f"{redact_urls(output).rstrip('/')}/")
    with suppress(OSError):
        path = os.path.dirname(os.path.realpath(file.path)) if os.path.isdir(output) else file.path
        return os.path.samefile(output, path)
    return False


def _hash_contents(file: InputFile) -> str:
    with file.open() as stream:
        return fingerprint.hash_stream(iter(partial(stream.read, 1 << 20), b""))


def _copy_pipe(name: str, label: str, directory: str) -> InputFile:
    path = os.path.join(directory, f"input-{os.urandom(4).hex()}")
    try:
        source = open(0 if name == "-" else name, "rb", closefd=name != "-")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read the input {label}: {error.strerror}") from error
    with source:
        try:
            with open(path, "xb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
        except OSError as error:
            raise build_write_error(directory, error) from error
    return InputFile(label, path, os.path.getsize(path), os.path.basename(path))


def _to_names(input: Any) -> list[str]:
    names = input if isinstance(input, list | tuple) else [input]
    return [str(name) if isinstance(name, int) else os.fspath(name) for name in names]


def _is_stream(name: str) -> bool:
    return name in ("-", "/dev/stdin") or name.startswith("/dev/fd/") or not os.path.isfile(name)


def _stat_file(name: str) -> InputFile:
    path = os.path.abspath(name)
    try:
        with io.FileIO(name) as file:
            status = os.fstat(file.fileno())
            snapshot = snapshots.take_snapshot(name, path, file.fileno(), status)
    except OSError as error:
        raise UsageError(f"cannot read the input {name}: {error.strerror}") from error
    return InputFile(name, path, status.st_size, str(status.st_mtime_ns), snapshot)


def expand_path(name: str) -> list[str]:
    """Expand a local path, directory or glob to a sorted list of files."""
    from mincepie.filesystem.globs import find_paths

    return [name] if name == "-" else find_paths(name)
