"""Converts the Hadoop Streaming and MRJob options into a mapper, a reducer or a job."""

import os
from importlib.util import find_spec
from typing import Any

from mincepie.core.errors import UsageError, wrap_user_errors


def apply_compat_options(options: dict[str, Any]) -> dict[str, Any]:
    """Replace the command and MRJob options by the `mapper`, `reducer` or `job` they define."""
    options = {name: value for name, value in options.items() if value is not None}
    _apply_commands(options)
    if script := _load_script(options):
        if options.keys() & {"mapper", "reducer", "reader", "job"}:
            raise UsageError("an --mrjob script has its own mappers, reducers and protocols")
        options["job"] = script
    return {"mapper": None, "reducer": None} | options


def _apply_commands(options: dict[str, Any]) -> None:
    """Replace `map_command`, `reduce_command` and `reduce_tasks` in `options`."""
    task_count = options.pop("reduce_tasks", None)
    if cls := _get_command_class(options, "mapper", "map_command"):
        options["mapper"] = cls(options.pop("map_command", None))
    if cls := _get_command_class(options, "reducer", "reduce_command"):
        options["reducer"] = cls(options.pop("reduce_command", None), task_count)
    elif task_count is not None:
        raise UsageError("--reduce_tasks requires --reduce_command")


def _get_command_class(options: dict[str, Any], role: str, flag: str) -> Any:
    """Return CommandMapper or CommandReducer if `options` select it for `role`, else None."""
    class_name, selected = f"Command{role.title()}", options.get(role)
    if flag not in options and getattr(selected, "__name__", selected) != class_name:
        return None
    from mincepie.compat.streaming import commands

    cls = getattr(commands, class_name)
    is_selected = selected in (class_name, cls)
    if selected is not None and flag in options and not is_selected:
        raise UsageError(f"give --{flag} or --{role}, not both")
    return cls if is_selected or flag in options else None


def _load_script(options: dict[str, Any]) -> Any:
    """Remove `mrjob` and `mrjob_args` from `options`; return their job, or None."""
    path, arguments = options.pop("mrjob", None), options.pop("mrjob_args", [])
    if isinstance(arguments, str) or (arguments and path is None):
        raise UsageError("mrjob_args must be a list of arguments, and requires mrjob=")
    if path is None:
        return None
    if not find_spec("mrjob"):
        raise UsageError("--mrjob needs the mrjob package: pip install 'mincepie[mrjob]'")
    with wrap_user_errors(
        "importing mrjob (pip install 'mincepie[mrjob]' installs its dependencies)"
    ):
        from mincepie.compat.mrjob.job import MRJobScript
    return MRJobScript(os.fspath(path), list(map(str, arguments)))
