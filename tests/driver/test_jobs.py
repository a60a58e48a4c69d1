"""Jobs from the command line, with checkpoints, and the scratch files of their steps."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import mincepie
from mincepie import Items, JobError, Source, UsageError, mapreducer
from tests.support import run_command

SCRIPT = """
import os
import mincepie
from mincepie import launcher, mapreducer

class Add(mapreducer.BasicMapper):
    def __init__(self, amount):
        self.amount = amount

    def map(self, key, value):
        with open("calls", "a") as calls:
            print(self.amount, end="", file=calls)
        if self.amount == 2 and os.path.exists("broken"):
            raise ValueError("broken")
        self.count("calls")
        yield key, int(value) + self.amount

@mapreducer.REGISTER_DEFAULT_JOB
class Loop(mapreducer.BasicJob):
    "Adds 0, 1, 2..."
    rounds, start = 3, 0
    parameters = {"rounds": "How many steps.", "start": "The first amount."}

    def run(self, input):
        print("not a result")
        for n in range(self.rounds):
            input = mincepie.run(Add(n or self.start), "MaxReducer", input, reader="FileReader")
        return input

@mapreducer.REGISTER_JOB
class Twice(mapreducer.BasicJob):
    def run(self, input):
        return {n: len(mincepie.run(Add(0), None, input, reader="FileReader")) for n in (0, 1)}

launcher.launch()
"""


@pytest.fixture
def script():
    Path("job.py").write_text(SCRIPT)
    Path("in").write_text("10\n20\n")
    return lambda *arguments, **options: run_command(
        sys.executable, "job.py", *arguments, **options
    )


def test_default_job_runs_with_its_parameters_as_flags(script):
    assert script("in", "--rounds=4").stdout == "in:0\t16\nin:1\t26\n"
    assert "How many steps" in script("--help").stdout
    assert "Adds 0, 1, 2..." in script("--list").stdout
    assert "--job=Loop" in script("--job=Twice", "--rounds=1", "in", status=2).stderr
    assert "did you mean Loop" in script("--job=Lop", "in", status=2).stderr


def test_every_step_of_job_can_read_stdin(script):
    assert script("--job=Twice", input="1\n2\n3\n").stdout == "0\t3\n1\t3\n"


def test_job_output_cannot_overwrite_input(script):
    assert "would replace the input in" in script("in", "--output=./in", status=2).stderr
    assert Path("in").read_text() == "10\n20\n"
    assert not Path("calls").exists()


@pytest.mark.parametrize("input", ["in", "other"])
def test_job_output_cannot_overwrite_file_read_by_job_or_step(input):
    class ReadingJob(mapreducer.BasicJob):
        def run(self, input):
            if input == "in":
                return {"text": Path(input).read_text()}
            return mincepie.run(None, None, "in", reader="FileReader")

    Path("in").write_text("kept")
    with pytest.raises(UsageError, match="would replace the input in"):
        mincepie.run(job=ReadingJob, input=input, output="in", launch="inline")
    assert Path("in").read_text() == "kept"


def test_finished_steps_are_not_repeated(script):
    Path("broken").touch()
    assert "step 3 (Add, MaxReducer)" in script("in", "--checkpoint=saved", status=1).stderr
    os.remove("broken")
    os.remove("calls")
    process = script("in", "--checkpoint=saved", "--num_clients=3")
    assert (process.stdout, Path("calls").read_text()) == ("in:0\t13\nin:1\t23\n", "22")
    assert "calls: 6" in process.stderr
    assert script("in", "--checkpoint=saved", "--sort=value", "--limit=1").stdout == "in:1\t23\n"
    assert script("in", "--checkpoint=saved", "--rounds=4").stdout == "in:0\t16\nin:1\t26\n"
    assert Path("calls").read_text() == "2233"


def test_step_with_other_parameters_is_rejected(script):
    script("in", "--checkpoint=saved")
    stderr = script("in", "--checkpoint=saved", "--start=5", status=2).stderr
    assert "step 1" in stderr
    assert "amount" in stderr


def double_value(key, value):
    yield key, 2 * value


@pytest.mark.parametrize("build_input", [dict, lambda pairs: mincepie.run(None, None, pairs)])
def test_checkpoint_detects_changed_in_memory_records(build_input):
    for _ in range(2):
        assert mincepie.run(double_value, None, build_input({"a": 1}), checkpoint="saved") == {
            "a": 2
        }
    with pytest.raises(UsageError, match="the input's records"):
        mincepie.run(double_value, None, build_input({"a": 5}), checkpoint="saved")


@pytest.mark.parametrize("intermediate_path", ["between.tsv", "between.tsv.gz/"])
def test_job_with_intermediate_output_resumes(intermediate_path):
    class Chain(mapreducer.BasicJob):
        def run(self, input):
            mincepie.run(double_value, None, input, output=intermediate_path, overwrite=True)
            if os.path.exists("edit"):
                mincepie.run(
                    None, None, {"a": 3}, output=intermediate_path, overwrite=True, checkpoint="c"
                )
            return mincepie.run(log_call, None, intermediate_path, reader="TsvReader")

    options = {"job": Chain, "input": {"a": 1}, "checkpoint": "saved", "launch": "inline"}
    for _ in range(2):
        assert mincepie.run(**options) == {"a": "2"}
    assert Path("calls").read_text() == "a"
    Path("edit").touch()
    with pytest.raises(UsageError, match=r"the input between.* has changed"):
        mincepie.run(**options)


def log_call(key, value):
    with open("calls", "a") as calls:
        calls.write(key)
    yield key, value


def test_loop_removes_unreferenced_scratch_directories(scratch):
    class Loop(mapreducer.BasicJob):
        def run(self, input):
            for _ in range(5):
                input = mincepie.run(double_value, "SumReducer", input)
                assert len([name for name in os.listdir(scratch) if "mincepie" in name]) == 1
            return input

    result = mincepie.run(job=Loop, input={"a": 1})
    assert result == {"a": 32}
    del result
    assert os.listdir(scratch) == []


def test_job_steps_ignore_default_reducer(monkeypatch):
    class MapOnly(mapreducer.BasicJob):
        def run(self, input):
            return mincepie.run(double_value, None, input)

    monkeypatch.setattr(mapreducer.REDUCERS, "default", mapreducer.NoPassReducer)
    assert mincepie.run(job=MapOnly, input={"a": 1}) == {"a": 2}


def test_jobs_can_be_nested():
    class Inner(mapreducer.BasicJob):
        def run(self, input):
            return mincepie.run(double_value, None, input)

    class Outer(mapreducer.BasicJob):
        def run(self, input):
            return mincepie.run(job=Inner, input=mincepie.run(job=Inner, input=input))

    for _ in range(2):
        assert mincepie.run(job=Outer, input={"a": 1}, checkpoint="saved") == {"a": 4}


def test_invalid_job_usage_is_reported():
    class NoReturnJob(mapreducer.BasicJob):
        def run(self, input):
            mincepie.run(double_value, None, input)

    with pytest.raises(JobError, match="must return a Result or a dict, not None"):
        mincepie.run(job=NoReturnJob, input={})
    with pytest.raises(UsageError, match="no parameter 'size'"):
        NoReturnJob(size=1)
    with pytest.raises(UsageError, match="cannot be combined"):
        mincepie.run(double_value, job=NoReturnJob, input={})
    with pytest.raises(UsageError, match="did you mean encoding"):
        Source("a.csv", encodng="utf-8")
    with pytest.raises(UsageError, match=r"mincepie\.Items"):
        mincepie.run(double_value, None, [1.5, 2.5])


def test_result_is_mapping():
    result = mincepie.run(lambda _, word: [(word, 1)], None, Items(["a", "b", "a"]))
    assert (len(result), result["b"], "a" in result, result.get("c")) == (3, 1, True, None)
    with pytest.raises(JobError, match="more than once"):
        result["a"]
    counts = mincepie.run(None, "SumReducer", result)
    assert pickle.loads(pickle.dumps(counts)) == {"a": 2, "b": 1}
    assert counts.to_arrow().to_pydict() == {"key": ["a", "b"], "value": [2, 1]}


def test_result_larger_than_memory_is_looked_up_on_disk(monkeypatch):
    monkeypatch.setattr("mincepie.driver.result._MAX_MEMORY_INDEX_BYTES", 0)
    result = mincepie.run(None, None, {1: "one", ("a", None): "pair", float("nan"): "nan"})
    assert [result[key] for key in (1.0, ("a", None), float("nan"))] == ["one", "pair", "nan"]
    assert "1" not in result


class ScaledJob(mapreducer.BasicJob):
    factor = 2

    def run(self, input):
        return mincepie.run(
            lambda n, item: [(item, self.factor * os.getpid())], "SumReducer", input
        )


def test_mapper_referencing_job_resumes_with_changed_neutral_options():
    shared_options = {"input": Items([1, 2]), "checkpoint": "saved"}
    first = dict(mincepie.run(job=ScaledJob, num_clients=1, **shared_options))
    assert (
        mincepie.run(job=ScaledJob, launch="inline", memory="64M", output="a.tsv", **shared_options)
        == first
    )
    other = ScaledJob()
    other.factor = 3
    with pytest.raises(UsageError, match="the mapper has changed"):
        mincepie.run(job=other, **shared_options)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_result_is_side_data_under_each_start_method(method):
    script = """
