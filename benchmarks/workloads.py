"""The benchmark cases, the suites that group them, and the peers that implement them."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from benchmarks import user_code


class Workload(NamedTuple):
    dataset: str | None  # None: the integers below one million
    map_function: Callable[[Any, Any], user_code.Pairs]
    reducer: str | None = "SumReducer"
    bundled_mapper: str | None = None  # mincepie runs this instead of map_function
    single_file: bool = False  # concatenate the dataset's files


class Peer(NamedTuple):
    module: str  # in benchmarks.peers
    cases: Collection[str]


#: The Pool script's equivalent of each reducer, except SumReducer, which it applies incrementally.
REDUCE_FUNCTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "Median": user_code.compute_median,
    "FirstOfLargest": lambda values: max(values)[0],
    "Revenue": user_code.compute_revenue,
    "IdentityReducer": list,
    "CountReducer": len,
    "MinReducer": min,
    "MaxReducer": max,
    "MeanReducer": lambda values: sum(values) / len(values),
    "FirstElementReducer": lambda values: values[0],
    "CountDistinctReducer": lambda values: len(set(values)),
}

_BUNDLED_WORDS = Workload("words", user_code.map_words, bundled_mapper="WordCountMapper")
_BUNDLED_PRICES = Workload("prices", user_code.map_prices, bundled_mapper="StockChangeMapper")

_CORE = {
    "words": Workload("words", user_code.map_words),
    "prices": Workload("prices", user_code.map_prices),
    "groups": Workload("groups", user_code.map_groups, "Median"),
    "calls": Workload(None, user_code.map_calls),
    "start": Workload("one_line", user_code.map_words),
}
_TUNED = {
    "words-tuned": _BUNDLED_WORDS,
    "words-tuned-one-file": _BUNDLED_WORDS._replace(single_file=True),
    "prices-tuned": _BUNDLED_PRICES,
    "prices-tuned-one-file": _BUNDLED_PRICES._replace(single_file=True),
}
_SHAPES = {
    "small-files": Workload("small_files", user_code.map_words),
    "small-files-tuned": _BUNDLED_WORDS._replace(dataset="small_files"),
    "gzip-tuned": _BUNDLED_WORDS._replace(
        dataset="gzip_words", map_function=user_code.map_gzip_words
    ),
    "non-ascii": Workload("greek_words", user_code.map_words),
    "non-ascii-tuned": _BUNDLED_WORDS._replace(dataset="greek_words"),
    "tuple-keys": Workload("groups", user_code.map_tuple_keys),
    "float-values": Workload("groups", user_code.map_float_values),
    "tuple-values": Workload("groups", user_code.map_tuple_values, "FirstOfLargest"),
    "distinct-keys": Workload("groups", user_code.map_distinct_keys),
    "hot-key": Workload("groups", user_code.map_hot_key, "Median"),
    "map-only": Workload("groups", user_code.map_groups, None),
}
_REDUCERS = {
    name: Workload("groups", user_code.map_groups, name)
    for name in ("SumReducer", *REDUCE_FUNCTIONS)
    if name.endswith("Reducer")
}
# Held out from optimization, to show whether gains on the other suites generalize.
_UNTUNED = {
    "url-keys": Workload("events", user_code.map_url_keys),
    "non-ascii-keys": Workload("events", user_code.map_non_ascii_keys),
    "int-str-keys": Workload("events", user_code.map_int_str_keys),
    "dict-values": Workload("events", user_code.map_dict_values, "Revenue"),
    "sorted-input": Workload("sorted_events", user_code.map_groups, "Median"),
    "heavy-skew": Workload("skewed_events", user_code.map_groups, "Median"),
}
WORKLOADS = _CORE | _TUNED | _SHAPES | _REDUCERS | _UNTUNED

SUITES: dict[str, Collection[str]] = {
    "core": _CORE,
    "tuned": _TUNED,
    "shapes": _SHAPES,
    "reducers": _REDUCERS,
    "untuned": _UNTUNED,
    # The cases that have a speed target.
    "targets": [
        *_CORE,
        "SumReducer",
        "tuple-values",
        "distinct-keys",
        "map-only",
        "tuple-keys",
        "float-values",
        "small-files",
        "small-files-tuned",
        "words-tuned",
    ],
}

_WORD_COUNT_CASES = [
    name for name, workload in WORKLOADS.items() if workload.bundled_mapper == "WordCountMapper"
]
PEERS = {
    "pool": Peer("pool", WORKLOADS),
    "daft": Peer("daft_udf", ["words", "prices", "groups"]),
    "dask": Peer("dask_bag", _CORE),
    "spark": Peer("spark_rdd", _CORE),
    "mrjob": Peer("mrjob_local", _CORE.keys() - {"calls"}),
    "duckdb": Peer("duckdb_sql", [*_CORE, *_WORD_COUNT_CASES]),
}


def get_mapper_name(workload: Workload) -> str:
    """Return the registered name of the mapper: "TupleKeys" for map_tuple_keys."""
    function_name = workload.map_function.__name__.removeprefix("map_")
    return workload.bundled_mapper or function_name.title().replace("_", "")


def build_job_flags(workload: Workload) -> list[str]:
    flags = [f"--mapper={get_mapper_name(workload)}"]
    if workload.reducer:
        flags.append(f"--reducer={workload.reducer}")
    return flags
