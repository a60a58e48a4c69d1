"""Unchanged MRJob scripts as jobs."""
