"""Locating a run of bad records reads the file a constant number of times."""

import pickle

import pytest

from mincepie.mapreducer import JsonLinesReader
from mincepie.readers import text_file
from tests.file_helpers import save_file

RECORD_COUNT = 300
DATA = b"invalid\n\n" * RECORD_COUNT
EXPECTED_LINES = [2 * index + 1 for index in range(RECORD_COUNT)]


@pytest.fixture
def read_sizes(monkeypatch):
    """The size of each chunk that has been read, with 64-byte chunks."""
    sizes, read_lines = [], text_file.TextFile.read_lines

    def record_read(self, stream, size):
        data = read_lines(self, stream, size)
        sizes.append(len(data))
        return data

    monkeypatch.setattr(text_file, "CHUNK_BYTES", 64)
    monkeypatch.setattr(text_file.TextFile, "read_lines", record_read)
    return sizes


def get_line(split, record):
    return int(split.locate(record).rpartition(" ")[2])


def test_lookups_in_one_split_are_linear(read_sizes):
    split = JsonLinesReader().split(save_file("in.jsonl", DATA))[0]
    split.stop = None
    read_sizes.clear()
    assert [get_line(split, record) for record in range(RECORD_COUNT)] == EXPECTED_LINES
    assert sum(read_sizes) == len(DATA)
    assert get_line(split, 0) == 1
    assert get_line(pickle.loads(pickle.dumps(split)), 1) == 3


def test_lookups_across_tasks_and_splits_are_linear(read_sizes):
    splits = JsonLinesReader().split(save_file("in.jsonl", DATA))
    tasks = [(split, record) for split in splits for record, _ in enumerate(split.read(0))]
    read_sizes.clear()
    cache, lines = {}, []
    for split, record in tasks:
        task_split = pickle.loads(pickle.dumps(split))
        task_split.bind_cache(cache)
        lines.append(get_line(task_split, record))
    assert lines == EXPECTED_LINES
    assert sum(read_sizes) <= 2 * len(DATA)
