"""Signals during clean-up. The `scratch` fixture checks that nothing leaks."""

import signal
from pathlib import Path

import pytest

from tests import scripts
from tests.support import run_command

each_signal = pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
)

PROLOGUE = """
    import atexit
    DRIVER, SIGNAL_NUMBER = os.getpid(), int(os.environ["SIGNAL_NUMBER"])
    def raise_signal_on(event, name, count=1):
        '''Signal the driver at the audit `event` for a path that contains `name`.'''
        pending = [SIGNAL_NUMBER] * count
        def audit_hook(audit_event, arguments):
            is_match = audit_event == event and name in str(arguments[0])
            if is_match and os.getpid() == DRIVER and pending:
                signal.raise_signal(pending.pop())
        sys.addaudithook(audit_hook)
"""


def run_until_stopped(signal_number, body, epilogue, *flags):
    argv = scripts.write_mapper_script(body, PROLOGUE, epilogue)
    completed = run_command(
        "env", f"SIGNAL_NUMBER={signal_number:d}", *argv, "1", *flags, status=128 + signal_number
    )
    assert completed.stderr.endswith(f"mincepie: stopped by {signal_number.name}\n")
    assert "Traceback" not in completed.stderr
    return completed.stdout


@each_signal
def test_repeated_signal_interrupts_neither_cleanup_nor_exit(signal_number):
    epilogue = """
        raise_signal_on("os.rmdir", "mincepie-", count=5)
        atexit.register(lambda: signal.raise_signal(SIGNAL_NUMBER) or print("clean exit"))
        launcher.launch()
    """
    stdout = run_until_stopped(
        signal_number, "os.kill(DRIVER, SIGNAL_NUMBER); time.sleep(600)", epilogue
    )
    assert stdout == "clean exit\n"


@each_signal
def test_signal_during_scratch_removal_of_failed_job(signal_number):
    run_until_stopped(
        signal_number,
        "raise ValueError",
        "raise_signal_on('os.rmdir', 'mincepie-'); launcher.launch()",
    )


def test_signal_during_temporary_output_removal():
    epilogue = "raise_signal_on('os.rmdir', '.out.mincepie-'); launcher.launch()"
    run_until_stopped(signal.SIGTERM, "yield 1, 2", epilogue, "--output=out/")
    assert not list(Path().glob(".out*"))


@each_signal
def test_signal_during_result_finalizer_stops_job(signal_number):
    epilogue = """
        @mapreducer.REGISTER_JOB
        class Steps(mapreducer.BasicJob):
            def run(self, input):
                result = mincepie.run(Mapper, None, "1")
                raise_signal_on("os.rmdir", "mincepie-")
                del result
                time.sleep(30)
                return {}
        launcher.launch()
    """
    run_until_stopped(signal_number, "yield 1, 2", epilogue, "--job=Steps")


def test_second_signal_stops_code_that_caught_first():
    body = """
        try:
            signal.raise_signal(SIGNAL_NUMBER)
        except KeyboardInterrupt:
            time.sleep(1.1)
        signal.raise_signal(SIGNAL_NUMBER)
    """
    run_until_stopped(signal.SIGTERM, body, "launcher.launch()", "--launch=inline")


def test_sigint_during_scratch_removal_in_run():
    epilogue = """
        raise_signal_on("os.rmdir", "mincepie-")
        try:
            mincepie.run(Mapper, None, "1")
        except KeyboardInterrupt:
            print(os.listdir(os.environ["TMPDIR"]))
    """
    argv = scripts.write_mapper_script("raise ValueError", PROLOGUE, epilogue)
    assert run_command("env", f"SIGNAL_NUMBER={signal.SIGINT:d}", *argv).stdout == "[]\n"


def test_launch_preserves_script_signal_handlers():
    epilogue = """
        def get_handlers():
            return list(map(signal.getsignal, (1, 2, 15))), sys.unraisablehook
        signal.signal(signal.SIGHUP, print)
        before = get_handlers()
        launcher.launch()
        print(get_handlers() == before)
    """
    assert (
        run_command(*scripts.write_mapper_script("pass", epilogue=epilogue), "1").stdout == "True\n"
    )
