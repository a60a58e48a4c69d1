"""--launch=slurm: submit the current command as a batch job under srun, and wait for it.

A hidden directory in the working directory, which the nodes must share, holds the batch script, the
job's stdout and stderr, and the exit status of rank 0. Only that status can indicate success.
"""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mincepie import backends
from mincepie.backends import sbatch
from mincepie.backends.mpi import communicator
from mincepie.core import signals, stdio
from mincepie.core.errors import FatalJobError, UsageError
from mincepie.core.options import Options
from mincepie.filesystem import scratch_directory
from mincepie.storage import frame_io

log = logging.getLogger("mincepie")

#: Final states that the job did not cause, so that resubmitting may succeed.
_INTERRUPTED_STATES = ("TIMEOUT", "PREEMPTED", "NODE_FAIL")
_FINAL_STATES = ("COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE")
_PURGED_STATE = "UNKNOWN"  # Slurm purges a job a few minutes after it ends
# Seconds between queries to the controller, which a whole cluster shares.
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.2, 15.0
_PMI_TYPE_BY_VENDOR = {"Open MPI": "pmix", "MPICH": "pmi2", "MVAPICH": "pmi2", "Intel MPI": "pmi2"}

# Rank 0 records its own status, since srun's is that of whichever rank it killed or lost.
_TASK_SCRIPT = """\
trap : TERM
status=$1; shift
"$@"; code=$?
if [ "$SLURM_PROCID" = 0 ]; then echo $code > "$status"; fi
exit $code"""

_BATCH_SCRIPT = """\
#!/bin/sh
export {submitted}=1
if [ -n "$SLURM_CPUS_PER_TASK" ]; then export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"; fi
rm -f {status}
cd {cwd} || exit
{srun} > {out} 2>> {log}
"""


def submit(options: Options) -> NoReturn:
    """Run the job and exit with its status. The rest of the user's script runs only in the job."""
    if not shutil.which("sbatch"):
        raise UsageError("--launch=slurm needs sbatch, which is not on the PATH")
    try:
        directory = Path(tempfile.mkdtemp(prefix=".mincepie-slurm-", dir=os.getcwd()))
    except OSError as error:
        message = f"--launch=slurm cannot create its log directory here: {error.strerror}"
        raise UsageError(message) from error
    try:
        (directory / "job.sh").write_bytes(os.fsencode(_build_batch_script(directory)))
        status = _run_job(options, directory)
        _copy_to_descriptor(directory / "out", 1)
    finally:
        scratch_directory.remove_tree(str(directory))
    sys.exit(status)


def _build_batch_script(directory: Path) -> str:
    files = {name: shlex.quote(str(directory / name)) for name in ("status", "out", "log")}
    task = ["sh", "-c", _TASK_SCRIPT, "task", str(directory / "status"), *_get_command()]
    srun = shlex.join(["srun", "--kill-on-bad-exit", "--export=ALL", *_get_srun_mpi_flags(), *task])
    cwd = shlex.quote(_get_initial_directory())
    return _BATCH_SCRIPT.format(submitted=backends.SUBMITTED_VARIABLE, srun=srun, cwd=cwd, **files)


