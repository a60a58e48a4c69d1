"""The bundled word count: against str.split(), and on real books."""

import random
import sys
from collections import Counter

import pytest

import mincepie
from mappers.wordcount import WordCountMapper, WordCountReducer, split_words
from tests.support import DATA, needs_data

SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
LETTERS = "ab.\0\x1b\x7fé\u180e\u200b\u2060\U0001f600"


def generate_text(rng, length):
    alphabet = [*rng.sample(SPACES, rng.randrange(4)), *rng.sample(LETTERS, rng.randrange(1, 4))]
    return "".join(rng.choices(alphabet, k=length))


def test_split_words_matches_str_split():
    rng = random.Random(0)
    texts = [generate_text(rng, rng.randrange(12)) for _ in range(3000)]
    for text in [*texts, *(f"{space}a{space}b{space * 2}c{space}" for space in SPACES)]:
        assert split_words(text).to_pylist() == text.split()


def test_counts_over_long_and_short_files(tmp_path):
    rng, expected = random.Random(0), Counter()
    for number in range(30):
        text = "start " + generate_text(rng, rng.choice([10, 9000]))
        (tmp_path / f"{number}.txt").write_bytes(text.encode())
        expected.update(text.split())
    result = mincepie.run(WordCountMapper, WordCountReducer, tmp_path, num_clients=2)
    assert list(result.items()) == sorted(expected.items())


def test_direct_map_call_returns_pairs():
    for repeats in (1, 3000):
        assert list(WordCountMapper().map(0, "a b " * repeats)) == [("a", 1), ("b", 1)] * repeats


@needs_data
@pytest.mark.parametrize(("name", "encoding"), [("98-0.txt", None), ("98-0.cp1252.txt", "cp1252")])
def test_english_book_word_counts(name, encoding, tmp_path):
    options = {"encoding": encoding, "writer": "MRJobWriter", "output": "out"}
    counts = mincepie.run(WordCountMapper, "SumReducer", DATA / "books" / name, **options)
    assert (sum(counts.values()), len(counts)) == (138_965, 19_645)
    subset = {
        "the": 7524,
        "breath,": 7,
        "breath.": 2,
        "breathe": 3,
        "breathing": 5,
        "breathing,": 3,
    }
    assert {word: counts[word] for word in subset} == subset
    assert '"breath--\\u201ca"\t1' in (tmp_path / "out").read_text().splitlines()


@needs_data
def test_wrong_encoding_names_file_and_flag():
    with pytest.raises(mincepie.JobError, match=r"98-0\.cp1252\.txt, line \d+.*--encoding"):
        mincepie.run(WordCountMapper, "SumReducer", DATA / "books" / "98-0.cp1252.txt")


@needs_data
def test_german_book_word_counts():
    counts = mincepie.run(WordCountMapper, "SumReducer", DATA / "books" / "22367-0.txt")
    assert (sum(counts.values()), len(counts)) == (19_326, 5_131)
