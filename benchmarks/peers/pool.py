"""The baseline: a multiprocessing.Pool script with one dict per chunk, merged in the parent."""

import sys
from collections import defaultdict
from itertools import chain
from multiprocessing import Pool
from typing import Any

from benchmarks.peers import list_files, write_tsv
from benchmarks.workloads import REDUCE_FUNCTIONS, WORKLOADS

WORKLOAD = WORKLOADS[sys.argv[1]]
_MAX_CHUNK_COUNT = 20


def sum_by_key(records: Any) -> dict[Any, Any]:
    totals: dict[Any, Any] = defaultdict(int)
    for record in records:
        for key, value in WORKLOAD.map_function(None, record):
            totals[key] += value
    return totals


def group_by_key(records: Any) -> dict[Any, Any]:
    groups = defaultdict(list)
    for record in records:
        for key, value in WORKLOAD.map_function(None, record):
            groups[key].append(value)
    return groups


def collect_pairs(records: Any) -> list[Any]:
    return [pair for record in records for pair in WORKLOAD.map_function(None, record)]


def main() -> None:
    source, output = sys.argv[2:]
    records = list_files(source) if WORKLOAD.dataset else range(int(source))
    chunk_size = len(records) // _MAX_CHUNK_COUNT + 1
    chunks = [records[start : start + chunk_size] for start in range(0, len(records), chunk_size)]
    with Pool() as pool:
        if WORKLOAD.reducer is None:
            write_tsv(output, chain.from_iterable(pool.imap(collect_pairs, chunks)))
            return
        reduce_values = REDUCE_FUNCTIONS.get(WORKLOAD.reducer)
        merged: dict[Any, Any] = defaultdict(list if reduce_values else int)
        for partial_result in pool.imap(group_by_key if reduce_values else sum_by_key, chunks):
            for key, value in partial_result.items():
                merged[key] += value
    if reduce_values:
        merged = {key: reduce_values(values) for key, values in merged.items()}
    write_tsv(output, ((key, merged[key]) for key in sorted(merged)))


if __name__ == "__main__":
    main()
