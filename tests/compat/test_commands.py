"""Hadoop Streaming commands, compared with the same commands in a shell pipeline."""

import gzip
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import mincepie
from mincepie.compat.streaming import raw_reader
from mincepie.compat.streaming.commands import CommandMapper, CommandReducer
from tests.support import DATA, launch, needs_data

AWK_MAPPER = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t" 1 }'"""
# It prints the count first, so its output is not in the order of its own keys.
AWK_REDUCER = """awk -F'\\t' 'NR > 1 && ($1 "") != key { print n "\\t" key; n = 0 }
    { key = $1 ""; n += $2 } END { print n "\\t" key; print "lines: " NR }'"""


def run_pipeline(mapper, reducer, path):
    pipeline = f"cat {path} | {mapper}" + (f" | LC_ALL=C sort | {reducer}" if reducer else "")
    return subprocess.run(pipeline, shell=True, capture_output=True, check=True).stdout


def run_commands(mapper, reducer, path, **options):
    mincepie.run(input=path, map_command=mapper, reduce_command=reducer, output="out", **options)
    return Path("out").read_bytes()


def write_words(line_count):
    rng = random.Random(0)
    words = [b"%x" % rng.getrandbits(rng.randrange(1, 14)) for _ in range(5000)]
    words += [b"a\\b", "é".encode(), b"\xe9", "\ue000".encode(), b"$(x)", b"'", b"\x01", b"a\x01"]
    Path("in").write_bytes(
        b"".join(b" ".join(rng.choices(words, k=9)) + b"\n" for _ in range(line_count))
    )


@pytest.mark.parametrize("options", [{"num_clients": 3}, {"launch": "inline", "memory": "1M"}])
def test_awk_output_matches_pipeline_on_large_input(options):
    write_words(120_000)
    assert Path("in").stat().st_size > 3 << 20
    assert run_commands(AWK_MAPPER, AWK_REDUCER, "in", **options) == run_pipeline(
        AWK_MAPPER, AWK_REDUCER, "in"
    )


@needs_data
def test_command_line_word_count_matches_pipeline():
    book = DATA / "books" / "98-0.txt"
    process = launch(
        f"--map_command={AWK_MAPPER}", f"--reduce_command={AWK_REDUCER}", book, encoding=None
    )
    assert process.stdout == run_pipeline(AWK_MAPPER, AWK_REDUCER, book)


@pytest.mark.parametrize("reducer", [None, "cat", "head -n 2", "wc -l"])
@pytest.mark.parametrize(
    "data", [b"", b"\n", b"b\t2\tx\\\nb\t10\r\n\xef\xbb\xbfa\nb\nb\t\n\xff\0\n"]
)
def test_lines_are_not_modified(data, reducer):
    Path("in").write_bytes(data)
    assert run_commands("cat", reducer, "in", launch="inline") == run_pipeline("cat", reducer, "in")


@pytest.mark.parametrize("memory", ["1M", "1G"])
def test_reducer_input_is_in_byte_order_in_memory_and_on_disk(memory):
    rng = random.Random(0)
    alphabet = b"\0\x01\t\r a\x85\xff"
    lines = (bytes(rng.choices(alphabet, k=rng.randrange(6))) + b"\n" for _ in range(30_000))
    Path("in").write_bytes(b"".join(lines))
    actual = run_commands("cat", "cat", "in", launch="inline", memory=memory)
    assert actual == run_pipeline("cat", "cat", "in")


@pytest.mark.parametrize("size", range(1, 9))
def test_each_line_is_in_one_block(size, monkeypatch):
    data = b"a\n\n\nlong long line\r\nb\rc\nend"
    Path("in").write_bytes(data)
    monkeypatch.setattr(raw_reader, "choose_block_size", lambda total_bytes: size)
    blocks = [block for _, (block,) in raw_reader.RawReader().read("in")]
    assert b"".join(block.data for block in blocks) == data + b"\n"
    assert all(data[block.start :].startswith(block.data[:-1]) for block in blocks)


def test_task_boundaries_do_not_depend_on_worker_count():
    write_words(120_000)
    counts = [run_commands("wc -l", None, "in", num_clients=n).split() for n in (1, 4)]
    assert counts[0] == counts[1]
    assert 1 < len(counts[0]) < 8
    assert sum(map(int, counts[0])) == 120_000


def test_command_may_close_stdin_or_fill_stderr(capfd):
    write_words(20_000)
    assert run_commands("head -n 1", None, "in") == run_pipeline("head -n 1", None, "in")
    assert run_commands("tee /dev/stderr", "wc -l", "in").split() == [b"20000"]


def test_reduce_tasks_partition_by_key():
    write_words(2000)
    lines = run_commands(AWK_MAPPER, AWK_REDUCER, "in", reduce_tasks=3).splitlines()
    assert sum(line.startswith(b"lines: ") for line in lines) == 3
    expected = run_pipeline(AWK_MAPPER, AWK_REDUCER, "in").splitlines()[:-1]
    assert sorted(line for line in lines if b"\t" in line) == sorted(expected)


