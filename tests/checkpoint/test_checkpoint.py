"""--checkpoint: resuming, and mismatch errors, which delete nothing."""

import json
import os
import stat
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import mincepie
from mincepie import Items, JobError, UsageError, mapreducer
from tests import scripts
from tests.behaviour import jobs
from tests.support import launch, run_command, wait_until

EXPECTED_SUMS = {digit: sum(range(digit, 60, 10)) for digit in range(10)}


class LoggingMapper(mapreducer.BasicMapper):
    """Logs each call, and fails at line 41 while the file "broken" exists."""

    reader = "FileReader"

    def __init__(self, factor=1):
        self.factor = factor

    def map(self, key, line):
        if line == "40" and os.path.exists("broken"):
            raise OSError("broken")
        jobs.append_line("calls", int(line))
        self.count("records")
        yield int(line) % 10, int(line) * self.factor


def run_job(mapper=LoggingMapper, reducer="SumReducer", input="in", **options):
    return mincepie.run(mapper, reducer, input, **{"checkpoint": "saved", **options})


def pop_calls():
    """Return the lines that were mapped since the previous call."""
    Path("calls").touch()
    lines = Path("calls").read_text().split()
    Path("calls").unlink()
    return Counter(map(int, lines))


def read_checkpoint():
    return {path: path.read_bytes() for path in Path("saved").rglob("*") if path.is_file()}


def list_blocks(stage):
    return sorted(Path("saved").glob(f"*/{stage}/*.block"))


def get_usage_error(*arguments, **options):
    before = read_checkpoint()
    with pytest.raises(UsageError) as error_info:
        run_job(*arguments, **options)
    assert read_checkpoint() == before
    return str(error_info.value)


@pytest.fixture(autouse=True)
def write_inputs(scratch):
    Path("in").mkdir()
    for part in range(3):
        Path(f"in/{part}").write_text("".join(f"{part * 20 + n}\n" for n in range(20)))


@pytest.fixture
def finished_checkpoint():
    run_job(num_clients=2)
    assert pop_calls() == Counter(range(60))


@pytest.mark.parametrize("options", [{"launch": "inline"}, {"num_clients": 3}])
def test_failed_job_resumes_on_other_workers(options):
    Path("broken").touch()
    with pytest.raises(JobError, match="broken"):
        run_job(num_clients=1)
    Path("broken").unlink()
    pop_calls()
    result = run_job(**options)
    assert (dict(result), result.counters["records"]) == (EXPECTED_SUMS, 60)
    assert pop_calls().keys() <= set(range(1, 60))


def test_resume_allows_changed_neutral_options(finished_checkpoint):
    options = {"num_clients": 40, "memory": "2M", "task_timeout": 50, "max_bad_records": 3}
    result = run_job(output="out.pkl", **options)
    assert (dict(result), result.counters["records"], pop_calls()) == (EXPECTED_SUMS, 60, {})


def test_resume_applies_current_max_bad_records():
    Path("in/3").write_text("x\n1\ny\n")
    with pytest.raises(JobError, match="--max_bad_records=1"):
        run_job(max_bad_records=1, num_clients=1)
    assert len(run_job(max_bad_records=2).skipped) == 2
    assert pop_calls()[0] == 1
    with pytest.raises(JobError, match="--max_bad_records=0"):
        run_job()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"mapper": LoggingMapper(2)}, "mapper"),
        ({"reducer": "MaxReducer"}, "reducer"),
        ({"reducer": None}, "reducer"),
        ({"reader": "TextBlockReader"}, "reader"),
        ({"seed": 1}, "--seed has changed"),
        ({"encoding": "latin-1"}, "--encoding has changed"),
        ({"sort": "value"}, "--sort"),
        ({"input": "in/[01]"}, "in/2 is missing"),
        ({"input": ["in/2", "in/1", "in/0"]}, "the list of inputs"),
    ],
)
def test_another_job_is_rejected(finished_checkpoint, options, expected_message):
    assert expected_message in get_usage_error(**options)


def test_changed_parameter_is_reported():
    run_job(LoggingMapper(2))
    assert "the parameter factor of LoggingMapper has changed" in get_usage_error(LoggingMapper(3))


def test_changed_input_size_or_mtime_is_rejected(finished_checkpoint):
    status = os.stat("in/1")
    os.utime("in/1", ns=(0, status.st_mtime_ns + 1))
    assert "in/1 has changed" in get_usage_error()
    os.utime("in/1", ns=(0, status.st_mtime_ns))
    assert dict(run_job()) == EXPECTED_SUMS
    Path("in/1").write_text("1\n")
    os.utime("in/1", ns=(0, status.st_mtime_ns))
    assert "in/1 has changed" in get_usage_error()


def test_changed_items_are_rejected():
    run_job(jobs.emit_twice, input=Items([1, 2]))
    assert dict(run_job(jobs.emit_twice, input=Items([1, 2]))) == {1: 3, 2: 3}
    assert "records has changed" in get_usage_error(jobs.emit_twice, input=Items([1, 3]))


@pytest.mark.parametrize("input", ["data", "data/**"])
def test_checkpoint_in_input_directory_is_not_read(input):
    Path("data").mkdir()
    Path("data/a").touch()
    options = {"reader": "BasicReader", "checkpoint": "data/saved", "launch": "inline"}
    for _ in range(2):
        assert mincepie.run(None, None, input, **options) == {0: "data/a"}


