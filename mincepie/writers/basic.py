"""The writer base class, and the two formats of the 2013 mincepie."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, Self, TypeVar

from mincepie.core.batch import AnyBatch, Batch
from mincepie.core.errors import FatalJobError, format_error, wrap_user_errors
from mincepie.core.options import Options
from mincepie.core.splits import format_repr
from mincepie.filesystem import output_directory, output_file, urls
from mincepie.writers.executor import WriteExecutor, read_batches
from mincepie.writers.text_encoding import format_stable_repr

T = TypeVar("T")


class BasicWriter:
    """The base class of writers. Writes lines of `repr(key) : repr(value)`.

    Override `write`, or override `dump` or `format` so that workers can write part files.

    Attributes:
        options: The job's options, such as `output` and `values_only`. Set before `write`.
    """

    options = Options()
    _executor = WriteExecutor()
    _repr_separator = " : "

    def __init__(self) -> None:
        self.set_up()

    def set_up(self) -> None:
        """Initialize the writer. Called by the constructor, as in the 2013 mincepie."""

    def write(self, result: Mapping[Any, Any]) -> None:
        """Write the output. Called once, in the driver.

        Args:
            result: The job's Result.
        """
        if not output_file.is_directory_output(self.options.output):
            with self.open() as file:
                self.dump(result, file)
            return
        path, overwrite = urls.strip_file_scheme(self.options.output or ""), self.options.overwrite
        with output_directory.open_directory(path, overwrite=overwrite) as (staging_path, names):
            write_part = partial(_write_part, self.copy_for_workers(), staging_path)
            names += self._executor.map_parts(result, write_part)

    def open(self) -> AbstractContextManager[BinaryIO]:
        """Open --output or stdout in binary mode. A file is committed only on success."""
        options = self.options
        return output_file.open_output(
            options.output, scratch=options.scratch, overwrite=options.overwrite
        )

    def dump(self, pairs: Mapping[Any, Any], file: BinaryIO) -> None:
        """Write one complete file.

        Args:
            pairs: All pairs or, in a worker, those of one part file.
            file: The output, open in binary mode.
        """
        # A user's `format` may depend on state in the driver, such as a line count.
        if self._is_builtin():
            render = self.copy_for_workers()._render_batch
            file.writelines(self._executor.render_batches(pairs, render))
        else:
            file.writelines(map(self._render_batch, read_batches(pairs)))

    def _is_builtin(self) -> bool:
        """False for a user's subclass, which may override any method that takes Python objects."""
        return type(self).__module__.startswith(f"{__package__}.")

    def _render_columns(self, batch: Any) -> bytes | None:
        """The encoded result of `format` for a ColumnBatch, if the format has a columnar path."""
        return None

    def _render_batch(self, batch: AnyBatch) -> bytes:
        has_columns = self._is_builtin() and not isinstance(batch, Batch)
        if has_columns and (data := self._render_columns(batch)) is not None:
            return data
        keys, values, _ = batch.to_objects()
        with wrap_user_errors(type(self).__name__):
            return self._convert_batch(lambda *args: encode_text(self.format(*args)), keys, values)

    def _convert_batch(
        self, convert: Callable[[list[Any], list[Any]], T], keys: list[Any], values: list[Any]
    ) -> T:
        """Return `convert(keys, values)`. On failure, name the first key that reproduces it."""
        try:
            return convert(keys, values)
        except Exception as error:
            failure = error
        for key, value in zip(keys, values, strict=True):
            try:
                convert([key], [value])
            except Exception as error:
                if type(error) is type(failure):
                    context = f"{type(self).__name__} failed at key {format_repr(key)}"
                    raise FatalJobError(format_error(error, context)) from error
        raise failure

    def format(self, keys: list[Any], values: list[Any]) -> str:
        """Return the output lines for one batch of pairs.

        Args:
            keys: The batch's keys, in output order.
            values: The value of each key.
        """
        key_texts, value_texts = map(format_stable_repr, keys), map(format_stable_repr, values)
        return self.join_lines(key_texts, self._repr_separator, value_texts)

    def join_lines(self, keys: Iterable[Any], separator: str, values: Iterable[Any]) -> str:
        """Return one line per pair.

        Args:
            keys: The formatted keys. Ignored under --values_only.
            separator: The text between a key and its value.
            values: The formatted values.
        """
        if self.options.values_only:
            return "".join([f"{value}\n" for value in values])
        pairs = zip(keys, values, strict=True)
        return "".join([f"{key}{separator}{value}\n" for key, value in pairs])

    def copy_for_workers(self) -> Self:
        """Return a picklable copy, without the executor or a Dask client in `address`."""
        writer = copy.copy(self)
        writer.options = replace(self.options, address=None)
        writer._executor = WriteExecutor()
        return writer


class FileWriter(BasicWriter):
    """Lines of `repr(key):repr(value)`."""

    _repr_separator = ":"


def _write_part(writer: BasicWriter, directory: str, index: int, pairs: Mapping[Any, Any]) -> str:
    name = output_file.get_part_name(index, writer.options.output or "")
    with output_file.open_output(f"{directory}/{name}", scratch=writer.options.scratch) as file:
        writer.dump(pairs, file)
    return name


def encode_text(text: str) -> bytes:
    # surrogateescape restores the bytes of a file name that is not UTF-8.
    return text.encode("utf-8", "surrogateescape")
