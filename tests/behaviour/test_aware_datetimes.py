"""Aware datetimes group and compare by instant, and user code receives them unchanged."""

import pickle
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import dateutil.tz
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytz

from mincepie import Columns, Items, JobError, mapreducer
from tests.behaviour.jobs import replay_pairs, to_records

ZONE_NAME = "America/New_York"
NEW_YORK = ZoneInfo(ZONE_NAME)
ZONES = [NEW_YORK, dateutil.tz.gettz(ZONE_NAME), pytz.timezone(ZONE_NAME)]
START_TIMESTAMP = 1636257600  # 00:00 local time, before 01:00 occurs twice
EPOCH_SECONDS = [START_TIMESTAMP + 3600 * hour for hour in range(4)]
HOURS = [datetime.fromtimestamp(seconds, NEW_YORK) for seconds in EPOCH_SECONDS]
WEIGHTS = [1, 10, 100, 1000]

Visit = namedtuple("Visit", "hour page")


@dataclass(frozen=True, slots=True)
class Window:
    start: object


WRAPPERS = [
    lambda hour: hour,
    lambda hour: ("a", (hour,)),
    lambda hour: Visit(hour, "b"),
    lambda hour: frozenset([hour]),
    lambda hour: Window((hour, 1)),
]


def create_hours(cls, zone):
    return [cls.fromtimestamp(seconds, zone) for seconds in EPOCH_SECONDS]


def get_reprs(pairs):
    """Unlike `==`, a repr shows the class, tzinfo and fold."""
    return sorted(map(repr, pairs))


def map_to_local_hour(key, seconds):
    yield datetime.fromtimestamp(seconds, NEW_YORK).replace(minute=0, second=0), 1


def describe_group(key, values):
    return type(key).__name__, repr(key), len(values)


class CombiningSumReducer(mapreducer.BasicReducer):
    def reduce(self, key, values):
        return sum(values)

    def combine(self, key, values):
        assert type(key) is datetime
        return sum(values)


class SortedListReducer(mapreducer.BasicReducer):
    def sort_key(self, value):
        return value

    def reduce(self, key, values):
        return list(values)


@pytest.mark.parametrize("reducer", ["SumReducer", "CountReducer", CombiningSumReducer])
def test_repeated_hour_is_two_keys(run, reducer):
    seconds = Items(range(START_TIMESTAMP, START_TIMESTAMP + 4 * 3600))
    result = run(map_to_local_hour, reducer, seconds, num_clients=4)
    assert repr(list(result.items())) == repr([(hour, 3600) for hour in HOURS])


@pytest.mark.parametrize("cls", [datetime, pd.Timestamp])
@pytest.mark.parametrize("zone", ZONES, ids=["zoneinfo", "dateutil", "pytz"])
def test_nested_keys_group_by_instant_and_support_lookup(run, cls, zone):
    weighted_hours = list(zip(create_hours(cls, zone), WEIGHTS, strict=True))
    pairs = [(wrap(hour), weight) for wrap in WRAPPERS for hour, weight in weighted_hours]
    result = run(replay_pairs, "SumReducer", to_records(pairs * 2))
    assert get_reprs(result.items()) == get_reprs((key, 2 * weight) for key, weight in pairs)
    for hours in HOURS, create_hours(datetime, UTC), create_hours(cls, zone):
        assert [result[wrap(hour)] for wrap in WRAPPERS for hour in hours] == [2, 20, 200, 2000] * 5


@pytest.mark.parametrize("first_index", [0, 3, 7])
def test_equal_instants_group_under_first_key(run, first_index):
    zones = [*ZONES, UTC, timezone(timedelta(hours=2))]
    variants = [create_hours(cls, zone) for zone in zones for cls in (datetime, pd.Timestamp)]
    variants = variants[first_index:] + variants[:first_index]
    result = run(
        replay_pairs, "CountReducer", to_records((hour, 0) for hours in variants for hour in hours)
    )
    assert repr(list(result.items())) == repr([(hour, 10) for hour in variants[0]])


@pytest.mark.parametrize("zone", ZONES[:2], ids=["zoneinfo", "dateutil"])
def test_skipped_wall_time_groups_with_its_instant(run, zone):
    skipped = datetime(2021, 3, 14, 2, 30, tzinfo=zone)
    keys = [skipped, datetime.fromtimestamp(skipped.timestamp(), zone), skipped.astimezone(UTC)]
    result = run(replay_pairs, "CountReducer", Items([[(key, 0) for key in keys]]))
    assert repr(list(result.items())) == repr([(skipped, 3)])


