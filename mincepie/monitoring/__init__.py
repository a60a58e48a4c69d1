"""Job monitoring: progress on stderr, a final summary, and the optional HTML report.

monitor   receives the engine's events and tracks each phase (phase, progress_estimator)
progress  chooses between log lines and bars (progress_bars, drawn in the terminal footer)
report    the HTML report; imported only for --report
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from mincepie.driver.request import Request
from mincepie.monitoring.command_line import CommandLine
from mincepie.monitoring.monitor import Monitor


@contextmanager
def monitor_job(
    request: Request, input: Any, command_line: CommandLine | None = None
) -> Iterator[Monitor]:
    """Yield the observer for all steps of a job and its output; write the report on exit."""
    monitor = Monitor(request.options)
    with ExitStack() as stack:
        if request.options.report:
            from mincepie.monitoring.report.lifecycle import record_report

            stack.enter_context(record_report(monitor, request, input, command_line))
        with closing(monitor.display):
            yield monitor
