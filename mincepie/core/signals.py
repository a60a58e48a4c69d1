"""The signals that stop a job. The driver turns each into an exception, and cleans up."""

import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
#: Seconds in which a further signal counts as the same request. Slurm sends SIGTERM twice, and
#: users press Ctrl-C twice; a second exception would abort the clean-up.
_DEBOUNCE_INTERVAL = 1.0


class StopSignalInterrupt(KeyboardInterrupt):
    """Raised for every stop signal, so that each one cleans up as Ctrl-C does."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def get_stop_signal(interrupt: KeyboardInterrupt) -> signal.Signals:
    return signal.Signals(getattr(interrupt, "signal_number", signal.SIGINT))


def set_stop_handler(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handler)


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Defer the delivery of stop signals to this thread."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


class DeferredStop:
    """Handles stop signals in a process that gives the driver `grace_period` seconds to stop it."""

    def __init__(self, grace_period: float) -> None:
        self._grace_period = grace_period
        self.deadline, self.exit_status = math.inf, 0
        with suppress(ValueError):  # not the main thread
            set_stop_handler(self._record_signal)

    def _record_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if signal_number != signal.SIGINT:  # which the driver's script may catch, and continue
            self.deadline = min(self.deadline, monotonic() + self._grace_period)
            self.exit_status = 128 + signal_number


class _RaisingHandler:
    def __init__(self) -> None:
        self.was_called = False
        self.previous_hook = sys.unraisablehook
        self._ignore_until = -math.inf

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if monotonic() >= self._ignore_until:
            self.was_called, self._ignore_until = True, monotonic() + _DEBOUNCE_INTERVAL
            raise StopSignalInterrupt(signal_number)

    def handle_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Python discards exceptions in finalizers, so resend a signal that interrupted one."""
        if not isinstance(unraisable.exc_value, StopSignalInterrupt):
            self.previous_hook(unraisable)
            return
        arguments = threading.main_thread().ident, unraisable.exc_value.signal_number
        timer = threading.Timer(0.05, signal.pthread_kill, arguments)
        timer.daemon = True
        timer.start()
        self._ignore_until = -math.inf


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Raise StopSignalInterrupt for each stop signal that still has its default handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler, defaults = _RaisingHandler(), (signal.SIG_DFL, signal.default_int_handler)
    unhandled = [number for number in STOP_SIGNALS if signal.getsignal(number) in defaults]
    previous_handlers = {number: signal.signal(number, handler) for number in unhandled}
    sys.unraisablehook = handler.handle_unraisable
    try:
        yield
    finally:
        if not handler.was_called:  # otherwise it also guards the exit, where MPI is finalized
            if sys.unraisablehook == handler.handle_unraisable:
                sys.unraisablehook = handler.previous_hook
            for number, previous_handler in previous_handlers.items():
                if signal.getsignal(number) is handler:
                    signal.signal(number, previous_handler)
