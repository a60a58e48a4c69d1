r"""Selects the tests that conftest.py marks as `slow`, which only `make test ALL=1` runs.

Each repeats a feature that a faster test covers, with another backend, tool, seed or input size.
`name\[(?!variant)` matches every variant of a parametrized test except that one.
"""

import re

#: For each path prefix below tests/, regular expressions that are searched for in a test's name.
SLOW_TEST_PATTERNS = {
    "api/test_caller_process.py": [r"lack_of_descriptors.*spawn", r"memory_budget\[None"],
    "backends/": ["open_mpi", "behaviour_suite"],
    "backends/test_dask.py": ["survives_worker_kills", "waits_for_workers", "dask_tls"],
    "backends/test_failures.py": [
        r"one_traceback.*-(import-\d|reader|setUp|writer|later)",
        r"other_rank_count\[0",
        r"signal_to_launcher.*\[(2|9)-",
        r"(one_rank|fork_server).*\[0",
        "random_faults",
    ],
    "backends/test_launchers.py": [r"simulated_launcher.*\[(?!pals)", r"refused\[(?!pals)"],
    "backends/test_ranks.py": ["output_matches_inline"],
    "backends/test_slurm.py": [""],
    "backends/test_two_hosts.py": [""],
    "behaviour/": [r"[\[-](dask|spawn)[\]-]"],
    "behaviour/test_steps.py": [
        "inline",
        r"output_order.*options[1-4]",
        r"as_driver.*(yield|None)",
    ],
    "checkpoint/test_checkpoint.py": ["two_seconds_of_work"],
    "cli/test_user_flags.py": [r"reach_workers\[.*fork"],
    "compat/test_commands.py": ["large_input"],
    "compat/test_mrjob_examples.py": ["matches_mrjob", "same_total", "file_argument"],
    "compat/test_mrjob_scripts.py": [
        r"round_trip\[(?!JSONProtocol-True)",
        "overridden_loops",
        "empty_input",
        r"line_or_key\[word",
        r"settings\[spawn",
    ],
    "compat/test_protocol.py": ["StandardJSONProtocol"],
    "docs/test_docs.py": [r"examples_run\[(?!README)"],
    "docs/test_examples.py": ["kmeans", "features"],
    "engine/test_memory.py": [
        r"large_data\[(?!BulkMapper\(1\), SizeReducer)",
        r"skewed_sizes\[(?!SkewedKeys\(make_str\), Total)",
    ],
    "engine/test_serial_loop.py": [
        r"key_types.*-0\]",
        r"on_pairs.*-1\]",
        r"on_columns\[(?!(Sum|Mean|Min)Reducer-True-1)",
    ],
    "filesystem/test_driver_kill.py": [
        r"removes_scratch\[(list|spool|inline|exit)",
        r"creates_files\[spawn",
        r"file_draft\[(?!file)",
    ],
    "filesystem/test_urls.py": [
        "large_s3_file",
        "write_only",
        "limited_to_prefix",
        "denied_input",
        "http_input",
        r"replaced_during_job.*a\.txt",
    ],
    "mappers/test_stackexchange.py": ["real_exports", r"real_tags\[(?!java)"],
    "mappers/test_stocks.py": ["matches_hadoop", "real_prices"],
    "monitoring/test_report.py": [r"combining_reducer\[(?!list)"],
    "release/test_checkpoints.py": [
        r"run_resumes.*\[(?!functions|mrjob-)",
        r"resumes_after_upgrade\[(?!checkout-wordcount|installed-tfidf)",
        r"rejected_after_upgrade\[(?!checkout-job)",
        r"recomputed\[(?!mapper_rng|decimal)",
    ],
    "release/test_parquet_resume.py": ["second_resume"],
    "test_chaos.py": [r"\[(?!0\])"],
    "test_install.py": ["git_repository"],
    "workers/test_script_state.py": [r"fitted_with_openmp.*\[(?!3-fork)", r"\[dask\]"],
}


def is_slow(node_id):
    path, _, name = node_id.removeprefix("tests/").partition("::")
    return any(
        re.search(pattern, name)
        for prefix, patterns in SLOW_TEST_PATTERNS.items()
        if path.startswith(prefix)
        for pattern in patterns
    )
