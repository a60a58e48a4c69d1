"""--report: content, redaction and path validation."""

import html
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, quote_plus

import numpy as np
import pyarrow as pa
import pytest

import mincepie
from mincepie import Columns, Items, JobError, UsageError, mapreducer
from mincepie.core.splits import format_repr, split_sequence
from mincepie.driver.request import Request
from mincepie.engine.messages import Stage, TaskOutput, TaskResult, WorkerLost
from mincepie.engine.metrics import MetricsSink, TaskMetrics
from mincepie.engine.scheduler import Span, TaskProgress
from mincepie.engine.sinks import Sink
from mincepie.monitoring import monitor, monitor_job
from mincepie.monitoring.command_line import CommandLine
from mincepie.monitoring.report.redaction import Redactor
from tests.support import LAUNCH, run_command, wait_until

REPORT = Path("job.html")
HTML_INJECTION = '</code></pre><script>alert(1)</script><img src="x" onerror=alert(2)>&amp;'
JOB_SCRIPT = """
import os, time
import gflags
from absl import flags
from mincepie import launcher, mapreducer

gflags.DEFINE_string("token", None, "", short_name="t")
flags.DEFINE_string("key_file", "default-secret", "")
flags.DEFINE_boolean("loud", False, "")
flags.DEFINE_integer("pin", 0, "")

@mapreducer.REGISTER_DEFAULT_MAPPER
class Words(mapreducer.BasicMapper):
    reader = "FileReader"

    def map(self, key, value):
        if value == "die" and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(3)
        if value == "wait":
            open("waiting", "w").close()
            time.sleep(100)
        if value == "leak":
            value = f"bad {gflags.FLAGS.token} {flags.FLAGS.key_file} {flags.FLAGS.pin}"
        if value.startswith("bad"):
            raise ValueError(value)
        self.count(value if "<" in value else "lines")
        yield value, value

launcher.launch()
"""


def run_job(lines, *flags, **options):
    Path("job.py").write_text(JOB_SCRIPT)
    Path("in.txt").write_text("".join(f"{line}\n" for line in lines))
    return run_command(sys.executable, "job.py", "in.txt", "--report=job.html", *flags, **options)


def get_table_cells(page, section):
    rows = page.locator(f"#{section} tbody tr").all()
    return [row.locator("td").all_text_contents() for row in rows]


def read_largest_keys():
    section = REPORT.read_text().partition('id="keys"')[2].partition("</section>")[0]
    return re.findall(r'<code>(.*?)</code></td><td class="number">(.*?)<', section)


def test_report_sections_render_in_browser(open_page):
    flags = "--reducer=CountReducer", "--max_bad_records=1", "--num_clients=2"
    process = run_job(["a", "b", "a", "die", "bad line", "a"], *flags)
    assert process.stderr.endswith("mincepie: the report is in job.html\n")
    page = open_page(REPORT)
    assert page.inner_text("h1") == "done Words, CountReducer"
    assert page.inner_text("#command") == f"job.py in.txt --report=job.html {' '.join(flags)}"
    facts = dict(text.split("\n") for text in page.locator("#facts div").all_inner_texts())
    expected = {"workers": "2", "records": "6", "keys": "3", "lost workers": "1", "skipped": "1"}
    assert facts.items() >= expected.items()
    assert {"worker 0", "driver"} <= set(page.locator("#timeline b").all_inner_texts())
    track = page.locator("#timeline .track").first.bounding_box()
    for kind in ("map", "lost", "reduce", "write"):
        box = page.locator(f"#timeline .track .{kind}").last.bounding_box()
        assert track["x"] <= box["x"] < box["x"] + box["width"] <= track["x"] + track["width"] + 2
    phases = [(row[1], *row[4:6]) for row in get_table_cells(page, "time")[:3]]
    assert phases == [
        ("map", "6 records", "5"),
        ("reduce", "3 keys", "3"),
        ("write", "3 pairs", ""),
    ]
    assert [row[:2] for row in get_table_cells(page, "keys")] == [
        ["a", "3"],
        ["b", "1"],
        ["die", "1"],
    ]
    assert get_table_cells(page, "counters") == [["lines", "5"]]
    assert "exited with status 3" in page.inner_text("#lost")
    assert "in.txt, line 5: ValueError: bad line" in page.inner_text("#skipped")
    assert get_table_cells(page, "rows") == [["a", "3"], ["b", "1"], ["die", "1"]]


