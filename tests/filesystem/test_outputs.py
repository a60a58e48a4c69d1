"""Output files and directories are written atomically, and never replace unrelated files."""

import bz2
import errno
import gzip
import lzma
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mincepie
from mincepie import mapreducer
from mincepie.filesystem import atomic_write
from tests.file_helpers import get_error_message, read_pairs, save_file, write_pairs, write_to_text
from tests.support import launch

DECOMPRESS = {
    "gz": gzip.decompress,
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "zst": lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("mincepie.driver.writing._PAIRS_PER_PART", 2)


@pytest.mark.parametrize("extension", DECOMPRESS)
def test_extensions_select_format_and_compression(extension):
    data = write_pairs({"a": 1}, f"OUT.CSV.{extension}").read_bytes()
    assert DECOMPRESS[extension](data) == b"key,value\na,1\n"


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("none/out.tsv", "does not exist"),
        ("none/out/", "does not exist"),
        ("out.xlsx", "no writer"),
        ("in/a", "would replace the input"),
        ("in/a/", "is a file"),
        ("in", "is a directory"),
        ("in/", "not a part file"),
        ("./", "use a subdirectory"),
    ],
)
def test_invalid_output_is_rejected_before_job_starts(output, cause):
    save_file("in/a", "x")
    message = get_error_message(
        read_pairs, "FileReader", "in", lambda *_: [(save_file("called", ""), 1)], output=output
    )
    assert cause in message and not os.path.exists("called")


@pytest.mark.parametrize("output", ["out.tsv", "out.csv.gz", "out/"])
def test_failed_write_leaves_only_previous_output(output, small_parts):
    def read_all_files():
        return {path: path.is_dir() or path.read_bytes() for path in Path().rglob("*")}

    write_pairs({"a": 1}, output)
    before = read_all_files()
    get_error_message(write_pairs, {"a": 1, "b": 2, "c": object()}, output, overwrite=True)
    assert read_all_files() == before


def test_staging_files_without_host_name_are_removed_once_expired():
    save_file(".out.mincepie-0123abcd/new/part-r-00000", "")
    save_file(".out.tsv.mincepie-0123abcd", "")
    for path in Path().rglob("*"):
        os.utime(path, (0, 0))
    save_file(".out.mincepie-4567abcd/new/part-r-00000", "")
    os.utime(".out.mincepie-4567abcd", (0, 0))  # its part file is recent
    write_pairs({}, "out/")
    write_pairs({}, "out.tsv")
    assert sorted(os.listdir()) == [".out.mincepie-4567abcd", "out", "out.tsv"]
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-r-00000"]


def test_staged_part_of_lost_worker_is_not_published():
    with atomic_write.replace_directory("out") as directory:
        save_file(f"{directory}/.part-r-00000.mincepie-0123abcd-0123456789ab/new", "partial")
        save_file(f"{directory}/part-r-00000", "complete")
    assert os.listdir("out") == ["part-r-00000"]


def test_failed_second_rename_restores_earlier_directory(monkeypatch):
    def rename(source, destination):
        if source.endswith("/new") and destination.endswith("/out"):
            raise OSError(errno.EIO, "Input/output error")
        os.replace(source, destination)

    write_pairs({"a": 1}, "out/")
    monkeypatch.setattr(os, "rename", rename)
    assert "Input/output error" in get_error_message(write_pairs, {"b": 2}, "out/", overwrite=True)
    assert os.listdir() == ["out"] and Path("out/part-r-00000").read_text() == "a\t1\n"


class WorkerOnlyWriter(mapreducer.TsvWriter):
    def __init__(self):
        self.driver = os.getpid()

    def format(self, keys, values):
        assert os.getpid() != self.driver
        return super().format(keys, values)