def test_stdin_cannot_be_checkpointed():
    flags = "--mapper=WordCountMapper", "--checkpoint=saved"
    assert "stdin cannot be read again" in launch(*flags, input="a\n", status=2).stderr


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize("corrupt", [flip_bit, truncate_file, Path.unlink])
def test_corrupt_block_is_recomputed(finished_checkpoint, corrupt):
    for stage in ("map", "reduce"):
        corrupt(max(list_blocks(stage), key=os.path.getsize))
    result = run_job()
    assert (dict(result), result.counters["records"]) == (EXPECTED_SUMS, 60)
    repeated_calls = pop_calls()
    assert 0 < len(repeated_calls) < 60
    assert set(repeated_calls.values()) == {1}


class CorruptingReducer(mapreducer.BasicReducer):
    def reduce(self, key, values):
        if jobs.is_first_call("damaged"):
            max(list_blocks("map"), key=os.path.getsize).write_bytes(b"")
        self.count("keys")
        return sum(values)


def test_block_corrupted_during_run_is_recomputed(caplog):
    caplog.set_level("ERROR", "mincepie")  # a captured warning would keep the job's frames alive
    result = run_job(reducer=CorruptingReducer, num_clients=2)
    assert (dict(result), result.counters) == (EXPECTED_SUMS, {"keys": 10, "records": 60})
    assert pop_calls().total() > 60


def start_second_run(key, value):
    flags = "--mapper=IdentityMapper", "--checkpoint=saved", "in"
    yield key, launch(*flags, status=2).stderr


def test_concurrent_runs_cannot_share_directory():
    assert "another run is using it" in run_job(start_second_run, None, Items([0]))[0]


def test_another_format_is_rejected(finished_checkpoint):
    manifest = Path("saved/mincepie-checkpoint.json")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 999}))
    assert "format 999" in get_usage_error()
    manifest.write_text("{")
    assert "corrupt" in get_usage_error()


def test_directory_is_private_under_any_umask():
    previous_umask = os.umask(0)
    try:
        run_job()
    finally:
        os.umask(previous_umask)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [Path("saved"), *read_checkpoint()]}
    assert modes == {0o700, 0o600}


@pytest.mark.parametrize("pattern", ["saved", "saved/*/map", "saved/*/map/*"])
def test_group_writable_path_is_rejected(finished_checkpoint, pattern):
    next(Path().glob(pattern)).chmod(0o770)
    assert "other users can write" in get_usage_error()


def test_directory_with_unrelated_files_is_rejected():
    Path("saved").mkdir(0o700)
    Path("saved/thesis.tex").write_text("mine")
    assert "contains other files" in get_usage_error()


SCRIPT = """
import gflags
import helper
from mincepie import launcher, mapreducer

gflags.DEFINE_integer("factor", 1, "What to multiply by.")

@mapreducer.REGISTER_DEFAULT_MAPPER
class Scale(mapreducer.BasicMapper):
    reader = "FileReader"

    def map(self, key, line):
        import late
        print("called")
        yield ("x", None, line[-1]), helper.parse(line) * gflags.FLAGS.factor + late.OFFSET

launcher.launch()
"""


def test_script_resumes_under_another_hash_seed_until_its_code_or_flags_change():
    def run_script(*flags, status=0, seed="1"):
        flags = "--reducer=SumReducer", "--checkpoint=saved", "in", *flags
        environment = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONDONTWRITEBYTECODE": "1"}
        return run_command(sys.executable, "job.py", *flags, status=status, env=environment)

    files = {"job.py": SCRIPT, "helper.py": "parse = int\n", "late.py": "OFFSET = 0\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    assert run_script().stdout == "".join(
        f"x\tnull\t{key}\t{sum}\n" for key, sum in EXPECTED_SUMS.items()
    )
    first = run_script(seed="2")
    assert "called" not in first.stderr
    min(list_blocks("map"), key=os.path.getsize).unlink()
    for path in list_blocks("reduce"):
        path.unlink()
    assert run_script(seed="3").stdout == first.stdout
    assert "--factor has changed" in run_script("--factor=2", status=2).stderr
    for name, text in files.items():
        Path(name).write_text(f"{text}# edited\n")
        assert f"{name} has changed" in run_script(status=2).stderr
        Path(name).write_text(text)


def test_killed_run_loses_about_two_seconds_of_work_at_most():
    body = """
        with open("calls", "a") as calls:
            calls.write(f"{key}\\n")
        if os.path.exists("slow"):
            time.sleep(0.05)
        yield "sum", key
    """
    flags = "--reducer=SumReducer", "--checkpoint=saved", "--num_clients=1", "1000"
    arguments = [*scripts.write_mapper_script(body), *flags]
    for name in ("slow", "calls"):
        Path(name).touch()
    with subprocess.Popen(arguments) as driver:
        wait_until(lambda: Path("calls").read_text().count("\n") > 70)
        driver.kill()
    Path("slow").unlink()
    assert run_command(*arguments).stdout == "sum\t499500\n"
    assert 0 <= pop_calls().total() - 1000 <= 2 / 0.05
