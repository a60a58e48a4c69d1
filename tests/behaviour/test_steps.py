"""Results as input, joins, and jobs of several steps."""

import gc
import os
import random
from collections import Counter
from typing import ClassVar

import pytest

import mincepie
from mincepie import Items, JobError, Source, mapreducer
from mincepie.driver.writing import WorkerExecutor
from mincepie.engine import step_output
from mincepie.engine.observer import JobObserver


def emit_words(key, line):
    return [(word, 1) for word in line.split()]


def emit_under_one_key(key, value):
    yield "all", key


def swap_pair(key, value):
    yield value, key


def emit_scattered_key(key, n):
    yield f"k{n * 7919 % 10007}", n


def yield_per_value(key, values):
    for value in values:
        yield value % 50, key


class TaggingMapper(mapreducer.BasicMapper):
    def __init__(self, tag):
        self.tag = tag

    def map(self, key, value):
        self.count(self.tag)
        yield key, (self.tag, value)


class BatchSizes(mapreducer.BasicMapper):
    batch_size = 2

    def map_batch(self, keys, values):
        return [(key, len(keys)) for key in keys]


class PidRecorder:
    """Records the pid of each process that unpickles it."""

    def __init__(self):
        self.pids = []

    def __setstate__(self, state):
        self.pids = [*state["pids"], os.getpid()]


def emit_pid_recorder(key, value):
    yield key, PidRecorder()


def get_first_value(key, values):
    return values[0]


def emit_recorded_pids(key, recorder):
    return [(pid, 1) for pid in recorder.pids]


LINES = Items(["to be or", "not to be", "to"])


def test_result_is_reusable_as_input(run):
    counts = run(emit_words, "SumReducer", LINES)
    assert run(swap_pair, "IdentityReducer", counts) == {1: ["not", "or"], 2: ["be"], 3: ["to"]}
    assert run(emit_under_one_key, "IdentityReducer", counts) == {"all": ["be", "not", "or", "to"]}
    assert counts == {"be": 2, "not": 1, "or": 1, "to": 3}


def test_step_outlives_its_input(run):
    swapped = run(swap_pair, None, run(emit_words, "SumReducer", LINES))
    gc.collect()
    assert list(swapped.items()) == [(2, "be"), (1, "not"), (1, "or"), (3, "to")]


def test_empty_result_is_input(run):
    assert run(swap_pair, "SumReducer", run(emit_words, "SumReducer", Items([]))) == {}


@pytest.mark.parametrize(
    ("reducer", "options"),
    [
        ("SumReducer", {}),
        ("SumReducer", {"sort": "value"}),
        ("SumReducer", {"limit": 4321}),
        (yield_per_value, {}),
        (None, {"sort": "key"}),
    ],
)
def test_next_step_reads_pairs_in_output_order(run, monkeypatch, reducer, options):
    monkeypatch.setattr(step_output, "_MIN_RANGE_BYTES", 1)  # several ranges, even for so few pairs
    result = run(
        emit_scattered_key, reducer, Items(range(70_000)), num_clients=3, memory="2M", **options
    )
    expected = list(result.items())
    assert list(run(None, None, result, num_clients=3).items()) == expected
    assert list(result.items()) == expected


def test_result_does_not_pass_through_driver(run):
    if run.keywords.get("launch") == "inline":
        pytest.skip("inline has only the driver")
    pids = run(
        emit_recorded_pids, "SumReducer", run(emit_pid_recorder, get_first_value, Items(range(500)))
    )
    assert sum(pids.values()) >= 1000
    assert os.getpid() not in pids


def test_values_arrive_in_order_of_sources(run):
    earlier = run(None, None, {"a": 1, "b": 2})
    sources = [
        Source({"b": 3}, TaggingMapper("x")),
        Source(earlier, TaggingMapper("y")),
        {"b": 5, "c": 6},
    ]
    joined = run(None, "IdentityReducer", sources)
    assert joined == {"a": [("y", 1)], "b": [("x", 3), ("y", 2), 5], "c": [6]}
    assert joined.counters == {"x": 1, "y": 2}


