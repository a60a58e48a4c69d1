"""launch.py and users' scripts, as commands."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mincepie
from tests import scripts
from tests.support import LAUNCH, ROOT, launch, run_command

TEXT = "Cloud and Grid Lab. Cloud and Grid Lab. Cloud Lab.\n"
EXPECTED_COUNTS = "Cloud\t3\nGrid\t2\nLab.\t3\nand\t2\n"
WORD_COUNT_FLAGS = ["--mapper=WordCountMapper", "--reducer=SumReducer"]

MINIMAL_SCRIPT = """\
from mincepie import launcher, mapreducer

class WordCountMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        with open(value) as lines:
            for line in lines:
                for word in line.split():
                    yield word, 1

mapreducer.REGISTER_DEFAULT_MAPPER(WordCountMapper)

if __name__ == "__main__":
    launcher.launch()
"""
LENGTHS_MODULE = """
@mapreducer.REGISTER_MAPPER
class Lengths(mapreducer.BasicMapper):
    "The length of each line."

    reader = "FileReader"

    def map(self, key, line):
        yield "length", len(line)
"""


@pytest.fixture(autouse=True)
def write_input(scratch):
    Path("in.txt").write_text(TEXT)


def test_input_by_flag_by_position_by_pipe_and_by_redirection():
    assert launch(*WORD_COUNT_FLAGS, "--input=in.txt").stdout == EXPECTED_COUNTS
    assert (
        launch("in.txt", "--mapper", "WordCountMapper", WORD_COUNT_FLAGS[1]).stdout
        == EXPECTED_COUNTS
    )
    assert launch(*WORD_COUNT_FLAGS, input=TEXT).stdout == EXPECTED_COUNTS
    with open("in.txt") as redirected:
        assert launch(*WORD_COUNT_FLAGS, stdin=redirected).stdout == EXPECTED_COUNTS


def test_input_flags_and_positional_inputs_accumulate():
    process = launch(
        *WORD_COUNT_FLAGS, "--input=in.txt", "--input=-", "in.txt", "--limit=1", input="Cloud"
    )
    assert process.stdout == "Cloud\t7\n"


def test_bundled_sample_is_default_input():
    process = launch(*WORD_COUNT_FLAGS)
    assert "bundled sample" in process.stderr
    words = (ROOT / "mappers/samples/words.txt").read_text().split()
    assert process.stdout == "".join(
        f"{word}\t{words.count(word)}\n" for word in sorted(set(words))
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mapper=WordCountMaper", "in.txt"], "did you mean WordCountMapper"),
        (["in.txt"], "no mapper"),
        ([*WORD_COUNT_FLAGS, "--num_client=2", "in.txt"], "num_clients"),
        ([*WORD_COUNT_FLAGS, "--num_clients=0", "in.txt"], "--num_clients must be at least 1"),
        ([*WORD_COUNT_FLAGS, "--memory=512", "in.txt"], "give a unit"),
        ([*WORD_COUNT_FLAGS, "--module=absent", "in.txt"], "no module is named absent"),
        ([*WORD_COUNT_FLAGS, "in.txt", "*.absent"], "*.absent"),
        ([*WORD_COUNT_FLAGS, "--output=out.tsv"], "no input"),
    ],
)
def test_usage_error_prints_one_line_and_exits_2(flags, message):
    process = launch(*flags, status=2)
    assert message in process.stderr
    assert (process.stdout, process.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize("output", ["absent/out.tsv", "in.txt", "./link"])
def test_invalid_output_is_rejected_before_map(output):
    Path("link").symlink_to("in.txt")
    program = scripts.write_mapper_script("open('worked', 'w')")
    process = run_command(*program, "--reader=FileReader", "in.txt", f"--output={output}", status=2)
    assert "output" in process.stderr
    assert (Path("in.txt").read_text(), Path("worked").exists()) == (TEXT, False)


def test_failure_has_status_1_and_only_user_traceback():
    process = run_command(
        *scripts.write_mapper_script("yield key, 1 // (key - 2)"), 5, "--output=out.tsv", status=1
    )
    assert "record 2: ZeroDivisionError" in process.stderr
    assert process.stderr.count('File "') == process.stderr.count('job.py", line') == 1
    assert not list(Path().glob("*out.tsv*"))


def test_writers_by_name_and_by_extension():
    assert (
        launch(*WORD_COUNT_FLAGS, "in.txt", "--writer=FileWriter", "--limit=1").stdout
        == "'Cloud':3\n"
    )
    assert launch(*WORD_COUNT_FLAGS, "in.txt", "--output=out.pkl").stdout == ""
    counts = pickle.loads(Path("out.pkl").read_bytes())
    assert counts == {"Cloud": 3, "Grid": 2, "Lab.": 3, "and": 2}


def test_help_list_and_version():
    assert "--checkpoint" in launch("--help").stdout
    scripts.write_script(LENGTHS_MODULE, "lengths.py")
    listing = launch("--list", "--module=lengths").stdout
    for part in ("WordCountMapper", "SumReducer", "FileReader", "TsvWriter", "The length of"):
        assert part in listing
    assert launch("--version").stdout == f"mincepie {mincepie.__version__}\n"


def test_closed_stdout_pipe_exits_silently():
    arguments = [*LAUNCH, "--mapper=IdentityMapper", "--reader=IterateReader", "100000"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"0\t0\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_minimal_script_runs(monkeypatch, method):
    monkeypatch.setenv("MINCEPIE_START_METHOD", method)
    Path("count.py").write_text(MINIMAL_SCRIPT)
    assert (
        run_command(sys.executable, "count.py", WORD_COUNT_FLAGS[1], "--input=*.txt").stdout
        == EXPECTED_COUNTS
    )


def test_script_uses_imported_registered_classes():
    scripts.write_script(LENGTHS_MODULE, "lengths.py")
    program = "import lengths\nmincepie.launcher.launch()"
    assert scripts.run_script(program, "--mapper=Lengths", "in.txt").stdout == "length\t50\n"


def test_module_flag_accepts_path(monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", "spawn")
    Path("elsewhere").mkdir()
    scripts.write_script(LENGTHS_MODULE, "elsewhere/lengths.py")
    process = launch("in.txt", "--mapper=Lengths", "--module", "elsewhere/lengths.py")
    assert process.stdout == "length\t50\n"


def test_user_class_shadows_bundled_one():
    scripts.write_script(LENGTHS_MODULE.replace("Lengths", "WordCountMapper"), "mine.py")
    assert launch(*WORD_COUNT_FLAGS, "--module=mine", "in.txt").stdout == "length\t50\n"


def test_new_module_in_mappers_is_imported():
    shutil.copytree(ROOT / "mappers", "copy/mappers")
    shutil.copy(ROOT / "launch.py", "copy")
    scripts.write_script(LENGTHS_MODULE, "copy/mappers/lengths.py")
    process = run_command(sys.executable, "copy/launch.py", "--mapper=Lengths", "in.txt")
    assert process.stdout == "length\t50\n"


def test_small_job_imports_no_optional_library_or_bundled_job():
    after = "launcher.launch(); print(*sys.modules, file=sys.stderr)"
    loaded = run_command(
        *scripts.write_mapper_script("yield 1, 1", epilogue=after), WORD_COUNT_FLAGS[1], 3
    ).stderr.split()
    assert "mincepie" in loaded
    assert not {"numpy", "pyarrow", "fsspec", "mpi4py", "rich", "mappers"} & set(loaded)
