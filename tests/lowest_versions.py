"""Prints a constraints file that pins each runtime dependency to its floor in pyproject.toml.

Exact pins, unlike a resolver's lowest resolution, fail where a floor cannot be installed.
"""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

DEVELOPMENT_EXTRAS = ("bench", "lint", "test")


def read_user_requirements():
    pyproject = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    requirements = [*pyproject["build-system"]["requires"], *pyproject["project"]["dependencies"]]
    for extra, extra_requirements in pyproject["project"]["optional-dependencies"].items():
        if extra not in DEVELOPMENT_EXTRAS:
            requirements += extra_requirements
    return requirements


def pin_to_floor(text):
    requirement = Requirement(text)
    floors = [clause.version for clause in requirement.specifier if clause.operator == ">="]
    if len(floors) != 1:
        raise ValueError(f"the requirement {text!r} in pyproject.toml needs exactly one >= clause")
    marker = f"; {requirement.marker}" if requirement.marker else ""
    return f"{requirement.name}=={floors[0]}{marker}"


if __name__ == "__main__":
    print(*map(pin_to_floor, read_user_requirements()), sep="\n")
