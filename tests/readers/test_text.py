"""Finding input files, and reading them as lines and blocks."""

import bz2
import gzip
import lzma
import os
import tracemalloc
from collections import Counter

import pyarrow as pa
import pytest

import mincepie
from mappers.wordcount import WordCountMapper
from tests.file_helpers import (
    get_error_message,
    read_pairs,
    read_values,
    run_at_every_split_size,
    save_file,
    write_pairs,
)
from tests.support import DATA, launch, needs_data

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def count_words(name, **options):
    return dict(mincepie.run(WordCountMapper, "SumReducer", name, launch="inline", **options))


def test_lines_and_keys_are_independent_of_split_size():
    text = "a\r\nb\x0cc\u2028d\n\ne"
    save_file("f", text)
    expected = {"f:0": "a", "f:1": "b\x0cc\u2028d", "f:2": "", "f:3": "e"}
    assert all(
        dict(item) == expected
        for item in run_at_every_split_size(text, lambda: read_pairs("FileReader", "f"))
    )


def test_blocks_are_whole_lines_with_lf_ends():
    text = "a\rb\r\nc\n\rd"
    for blocks in run_at_every_split_size(text, lambda: read_values("TextBlockReader", text)):
        assert "".join(blocks) == "a\nb\nc\n\nd"
        assert all(block.endswith("\n") for block in blocks[:-1])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252", "gb18030"])
def test_encodings_at_every_split_size(encoding):
    data = "thé\nthé\n".encode(encoding)
    encoding_options = {} if encoding == "utf-8-sig" else {"encoding": encoding}
    actual = run_at_every_split_size(
        data, lambda: count_words(save_file("f", data * 2), **encoding_options)
    )
    assert all(item == {"thé": 4} for item in actual)


@pytest.mark.parametrize(
    "reader", ["FileReader", "TextBlockReader", "TsvReader", "JsonLinesReader"]
)
def test_undecodable_byte_fails_only_its_line(reader):
    data = b"1\r\n2\n\xe9\n4\n"
    for message in run_at_every_split_size(
        data, lambda: get_error_message(read_values, reader, data)
    ):
        assert "in.txt, line 3" in message and "--encoding" in message
    assert (
        "".join(map(str, read_values(reader, data, max_bad_records=1))).replace("\n", "") == "124"
    )


def test_decoding_ignores_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = launch(
        "--mapper=WordCountMapper", "--reducer=SumReducer", input="é é", env=environment
    )
    assert process.stdout == "é\t2\n"


@pytest.mark.parametrize("repeat_count", [1, 2000])
def test_words_match_str_split(repeat_count):
    text = " a\xa0b\x1cc\x85d\u3000e\u200bf\n\n\tg\x0b \n" * repeat_count
    assert count_words(save_file("f", text)) == Counter(text.split())


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_all_compressed_members_are_read_and_truncation_fails(extension):
    data = COMPRESSORS[extension](b"a\n") + COMPRESSORS[extension](b"b\n" * 50)
    assert read_values("FileReader", data, f"f.{extension}") == ["a"] + ["b"] * 50
    for corrupt_data in data[:-5], b"not compressed at all\n":
        message = get_error_message(
            read_values, "FileReader", corrupt_data, f"f.{extension}", max_bad_records=5
        )
        assert f"cannot read f.{extension}" in message


@pytest.mark.parametrize("extension", COMPRESSORS)
@pytest.mark.parametrize("reader", ["JsonLinesReader", "CsvReader", "PickleReader"])
def test_zero_byte_compressed_file_fails(extension, reader):
    message = get_error_message(read_values, reader, b"", f"a.{extension}", max_bad_records=5)
    assert f"cannot read a.{extension}: it is truncated" in message


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_empty_compressed_output_is_valid_input(extension):
    assert dict(read_pairs("TsvReader", write_pairs({}, f"out.tsv.{extension}"))) == {}


@pytest.mark.parametrize(
    "reader", ["FileReader", "TextBlockReader", "JsonLinesReader", "CsvReader"]
)
def test_line_over_max_line_fails_early(reader):
    with open("f", "wb") as file:
        file.write(b"1\n2\n")
        file.truncate(8 << 30)  # sparse
    tracemalloc.start()
    message = get_error_message(read_pairs, reader, "f", max_line="1M")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "f, line 3" in message and "--max_line" in message
    assert peak < 50 << 20


def test_max_line_is_exact():
    assert read_values("FileReader", "abc\r\nd", max_line=3) == ["abc", "d"]
    assert "line 2" in get_error_message(read_values, "FileReader", "abc\r\nabcd", max_line=3)


def test_directories_globs_and_literal_glob_characters():
    for name in "d/b", "d/a", "d/sub/c", "d/.hidden", "d/_SUCCESS", "x[1]", "x1":
        save_file(name, "")
    assert list(read_pairs("BasicReader", "d").items()) == [(0, "d/a"), (1, "d/b"), (2, "d/sub/c")]
    assert list(read_pairs("BasicReader", ["x[1]", "d/[ab]"]).values()) == ["x[1]", "d/a", "d/b"]
    assert "no input matches" in get_error_message(read_pairs, "BasicReader", "y*")
    assert len(read_pairs("BasicReader", f"file://{os.getcwd()}/d")) == 3


def test_truncated_file_fails():
    save_file("f", "a line\n" * 500_000)
    message = get_error_message(
        read_pairs, "TextBlockReader", "f", lambda key, text: os.truncate("f", 1 << 20)
    )
    assert "shrunk" in message


@needs_data
def test_real_books():
    counts = count_words(DATA / "books" / "98-0.txt")
    assert (sum(counts.values()), len(counts), counts["the"]) == (138_965, 19_645, 7524)
    windows = DATA / "books" / "98-0.cp1252.txt"
    assert count_words(windows, encoding="cp1252") == counts
    assert "98-0.cp1252.txt, line" in get_error_message(count_words, windows)