def _get_command() -> list[str]:
    """Return this process's command line, regardless of the argv passed to `launch`."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if not (os.path.isfile(script or "") or sys.argv[:1] == ["-c"]) or "ipykernel" in sys.modules:
        raise UsageError("--launch=slurm reruns a script on the cluster; save this code to a file")
    return [sys.executable, *sys.orig_argv[1:]]


def _get_initial_directory() -> str:
    """Return the working directory at startup. The job will repeat any chdir of the script."""
    script = getattr(sys.modules["__main__"], "__file__", "")  # made absolute at startup
    matches = (argument for argument in sys.orig_argv[1:] if script.endswith(f"/{argument}"))
    return next((script.removesuffix(argument) for argument in matches), os.getcwd())


def _get_srun_mpi_flags() -> list[str]:
    """Select the PMI type of the loaded MPI. Without it, each rank would run as a singleton."""
    mpi = communicator.import_mpi()
    pmi_type = _PMI_TYPE_BY_VENDOR.get(mpi.get_vendor()[0])
    is_configured = "SLURM_MPI_TYPE" in sbatch.build_environment()
    if is_configured or "CRAY" in mpi.Get_library_version() or not pmi_type:
        return []
    return [f"--mpi={pmi_type}"]


def _run_job(options: Options, directory: Path) -> int:
    while True:
        earlier_blocks = _list_checkpoint_blocks(options)
        job = _SlurmJob(directory)
        try:
            job.submit(options)
            state = job.wait_for_exit()
        except BaseException:
            job.cancel()
            raise
        status = job.read_status()
        if status == 0 or (status is not None and state not in _INTERRUPTED_STATES):
            return status
        summary = f"{job.describe()} ended as {state}"
        if state not in _INTERRUPTED_STATES:
            raise FatalJobError(f"{summary} before rank 0 reported an exit status")
        if not options.checkpoint:
            raise FatalJobError(f"{summary}; with --checkpoint it would be resubmitted and resume")
        if not any(map(frame_io.read_summary, _list_checkpoint_blocks(options) - earlier_blocks)):
            raise FatalJobError(f"{summary} without finishing a task, so it is not resubmitted")
        log.warning("%s; submitting it again, to resume from the checkpoint", summary)


def _list_checkpoint_blocks(options: Options) -> set[str]:
    return set(map(str, Path(options.checkpoint).rglob("*.block"))) if options.checkpoint else set()


class _SlurmJob:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.job_id = ""
        self._cluster = ""  # sbatch names one under --clusters; job IDs are unique only within it
        self._log_offset = 0

    def describe(self) -> str:
        return f"Slurm job {self.job_id}" + (f" on {self._cluster}" if self._cluster else "")

    def submit(self, options: Options) -> None:
        for name in ("status", "log"):
            (self._directory / name).unlink(missing_ok=True)
        user_flags = sbatch.parse_arguments(options.sbatch_args)
        task_flags = [f"--ntasks={options.num_clients}"] if options.num_clients else []
        output = _escape_filename_pattern(str(self._directory / "log"))
        # --parsable comes first too: sbatch passes everything after a non-option to the script.
        defaults = ["--parsable", "--job-name=mincepie", f"--output={output}", "--open-mode=append"]
        fixed_flags = ["--parsable", *task_flags, f"--chdir={self._directory.parent}"]
        script_path = str(self._directory / "job.sh")
        # Defer Ctrl-C until there is a job ID to cancel.
        with signals.block_stop_signals():
            process = _run_slurm("sbatch", *defaults, *user_flags, *fixed_flags, script_path)
            job_ids = re.findall(r"^(\d+)(?:;(\S+))?$", process.stdout, re.MULTILINE)
            self.job_id, self._cluster = job_ids[-1] if job_ids else (_find_job_id(script_path), "")
        if process.returncode or not self.job_id:
            reason = (process.stderr + process.stdout).strip() or "it printed no job ID"
            raise FatalJobError(f"sbatch failed: {reason}")
        sys.stderr.write(process.stderr)

    def wait_for_exit(self) -> str:
        """Forward the job's state changes and log until it ends; return its final state."""
        logged_state, change_time, poll_time, has_status = "", time.monotonic(), 0.0, False
        while True:
            now = time.monotonic()
            if not has_status and (has_status := self.read_status() is not None):
                change_time = now
            interval = min(max(_MIN_POLL_INTERVAL, (now - change_time) / 4), _MAX_POLL_INTERVAL)
            if now - poll_time >= interval:
                poll_time, (state, reason) = now, self._query_state()
                has_succeeded = not state and self.read_status() == 0
                if state in (*_FINAL_STATES, *_INTERRUPTED_STATES, _PURGED_STATE) or has_succeeded:
                    self._forward_log()
                    return state
                has_reason = state == "PENDING" and reason != "None"
                description = f"pending ({reason})" if has_reason else state.lower()
                if description not in (logged_state, "", "completing"):
                    log.info("%s is %s", self.describe(), description)
                    logged_state, change_time = description, now
            self._forward_log()
            time.sleep(_MIN_POLL_INTERVAL)

    def read_status(self) -> int | None:
        with suppress(OSError, ValueError):
            os.listdir(self._directory)  # refreshes the NFS attribute cache
            return int((self._directory / "status").read_text())
        return None

    def cancel(self) -> None:
        if self.job_id:
            with signals.block_stop_signals():
                process = self._run_command("scancel")
            if process.returncode:
                log.warning("could not cancel %s: %s", self.describe(), process.stderr.strip())
            else:
                log.warning("cancelled %s", self.describe())

    def _run_command(self, program: str, *options: str) -> subprocess.CompletedProcess[str]:
        """Run `program` on the job's cluster, with the job ID as the last argument."""
        cluster_option = [f"--clusters={self._cluster}"] if self._cluster else []
        return _run_slurm(program, *cluster_option, *options, self.job_id)

    def _query_state(self) -> tuple[str, str]:
        """Return the job's state and reason; both are empty if the controller is unreachable."""
        process = self._run_command("squeue", "--noheader", "--states=all", "-o", "%T %r", "-j")
        if process.returncode and "Invalid job id" not in process.stderr:
            log.warning("%s", process.stderr.strip() or "squeue failed")
            return "", ""
        row = re.sub(r"^CLUSTER: .*", "", process.stdout, flags=re.MULTILINE)  # from --clusters
        state, _, reason = row.strip().partition(" ")
        return state or _PURGED_STATE, reason

    def _forward_log(self) -> None:
        self._log_offset = _copy_to_descriptor(self._directory / "log", 2, self._log_offset)


def _copy_to_descriptor(path: Path, descriptor: int, offset: int = 0) -> int:
    """Copy `path` from `offset`, if it exists, and return the new offset."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(offset)
        stdio.flush_streams()
        with open(descriptor, "wb", closefd=False) as destination:
            shutil.copyfileobj(file, destination)
        return file.tell()
    return offset


def _find_job_id(script_path: str) -> str:
    """Return the ID of the queued job that runs `script_path`, or "" if there is none.

    sbatch may time out after the controller has accepted the job, and a wrapper may hide the ID.
    """
    rows = _run_slurm("squeue", "--noheader", f"--user={os.getuid()}", "-o", "%A %o").stdout
    match = re.search(rf"^(\d+) {re.escape(script_path)}$", rows, re.MULTILINE)
    return match[1] if match else ""


def _escape_filename_pattern(path: str) -> str:
    """Escape `path` for sbatch's --output, where any backslash disables % expansion."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _run_slurm(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=sbatch.build_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,  # does not receive the terminal's SIGINT
    )
