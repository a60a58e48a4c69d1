"""Detects MPI launchers from environment variables, and aborts a job that has not yet joined.

Nothing here loads MPI. Open MPI's mpirun ends the job whenever a rank fails. MPICH's (Hydra) does
so only for ranks that have initialised MPI, and srun only when given -K.
"""

import os
import stat
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mincepie.core import stdio
from mincepie.core.errors import UsageError

_TASK_COUNT_VARIABLE = "SLURM_STEP_NUM_TASKS"
_MPI_PREFIXES = ("OMPI_", "PMI_", "PMIX_", "PRTE_", "HYDRA_", "MPI_LOCAL")
#: Seconds that a failing rank waits for rank 0, which most likely reports the same error.
_RANK_ZERO_TIMEOUT = 3.0

_is_backend_resolved = False  # whether this process has joined the other ranks, or chosen not to


class _LauncherVariables(NamedTuple):
    """The names of the environment variables by which one launcher announces a rank."""

    rank: str
    size: str = ""  # if the launcher exports none, only MPI knows it
    local_size: str = ""
    job_id: str = ""  # without a size: tells a nested launch from an inherited one
    is_scheduler: bool = False  # a single task should run a local job on all its cores
    set_by_srun: bool = False  # Slurm's MPI plugins export these too

    @property
    def parent_job_id(self) -> str:
        return f"MINCEPIE_PARENT_{self.job_id}"


