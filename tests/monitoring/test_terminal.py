"""Progress bars of jobs started from an interactive shell, in a terminal emulator."""

import os
import re
import select
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte
import pytest

# Processing of record N blocks while the file block-N exists.
JOB_SCRIPT = """
import os, time
from mincepie import launcher, mapreducer

def wait_for_unblock(name):
    while os.path.exists(f"block-{name}"):
        time.sleep(0.01)

@mapreducer.REGISTER_DEFAULT_MAPPER
class PrintingMapper(mapreducer.BasicMapper):
    reader = "FileReader"

    def map(self, key, value):
        if value == "50":
            print("half a ", end="", flush=True)
        wait_for_unblock(value)
        if value == "50":
            print("line")
        if int(value) >= 50:
            print(f"print {value}")
            os.system(f"echo shell {value}")
        if value == "70" and os.path.exists("fail"):
            raise ValueError("seventy")
        self.count("seen")
        yield int(value) % 2, 1

@mapreducer.REGISTER_DEFAULT_REDUCER
class BlockingReducer(mapreducer.BasicReducer):
    def reduce(self, key, values):
        wait_for_unblock(f"key{key}")
        return sum(values)

@mapreducer.REGISTER_WRITER
class SlowWriter(mapreducer.BasicWriter):
    def write(self, result):
        for _ in range(2):
            time.sleep(1.1)
            list(result.items())
        wait_for_unblock("writer")

with open("pid", "w") as file:
    file.write(str(os.getpid()))
launcher.launch()
"""
JOB_COMMAND = "$PY job.py numbers --num_clients=1"


class Terminal:
    def __init__(self):
        self._master, slave = os.openpty()
        self.screen = pyte.HistoryScreen(80, 24, history=1000)
        self._stream = pyte.ByteStream(self.screen)
        self.raw_output = b""
        self.resize(24, 80)
        variables = {"TERM": "xterm", "PS1": "ready> ", "PY": sys.executable, "PYTHONUTF8": "1"}
        self._shell = subprocess.Popen(
            ["bash", "--norc", "--noediting", "-i"],
            env={**os.environ, **variables, "HISTFILE": ""},
            preexec_fn=lambda: os.login_tty(slave),
        )
        os.close(slave)
        self.expect_text("ready>")

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._master, (rows, columns))

    def send_keys(self, keys):
        os.write(self._master, keys.encode())

    @property
    def lines(self):
        """The scrollback and then the screen."""
        columns = range(self.screen.columns)
        scrollback = ["".join(row[x].data for x in columns) for row in self.screen.history.top]
        return [line.rstrip() for line in [*scrollback, *self.screen.display]]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def is_clean(self):
        return self.screen.margins is None and not re.search("[━╸╺]", self.text)

    def expect_text(self, pattern):
        self.wait_until(lambda: re.search(pattern, self.text))

    def wait_until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.text
            while select.select([self._master], [], [], 0.02)[0]:
                data = os.read(self._master, 1 << 16)
                self.raw_output += data
                self._stream.feed(data)

    def finish_job(self):
        for file in Path().glob("block-*"):
            file.unlink()
        self.expect_text(r"ready>$")

    def close(self):
        os.close(self._master)
        self._shell.wait()


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)  # without colour, a bar has no background
    Path("job.py").write_text(JOB_SCRIPT)
    Path("numbers").write_text("".join(f"{n}\n" for n in range(100)))
    terminal = Terminal()
    yield terminal
    terminal.close()


@pytest.fixture
def paused_terminal(terminal):
    Path("block-50").touch()
    terminal.send_keys(f"{JOB_COMMAND}\n")
    terminal.expect_text(r"map +━+[╸╺]━+ +50% +50 records +\S+/s +\d+ s left")
    return terminal


def test_worker_output_scrolls_above_bars(paused_terminal):
    assert re.fullmatch(
        r"PrintingMapper, BlockingReducer on 1 worker  \d+ s", paused_terminal.lines[-2]
    )
    Path("block-key1").touch()
    os.unlink("block-50")
    paused_terminal.expect_text(
        r"map +━+ +100% +100 records .* took .*\nreduce +━+[╸╺]━+ +\d+% +1 key "
    )
    paused_terminal.finish_job()
    expected_output = [f"{source} {n}" for n in range(50, 100) for source in ("print", "shell")]
    lines = paused_terminal.text.expandtabs().splitlines()
    assert lines[1:-3] == ["half a line", *expected_output, "0       50", "1       50"]
    assert re.fullmatch(r"mincepie: done in .*: 100 records .* in, 2 keys, 2 pairs out", lines[-3])
    assert lines[-2:] == ["mincepie: seen: 100", "ready>"]
    assert paused_terminal.is_clean


def test_job_error_restores_terminal(paused_terminal):
    Path("fail").touch()
    paused_terminal.finish_job()
    assert "ValueError: seventy" in paused_terminal.text
    assert paused_terminal.is_clean


def test_sigint_restores_terminal(paused_terminal):
    paused_terminal.send_keys("\x03")
    paused_terminal.expect_text("stopped by SIGINT\nready>$")
    assert paused_terminal.is_clean


def test_sigkill_restores_terminal(paused_terminal):
    os.kill(int(Path("pid").read_text()), signal.SIGKILL)
    paused_terminal.wait_until(lambda: paused_terminal.is_clean)


def test_sigtstp_erases_bars_and_fg_redraws_them(paused_terminal):
    paused_terminal.send_keys("\x1a")
    paused_terminal.expect_text(r"Stopped.*\nready>$")
    assert paused_terminal.is_clean
    paused_terminal.send_keys("fg\n")
    paused_terminal.expect_text("50%")
    paused_terminal.finish_job()
    assert paused_terminal.is_clean


def test_bars_adapt_to_resize(paused_terminal):
    paused_terminal.resize(30, 50)
    paused_terminal.wait_until(
        lambda: re.fullmatch(r"map +━+[╸╺]━+ +50% +\d+ s left", paused_terminal.lines[-1])
    )
    assert paused_terminal.text.count("50%") == 1
    paused_terminal.finish_job()


def test_write_phase_has_bar(terminal):
    Path("block-writer").touch()
    terminal.send_keys(f"{JOB_COMMAND} --writer=SlowWriter --output=out\n")
    terminal.expect_text(r"write +━+")
    terminal.finish_job()


@pytest.mark.parametrize(
    "command",
    [
        f"{JOB_COMMAND} --writer=SlowWriter --output=out --loglevel=30",
        f"TERM=dumb {JOB_COMMAND} --writer=SlowWriter --output=out",
        f"{JOB_COMMAND} --writer=SlowWriter --output=out & wait",
    ],
    ids=["silenced", "dumb", "background"],
)
def test_bars_are_disabled(terminal, command):
    terminal.send_keys(f"{command}; echo status=$?\n")
    terminal.expect_text("status=0")
    assert b"\x1b" not in terminal.raw_output
    assert ("done in" in terminal.text) == ("loglevel" not in command)


def test_bars_are_erased_before_output_reaches_pipe(terminal):
    Path("block-50").touch()
    Path("block-writer").touch()
    terminal.send_keys(f"{JOB_COMMAND} --writer=SlowWriter | cat\n")
    terminal.expect_text("50%")
    os.unlink("block-50")
    terminal.wait_until(lambda: terminal.is_clean and "shell 99" in terminal.text)
    assert "done in" not in terminal.text
    terminal.finish_job()
    assert b"write " not in terminal.raw_output
