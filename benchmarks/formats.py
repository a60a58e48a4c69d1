"""Compare each reader and writer with the plain library call, in single-core CPU seconds.

usage: python -m benchmarks.formats [--scale 1] [--repeats 3] [NAME...]

A reader is timed from the file path to its last record, and a writer from a Result to a closed
file. Each library call has the same input and output.
"""

import argparse
import csv
import gzip
import json
import pickle
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import mincepie
from benchmarks import datasets
from mincepie import mapreducer
from mincepie.core.options import Options

_SINGLE_THREADED = pyarrow.csv.ReadOptions(use_threads=False)


class Case(NamedTuple):
    name: str
    library_call: str
    run_mincepie: Callable[[], object]
    run_library: Callable[[], object]


def consume_records(records: Iterable[Any]) -> None:
    deque(records, 0)


def generate_post_rows(rng: np.random.Generator, row_count: int) -> Iterator[tuple[Any, ...]]:
    """Rows whose quoted bodies span lines."""
    yield "Id", "Score", "Body", "Title"
    line = '<p>See <a href="page">this page</a>, which says a good deal more about it.</p>\n'
    for number, size in enumerate(rng.integers(1, 20, row_count).tolist()):
        yield number, size * 7, line * size, f"Question {number}, in short"


def create_input_files(directory: Path, scale: float, pairs: mincepie.Result) -> None:
    rng = np.random.default_rng(1)
    (directory / "prices.csv").write_text(next(datasets.generate_prices(rng, 4 * scale)))
    (directory / "words.txt").write_text(next(datasets.generate_words(rng, 12 * scale)))
    (directory / "words.txt.gz").write_bytes(
        gzip.compress((directory / "words.txt").read_bytes(), 1)
    )
    with open(directory / "posts.csv", "w", newline="") as file:
        csv.writer(file).writerows(generate_post_rows(rng, int(100_000 * scale) + 1))
    pq.write_table(
        pyarrow.csv.read_csv(directory / "prices.csv"), directory / "prices.parquet", 1 << 17
    )
    for writer, name in ("Tsv", "tsv"), ("JsonLines", "jsonl"), ("Pickle", "pkl"):
        write_pairs(mapreducer.WRITER(f"{writer}Writer"), pairs, directory / f"pairs.{name}")


def write_pairs(writer_class: Any, pairs: mincepie.Result, path: Path) -> None:
    writer = writer_class()
    writer.options = Options(output=str(path))
    writer.write(pairs)


def build_reader_cases(directory: Path) -> Iterator[Case]:
    def build_case(
        reader: Any, name: str, call: str, library_function: Callable[[Any], Any]
    ) -> Case:
        path = directory / name

        def run_library() -> None:
            opener: Any = gzip.open if name.endswith(".gz") else open
            is_binary = "Batch" in type(reader).__name__ or name.endswith((".pkl", ".parquet"))
            with opener(path, "rb" if is_binary else "rt") as file:
                consume_records(library_function(file))

        return Case(
            f"{type(reader).__name__}, {name}",
            call,
            lambda: consume_records(reader.read(path)),
            run_library,
        )

    def read_arrow_csv(types: dict[str, Any], file: Any) -> Any:
        options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types))
        parse_options = pyarrow.csv.ParseOptions(newlines_in_values=True)
        return pyarrow.csv.open_csv(file.name, _SINGLE_THREADED, parse_options, options)

    def read_lines(file: Any) -> Any:
        return ((f"{file.name}:{index}", line.strip()) for index, line in enumerate(file))

    def read_blocks(file: Any) -> Any:
        return iter(lambda: file.read(1 << 20) + file.readline(), "")

    def read_parquet_batches(file: Any) -> Any:
        return pq.ParquetFile(file.name).iter_batches(use_threads=False)

    yield build_case(
        mapreducer.FileReader(), "words.txt", "a loop over open(), with keys", read_lines
    )
    for name in "words.txt", "words.txt.gz":
        yield build_case(mapreducer.TextBlockReader(), name, "read() and readline()", read_blocks)
    for name, types in (
        ("prices.csv", dict.fromkeys(["Open", "Close"], pa.float32())),
        ("posts.csv", dict.fromkeys(["Id", "Score", "Body", "Title"], pa.string())),
    ):
        yield build_case(mapreducer.CsvReader(), name, "csv.DictReader", csv.DictReader)
        yield build_case(
            mapreducer.CsvBatchReader(types), name, "pyarrow.csv", partial(read_arrow_csv, types)
        )
    yield build_case(
        mapreducer.TsvReader(), "pairs.tsv", "csv.reader", partial(csv.reader, delimiter="\t")
    )
    yield build_case(
        mapreducer.JsonLinesReader(), "pairs.jsonl", "json.loads", partial(map, json.loads)
    )
    yield build_case(
        mapreducer.ParquetReader(), "prices.parquet", "iter_batches", read_parquet_batches
    )
    yield build_case(
        mapreducer.PickleReader(),
        "pairs.pkl",
        "pickle.load",
        lambda file: pickle.load(file).items(),
    )