def test_report_escapes_user_text(open_page):
    flags = "--reducer=FirstElementReducer", f"--delimiter={HTML_INJECTION}", "--max_bad_records=1"
    run_job([HTML_INJECTION, f"bad {HTML_INJECTION}", "nul\0 \u202eflip"], *flags)
    page = open_page(REPORT)
    assert get_table_cells(page, "rows") == [[HTML_INJECTION] * 2, [r"'nul\x00 \u202eflip'"] * 2]
    for section in ("command", "keys", "counters", "skipped"):
        assert HTML_INJECTION in page.inner_text(f"#{section}")
    assert page.locator("script, img").count() == 0

    run_job(["a", f"bad {HTML_INJECTION}"], "--num_clients=1", status=1)
    page = open_page(REPORT)
    assert page.inner_text("h1") == "failed Words"
    error = page.inner_text("#error")
    assert f"in.txt, line 2: ValueError: bad {HTML_INJECTION}" in error
    assert "raise ValueError(value)" in error
    assert page.locator("#timeline .track .unfinished").count() == 1
    assert page.locator("script, img, #rows").count() == 0


@pytest.mark.parametrize(
    "token_arguments", [["--token=hunter2 x"], ["--token", "hunter2 x"], ["-t", "hunter2 x"]]
)
def test_report_redacts_user_flag_values(token_arguments):
    process = run_job(
        ["leak"], "--loud", "--seed", "7", *token_arguments, "--pin", "90210777", status=1
    )
    assert "bad hunter2 x default-secret 90210777" in process.stderr
    text = REPORT.read_text()
    assert re.search(r"--loud --seed 7 (--token|-t)=\*\*\* --pin=\*\*\*", text)
    assert "ValueError: bad *** *** ***" in text
    assert not re.search("hunter2|default-secret|90210777", text)


def test_report_redacts_job_parameters_and_url_credentials():
    url = "https://ann:pw1@example.invalid/a?sig=pw2"

    class Fetch(mapreducer.BasicJob):
        parameters = {"password": ""}  # noqa: RUF012

        def run(self, input):
            return {input: self.password}

    mincepie.run(job=Fetch(password="opensesame"), input=url, report=REPORT)
    text = REPORT.read_text()
    assert text.count("https://***@example.invalid/a?***") == 2
    assert not re.search("ann:|pw1|pw2|opensesame", text)


@pytest.mark.parametrize(
    "text",
    [
        "s3://id:SECRET@bucket/key",
        "s3://id:SEC/RET+SECRET@bucket/key",
        "cannot read 'ftp://id:SECRET@x@host/a': gone",
        "https://SECRET@host",
        "zip://a.csv::az://box/a.zip?sig=SECRET&more=SECRET",
        "https://host/#token=SECRET",
        "https://flag.invalid/a?token=SECRET",
        format_repr(f"https://id:{'SECRET' * 40}@host/{'a' * 200}"),
        format_repr(f"https://host/{'a' * 200}?sig={'SECRET' * 40}"),
        format_repr(f"the key is 0123{'SECRET' * 40}4567"),
        repr("back\\slash SECRET"),
    ],
)
def test_redactor_masks_secrets(text):
    values = ["https://flag.invalid", [f"0123{'SECRET' * 40}4567"], "back\\slash SECRET"]
    assert "SEC" not in Redactor(values).redact_text(text)


def test_redactor_preserves_other_text():
    text = "10 pairs of True words in https://host/a.txt, for ann@host..."
    assert Redactor([10, True, None, "in", "word"]).redact_text(text) == text


