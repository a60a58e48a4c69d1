"""A worker's status: four integers that it shares with its supervisor through memory.

The worker writes its position and state, which identify the record behind a crash and drive
--task_timeout. The supervisor preempts a task by lowering its deadline.
"""

from typing import Any

from mincepie.engine.messages import WorkerLost

SPLIT, RECORD, STATE, DEADLINE = range(4)
#: The size of a status: a whole cache line, since a worker writes to it for every record.
STATUS_BYTES = 128

#: Values of STATE. From COMBINING up they number the calls of `combine`.
ENGINE, CALLING, SETTING_UP, TEARING_DOWN, COMBINING = range(5)

STATE_DESCRIPTIONS = {
    ENGINE: "reading or writing its records",
    SETTING_UP: "in setUp",
    TEARING_DOWN: "in tearDown",
}

WorkerStatus = memoryview


def get_status_view(memory: Any, index: int = 0) -> WorkerStatus:
    return memoryview(memory)[index * STATUS_BYTES : (index + 1) * STATUS_BYTES].cast("q")


def build_loss_message(status: WorkerStatus, cause: str, host: str) -> WorkerLost:
    position = (status[SPLIT], status[RECORD]) if status[STATE] == CALLING else None
    return WorkerLost(cause, host, position, STATE_DESCRIPTIONS.get(status[STATE], "in combine"))


class CallTimer:
    """Times a worker's current call from another process, by polling its status."""

    def __init__(self, status: WorkerStatus) -> None:
        self._status = status
        self._call_id: tuple[int, ...] | None = None
        self._seconds = 0.0

    def update_elapsed(self, seconds: float) -> float:
        """Add `seconds` and return the call's duration, excluding time in the engine."""
        state = self._status[STATE]
        if state != CALLING and state < COMBINING:
            return 0.0
        call_id = (self._status[SPLIT], self._status[RECORD], state)
        self._seconds = self._seconds + seconds if call_id == self._call_id else 0.0
        self._call_id = call_id
        return self._seconds
