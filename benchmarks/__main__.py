"""Time mincepie and its peers in interleaved rounds, and verify that their outputs are equal."""

import argparse
import hashlib
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from benchmarks import datasets
from benchmarks.measure import (
    JOBS_COMMAND,
    LAUNCH_COMMAND,
    Measurement,
    measure_command,
    parse_round_count,
)
from benchmarks.workloads import PEERS, SUITES, WORKLOADS, build_job_flags

_LAUNCH_MODES = ["command", "python", "mpi", "dask"]
_RUN_SCRIPT = """import sys, mincepie, benchmarks.jobs, mappers.stocks, mappers.wordcount
mincepie.run(**dict(flag[2:].split("=", 1) for flag in sys.argv[1:]))"""


def prepare_input(case: str, args: argparse.Namespace, *, single_file: bool) -> Path | int:
    """Return the input directory of `case`, or its record count if it has no dataset."""
    dataset = WORKLOADS[case].dataset
    if dataset is None:
        return int(1_000_000 * args.scale)
    return datasets.ensure_dataset(args.data, dataset, args.scale, args.seed, single_file)


def build_commands(case: str, args: argparse.Namespace, output: Path) -> dict[str, list[object]]:
    """Return a command that writes `output` for each way, then for each peer that has `case`."""
    workload = WORKLOADS[case]
    program = [*(LAUNCH_COMMAND if workload.bundled_mapper else JOBS_COMMAND), "--loglevel=30"]
    launchers: dict[str, list[object]] = {
        "command": [*program],
        "python": [sys.executable, "-c", _RUN_SCRIPT],
        "mpi": [Path(sys.executable).with_name("mpiexec"), "-n", 2, *program],
        "dask": [*program, "--launch=dask", f"--address={args.dask_address}"],
    }
    source = prepare_input(case, args, single_file=workload.single_file)
    flags = [*build_job_flags(workload), f"--input={source}", f"--output={output}"]
    commands = {launch_mode: [*launchers[launch_mode], *flags] for launch_mode in args.ways}
    for name in args.peers:
        peer = PEERS[name]
        if case in peer.cases:
            interpreter = args.daft_python if name == "daft" else sys.executable
            # The Pool script parallelizes over files, so it always gets the multi-file dataset.
            peer_source = prepare_input(case, args, single_file=False) if name == "pool" else source
            module = f"benchmarks.peers.{peer.module}"
            commands[f"{name}*"] = [interpreter, "-m", module, case, peer_source, output]
    return commands


def summarize_output(case: str, output: Path) -> object:
    """Return a value that is equal for equivalent outputs of `case`."""
    if WORKLOADS[case].bundled_mapper == "StockChangeMapper":
        # It rounds in float32 and the peers in float64, so only the total count is comparable.
        return sum(int(line.split("\t")[1]) for line in output.read_text().splitlines())
    with open(output, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def run_rounds(case: str, args: argparse.Namespace, output: Path) -> dict[str, list[Measurement]]:
    """Run every tool once per round, and exit at the first output that differs."""
    commands = build_commands(case, args, output)
    tools = list(commands)
    measurements: dict[str, list[Measurement]] = {tool: [] for tool in tools}
    expected = None
    for round_index in range(args.rounds):
        offset = round_index % len(tools)  # rotated, so that no tool always runs first
        for tool in tools[offset:] + tools[:offset]:
            output.unlink(missing_ok=True)
            measurements[tool].append(measure_command(commands[tool]))
            actual = summarize_output(case, output)
            if expected is None:
                expected = actual
            elif actual != expected:
                raise SystemExit(
                    f"{case}: the output of {tool} in round {round_index + 1} differs from "
                    f"that of {tools[0]} in round 1"
                )
    return measurements


def print_rows(case: str, measurements: dict[str, list[Measurement]]) -> None:
    baseline = next(iter(measurements.values()))
    for tool, runs in measurements.items():
        ratios = [run.seconds / base.seconds for run, base in zip(runs, baseline, strict=True)]
        seconds = statistics.median(run.seconds for run in runs)
        peak_megabytes = max(run.total_rss for run in runs) / 1e6
        print(
            f"{case:<23}{tool:<9}{seconds:>8.2f}{statistics.median(ratios):>8.2f}"
            f"{min(ratios):>7.2f}{max(ratios):>7.2f}{peak_megabytes:>9.0f}",
            flush=True,
        )


@contextmanager
def start_dask_cluster() -> Iterator[str]:
    from distributed import LocalCluster

    with LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster.scheduler_address


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=["core", "tuned"],
        metavar="SUITE_OR_CASE",
        help=f"suites: {', '.join(SUITES)}; cases: {', '.join(WORKLOADS)}",
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        default=["pool"],
        choices=PEERS,
        help="tools to compare with; each runs the selected cases that it implements",
    )
    parser.add_argument(
        "--ways",
        nargs="+",
        default=["command"],
        choices=_LAUNCH_MODES,
        help="how to launch mincepie",
    )
    parser.add_argument("--rounds", type=parse_round_count, default=3, help="runs of each tool")
    parser.add_argument(
        "--daft_python",
        default=os.environ.get("DAFT_PYTHON"),
        help="interpreter of a separate environment with daft (default: $DAFT_PYTHON)",
    )
    datasets.add_dataset_arguments(parser)
    args = parser.parse_args()
    if unknown := set(args.names) - {*SUITES, *WORKLOADS}:
        parser.error(f"unknown suites or cases: {', '.join(sorted(unknown))}")
    if "daft" in args.peers:
        interpreter = shutil.which(args.daft_python or "")
        if interpreter is None:
            parser.error(
                "--peers daft requires --daft_python or DAFT_PYTHON to name the interpreter of "
                f"an environment with daft; got {args.daft_python!r}"
            )
        args.daft_python = os.path.abspath(interpreter)
    return args


def main() -> None:
    args = parse_arguments()
    cases = dict.fromkeys(case for name in args.names for case in SUITES.get(name, [name]))
    print(f"Medians of {args.rounds} round(s). *: a peer. Peak: RSS of all of a tool's processes.")
    print(f"Ratio: a tool's time divided by that of '{args.ways[0]}' in the same round.")
    print(f"{'case':<23}{'tool':<9}{'seconds':>8}{'ratio':>8}{'min':>7}{'max':>7}{'peak MB':>9}")
    cluster = start_dask_cluster() if "dask" in args.ways else nullcontext()
    with tempfile.TemporaryDirectory() as output_directory, cluster as args.dask_address:
        for case in cases:
            print_rows(case, run_rounds(case, args, Path(output_directory, "output.tsv")))


if __name__ == "__main__":
    main()
