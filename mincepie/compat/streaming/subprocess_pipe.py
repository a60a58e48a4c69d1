"""Runs a command as a byte stream filter, and parses Hadoop's reporter lines on its stderr."""

import io
import os
import re
import selectors
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from subprocess import PIPE, Popen
from typing import IO, Any

from mincepie.compat.streaming.lines import CHUNK_BYTES, regroup_into_chunks
from mincepie.core.errors import FatalJobError, JobError, format_error

_COUNTER_LINE = re.compile(rb"reporter:counter:([^,]*),([^,]*),\s*(-?\d+)\s*")
_STDERR_TAIL_LINES = 20  # included in an error message
_MAX_STDERR_LINE_BYTES = 1 << 16  # a progress bar may never end its line
_POLL_INTERVAL = 0.02  # seconds between exit checks once the command has closed stdout
_UNBUFFERED_PIPES: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "bufsize": 0}


class CommandError(JobError):
    """A command could not start, or exited with a nonzero status."""

    def __init__(self, message: str, stderr: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.stderr = "".join(f"\n  {line}" for line in stderr)


@contextmanager
def wrap_task_errors(role: str, locate: Callable[[], str]) -> Iterator[None]:
    """Raise FatalJobError: --max_bad_records must not skip a whole task as one record."""
    try:
        yield
    except FatalJobError:
        raise
    except (Exception, SystemExit) as error:
        location = locate()
        message = format_error(error, f"{role} failed" + (f" at {location}" if location else ""))
        if isinstance(error, CommandError) and error.stderr:
            message += f"\nIts stderr ended with:{error.stderr}"
        raise FatalJobError(message) from error


class StderrParser(io.BufferedIOBase):
    """A task's stderr: consumes Hadoop's `reporter:` lines and forwards the others."""

    def __init__(self, increment: Callable[[str, int], None]) -> None:
        self._increment, self._stderr = increment, sys.stderr
        self._partial_line = b""
        self.last_lines: deque[str] = deque(maxlen=_STDERR_TAIL_LINES)

    def write(self, data: Any) -> int:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            self._parse_line(line)
        if len(self._partial_line) > _MAX_STDERR_LINE_BYTES:
            self.flush_partial_line()
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def flush_partial_line(self) -> None:
        if self._partial_line:
            self.write(b"\n")

    def _parse_line(self, line: bytes) -> None:
        if match := _COUNTER_LINE.fullmatch(line):
            self._increment(b".".join(match.group(1, 2)).decode(errors="replace"), int(match[3]))
        elif not line.startswith(b"reporter:status:"):
            self.last_lines.append(line.decode(errors="replace"))
            print(self.last_lines[-1], file=self._stderr)


def pipe_chunks(
    command: str | Sequence[str],
    chunks: Iterable[bytes],
    increment: Callable[[str, int], None],
    environment: Mapping[str, str] | None = None,
    *,
    check: bool = True,
) -> Iterator[bytes]:
    """Write `chunks` to `command` and yield its stdout in chunks. A str runs in a shell."""
    command_line = command if isinstance(command, str) else " ".join(command)
    parser, env = StderrParser(increment), {**os.environ, **(environment or {})}
    try:
        process = Popen(command, shell=isinstance(command, str), env=env, **_UNBUFFERED_PIPES)
    except OSError as error:
        raise CommandError(f"cannot start `{command_line}`: {error.strerror}") from error
    with process:
        try:
            yield from regroup_into_chunks(_exchange_chunks(process, iter(chunks), parser))
        except BaseException:
            process.kill()
            raise
    parser.flush_partial_line()
    if check and (status := process.returncode):
        raise CommandError(f"`{command_line}` {_describe_exit(status)}", parser.last_lines)


def _exchange_chunks(
    process: Any, chunks: Iterator[bytes], parser: StderrParser
) -> Iterator[bytes]:
    # Multiplex all three pipes: a command that blocks on a full one stops reading stdin.
    unsent = memoryview(b"")
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ)
        selector.register(process.stderr, selectors.EVENT_READ)
        while selector.get_map():
            # A background child may keep stderr open indefinitely; a shell would not wait either.
            has_exited = process.stdout.closed and process.poll() is not None
            timeout = _POLL_INTERVAL if process.stdout.closed else None
            ready = selector.select(0 if has_exited else timeout)
            if has_exited and not ready:
                return
            for key, _ in ready:
                stream: Any = key.fileobj
                if stream is process.stdin:
                    unsent = unsent or memoryview(next(filter(None, chunks), b""))
                    if unsent and (sent_bytes := _write_stdin(stream, unsent)) is not None:
                        unsent = unsent[sent_bytes:]
                        continue
                elif data := stream.read(CHUNK_BYTES):
                    if stream is process.stdout:
                        yield data
                    else:
                        parser.write(data)
                    continue
                selector.unregister(stream)
                stream.close()


def _write_stdin(stdin: IO[bytes], data: memoryview) -> int | None:
    """Return the byte count written, or None if the command has closed stdin, as `head` does."""
    try:
        return stdin.write(data) or 0
    except BrokenPipeError:
        return None


def _describe_exit(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
