"""Adapters for other tools' jobs: Hadoop Streaming commands and MRJob scripts."""
