"""Lines pinned to the bottom of a terminal, below its scroll region.

rich.live cannot do this: it erases relative to the cursor, so output from another process corrupts
it. With a scroll region no stream is redirected and any process may print. Each update is a single
write that restores the cursor position, even in the middle of a line.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from types import FrameType

_SAVE_CURSOR, _RESTORE_CURSOR, _LINE_FEED = "\x1b7", "\x1b8", "\x1bD"
_DISABLE_WRAP, _ENABLE_WRAP = "\x1b[?7l", "\x1b[?7h"
_RESET_REGION = f"{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}\x1b[J"
# If the driver is killed, this process reads EOF and resets the scroll region.
_WATCHDOG_COMMAND = ["/bin/sh", "-c", 'read -r line || printf %s "$0"', _RESET_REGION]
_MIN_ROWS, _MIN_COLUMNS = 10, 40

_footer_lock = threading.Lock()  # concurrent jobs share one terminal; only one may draw


def get_drawable_size() -> os.terminal_size | None:
    """Return stderr's size if it is a capable terminal and this process is in its foreground."""
    with suppress(OSError, ValueError, AttributeError):
        is_capable = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        if is_capable and os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp():
            size = os.get_terminal_size(sys.stderr.fileno())
            return size if size.lines >= _MIN_ROWS and size.columns >= _MIN_COLUMNS else None
    return None


class TerminalFooter:
    def __init__(self) -> None:
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._layout: tuple[os.terminal_size, int] | None = None  # terminal size and line count
        self._descriptor, self._owner_pid = 2, os.getpid()

    def draw_lines(self, lines: list[str], size: os.terminal_size) -> None:
        if not self._watchdog and not self._acquire_terminal():
            return
        last_scroll_row, text = size.lines - len(lines), ""
        if self._layout != (size, len(lines)):
            self._layout = size, len(lines)
            # Scroll existing output clear of the footer, then set the region.
            text = f"{_RESET_REGION}{_LINE_FEED * len(lines)}\x1b[{len(lines)}A"
            text += f"{_SAVE_CURSOR}\x1b[1;{last_scroll_row}r{_RESTORE_CURSOR}"
        text += f"{_SAVE_CURSOR}\x1b[m{_DISABLE_WRAP}"
        for row, line in enumerate(lines, last_scroll_row + 1):
            text += f"\x1b[{row};1H{line}\x1b[K"
        self._write_text(f"{text}{_ENABLE_WRAP}{_RESTORE_CURSOR}")

    def close(self) -> None:
        """Erase the footer and release the terminal. `draw_lines` may be called again."""
        self._reset_region()
        if self._watchdog:
            watchdog, self._watchdog = self._watchdog, None
            if signal.getsignal(signal.SIGTSTP) == self._handle_sigtstp:
                signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            _footer_lock.release()
            watchdog.communicate(b"\n")

    def _acquire_terminal(self) -> bool:
        if not _footer_lock.acquire(blocking=False):
            return False
        self._descriptor = descriptor = sys.stderr.fileno()
        try:
            self._watchdog = subprocess.Popen(
                _WATCHDOG_COMMAND, stdin=subprocess.PIPE, stdout=descriptor, start_new_session=True
            )
        except OSError:
            _footer_lock.release()
            return False
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGTSTP) is signal.SIG_DFL:
            signal.signal(signal.SIGTSTP, self._handle_sigtstp)
        return True

    def _handle_sigtstp(self, signal_number: int, frame: FrameType | None) -> None:
        self._reset_region()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)
        signal.signal(signal_number, self._handle_sigtstp)

    def _reset_region(self) -> None:
        if self._layout and os.getpid() == self._owner_pid:  # forked workers inherit the handler
            self._write_text(_RESET_REGION)
            self._layout = None

    def _write_text(self, text: str) -> None:
        with suppress(OSError):  # a display error must not fail the job
            os.write(self._descriptor, text.encode(sys.stderr.encoding, "replace"))
