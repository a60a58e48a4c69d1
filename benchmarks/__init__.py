"""Benchmarks that compare mincepie with other tools. Run `python -m benchmarks --help`."""
