"""Runs the manual's examples: each page's blocks in order, in a separate directory.

A `python` or `text` block is saved under the file name that introduces it. An `sh` block must
succeed, a `console` block must print what it shows, and `pycon` blocks are doctests. A plain `::`
block needs a cluster or is not complete, and is not run.
"""

import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import docutils.core
import pytest

from mincepie.cli import flags, help_text
from tests.support import ROOT, run_command

PAGES = [ROOT / "README.rst", *sorted(ROOT.glob("docs/*.rst"))]
CODE_BLOCK_PATTERN = re.compile(
    r"(?:``([\w.]+\.\w+)``:\n\n)?\.\. code:: (\w+)\n\n((?:(?:    .*)?\n)+)"
)
DOCTEST_PROGRAM = (
    "import doctest, sys; sys.exit(doctest.testfile('page', False, optionflags=12).failed)"
)

with_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def run_shell(monkeypatch):
    for name in ("launch.py", "README.rst"):
        shutil.copy(ROOT / name, name)
    Path("books").mkdir()
    Path("books/one.txt").write_text("a few words\n")
    Path("bin").mkdir()
    Path("bin/mincepie").write_text(f'#!/bin/sh\nexec python "{ROOT}/launch.py" "$@"\n')
    Path("bin/mincepie").chmod(0o755)
    path = [os.path.abspath("bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(path))
    return lambda script: run_command("bash", "-e", "-o", "pipefail", "-c", script).stdout


@with_each_page
def test_examples_run(page, run_shell):
    doctest_text = ""
    if page.name in ("README.rst", "quickstart.rst"):  # these must work in a fresh clone
        shutil.rmtree("books")
    for name, language, indented in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8")):
        text = textwrap.dedent(indented).strip() + "\n"
        if name and language in ("python", "text"):
            Path(name).write_text(text, "utf-8")
        elif language == "python":
            compile(text, page.name, "exec")
        elif language == "sh":
            run_shell(re.sub(r"(?m)^pip install .*", "", text))  # see test_install.py
        elif language == "console":
            for command_line, expected in re.findall(
                r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text
            ):
                assert run_shell(command_line) == expected
        elif language == "pycon":
            doctest_text += text + "\n"
    if doctest_text:
        Path("page").write_text(doctest_text, "utf-8")
        completed = run_command(sys.executable, "-c", DOCTEST_PROGRAM, status=None)
        assert completed.returncode == 0, completed.stdout


@with_each_page
def test_page_is_valid_and_relative_links_resolve(page):
    settings = {"halt_level": 2, "syntax_highlight": "none"}
    tree = docutils.core.publish_doctree(page.read_text("utf-8"), settings_overrides=settings)
    links = [node["refuri"] for node in tree.findall(docutils.nodes.reference) if "refuri" in node]
    assert [link for link in links if ":" not in link and not (page.parent / link).exists()] == []


def test_manual_and_help_list_every_flag():
    documented_flags = re.findall(r"(?m)^``--(\w+)``", (ROOT / "docs" / "flags.rst").read_text())
    assert sorted(documented_flags) == sorted(flags.FLAG_SPECS)
    for full in (False, True):
        help_flags = re.findall(r"--(\w+)", help_text.format_usage("mincepie", full=full))
        assert set(documented_flags) - set(help_flags) == {"help"}
