"""The current code resumes the release's checkpoints, and repeats no finished call."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.release.support import CHECKOUT_ENTRIES, PROGRAMS, build_environment
from tests.support import ROOT, run_command

ITEMS = ["apple", "pear", "plum", "fig", "quince"]
FILE_COUNT = 4


class Run(NamedTuple):
    stdout: str
    stderr: str
    calls: list[str]


@pytest.fixture(autouse=True)
def write_inputs(scratch):
    for index in range(FILE_COUNT):
        lines = [f"{' '.join(ITEMS[: index + line + 1])} é{index}{line}" for line in range(2)]
        write_lines(f"text/{index}.txt", lines)
        sales = [f"{item},{index}.{len(item)}" for item in ITEMS]
        write_lines(f"sales/{index}.csv", ["Item,Amount", *sales])
        prices = [f"2024-01-0{index + 1},50,52,49,5{index},51,100", "2024-02-01,0,0,0,0,0,0"]
        write_lines(f"prices/{index}.csv", ["Date,Open,High,Low,Close,Adj Close,Volume", *prices])
        posts = [
            f"{n},{n * 3},9,{n % 3},name,title {ITEMS[n]},<hadoop>" for n in (index, index + 1)
        ]
        header = "Id,Score,ViewCount,OwnerUserId,OwnerDisplayName,Title,Tags"
        write_lines(f"posts/{index}.csv", [header, *posts])
    table = pa.table({"item": ITEMS, "amount": [0.1] * 5, "unused": range(5)})
    pq.write_table(table, "sales.parquet")


def write_lines(path, lines):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def run_program(arguments, code_directory, interrupt_stage=""):
    log = Path("calls.log").absolute()
    log.write_text("")
    environment = build_environment(
        code_directory, CALL_LOG=str(log), INTERRUPT_STAGE=interrupt_stage
    )
    process = run_command(
        sys.executable, *arguments, env=environment, status=int(bool(interrupt_stage))
    )
    return Run(process.stdout, process.stderr, log.read_text().splitlines())


def write_checkpoints(arguments, code_directory, interrupt_stages):
    """Interrupt the release once in each stage, then let it finish, copying each checkpoint.

    Return the last run, and for each copy the calls that the release itself still had to make.
    """
    runs, snapshots = [], [*interrupt_stages, "finished"]
    for snapshot, stage in zip(snapshots, [*interrupt_stages, ""], strict=True):
        runs.append(run_program(arguments, code_directory, stage))
        shutil.copytree("checkpoint", f"snapshots/{snapshot}")
    remaining_calls = {
        snapshot: {call for run in runs[index + 1 :] for call in run.calls}
        for index, snapshot in enumerate(snapshots)
    }
    for stage, run in zip(interrupt_stages, runs, strict=False):
        started = {call for call in run.calls if call.startswith(f"{stage} ")}
        assert started - remaining_calls[stage], f"no {stage} call was saved: {run.stderr}"
        assert started & remaining_calls[stage], f"no {stage} call remained: {run.stderr}"
    assert runs[-1].stdout
    return runs[-1], remaining_calls


def assert_resumes(arguments, code_directory, expected, remaining_calls):
    for snapshot, expected_calls in remaining_calls.items():
        shutil.rmtree("checkpoint")
        shutil.copytree(f"snapshots/{snapshot}", "checkpoint")
        actual = run_program(arguments, code_directory)
        assert sorted(actual.calls) == sorted(expected_calls), snapshot
        assert actual.stdout == expected.stdout, snapshot
        assert parse_counters(actual.stderr) == parse_counters(expected.stderr), snapshot


def parse_counters(summary):
    """Return the counters that the command-line programs here report on stderr."""
    return dict(re.findall(r"(counted \w+|days with no price)\W+(\d+)", summary))


@pytest.mark.parametrize(
    ("scenario", "interrupt_stages"),
    [
        ("functions", ["map", "reduce"]),
        ("mean", ["map"]),
        ("selecting", ["map"]),
        ("csv_rows", ["map", "reduce"]),
        ("readers", ["row_map"]),
        ("steps", ["lookup_map", "last_map"]),
        ("commands", ["map", "reduce"]),
        ("mrjob", ["map", "second_reduce"]),
        ("mrjob_raw", ["map"]),
    ],
)
def test_run_resumes_released_checkpoint(release_directory, scenario, interrupt_stages):
    program = PROGRAMS / "scenarios.py", scenario
    expected, remaining = write_checkpoints([*program, 1], release_directory, interrupt_stages)
    assert_resumes([*program, 2], ROOT, expected, remaining)


def test_launcher_script_resumes_released_checkpoint(release_directory):
    arguments = PROGRAMS / "registered.py", "--weight=2", "--checkpoint=checkpoint", "text"
    expected, remaining = write_checkpoints(
        [*arguments, "--num_clients=1"], release_directory, ["map", "reduce"]
    )
    assert parse_counters(expected.stderr) == {"counted files": "4", "counted keys": "13"}
    assert_resumes([*arguments, "--num_clients=2"], ROOT, expected, remaining)


def upgrade_checkout(checkout):
    shutil.rmtree(checkout)
    checkout.mkdir()
    for name in CHECKOUT_ENTRIES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy2
        copy(ROOT / name, checkout / name)
    for path in [checkout / "launch.py", *checkout.glob("mappers/*.py")]:
        path.write_text(f"{path.read_text()}# A later edit.\n")


@pytest.fixture(params=["checkout", "installed"])
def deployment(request, release_directory, monkeypatch):
    """Return the directory of a copy of the release, and the arguments that start its launcher."""
    directory = Path("checkout").absolute()
    launcher = [directory / "launch.py"]
    if request.param == "installed":
        user_base = str(Path("user_base").absolute())
        monkeypatch.setenv("PYTHONUSERBASE", user_base)
        directory = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": user_base}))
        launcher = ["-m", "mincepie"]
    shutil.copytree(release_directory, directory)
    shutil.copy(PROGRAMS / "call_log.py", ".")
    shutil.copy(PROGRAMS / "trace_bundled.py", ".")
    return directory, [*launcher, "--checkpoint=checkpoint", "--num_clients=1"]


@pytest.mark.parametrize(
    ("flags", "interrupt_stages", "counters"),
    [
        ("--mapper=WordCountMapper --reducer=WordCountReducer text", ["map"], {}),
        (
            "--mapper=StockChangeMapper --reducer=SumReducer prices",
            ["map"],
            {"days with no price": "4"},
        ),
        ("--job=TfIdf posts", ["reduce"], {}),
        ("--job=TagUsers posts", ["map"], {}),
        ("--job=SelectPosts posts", [], {}),
        ("--job=TopPosts posts", [], {}),
        ("--job=TopUsers posts", [], {}),
    ],
    ids=["wordcount", "stocks", "tfidf", "tag_users", "select", "top_posts", "top_users"],
)
def test_bundled_job_resumes_after_upgrade(deployment, flags, interrupt_stages, counters):
    """Format 1 hashes the names in mappers/ and, in a checkout, its files and bytecode too."""
    directory, launcher = deployment
    arguments = [*launcher, "--module=trace_bundled", *flags.split()]
    expected, remaining = write_checkpoints(arguments, directory, interrupt_stages)
    assert parse_counters(expected.stderr) == counters
    upgrade_checkout(directory)
    assert_resumes(arguments, directory, expected, remaining)


CUSTOM_JOB = """
import mincepie
from mappers.stackexchange import TopPosts

