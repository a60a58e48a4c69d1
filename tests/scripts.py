"""User scripts, written to the test's directory and run as subprocesses."""

import sys
import textwrap
from pathlib import Path

from tests.support import run_command

IMPORTS = """\
import os, signal, sys, time
import mincepie
from mincepie import Items, launcher, mapreducer
"""


def write_script(text, name="job.py"):
    """Write a script, preceded by the usual imports. Return the argv that runs it."""
    Path(name).write_text(IMPORTS + textwrap.dedent(text))
    return [sys.executable, name]


def write_mapper_script(body, prologue="", epilogue="launcher.launch()"):
    """Write a script that takes --input=N, and whose default mapper's `map` has `body`."""
    mapper = (
        "@mapreducer.REGISTER_DEFAULT_MAPPER\n"
        "class Mapper(mapreducer.BasicMapper):\n"
        "    reader = 'IterateReader'\n"
        "    def map(self, key, value):\n"
    )
    mapper += textwrap.indent(textwrap.dedent(body), " " * 8)
    return write_script(
        "\n".join([textwrap.dedent(prologue), mapper, textwrap.dedent(epilogue), ""])
    )


def run_script(text, *flags, **options):
    return run_command(*write_script(text), *flags, **options)
