"""Exceptions, bad records, worker crashes and timeouts."""

import socket

import pytest

from mincepie import Items, JobError
from tests.behaviour import jobs
from tests.behaviour.jobs import FaultyMapper, FaultyReducer

TEN_RECORDS = Items(range(10))


@pytest.fixture
def run_in_processes(run):
    """`run`, on backends that have worker processes."""
    if getattr(run, "keywords", {}).get("launch") == "inline":
        pytest.skip("inline has no worker process to lose")
    return run


@pytest.fixture
def input_path(tmp_path):
    (tmp_path / "numbers.txt").write_text("1\nx\n3\n")
    return tmp_path / "numbers.txt"


def get_error_message(run, *arguments, **options):
    with pytest.raises(JobError) as error_info:
        run(*arguments, **options)
    assert error_info.value.status == 1
    return str(error_info.value)


@pytest.mark.parametrize("fault", ["StopIteration", "SystemExit"])
def test_stop_iteration_and_system_exit_fail_job(run, fault):
    assert f"record 5: {fault}" in get_error_message(
        run, FaultyMapper("map", fault), "SumReducer", TEN_RECORDS
    )
    assert f"key 5: {fault}" in get_error_message(
        run, jobs.emit_twice, FaultyReducer("reduce", fault), TEN_RECORDS
    )
    message = get_error_message(run, FaultyMapper("setUp", fault), "SumReducer", TEN_RECORDS)
    assert f"setUp of FaultyMapper failed: {fault}" in message


@pytest.mark.parametrize("method", ["combine", "tearDown"])
def test_unpicklable_exception_keeps_traceback(run, method):
    message = get_error_message(
        run, jobs.emit_twice, FaultyReducer(method, "Unpicklable"), TEN_RECORDS
    )
    assert message.startswith(method)
    assert 'raise Unpicklable("cannot", "pickle")' in message


def test_unpicklable_value_error_names_record(run):
    message = get_error_message(run, jobs.emit_lock, "IdentityReducer", Items(range(1)))
    assert "record 0: TypeError: cannot pickle '_thread.lock'" in message


def test_error_names_file_line_and_host_and_preserves_existing_output(run, input_path, tmp_path):
    output = tmp_path / "out.tsv"
    output.write_text("earlier")
    message = get_error_message(run, jobs.ParsingMapper, "SumReducer", input_path, output=output)
    for fragment in (f"{input_path}, line 2", socket.gethostname(), "ValueError", "int(value)"):
        assert fragment in message
    assert output.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {input_path, output}


def test_bad_input_has_no_traceback(run):
    message = get_error_message(run, jobs.reject_odd, None, Items(range(2)))
    assert "record 1: an odd number" in message
    assert "\n" not in message


def test_skipped_record_emits_no_pairs_or_counts(run, input_path):
    result = run(jobs.ParsingMapper, "SumReducer", input_path, max_bad_records=1)
    assert dict(result) == {"lines": 2, "total": 4}
    assert result.counters["lines"] == 2
    (skipped,) = result.skipped
    assert skipped.startswith(f"{input_path}, line 2: ValueError")


def test_bad_record_limit_is_job_wide(run):
    result = run(jobs.reject_odd, None, TEN_RECORDS, max_bad_records=5)
    assert result.skipped == [f"record {n}: an odd number" for n in (1, 3, 5, 7, 9)]
    assert "--max_bad_records=4" in get_error_message(
        run, jobs.reject_odd, None, TEN_RECORDS, max_bad_records=4
    )


def test_bad_record_does_not_discard_its_batch(run, input_path):
    result = run(jobs.BatchMapper, None, input_path, reader="FileReader", max_bad_records=1)
    assert (list(result.values()), result.counters["records"]) == ([[1], [3]], 2)
    assert result.skipped[0].startswith(f"{input_path}, line 2")


@pytest.mark.parametrize(("method", "fault"), [("map", "kill"), ("map", "exit"), ("setUp", "kill")])
def test_worker_crash_in_mapper_is_retried(run_in_processes, tmp_path, method, fault):
    result = run_in_processes(
        FaultyMapper(method, fault, str(tmp_path / "died")), "SumReducer", TEN_RECORDS
    )
    assert (result["sum"], result.counters["records"]) == (45, 10)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("method", ["combine", "reduce"])
def test_worker_crash_in_reducer_is_retried(run_in_processes, tmp_path, method):
    result = run_in_processes(
        jobs.emit_twice, FaultyReducer(method, "kill", str(tmp_path / "died")), TEN_RECORDS
    )
    assert (dict(result), result.counters["keys"]) == (dict.fromkeys(range(10), 3), 10)
    assert (tmp_path / "died").exists()


def test_repeated_crash_error_names_record(run_in_processes):
    message = get_error_message(
        run_in_processes, FaultyMapper("map", "kill"), "SumReducer", TEN_RECORDS
    )
    assert "3 times at record 5" in message
    assert "SIGKILL" in message


def test_repeated_crash_error_names_key(run_in_processes):
    assert "3 times at key 5" in get_error_message(
        run_in_processes, jobs.emit_twice, FaultyReducer("reduce", "exit"), TEN_RECORDS
    )


def test_timed_out_call_is_retried(run_in_processes, tmp_path):
    mapper = FaultyMapper("map", "hang", str(tmp_path / "hung"))
    result = run_in_processes(mapper, "SumReducer", TEN_RECORDS, task_timeout=1)
    assert (result["sum"], result.counters["records"]) == (45, 10)
    assert (tmp_path / "hung").exists()


def test_repeated_timeout_error_names_record(run_in_processes):
    message = get_error_message(
        run_in_processes, FaultyMapper("map", "hang"), None, TEN_RECORDS, task_timeout=0.3
    )
    assert "record 5" in message
    assert "--task_timeout=0.3" in message
