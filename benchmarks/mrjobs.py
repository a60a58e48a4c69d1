"""Time unchanged MRJob word counts under --mrjob and under mrjob's local runner."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import datasets
from benchmarks.measure import LAUNCH_COMMAND, time_command

_SCRIPT = """
from mrjob.job import MRJob

class WordCount(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts)
{}
if __name__ == "__main__":
    WordCount.run()
"""
CASES = {"combiner": _SCRIPT.format("\n    combiner = reducer\n"), "plain": _SCRIPT.format("")}


def run_case(name: str, source: Path) -> str:
    with tempfile.TemporaryDirectory() as directory:
        script, output = Path(directory, "count.py"), Path(directory, "mincepie.txt")
        peer_directory = Path(directory, "mrjob")
        script.write_text(CASES[name])
        seconds = time_command([*LAUNCH_COMMAND, f"--mrjob={script}", f"--output={output}", source])
        peer_flags = ["-qr", "local", "--no-conf", f"--output-dir={peer_directory}"]
        peer_seconds = time_command([sys.executable, script, *peer_flags, source])
        part_files = sorted(peer_directory.glob("part-*"))
        if output.read_bytes() != b"".join(map(Path.read_bytes, part_files)):
            raise SystemExit(f"{name}: the outputs of mincepie and mrjob differ")
    return f"{name:<12}{seconds:>10.2f}{peer_seconds:>10.2f}{peer_seconds / seconds:>12.2f}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mrjobs", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; default: all")
    datasets.add_dataset_arguments(parser)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    source = datasets.ensure_dataset(args.data, "words", args.scale, args.seed)
    print(f"{'case':<12}{'mincepie':>10}{'mrjob':>10}{'ratio':>12}")
    for name in args.cases or CASES:
        print(run_case(name, source), flush=True)


if __name__ == "__main__":
    main()
