"""The parsed command line, passed from the launcher to the report."""

from typing import NamedTuple


class CommandLine(NamedTuple):
    argv: list[str]
    mrjob_arguments: list[str]
    #: Maps the name of each user-defined flag to whether it is boolean.
    user_flags: dict[str, bool]