import mincepie
nan = float("nan")
pairs = mincepie.Items([("a", 1), ("a", 2), (nan, 3)])
side = mincepie.run(lambda n, pair: [pair], None, pairs, launch="inline")
look = lambda n, _: [(n, [list(side.values()), side[nan], side.counters, "a" in side])]
print(mincepie.run(look, None, {0: 0}, checkpoint="saved", num_clients=1)[0])
"""
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ
        | {"MINCEPIE_START_METHOD": method, "PYTHONPATH": str(Path(mincepie.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert process.stdout == "[[1, 2, 3], 3, {}, True]\n", process.stderr


def test_membership_and_equality_include_repeated_keys():
    result = mincepie.run(lambda n, item: [("a", item)], None, Items([1, 2]), launch="inline")
    assert 1 in result.values() and 3 not in result.values()
    assert ("a", 1) in result.items() and ("a", 3) not in result.items()
    assert result != {"a": 2}
    assert result == pickle.loads(pickle.dumps(result))


def test_exhausted_iterator_is_rejected():
    items = Items(iter("ab"))
    assert mincepie.run(input=items, launch="inline") == {0: "a", 1: "b"}
    with pytest.raises(UsageError, match="exhausted the iterator"):
        mincepie.run(input=items, launch="inline")
    assert mincepie.run(input=Items(iter("")), launch="inline") == {}
