"""docs/migrating.rst names each incompatibility with 2013 programs, and its fixes work."""

import multiprocessing
import os
import sys
import textwrap
from pathlib import Path

import pytest

import mincepie
from mincepie import Items, JobError, mapreducer
from tests.docs.test_docs import CODE_BLOCK_PATTERN
from tests.support import ROOT, launch, run_command

PAGE = (ROOT / "docs" / "migrating.rst").read_text("utf-8")
REMOVED_FLAGS = [
    *("--sbatch_bin", "--scancel_bin", "--slurm_python_bin", "--slurm_shebang"),
    *("--report_interval", "--port", "--password", "--timeout", "--singlethread"),
]
REMOVED_MODULES = ["mincepie.matlab", "mincepie.mince"]
WORD_COUNT = "--mapper=WordCountMapper", "--reducer=SumReducer", "words.txt"


@pytest.fixture(autouse=True)
def write_input(scratch):
    Path("words.txt").write_text("a b a\n")


def extract_example(name):
    (source,) = (
        source for filename, _, source in CODE_BLOCK_PATTERN.findall(PAGE) if filename == name
    )
    Path(name).write_text(textwrap.dedent(source))
    return sys.executable, name


def install_mock_program(monkeypatch, name, script):
    path = Path("bin", name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)


@pytest.mark.parametrize(
    "item",
    [
        "``set_up``'s state in ``__init__``",
        "``current_process()._identity``",
        *(f"``{name}``" for name in (*REMOVED_FLAGS, *REMOVED_MODULES)),
    ],
)
def test_page_names_incompatibility(item):
    assert item in PAGE.partition("From the 2013 mincepie")[2]


def test_worker_index_replaces_process_identity():
    def map_identity(key, value):
        yield key, multiprocessing.current_process()._identity[0]

    with pytest.raises(JobError, match="IndexError"):
        mincepie.run(map_identity, None, Items([0]))
    output = run_command(*extract_example("ported.py"), "--num_clients=1", "words.txt").stdout
    assert output == "words.txt\tcuda:0\n"


class InitStateMapper(mapreducer.BasicMapper):
    def __init__(self):
        super().__init__()
        self.limit = self.size * 2

    def set_up(self):
        self.size = 3

    def map(self, key, value):
        yield key, self.limit


class SetUpStateMapper(mapreducer.BasicMapper):
    def set_up(self):
        self.size = 3
        self.limit = self.size * 2

    def map(self, key, value):
        yield key, self.limit


def test_state_derived_in_init_fails_until_moved_to_set_up():
    with pytest.raises(JobError, match="AttributeError"):
        mincepie.run(InitStateMapper, None, Items([0]))
    assert dict(mincepie.run(SetUpStateMapper, None, Items([0]))) == {0: 6}


class CountingReader(mapreducer.BasicReader):
    def set_up(self):
        self.record_count = 3

    def read(self, input):
        return dict.fromkeys(range(self.record_count), input)


class PrefixWriter(mapreducer.BasicWriter):
    def set_up(self):
        self.prefix = "keys:"

    def write(self, result):
        Path("out").write_text(f"{self.prefix} {list(result)}")


def test_reader_and_writer_call_set_up_from_init():
    mincepie.run(input="words.txt", reader=CountingReader, writer=PrefixWriter)
    assert Path("out").read_text() == "keys: [0, 1, 2]"


def test_matlab_example_runs_one_statement_per_file(monkeypatch):
    install_mock_program(monkeypatch, "matlab", 'echo "$@"')
    Path("it's.mat").touch()
    output = run_command(*extract_example("run_matlab.py"), "it's.mat").stdout
    assert output == "it's.mat\t-nojvm -batch process('it''s.mat')\n"


def test_matlab_example_names_the_failed_record(monkeypatch):
    install_mock_program(monkeypatch, "matlab", "exit 1")
    program = *extract_example("run_matlab.py"), "words.txt"
    assert "words.txt" in run_command(*program, status=1).stderr.splitlines()[0]
    assert run_command(*program, "--max_bad_records=1").stdout == ""


def test_slurm_uses_sbatch_from_path_and_the_starting_interpreter(monkeypatch):
    script = f'for last; do :; done; cp "$last" "{Path.cwd()}/job.sh"; echo mock refusal; exit 1'
    install_mock_program(monkeypatch, "sbatch", script)
    for name in ("scancel", "squeue"):
        install_mock_program(monkeypatch, name, "exit 0")
    assert "mock refusal" in launch(*WORD_COUNT, "--launch=slurm", status=1).stderr
    assert sys.executable in Path("job.sh").read_text()


def test_loglevel_30_turns_off_progress():
    assert launch(*WORD_COUNT).stderr
    quiet = launch(*WORD_COUNT, "--loglevel=30")
    assert (quiet.stdout, quiet.stderr) == ("a\t2\nb\t1\n", "")
