"""Public exceptions, and the formatting of errors in user code."""

import os
import select
import socket
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mincepie.core.version import PACKAGE_DIRECTORY


class JobError(Exception):
    """The job failed. The message names the cause and, if there is one, the record.

    Attributes:
        status: The exit status of the command line.
    """

    status = 1


class UsageError(JobError):
    """The job's arguments are invalid: an unknown class name or a missing input, for example."""

    status = 2


class BadInput(Exception):
    """Raise this from `map` to report the record's file and line, with no traceback.

    A `Split` yields it as the value of a record that it cannot parse.

    Args:
        message: What is wrong with the record.
        row: The zero-based index of the invalid row, if the record contains several rows.
    """

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class FatalJobError(JobError):
    """A failure whose message is final, and that --max_bad_records does not skip."""


def summarize_error(error: BaseException) -> str:
    """Return the type and message of `error`, or only the message for this module's classes."""
    if isinstance(error, BadInput | JobError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def describe_cause(error: BaseException) -> str:
    """Return the `strerror` of an OSError, which omits the path, or else a summary."""
    return getattr(error, "strerror", None) or summarize_error(error)


def format_error(error: BaseException, operation: str) -> str:
    """Format `operation`, `error` and the host name, with the traceback's frames in user code."""
    message = f"{operation}: {summarize_error(error)} (on {socket.gethostname()})"
    if isinstance(error, BadInput | JobError):
        return message
    trace = traceback.TracebackException.from_exception(error)
    prefix = PACKAGE_DIRECTORY + os.sep
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(prefix)]
    return f"{message}\n{''.join(trace.format()).rstrip()}" if trace.stack else message


@contextmanager
def wrap_user_errors(operation: str) -> Iterator[None]:
    """Convert an exception or `sys.exit` in user code to a FatalJobError naming `operation`."""
    try:
        yield
    except JobError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, BrokenPipeError) and _is_stdout_broken():  # as by `| head`
            raise
        raise FatalJobError(format_error(error, f"{operation} failed")) from error


def _is_stdout_broken() -> bool:
    poller = select.poll()
    poller.register(1, select.POLLERR | select.POLLHUP)
    return bool(poller.poll(0))
