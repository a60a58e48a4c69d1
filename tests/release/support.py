"""Constants and helpers of the release-compatibility tests."""

import os
from pathlib import Path

RELEASE_COMMIT = "a52ec3a"
CHECKOUT_ENTRIES = ("launch.py", "mappers", "mincepie")
PROGRAMS = Path(__file__).parent / "programs"


def build_environment(code_directory, **variables):
    """Return an environment in which Python imports mincepie from `code_directory`."""
    return {**os.environ, "PYTHONPATH": str(code_directory), **variables}
