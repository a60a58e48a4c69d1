"""A directory of finished tasks' blocks, with a manifest of each step's fingerprint.

There is no journal: blocks are self-describing, and every complete block is valid. A resumed run
verifies each one, keeps those that do not overlap, and processes the remaining records.
"""

import itertools
import json
import logging
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mincepie.checkpoint import fingerprint, format_v1
from mincepie.core.errors import UsageError
from mincepie.filesystem import atomic_write
from mincepie.filesystem.locks import ExclusiveLock
from mincepie.storage.frame_io import build_write_error

log = logging.getLogger("mincepie")

FORMAT_VERSION = 2
_MANIFEST_NAME = "mincepie-checkpoint.json"
_STEP_MANIFEST_NAME = "step.json"
_LOCK_NAME = "mincepie.lock"
_STAGES = ("map", "reduce")
# The manifest, its temporary files, and the lock's files.
_METADATA_FILE = re.compile(rf"\.?({re.escape(_MANIFEST_NAME)}|{re.escape(_LOCK_NAME)})(\..*)?")
_CHECKPOINT_FILE = re.compile(rf"{_METADATA_FILE.pattern}|step-\d+/.*")

#: Given the `released` argument of `hash_facts`, returns the facts of the current step.
FactCollector = Callable[[Collection[str]], dict[str, str]]
#: Given the directories of a step in format 1, names the stages to compute again.
OutdatedStageFinder = Callable[[str, str], list[str]]


def is_checkpoint_file(directory: str, path: str) -> bool:
    """Whether `path` is a file of the checkpoint in `directory`."""
    relative_path = os.path.relpath(os.path.realpath(path), os.path.realpath(directory))
    return bool(_CHECKPOINT_FILE.fullmatch(relative_path))


class Checkpoint:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self._step_count = 0
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            self._check_directory()
            self._lock = ExclusiveLock(os.path.join(self.path, _LOCK_NAME))
            self._acquire_lock()
        except OSError as error:
            raise self._build_error(error.strerror or str(error)) from error

    def close(self) -> None:
        self._lock.close()

    def open_next_step(
        self, get_facts: FactCollector, partition_count: int, find_outdated: OutdatedStageFinder
    ) -> "SavedStep":
        """Verify the saved step at the next index against the current facts, or create it."""
        step = SavedStep(self, os.path.join(self.path, f"step-{self._step_count}"), partition_count)
        self._step_count += 1
        manifest = os.path.join(step.path, _STEP_MANIFEST_NAME)
        try:
            root_manifest = os.path.join(self.path, _MANIFEST_NAME)
            if not (root := self._read_manifest(root_manifest)):
                _write_manifest(root_manifest, {})
            for directory in (step.path, *map(step.get_directory, _STAGES)):
                os.makedirs(directory, 0o700, exist_ok=True)
                for path in (directory, *(entry.path for entry in os.scandir(directory))):
                    self._check_private(path)
            if saved := self._read_manifest(manifest):
                step.released_modules = format_v1.find_released_modules(saved["sources"])
                step.check_sources(saved["sources"])  # first: an edit explains a changed class
                step.facts, step.partition_count = saved["facts"], saved["partitions"]
                step.check_facts(get_facts(step.released_modules))
                if saved["format"] < FORMAT_VERSION:
                    stages = find_outdated(*map(step.get_directory, _STAGES))
                    self._invalidate_stages(step, stages)
                    _write_manifest(manifest, saved)
            elif any(os.listdir(step.get_directory(stage)) for stage in _STAGES):
                raise self._build_error(f"{manifest} is missing")
            else:
                step.facts = get_facts(())
                contents = {"facts": step.facts, "sources": fingerprint.hash_user_sources()}
                _write_manifest(manifest, contents | {"partitions": partition_count})
            if root and root["format"] < FORMAT_VERSION:  # only now: a mismatch changes nothing
                _write_manifest(root_manifest, {})
        except OSError as error:
            raise build_write_error(self.path, error) from error
        return step

    def _invalidate_stages(self, step: "SavedStep", stages: list[str]) -> None:
        if not stages:
            return
        log.warning(
            "computing %s again: self.rng, key grouping or Decimal sums have changed since "
            "this checkpoint was written",
            " and ".join(stages),
        )
        # Later steps first, so that an interruption cannot leave them on top of new results.
        for index in itertools.count(self._step_count):
            if not os.path.isdir(later_step := os.path.join(self.path, f"step-{index}")):
                break
            _archive_files(later_step, [*_STAGES, _STEP_MANIFEST_NAME])
        _archive_files(step.path, reversed(stages))
        for stage in stages:
            os.mkdir(step.get_directory(stage), 0o700)

    def _check_directory(self) -> None:
        self._check_private(self.path)
        names = set(os.listdir(self.path))
        if _MANIFEST_NAME not in names and not all(map(_METADATA_FILE.fullmatch, names)):
            raise self._build_error("it contains other files; use a new or empty directory")

    def _check_private(self, path: str) -> None:
        status = os.stat(path)
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise self._build_error(
                f"other users can write to {path}, and loading its pickles could run their "
                "code; use a private directory, with chmod -R go-w"
            )

    def _acquire_lock(self) -> None:
        try:
            if not self._lock.acquire():
                raise self._build_error("another run is using it")
        except BaseException:
            self.close()
            raise

    def _read_manifest(self, path: str) -> dict[str, Any]:
        try:
            with open(path, "rb") as file:
                saved: dict[str, Any] = json.load(file)
            version = saved["format"]
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError):
            raise self._build_error(f"{path} is corrupt") from None
        if version not in range(1, FORMAT_VERSION + 1):
            raise self._build_error(f"it has format {version}; the newest is {FORMAT_VERSION}")
        return saved

    def _build_error(self, reason: str) -> UsageError:
        return UsageError(f"cannot use the checkpoint {self.path}: {reason}")

    def build_mismatch_error(self, changes: list[str]) -> UsageError:
        suffix = f" (and {len(changes) - 3} more)" if len(changes) > 3 else ""
        return self._build_error(
            f"{'; '.join(changes[:3])}{suffix}. Undo that to resume, or use another directory. "
            "Nothing was deleted"
        )


