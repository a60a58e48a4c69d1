"""`scenarios.py NAME WORKER_COUNT` runs `run_NAME` and prints its pairs and counters."""

import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

from call_log import record_call

import mincepie
from mincepie import Columns, Items, Source, mapreducer

DIRECTORY = Path(__file__).parent
WORD_COUNTS = None  # a Result, set by MultiStepJob


def map_mixed_keys(key, line):
    record_call("map", key)
    for word in line.split():
        yield word, key
    for mixed_key in (None, 7, 2.5, b"bytes", ("tuple", 1), date(2024, 2, 29), Decimal("1.10")):
        yield mixed_key, len(line)


def reduce_to_list(key, values):
    record_call("reduce", key)
    return list(values)


def run_functions(**options):
    return mincepie.run(map_mixed_keys, reduce_to_list, "text", reader="FileReader", **options)


class FractionMapper(mapreducer.BasicMapper):
    reader = "IterateReader"

    def __init__(self, value_count):
        self.value_count = value_count

    def map(self, key, number):
        record_call("map", key)
        self.count("values", self.value_count)
        for index in range(self.value_count):
            yield index % 2, number / 10 + index


def run_mean(**options):
    # A call yields enough values for each key that its block holds partial means.
    return mincepie.run(FractionMapper(40), "MeanReducer", "6", **options)


class BatchMapper(mapreducer.BasicMapper):
    batch_size = 3

    def map_batch(self, keys, values):
        record_call("map", keys)
        self.count("batches")
        return [(value % 4, value) for value in values]


def run_selecting(**options):
    return mincepie.run(BatchMapper, "MaxReducer", Items(range(17)), sort="value", **options)


def map_row(key, row):
    record_call("map", key)
    yield row["item"], row


def reduce_rows(key, rows):
    record_call("reduce", key)
    # The header is "Amount": a row loaded from a block must still ignore case.
    return [(row["AMOUNT"], dict(row)) for row in rows]


def run_csv_rows(**options):
    return mincepie.run(map_row, reduce_rows, "sales", reader="CsvReader", **options)


class ColumnsMapper(mapreducer.BasicMapper):
    def map(self, key, batch):
        record_call("map", key)
        self.count("rows", len(batch))
        return Columns(batch["item"], batch["amount"])


def map_typed_row(key, row):
    record_call("row_map", key)
    yield row["item"], row["amount"]


def run_readers(**options):
    types = {"item": str, "amount": float}
    sources = [
        Source("sales", ColumnsMapper, mapreducer.CsvBatchReader(types)),
        Source("sales.parquet", ColumnsMapper, mapreducer.ParquetReader(["item", "amount"])),
        Source("sales", map_typed_row, mapreducer.CsvReader(types, optional=["note"])),
    ]
    return mincepie.run(None, "SumReducer", sources, **options)


def map_words(key, line):
    record_call("map", key)
    return [(word, 1) for word in line.split()]


class LookupMapper(mapreducer.BasicMapper):
    def __init__(self, first_rows):
        self.first_rows = first_rows

    def map(self, word, count):
        record_call("lookup_map", word)
        self.count("lookups")
        yield word[0], (int(count) + WORD_COUNTS[word], self.first_rows)


class MultiStepJob(mapreducer.BasicJob):
    """Results as an input, a global, a parameter and a value; and a file between two steps."""

    scale = 1
    parameters = {"scale": "a factor."}  # noqa: RUF012

    def run(self, input):
        global WORD_COUNTS
        WORD_COUNTS = mincepie.run(
            map_words, "CountReducer", input, reader="FileReader", output="counts.tsv"
        )
        first_rows = mincepie.run(
            map_row_untraced, "FirstElementReducer", "sales", reader="CsvReader"
        )
        lookups = Source("counts.tsv", LookupMapper(first_rows), "TsvReader")
        groups = mincepie.run(None, "IdentityReducer", lookups)

        def map_group(initial, values):  # its closure holds the job, and so the job's options
            record_call("last_map", initial)
            for count, rows in values:
                yield initial, self.scale * count + float(rows["apple"]["amount"])

        return mincepie.run(None, "SumReducer", [Source(groups, map_group), {"zero": 0}])


def map_row_untraced(key, row):
    yield row["item"], row


def run_steps(**options):
    return mincepie.run(job=MultiStepJob, input="text", scale=3, **options)


def run_commands(**options):
    program = f"'{sys.executable}' -S '{DIRECTORY / 'streaming.py'}'"
    commands = {"map_command": f"{program} map", "reduce_command": f"{program} reduce"}
    return mincepie.run(input="text", reduce_tasks=5, **commands, **options)


def run_mrjob(**options):
    return mincepie.run(mrjob=DIRECTORY / "mrjob_steps.py", input="text", **options)


def run_mrjob_raw(**options):
    return run_mrjob(mrjob_args=["--raw"], **options)


if __name__ == "__main__":
    name, worker_count = sys.argv[1:]
    result = globals()[f"run_{name}"](checkpoint="checkpoint", num_clients=int(worker_count))
    print(*result.items(), result.counters, sep="\n")