def test_workers_write_parts_in_output_order():
    items = mincepie.Items(range(600_000))
    mincepie.run(
        "IdentityMapper", None, items, output="out/", writer=WorkerOnlyWriter, num_clients=2
    )
    success, *parts = sorted(Path("out").iterdir())
    assert [part.name for part in parts] == ["part-r-00000", "part-r-00001", "part-r-00002"]
    assert (success.name, success.read_text()) == ("_SUCCESS", "")
    assert "".join(map(Path.read_text, parts)) == "".join(
        f"{index}\t{index}\n" for index in range(600_000)
    )


def test_matching_reader_reads_directory_of_parts(small_parts):
    pairs = {"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 0.5, "m": "x"}}
    for name in "out.tsv.gz/", "out.pkl/", "out.jsonl/", "out.csv/", "out.parquet/":
        write_pairs(pairs, name)
        assert sorted(os.listdir(name))[1:] == [f"part-r-0000{index}{name[3:-1]}" for index in "01"]
    assert list(read_pairs("TsvReader", "out.tsv.gz")) == list(pairs)
    assert dict(read_pairs("PickleReader", "out.pkl")) == pairs
    assert {
        record["key"]: record["value"]
        for record in read_pairs("JsonLinesReader", "out.jsonl").values()
    } == pairs
    assert [row["m"] for row in read_pairs("CsvReader", "out.csv").values()] == ["", "", "x"]
    table = pa.Table.from_batches(read_pairs("ParquetReader", "out.parquet").values())
    assert table["n"].to_pylist() == [1, 2, 0.5] and table == pq.read_table("out.parquet")


def test_overwrite_replaces_only_previous_output(small_parts):
    os.mkdir("out")
    write_pairs(dict.fromkeys("abc", 1), "out/")
    assert "--overwrite" in get_error_message(write_pairs, {"z": 2}, "out/")
    assert "would replace the input" in get_error_message(
        read_pairs, "TsvReader", "out", output="out/", overwrite=True
    )
    write_pairs({"z": 2}, "out/", overwrite=True)
    assert dict(read_pairs("TsvReader", "out")) == {"z": "2"}
    for name in "out/part-r-00001/x", "out/.notes":
        save_file(name, "mine")
        assert "not a part file" in get_error_message(write_pairs, {}, "out/", overwrite=True)
        assert Path(name).read_text() == "mine"


def test_file_added_to_output_directory_during_job_is_kept():
    save_file("in", "x")
    message = get_error_message(
        read_pairs, "FileReader", "in", lambda *_: [(save_file("out/mine", ""), 1)], output="out/"
    )
    assert "not a part file" in message and os.listdir("out") == ["mine"]


def test_writer_overriding_write_produces_one_part():
    class Writer(mapreducer.BasicWriter):
        def write(self, result):
            with self.open() as file:
                file.write(b"%d pairs" % len(result))

    write_pairs({"a": 1}, "out/", writer=Writer)
    assert Path("out/part-r-00000").read_text() == "1 pairs" and Path("out/_SUCCESS").exists()


def test_symlink_and_file_mode_are_preserved():
    os.symlink(save_file("real", ""), "link")
    os.chmod("real", 0o600)
    assert write_to_text({"a": 1}, "link") == "a\t1\n"
    assert os.path.islink("link") and os.stat("real").st_mode & 0o777 == 0o600


def test_job_filters_stdin_to_stdout():
    flags = "--mapper=IdentityMapper", "--reader=CsvReader", "--writer=CsvWriter", "--values_only"
    completed = launch(*flags, input="Title\na;b\n1;2\na;b\n")
    assert completed.stdout == "a,b\n1,2\n"
    assert (
        "CSV titles dropped: 1" in completed.stderr
        and "repeated CSV headers dropped: 1" in completed.stderr
    )


@pytest.mark.parametrize("flag", ["checkpoint", "scratch"])
@pytest.mark.parametrize("directory", ["out", "out/inner"])
def test_work_directory_inside_output_is_rejected(flag, directory):
    assert f"--{flag} must be outside" in get_error_message(
        write_pairs, {"a": 1}, "out/", **{flag: directory}
    )
    assert not os.path.exists("out")
