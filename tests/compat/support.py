"""Writes an MRJob script, and runs it with mrjob or with mincepie."""

import sys
from pathlib import Path
from textwrap import dedent, indent

from mincepie import launcher
from tests.support import run_command

SCRIPT_IMPORTS = """import os, sys
from mrjob import protocol
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep
"""


def write_script(body, prologue=""):
    """Write a script whose job class has `body`, after the module-level code `prologue`."""
    body = indent(dedent(body), "    ")
    main_guard = 'if __name__ == "__main__":\n    Job.run()\n'
    Path("job.py").write_text(
        f"{SCRIPT_IMPORTS}{dedent(prologue)}\nclass Job(MRJob):{body}\n{main_guard}"
    )
    return "job.py"


def run_with_mrjob(path, *arguments):
    """Return mrjob's output. On stdout, its part files would be in directory order."""
    run_command(sys.executable, path, "--no-conf", "-q", "--output-dir=expected", *arguments)
    return b"".join(map(Path.read_bytes, sorted(Path("expected").glob("part-*"))))


def run_with_mincepie(path, *arguments, flags=()):
    argv = "mincepie", f"--mrjob={path}", "--output=out", *flags, "--", *arguments
    launcher.launch(list(map(str, argv)))
    return Path("out").read_bytes()
