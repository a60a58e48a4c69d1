"""Every reader gives the bytes of a local file as it was listed, or an error that names it."""

import gzip
import io
import os
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mincepie
from mincepie import mapreducer
from mincepie.compat.streaming.raw_reader import FileBlockReader, RawReader
from mincepie.core.splits import regroup_into_batches
from tests.file_helpers import get_error_message, read_pairs, save_file
from tests.filesystem.changes import (
    DESTRUCTIVE_CHANGES,
    append,
    overwrite,
    rename_over,
    save_old_file,
)

SMALL_SIZE, LARGE_SIZE = 100, 1 << 20


class WholeFile(mapreducer.Split):
    def __init__(self, file):
        self.file = file

    def read(self, start):
        with self.file.open() as stream:
            return iter([(0, stream.read())][start:])


class WholeFileReader(mapreducer.BasicReader):
    def split(self, input):
        return [WholeFile(file) for file in self.inputs.files(input)]


def encode_lines(digit):
    return b"%d\n" % digit * 3 + b"%d" % digit  # the last line is half written


def encode_parquet(digit):
    pq.write_table(pa.table({"n": [digit]}), buffer := io.BytesIO())
    return buffer.getvalue()


FORMATS = {
    "lines": (mapreducer.FileReader, "f", encode_lines),
    "blocks": (mapreducer.TextBlockReader, "f", encode_lines),
    "tsv": (mapreducer.TsvReader, "f", encode_lines),
    "json": (mapreducer.JsonLinesReader, "f", encode_lines),
    "csv": (mapreducer.CsvReader, "f", encode_lines),
    "gzip": (mapreducer.FileReader, "f.gz", lambda digit: gzip.compress(encode_lines(digit))),
    "pickle": (mapreducer.PickleReader, "f", lambda digit: pickle.dumps([digit])),
    "parquet": (mapreducer.ParquetReader, "f", encode_parquet),
    "commands and MRJobs": (RawReader, "f", encode_lines),
    "custom split": (WholeFileReader, "f", encode_lines),
}


def read_splits(splits):
    return [record for split in splits for record in split.read(0)]


def list_file(size):
    (split,) = WholeFileReader().split(save_old_file("f", b"a" * size))
    return split


@pytest.mark.parametrize("change", DESTRUCTIVE_CHANGES)
@pytest.mark.parametrize("format", FORMATS)
def test_change_after_listing_is_error(format, change):
    reader, name, encode = FORMATS[format]
    splits = reader().split(save_old_file(name, encode(1)))
    DESTRUCTIVE_CHANGES[change](name, encode(2))
    assert get_error_message(read_splits, splits).startswith(f"cannot read {name}: ")


@pytest.mark.parametrize("format", FORMATS)
def test_append_after_listing_changes_nothing(format):
    reader, name, encode = FORMATS[format]
    splits = reader().split(save_old_file(name, encode(1)))
    expected = read_splits(splits)
    append(name, encode(2)[:-1])
    assert expected and read_splits(splits) == expected


@pytest.mark.parametrize("change", DESTRUCTIVE_CHANGES)
def test_change_to_open_file_gives_old_bytes_or_error(change):
    with list_file(LARGE_SIZE).file.open() as stream:
        head = stream.read(10)
        DESTRUCTIVE_CHANGES[change]("f", b"b" * LARGE_SIZE)
        if change in ("same size", "longer", "shorter", "truncated"):
            assert get_error_message(stream.read).startswith("cannot read f: it has ")
        else:
            assert head + stream.read() == b"a" * LARGE_SIZE


@pytest.mark.parametrize(("change", "suffix"), [(overwrite, b""), (rename_over, b"more")])
def test_one_changed_byte_between_samples_is_error(change, suffix):
    split = list_file(LARGE_SIZE)
    change("f", b"a" * 10_000 + b"b" + b"a" * (LARGE_SIZE - 10_001) + suffix)
    assert "cannot read f: it has been modified" in get_error_message(split.read, 0)


@pytest.mark.parametrize(
    ("size", "change"),
    [
        (SMALL_SIZE, lambda: os.utime("f")),
        (SMALL_SIZE, lambda: rename_over("f", b"a" * SMALL_SIZE)),
        (LARGE_SIZE, lambda: os.chmod("f", 0o400)),
        (LARGE_SIZE, lambda: os.link("f", "link")),
    ],
)
def test_metadata_change_is_accepted(size, change):
    split = list_file(size)
    change()
    assert read_splits([split]) == [(0, b"a" * size)]


def test_other_host_may_have_other_inode_numbers_or_its_own_copy(monkeypatch):
    save_file("copy", b"a" * LARGE_SIZE)
    os.symlink(save_old_file("original", b"a" * LARGE_SIZE), "f")
    splits = WholeFileReader().split("f")
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["", "other", "", "", ""]))
    os.remove("f")
    os.symlink("copy", "f")
    assert read_splits(splits) == [(0, b"a" * LARGE_SIZE)]
    append("f", b"more")
    assert read_splits(splits) == [(0, b"a" * LARGE_SIZE)]
    overwrite("f", b"b")
    assert "cannot read f: it has been modified" in get_error_message(read_splits, splits)


def test_file_replaced_by_fifo_is_error():
    split = list_file(SMALL_SIZE)
    os.remove("f")
    os.mkfifo("f")
    assert get_error_message(split.read, 0).startswith("cannot read f: ")


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="needs procfs")
def test_file_whose_size_is_not_its_length_is_read_whole():
    assert list(read_pairs("TextBlockReader", "/proc/version").values()) == [
        Path("/proc/version").read_text()
    ]


def test_basic_reader_checks_file_before_its_call():
    def replace_second_file(index, name):
        yield name, Path(name).read_text()
        rename_over("b", b"new")

    names = [save_old_file(name, b"old") for name in "ab"]
    message = get_error_message(read_pairs, "BasicReader", names, replace_second_file)
    assert "cannot read b: it has been modified" in message


@pytest.mark.parametrize("change", ["deleted", "renamed over"])
def test_mapper_may_delete_or_replace_its_own_file(change):
    def consume_file(index, name):
        yield name, Path(name).read_text()
        DESTRUCTIVE_CHANGES[change](name, b"new")

    names = [save_old_file(name, b"old") for name in "ab"]
    assert dict(read_pairs("BasicReader", names, consume_file)) == {"a": "old", "b": "old"}


def test_check_records_covers_only_files_of_those_records():
    names = [save_old_file(name, b"old") for name in "abc"]
    (single,) = mapreducer.BasicReader().split(names)
    (pairs,) = regroup_into_batches([single], [3], 2)
    raw = FileBlockReader().split(names)[2]
    overwrite("c", b"new")
    single.check_records(0, 2)
    pairs.check_records(0, 1)
    for split, start in (single, 2), (pairs, 1), (raw, 0):
        assert "cannot read c" in get_error_message(split.check_records, start, start + 1)


def test_rewrite_during_custom_read_is_error():
    class LineReader(mapreducer.BasicReader):
        def read(self, input):
            with open(input, "rb", buffering=0) as file:
                yield 0, file.readline()
                overwrite(input, b"new\nnew\n")
                yield 1, file.readline()

    with pytest.raises(mincepie.JobError, match="cannot read f: it has been modified"):
        read_pairs(LineReader, save_old_file("f", b"old\nold\n"))
