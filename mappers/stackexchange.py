"""Queries on Stack Exchange posts, from Data Explorer's CSV exports.

Paged queries overlap, so each job first keeps one copy of every Id: the first in the input.
"""

import fnmatch
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import mincepie
from mincepie import mapreducer

PairIterator = Iterator[tuple[Any, Any]]

_COLUMN_TYPES = {
    "Id": "int64",
    "Score": "int64",
    "ViewCount": "int64",
    "OwnerUserId": "int64",
    "OwnerDisplayName": "string",
    "Title": "string",
    "Tags": "string",
}
_BUCKET_COUNT = 31  # each bucket is one in-memory table and one reduce call
_TAG_PATTERN = re.compile(r"[^<>|\s]+")
_TAG_LIST_PATTERN = re.compile(r"(<[^<>|]+>)*|\|([^<>|]+\|)+")
_WORD_PATTERN = re.compile(r"""[^\s.,?!:;()<>\[\]"'\\]+""")
# The Snowball English stop words, as Apache Hivemall has them (Apache License 2.0).
_STOP_WORDS = frozenset(
    """
    a about above after again against all am an and any are as at be because been before being
    below between both but by can did do does doing don down during each few for from further had
    has have having he her here hers herself him himself his how i if in into is it its itself just
    me more most my myself no nor not now of off on once only or other our ours ourselves out over
    own s same she should so some such t than that the their theirs them themselves then there
    these they this those through to too under until up very was we were what when where which
    while who whom why will with you your yours yourself yourselves
    """.split()  # noqa: SIM905
)


class BucketByIdMapper(mapreducer.BasicMapper):
    """Partitions batches of rows by Id, so that duplicates of a post reach the same bucket."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self.reader = mapreducer.CsvBatchReader(
            {name: _COLUMN_TYPES[name] for name in schema.names}
        )

    def map(self, key: Any, value: Any) -> PairIterator:
        if getattr(value, "schema", None) != self.schema:
            value = _cast_to_schema(value, self.schema)
        _validate_rows(value)
        buckets = value["Id"].to_numpy() % _BUCKET_COUNT
        order = buckets.argsort(kind="stable")
        rows = value.take(order)
        boundaries = buckets[order].searchsorted(range(_BUCKET_COUNT + 1)).tolist()
        for bucket, (start, stop) in enumerate(pairwise(boundaries)):
            if start < stop:
                yield bucket, rows[start:stop].serialize().to_pybytes()


def _cast_to_schema(rows: Any, schema: Any) -> Any:
    """Cast rows from another --reader to `schema`, since they are serialized without one."""
    import pyarrow as pa

    if not isinstance(rows, pa.RecordBatch):
        raise mincepie.BadInput("this job needs Arrow batches; leave out --reader for CSV")
    columns = []
    for field in schema:
        if field.name not in rows.column_names:
            names = ", ".join(rows.column_names)
            raise mincepie.BadInput(f"no column is named {field.name}; the columns are {names}")
        try:
            column = rows[field.name].cast(field.type)
        except pa.ArrowException as error:
            raise mincepie.BadInput(f"in the column {field.name}: {error}") from None
        columns.append(column.fill_null("") if field.type == pa.string() else column)
    return pa.record_batch(columns, schema=schema)


def _validate_rows(rows: Any) -> None:
    for name in ("Id", "Score"):
        if name in rows.column_names and rows[name].null_count:
            raise mincepie.BadInput(f"{name} is not a number", rows[name].to_pylist().index(None))
    for row, tags in enumerate(rows["Tags"].to_pylist() if "Tags" in rows.column_names else ()):
        if not _TAG_LIST_PATTERN.fullmatch(tags.strip()):
            raise mincepie.BadInput(f"Tags is not written <a><b> or |a|b|: {tags!r}", row)


class DeduplicateReducer(mapreducer.BasicReducer):
    """Keeps the first row with each Id in a bucket."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema

    def reduce(self, key: int, values: Sequence[bytes]) -> Any:
        import numpy as np
        import pyarrow as pa

        rows = pa.Table.from_batches(pa.ipc.read_record_batch(data, self.schema) for data in values)
        _, first_indices = np.unique(rows["Id"].to_numpy(), return_index=True)
        return rows.take(first_indices)


class _PostsJob(mapreducer.BasicJob):
    sample = Path(__file__).parent / "samples" / "posts.csv"

    def read_posts(self, input: Any, *names: str) -> mincepie.Result:
        """Return Arrow tables of deduplicated posts, with Id and the columns in `names`."""
        # Imported lazily, so that other jobs start sooner, but before workers are forked.
        import pyarrow as pa
        import pyarrow.compute

        schema = pa.schema([(name, _COLUMN_TYPES[name]) for name in ("Id", *names)])
        return mincepie.run(BucketByIdMapper(schema), DeduplicateReducer(schema), input)


def _iterate_rows(posts: Any, *names: str) -> Iterator[tuple[Any, ...]]:
    return zip(*(posts[name].to_pylist() for name in names), strict=True)