def test_source_has_its_own_reader_options_and_batches(run, tmp_path):
    (tmp_path / "old.txt").write_text("café\n", "cp1252")
    (tmp_path / "new.txt").write_text("café\n", "utf-8")
    sources = [
        Source(tmp_path / "old.txt", reader="FileReader", encoding="cp1252"),
        Source(Items([])),
        Source(Items("xyz"), BatchSizes),
        Source(tmp_path / "new.txt", reader="TextBlockReader"),
    ]
    pairs = [("café", 1), (0, 2), (1, 2), (2, 1), ("café", 1)]
    assert list(run(emit_words, None, sources).items()) == pairs


class FrequentWordsJob(mapreducer.BasicJob):
    min_count = 1
    parameters: ClassVar = {"min_count": "The minimum count of a word."}

    def run(self, input):
        counts = mincepie.run(
            emit_words, "SumReducer", mincepie.run(LowercaseMapper(), None, input)
        )
        return mincepie.run(MinCountFilter(self.min_count), None, counts)


class LowercaseMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        self.count("calls")
        yield key, value.lower()


class MinCountFilter(mapreducer.BasicMapper):
    def __init__(self, min_count):
        self.min_count = min_count

    def map(self, key, value):
        self.count("calls")
        return [(key, value)] if value >= self.min_count else []


class SquaresJob(mapreducer.BasicJob):
    def run(self, input):
        return {n: n * n for n in (3, 1, 2)}


def test_job_accepts_parameters_and_sums_counters(run):
    result = run(None, None, LINES, job=FrequentWordsJob, min_count=2)
    assert result == {"be": 2, "to": 3} == run(None, None, LINES, job=FrequentWordsJob(min_count=2))
    assert result.counters == {"calls": 7}


def test_sort_limit_and_output_apply_to_what_job_returns(run, tmp_path):
    run(None, None, LINES, job=FrequentWordsJob, sort="value", limit=3, output=tmp_path / "top.tsv")
    assert (tmp_path / "top.tsv").read_text() == "to\t3\nbe\t2\nnot\t1\n"
    assert run(None, None, LINES, job=FrequentWordsJob, limit=2) == {"be": 2, "not": 1}
    assert list(run(None, None, None, job=SquaresJob)) == [1, 2, 3]
    assert list(run(None, None, None, job=SquaresJob, sort="none", limit=2)) == [3, 1]


def test_steps_inherit_flags_and_error_names_step(run):
    lines = Items(["a", 7, "a"])
    with pytest.raises(JobError, match=r"step 1 \(LowercaseMapper\): map failed at record 1"):
        run(None, None, lines, job=FrequentWordsJob)
    with pytest.raises(JobError, match=r"step 3 \(MinCountFilter\): map failed at record 'a'"):
        run(None, None, Items(["a"]), job=FrequentWordsJob, min_count="x")
    result = run(None, None, lines, job=FrequentWordsJob, max_bad_records=1)
    assert (result, len(result.skipped)) == ({"a": 2}, 1)


def test_top_n_agrees_with_full_sort(run):
    rng = random.Random(0)
    lines = [" ".join(f"w{int(rng.paretovariate(0.5))}" for _ in range(20)) for _ in range(500)]
    counts = Counter(word for line in lines for word in line.split())
    top = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:150]
    assert list(run(emit_words, "SumReducer", Items(lines), sort="value", limit=150).items()) == top


def describe_part(number, part):
    return number, len(part), next(iter(part), None)


def test_parts_depend_only_on_pair_count(run):
    result = run(swap_pair, "SumReducer", Items(range(270_000)))
    executor = WorkerExecutor(JobObserver())
    parts = executor.map_parts(result, describe_part)
    assert parts == [(0, 2**18, 0), (1, 270_000 - 2**18, 2**18)]
    assert executor.map_parts(run(swap_pair, None, {}), describe_part) == [(0, 0, None)]


@pytest.mark.parametrize("reducer", ["SumReducer", yield_per_value, None])
def test_workers_write_same_lines_as_driver(run, monkeypatch, tmp_path, reducer):
    monkeypatch.setattr(step_output, "_MIN_RANGE_BYTES", 1)
    monkeypatch.setattr(step_output, "_MIN_PARALLEL_PAIRS", 1)
    output = tmp_path / "out.tsv"
    result = run(emit_scattered_key, reducer, Items(range(20_000)), num_clients=3, output=output)
    assert output.read_text() == "".join(f"{key}\t{value}\n" for key, value in result.items())
