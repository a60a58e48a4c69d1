"""The benchmark commands, on tiny inputs."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.workloads import SUITES


def run_module(module, *arguments):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_untuned_suite_matches_pool_and_prints_one_row_per_tool(tmp_path):
    process = run_module(
        "benchmarks", "untuned", "--scale=0.001", "--rounds=1", f"--data={tmp_path}"
    )
    assert process.returncode == 0, process.stderr
    rows = [line.split()[:2] for line in process.stdout.splitlines()[3:]]
    assert rows == [[case, tool] for case in SUITES["untuned"] for tool in ("command", "pool*")]


def test_differing_peer_output_fails_run(tmp_path):
    interpreter = tmp_path / "mock_python"
    interpreter.write_text('#!/bin/sh\necho incorrect > "$5"\n')
    interpreter.chmod(0o755)
    flags = ["--peers=daft", f"--daft_python={interpreter}", "--scale=0.001", f"--data={tmp_path}"]
    process = run_module("benchmarks", "groups", *flags)
    assert process.returncode == 1
    assert "groups: the output of daft* in round 1 differs" in process.stderr


def test_scale_check_reports_both_input_sizes(tmp_path):
    flags = ["--scale=0.001", "--rounds=1", f"--data={tmp_path}"]
    process = run_module("benchmarks.scale", "groups", *flags)
    assert process.returncode == 0, process.stderr
    rows = [line.split()[:2] for line in process.stdout.splitlines()[1:]]
    assert rows == [["groups", "1x"], ["groups", "10x"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "unknown suites or cases: missing"),
        (["--rounds=0"], "expected a positive integer, got '0'"),
        (["--peers=daft", "--daft_python="], "--peers daft requires --daft_python"),
    ],
)
def test_invalid_arguments_are_usage_errors(arguments, message):
    process = run_module("benchmarks", *arguments)
    assert process.returncode == 2
    assert message in process.stderr
