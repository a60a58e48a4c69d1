"""mrjob's local runner, with a combiner for every case that sums."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from mrjob.job import MRJob

from benchmarks import user_code
from benchmarks.peers import write_tsv

CASE = os.environ.get("BENCHMARK_CASE")  # inherited by the tasks, which run this file too


class Job(MRJob):  # type: ignore[misc]
    def mapper(self, key: None, line: str) -> Iterator[tuple[str, int]]:
        if CASE == "groups":
            yield user_code.parse_user_line(line)
        elif CASE != "prices":
            for word in line.split():
                yield word, 1
        elif user_code.is_price_row(line):
            yield user_code.format_price_change(line), 1

    def reducer(self, key: str, values: Iterator[int]) -> Iterator[tuple[str, Any]]:
        yield key, user_code.compute_median(values) if CASE == "groups" else sum(values)

    if CASE != "groups":
        combiner = reducer


if CASE is None:
    os.environ |= {"BENCHMARK_CASE": sys.argv[1], "PYTHONPATH": os.getcwd()}
    os.execv(sys.executable, [sys.executable, __file__, "--driver", *sys.argv[2:]])
elif sys.argv[1] == "--driver":
    job = Job(["--runner=local", "--no-conf", "--no-bootstrap-mrjob", sys.argv[2]])
    with job.make_runner() as runner:
        runner.run()
        write_tsv(sys.argv[3], sorted(job.parse_output(runner.cat_output())))
else:
    Job.run()
