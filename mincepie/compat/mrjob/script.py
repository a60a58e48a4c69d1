"""An MRJob script with its arguments and files, stored by value so that any worker can run it.

As in mrjob, the script is executed anew for each task, so tasks share no globals.
"""

import logging
import os
import sys
import types
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

from mrjob.compat import jobconf_from_dict
from mrjob.conf import combine_jobconfs
from mrjob.job import MRJob
from mrjob.options import _parse_raw_args
from mrjob.setup import WorkingDirManager, parse_legacy_hash_path
from mrjob.util import expand_path, unarchive

from mincepie.core.errors import UsageError, wrap_user_errors

log = logging.getLogger("mincepie")

#: Options of mrjob's runners that are implemented here, or that cannot change a result.
_ACCEPTED_OPTIONS = {
    *("args", "jobconf", "cmdenv", "py_files", "libjars", "runner", "quiet", "verbose"),
    *("upload_files", "upload_dirs", "upload_archives", "label", "owner"),
}
#: The mincepie flag that replaces each of these options.
_FLAG_MAP = {"output_dir": "--output", "num_cores": "--num_clients", "local_tmp_dir": "--scratch"}
_TASK_COUNT_WITH_INIT = 17
_HADOOP_SETTINGS = ("hadoop_input_format", "hadoop_output_format", "partitioner", "libjars")


class _JobEntryReached(BaseException):
    """Stops the script at the call that would run its job."""


class MRJobScriptBundle:
    """A script's source, steps, settings and files: built on the driver, sent to workers."""

    def __init__(self, path: str, arguments: list[str]) -> None:
        self.path, self.driver_directory = os.path.abspath(path), os.getcwd()
        self.name = os.path.basename(path)
        self.source, self.user_arguments = _read_file(path), arguments
        self.files: dict[str, bytes] = {}
        self.archives: dict[str, bytes] = {}
        self.py_files: list[str] = []
        with wrap_user_errors(self.name), self.instantiate_on_driver() as job:
            self._check_arguments(job, arguments)
            self._inspect_job(job)

    @contextmanager
    def instantiate_on_driver(self) -> Iterator[Any]:
        """Yield an instance of the script's class, built from the user's arguments."""
        with redirect_stdout(sys.stderr), self.load_job_class(self.user_arguments) as cls:
            try:
                job = cls(self.user_arguments)
            except ValueError as error:  # how mrjob reports invalid arguments
                raise UsageError(f"{self.name}: {error} (its arguments go after --)") from error
            except SystemExit as error:
                raise UsageError(f"{self.name} exited while parsing its arguments") from error
            yield job

    def _check_arguments(self, job: Any, arguments: list[str]) -> None:
        script_options = job._passthru_arg_dests | job._file_arg_dests
        for name, flag, values in _parse_raw_args(job.arg_parser, arguments):
            if name not in script_options | _ACCEPTED_OPTIONS and (name != "conf_paths" or values):
                hint = f"; use {_FLAG_MAP[name]}, before the --" if name in _FLAG_MAP else ""
                raise UsageError(f"{flag} is for mrjob's own runners{hint}")

    def _inspect_job(self, job: Any) -> None:
        self.steps: list[dict[str, Any]] = job._steps_desc()
        self._check_steps()
        settings = job._non_option_kwargs() | job._job_kwargs()
        for name in filter(settings.get, _HADOOP_SETTINGS):
            log.warning("ignoring the %s of %s, which needs Hadoop", name, self.name)
        self.inputs: list[str] = settings["input_paths"]
        self.sort_values = bool(settings["sort_values"])
        self.environment: dict[str, str] = job.options.cmdenv or {}
        for step, description in zip(job.steps(), self.steps, strict=True):
            description["jobconf"] = combine_jobconfs(settings["jobconf"], step["jobconf"])
            for role in description.keys() & {"mapper", "combiner", "reducer"}:
                description[role]["opaque"] = _is_opaque(job, role, description[role])
                description[role]["hooks"] = bool(step[f"{role}_init"] or step[f"{role}_final"])
            if "reducer" in description:
                description["tasks"] = _choose_reduce_task_count(job, step, description)
        self._collect_files(settings, job.options.py_files or [])

    def _check_steps(self) -> None:
        if not self.steps:
            raise UsageError(f"{self.name} defines no mapper, reducer or steps")
        for step_number, step in enumerate(self.steps, 1):
            if step["type"] != "streaming":
                framework = "Hadoop" if step["type"] == "jar" else "Spark"
                summary = f"step {step_number} of {self.name} is a {step['type']} step"
                raise UsageError(f"{summary}, which needs {framework}; only MRSteps can run here")
            if step_number > 1 and step.get("input_manifest"):
                raise UsageError(f"only the first step of {self.name} may have a mapper_raw")

    def _collect_files(self, settings: dict[str, Any], libraries: list[str]) -> None:
        manager = WorkingDirManager()
        manager.add("file", self.path)
        args = settings["extra_args"]  # a dict stands for a file argument
        for upload in (arg for arg in args if isinstance(arg, dict)):
            manager.add(**upload)
        for kind, option in ("file", "upload_files"), ("archive", "upload_archives"):
            for spec in settings[option]:
                manager.add(**parse_legacy_hash_path(kind, spec, must_name=option))
        for library in libraries:
            manager.add("file", library)
        self.task_arguments = [
            manager.name(**arg) if isinstance(arg, dict) else arg for arg in args
        ]
        self.py_files = [manager.name("file", library) for library in libraries]
        for kind, contents in ("file", self.files), ("archive", self.archives):
            for name, path in manager.name_to_path(kind).items():
                contents[name] = _read_file(path)
        for spec in settings["upload_dirs"]:
            upload = parse_legacy_hash_path("dir", spec, must_name="upload_dirs")
            directory = Path(expand_path(upload["path"]))
            if not directory.is_dir():
                raise UsageError(f"--mrjob: no such directory: {directory}")
            for file in sorted(filter(Path.is_file, directory.rglob("*"))):
                name = str(upload["name"] / file.relative_to(directory))
                self.files[name] = _read_file(str(file))

    def unpack_files(self, directory: str) -> None:
        """Write the files, and extract the archives, into a task's working `directory`."""
        for name, data in self.files.items():
            path = Path(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o700)
        for name, data in self.archives.items():
            archive_path = Path(directory, ".archive")
            archive_path.write_bytes(data)
            unarchive(str(archive_path), os.path.join(directory, name))
            archive_path.unlink()

    @contextmanager
    def load_job_class(self, arguments: list[str]) -> Iterator[Any]:
        """Execute the script as `__main__` up to its `run()` call, and yield the job class."""
        cwd = os.getcwd()
        # Module-level code may open relative paths, so use the driver's directory if it exists.
        is_script_visible = os.path.exists(self.path) and os.path.isdir(self.driver_directory)
        module = types.ModuleType("__main__")
        module.__file__ = self.path if is_script_visible else os.path.join(cwd, self.name)
        libraries = [os.path.join(cwd, name) for name in self.py_files]
        search_path = [os.path.dirname(module.__file__), cwd, *libraries]
        main, sys.modules["__main__"] = sys.modules["__main__"], module
        try:
            with patch.multiple(sys, argv=[self.path, *arguments], path=search_path + sys.path):
                with chdir(self.driver_directory if is_script_visible else cwd):
                    cls = self._find_job_class(module)
                yield cls
        finally:
            sys.modules["__main__"] = main

    def _find_job_class(self, module: types.ModuleType) -> Any:
        classes: list[type] = []

        def stop_script(job: Any) -> NoReturn:
            classes.append(job if isinstance(job, type) else type(job))
            raise _JobEntryReached

        def reject_runner(job: Any) -> NoReturn:
            entry_point = f"{type(job).__name__}.run()"
            raise UsageError(f"{self.name} calls make_runner(); end it with {entry_point} instead")

        hooks: Any = {"run": classmethod(stop_script), "execute": stop_script}
        with patch.multiple(MRJob, **hooks, make_runner=reject_runner), suppress(_JobEntryReached):
            exec(compile(self.source, module.__file__ or "", "exec"), vars(module))
        classes = classes or [
            value
            for value in vars(module).values()
            if isinstance(value, type) and issubclass(value, MRJob)
            if value.__module__ == "__main__"
        ]
        if len(classes) != 1:
            raise UsageError(f"{self.name} must define an MRJob, and call that class's run()")
        return classes[0]