@dataclass
class SavedStep:
    """One step's subdirectory of a checkpoint."""

    checkpoint: Checkpoint
    path: str
    partition_count: int
    facts: dict[str, str] = field(default_factory=dict)
    #: The bundled modules that had their released source text when the step was saved.
    released_modules: Collection[str] = ()

    def get_directory(self, stage: str) -> str:
        return os.path.join(self.path, stage)

    def check_sources(self, sources: dict[str, str]) -> None:
        for path, digest in sources.items():
            is_released = self.released_modules and format_v1.is_released_file(path, digest)
            if not is_released and fingerprint.hash_file(path) != digest:
                raise self.checkpoint.build_mismatch_error([f"the source file {path} has changed"])

    def check_facts(self, new: dict[str, str]) -> None:
        old = format_v1.drop_bundled_facts(self.facts, new) if self.released_modules else self.facts
        changes = [f"{label} is new" for label in new if label not in old]
        changes += [f"{label} is missing" for label in old if label not in new]
        changes += [f"{k} has changed" for k in new if k in old and old[k] != new[k]]
        if changes:
            raise self.checkpoint.build_mismatch_error(list(map(format_v1.update_names, changes)))


def _archive_files(step_directory: str, names: Iterable[str]) -> None:
    """Move a step's files into a subdirectory that no run reads."""
    destination = tempfile.mkdtemp(prefix="superseded-", dir=step_directory)
    for name in names:
        with suppress(FileNotFoundError):
            os.rename(os.path.join(step_directory, name), os.path.join(destination, name))


def _write_manifest(path: str, manifest: dict[str, Any]) -> None:
    with atomic_write.replace_file(path, mode=0o600) as file:
        file.write(json.dumps({**manifest, "format": FORMAT_VERSION}, indent=1).encode())
