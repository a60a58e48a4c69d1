"""Progress on stderr: bars on a terminal, periodic log lines elsewhere."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from mincepie import backends
from mincepie.core.options import Options
from mincepie.monitoring.footer import TerminalFooter, get_drawable_size
from mincepie.monitoring.formatting import format_duration
from mincepie.monitoring.phase import ProgressSnapshot

log = logging.getLogger("mincepie")

_FRAME_INTERVAL = 0.125
# Seconds before bars appear. `run` waits longer, since programs often call it many times.
_CLI_BAR_DELAY, _API_BAR_DELAY = 1.0, 3.0
# The interval between log lines grows with the elapsed time, so that long jobs have short logs.
_MIN_LOG_INTERVAL, _MAX_LOG_INTERVAL = 10.0, 600.0

#: A step's heading and the snapshots of its phases.
StepStatus = tuple[str, list[ProgressSnapshot]]


class ProgressDisplay:
    def __init__(self, options: Options) -> None:
        self._is_silent = log.level > logging.INFO or log.manager.disable >= logging.INFO
        # The launcher sets the level. `run` does not, so it logs only after showing progress.
        self._is_verbose = log.level != logging.NOTSET
        # User code that runs in the driver may be stopped in a debugger.
        self._allows_bars = not backends.get_capabilities(options).runs_in_driver
        self._footer = TerminalFooter()
        self._start_time = now = monotonic()
        self._next_frame_time = now + (_CLI_BAR_DELAY if self._is_verbose else _API_BAR_DELAY)
        self._next_log_time = now + _MIN_LOG_INTERVAL
        self.is_paused = False

    def update_progress(self, get_status: Callable[[], StepStatus]) -> None:
        now = monotonic()
        if now < self._next_frame_time or self._is_silent or self.is_paused:
            return
        self._next_frame_time = now + _FRAME_INTERVAL
        elapsed = format_duration(int(now - self._start_time)).replace(".0 ", " ")
        if size := self._allows_bars and get_drawable_size():
            from mincepie.monitoring.progress_bars import render_bars

            self._is_verbose = True
            self._footer.draw_lines(render_bars(*get_status(), elapsed, size), size)
            return
        self._footer.close()
        if now >= self._next_log_time:
            self._is_verbose = True
            interval = max(_MIN_LOG_INTERVAL, (now - self._start_time) / 2)
            self._next_log_time = now + min(interval, _MAX_LOG_INTERVAL)
            heading, snapshots = get_status()
            name, fraction, *details = snapshots[-1]
            label = name if fraction is None else f"{name} {int(fraction * 100)}%"
            self.log_message(f"[{elapsed}] {heading}: {label}, {', '.join(filter(None, details))}")

    def log_message(self, message: str) -> None:
        if self._is_silent or not self._is_verbose:
            return
        if log.hasHandlers() and log.isEnabledFor(logging.INFO):
            log.info("%s", message)
        elif sys.stderr:
            with suppress(OSError):
                print(f"mincepie: {message}", file=sys.stderr, flush=True)

    def close(self) -> None:
        self._footer.close()
