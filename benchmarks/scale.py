"""Compare time and peak RSS at 1x and 10x input under a fixed memory budget."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks import datasets
from benchmarks.measure import JOBS_COMMAND, Measurement, measure_command, parse_round_count
from benchmarks.workloads import WORKLOADS, build_job_flags

_FACTORS = 1, 10
_DEFAULT_CASES = ["words", "groups", "distinct-keys"]
_ONE_KEY_REDUCERS = {"one-key": "UncombinedSum", "one-key-combined": "SumReducer"}
_CASES = [
    *(
        name
        for name, workload in WORKLOADS.items()
        if workload.dataset and not workload.bundled_mapper
    ),
    *_ONE_KEY_REDUCERS,
]


def build_command(case: str, factor: int, args: argparse.Namespace) -> list[object]:
    scale = args.scale * factor
    command: list[object] = [*JOBS_COMMAND, f"--memory={args.memory}"]
    if reducer := _ONE_KEY_REDUCERS.get(case):
        return [*command, "--mapper=OneKey", f"--reducer={reducer}", int(5_000 * scale)]
    workload = WORKLOADS[case]
    assert workload.dataset
    source = datasets.ensure_dataset(args.data, workload.dataset, scale, args.seed)
    return [*command, *build_job_flags(workload), source]


def measure_job(command: list[object]) -> Measurement:
    with tempfile.TemporaryDirectory() as output_directory:
        return measure_command([*command, f"--output={Path(output_directory, 'output.tsv')}"])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        default=_DEFAULT_CASES,
        help=f"any of {', '.join(_CASES)} (default: {', '.join(_DEFAULT_CASES)})",
    )
    parser.add_argument("--memory", default="128M", help="the job's --memory (default: 128M)")
    parser.add_argument("--rounds", type=parse_round_count, default=3, help="runs of each size")
    datasets.add_dataset_arguments(parser)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(_CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    print(f"{'case':<20}{'input':>6}{'seconds':>9}{'ratio':>7}{'driver MB':>11}{'worker MB':>11}")
    for case in args.cases:
        commands = {factor: build_command(case, factor, args) for factor in _FACTORS}
        rounds = [
            {factor: measure_job(command) for factor, command in commands.items()}
            for _ in range(args.rounds)
        ]
        for factor in _FACTORS:
            seconds = statistics.median(runs[factor].seconds for runs in rounds)
            ratio = statistics.median(runs[factor].seconds / runs[1].seconds for runs in rounds)
            driver_megabytes = max(runs[factor].driver_rss for runs in rounds) / 1e6
            worker_megabytes = max(runs[factor].worker_rss for runs in rounds) / 1e6
            print(
                f"{case:<20}{factor:>5}x{seconds:>9.1f}{ratio:>7.1f}"
                f"{driver_megabytes:>11.0f}{worker_megabytes:>11.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
