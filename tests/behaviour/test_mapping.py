"""A mapper's return values, hooks, counters, rng and batches."""

import re
from collections import defaultdict

import pytest

from mincepie import Items, JobError
from tests.behaviour import jobs
from tests.behaviour.jobs import replay_pairs


def test_none_emits_nothing_and_dict_emits_its_items(run):
    records = [None, [None, ("a", 1)], {"b": 2}, [["c", 3]], (("d", 4),), []]
    assert dict(run(replay_pairs, None, Items(records))) == {"a": 1, "b": 2, "c": 3, "d": 4}


@pytest.mark.parametrize("returned", [["ab"], ("k", 1)])
def test_non_pair_is_rejected(run, returned):
    with pytest.raises(JobError, match=r"record 0.*expected \(key, value\) pairs"):
        run(replay_pairs, None, Items([returned]))


@pytest.mark.parametrize(
    ("mapper", "reducer"),
    [(jobs.CamelMapper, jobs.SnakeReducer), (jobs.SnakeMapper, jobs.CamelReducer)],
)
def test_hooks_run_once_per_instance(run, tmp_path, mapper, reducer):
    logs = tmp_path / "mapper.log", tmp_path / "reducer.log"
    result = run(mapper(str(logs[0])), reducer(str(logs[1])), Items(range(40)), num_clients=2)
    assert list(result) == list(range(40))
    for log in logs:
        events = defaultdict(str)
        for instance, event in map(str.split, log.read_text().splitlines()):
            events[instance] += f"{event} "
        assert all(re.fullmatch("up (call )+down ", sequence) for sequence in events.values())
        assert log.read_text().count("call") == 40


def test_counters_sum_over_both_stages(run):
    result = run(jobs.CountingMapper, jobs.CountingReducer, Items(range(5000)), num_clients=2)
    assert result.counters == {"keys": 7, "records": 5000, "total": sum(range(5000))}
    assert all(type(index) is int and index >= 0 for index in set().union(*result.values()))


def test_reducer_rng_depends_on_key(run):
    draws = dict(run(jobs.emit_twice, jobs.RandomReducer, Items(range(9))))
    assert len(set(draws.values())) == 9
    assert dict(run(jobs.emit_twice, jobs.RandomReducer, Items([8]))) == {8: draws[8]}


def test_only_last_batch_is_short(run):
    result = run(jobs.BatchMapper, None, Items(range(10)))
    assert dict(result) == {0: [0, 1, 2, 3], 4: [4, 5, 6, 7], 8: [8, 9]}


def test_batches_span_file_boundaries(run, tmp_path):
    for name, text in {"a": "1\n2\n3\n", "b": "", "c": "4\n5\n"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    result = run(jobs.BatchMapper, None, str(tmp_path / "*.txt"), reader="FileReader")
    assert list(result.values()) == [[1, 2, 3, 4], [5]]


def test_user_code_may_print_and_start_processes(run, tmp_path):
    run(jobs.print_and_spawn, None, Items(range(1)), output=tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_bytes() == b"0\tcaptured\n"


def test_word_count_from_file_to_file(run, tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.tsv"
    source.write_text("Cloud and Grid Lab. Cloud and Grid Lab. Cloud Lab.\n" * 1000)
    run("WordCountMapper", "SumReducer", source, module="mappers.wordcount", output=output)
    assert output.read_bytes() == b"Cloud\t3000\nGrid\t2000\nLab.\t3000\nand\t2000\n"