def emit_skewed_keys(key, value):
    return [("hot", 1)] * 300 + [("warm", 1)] * 100 + [(value * 600 + n, 1) for n in range(600)]


def test_largest_keys_are_exact_without_combining():
    mincepie.run(
        emit_skewed_keys, lambda key, values: 0, Items(range(50)), report=REPORT, num_clients=2
    )
    assert read_largest_keys()[:2] == [("hot", "15,000"), ("warm", "5,000")]
    assert "Estimated" not in REPORT.read_text()


@pytest.mark.parametrize("container", [list, np.array, pa.array, pa.chunked_array])
def test_largest_keys_are_estimated_with_combining_reducer(container):
    keys = [-1, -2, -1, 0] * 250_000  # periodic, to expose sampling at a fixed stride
    keys[3::4] = range(250_000)

    def emit_keys(key, value):
        if container is list:
            return [(key, 1) for key in keys]
        return Columns(container([keys] if container is pa.chunked_array else keys), 1)

    result = mincepie.run(emit_keys, "SumReducer", Items([0]), report=REPORT, launch="inline")
    assert (result[-1], result[-2]) == (500_000, 250_000)
    estimates = [
        (key, int(n.removeprefix("about ").replace(",", ""))) for key, n in read_largest_keys()
    ]
    assert estimates[:2] == [("-1", pytest.approx(5e5, 0.1)), ("-2", pytest.approx(2.5e5, 0.1))]
    assert all(n == 1 for _, n in estimates[2:])
    assert "Estimated" in REPORT.read_text()


def test_metrics_sink_overrides_every_sink_method():
    assert {name for name in vars(Sink) if not name.startswith("_")} <= vars(MetricsSink).keys()


def test_largest_keys_are_listed_per_step():
    class TwoStepJob(mapreducer.BasicJob):
        def run(self, input):
            letters = mincepie.run(lambda k, v: [(v, 1)], "SumReducer", Items("aab"))
            return mincepie.run(lambda k, n: [("all", n)], "SumReducer", letters)

    mincepie.run(job=TwoStepJob, report=REPORT, launch="inline")
    assert read_largest_keys() == [("a", "2"), ("b", "1"), ("all", "2")]


def test_part_file_output_is_write_phase_of_same_step():
    mincepie.run(emit_skewed_keys, "SumReducer", Items(range(200)), output="parts/", report=REPORT)
    table = REPORT.read_text().partition('id="time"')[2].partition("</section>")[0]
    assert re.findall("<td>(map|reduce|merge|write)<", table) == ["map", "reduce", "merge", "write"]
    assert "<dt>steps" not in REPORT.read_text()


def test_report_size_is_bounded():
    request = Request.from_keywords({"mapper": emit_skewed_keys, "report": "job.html"})
    argv = ["job.py", *(f"{n}{'x' * 1000}" for n in range(5000))]
    config = SimpleNamespace(identity=SimpleNamespace(is_final_sort=False))
    with pytest.raises(JobError), monitor_job(request, [], CommandLine(argv, [], {})) as observer:
        for step in range(3000):
            task_count = 1000 if step % 300 == 0 else 3
            observer.on_step_start(f"Step{step}", config, 1000)
            observer.on_stage_start(Stage("map", ""), split_sequence(range(task_count)), [])
            for n in range(task_count):
                text = f"{step} {n} {'<' * 300}"
                output = TaskOutput("", (0, n), (0, n + 1), {}, 1, {text: 1}, [text * 10])
                metrics = TaskMetrics(f"host{n}", 0, 0, 0, 0, 1, 1, {text: n + 1}, True)
                observer.on_task_start(n, [Span(0, n)])
                observer.on_worker_loss(n, WorkerLost("died", f"host{n}", None, ""))
                observer.on_task_start(n, [Span(0, n)])
                observer.on_task_end(
                    n, TaskResult(output, TaskProgress(output.end, 1, 0, 0, {}), metrics)
                )
            observer.on_stage_end()
        raise JobError("start " + "long " * 1_000_000 + "end")
    text = REPORT.read_text()
    assert len(text) < 1_000_000
    for fact in ("steps</dt><dd>3,000", "40 of the 1,000 workers", "start long", "long end"):
        assert fact in text


