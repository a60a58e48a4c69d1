"""Renders templates/report.html, which must pass all user text through its `redact` filter."""

import socket
import time
from itertools import count, islice

import jinja2

from mincepie.core import signals
from mincepie.core.errors import JobError, format_error, summarize_error
from mincepie.core.labels import format_label
from mincepie.core.version import VERSION
from mincepie.monitoring import formatting
from mincepie.monitoring.monitor import Monitor
from mincepie.monitoring.report.redaction import Redactor
from mincepie.monitoring.report.timeline import DRIVER_LANE

#: The first bytes of every report, which identify a file as safe to replace.
FILE_SIGNATURE = "<!DOCTYPE html>\n<!-- mincepie report -->\n"
_MAX_OUTPUT_ROWS = 20


def render_report(
    monitor: Monitor, redactor: Redactor, job: str | None, command: str, error: BaseException | None
) -> str:
    seconds = max(1e-3, time.monotonic() - monitor.start_time)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        redact=redactor.redact_text,
        label=format_label,
        sort_as_text=lambda values: sorted(values, key=str),
        bytes=formatting.format_bytes,
        duration=formatting.format_duration,
        plural=formatting.pluralize_noun,
        quantity=formatting.format_count,
    )
    return FILE_SIGNATURE + environment.get_template("report.html").render(
        monitor=monitor,
        job_name=job,
        command=command,
        outcome=_describe_outcome(error),
        output=_read_first_rows(monitor),
        total_seconds=seconds,
        axis_ticks=_compute_axis_ticks(seconds),
        start_date=time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(time.time() - seconds)),
        hostname=socket.gethostname(),
        version=VERSION,
        driver_lane=DRIVER_LANE,
    )


def _describe_outcome(error: BaseException | None) -> tuple[str, str]:
    """Return the job's status and its error message."""
    if error is None:
        return "done", ""
    if isinstance(error, KeyboardInterrupt):
        return "stopped", f"Stopped by {signals.get_stop_signal(error).name}."
    if isinstance(error, BrokenPipeError):
        return "stopped", "The program that was reading the output closed it."
    message = str(error) if isinstance(error, JobError) else format_error(error, "the job failed")
    return "failed", message


def _read_first_rows(monitor: Monitor) -> tuple[list[tuple[str, str]], str]:
    """Return the first output pairs as text, and an error message if reading them failed."""
    try:
        pairs = () if monitor.result is None else islice(monitor.result.items(), _MAX_OUTPUT_ROWS)
        return [(format_label(key), format_label(value)) for key, value in pairs], ""
    except Exception as error:  # unpickling runs user code
        return [], summarize_error(error)


def _compute_axis_ticks(seconds: float) -> list[tuple[float, str]]:
    """Return (fraction of the axis, label) for ticks at round times."""
    scale, unit = (1, "s") if seconds < 300 else (60, "min") if seconds < 18_000 else (3600, "h")
    length = seconds / scale
    intervals = (digit * 10.0**power for power in count(-4) for digit in (1, 2, 5))
    interval = next(interval for interval in intervals if interval >= length / 8)
    ticks = [index * interval for index in range(int(0.94 * length / interval) + 1)]
    return [(tick / length, f"{tick:g} {unit}") for tick in ticks]
