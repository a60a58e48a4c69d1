"""The released code, extracted from git. These tests write files with it and read them with ours.

The scripts in programs/ run under both versions, so they use only the released public interface.
A failure here means that users would lose work on upgrade: migrate their data, and keep the test.
"""

import shutil
import sys

import pytest

from tests.release.support import CHECKOUT_ENTRIES, RELEASE_COMMIT, build_environment
from tests.support import ROOT, require, run_command


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    require(shutil.which("git"), "git, to extract the released code")
    git = "git", "-c", f"safe.directory={ROOT}", "-C", ROOT
    lookup = run_command(*git, "cat-file", "-e", f"{RELEASE_COMMIT}^{{commit}}", status=None)
    require(lookup.returncode == 0, f"git history that includes commit {RELEASE_COMMIT}")
    directory = tmp_path_factory.mktemp("release")
    archive = tmp_path_factory.mktemp("archive") / "release.tar"
    run_command(*git, "archive", f"--output={archive}", RELEASE_COMMIT, *CHECKOUT_ENTRIES)
    run_command("tar", "-xf", archive, "-C", directory)
    run_command(sys.executable, "-m", "compileall", "-q", directory)
    # An installed copy that shadowed the release would make every test here vacuous.
    probe = "import mincepie; print(mincepie.__file__)"
    imported = run_command(sys.executable, "-P", "-c", probe, env=build_environment(directory))
    assert imported.stdout.startswith(str(directory))
    return directory
