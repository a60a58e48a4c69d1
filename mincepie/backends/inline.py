"""One worker in the driver's own process, where a debugger can reach it."""

import os
from contextlib import suppress

from mincepie.core import resources
from mincepie.engine import worker_status
from mincepie.engine.messages import Backend, Reply, StepConfig, Task
from mincepie.engine.worker import Worker
from mincepie.storage.block_store import BlockStore


class InlineBackend(Backend):
    def __init__(self, config: StepConfig, worker_count: int, store: BlockStore) -> None:
        status = worker_status.get_status_view(bytearray(worker_status.STATUS_BYTES))
        self._worker = Worker(config, 0, status, in_driver=True)
        self._replies: list[tuple[int, Reply]] = []
        self._start_directory = resources.get_working_directory()

    def send_task(self, worker: int, task: Task | None) -> None:
        self._replies.append((worker, self._worker.run_task(task)))

    def receive_replies(self, timeout: float) -> list[tuple[int, Reply]]:
        replies, self._replies = self._replies, []
        return replies

    def close(self) -> None:
        # On any other backend, a mapper's chdir would not affect the driver.
        if resources.get_working_directory() != self._start_directory:
            with suppress(OSError):
                os.chdir(self._start_directory)
