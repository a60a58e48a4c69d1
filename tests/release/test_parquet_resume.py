"""The release's checkpoints resume correctly where Parquet batches have become smaller."""

import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.release.support import build_environment
from tests.support import ROOT, run_command

ROW_COUNT = 140_000  # three batches in the release

PROGRAM = """
import os
import time
import mincepie
from mincepie import mapreducer

def list_ids(key, batch):
    first_id = batch["id"][0].as_py()
    if first_id >= int(os.environ["FAIL_AT"]):
        raise RuntimeError("interrupted")
    if os.environ["FAIL_AT"] == "1":
        time.sleep(1.05)  # ends the task's time slice, so that its output is saved
    with open("calls.log", "a") as log:
        print(first_id, file=log)
    return [(first_id, len(batch))]

class Batched(mapreducer.BasicMapper):
    batch_size = 2

    def map_batch(self, keys, batches):
        return [pair for batch in batches for pair in list_ids(None, batch)]

mapper = Batched if os.environ["MAPPER"] == "map_batch" else list_ids
result = mincepie.run(
    mapper, None, "in.parquet", reader="ParquetReader", launch="inline", checkpoint="checkpoint"
)
print(*[f"{first_id}:{row_count}" for first_id, row_count in result.items()])
"""


def write_input(text_length):
    texts = pa.array([str(n) * text_length for n in range(2)]).take(np.arange(ROW_COUNT) % 2)
    pq.write_table(pa.table({"id": np.arange(ROW_COUNT), "text": texts}), "in.parquet")
    Path("program.py").write_text(PROGRAM)


def run_program(code_directory, fail_at=ROW_COUNT, mapper="map", status=None):
    Path("calls.log").write_text("")
    environment = build_environment(code_directory, FAIL_AT=str(fail_at), MAPPER=mapper)
    status = int(fail_at < ROW_COUNT) if status is None else status
    return run_command(sys.executable, "program.py", env=environment, status=status)


def read_calls():
    return list(map(int, Path("calls.log").read_text().split()))


def assert_each_row_once(output):
    next_id = 0
    for batch in output.split():
        first_id, row_count = map(int, batch.split(":"))
        assert first_id == next_id
        next_id += row_count
    assert next_id == ROW_COUNT


@pytest.mark.parametrize(("text_length", "first_call"), [(1, 65536), (300, 0)])
def test_partial_split_is_recomputed_only_if_renumbered(release_directory, text_length, first_call):
    write_input(text_length)
    run_program(release_directory, fail_at=1)
    assert os.listdir("checkpoint/step-0/map")
    assert_each_row_once(run_program(ROOT).stdout)
    assert read_calls()[0] == first_call


def test_second_resume_keeps_renumbered_records(release_directory):
    write_input(300)
    run_program(release_directory, fail_at=1)
    run_program(ROOT, fail_at=1)
    assert_each_row_once(run_program(ROOT).stdout)
    assert 0 < read_calls()[0] < 65536


def test_finished_split_is_not_recomputed(release_directory):
    write_input(300)
    expected = run_program(release_directory).stdout
    assert run_program(ROOT).stdout == expected
    assert read_calls() == []


def test_renumbered_input_to_map_batch_is_rejected(release_directory):
    write_input(300)
    run_program(release_directory, mapper="map_batch")
    blocks = os.listdir("checkpoint/step-0/map")
    assert "in.parquet" in run_program(ROOT, mapper="map_batch", status=1).stderr.splitlines()[-1]
    assert os.listdir("checkpoint/step-0/map") == blocks