def test_large_values_are_truncated():
    values = {"array": np.zeros(10**6), "list": [[0] * 1000] * 1000, "text": "x" * 10**6}
    values |= {"number": 10**5000, "\udcff": b"\xff"}
    mincepie.run(None, None, values, report=REPORT, launch="inline")
    assert len(REPORT.read_text()) < 15_000
    text = html.unescape(REPORT.read_text())
    assert all(f"<code>{key}</code>" in text for key in ("number", r"'\udcff'"))


def test_report_is_written_on_sigterm():
    run_job(["a"])
    Path("in.txt").write_text("wait\n")
    with subprocess.Popen([sys.executable, "job.py", "in.txt", "--report=job.html"]) as process:
        assert wait_until(Path("waiting").exists)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert "Stopped by SIGTERM." in REPORT.read_text()


def test_report_is_written_when_input_is_missing():
    with pytest.raises(UsageError):
        mincepie.run(emit_skewed_keys, None, "missing.txt", report=REPORT)
    assert "missing.txt" in REPORT.read_text().partition('id="error"')[2]


def test_report_write_failure_preserves_result(caplog, monkeypatch):
    monkeypatch.setattr(monitor.log, "propagate", True)
    os.mkdir("gone")
    result = mincepie.run(lambda k, v: [(os.rmdir("gone"), v)], None, {0: 1}, report="gone/a.html")
    assert dict(result) == {None: 1}
    assert "the report was not written" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"report": "missing/job.html"}, "does not exist"),
        ({"report": "job.py"}, "ends in .html"),
        ({"report": "s3://bucket/job.html"}, "local file"),
        ({"report": "page.html"}, "not an earlier report"),
        ({"report": "new.html", "output": "./new.html"}, "the output"),
        ({"input": "job.html"}, "would replace an input"),
        ({"input": "*.html"}, "would replace an input"),
        ({"input": [mincepie.Source(".")]}, "would replace an input"),
        ({"report": "link.html", "input": "job.html"}, "would replace an input"),
    ],
)
def test_invalid_report_path_is_rejected_before_job_starts(options, message):
    mincepie.run(None, None, {}, report=REPORT, launch="inline")
    Path("page.html").write_text("<p>mine")
    os.symlink(REPORT, "link.html")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(UsageError, match=message):
        mincepie.run(lambda k, v: os.mkdir("ran"), **{"input": {0: 0}, "report": REPORT, **options})
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_report_does_not_replace_redirected_stdout():
    with REPORT.open("w") as file:
        flags = "--mapper=WordCountMapper", "--report=job.html"
        streams = {"capture_output": False, "stdout": file, "stderr": subprocess.PIPE}
        process = run_command(*LAUNCH, *flags, input="a", status=2, **streams)
    assert "would replace the output" in process.stderr


@pytest.mark.parametrize("encode", [str.encode, json.dumps, quote, quote_plus])
def test_redactor_masks_encoded_secrets(encode):
    secret = 'hunter "é"/2'
    redacted = Redactor([secret]).redact_text(f"refused: {encode(secret)}")
    assert "hunter" not in redacted and "***" in redacted


def test_report_redacts_command_environment_variables():
    Path("in").write_text("a\n")
    mapper = "--map_command=TOKEN=opensesame cat"
    reducer = "--reduce_command=export KEY='two secrets'; echo refused $KEY >&2; exit 1"
    run_command(*LAUNCH, mapper, reducer, "in", f"--report={REPORT}", status=1)
    text = REPORT.read_text()
    assert "TOKEN=*** cat" in text and "refused ***" in text
    assert not re.search("opensesame|two secrets", text)