def build_writer_cases(path: Path, pairs: mincepie.Result) -> Iterator[Case]:
    def build_case(
        writer_class: Any, call: str, library_function: Callable[[Any], object], mode: str = "w"
    ) -> Case:
        def run_library() -> None:
            with open(path, mode) as file:
                library_function(file)

        return Case(
            writer_class.__name__,
            call,
            partial(write_pairs, writer_class, pairs, path),
            run_library,
        )

    def write_lines(format_line: Callable[[Any, Any], str], file: Any) -> None:
        file.writelines(format_line(key, value) for key, value in pairs.items())

    def write_rows(delimiter: str, file: Any) -> None:
        csv.writer(file, delimiter=delimiter).writerows(pairs.items())

    def write_parquet(file: Any) -> None:
        tables = [pa.table({"key": keys, "value": values}) for keys, values in pairs.batches()]
        pq.write_table(pa.concat_tables(tables), file)

    dumps = json.dumps
    yield build_case(mapreducer.TsvWriter, "csv.writer", partial(write_rows, "\t"))
    yield build_case(mapreducer.CsvWriter, "csv.writer", partial(write_rows, ","))
    for writer_class, call, format_line in (
        (
            mapreducer.JsonLinesWriter,
            "json.dumps",
            lambda key, value: dumps({"key": key, "value": value}) + "\n",
        ),
        (
            mapreducer.MRJobWriter,
            "json.dumps",
            lambda key, value: f"{dumps(key)}\t{dumps(value)}\n",
        ),
        (mapreducer.BasicWriter, "repr", lambda key, value: f"{key!r} : {value!r}\n"),
        (mapreducer.FileWriter, "repr", lambda key, value: f"{key!r}:{value!r}\n"),
    ):
        yield build_case(writer_class, call, partial(write_lines, format_line))
    yield build_case(mapreducer.ParquetWriter, "write_table", write_parquet, "wb")
    yield build_case(
        mapreducer.PickleWriter,
        "pickle.dump",
        lambda file: pickle.dump(dict(pairs.items()), file),
        "wb",
    )


def measure_cpu_time(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these")
    parser.add_argument("--scale", type=float, default=1, help="1 is about 80 MB a file")
    parser.add_argument("--repeats", type=int, default=3, help="the minimum time is shown")
    args = parser.parse_args()
    numbers = mincepie.Items(range(int(2_000_000 * args.scale) + 1))
    pairs = mincepie.run(
        lambda _, number: [(f"user{number:09d}", number * 7919)],
        "SumReducer",
        numbers,
        launch="inline",
    )
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        create_input_files(directory, args.scale, pairs)
        print(f"{'':34}{'mincepie':>9}{'library':>9}{'ratio':>7}  the library call")
        for case in (
            *build_reader_cases(directory),
            *build_writer_cases(directory / "output", pairs),
        ):
            if any(name in case.name for name in args.names or [""]):
                runs = [
                    (measure_cpu_time(case.run_mincepie), measure_cpu_time(case.run_library))
                    for _ in range(args.repeats)
                ]
                seconds, library_seconds = map(min, zip(*runs, strict=True))
                print(
                    f"{case.name:34}{seconds:9.3f}{library_seconds:9.3f}"
                    f"{seconds / library_seconds:7.2f}  {case.library_call}"
                )


if __name__ == "__main__":
    main()
