"""Validates the --report path before a job, and writes the report however the job ends."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from mincepie.core.errors import UsageError, summarize_error
from mincepie.core.options import Options
from mincepie.driver.request import Request
from mincepie.driver.sources import get_display_name, list_sources
from mincepie.filesystem import output_file, urls
from mincepie.monitoring.command_line import CommandLine
from mincepie.monitoring.monitor import Monitor
from mincepie.monitoring.report import invocation, page
from mincepie.monitoring.report.history import JobHistory
from mincepie.monitoring.report.redaction import Redactor
from mincepie.readers import input_resolver

log = logging.getLogger("mincepie")


@contextmanager
def record_report(
    monitor: Monitor, request: Request, input: Any, command_line: CommandLine | None
) -> Iterator[None]:
    assert request.options.report
    _check_report_path(request.options.report, request.options.output, input)
    path = os.path.abspath(request.options.report)  # the job may change the working directory
    history = monitor.history = JobHistory()
    monitor.collects_metrics, job_error = True, None
    try:
        yield
    except BaseException as error:
        job_error = error
        raise
    finally:
        try:
            history.end_job(monitor.running_tasks)
            redactor = Redactor(invocation.find_secrets(request, input, command_line))
            command = invocation.format_invocation(request, input, command_line, redactor)
            job_name = request.job and get_display_name(request.job)
            html = page.render_report(monitor, redactor, job_name, command, job_error)
            with output_file.open_output(path) as file:
                file.write(html.encode())
        except Exception as error:  # must not mask the job's exception or discard its result
            log.error("the report was not written: %s", summarize_error(error))
        else:
            monitor.display.log_message(f"the report is in {request.options.report}")
        del job_error  # its traceback references this frame


def _check_report_path(path: str, output: str | None, input: Any) -> None:
    """Raise UsageError if `path` is not writable or writing it would destroy another file."""
    if urls.is_url(path) or not path.lower().endswith((".html", ".htm")):
        raise UsageError("--report must be a local file path that ends in .html")
    try:
        output_file.check_output(replace(Options(), output=path))
    except UsageError as error:
        raise UsageError(str(error).replace("the output", "the report", 1)) from None
    if output and output_file.is_within(path, output):
        raise UsageError(f"the report {path} would replace the output or be inside it")
    if not os.path.isfile(path):
        return
    protected: dict[str | int, str] = dict.fromkeys(_list_local_inputs(input), "an input")
    for name, description in (protected | {1: "the output"}).items():  # 0 is stdin, 1 is stdout
        with suppress(OSError):
            if os.path.samefile(0 if name == "-" else name, path):
                raise UsageError(f"the report {path} would replace {description}")
    # User code may read any file, so only an earlier report is safe to replace.
    with suppress(OSError), open(path, "rb") as file:
        if file.read(len(page.FILE_SIGNATURE)) in (b"", page.FILE_SIGNATURE.encode()):
            return
    raise UsageError(f"{path} is not an earlier report; remove it, or set --report to another path")


def _list_local_inputs(input: Any) -> Iterator[str]:
    for source in list_sources(input):
        for name in source.input if isinstance(source.input, list | tuple) else [source.input]:
            path = isinstance(name, str | os.PathLike) and urls.strip_file_scheme(os.fspath(name))
            if path and not urls.is_url(path):
                with suppress(UsageError):  # the job reports missing input itself
                    yield from input_resolver.expand_path(path)
