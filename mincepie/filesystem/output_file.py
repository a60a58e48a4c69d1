"""Output files: writer selection by extension, validation and atomic writing."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import BinaryIO

from mincepie.core import stdio
from mincepie.core.errors import FatalJobError, UsageError
from mincepie.core.options import Options
from mincepie.core.redaction import redact_urls
from mincepie.filesystem import atomic_write, output_directory, urls
from mincepie.filesystem.input_file import open_compressed, split_extensions
from mincepie.filesystem.scratch_directory import ScratchDirectory

_WRITER_NAMES = {
    ".tsv": "TsvWriter",
    ".txt": "TsvWriter",
    ".csv": "CsvWriter",
    ".jsonl": "JsonLinesWriter",
    ".ndjson": "JsonLinesWriter",
    ".parquet": "ParquetWriter",
    ".pkl": "PickleWriter",
    ".pickle": "PickleWriter",
    ".png": "ChartWriter",
    ".svg": "ChartWriter",
}
# Tab-separated text under one of these names would mislead whatever opens it.
_UNSUPPORTED_EXTENSIONS = {".json", ".xls", ".xlsx", ".zip", ".lz4"}
_UNSUPPORTED_EXTENSIONS |= {".arrow", ".feather", ".npy", ".pdf", ".jpg"}
_MAX_SYMLINK_DEPTH = 40


def get_writer_name(path: str | None) -> str:
    extension = split_extensions(path or "")[0]
    if extension in _UNSUPPORTED_EXTENSIONS:
        choices = " ".join(_WRITER_NAMES)
        raise UsageError(f"no writer for {extension} files; use {choices}, or set --writer")
    return _WRITER_NAMES.get(extension, "TsvWriter")


def is_directory_output(path: str | None) -> bool:
    return bool(path and path.endswith("/"))


def is_stream(path: str | None) -> bool:
    """Whether `path` is stdout, a device or a pipe, which must never be replaced."""
    if path is None or path == "-":
        return True
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _find_descriptor(path) is not None


def _find_descriptor(path: str) -> int | None:
    """Return this process's descriptor that `path` refers to, such as 1 for /dev/stdout."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(directory) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(directory, os.readlink(path))
    return None


def resolve_path(output: str | None, directory: str) -> str | None:
    """`output` as an absolute path or a URL, given the working `directory`. None for stdout."""
    if output is None or output == "-":
        return None
    return output if urls.is_url(output) else os.path.join(directory, output)


def check_output(options: Options, *, write: bool = True) -> None:
    """Raise UsageError if `options.output` cannot be written. Called before the job starts."""
    path = urls.strip_file_scheme(options.output or "-")
    if urls.is_url(path):
        urls.check_writable(path)
    elif path != "-":
        _check_local_output(path)
    elif write and stdio.is_stdout_closed():
        raise UsageError("stdout is closed; name a file with --output")
    if is_directory_output(path):
        for flag in ("checkpoint", "scratch"):
            if (value := getattr(options, flag)) and is_within(value, path):
                raise UsageError(f"--{flag} must be outside the output, which will be replaced")
        output_directory.check_replaceable(path, overwrite=options.overwrite)


def is_within(path: str, directory: str) -> bool:
    path, directory = os.path.realpath(path), os.path.realpath(directory)
    return os.path.commonpath([path, directory]) == directory


def _check_local_output(path: str) -> None:
    if (descriptor := _find_descriptor(path)) is not None:
        if not stdio.is_writable(descriptor):
            raise UsageError(f"the output {path} is not open for writing")
        return
    if os.path.isdir(path) and not is_directory_output(path):
        raise UsageError(f"the output {path} is a directory; name a file, or append / for parts")
    directory = os.path.dirname(os.path.realpath(path))
    if not is_stream(path) and not os.path.isdir(directory):
        raise UsageError(f"the output directory {directory} does not exist")
    required_paths = [path] if is_stream(path) else [path, directory]
    if not all(os.access(name, os.W_OK) for name in filter(os.path.exists, required_paths)):
        raise UsageError(f"no permission to write the output {path}")


def get_part_name(index: int, output: str) -> str:
    """A part file has its directory's extensions, so that readers can detect its format."""
    extension, compression = split_extensions(output)
    return f"part-r-{index:05}{extension if extension in _WRITER_NAMES else ''}{compression}"


@contextmanager
def open_output(
    path: str | None, *, scratch: str | None = None, overwrite: bool = False
) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` on success. A `path` of None is stdout.

    The extension selects the compression. For a directory output, the file is the only part.
    """
    path = urls.strip_file_scheme(path or "-")
    if is_directory_output(path):
        with output_directory.open_directory(path, overwrite=overwrite) as (staging_path, names):
            names.append(get_part_name(0, path))
            with open_output(f"{staging_path}/{names[0]}", scratch=scratch) as file:
                yield file
        return
    try:
        with _open_uncompressed(path, scratch) as file:
            compression = split_extensions(path)[1]
            stream = open_compressed(file, compression, "wb") if compression else nullcontext(file)
            with stream as output:
                yield output
    except BrokenPipeError:
        raise
    except OSError as error:
        label = "to stdout" if path == "-" else redact_urls(path)
        raise FatalJobError(f"cannot write {label}: {error.strerror or error}") from error


def _open_uncompressed(path: str, scratch: str | None) -> AbstractContextManager[BinaryIO]:
    if path == "-":
        return stdio.open_stdout()
    if urls.is_url(path):
        return _open_upload(path, scratch)
    if (descriptor := _find_descriptor(path)) is not None:
        # Opening the path would give a second file offset, which the shell's would not follow.
        return stdio.open_descriptor(descriptor)
    return open(path, "ab") if is_stream(path) else atomic_write.replace_file(path)


@contextmanager
def _open_upload(url: str, scratch_parent: str | None) -> Iterator[BinaryIO]:
    """Write a local file and then upload it, since few protocols can undo a partial upload."""
    scratch = ScratchDirectory(scratch_parent)
    try:
        with open(os.path.join(scratch.path, "output"), "xb") as file:
            yield file
        urls.upload_file(file.name, url)
    finally:
        scratch.remove()
