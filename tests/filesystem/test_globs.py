"""Expansion of directories and globs to local paths."""

import glob
import os
import socket
import threading
from pathlib import Path

import pytest

from tests.file_helpers import get_error_message, read_pairs, save_file, write_pairs
from tests.support import launch


def find_names(input):
    return list(read_pairs("BasicReader", input).values())


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("out/*", ["out/a", "out/d/b"]),
        ("out/**", ["out/a", "out/d/b"]),
        ("out/*/*", ["out/d/b"]),
        ("out/**/?", ["out/a", "out/d/b"]),
        ("out/[!x]*", ["out/a", "out/d/b"]),
        ("**/b", ["out/d/b"]),
        ("out/_*", ["out/_SUCCESS", "out/_temporary/b"]),
        ("out/.*", ["out/.crc"]),
        ("out/[._]*", ["out/.crc", "out/_SUCCESS", "out/_temporary/b"]),
        ("*/_temporary/*", ["out/_temporary/b"]),
        ("out/**/_*", ["out/_SUCCESS", "out/_temporary/b", "out/d/_c"]),
    ],
)
def test_wildcards_match_hidden_names_only_with_explicit_prefix(pattern, expected):
    for name in "a", "d/b", "d/_c", "_SUCCESS", "_temporary/b", ".crc":
        save_file(f"out/{name}", "")
    assert find_names(pattern) == expected


def test_glob_over_part_files_reads_parts():
    write_pairs({"a": "1"}, "out.parquet/")
    (batch,) = read_pairs("ParquetReader", "out.parquet/*").values()
    assert batch.to_pylist() == [{"key": "a", "value": "1"}]


@pytest.mark.parametrize(
    "pattern", ["**", "**/*.txt", "./*/*.txt", "d//*.txt", "d/../*.txt", "*/e/c.txt", "{}/**/?.txt"]
)
def test_paths_match_glob_module(pattern):
    for name in "a.txt", "d/b.txt", "d/e/c.txt":
        save_file(name, "")
    os.symlink("d/e", "link")
    pattern = pattern.format(os.getcwd())
    assert find_names(pattern) == sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))


def create_socket(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)


SPECIAL_FILES = {
    "socket": create_socket,
    "device": lambda path: os.symlink(os.devnull, path),
    "broken symlink": lambda path: os.symlink("absent", path),
    "symlink to itself": lambda path: os.symlink("x", path),
    "symlink to its directory": lambda path: os.symlink(".", path),
}


@pytest.mark.parametrize("input", ["d", "d/*", "d/**"])
@pytest.mark.parametrize("kind", SPECIAL_FILES)
def test_special_file_is_short_error(kind, input):
    save_file("d/a", "1\n")
    SPECIAL_FILES[kind]("d/x")
    message = get_error_message(read_pairs, "FileReader", input)
    assert "d/x" in message and "d/x/x/x" not in message and "\n" not in message
    assert find_names("d/a*") == ["d/a"]


@pytest.mark.parametrize("input", ["d", "d/x*"])
def test_fifo_in_directory_or_glob_is_error(input):
    save_file("d/a", "1\n")
    os.mkfifo("d/x")
    completed = launch(
        "--mapper=IdentityMapper", "--reader=FileReader", input, status=2, timeout=30
    )
    assert f"d/x, found in the input {input}, is a pipe" in completed.stderr


def test_recursive_glob_refuses_symlink_cycles():
    save_file("d/a.txt", "1\n")
    os.symlink(".", "d/x")
    assert "d/x: a symlink leads back" in get_error_message(find_names, "d/**/*.txt")


def test_glob_refuses_unreadable_directory(monkeypatch):
    def list_directory(path, original=os.listdir):
        if path == "d/b":  # simulated, since root can read any directory
            raise PermissionError(13, "Permission denied", path)
        return original(path)

    save_file("d/a/1", "")
    save_file("d/b/2", "")
    monkeypatch.setattr(os, "listdir", list_directory)
    assert get_error_message(find_names, "d/*/*") == "cannot read the input d/b: Permission denied"


def test_explicitly_named_fifo_is_read():
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_text, args=["a\nb\n"], daemon=True)
    writer.start()
    assert dict(read_pairs("FileReader", "pipe")) == {"pipe:0": "a", "pipe:1": "b"}
    writer.join()
