"""Backend selection. A backend only starts workers and transports messages."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, NoReturn

from mincepie.backends import dask, local, mpi
from mincepie.backends.inline import InlineBackend
from mincepie.backends.mpi import environment
from mincepie.core import resources
from mincepie.core.errors import UsageError
from mincepie.core.options import Options
from mincepie.engine.messages import Backend, StepConfig
from mincepie.storage.block_store import BlockStore

#: Set by the batch script that --launch=slurm writes, which runs the same command again.
SUBMITTED_VARIABLE = "MINCEPIE_SUBMITTED"

log = logging.getLogger("mincepie")

environment.catch_early_exceptions()


class Capabilities(NamedTuple):
    """What code outside this package may know about a backend."""

    #: User code runs in the driver's process, so there is no timeout, and it may use the terminal.
    runs_in_driver: bool = False
    #: Workers render output faster than the driver can.
    renders_in_workers: bool = False
    #: stdin is a pipe even if the user has redirected nothing.
    always_pipes_stdin: bool = False
    #: The whole command runs again elsewhere; see `submit_command`.
    submits_command: bool = False


class _BackendSpec(NamedTuple):
    start: Callable[[StepConfig, int, BlockStore], Backend]
    count_workers: Callable[[Options], int]
    capabilities: Capabilities


def resolve_backend(options: Options) -> Options:
    """Choose the backend, at the start of every launch and run.

    Under MPI this returns on rank 0 alone. Only the launcher acts on "slurm".
    """
    launch = options.launch
    if options.task_timeout and launch != "auto" and get_capabilities(options).runs_in_driver:
        raise UsageError(f"--task_timeout needs workers to stop; --launch={launch} has none")
    if launch == "dask" or (launch == "auto" and dask.is_dask_address(options.address)):
        # A Client is allowed: with dask-mpi, only one rank continues and creates one.
        if launch == "auto" and isinstance(options.address, str):
            _reject_multiple_ranks(
                "run the whole job on Dask; drop --address or the MPI launcher. For a job of its "
                "own on each, use --launch=dask"
            )
        environment.mark_backend_resolved()
        return replace(options, launch="dask", address=dask.resolve_address(options.address))
    if launch == "auto":
        environment.check_unambiguous()
        launch = "mpi" if mpi.is_joined() or environment.get_world_size() else "local"
    elif launch == "slurm" and SUBMITTED_VARIABLE in os.environ:
        launch = "mpi"
    elif launch == "slurm":
        _reject_multiple_ranks("submit the whole job; drop --launch=slurm or the MPI launcher")
    if launch == "mpi":
        mpi.join_ranks()
    environment.mark_backend_resolved()
    if options.launch == "auto" and re.fullmatch(r".+:\d+", options.address or ""):
        log.warning("not using Dask: that needs tcp:// before --address, or --launch=dask")
    return replace(options, launch=launch)


def _reject_multiple_ranks(error_detail: str) -> None:
    if (launch := environment.detect_launch()).may_have_peers:
        raise UsageError(f"each of the {launch.describe_size()} ranks would {error_detail}")


def submit_command(options: Options, inputs: list[str]) -> NoReturn:
    """For --launch=slurm: run this command as a batch job, and exit with its status."""
    from mincepie.backends import slurm

    reject_pipe_inputs(inputs)
    slurm.submit(options)


def reject_pipe_inputs(inputs: list[str]) -> None:
    """A batch job would read its own stdin, which is empty, and report success."""
    for name in inputs:
        if name in ("-", "/dev/stdin") or name.startswith("/dev/fd/"):
            raise UsageError("a batch job cannot read stdin or a pipe; save it to a file first")


def get_capabilities(options: Options) -> Capabilities:
    """`options` must come from `resolve_backend`."""
    return _BACKENDS[options.launch].capabilities


def count_workers(options: Options) -> int:
    return _BACKENDS[options.launch].count_workers(options)


def start_backend(config: StepConfig, worker_count: int, store: BlockStore) -> Backend:
    return _BACKENDS[config.options.launch].start(config, worker_count, store)


def _count_local_workers(options: Options) -> int:
    return options.num_clients or resources.count_cores()


def _reject_step_on_slurm(config: StepConfig, worker_count: int, store: BlockStore) -> NoReturn:
    raise UsageError(
        "launch='slurm' is for launcher.launch; start a script that calls run with srun"
    )


_BACKENDS = {
    "inline": _BackendSpec(InlineBackend, lambda options: 1, Capabilities(runs_in_driver=True)),
    "local": _BackendSpec(
        local.LocalBackend, _count_local_workers, Capabilities(renders_in_workers=True)
    ),
    "mpi": _BackendSpec(
        mpi.start_backend,
        lambda options: options.num_clients or mpi.count_ranks(),
        Capabilities(renders_in_workers=True, always_pipes_stdin=True),
    ),
    "slurm": _BackendSpec(
        _reject_step_on_slurm,
        _count_local_workers,
        Capabilities(always_pipes_stdin=True, submits_command=True),
    ),
    "dask": _BackendSpec(dask.start_backend, dask.count_workers, Capabilities()),
}
