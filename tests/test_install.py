"""The `mincepie` command works when it is installed outside the checkout."""

import os
import shutil
import site
import sys
import venv
from pathlib import Path

import pytest

from tests.lowest_versions import pin_to_floor, read_user_requirements
from tests.support import ROOT, run_command

# The libraries come from this environment, so that only our own package is built and installed.
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]


def build_wheel(source):
    run_command(*PIP, "wheel", "--no-deps", "--wheel-dir=dist", source)
    return next(Path("dist").glob("mincepie-*.whl"))


def create_git_repository(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        run_command(*git, *arguments)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("build_requirement", [build_wheel, create_git_repository])
def test_installed_command_counts_words(build_requirement, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info", "benchmarks")
    shutil.copytree(ROOT, source, ignore=ignored)
    venv.create("env", symlinks=True)
    run_command(*PIP, "--python=env/bin/python", "install", "--no-deps", build_requirement(source))
    shutil.rmtree(source)
    (site_packages,) = Path("env").glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(os.linesep.join(site.getsitepackages()))
    assert {path.name for path in site_packages.glob("*/") if "." not in path.name} == {
        "mappers",
        "mincepie",
    }

    Path("in.txt").write_text("b a b\n" * 1000)
    argv = "env/bin/mincepie", "--mapper=WordCountMapper", "--reducer=SumReducer"
    assert run_command(*argv, "in.txt").stdout == "a\t1000\nb\t2000\n"
    assert f"{site_packages}/mappers/samples" in run_command(*argv).stderr


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("dask[distributed]>=2024.1", "dask==2024.1"),
        ("mrjob>=0.7.4,<0.8", "mrjob==0.7.4"),
        ("six>=1.16; python_version<'3.14'", 'six==1.16; python_version < "3.14"'),
    ],
)
def test_pin_to_floor_keeps_only_the_floor_and_marker(requirement, expected):
    assert pin_to_floor(requirement) == expected


def test_pin_to_floor_rejects_requirement_without_floor():
    with pytest.raises(ValueError, match="'aiohttp<4'"):
        pin_to_floor("aiohttp<4")


def test_every_user_requirement_has_a_floor():
    names = {pin_to_floor(text).partition("==")[0] for text in read_user_requirements()}
    assert {"pyarrow", "dask", "requests"} <= names
    assert "pytest" not in names
