"""Time the Stack Exchange jobs on a generated export of 200,000 posts with bodies."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import datasets
from benchmarks.measure import LAUNCH_COMMAND, measure_command, parse_round_count, time_command


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.posts", description=__doc__)
    parser.add_argument("--rounds", type=parse_round_count, default=5, help="runs of TopUsers")
    datasets.add_dataset_arguments(parser)
    args = parser.parse_args()
    source = datasets.ensure_dataset(args.data, "posts", args.scale, args.seed)
    with tempfile.TemporaryDirectory() as directory:
        output, peer_output = Path(directory, "mincepie.tsv"), Path(directory, "peer.tsv")
        command = [*LAUNCH_COMMAND, source, f"--output={output}", "--loglevel=30"]
        peer_command = [sys.executable, "-m", "benchmarks.peers.dict_reader"]
        peer_command += ["TopUsers", str(source), str(peer_output)]
        rounds = [
            (time_command([*command, "--job=TopUsers"]), time_command(peer_command))
            for _ in range(args.rounds)
        ]
        if output.read_bytes() != peer_output.read_bytes():
            raise SystemExit("TopUsers: the outputs of mincepie and csv.DictReader differ")
        seconds, peer_seconds = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(peer_time / job_time for job_time, peer_time in rounds)
        print(f"TopUsers {seconds:.2f} s, csv.DictReader {peer_seconds:.2f} s, ratio {ratio:.2f}")
        run = measure_command([*command, "--job=TfIdf", "--top_posts=0", "--memory=256M"])
        print(
            f"TfIdf of all posts with --memory=256M: {run.seconds:.1f} s, "
            f"driver {run.driver_rss / 1e6:.0f} MB, largest worker {run.worker_rss / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