#: The first match wins, so launchers that run inside a scheduler's job come first.
_LAUNCHERS = (
    _LauncherVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    _LauncherVariables("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH's mpirun_rsh
    _LauncherVariables(
        "PMI_ID", local_size="MPI_LOCALNRANKS", job_id="PMI_PORT"
    ),  # Hydra with -pmi-port
    _LauncherVariables(
        "PMI_RANK", "PMI_SIZE", set_by_srun=True
    ),  # Hydra (MPICH, Intel MPI), and others
    _LauncherVariables("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", is_scheduler=True),  # jsrun
    _LauncherVariables("FLUX_TASK_RANK", "FLUX_JOB_SIZE", is_scheduler=True),
    _LauncherVariables(
        "PALS_RANKID", local_size="PALS_LOCAL_SIZE", job_id="PALS_APID", set_by_srun=True
    ),
    _LauncherVariables("ALPS_APP_PE", job_id="ALPS_APP_ID", set_by_srun=True),  # aprun
    _LauncherVariables(
        "PMIX_RANK", job_id="PMIX_NAMESPACE", set_by_srun=True
    ),  # prterun, and others
)


class Launch(NamedTuple):
    """What the launcher announced to this process."""

    rank: int = 0
    size: int = 0  # 0 if this process is not a rank
    is_size_exact: bool = True  # otherwise it is a lower bound
    srun_kind: str = ""  # the TaskKind, if srun started several tasks and no launcher is inside

    @property
    def may_have_peers(self) -> bool:
        return self.size > 1 or not self.is_size_exact

    def describe_size(self) -> str:
        return str(self.size) if self.is_size_exact else f"{self.size} or more"


def detect_launch() -> Launch:
    for variables in _LAUNCHERS:
        if _is_announced(variables):
            return _read_launch(variables)
    task_count = int(os.environ.get(_TASK_COUNT_VARIABLE, 0))
    if task_count < 2:  # `srun -c 16 python ...` should use its 16 cores
        return Launch()
    from mincepie.backends.mpi import slurm_task

    if (kind := slurm_task.classify_task()) == "serial":
        return Launch(srun_kind=kind)
    return Launch(int(os.environ.get("SLURM_PROCID", 0)), task_count, srun_kind=kind)


def _is_announced(variables: _LauncherVariables) -> bool:
    """Whether these variables are set, and are neither srun's nor hidden by a parent process."""
    if not os.environ.get(variables.size or variables.rank, "").isdecimal():
        return False
    if os.environ.get(variables.parent_job_id) == os.environ.get(variables.job_id, ""):
        return False
    by_hydra = variables.size == "PMI_SIZE" and "MPI_LOCALNRANKS" in os.environ
    if by_hydra or not (variables.set_by_srun and _TASK_COUNT_VARIABLE in os.environ):
        return True
    from mincepie.backends.mpi import slurm_task

    names = os.environ.keys() & {variables.rank, variables.size, variables.job_id}
    return not all(map(slurm_task.is_set_by_slurm, names))


def _read_launch(variables: _LauncherVariables) -> Launch:
    own_rank = int(os.environ.get(variables.rank, 0))
    if not variables.size:
        minimum_size = max(own_rank + 1, int(os.environ.get(variables.local_size, 0)))
        return Launch(own_rank, minimum_size, is_size_exact=False)
    rank_count = int(os.environ[variables.size])
    return Launch() if variables.is_scheduler and rank_count == 1 else Launch(own_rank, rank_count)


def get_world_size() -> int:
    """Return a lower bound on the rank count, or 0 if this process is not a rank."""
    return detect_launch().size


def get_rank() -> int:
    return detect_launch().rank


def check_unambiguous() -> None:
    """Raise UsageError if MPI could deadlock and a local job could run once per task."""
    if (launch := detect_launch()).srun_kind == "pty":
        raise UsageError(
            f"srun --pty started {launch.size} tasks, and task 0 cannot tell whether the others "
            "run this command; remove --pty, or give --launch=mpi if they do and --launch=local "
            "if they do not"
        )


def check_srun_pmi() -> None:
    if get_srun_step() and not _has_srun_pmi():
        raise UsageError(
            f"srun started {get_world_size()} tasks that cannot reach each other; give it "
            "--mpi=pmi2 (MPICH) or --mpi=pmix (Open MPI). For one job per task, use --launch=local"
        )


def _has_srun_pmi() -> bool:
    if os.environ.get("SLURM_MPI_TYPE", "none") != "none":
        return True
    # With --mpi=none, a task still inherits the variables of the step in which srun was called.
    step = str(get_srun_step())
    return any(
        rank_name in os.environ and f".{os.environ.get(id_name, step)}".endswith(f".{step}")
        for rank_name, id_name in (("PMI_RANK", "PMI_JOBID"), ("PMIX_RANK", "PMIX_NAMESPACE"))
    )


def drop_inherited_pmi() -> None:
    """Keep MPI in an `srun --pty` shell or a batch script from waiting for that step's tasks."""
    if detect_launch().srun_kind == "serial":
        _unset_variables(("PMI_", "PMIX_"))


def _unset_variables(prefixes: tuple[str, ...]) -> None:
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        del os.environ[name]


def mark_backend_resolved() -> None:
    global _is_backend_resolved
    _is_backend_resolved = True


def hide_rank_variables() -> None:
    """Prevent child processes from being detected as this rank."""
    os.environ.pop(_TASK_COUNT_VARIABLE, None)
    for variables in _LAUNCHERS:  # rank variables stay, since user code reads them
        if variables.size:
            os.environ.pop(variables.size, None)
        elif variables.rank in os.environ:
            os.environ[variables.parent_job_id] = os.environ.get(variables.job_id, "")


def clear_mpi_environment(*, forked: bool) -> None:
    """Detach a rank's child from the launcher, so that MPI in user code starts a new world."""
    if forked and "PMI_FD" in os.environ:
        with suppress(OSError):
            os.close(int(os.environ["PMI_FD"]))
    _unset_variables(_MPI_PREFIXES)
    hide_rank_variables()


def get_srun_step() -> str | None:
    """Return the ID of the Slurm step whose tasks are the ranks, if there is one."""
    if detect_launch().srun_kind in ("parallel", "pty"):
        return "{SLURM_JOB_ID}.{SLURM_STEP_ID}".format_map(os.environ)
    return None


def cancel_step(step: str) -> None:
    # These defaults would filter the step out, or address another cluster's job of the same ID.
    prefixes = ("SCANCEL_", "SLURM_CLUSTERS")
    environ = {name: os.environ[name] for name in os.environ if not name.startswith(prefixes)}
    with suppress(OSError):
        subprocess.run(["scancel", "--signal=KILL", step], env=environ, stderr=subprocess.DEVNULL)


def count_hydra_ranks() -> int:
    """Return the rank count on this host if the parent process is Hydra's proxy, else 0."""
    with suppress(OSError, KeyError):
        if Path(f"/proc/{os.getppid()}/comm").read_text().startswith("hydra_pmi_proxy"):
            return int(os.environ["MPI_LOCALNRANKS"])
    return 0


def report_failure(message: str, status: int) -> None:
    """Print `message` before an exit; before the ranks have joined, print it once for all.

    The other ranks would wait for this one indefinitely, so this also aborts them.
    """
    is_before_join = not _is_backend_resolved and detect_launch().may_have_peers
    if is_before_join and get_rank():
        time.sleep(_RANK_ZERO_TIMEOUT)
    print(message, file=sys.stderr)
    if not is_before_join:
        return
    stdio.flush_streams()
    time.sleep(0.1)  # lets the launcher forward the message
    if step := get_srun_step():
        cancel_step(step)
    elif "MPI_LOCALNRANKS" in os.environ:
        with suppress(KeyError, OSError):
            _abort_hydra_job(status)


def _abort_hydra_job(status: int) -> None:
    """Send what MPI_Abort would, had MPI been initialised."""
    request = f"cmd=abort exitcode={status}\n".encode()
    if "PMI_PORT" in os.environ:
        import socket

        host, _, port = os.environ["PMI_PORT"].rpartition(":")
        with socket.create_connection((host, int(port)), _RANK_ZERO_TIMEOUT) as connection:
            connection.sendall(request)
    elif stat.S_ISSOCK(os.fstat(descriptor := int(os.environ["PMI_FD"])).st_mode):
        os.write(descriptor, request)


def catch_early_exceptions() -> None:
    """Pass exceptions that are uncaught before the ranks have joined to `report_failure`."""
    previous_hook, pid = sys.excepthook, os.getpid()

    def handle_exception(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if _is_backend_resolved or os.getpid() != pid:
            previous_hook(kind, error, trace)
        else:
            report_failure("".join(traceback.format_exception(error)).rstrip(), 1)

    if detect_launch().may_have_peers:
        sys.excepthook = handle_exception
