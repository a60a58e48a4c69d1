"""The reader base class, and the two readers that do not read file contents."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from mincepie.core.errors import UsageError
from mincepie.core.options import Options
from mincepie.core.splits import ListSplit, Record, Split, split_sequence
from mincepie.readers.input_resolver import InputResolver

if TYPE_CHECKING:
    from mincepie.filesystem.snapshots import Snapshot

_FILES_PER_SPLIT = 1024


class BasicReader:
    """The base class of readers. Yields one record per file: its 0-based index and its name.

    Override `read`, which runs once in the driver, or `split`, so that workers do the reading.

    Attributes:
        options: The job's options, such as `encoding`.
        inputs: `inputs.files(input)` lists the input files, and
            `inputs.map_splits(function, splits)` calls a function on each split in the workers.
    """

    options = Options()
    inputs = InputResolver(options, None, lambda function, splits: list(map(function, splits)))

    def __init__(self) -> None:
        self.set_up()

    def set_up(self) -> None:
        """Initialize the reader. Called by the constructor, as in the 2013 mincepie."""

    def read(self, input: Any) -> Any:
        """Return a dict, or an iterable of `(key, value)` records.

        Args:
            input: The job's input, unexpanded: a str, or a list of them if there are several.
        """
        return chain.from_iterable(split.read(0) for split in self.split(input))

    def split(self, input: Any) -> Iterable[Split]:
        """Return the splits of the input, in order.

        Args:
            input: The job's input, as for `read`.
        """
        files = self.inputs.files(input)
        keys, size = range(len(files)), _FILES_PER_SPLIT
        names = [file.openable_path for file in files]
        columns: Any = keys, names, [file.snapshot for file in files]
        return [_FileNameSplit(*(items[i : i + size] for items in columns)) for i in keys[::size]]


@dataclass
class _FileNameSplit(ListSplit):
    """The mapper opens these files itself, so each is checked before and after its call."""

    snapshots: Sequence["Snapshot | None"]

    def read(self, start: int) -> Iterator[Record]:
        for record, snapshot in zip(super().read(start), self.snapshots[start:], strict=True):
            if snapshot:
                snapshot.check_path()
            yield record

    def check_records(self, start: int, stop: int) -> None:
        for snapshot in filter(None, self.snapshots[start:stop]):
            snapshot.check_path(same_inode_only=True)

    def locate(self, record: int, row: int | None = None) -> str:
        return ListSplit(self.keys, self.values).locate(record, row)


class IterateReader(BasicReader):
    """For --input=N, the records (0, 0) to (N-1, N-1)."""

    def split(self, input: Any) -> Iterable[Split]:
        """Return the splits of `range(input)`.

        Args:
            input: The record count, as a decimal string.
        """
        if not str(input).isdecimal():
            raise UsageError(f"IterateReader needs --input=N, a number of records, not {input!r}")
        return split_sequence(range(int(input)), 1 << 60)
