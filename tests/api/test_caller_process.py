"""A job leaves no lasting change in its caller's process, and works in whatever state that is."""

import logging
import os
import shlex
from pathlib import Path

import pytest

import mincepie
from mincepie import Items, mapreducer
from tests import scripts
from tests.support import LAUNCH, run_command

WORD_COUNT = shlex.join(map(str, [*LAUNCH, "--mapper=WordCountMapper", "--reducer=SumReducer"]))

OVERLAPPING_JOBS = """
import logging, threading
first_started, second_started, first_ended = (threading.Event() for _ in range(3))

def wait_for_second(key, value):
    first_started.set()
    second_started.wait()
    print("from the first mapper")
    yield "first", 1

def wait_for_first(key, value):
    second_started.set()
    first_ended.wait()
    print("from the second mapper")
    yield "second", 2

def run_first():
    mincepie.run(wait_for_second, None, {{0: 0}}, launch="inline", loglevel=30, output="-")
    first_ended.set()

def run_second():
    first_started.wait()
    mincepie.run(wait_for_first, None, {{0: 0}}, launch="inline", loglevel=40, output="-")

stdout = sys.stdout
thread = threading.Thread(target={in_thread})
thread.start()
{in_main}()
thread.join()
print(sys.stdout is stdout, logging.getLogger("mincepie").level, flush=True)
os.system("echo from a subprocess")
"""


def run_shell(script, **options):
    Path("in.txt").write_text("pie pie tart\n")
    return run_command("bash", "-c", script, **options)


@pytest.mark.parametrize("order", [("run_first", "run_second"), ("run_second", "run_first")])
def test_overlapping_jobs_write_to_stdout_and_restore_it(order):
    process = scripts.run_script(OVERLAPPING_JOBS.format(in_thread=order[0], in_main=order[1]))
    assert process.stdout == "first\t1\nsecond\t2\nTrue 0\nfrom a subprocess\n"
    assert process.stderr == "from the first mapper\nfrom the second mapper\n"


def test_job_in_thread_leaves_stdout_to_rest_of_program():
    process = scripts.run_script("""
        import threading
        started, printed = threading.Event(), threading.Event()

        def wait_for_print(key, value):
            started.set()
            printed.wait()

        arguments = wait_for_print, None, {0: 0}
        thread = threading.Thread(target=mincepie.run, args=arguments, kwargs={"launch": "inline"})
        thread.start()
        started.wait()
        print("meanwhile", flush=True)
        os.system("echo subprocess")
        printed.set()
    """)
    assert process.stdout == "meanwhile\nsubprocess\n"


@pytest.mark.parametrize("launch", ["inline", "local"])
def test_job_in_thread_keeps_user_output_out_of_results_on_stdout(launch):
    process = scripts.run_script(f"""
        import io, logging, threading
        logging.basicConfig(stream=sys.stdout)

        def write_noise(key, value):
            logging.warning("logged")
            os.system("echo subprocess")
            yield key, isinstance(sys.stdout, io.TextIOBase)

        arguments, options = (write_noise, None, {{0: 0}}), dict(launch="{launch}", output="-")
        thread = threading.Thread(target=mincepie.run, args=arguments, kwargs=options)
        thread.start()
        thread.join()
    """)
    assert process.stdout == "0\ttrue\n"
    assert sorted(process.stderr.split()) == ["WARNING:root:logged", "subprocess"]


def test_loglevel_applies_to_one_call():
    mincepie.run(input={0: 0}, launch="inline", loglevel=logging.ERROR)
    assert logging.getLogger("mincepie").level == logging.NOTSET


def change_directory(key, value):
    os.chdir(value)
    yield key, 1


def test_inline_mapper_does_not_move_caller(tmp_path):
    mincepie.run(change_directory, None, {0: "/"}, launch="inline")
    assert Path.cwd() == tmp_path


