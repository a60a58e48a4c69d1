"""Temporary changes to process-wide state, for jobs that overlap in several threads."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

ContextFactory = Callable[[], AbstractContextManager[None]]


def share_context(create_context: ContextFactory) -> ContextFactory:
    """Enter `create_context()` for the first user, and exit it after the last.

    If each user saved and restored the state itself, the last one could restore a changed state.
    """
    lock, stack, user_count = threading.Lock(), ExitStack(), 0

    def reset_lock() -> None:
        nonlocal lock
        lock = threading.Lock()

    os.register_at_fork(after_in_child=reset_lock)

    @contextmanager
    def enter_context() -> Iterator[None]:
        nonlocal user_count
        with lock:
            if not user_count:
                stack.enter_context(create_context())
            user_count += 1
        try:
            yield
        finally:
            with lock:
                user_count -= 1
                if not user_count:
                    stack.close()

    return enter_context