def negate_scores(bucket, posts):
    return zip(posts["Title"].to_pylist(), [-score for score in posts["Score"].to_pylist()])

@mincepie.mapreducer.REGISTER_JOB
class WorstPosts(TopPosts):
    def run(self, input):
        return mincepie.run(negate_scores, None, self.posts(input, "Title", "Score"))
"""


@pytest.mark.parametrize(
    ("saved_flags", "flags", "message"),
    [
        ("--job=TopPosts", "--job=TopUsers", "schema of DeduplicateReducer has changed"),
        ("--job=TagUsers", "--job=TagUsers --tag=x", "pattern of TagOwnerMapper has changed"),
        ("--job=TfIdf", "--job=TfIdf --top_posts=2", "--limit has changed"),
        ("--job=WorstPosts", "--job=TopPosts", "the mapper has changed"),
    ],
    ids=["job", "parameter", "option", "function"],
)
def test_changed_bundled_job_is_rejected_after_upgrade(deployment, saved_flags, flags, message):
    directory, launcher = deployment
    Path("custom_job.py").write_text(CUSTOM_JOB)
    arguments = [*launcher, "--module=custom_job", "posts"]
    run_program([*arguments, *saved_flags.split()], directory)
    upgrade_checkout(directory)
    environment = build_environment(directory)
    process = run_command(sys.executable, *arguments, *flags.split(), env=environment, status=2)
    assert message in process.stderr


@pytest.mark.parametrize(
    ("scenario", "map_call_count"),
    [
        ("mapper_rng", 4),
        ("repeated_hour", 4),
        ("pure_path", 4),
        ("reducer_rng", 0),
        ("decimal", 0),
        ("own_rng", 0),
    ],
)
def test_only_work_with_changed_results_is_recomputed(release_directory, scenario, map_call_count):
    program = PROGRAMS / "changed_results.py", scenario
    run_program([*program, "checkpoint"], release_directory)
    released_blocks = {path.name for path in Path("checkpoint").rglob("*.block")}
    expected = run_program([*program, "fresh"], ROOT).stdout
    first, second = (run_program([*program, "checkpoint"], ROOT) for _ in range(2))
    assert (first.stdout, len(first.calls)) == (expected, map_call_count)
    assert (second.stdout, second.calls) == (expected, [])
    assert released_blocks <= {path.name for path in Path("checkpoint").rglob("*.block")}