@pytest.mark.parametrize("memory", ["1M", "100M"])
def test_reduce_receives_original_key(run, memory):
    keys = [*HOURS, *map(Window, HOURS)]
    pairs = [(key, bytes(400_000)) for key in keys * 3]
    result = run(replay_pairs, describe_group, to_records(pairs), memory=memory)
    assert list(result.values()) == [(type(key).__name__, repr(key), 3) for key in keys]


@pytest.mark.parametrize("memory", ["1M", "100M"])
def test_count_distinct_counts_instants(run, memory):
    values = [(hour, bytes(300_000)) for hour in HOURS + create_hours(datetime, UTC)]
    result = run(
        replay_pairs,
        "CountDistinctReducer",
        to_records((0, value) for value in values),
        memory=memory,
    )
    assert result[0] == 4


def test_columns_keep_both_occurrences_of_hour(run):
    microseconds = [(1730606400 + 3600 * hour) * 10**6 for hour in range(4)]
    keys = pa.array(microseconds, pa.timestamp("us", ZONE_NAME))
    result = run(replay_pairs, "SumReducer", Items([Columns(keys, pa.array(WEIGHTS))]))
    assert repr(list(result.items())) == repr(list(zip(keys.to_pylist(), WEIGHTS, strict=True)))


def test_later_step_keeps_both_keys(run):
    first_step = run(replay_pairs, "SumReducer", to_records(zip(HOURS, WEIGHTS, strict=True)))
    second_step = run("IdentityMapper", "SumReducer", first_step)
    assert list(second_step.values()) == WEIGHTS
    assert second_step == first_step == pickle.loads(pickle.dumps(first_step))
    assert second_step == dict(zip(create_hours(datetime, UTC), WEIGHTS, strict=True))


def test_min_max_and_sort_key_compare_instants(run):
    earlier, later = HOURS[1].replace(minute=50), HOURS[2].replace(minute=10)
    pairs = [(0, later), (0, earlier), (1, (earlier, "a")), (1, (later, "a"))]
    expected_by_reducer = {
        "MinReducer": [earlier, (earlier, "a")],
        "MaxReducer": [later, (later, "a")],
        SortedListReducer: [[earlier, later], [(earlier, "a"), (later, "a")]],
    }
    for reducer, expected in expected_by_reducer.items():
        assert repr(list(run(replay_pairs, reducer, to_records(pairs)).values())) == repr(expected)


def test_text_and_parquet_outputs_keep_both_keys(inline_run, tmp_path):
    pairs = list(zip(HOURS, WEIGHTS, strict=True))
    for name in "out.tsv", "out.csv", "out.jsonl", "out.parquet":
        inline_run(replay_pairs, "SumReducer", to_records(pairs), output=tmp_path / name)
    for name in "out.tsv", "out.csv", "out.jsonl":
        text = (tmp_path / name).read_text()
        assert "T01:00:00-04:00" in text and "T01:00:00-05:00" in text
    keys = pq.read_table(tmp_path / "out.parquet")["key"].to_pylist()
    assert [key.timestamp() for key in keys] == EPOCH_SECONDS


@pytest.mark.parametrize("reducer", [None, "SumReducer"])
@pytest.mark.parametrize("cls", [datetime, pd.Timestamp])
@pytest.mark.parametrize("zone", ZONES, ids=["zoneinfo", "dateutil", "pytz"])
def test_pickle_output_keeps_both_keys(inline_run, tmp_path, reducer, cls, zone):
    weighted_hours = list(zip(create_hours(cls, zone), WEIGHTS, strict=True))
    pairs = [(wrap(hour), weight) for wrap in WRAPPERS for hour, weight in weighted_hours]
    inline_run(replay_pairs, reducer, to_records(pairs), output=tmp_path / "out.pkl")
    data = (tmp_path / "out.pkl").read_bytes()
    loaded = pickle.loads(data)
    assert sorted(loaded.values()) == sorted(WEIGHTS * len(WRAPPERS))
    hours = [(key.isoformat(), value) for key, value in loaded.items() if type(key) is cls]
    assert hours == [(hour.isoformat(), weight) for hour, weight in weighted_hours]
    assert b"mincepie" not in data


def test_pickle_output_keeps_zone_of_key_that_does_not_collide(inline_run, tmp_path):
    inline_run(replay_pairs, None, to_records([(HOURS[2], 1)]), output=tmp_path / "out.pkl")
    assert repr(pickle.loads((tmp_path / "out.pkl").read_bytes())) == repr({HOURS[2]: 1})


def test_pickle_output_rejects_duplicate_instant(inline_run, tmp_path):
    pairs = [(HOURS[2], 1), (HOURS[2].astimezone(UTC), 2)]
    with pytest.raises(JobError, match="more than once"):
        inline_run(replay_pairs, None, to_records(pairs), output=tmp_path / "out.pkl")
