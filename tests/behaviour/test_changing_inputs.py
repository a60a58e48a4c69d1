"""An input that changes during a run gives the original file's result, or an error naming it."""

import os

import pytest

import mincepie
from mincepie import mapreducer
from tests.behaviour.jobs import is_first_call
from tests.filesystem.changes import DESTRUCTIVE_CHANGES, append, save_old_file

LINE_COUNT = 6000  # six splits, so that some are read after the change
OLD_DATA, NEW_DATA = ((word * 333 + b"\n") * LINE_COUNT for word in (b"old", b"new"))


class ChangingMapper(mapreducer.BasicMapper):
    reader = "FileReader"

    def __init__(self, path, change):
        self.path, self.change = str(path), change

    def map(self, key, line):
        if is_first_call(f"{self.path}.changed"):
            DESTRUCTIVE_CHANGES.get(self.change, append)(self.path, NEW_DATA)
        yield line[:3], 1


@pytest.mark.parametrize("change", ["renamed over", "same size", "longer"])
def test_rewritten_input_is_error(run, tmp_path, change):
    path = save_old_file(tmp_path / "in.txt", OLD_DATA)
    with pytest.raises(mincepie.JobError, match=r"in\.txt: it has been modified"):
        run(ChangingMapper(path, change), "SumReducer", path, num_clients=1)


def test_appended_lines_are_not_read(run, tmp_path):
    path = save_old_file(tmp_path / "in.txt", OLD_DATA)
    assert dict(run(ChangingMapper(path, "append"), "SumReducer", path)) == {"old": LINE_COUNT}


def test_checkpoint_has_no_data_from_replaced_input(run, tmp_path):
    path = save_old_file(tmp_path / "in.txt", OLD_DATA)
    os.link(path, tmp_path / "backup")
    job = ChangingMapper(path, "renamed over"), "SumReducer", path
    with pytest.raises(mincepie.JobError, match=r"in\.txt"):
        run(*job, checkpoint=tmp_path / "saved", num_clients=1)
    os.replace(tmp_path / "backup", path)
    assert dict(run(*job, checkpoint=tmp_path / "saved")) == {"old": LINE_COUNT}


def read_across_rewrite(index, name):
    with open(name, "rb", buffering=0) as file:
        head = file.read(3)
        DESTRUCTIVE_CHANGES["same size"](name, b"newnew")
        yield head + file.read(), 1


def test_rewrite_while_mapper_reads_its_file_is_error(run, tmp_path):
    path = save_old_file(tmp_path / "in.txt", b"oldold")
    with pytest.raises(mincepie.JobError, match=r"in\.txt: it has been modified"):
        run(read_across_rewrite, None, path)
