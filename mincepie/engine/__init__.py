"""Runs one step: plans tasks, maps, shuffles and reduces. Independent of flags and backends."""
