"""The current code reads every record of the release's outputs. Charts have no reader."""

import sys

import pytest

import mincepie
from tests.release.programs.write_outputs import PAIRS, TWO_PART_PAIR_COUNT
from tests.release.support import PROGRAMS, build_environment
from tests.support import run_command

READERS = {
    "tsv": "TsvReader",
    "txt": "TsvReader",
    "csv": "CsvReader",
    "jsonl": "JsonLinesReader",
    "ndjson": "JsonLinesReader",
    "parquet": "ParquetReader",
    "pkl": "PickleReader",
    "pickle": "PickleReader",
}
COMPRESSIBLE = ("tsv", "csv", "jsonl", "pkl")
OUTPUTS = [
    *(f"file.{extension}" for extension in READERS),
    *(f"file.{name}.{codec}" for name in COMPRESSIBLE for codec in ("gz", "bz2", "xz", "zst")),
    *(f"parts.{extension}/" for extension in (*COMPRESSIBLE, "parquet", "csv.gz", "jsonl.zst")),
]
ROWS = [{"Item": "apple", "Amount": "1.5"}, {"Item": "pear", "Amount": "2"}]


@pytest.fixture(scope="module")
def output_directory(release_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    program = sys.executable, PROGRAMS / "write_outputs.py"
    run_command(*program, *OUTPUTS, cwd=directory, env=build_environment(release_directory))
    return directory


def read_records(path, reader):
    return list(mincepie.run(input=path, reader=reader, launch="inline").items())


@pytest.mark.parametrize("name", OUTPUTS)
def test_reader_returns_every_released_pair(output_directory, name):
    reader = READERS[name.rstrip("/").split(".")[1]]
    records = read_records(output_directory / name, reader)
    if reader == "ParquetReader":
        records = [(key, row) for key, batch in records for row in batch.to_pylist()]
    if reader not in ("TsvReader", "PickleReader"):
        records = [(row["key"], row["value"]) for _, row in records]
    value_type = str if reader in ("TsvReader", "CsvReader") else int
    assert records == [(key, value_type(value)) for key, value in PAIRS.items()]


@pytest.mark.parametrize(
    ("writer", "expected"),
    [
        ("MRJobWriter", ['"apple"\t3', '"pear"\t[1]']),
        ("BasicWriter", ["'apple' : 3", "'pear' : [1]"]),
        ("FileWriter", ["'apple':3", "'pear':[1]"]),
    ],
)
def test_file_reader_returns_every_released_line(output_directory, writer, expected):
    records = read_records(output_directory / f"{writer}.txt", "FileReader")
    assert [line for _, line in records] == expected


def test_reader_returns_every_part_in_order(output_directory):
    directory = output_directory / "two_parts.tsv.gz"
    assert len(list(directory.glob("part-*"))) == 2
    expected = [(str(index), str(index)) for index in range(TWO_PART_PAIR_COUNT)]
    assert read_records(directory, "TsvReader") == expected


@pytest.mark.parametrize("name", ["rows.pkl", "row_list.pkl"])
def test_pickle_reader_returns_released_csv_rows(output_directory, name):
    assert [row for _, row in read_records(output_directory / name, "PickleReader")] == ROWS


def test_plain_pickle_load_finds_released_classes(output_directory):
    """In a new interpreter, where no import of mincepie can have registered an alias."""
    program = (
        "import pickle\n"
        "rows, row_list, nested = (\n"
        "    pickle.load(open(f'{name}.pkl', 'rb')) for name in ('rows', 'row_list', 'result')\n"
        ")\n"
        "print([*rows.values(), *row_list, *nested['result'].values()], row_list[0]['ITEM'])"
    )
    assert run_command(sys.executable, "-c", program, cwd=output_directory).stdout == (
        f"{ROWS * 3} apple\n"
    )