@mapreducer.REGISTER_JOB
class SelectPosts(_PostsJob):
    """Each post's main columns, without its body."""

    values_only = True

    def run(self, input: Any) -> Mapping[Any, Any]:
        return mincepie.run(
            key_posts_by_id, None, self.read_posts(input, *list(_COLUMN_TYPES)[1:]), sort="key"
        )


def key_posts_by_id(bucket: int, posts: Any) -> PairIterator:
    return ((post["Id"], post) for post in posts.to_pylist())


@mapreducer.REGISTER_JOB
class TopPosts(_PostsJob):
    """Titles and scores, highest first."""

    sort, limit = "value", 10

    def run(self, input: Any) -> Mapping[Any, Any]:
        return mincepie.run(select_title_scores, None, self.read_posts(input, "Title", "Score"))


def select_title_scores(bucket: int, posts: Any) -> PairIterator:
    return _iterate_rows(posts, "Title", "Score")


@mapreducer.REGISTER_JOB
class TopUsers(_PostsJob):
    """Owners and their total scores, highest first."""

    sort, limit = "value", 10

    def run(self, input: Any) -> Mapping[Any, Any]:
        posts = self.read_posts(input, "OwnerUserId", "Score")
        return mincepie.run(select_owner_scores, mapreducer.SumReducer, posts)


def select_owner_scores(bucket: int, posts: Any) -> mapreducer.Columns:
    owned_posts = posts.drop_null()
    return mapreducer.Columns(owned_posts["OwnerUserId"], owned_posts["Score"])


@mapreducer.REGISTER_JOB
class TagUsers(_PostsJob):
    """How many owners have used a tag."""

    tag = "*hadoop*"
    parameters: ClassVar = {"tag": "a tag, or a pattern with * and ?."}

    def run(self, input: Any) -> Mapping[Any, Any]:
        patterns = _TAG_PATTERN.findall(self.tag)  # so that it may be copied from an export, as <a>
        if len(patterns) != 1 or "," in self.tag:
            raise mincepie.UsageError(f"--tag is one tag or one pattern, not {self.tag!r}")
        posts = self.read_posts(input, "OwnerUserId", "Tags")
        owners = mincepie.run(TagOwnerMapper(patterns[0]), mapreducer.CountDistinctReducer, posts)
        return {self.tag: owners.get(patterns[0], 0)}


class TagOwnerMapper(mapreducer.BasicMapper):
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def map(self, key: int, value: Any) -> PairIterator:
        for owner, tags in _iterate_rows(value.drop_null(), "OwnerUserId", "Tags"):
            if fnmatch.filter(_TAG_PATTERN.findall(tags.lower()), self.pattern.lower()):
                yield self.pattern, owner


@mapreducer.REGISTER_JOB
class TfIdf(_PostsJob):
    """Each word's weight in the titles of each owner of a top post."""

    top_posts = 10
    parameters: ClassVar = {"top_posts": "how many posts to take, by score; 0 for all."}

    def run(self, input: Any) -> Mapping[Any, Any]:
        if self.top_posts < 0:
            raise mincepie.UsageError(f"--top_posts must be at least 0, not {self.top_posts}")
        posts = self.read_posts(input, "OwnerUserId", "Title", "Score")
        sort_options = {"sort": "value", "limit": self.top_posts} if self.top_posts else {}
        top_posts = mincepie.run(select_post_scores, None, posts, **sort_options)
        frequencies = mincepie.run(
            select_owner_titles, compute_term_frequencies, top_posts, sort="none"
        )
        return mincepie.run(None, TfIdfReducer(len(top_posts)), frequencies)


def select_post_scores(bucket: int, posts: Any) -> PairIterator:
    return zip(
        _iterate_rows(posts, "Id", "OwnerUserId", "Title"), posts["Score"].to_pylist(), strict=True
    )


def select_owner_titles(post: tuple[int, int | None, str], score: int) -> PairIterator:
    _, owner, title = post
    if owner is not None:
        yield owner, title


def compute_term_frequencies(owner: int, titles: Sequence[str]) -> PairIterator:
    words = (word for title in titles for word in _WORD_PATTERN.findall(title.lower()))
    counts = Counter(word for word in words if word not in _STOP_WORDS)
    total = counts.total()
    for word, count in counts.items():
        yield word, (owner, count / total)


class Term(NamedTuple):
    """The fields name the columns in CSV and Parquet."""

    owner: int
    word: str


class TfIdfReducer(mapreducer.BasicReducer):
    """Multiplies a word's term frequencies by its inverse document frequency."""

    def __init__(self, post_count: int) -> None:
        self.post_count = post_count

    def reduce(self, key: str, values: Sequence[tuple[int, float]]) -> PairIterator:
        inverse_frequency = math.log10(self.post_count / len(values)) + 1
        for owner, frequency in values:
            yield Term(owner, key), frequency * inverse_frequency
