"""The MPI backend. Rank 0 is the driver; every rank, 0 too, supervises workers and serves blocks.

environment   the launcher's variables, and how to abort a job before MPI is initialized
slurm_task    whether a Slurm task is one of several, a batch script or an interactive shell
communicator  initialization and finalization
transport     non-blocking messages between ranks
rpc_server    the protocol, and the side of it that every rank runs
driver        rank 0's side: the backend of a step, and access to other ranks' blocks
"""

import threading
from typing import TYPE_CHECKING

from mincepie.core.errors import UsageError
from mincepie.engine.messages import Backend, StepConfig
from mincepie.storage.block_store import BlockStore

if TYPE_CHECKING:
    from mincepie.backends.mpi.driver import MpiDriver

_driver: "MpiDriver | None" = None
_join_lock = threading.Lock()


def is_joined() -> bool:
    return _driver is not None and _driver.is_active


def join_ranks() -> None:
    global _driver
    from mincepie.backends.mpi import communicator

    with _join_lock:
        if _driver is None:
            _driver = communicator.initialize_rank()
        elif not _driver.is_active:
            raise UsageError("only the script's own process can use the ranks; use launch='local'")
        elif _driver.main_snapshot:
            _driver.main_snapshot.may_be_stale = True


def count_ranks() -> int:
    assert _driver
    return len(_driver.locations)


def start_backend(config: StepConfig, worker_count: int, store: BlockStore) -> Backend:
    from mincepie.backends.mpi.driver import MpiBackend

    assert _driver
    store.attach_remotes(_driver)
    return MpiBackend(_driver, config, worker_count)
