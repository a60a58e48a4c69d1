"""Listing, reading and writing on a real FTP server."""

import os
import socket
import zipfile
from pathlib import Path

import pytest

from mincepie.filesystem import urls
from tests.file_helpers import get_error_message, read_pairs, save_file, write_pairs
from tests.filesystem.servers import find_files, read_file, serve_ftp
from tests.support import launch


@pytest.fixture
def ftp(tmp_path):
    (tmp_path / "root").mkdir()
    with serve_ftp(tmp_path / "root") as handler:
        yield handler


def publish(name, data=b"a\n", mtime=1_700_000_000):
    os.utime(save_file(f"root/{name}", data), (mtime, mtime))


def deny_access(ftp, name):
    ftp.authorizer.override_perm("me", os.path.abspath(f"root/{name}"), "", recursive=True)


def find_paths(ftp, pattern):
    return [file.path.removeprefix(f"{ftp.url}/") for file in find_files(f"{ftp.url}/{pattern}")]


@pytest.mark.parametrize("has_mlsd", [True, False])
@pytest.mark.parametrize("pattern", ["in", "in/", "in/*", "in/*/*.txt", "**/*.txt", "i[n]"])
def test_unreadable_subdirectory_is_error(ftp, pattern, has_mlsd):
    if not has_mlsd:
        del ftp.proto_cmds["MLSD"]
    publish("in/public/a.txt")
    publish("in/private/b.txt")
    deny_access(ftp, "in/private")
    message = get_error_message(read_pairs, "FileReader", f"{ftp.url}/{pattern}")
    assert "cannot list /in/private" in message and "550" in message
    assert "secret" not in message


def test_empty_hidden_and_unmatched_directories_are_accepted(ftp):
    for name in "in/a/x.txt", "in/_private/x.txt", "other/x.txt":
        publish(name)
    os.mkdir("root/in/empty")
    deny_access(ftp, "in/_private")
    deny_access(ftp, "other")
    for pattern in "in", "i*/*/x.txt", "in/**":
        assert find_paths(ftp, pattern) == ["in/a/x.txt"]
    assert find_paths(ftp, "missing/*") == find_paths(ftp, "missing") == []


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("out/*", ["out/a", "out/x/a", "out/x[1]/a"]),
        ("out/*/a", ["out/x/a", "out/x[1]/a"]),
        ("**/a", ["out/a", "out/x/a", "out/x[1]/a"]),
        ("out/**/.*/a", ["out/x/.staging/a"]),
        ("out/_t*", ["out/_temporary/a"]),
        ("*/_temporary/*", ["out/_temporary/a"]),
        ("out/_temporary", ["out/_temporary/a"]),
        ("out/x[1]", ["out/x[1]/a"]),
    ],
)
def test_wildcards_skip_hidden_names_at_every_level(ftp, pattern, expected):
    for name in "a", "_SUCCESS", "_temporary/a", "x/a", "x/.staging/a", "x[1]/a":
        publish(f"out/{name}")
    assert find_paths(ftp, pattern) == expected


def test_symbolic_links_are_read_whole(ftp):
    del ftp.proto_cmds["MLSD"]  # LIST gives the size of the link, not of its target
    publish("data/a.txt", b"a\n" * 100)
    os.mkdir("root/in")
    os.symlink("../data/a.txt", "root/in/link to _file")
    os.symlink("../data", "root/in/directory")
    assert list(map(read_file, find_files(f"{ftp.url}/in"))) == [b"a\n" * 100] * 2


@pytest.mark.parametrize("content", [b"new\n", b"longer\n", b""])
def test_file_replaced_after_listing_is_error(ftp, content):
    publish("a.txt", b"old\n")
    [file] = find_files(f"{ftp.url}/a.txt")
    assert file.version == ""  # as existing checkpoints store it
    publish("a.txt", content, mtime=1_700_000_001)
    assert "/a.txt: the file changed" in get_error_message(read_file, file)


def test_file_rewritten_between_two_reads_is_error(ftp):
    publish("a.txt", b"old\n" * 100_000)
    [file] = find_files(f"{ftp.url}/a.txt")
    with file.open(small_read=True) as stream:
        assert stream.read(4) == b"old\n"
        publish("a.txt", b"new\n" * 100_000, mtime=1_700_000_001)
        assert "/a.txt: the file changed" in get_error_message(stream.read)


