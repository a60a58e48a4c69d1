"""Pickle files. Loading one can run any code, so read only those that you trust."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

from mincepie.core.splits import Record, Split
from mincepie.filesystem.input_file import InputFile
from mincepie.readers.basic import BasicReader


class PickleReader(BasicReader):
    """The pairs of a pickled dict. A list's items, or any other object, get "file:index" keys."""

    def split(self, input: Any) -> Iterable[Split]:
        return [_PickleSplit(file) for file in self.inputs.files(input)]


@dataclass
class _PickleSplit(Split):
    file: InputFile

    def __post_init__(self) -> None:
        self.size = max(1, self.file.size)

    def read(self, start: int) -> Iterator[Record]:
        return islice(chain.from_iterable(self._load_objects()), start, None)

    def _load_objects(self) -> Iterator[Iterable[Record]]:
        keys = (f"{self.file.name}:{index}" for index in count())
        with self.file.open() as stream:
            while stream.peek(1):  # `dump` may have been called more than once
                with self.file.wrap_read_errors():
                    loaded = pickle.load(stream)
                if isinstance(loaded, Mapping):
                    yield loaded.items()
                else:
                    items = loaded if isinstance(loaded, list) else [loaded]
                    yield zip(islice(keys, len(items)), items, strict=True)

    def locate(self, record: int, row: int | None = None) -> str:
        # Not by its key, which would mean loading the file again for each bad record.
        return f"{self.file.name}, record {record + 1}"
