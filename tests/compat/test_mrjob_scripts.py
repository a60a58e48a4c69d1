"""Each feature of an MRJob, and the cases where bypassing the protocol would be observable."""

import gzip
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import mincepie
from tests.compat.support import run_with_mincepie, run_with_mrjob, write_script
from tests.support import launch, require

WORD_COUNT_BODY = """
def mapper(self, _, line):
    for word in line.split():
        self.increment_counter("seen", "words")
        yield word, 1
def reducer(self, word, ones):
    sys.stderr.write("reporter:counter:seen,keys,1\\n")
    yield word, sum(ones)
"""
EDGE_CASE_VALUES = r"""
SAMPLES = [1, -0.0, 1e300, True, None, 2**70, "a", "a b", "", 'q"\\', "é", "\x7f", "\t\n", "😀",
           (1, "a"), [1, "a"], ("a", (2,)), {"k": (1,)}, {1: 2}]
JSON_ONLY = ["\ud83d\ude00", float("inf"), type("Text", (str,), {})("a")]
"""
ROUND_TRIP_BODY = """
INTERNAL_PROTOCOL = protocol.{protocol}
SORT_VALUES = {sort}
def mapper(self, _, line):
    samples = SAMPLES + (JSON_ONLY if "JSON" in "{protocol}" else [])
    reused = []
    for key in samples:
        reused.append(line)
        yield key, reused
        yield from ((key, value) for value in samples)
def reducer(self, key, values):
    yield ascii(key), ascii(list(values))
"""


@pytest.fixture(autouse=True)
def write_input():
    require(find_spec("mrjob"), "mrjob")
    Path("in").write_text("b a b\nc b a\n")


def assert_matches_mrjob(path, *arguments, runner="inline", flags=()):
    actual = run_with_mincepie(path, *arguments, flags=flags)
    assert actual == run_with_mrjob(path, "-r", runner, "--num-cores=1", *arguments)
    assert actual


@pytest.mark.parametrize(
    ("protocol", "sort"), [("JSONProtocol", False), ("JSONProtocol", True), ("ReprProtocol", True)]
)
def test_keys_and_values_match_protocol_round_trip(protocol, sort):
    assert_matches_mrjob(
        write_script(ROUND_TRIP_BODY.format(protocol=protocol, sort=sort), EDGE_CASE_VALUES), "in"
    )


def test_pickle_protocol_supports_script_classes():
    body = """
    INTERNAL_PROTOCOL = protocol.PickleProtocol
    def mapper(self, _, line):
        yield from ((word, Box(line)) for word in line.split())
    def reducer(self, word, boxes):
        yield word, [box.text for box in boxes]
    """
    assert_matches_mrjob(
        write_script(body, "class Box:\n    def __init__(self, text): self.text = text"), "in"
    )


def test_input_protocol_receives_raw_bytes():
    Path("in").write_bytes(b"\xef\xbb\xbfa\r\n\xe9 \r\r\n\nb\rc\x0c\n\xc3\xa9 last")
    Path("in.gz").write_bytes(gzip.compress(b"packed\n"))
    body = """
    OUTPUT_PROTOCOL = protocol.BytesValueProtocol
    def mapper(self, _, line):
        yield None, b"\\xff" + ascii(line).encode()
    """
    assert_matches_mrjob(write_script(body), "in", "in.gz")


def test_init_and_final_hooks_run_in_every_step():
    body = """
    def steps(self):
        return [
            MRStep(mapper_init=self.reset, mapper=self.add_line, mapper_final=self.flush,
                   combiner_init=self.reset, combiner=self.add, combiner_final=self.flush),
            MRStep(mapper=self.double),
            MRStep(reducer_init=self.reset, reducer=self.add, reducer_final=self.flush),
            MRStep(reducer=self.sum_counts),
        ]
    def reset(self):
        self.pairs = []
    def add_line(self, _, line):
        self.pairs += [(word, 1) for word in line.split()]
    def add(self, word, counts):
        self.pairs.append((word, sum(counts)))
    def flush(self):
        return self.pairs
    def double(self, word, n):
        yield word, 2 * n
    def sum_counts(self, word, counts):
        yield word, sum(counts)
    """
    assert_matches_mrjob(write_script(body), "in")


def test_tasks_do_not_share_globals():
    body = """
    def mapper(self, _, line):
        LINES.append(line)
    def mapper_final(self):
        yield None, len(LINES)
    def reducer(self, _, counts):
        yield None, sum(counts)
    """
    assert (
        run_with_mincepie(write_script(body, "LINES = []"), "in", flags=["--launch=inline"])
        == b"null\t2\n"
    )


def test_empty_input_runs_each_task_once():
    Path("in").write_text("")
    body = """
    def steps(self):
        return [MRStep(mapper=self.discard), MRStep(mapper_final=self.discard),
                MRStep(reducer_final=self.emit_marker)]
    def discard(self, *pair):
        pass
    def emit_marker(self):
        yield "the", "end"
    """
    assert_matches_mrjob(write_script(body), "in")


