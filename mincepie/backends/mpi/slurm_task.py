"""Classify the Slurm task that this process descends from, by reading /proc.

The environment cannot do that: srun and sbatch pass their caller's variables on, so a task may
have the SLURM_PTY_PORT of a salloc shell, and a batch script the task count of another job's step.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

#: parallel  every task of the step runs this command
#: serial    a batch script or an interactive session runs it once
#: pty       task 0 of `srun --pty COMMAND`; the other tasks may or may not reach this command
TaskKind = Literal["parallel", "serial", "pty"]

_SHELL_NAME = re.compile(r"-?(ba|da|a|z|k|mk|c|tc|fi)?sh")
_SHELL_OPTIONS_WITH_VALUE = ("--rcfile", "--init-file", "-o", "-O")


class _Process(NamedTuple):
    parent_pid: int
    has_terminal: bool
    argv: list[str]


def classify_task() -> TaskKind:
    if os.environ.get("SLURM_PROCID", "0") != "0":  # scripts and terminals belong to task 0
        return "parallel"
    task = _read_process(_get_task_pid())
    if task and _is_batch_script(task):
        return "serial"
    if "SLURM_PTY_PORT" not in os.environ or (task and not task.has_terminal):
        return "parallel"
    # In a container's PID namespace the task is invisible, and this process's terminal decides.
    processes = [*_iterate_ancestors(), *filter(None, [task])]
    if _is_python_interactive() or any(map(_is_interactive_shell, processes)):
        return "serial"
    return "pty" if any(process.has_terminal for process in processes) else "parallel"


def is_set_by_slurm(name: str) -> bool:
    """Whether the task started with this value of the variable. True if that is unknown."""
    try:
        entries = Path(f"/proc/{_get_task_pid()}/environ").read_bytes().split(b"\0")
    except OSError:
        return True
    if f"SLURM_TASK_PID={_get_task_pid()}".encode() not in entries:
        return True  # a process title has overwritten it, or the PID is another namespace's
    return os.fsencode(f"{name}={os.environ[name]}") in entries


def _get_task_pid() -> int:
    return int(os.environ.get("SLURM_TASK_PID", 0))


def _read_process(pid: int) -> _Process | None:
    try:
        # The fields after the name are state, ppid, pgrp, session and tty_nr; see proc(5).
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        command_line = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return None
    return _Process(int(fields[1]), int(fields[4]) != 0, command_line.rstrip("\0").split("\0"))


def _iterate_ancestors() -> Iterator[_Process]:
    """Yield this process and its ancestors, up to and excluding the task."""
    pid = os.getpid()
    while pid != _get_task_pid() and (process := _read_process(pid)):
        yield process
        pid = process.parent_pid


def _is_batch_script(task: _Process) -> bool:
    # slurmstepd's title outlasts an `exec` in the script, but hidepid may hide it.
    step_daemon = _read_process(task.parent_pid)
    if step_daemon and re.match(r"slurmstepd: \[\S+\.batch\b", step_daemon.argv[0]):
        return True
    return any(argument.endswith("/slurm_script") for argument in task.argv[:3])


def _is_python_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def _is_interactive_shell(process: _Process) -> bool:
    """Whether it is a shell on a terminal, with neither a script nor a command as an argument."""
    if not (process.has_terminal and _SHELL_NAME.fullmatch(os.path.basename(process.argv[0]))):
        return False
    return all(
        argument.startswith("-") or previous in _SHELL_OPTIONS_WITH_VALUE
        for previous, argument in zip(process.argv, process.argv[1:], strict=False)
    )
