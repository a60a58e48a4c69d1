import csv
import math
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import mincepie
from mappers.stackexchange import SelectPosts, TagUsers, TfIdf, TopPosts, TopUsers
from tests.support import DATA, LAUNCH, MPIEXEC, launch, needs_data, run_command

POSTS = DATA / "posts"
QUERIES = POSTS / "Query*.csv"
HEADER = "Id,Score,OwnerUserId,Title,Tags\n"


def run_job(job, rows, **options):
    Path("posts.csv").write_text(HEADER + rows)
    return list(mincepie.run(job=job, input="posts.csv", launch="inline", **options).items())


def parse_weights(text):
    return {(owner, word): float(score) for owner, word, score in map(str.split, text.splitlines())}


@needs_data
@pytest.mark.parametrize("prefix", [[], [MPIEXEC, "-n", 2]], ids=["local", "mpi"])
def test_real_exports(prefix):
    def get_output(*flags):
        return run_command(*prefix, *LAUNCH, *flags).stdout

    assert get_output("--job=TopPosts", QUERIES) == (POSTS / "expected-top-posts.tsv").read_text()
    assert get_output("--job=TopUsers", QUERIES) == (POSTS / "expected-top-users.tsv").read_text()
    assert get_output("--job=TagUsers", "--tag=*java*", QUERIES) == "*java*\t244\n"
    hive = parse_weights((POSTS / "hive-top10-tfidf.tsv").read_text())
    assert parse_weights(get_output("--job=TfIdf", POSTS / "hive-top10.csv")) == pytest.approx(
        hive, abs=1e-6
    )
    get_output("--job=SelectPosts", "--output=posts.parquet", QUERIES)
    assert pq.read_table("posts.parquet").shape == (844, 7)


@needs_data
@pytest.mark.parametrize(("tag", "owners"), [("java", 84), ("git", 48), ("hadoop", 0)])
def test_real_tags(tag, owners):
    assert mincepie.run(job=TagUsers, input=QUERIES, tag=tag) == {tag: owners}


def test_sample_runs_with_no_input():
    assert launch("--job=TopUsers").stdout == "11\t65\n12\t25\n13\t-2\n"
    assert launch("--job=TagUsers").stdout == "*hadoop*\t2\n"


def test_selected_posts_have_real_columns():
    for name in ("posts.csv", "posts.parquet"):
        mincepie.run(job=SelectPosts, input=SelectPosts.sample, output=name)
    rows = pq.read_table("posts.parquet").to_pylist()
    assert rows[1] == {
        "Id": 2,
        "Score": 25,
        "ViewCount": 400,
        "OwnerUserId": 12,
        "OwnerDisplayName": "",
        "Title": "How much memory does a reducer need?",
        "Tags": "<hadoop-yarn><memory>",
    }
    with open("posts.csv", newline="", encoding="utf-8-sig") as file:
        texts = [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]
        assert list(csv.DictReader(file)) == texts


def test_selected_posts_can_be_read_back_from_parquet():
    mincepie.run(job=SelectPosts, input=SelectPosts.sample, output="posts.parquet")
    options = {"input": "posts.parquet", "reader": "ParquetReader", "launch": "inline"}
    assert mincepie.run(job=TopUsers, **options) == {11: 65, 12: 25, 13: -2}
    assert mincepie.run(job=TagUsers, **options) == {"*hadoop*": 2}


@pytest.mark.parametrize(
    ("reader", "row", "message"),
    [
        ("CsvReader", "1,5,7,t,", "leave out --reader"),
        ("CsvBatchReader", "1,many,7,t,", "in the column Score"),
    ],
)
def test_rows_from_another_reader_are_checked(reader, row, message):
    with pytest.raises(mincepie.JobError, match=f"posts.csv.*{message}"):
        run_job(TopUsers, f"{row}\n", reader=reader)


def test_duplicate_id_keeps_first_row_and_titles_may_repeat():
    rows = "1,5,7,Same,<a>\n2,9,8,Same,|a|b|\n1,99,9,Edited,<b>\n3,1,,Orphan,<b>\n"
    assert run_job(TopPosts, rows) == [("Same", 9), ("Same", 5), ("Orphan", 1)]
    assert run_job(TopPosts, rows, limit=1) == [("Same", 9)]
    assert run_job(TopUsers, rows) == [(8, 9), (7, 5)]
    assert [run_job(TagUsers, rows, tag=tag) for tag in "aB"] == [[("a", 2)], [("B", 1)]]


@pytest.mark.parametrize("tag", ["<a>", "|a|", " a"])
def test_tag_accepts_export_syntax(tag):
    assert run_job(TagUsers, "1,5,7,t,<a>\n2,5,8,t,<ab>\n", tag=tag) == [(tag, 1)]


@pytest.mark.parametrize("tag", ["<a><b>", "a|b", "a,b", "a b", ""])
def test_invalid_tag_pattern_is_rejected(tag):
    with pytest.raises(mincepie.UsageError, match="--tag is one tag"):
        run_job(TagUsers, "1,5,7,t,<a><b>\n", tag=tag)


def test_limit_defaults_to_ten():
    rows = "".join(f"{n},{n},{n},t{n},\n" for n in range(15))
    assert [len(run_job(TopUsers, rows, limit=limit)) for limit in (None, 12)] == [10, 12]


def test_tf_idf():
    rows = '1,9,7,"The pie, the tart",\n2,8,7,Pie?,\n3,7,8,A pie,\n4,1,,No owner,\n'
    pie = math.log10(4 / 2) + 1
    weights = {(7, "pie"): 2 / 3 * pie, (7, "tart"): (math.log10(4) + 1) / 3, (8, "pie"): pie}
    assert dict(run_job(TfIdf, rows, top_posts=0)) == pytest.approx(weights)
    assert run_job(TfIdf, rows, top_posts=1) == [((7, "pie"), 0.5), ((7, "tart"), 0.5)]


@pytest.mark.parametrize(
    ("job", "row", "column"),
    [
        (TopUsers, "2,many,7,t,", "Score"),
        (TopUsers, "2,,7,t,", "Score"),
        (TopPosts, ",1,7,t,", "Id"),
        (TagUsers, "2,1,7,t,a b", "Tags"),
    ],
)
def test_invalid_cell_error_has_file_column_and_line(job, row, column):
    rows = f'1,5,7,"two\nlines",<a>\n{row}\n'
    with pytest.raises(mincepie.JobError, match=f"step 1.*posts.csv, line 4.*{column}"):
        run_job(job, rows)
    valid_row = {TopUsers: [(7, 5)], TopPosts: [("two\nlines", 5)], TagUsers: [("*hadoop*", 0)]}
    assert run_job(job, rows, max_bad_records=1) == valid_row[job]


def test_missing_column_is_reported():
    with pytest.raises(mincepie.JobError, match=r"(?s)posts.csv.*ViewCount"):
        run_job(SelectPosts, "1,5,7,t,\n")


def test_user_flag_overrides_job_parameter():
    Path("mine.py").write_text("import gflags\ngflags.DEFINE_integer('tag', 0, 'Mine.')\n")
    assert launch("--module=mine", "--job=TagUsers", "--tag=3").stdout == "*hadoop*\t2\n"
