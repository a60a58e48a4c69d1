"""MPI initialization and finalization. Once initialized, only rank 0 runs the script."""

import atexit
import ctypes
import importlib
import os
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from mincepie.backends.mpi import environment
from mincepie.backends.mpi.driver import MpiDriver
from mincepie.backends.mpi.rpc_server import RpcServer
from mincepie.backends.mpi.transport import MpiTransport
from mincepie.core import resources, signals, stdio
from mincepie.core.errors import UsageError
from mincepie.workers import job_serialization
from mincepie.workers.bootstrap import RemoteEntryPoint
from mincepie.workers.node_agent import NodeAgent
from mincepie.workers.placement import Location

#: Seconds that a rank gives rank 0 to stop the job cleanly, after a signal to all ranks.
_STOP_GRACE_PERIOD = 3.0
#: Seconds in which Hydra starts every rank of a host.
_HYDRA_STARTUP_TIMEOUT = 5.0


@dataclass
class _RankWatchdog(RemoteEntryPoint):
    """Runs in a rank's fork server, and ends the job where the launcher would let it hang."""

    rank_pid: int = field(default_factory=os.getpid)
    launcher_pid: int | None = field(
        default_factory=lambda: os.getppid() if environment.get_world_size() else None
    )
    local_rank_count: int = field(default_factory=environment.count_hydra_ranks)
    srun_step: str | None = field(default_factory=environment.get_srun_step)
    start_time: float = field(default_factory=time.monotonic)

    def on_server_start(self, *, forked: bool) -> None:
        environment.clear_mpi_environment(forked=forked)
        super().on_server_start(forked=forked)

    def on_poll(self) -> None:
        if self._is_launcher_dead() or self._is_sibling_dead():
            self.launcher_pid = None
            os.kill(self.rank_pid, signal.SIGKILL)

    def on_parent_death(self) -> None:
        if self.srun_step:
            environment.cancel_step(self.srun_step)

    def _is_launcher_dead(self) -> bool:
        with suppress(PermissionError):
            try:
                os.kill(self.launcher_pid or self.rank_pid, 0)
            except ProcessLookupError:
                return bool(self.launcher_pid)
        return False

    def _is_sibling_dead(self) -> bool:
        is_starting = time.monotonic() < self.start_time + _HYDRA_STARTUP_TIMEOUT
        if is_starting or not ((pid := self.launcher_pid) and self.local_rank_count):
            return False
        with suppress(OSError):
            child_pids = Path(f"/proc/{pid}/task/{pid}/children").read_text()
            if len(child_pids.split()) < self.local_rank_count:
                print(f"mincepie: a rank on {socket.gethostname()} has ended", file=sys.stderr)
                return True
        return False


def initialize_rank() -> MpiDriver:
    """Returns on rank 0. The others serve it until its script ends, and then exit."""
    environment.check_srun_pmi()
    environment.drop_inherited_pmi()
    fork = job_serialization.can_fork()
    main_snapshot = job_serialization.MainModuleSnapshot() if fork else None
    # Before MPI starts, since a process that has initialised it is not safe to fork.
    agent = NodeAgent("", _RankWatchdog(), fork=fork)
    try:
        comm = _create_communicator()
    except BaseException:
        agent.close()
        raise
    agent.owner_id = str(comm.rank or "")
    locations = comm.gather(Location(socket.gethostname(), resources.get_cpu_affinity()))
    environment.mark_backend_resolved()
    environment.hide_rank_variables()
    server = RpcServer(MpiTransport(comm), agent)
    if comm.rank:
        _serve_until_shutdown(server)
    driver = MpiDriver(server, locations, main_snapshot)
    atexit.register(_shut_down_ranks, driver, server)
    return driver


def import_mpi() -> Any:
    """The MPI module, with MPI not yet initialised unless the script has done that."""
    import mpi4py

    mpi4py.rc.initialize = mpi4py.rc.finalize = False
    try:
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            "found no MPI library; load your site's MPI module, or `pip install mpich` "
            f"(on {socket.gethostname()}: {str(error).splitlines()[0]})"
        ) from error


def _create_communicator() -> Any:
    mpi = import_mpi()
    if not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    world, launch = mpi.COMM_WORLD, environment.detect_launch()
    size_matches = world.size == launch.size if launch.is_size_exact else world.size >= launch.size
    if launch.size and not (size_matches and world.rank == launch.rank):
        raise UsageError(
            f"{launch.describe_size()} ranks were started, but {mpi.get_vendor()[0]} sees "
            f"{world.size}; load the launcher's own MPI library, or use the mpirun of this one, or "
            "srun with --mpi=pmi2 (MPICH) or --mpi=pmix (Open MPI). For a job of its own in each "
            "process, use --launch=local"
        )
    return world.Dup()  # the script may have messages of its own


def _serve_until_shutdown(server: RpcServer) -> NoReturn:
    deferred_stop = signals.DeferredStop(_STOP_GRACE_PERIOD)
    try:
        while time.monotonic() < deferred_stop.deadline:
            server.process_events()
            if server.is_shutdown_requested:
                _finalize_rank(server)
                # Not sys.exit, which would run the script's `finally` blocks on every rank; and
                # not os._exit, after which Hydra may miss rank 0's exit status.
                ctypes.CDLL(None).exit(0)
            server.wait_for_events()
    except BaseException:
        traceback.print_exc()
    stdio.flush_streams()
    time.sleep(0.1)  # for the launcher to forward the output
    import_mpi().COMM_WORLD.Abort(deferred_stop.exit_status or 1)
    os._exit(1)


def _shut_down_ranks(driver: MpiDriver, server: RpcServer) -> None:
    if driver.is_active:
        driver.request_shutdown()
        _finalize_rank(server)


def _finalize_rank(server: RpcServer) -> None:
    server.close()
    stdio.flush_streams()
    import_mpi().Finalize()