REPLACING_MAPPER = """
import os
from contextlib import suppress
from mincepie import mapreducer

@mapreducer.REGISTER_MAPPER
class Replace(mapreducer.BasicMapper):
    def map(self, key, block):
        with suppress(FileNotFoundError):
            os.replace("new.txt", "root/a.txt")
        yield block[:3], 1
"""


def test_workers_detect_replacement_of_equal_size_and_mtime(ftp):
    save_file("root/a.txt", b"old\n" * 2_000_000)
    modified = os.stat("root/a.txt").st_mtime
    os.utime(save_file("new.txt", b"new\n" * 2_000_000), (modified, modified))
    flags = "--mapper=Replace", "--reader=TextBlockReader", "--num_clients=2"
    module = save_file("replacing.py", REPLACING_MAPPER)
    completed = launch(f"--module={module}", *flags, f"{ftp.url}/a.txt", status=1)
    assert "/a.txt: the file changed" in completed.stderr and "secret" not in completed.stderr


def test_closed_control_connection_is_reopened(ftp, monkeypatch):
    content = os.urandom(400_000)
    publish("a.bin", content)
    [file] = find_files(f"{ftp.url}/a.bin")
    connections, connect = [], urls.open_filesystem
    monkeypatch.setattr(
        urls, "open_filesystem", lambda url: connections.append(connect(url)) or connections[-1]
    )
    with file.open(small_read=True) as stream:
        head = stream.read(10)
        connections[-1][0].ftp.sock.shutdown(socket.SHUT_RDWR)
        assert head + stream.read() == content


def test_parquet_output_directory_is_written_and_read(ftp):
    for value in 1, 2:
        write_pairs({"a": value}, f"{ftp.url}/out.parquet/", overwrite=True)
    assert sorted(os.listdir("root/out.parquet")) == ["_SUCCESS", "part-r-00000.parquet"]
    [batch] = read_pairs("ParquetReader", f"{ftp.url}/out.parquet").values()
    assert batch.to_pylist() == [{"key": "a", "value": 2}]


def test_unlistable_output_directory_is_refused(ftp):
    publish("out/part-r-00001")
    ftp.authorizer.override_perm("me", os.path.abspath("root/out"), "eadfmw", recursive=True)
    assert "cannot read the output" in get_error_message(write_pairs, {"a": 1}, f"{ftp.url}/out/")
    assert [path.name for path in Path("root/out").iterdir()] == ["part-r-00001"]


def test_broken_socket_during_upload_names_output(ftp, monkeypatch):
    def raise_broken_pipe(*arguments, **options):
        raise BrokenPipeError(32, "Broken pipe")

    monkeypatch.setattr("ftplib.FTP.storbinary", raise_broken_pipe)
    assert "/out.tsv: Broken pipe" in get_error_message(write_pairs, {"a": 1}, f"{ftp.url}/out.tsv")


def test_empty_compressed_file_is_error(ftp):
    publish("a.jsonl.gz", b"")
    assert "/a.jsonl.gz: it is truncated" in get_error_message(
        read_pairs, "JsonLinesReader", f"{ftp.url}/a*"
    )


def test_other_file_systems_report_unreadable_subdirectory(monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    def list_unless_private(system, path, **options):
        if path.endswith("/private"):
            raise PermissionError(13, "Permission denied")
        return list_entries(system, path, **options)

    list_entries = MemoryFileSystem.ls
    monkeypatch.setattr(MemoryFileSystem, "ls", list_unless_private)
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    MemoryFileSystem().pipe({"/in/a.txt": b"a\n", "/in/private/b.txt": b"b\n"})
    assert list(map(read_file, find_files("memory://in/*.txt"))) == [b"a\n"]
    assert "cannot list /in/private: Permission denied" in get_error_message(
        find_files, "memory://in"
    )


def test_chained_url_reads_members_of_remote_archive(ftp):
    with zipfile.ZipFile("root/a.zip", "w") as archive:
        for name in "x/a.txt", "x/_b.txt", "_y/c.txt":
            archive.writestr(name, name)
    assert list(read_pairs("FileReader", f"zip://*/*.txt::{ftp.url}/a.zip").values()) == ["x/a.txt"]
