"""Formats the command line or `run` call of a job, with user-defined values masked."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from mincepie.compat.streaming.commands import CommandMapper, CommandReducer, split_command
from mincepie.core import registry, user_flags
from mincepie.core.labels import format_label
from mincepie.core.options import REPORTABLE, get_option_names
from mincepie.driver.request import Request
from mincepie.driver.sources import get_display_name, holds_records, list_sources
from mincepie.engine.user_code import is_subclass_or_instance
from mincepie.monitoring.command_line import CommandLine
from mincepie.monitoring.report.redaction import MASK, Redactor, redact_truncated_urls

_MAX_ARGUMENT_COUNT, _MAX_ARGUMENT_LENGTH = 100, 500
_PUBLIC_FLAGS = get_option_names(REPORTABLE)


def find_secrets(request: Request, input: Any, command_line: CommandLine | None) -> Iterator[Any]:
    """Yield the values of user flags, job parameters, command variables and MRJob arguments."""
    flag_values = user_flags.get_user_flag_values()
    yield from (value for name, value in flag_values.items() if name not in _PUBLIC_FLAGS)
    yield from _get_job_parameters(request).values()
    source_mappers = [source.mapper for source in list_sources(input)]
    for task in (request.mapper, request.reducer, *source_mappers):
        if any(is_subclass_or_instance(task, base) for base in (CommandMapper, CommandReducer)):
            for token in split_command(task.command):
                yield from re.findall(r"(?s)\A\w+=(.+)", token)
    for argument in command_line.mrjob_arguments if command_line else ():
        if not os.path.exists(argument):
            yield argument.partition("=")[2] if argument.startswith("-") else argument


def format_invocation(
    request: Request, input: Any, command_line: CommandLine | None, redactor: Redactor
) -> str:
    tokens = _format_argv(request, command_line) if command_line else _format_call(request, input)
    parts = list(tokens)
    if len(parts) > _MAX_ARGUMENT_COUNT:  # keep both ends: flags may follow an expanded glob
        half = _MAX_ARGUMENT_COUNT // 2
        parts[half:-half] = [f"[{len(parts) - 2 * half:,} more]"]
    parts = [redactor.redact_text(part, _MAX_ARGUMENT_LENGTH) for part in parts]
    return " ".join(parts) if command_line else f"mincepie.run({', '.join(parts)})"


def _get_job_parameters(request: Request) -> dict[str, Any]:
    """Return the parameters of a user-defined job. Those of bundled jobs are not secret."""
    if not request.job or registry.is_bundled(type(request.job)):
        return {}
    return {name: getattr(request.job, name, None) for name in request.job.parameters}


def _format_argv(request: Request, command_line: CommandLine) -> Iterator[str]:
    is_boolean = dict(command_line.user_flags)
    for name, parameter in _get_job_parameters(request).items():
        is_boolean[name] = is_boolean.get(name, True) and isinstance(parameter, bool)
    arguments = iter(command_line.argv)
    yield _quote_argument(next(arguments))
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        name = flag.lstrip("-") if argument.startswith("-") else ""
        if name in is_boolean and (equals or not is_boolean[name]):
            yield f"{flag}={MASK}"
            if not equals:
                next(arguments, None)
        elif name and equals:
            yield f"{flag}={_quote_argument(value)}"
        else:
            yield _quote_argument(argument)
    if command_line.mrjob_arguments:
        yield f"-- {MASK}"


def _quote_argument(argument: str) -> str:
    return shlex.quote(redact_truncated_urls(argument))


def _format_call(request: Request, input: Any) -> Iterator[str]:
    for role in ("job", "mapper", "reducer", "reader"):
        if component := getattr(request, role):
            yield f"{role}={get_display_name(component)}"
    values = [source.input for source in list_sources(input)]
    inputs = [f"<{type(v).__name__}>" if holds_records(v) else _format_value(v) for v in values]
    yield f"input={inputs[0]}" if len(inputs) == 1 else f"input=[{', '.join(inputs)}]"
    for option in fields(request.options):
        if (value := getattr(request.options, option.name)) != option.default:
            yield f"{option.name}={_format_value(value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return repr(redact_truncated_urls(os.fspath(value)))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value[:10]))}{', ...' if len(value) > 10 else ''}]"
    return format_label(value)