class ChangeDirectoryJob(mapreducer.BasicJob):
    def run(self, input):
        os.chdir("elsewhere")
        return mincepie.run(input=input)


@pytest.mark.parametrize("output", ["out.tsv", "parts/"])
@pytest.mark.parametrize("code", [{"mapper": change_directory}, {"job": ChangeDirectoryJob}])
def test_relative_paths_do_not_follow_chdir_in_user_code(tmp_path, code, output):
    for name in ("elsewhere", "scratch"):
        os.mkdir(name)
    options = {"launch": "inline", "output": output, "scratch": "scratch", "checkpoint": "saved"}
    mincepie.run(input={0: "elsewhere"}, **code, **options)
    assert set(os.listdir(tmp_path)) == {"elsewhere", "scratch", "saved", output.rstrip("/")}
    assert os.listdir(tmp_path / "elsewhere") == []


@pytest.mark.parametrize("output", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/3", "link.tsv"])
def test_output_to_descriptor_shares_shells_offset(output):
    os.symlink("/dev/stdout", "link.tsv")
    run_shell(f"(echo a; {WORD_COUNT} --output={output} in.txt 3>&1; echo b) > x")
    assert Path("x").read_text() == "a\npie\t2\ntart\t1\nb\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (">&-", "stdout is closed; name a file with --output"),
        ("- --output=x.tsv <&-", "stdin is closed; name a file as the input"),
        ("1< in.txt", "stdout is closed; name a file with --output"),
        ("--output=/dev/stdout >&-", "the output /dev/stdout is not open for writing"),
        ("--output=/dev/fd/9", "the output /dev/fd/9 is not open for writing"),
    ],
)
def test_closed_descriptor_is_rejected(arguments, message):
    assert (
        run_shell(f"{WORD_COUNT} in.txt {arguments}", status=2).stderr == f"mincepie: {message}\n"
    )


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_job_runs_with_closed_standard_streams(closed, start_method):
    run_shell(f"MINCEPIE_START_METHOD={start_method} {WORD_COUNT} --output=x.tsv in.txt {closed}")
    assert Path("x.tsv").read_text() == "pie\t2\ntart\t1\n"


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_lack_of_descriptors_is_short_error(start_method, monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", start_method)
    process = scripts.run_script("""
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        descriptors = []
        with contextlib.suppress(OSError):
            while True:
                descriptors.append(os.open(os.devnull, os.O_RDONLY))
        while True:
            try:
                mincepie.run(None, "SumReducer", Items(range(30)), output="-", num_clients=30)
                break
            except mincepie.JobError as error:
                print(error)
            os.close(descriptors.pop())
    """)
    lines = process.stdout.splitlines()
    errors, output = lines[:-30], lines[-30:]
    assert (output, process.stderr) == ([f"{index}\t{index}" for index in range(30)], "")
    assert errors
    assert all("Too many open files" in error for error in errors), errors


def test_summary_does_not_depend_on_functions_name(caplog):
    def sorting(key, value):
        yield key, value

    with caplog.at_level(logging.INFO, "mincepie"):
        mincepie.run(sorting, None, Items(range(7)), launch="inline")
    assert "7 records in" in caplog.text


@pytest.mark.parametrize("reducer", [None, "'FirstElementReducer'"])
def test_result_lookup_stays_within_memory_budget(reducer):
    process = scripts.run_script(f"""
        def get_peak_megabytes():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10

        def emit_pairs(key, value):
            return ((f"key {{index}}", str(index).rjust(300)) for index in range(200_000))

        result = mincepie.run(emit_pairs, {reducer}, {{0: 0}}, memory="32M")
        before = get_peak_megabytes()
        print(int(result["key 4321"]), "absent" in result, get_peak_megabytes() - before)
    """)
    value, has_absent_key, growth = process.stdout.split()
    assert (value, has_absent_key) == ("4321", "False")
    assert int(growth) < 32
