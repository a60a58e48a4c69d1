"""Stores finished tasks for a resumed run, with fingerprints that validate their reuse."""
