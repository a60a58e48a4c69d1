"""The examples in the installed mrjob package, compared with mrjob's own runs of them."""

import io
import json
from importlib.util import find_spec
from pathlib import Path

import pytest

import mincepie
from tests.compat.support import run_with_mincepie, run_with_mrjob
from tests.support import DATA, launch, needs_data, require

MRJOB_SPEC = find_spec("mrjob")
EXAMPLES = Path(MRJOB_SPEC.origin if MRJOB_SPEC else ".").parent / "examples"
POEMS = EXAMPLES / "docs-to-classify"
POEM = POEMS / "the_four_friends-milne-animals.txt"

ARGUMENTS_BY_EXAMPLE = {
    "mr_count_lines_by_file": [POEMS],
    "mr_count_lines_right": [POEMS],
    "mr_grep": ["-r", "local", "--num-cores=1", "-e", "James", POEM],
    "mr_most_used_word": [POEMS],
    "mr_next_word_stats": [POEMS],
    "mr_nick_nack": [POEM],
    "mr_nick_nack_input_format": [POEM],
    "mr_text_classifier": sorted(POEMS.glob("t*")),
    "mr_wc": [POEMS],
    "mr_word_freq_count": [POEMS],
    "mr_words_containing_u_freq_count": ["-r", "local", "--num-cores=1", POEM],
}
FRAMEWORK_BY_EXAMPLE = {
    "mr_jar_step_example": "Hadoop",
    "mr_spark_most_used_word": "Spark",
    "mr_spark_wordcount": "Spark",
    "mr_spark_wordcount_script": "Spark",
    "mr_sparkaboom": "Spark",
}


@pytest.fixture(autouse=True)
def require_mrjob():
    require(MRJOB_SPEC, "mrjob")


def get_example_path(name):
    return EXAMPLES / f"{name}.py"


def parse_normalized(output):
    """Parse JSON lines, ignoring dict order and the rounding that summation order causes."""
    fields = output.replace(b"\t", b"\n").splitlines()
    return [json.loads(field, parse_float=lambda text: round(float(text), 9)) for field in fields]


def test_every_example_is_covered():
    tested_separately = {"mr_boom", "mr_count_lines_wrong", "mr_log_sampler", "mr_phone_to_url"}
    assert {path.stem for path in EXAMPLES.glob("mr_*.py")} == {
        *ARGUMENTS_BY_EXAMPLE,
        *FRAMEWORK_BY_EXAMPLE,
        *tested_separately,
    }


@pytest.mark.parametrize("name", ARGUMENTS_BY_EXAMPLE)
def test_example_output_matches_mrjob(name):
    expected = run_with_mrjob(get_example_path(name), *ARGUMENTS_BY_EXAMPLE[name])
    actual = run_with_mincepie(
        get_example_path(name),
        *(argument for argument in ARGUMENTS_BY_EXAMPLE[name] if argument != "--num-cores=1"),
    )
    assert expected
    if name == "mr_text_classifier":
        actual, expected = parse_normalized(actual), parse_normalized(expected)
    assert actual == expected


@needs_data
def test_command_line_word_count_matches_mrjob():
    argv = get_example_path("mr_word_freq_count"), DATA / "books" / "98-0.txt"
    assert launch(f"--mrjob={argv[0]}", argv[1], encoding=None).stdout == run_with_mrjob(*argv)


def test_per_task_counts_have_same_total():
    def sum_counts(output):
        return sum(int(line.split()[1]) for line in output.splitlines())

    argv = get_example_path("mr_count_lines_wrong"), POEMS
    assert sum_counts(run_with_mincepie(*argv)) == sum_counts(run_with_mrjob(*argv))


def test_log_sampler_returns_random_subset():
    Path("log").write_text("".join(f"line {n}\n" for n in range(500)))
    sample = (
        run_with_mincepie(get_example_path("mr_log_sampler"), "--sample-size=20", "log")
        .decode()
        .splitlines()
    )
    assert len(set(sample) & set(Path("log").read_text().splitlines())) == len(sample) == 20
    assert sample != [f"line {n}" for n in range(20)]


def test_file_argument_is_uploaded():
    Path("stop").write_text("the\nand\na\nhis\n")
    argv = get_example_path("mr_most_used_word"), "--stop-words-file", "stop", POEM
    assert run_with_mincepie(*argv) == run_with_mrjob(*argv)


def test_mapper_raw_reads_warc_files():
    require(find_spec("warcio"), "warcio")
    from warcio.warcwriter import WARCWriter

    for name, is_compressed in ("a.wet", False), ("b.wet.gz", True):
        with open(name, "wb") as file:
            writer = WARCWriter(file, gzip=is_compressed)
            for n in range(3):
                text = io.BytesIO(b"Call 415-555-010%d or (800) 555 0199." % (n + is_compressed))
                url, content_type = f"http://{name}.example/{n}", "text/plain"
                writer.write_record(
                    writer.create_warc_record(
                        url, "conversion", text, warc_content_type=content_type
                    )
                )
    argv = get_example_path("mr_phone_to_url"), "a.wet", "b.wet.gz"
    actual = run_with_mincepie(*argv)
    assert actual == run_with_mrjob(*argv)
    assert len(actual.splitlines()) == 5


def test_exception_raises_job_error_with_traceback():
    with pytest.raises(mincepie.JobError, match=r"(?s)BOOM.*mr_boom\.py"):
        mincepie.run(mrjob=get_example_path("mr_boom"), input=POEM)


@pytest.mark.parametrize("name", FRAMEWORK_BY_EXAMPLE)
def test_spark_and_jar_steps_are_refused(name):
    message = f"step 1 of {name}.py .* needs {FRAMEWORK_BY_EXAMPLE[name]}"
    with pytest.raises(mincepie.UsageError, match=message):
        mincepie.run(mrjob=get_example_path(name), input=POEM)
