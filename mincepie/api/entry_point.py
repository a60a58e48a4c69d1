"""`mincepie.run`: runs a step or a job from Python."""

import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mincepie import monitoring
from mincepie.compat.compat_options import apply_compat_options
from mincepie.core import resources, user_flags
from mincepie.core.errors import UsageError, wrap_user_errors
from mincepie.core.shared_context import share_context
from mincepie.driver import jobs, runner
from mincepie.driver.request import Request
from mincepie.driver.result import Result

log = logging.getLogger("mincepie")

_allow_unparsed_flags = share_context(user_flags.allow_unparsed_reads)


@share_context
@contextmanager
def _preserve_log_level() -> Iterator[None]:
    level = log.level
    try:
        yield
    finally:
        log.setLevel(level)


@resources.wrap_exhaustion_errors()
def run(mapper: Any = None, reducer: Any = None, input: Any = None, **options: Any) -> Result:
    """Run one MapReduce step, or with `job=` a whole job, and return its Result.

    Args:
        mapper: A registered name, class, instance or function. None selects the registered
            default; with none, a Mapping, `Items` or Result input passes through unchanged.
        reducer: Likewise. With no reducer and no registered default, the step is map-only.
        input: A path, glob or URL, a list of these or of Sources, a Mapping, `Items` or an
            earlier Result.
        **options: Any command-line flag by name, such as `job`, `reader`, `sort` or
            `num_clients`, and the job's parameters. None selects the default. Nothing is written
            without `output` or `writer`.

    Raises:
        JobError: The job failed. Its subclass UsageError means an invalid argument.
    """
    modules = options.pop("module", None) or []
    for name in [modules] if isinstance(modules, str | os.PathLike) else modules:
        import_module(os.fspath(name))
    job = jobs.get_current_job()
    inherited = job.inherited_options if job else {}
    explicit = {name: value for name, value in options.items() if value is not None}
    keywords = inherited | explicit | {"mapper": mapper, "reducer": reducer}
    write = bool(keywords.get("writer") or keywords.get("output"))
    request = Request.from_keywords(apply_compat_options(keywords), in_job=bool(job), returned=True)
    with _preserve_log_level(), _allow_unparsed_flags():
        if request.options.loglevel is not None:
            log.setLevel(request.options.loglevel)
        return runner.execute_request(request, input, write=write, observe=monitoring.monitor_job)


def import_module(name: str) -> None:
    """Import a module by its name, or by the path of its file."""
    path = os.path.abspath(name) if name.endswith(".py") else None
    if path and not os.path.isfile(path):
        raise UsageError(f"--module: no such file: {name}")
    directory = os.path.dirname(path) if path else os.getcwd()
    if directory not in sys.path:
        sys.path.append(directory)  # permanently, for workers that import it again
    name = os.path.basename(path).removesuffix(".py") if path else name
    with wrap_user_errors(f"importing {name}"):
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise UsageError(f"--module: no module is named {name}") from None
    file = getattr(module, "__file__", None)
    if path and not (file and os.path.samefile(file, path)):
        raise UsageError(f"--module: {path} has the name of another module, {module}; rename it")
