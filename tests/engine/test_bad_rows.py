"""Where a record holds many rows, --max_bad_records loses only those that it lists."""

from pathlib import Path

import pyarrow as pa
import pytest

import mincepie
from mincepie import BadInput, Items, JobError, mapreducer


class NumberMapper(mapreducer.BasicMapper):
    reader = "TextBlockReader"

    def map(self, key, value):
        cells = value.splitlines() if isinstance(value, str) else value["n"].to_pylist()
        for row, cell in reversed(list(enumerate(cells))):  # errors arrive out of row order
            self.count("rows")
            if cell == "x":
                raise BadInput("no number", row)
        return [("n", int(cell)) for cell in cells]


def run_with_limit(input, limit, **options):
    options |= {"max_bad_records": limit, "launch": "inline"}
    return mincepie.run(NumberMapper, "IdentityReducer", input, **options)


def test_bad_lines_of_text_block_are_skipped():
    Path("in.txt").write_text("x\n1\n2\nx\nx\n3\nx")
    result = run_with_limit("in.txt", 4)
    assert (result["n"], result.counters["rows"]) == ([1, 2, 3], 3)
    assert sorted(result.skipped) == [f"in.txt, line {n}: no number" for n in (1, 4, 5, 7)]
    with pytest.raises(JobError, match="--max_bad_records=3"):
        run_with_limit("in.txt", 3)


def test_many_bad_rows_of_arrow_batch_are_skipped():
    result = run_with_limit(Items([pa.record_batch({"n": ["1", *["x"] * 1100, "2"]})]), 1100)
    assert (result["n"], len(set(result.skipped))) == ([1, 2], 1100)


def test_error_without_row_skips_remaining_rows_as_one_entry():
    Path("in.txt").write_text("1\nx\n2\ny\n3\n")
    result = run_with_limit("in.txt", 2)
    assert result["n"] == [1]
    assert result.skipped[1].startswith("in.txt, line 3 and 2 more after it: ValueError")


def test_indivisible_record_is_skipped_whole():
    def raise_bad_input(key, value):
        raise BadInput("no number", 1)

    result = mincepie.run(
        raise_bad_input, None, Items([{"n": 1}]), max_bad_records=1, launch="inline"
    )
    assert result.skipped == ["record 0: no number"]


def test_failed_batch_is_retried_with_unmodified_values():
    class MutatingMapper(mapreducer.BasicMapper):
        batch_size = 3

        def map_batch(self, keys, values):
            for row in values:
                row["n"] *= 10
            return [(row.pop("name"), 100 // row["n"]) for row in values]

    rows = Items([{"name": "a", "n": 1}, {"name": "b", "n": 0}, {"name": "c", "n": 2}])
    result = mincepie.run(MutatingMapper, None, rows, max_bad_records=1, launch="inline")
    assert result == {"a": 10, "c": 5}
    assert len(result.skipped) == 1
