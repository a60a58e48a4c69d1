"""Errors in user code are reported with their location and a fix."""

import pyarrow as pa
import pytest

import mincepie
from mincepie import Columns, Items, JobError, mapreducer
from tests.behaviour.jobs import replay_pairs


def run_inline(mapper, reducer, *records):
    return mincepie.run(mapper, reducer, Items(records), launch="inline")


@pytest.mark.parametrize(
    ("emitted", "reducer", "message"),
    [
        (Columns(pa.array([[1]]), 1), "SumReducer", "record 0.*use a tuple"),
        ([(object(), 1)], None, "record 0.*a copy of it is not equal"),
        ([("k", "1")], "SumReducer", "key 'k'.*cannot add up values of type str"),
        ([("k", 1)], lambda key, values: (n for n in values), "key 'k'.*make it a list"),
    ],
)
def test_invalid_key_or_value_is_reported(emitted, reducer, message):
    with pytest.raises(JobError, match=message):
        run_inline(replay_pairs, reducer, emitted)


class CountingMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        self.count(*value)


def test_counter_has_string_name_and_integer_value():
    counters = run_inline(CountingMapper, None, [7], ["7", 2], [("a", 1)]).counters
    assert counters == {"('a', 1)": 1, "7": 3}
    with pytest.raises(JobError, match=r"record 0.*'float' object cannot be interpreted as an int"):
        run_inline(CountingMapper, None, ["seconds", 1.5])


class DisconnectedReader(mapreducer.BasicReader):
    def read(self, input):
        raise BrokenPipeError("the database hung up")


def test_broken_pipe_in_user_code_is_job_error():
    with pytest.raises(JobError, match=r"DisconnectedReader failed.*the database hung up"):
        mincepie.run(replay_pairs, None, "table", reader=DisconnectedReader)