def _is_opaque(job: Any, role: str, description: dict[str, str]) -> bool:
    """Whether the task must process raw lines itself, instead of being called per pair."""
    loop_methods = {"combiner": ["combine_pairs"], "reducer": ["reduce_pairs"]}.get(role, [])
    methods = [f"run_{role}", "_wrap_protocols", "_read_input", *loop_methods]
    is_overridden = any(getattr(type(job), name) is not getattr(MRJob, name) for name in methods)
    return is_overridden or "command" in description or "pre_filter" in description


def _choose_reduce_task_count(job: Any, step: Any, description: dict[str, Any]) -> int | None:
    """Return the step's partition count, or None if it cannot affect the result."""
    requested = jobconf_from_dict(description["jobconf"], "mapreduce.job.reduces")
    if requested is not None:
        if not requested.isdecimal() or not int(requested):
            raise UsageError(f"mapreduce.job.reduces must be at least 1, not {requested}")
        return int(requested)
    is_keyless = type(job.internal_protocol()).__name__.endswith("ValueProtocol")
    if step["reducer_final"] or description["reducer"]["opaque"] or is_keyless:
        return 1  # such a task may aggregate over all of its keys
    return _TASK_COUNT_WITH_INIT if step["reducer_init"] else None


def _read_file(path: str) -> bytes:
    try:
        return Path(expand_path(path.removeprefix("file://"))).read_bytes()
    except OSError as error:
        raise UsageError(f"--mrjob: cannot read {path}: {error.strerror}") from error
