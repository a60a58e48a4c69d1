"""Progress logging without a terminal, the summary, and progress estimation."""

import os
import random
import re
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest

import mincepie
from mincepie.core.options import Options
from mincepie.core.splits import Split
from mincepie.monitoring import formatting, progress
from mincepie.monitoring.phase import ProgressSnapshot
from mincepie.monitoring.progress_bars import render_bars
from mincepie.monitoring.progress_estimator import ProgressEstimator
from tests.support import launch, run_command

WORD_COUNT_FLAGS = ("--mapper=WordCountMapper", "--reducer=SumReducer")


def test_short_job_logs_only_summary():
    process = launch(*WORD_COUNT_FLAGS, input="a b a\n")
    assert process.stdout == "a\t2\nb\t1\n"
    summary = r"mincepie: done in [\d.]+ s: 1 block \(6 B\) in, 2 keys, 2 pairs out\n"
    assert re.fullmatch(summary, process.stderr)


def test_loglevel_30_suppresses_summary():
    assert launch(*WORD_COUNT_FLAGS, "--loglevel=30", input="a\n").stderr == ""


def test_summary_lists_retries_skipped_records_and_counters():
    Path("job.py").write_text("""
import os
from mincepie import launcher, mapreducer

@mapreducer.REGISTER_DEFAULT_MAPPER
class FlakyMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        if value == 5 and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(1)
        self.count("seen")
        yield value % 2, 1 // (value - 7)

launcher.launch()
""")
    flags = "--reader=IterateReader", "--input=10", "--reducer=SumReducer", "--max_bad_records=1"
    skipped, summary, counter = run_command(sys.executable, "job.py", *flags).stderr.splitlines()[
        -3:
    ]
    assert skipped.startswith("mincepie: skipped record 7: ZeroDivisionError")
    assert summary.endswith(": 10 records in, 2 keys, 2 pairs out, 1 retry, 1 skipped")
    assert counter == "mincepie: seen: 9"


def test_short_api_run_is_silent_and_imports_no_display_modules():
    script = """
import sys, mincepie
mincepie.run(lambda k, v: [(v, 1)], "SumReducer", mincepie.Items("aba"))
print([name for name in sys.modules if name.endswith(("matplotlib", "rich", "jinja2", ".history"))])
"""
    process = run_command(sys.executable, "-c", script)
    assert (process.stdout, process.stderr) == ("[]\n", "")


def map_slowly(key, value):
    time.sleep(0.06)  # so that a line is due after the first whole second
    yield value % 2, 1


@pytest.mark.parametrize("backend", ["local", "inline"])
def test_long_run_logs_plain_lines_then_summary(monkeypatch, capfd, backend):
    monkeypatch.setattr(progress, "_API_BAR_DELAY", 0)
    monkeypatch.setattr(progress, "_MIN_LOG_INTERVAL", 0.2)
    mincepie.run(map_slowly, "SumReducer", mincepie.Items(range(40)), num_clients=1, launch=backend)
    stdout, stderr = capfd.readouterr()
    assert stdout == ""
    assert "\x1b" not in stderr and "\r" not in stderr
    line = r"^mincepie: \[\d+ s\] map_slowly, SumReducer on 1 worker: map \d+%, \d+ records?"
    assert re.search(line, stderr, re.M)
    assert stderr.endswith(": 40 records in, 2 keys, 2 pairs out\n")


