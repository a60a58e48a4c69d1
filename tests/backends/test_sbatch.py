"""--launch=slurm without a cluster: argument parsing, and mocks of Slurm's commands."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from mincepie.backends import sbatch
from mincepie.core.errors import UsageError
from tests.support import LAUNCH, launch, wait_until

FLAGS = ("--mapper=WordCountMapper", "--launch=slurm", "--sbatch_args=--clusters=other", "x")


@pytest.mark.parametrize(
    ("sbatch_args", "expected"),
    [
        ("--quiet -Q --qu --wait -W -QW", ""),
        ("-vQH -QJ name -Wt5", "-vH -J name -t5"),
        ("-JQueue -J -Q -k -Q -A array", "-JQueue -J -Q -k -A array"),
        ("--qos quiet --wait-all-nodes=1 --time 5", "--qos quiet --wait-all-nodes=1 --time 5"),
    ],
)
def test_quiet_and_wait_are_dropped(sbatch_args, expected):
    assert sbatch.parse_arguments([sbatch_args]) == shlex.split(expected)


@pytest.mark.parametrize(
    "argument", ["--array=1-3", "--arr", "-a", "-a1-3", "-Qa1", "--test", "--wrap=true", ":"]
)
def test_option_that_prevents_single_job_is_refused(argument):
    with pytest.raises(UsageError, match=f"--sbatch_args: .*{argument}"):
        sbatch.parse_arguments(["--time=5", argument])


def test_environment_omits_enclosing_job(monkeypatch):
    preserved = {
        "SLURM_CONF",
        "SLURM_CLUSTERS",
        "SBATCH_ACCOUNT",
        "SBATCH_WAIT_ALL_NODES",
        "PMIX_MCA_x",
    }
    dropped = {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_CPU_BIND", "SLURM_MPI_TYPE", "PMI_FD"}
    for name in preserved | dropped:
        monkeypatch.setenv(name, "1")
    assert sbatch.build_environment().keys() & (preserved | dropped) == preserved


def install_mock_commands(monkeypatch, remote_state):
    """Mock two clusters that each have a job 4242. The local one has completed."""
    bodies = {
        "sbatch": "echo '4242;other'",
        "squeue": f"""case "$*" in
            *--clusters=other*) echo 'CLUSTER: other'; echo '{remote_state} None';;
            *) echo 'COMPLETED None';;
        esac; touch polled""",
        "scancel": 'echo "$*" > cancelled',
    }
    os.mkdir("bin")
    for name, body in bodies.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}/bin:{os.environ['PATH']}")


def test_job_is_followed_on_named_cluster(monkeypatch):
    install_mock_commands(monkeypatch, "OUT_OF_MEMORY")
    assert "job 4242 on other ended as OUT_OF_MEMORY" in launch(*FLAGS, status=1).stderr


def test_job_is_cancelled_on_named_cluster(monkeypatch):
    install_mock_commands(monkeypatch, "RUNNING")
    with subprocess.Popen([*LAUNCH, *FLAGS], stdin=subprocess.DEVNULL) as process:
        polled = wait_until(Path("polled").exists)
        process.terminate()
    assert polled
    assert process.returncode == 128 + signal.SIGTERM
    assert Path("cancelled").read_text() == "--clusters=other 4242\n"
