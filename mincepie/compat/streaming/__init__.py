"""Hadoop Streaming: shell commands as mappers and reducers."""