def test_log_interval_grows_with_elapsed_time(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    display = progress.ProgressDisplay(Options(launch="local"))
    for now in range(0, 7 * 86400, 5):  # noqa: B007
        display.update_progress(
            lambda: ("Step", [ProgressSnapshot("map", 0.5, "3 records", "", "")])
        )
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "mincepie: [10 s] Step: map 50%, 3 records"
    assert 7 * 24 < len(lines) < 1100


def test_resumed_job_reports_reused_tasks():
    Path("in").write_text("a b a\n")
    launch(*WORD_COUNT_FLAGS, "in", "--checkpoint=saved")
    assert re.search(
        r"finished tasks? reused", launch(*WORD_COUNT_FLAGS, "in", "--checkpoint=saved").stderr
    )


def test_rendering_bars_starts_no_thread_and_preserves_random_state():
    script = """
import os, random, threading
state = random.getstate()
from mincepie.monitoring.progress_bars import render_bars
render_bars("Step", [("map", None, "", "", "")], "1 s", os.terminal_size((80, 24)))
print(threading.active_count(), random.getstate() == state)
"""
    assert run_command(sys.executable, "-c", script).stdout == "1 True\n"


@pytest.mark.parametrize("columns", [40, 56, 76, 200])
@pytest.mark.parametrize("fraction", [None, 0, 0.5, 1])
def test_bars_fit_terminal_width_and_ignore_markup(columns, fraction):
    snapshot = ProgressSnapshot("reduce", fraction, "1,000,000 records", "1.25M/s", "3 s left")
    size = os.terminal_size((columns, 24))
    styled_lines = render_bars("[/bold]" + "x" * 300, [snapshot] * 6, "5 s", size)
    heading, *rows = [re.sub(r"\x1b\[[\d;]*m", "", line) for line in styled_lines]
    assert re.fullmatch(r"\[/bold\]x+  5 s", heading)
    assert len(rows) == 4
    assert all(len(line) < columns for line in [heading, *rows])
    assert all(row.startswith("reduce ") and "3 s left" in row for row in rows)


class StubSplit(Split):
    def __init__(self, size, count=None):
        self.size, self.count = size, count

    def read(self, start):
        os.mkdir("was-read")


@pytest.mark.parametrize("has_counts", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_estimator_handles_out_of_order_tasks(seed, has_counts):
    rng = random.Random(seed)
    counts = [rng.randint(1, 30) for _ in range(rng.randint(1, 8))]
    estimator = ProgressEstimator(
        [StubSplit(10 * count, count if has_counts else None) for count in counts]
    )
    positions = [(split, index) for split, count in enumerate(counts) for index in range(count)]
    boundaries = sorted({0, len(positions), *rng.choices(range(len(positions)), k=10)})
    positions.append((len(counts), 0))
    tasks, record_count = list(pairwise(boundaries)), 0
    rng.shuffle(tasks)
    for first, stop in tasks:
        start, end = positions[first], positions[stop]
        estimator.add_range(
            (start, end), {split: counts[split] for split in range(start[0], end[0])}
        )
        record_count += stop - first
        fraction, _ = estimator.estimate_progress([])
        if has_counts:
            assert fraction == pytest.approx(record_count / sum(counts))
        else:  # splits of unknown length contribute 0
            assert (fraction or 0) <= record_count / sum(counts) + 1e-9
    assert estimator.estimate_progress([]) == (1, 0)


def test_estimator_extrapolates_active_ranges_from_finished_splits():
    estimator = ProgressEstimator([StubSplit(1000) for _ in range(4)])
    assert estimator.estimate_progress([((0, 0), (0, 5))]) == (None, 5)
    estimator.add_range(((0, 0), (1, 0)), {0: 10})
    assert estimator.estimate_progress([((1, 0), (2, 5))]) == (0.625, 15)


def test_estimator_ignores_range_past_split_end():
    estimator = ProgressEstimator([StubSplit(1000), StubSplit(1000)])
    estimator.add_range(((0, 0), (1, 0)), {0: 10})
    estimator.add_range(((0, 40), (1, 0)), {0: 40})
    assert estimator.estimate_progress([])[0] == 0.5


def test_estimator_never_samples_user_defined_split():
    ProgressEstimator([StubSplit(10)]).sample_density()
    assert not os.path.exists("was-read")


def test_byte_and_duration_formatting():
    sizes = [formatting.format_bytes(n) for n in (0, 999, 1000, 999_600, 94_300_000)]
    assert sizes == ["0 B", "999 B", "1 kB", "1 MB", "94.3 MB"]
    times = [formatting.format_duration(n) for n in (0.123, 0.999, 12.3, 59.7, 3600, 90_061)]
    assert times == ["0.12 s", "1.0 s", "12 s", "1 min 00 s", "1 h 00 min", "25 h 01 min"]


def test_multi_step_summary_counts_only_job_input():
    summary = launch("--job=TopUsers").stderr.splitlines()[-1]
    assert re.search(r" s: 1 batch \(\d+ B\) in, \d steps, \d keys, 3 pairs out$", summary)


def test_recomputed_records_count_once():
    Path("job.py").write_text("""
import os, pathlib
from mincepie import launcher, mapreducer

@mapreducer.REGISTER_DEFAULT_REDUCER
class CorruptingReducer(mapreducer.BasicReducer):
    def reduce(self, key, values):
        if not os.path.exists("corrupted"):
            open("corrupted", "w").close()
            blocks = [path for path in pathlib.Path("saved").glob("**/map/*") if path.is_file()]
            max(blocks, key=os.path.getsize).write_bytes(b"")
        return sum(values)

launcher.launch()
""")
    flags = [
        "--mapper=IdentityMapper",
        "--reader=IterateReader",
        "--input=60",
        "--checkpoint=saved",
    ]
    stderr = run_command(sys.executable, "job.py", *flags, "--num_clients=1").stderr
    assert "computing it again" in stderr
    assert stderr.endswith(": 60 records in, 60 keys, 60 pairs out\n")


def test_write_phase_resumes_after_workers_render_output(monkeypatch):
    monkeypatch.setattr("mincepie.engine.step_output._MIN_PARALLEL_PAIRS", 1)
    monkeypatch.setattr("mincepie.engine.step_output._MIN_RANGE_BYTES", 1)
    pairs = mincepie.Items(range(77))
    mincepie.run("IdentityMapper", None, pairs, num_clients=2, output="o.gz", report="r.html")
    text = " ".join(re.sub("<[^>]*>", " ", Path("r.html").read_text()).split())
    assert re.search(r"merge [\d.]+ s .* write [\d.]+ s \d+% 77 pairs", text)