def test_reporter_counters_and_input_file_variable(capfd):
    Path("$(touch x) a").write_text("1\n2\n")
    Path("b.gz").write_bytes(gzip.compress(b"3\n"))
    mapper = """awk '{ print "reporter:counter:my group,sum," $1 > "/dev/stderr" }
        END { print "reporter:status:busy\\nnote" > "/dev/stderr"
              print ENVIRON["mapreduce_map_input_file"] "\\t" NR }'"""
    result = mincepie.run(CommandMapper(mapper), None, ["$(touch x) a", "b.gz"])
    assert dict(result) == {"$(touch x) a": "2", "b.gz": "1"}
    assert result.counters == {"my group.sum": 6}
    assert not Path("x").exists()
    stderr = capfd.readouterr().err
    assert stderr.count("note") == 2
    assert "reporter" not in stderr


@pytest.mark.parametrize("flag", ["map_command", "reduce_command"])
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo partial; printf 'no %s' luck >&2; exit 3", "(?s)status 3.*no luck"),
        ("no-such-program", "(?s)status 127.*not found"),
        ("kill -9 $$", "signal 9"),
        (["no-such-program"], "cannot start `no-such-program`"),
    ],
)
def test_failure_reports_stderr_and_writes_no_output(flag, command, message):
    Path("in").write_text("a\nb\n")
    commands = {"map_command": "cat", flag: command}
    with pytest.raises(mincepie.JobError, match=message) as exc_info:
        mincepie.run(input="in", output="out", max_bad_records=5, **commands)
    assert ("in, lines 1 to 2" in str(exc_info.value)) == (flag == "map_command")
    assert not Path("out").exists()


def test_commands_interoperate_with_python_tasks():
    def emit_mixed_types(_, n):
        return [(n, {"n": n}), ("two\tlines", "a\nb"), ((n, "x"), None)][: 3 if n == 9 else 1]

    result = mincepie.run(emit_mixed_types, CommandReducer("cat"), mincepie.Items([9, 10]))
    assert list(result.items()) == [
        ("10", '{"n": 10}'),
        ("9", "x"),
        ("9", '{"n": 9}'),
        ("two\\tlines", "a\\nb"),
    ]
    uppercase_command = [
        sys.executable,
        "-c",
        "import sys; print(sys.stdin.read().upper(), 'end', sep='')",
    ]
    counts = mincepie.run(CommandMapper(uppercase_command), "CountReducer", result)
    assert dict(counts) == {"10": 1, "9": 2, "TWO\\TLINES": 1, "end": 1}


def test_input_is_transcoded_to_utf8():
    for encoding in "utf-16", "cp1252":
        Path("in").write_text("é\nà\n", encoding=encoding)
        assert (
            run_commands("cat", None, "in", encoding=encoding, launch="inline") == "é\nà\n".encode()
        )


def test_line_longer_than_max_line_is_rejected():
    Path("in").write_text("a\n" + "b" * 5000 + "\n")
    with pytest.raises(mincepie.JobError, match=r"in, line 2: .*--max_line"):
        run_commands("cat", None, "in", max_line="1K", launch="inline")


@pytest.mark.parametrize(
    "options",
    [
        {"map_command": " "},
        {"mapper": "CommandMapper"},
        {"mapper": "IdentityMapper", "map_command": "cat"},
        {"map_command": "cat", "reducer": "SumReducer", "reduce_command": "cat"},
        {"map_command": "cat", "reduce_tasks": 2},
        {"map_command": "cat", "reduce_command": "cat", "reduce_tasks": 0},
    ],
)
def test_invalid_options_raise_usage_error(options):
    Path("in").write_text("a\n")
    with pytest.raises(mincepie.UsageError, match=r"--(map|reduce)_"):
        mincepie.run(input="in", **options)


def test_background_child_does_not_block_task():
    Path("in").write_text("a\t1\n")
    mapper = "sleep 600 > /dev/null & cat; echo reporter:counter:g,n,1 >&2"
    result = mincepie.run(input="in", map_command=mapper, task_timeout=20)
    assert (dict(result), result.counters) == ({"a": "1"}, {"g.n": 1})


@pytest.mark.parametrize(
    ("option_name", "name", "command"),
    [
        ("map_command", "my edit.sh", "sh 'my edit.sh'|tee -a log"),
        ("map_command", "edit", ["./edit"]),
        ("map_command", "bin/my-edit", "cat | my-edit"),
        ("reduce_command", "edit.sh", "sh -c 'sh edit.sh' 2>>log"),
    ],
)
def test_checkpoint_detects_edited_program(option_name, name, command, monkeypatch):
    def run_with_letter(letter):
        shebang = "#!/bin/sh\n" if name.endswith("edit") else ""
        Path(name).write_text(f"{shebang}tr a {letter}\n")
        Path(name).chmod(0o755)
        commands = {"map_command": "cat", option_name: command}
        return list(mincepie.run(input="in", checkpoint="saved", **commands))

    os.mkdir("bin")
    monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=os.pathsep)
    Path("in").write_text("a\n")
    assert run_with_letter("x") == ["x"]
    with pytest.raises(mincepie.UsageError, match=r"programs of Command\w+ has changed"):
        run_with_letter("y")
    assert run_with_letter("x") == ["x"]


def test_summary_counts_input_in_blocks():
    Path("in").write_text("a\nb\nc\n")
    assert ": 1 block in, 3 pairs out" in launch("--map_command=cat", "in").stderr
