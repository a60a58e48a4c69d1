"""Job counters for code with no access to the mapper, such as a split's `read`."""

from contextvars import ContextVar

from mincepie.core.task_context import TaskContext

#: The context of the running task. Unset while a split is read only to name or count records.
CURRENT_CONTEXT: ContextVar[TaskContext | None] = ContextVar("context", default=None)


def increment_counter(name: str, amount: int = 1) -> None:
    if (context := CURRENT_CONTEXT.get()) is not None:
        context.increment_counter(name, amount)
