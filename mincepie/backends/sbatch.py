"""Arguments and environment for Slurm's commands, such that sbatch submits one job and names it."""

import os
import re
import shlex
from collections.abc import Sequence

from mincepie.backends.mpi import slurm_task
from mincepie.core.errors import UsageError

#: --quiet suppresses the job ID, and --wait blocks while the job could not be cancelled.
_DROPPED_LONG_OPTION = re.compile(r"--(qu|qui|quie|quiet|wait)")
_DROPPED_SHORT_OPTIONS = str.maketrans("", "", "QW")
#: A group of short options: those without a value, then at most one other with its value.
_SHORT_OPTIONS = re.compile(r"-([hHOQsvVW]*)(.*)", re.DOTALL)
_REFUSED_OPTIONS = {
    "--array": "would run the whole job once for each index; set its size with --num_clients",
    "--test-only": "submits no job; remove it, or run sbatch yourself",
    "--wrap": "would replace the batch script; remove it, or run sbatch yourself",
}

#: Defaults that would hide the job from squeue or scancel, or act as --array or --wait.
_DROPPED_VARIABLE = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_ARRAY_INX|SBATCH_WAIT")
#: Variables of an enclosing job, which the new job's srun and MPI must not inherit.
_JOB_VARIABLE = re.compile(r"SLURM_(?!CONF|CLUSTERS|JWT|HINT|MPI_TYPE).*|PMI_.*|PMIX_(?!MCA_).*")


def parse_arguments(sbatch_args: Sequence[str]) -> list[str]:
    """Split --sbatch_args; drop --quiet and --wait, and raise UsageError for refused options."""
    try:
        remaining = iter([argument for value in sbatch_args for argument in shlex.split(value)])
    except ValueError as error:
        raise UsageError(f"--sbatch_args: {error}") from error
    arguments = []
    for argument in remaining:
        if argument == ":":
            raise UsageError("--sbatch_args: heterogeneous jobs (':') need your own batch script")
        if argument.startswith("--"):
            _check_option(argument.partition("=")[0], argument)
            if not _DROPPED_LONG_OPTION.fullmatch(argument):
                arguments.append(argument)
        elif match := _SHORT_OPTIONS.fullmatch(argument):
            switches, last_option = match.groups()
            if last_option.startswith("a"):
                _check_option("--array", argument)
            if kept_options := switches.translate(_DROPPED_SHORT_OPTIONS) + last_option:
                arguments.append(f"-{kept_options}")
            # The next argument is this option's value, whatever it looks like. -k takes none.
            takes_value = len(last_option) == 1 and last_option != "k"
            if takes_value and (value := next(remaining, None)) is not None:
                arguments.append(value)
        else:
            arguments.append(argument)
    return arguments


def _check_option(name: str, argument: str) -> None:
    for option, reason in _REFUSED_OPTIONS.items():
        if len(name) > len("--a") and option.startswith(name):  # sbatch accepts abbreviations
            raise UsageError(f"--sbatch_args: {argument} {reason}")


def build_environment() -> dict[str, str]:
    """Return the environment for sbatch, squeue and scancel."""
    in_job = "SLURM_JOB_ID" in os.environ
    environment = {
        name: value
        for name, value in os.environ.items()
        if not (_DROPPED_VARIABLE.fullmatch(name) or (in_job and _JOB_VARIABLE.fullmatch(name)))
    }
    # srun exports the --mpi of its own step, such as "none" to a salloc shell.
    in_step = "SLURM_STEP_ID" in os.environ
    if in_step and "SLURM_MPI_TYPE" in environment and slurm_task.is_set_by_slurm("SLURM_MPI_TYPE"):
        del environment["SLURM_MPI_TYPE"]
    return environment