def test_commands_prints_and_overridden_loops():
    body = """
    def steps(self):
        return [
            MRStep(mapper=self.print_and_split, combiner_cmd="sort -r", reducer=self.join),
            MRStep(reducer_pre_filter="grep -v c", reducer=self.join),
            MRStep(reducer_cmd="tr a-z A-Z"),
        ]
    def print_and_split(self, _, line):
        print('"printed"\\t"' + line[0] + '"')
        yield from ((word, word) for word in line.split())
    def join(self, key, values):
        yield key, "".join(sorted(values))
    def reduce_pairs(self, pairs, step_num=0):
        return ((key + "!", value) for key, value in super().reduce_pairs(pairs, step_num))
    """
    assert_matches_mrjob(write_script(body), "in", runner="local")


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_arguments_files_and_settings(start_method, monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", start_method)
    Path("data/deep").mkdir(parents=True)
    for name in "data/deep/d", "data/listed", "data/table", "sibling":
        Path(name).write_text(name)
    with tarfile.open("pack.tar.gz", "w:gz") as archive:
        archive.add("sibling")
    body = """
    FILES, DIRS, ARCHIVES = ["data/listed#renamed"], ["data"], ["pack.tar.gz#pack"]
    JOBCONF = {"my.first": 1}
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--size", type=int)
        self.add_file_arg("--table")
    def load_args(self, args):
        super().load_args(args)
        self.table = open(self.options.table).read()
    def mapper(self, _, line):
        yield self.options.size, [self.table, SIBLING, os.environ["WHO"]]
        yield line, [open(name).read() for name in ("renamed", "data/deep/d", "pack/sibling")]
        yield line, list(map(jobconf_from_env, ["my.first", "my.second", "map.input.file"]))
    """
    arguments = "--size", "-3", "--table=data/table", "-D", "my.second=2", "--cmdenv", "WHO=me"
    assert_matches_mrjob(write_script(body, 'SIBLING = open("sibling").read()'), *arguments, "in")


def test_sort_values_spills_large_key_to_disk(monkeypatch):
    Path("in").write_text("".join(f"{n * 7919 % 60_000}\n" for n in range(60_000)))
    body = """
    SORT_VALUES = True
    def mapper(self, _, line):
        yield None, line
    def reducer(self, _, values):
        values = list(values)
        yield len(values), values == sorted(values)
    """
    assert run_with_mincepie(write_script(body), "in", flags=["--memory=1M"]) == b"60000\ttrue\n"


def test_full_table_is_flushed_to_combiner(monkeypatch):
    monkeypatch.setattr("mincepie.compat.mrjob.protocol._MAX_TABLE_PAIRS", 2)
    body = WORD_COUNT_BODY + "combiner = reducer\n"
    assert (
        run_with_mincepie(write_script(body), "in", flags=["--launch=inline"])
        == b'"a"\t2\n"b"\t3\n"c"\t1\n'
    )


def test_run_returns_pairs_and_counters():
    result = mincepie.run(mrjob=write_script(WORD_COUNT_BODY), input="in")
    assert dict(result) == {"a": 2, "b": 3, "c": 1}
    assert result.counters == {"seen.words": 6, "seen.keys": 3}


def test_output_flags_apply_to_decoded_pairs():
    process = launch(
        f"--mrjob={write_script(WORD_COUNT_BODY)}",
        "--sort=value",
        "--limit=2",
        input="b a b\nc b a\n",
    )
    assert process.stdout == '"b"\t3\n"a"\t2\n'
    assert run_with_mincepie("job.py", "in", flags=["--writer=TsvWriter"]) == b"a\t2\nb\t3\nc\t1\n"


def test_checkpoint_detects_edited_script():
    mincepie.run(mrjob=write_script(WORD_COUNT_BODY), input="in", checkpoint="saved")
    assert mincepie.run(mrjob="job.py", input="in", checkpoint="saved")["b"] == 3
    with pytest.raises(mincepie.JobError, match=r"script of .* has changed"):
        mincepie.run(
            mrjob=write_script(WORD_COUNT_BODY.replace("word, 1", "word, 2")),
            input="in",
            checkpoint="saved",
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("word, 1", "word, 1 // (word != 'c')", r"mapper failed at in, line 1002: ZeroDiv"),
        ("word, 1", "word, {1}", r"mapper failed at in, line 1: .*not JSON serializable"),
        ("sum(ones)", "1 // (word != 'b')", r'(?s)reducer failed at key "b": ZeroDiv.*job\.py'),
        ("sum(ones)", "sys.exit(0)", r"reducer failed at key .*SystemExit"),
    ],
)
def test_error_names_line_or_key(old, new, message):
    Path("in").write_text("a\n" + "\n" * 999 + "b\nc\n")
    with pytest.raises(mincepie.JobError, match=message):
        mincepie.run(mrjob=write_script(WORD_COUNT_BODY.replace(old, new)), input="in")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mrjob": "absent.py"}, "cannot read absent.py"),
        ({"mrjob": "empty.py"}, "must define an MRJob"),
        ({"mrjob": "driver.py"}, "calls make_runner"),
        ({"mrjob_args": ["--nonsense"]}, "unrecognized arguments"),
        ({"mrjob_args": ["--output-dir", "x"]}, "use --output"),
        ({"mrjob_args": ["--setup", "true"]}, "mrjob's own runners"),
        ({"mrjob_args": ["--files", "absent"]}, "cannot read absent"),
        ({"mapper": "IdentityMapper"}, "its own mappers"),
        ({"max_bad_records": 1}, "max_bad_records"),
        ({"input": {"a": 1}}, "reads files"),
    ],
)
def test_invalid_options_raise_usage_error(options, message):
    Path("empty.py").write_text("")
    Path("driver.py").write_text(
        Path(write_script(WORD_COUNT_BODY)).read_text().replace(".run", "([]).make_runner")
    )
    with pytest.raises(mincepie.UsageError, match=message):
        mincepie.run(**{"mrjob": "job.py", "input": "in", **options})


def test_mpi_requires_explicit_stdin_input():
    argv = f"--mrjob={write_script(WORD_COUNT_BODY)}", "--launch=mpi", "--", "-q"
    assert "no input" in launch(*argv, input="a\n", status=2).stderr
