"""Daft's native runner, with the workload's Python mapper as a UDF that is called once per file.

Daft pins an older pyarrow, so this runs in a separate environment and must not import mincepie.
"""

import os
import sys
import tempfile

from benchmarks.peers import list_files
from benchmarks.workloads import WORKLOADS


def main() -> None:
    case, source, output = sys.argv[1:]
    os.environ["DO_NOT_TRACK"] = "1"  # without this, importing daft sends telemetry
    os.environ["DAFT_PROGRESS_BAR"] = "0"
    import daft

    workload = WORKLOADS[case]
    map_function = workload.map_function
    dtype = daft.DataType
    columns_dtype = dtype.struct(
        {"key": dtype.list(dtype.string()), "value": dtype.list(dtype.int64())}
    )

    def map_file(path: str) -> dict[str, list[object]]:
        keys, values = [], []
        for key, value in map_function(None, path):
            keys.append(key)
            values.append(value)
        return {"key": keys, "value": values}

    # Subprocesses avoid the GIL, and batches of one path distribute the files among them.
    udf = daft.func(map_file, return_dtype=columns_dtype, unnest=True, use_process=True)
    paths = daft.from_pydict({"path": list_files(source)}).into_batches(1)
    pairs = paths.select(udf(daft.col("path"))).explode("key", "value", ignore_empty_and_null=True)
    values = daft.col("value")
    aggregate = values.median() if workload.reducer == "Median" else values.sum()
    result = pairs.groupby("key").agg(aggregate).sort("key")
    with tempfile.TemporaryDirectory(dir=os.path.dirname(output)) as directory:
        result.write_csv(directory, delimiter="\t", header=False)
        part_files = list_files(directory)
        if len(part_files) != 1:  # their names are random, so their order would be unknown
            raise SystemExit(f"expected 1 output file from Daft, got {len(part_files)}")
        os.replace(part_files[0], output)


if __name__ == "__main__":
    main()
    # Daft 0.7.26 intermittently segfaults during interpreter shutdown, after the output is closed.
    os._exit(0)
