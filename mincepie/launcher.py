"""Runs the job that a command line describes, and converts failures to exit statuses."""

import gc
import importlib
import logging
import os
import pkgutil
import signal
import stat
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from mincepie import backends, monitoring
from mincepie.api import entry_point
from mincepie.backends.mpi import environment
from mincepie.cli import flags, help_text
from mincepie.compat.compat_options import apply_compat_options
from mincepie.core import registry, resources, signals, stdio
from mincepie.core.errors import JobError, UsageError, wrap_user_errors
from mincepie.core.options import SHARED, Options, get_option_names
from mincepie.core.version import VERSION
from mincepie.driver import runner
from mincepie.driver.request import Request
from mincepie.driver.result import Result
from mincepie.monitoring.command_line import CommandLine

log = logging.getLogger("mincepie")


def launch(argv: Sequence[str] | None = None) -> Result:
    """Run the job that a command line describes, and return its Result.

    Args:
        argv: The program name, followed by flags and inputs. Default: `sys.argv`.

    Raises:
        SystemExit: The job failed (status 1), the usage is invalid (2), a signal stopped the
            job (128 plus its number), or a flag such as --help was handled (0).
    """
    return _launch_or_exit(list(sys.argv if argv is None else argv), import_bundled=False)


def main() -> None:
    """`launch.py` and the `mincepie` command: `launch`, with the jobs in mappers/ loaded."""
    gc.freeze()  # so that garbage collection at exit skips the imported modules
    _launch_or_exit(sys.argv, import_bundled=True)


def _launch_or_exit(argv: list[str], *, import_bundled: bool) -> Result:
    try:
        with signals.handle_stop_signals(), resources.wrap_exhaustion_errors():
            return _run_command(argv or ["mincepie"], import_bundled=import_bundled)
    except JobError as error:
        environment.report_failure(f"mincepie: {error}", error.status)
        sys.exit(error.status)
    except BrokenPipeError:
        # Python flushes stdout as it exits, which would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt as interrupt:
        stop_signal = signals.get_stop_signal(interrupt)
        print(f"mincepie: stopped by {stop_signal.name}", file=sys.stderr)
        sys.exit(128 + stop_signal)


def _run_command(argv: list[str], *, import_bundled: bool) -> Result:
    argv, mrjob_args = flags.split_mrjob_arguments(argv)
    with stdio.redirect_stdout_to_stderr():
        for name in [
            *(_list_bundled_modules() if import_bundled else ()),
            *flags.get_module_names(argv),
        ]:
            entry_point.import_module(name)
    values = flags.parse_arguments(argv)
    _handle_info_flags(values, os.path.basename(argv[0]))
    inputs = values.pop("input")
    values.pop("module", None)
    values["mrjob_args"] = mrjob_args or None
    shared_names = get_option_names(SHARED)
    # An empty shared flag is the usual default of a user's own definition.
    keywords = {k: None if k in shared_names and v == "" else v for k, v in values.items()}
    request = Request.from_keywords(apply_compat_options(keywords))
    _configure_logging(request.options)
    if not inputs and not mrjob_args:  # an MRJob's own arguments may name its input
        inputs = _get_default_input(request)
    if backends.get_capabilities(request.options).submits_command:
        backends.submit_command(request.options, inputs)
    user_flags = flags.get_user_flags().items()
    is_boolean = {name: flag.boolean for name, flag in user_flags if name not in shared_names}
    observe = partial(
        monitoring.monitor_job, command_line=CommandLine(argv, mrjob_args, is_boolean)
    )
    return runner.execute_request(request, inputs, write=True, observe=observe)


def _list_bundled_modules() -> list[str]:
    with wrap_user_errors("importing mappers"):
        package = importlib.import_module("mappers")
    modules = pkgutil.iter_modules(getattr(package, "__path__", ()))
    return [f"mappers.{module.name}" for module in modules if not module.name.startswith("_")]


def _handle_info_flags(values: dict[str, Any], program: str) -> None:
    """Remove --help, --list and the like from `values`. If one is set, print its text and exit."""
    requested = {name for name in flags.INFO_SPECS if values.pop(name, False)}
    if requested & {"help", "helpfull"}:
        text = help_text.format_usage(program, full="helpfull" in requested)
    elif requested:
        text = help_text.format_listing() if "list" in requested else f"mincepie {VERSION}"
    else:
        return
    if not environment.get_rank():
        print(text, flush=True)
    sys.exit(0)


def _configure_logging(options: Options) -> None:
    log.setLevel(logging.INFO if options.loglevel is None else options.loglevel)
    if not log.handlers:
        handler = logging.StreamHandler(_StderrProxy())
        handler.setFormatter(logging.Formatter("mincepie: %(message)s"))
        log.addHandler(handler)
        log.propagate = False
    if options.loglevel is not None:  # for the user's own messages too
        logging.basicConfig()
        logging.root.setLevel(options.loglevel)


class _StderrProxy:
    """Writes to the current sys.stderr, which may be replaced."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)


def _get_default_input(request: Request) -> list[str]:
    role = request.job or request.mapper
    if role is None and request.reader is None:
        raise UsageError("no mapper: name one with --mapper (--list shows them)")
    if backends.get_capabilities(request.options).always_pipes_stdin:
        raise UsageError("no input: name a file, directory or glob; for a pipe, give --input=-")
    if _stdin_has_data():
        return ["-"]
    cls = role if isinstance(role, type) else type(role)
    sample = getattr(cls, "sample", None) if registry.is_bundled(cls) else None
    if sample is None or request.options.output:
        raise UsageError("no input: name a file, directory or glob, or pipe text in")
    log.warning("no input was given, so this runs on the bundled sample %s", sample)
    return [os.fspath(sample)]


def _stdin_has_data() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
