"""Formats the output of --help and --list."""

import textwrap

from mincepie.cli import flags
from mincepie.core.options import COMMON, HELP_GROUPS
from mincepie.driver import registries

_LINE_WIDTH, _HELP_COLUMN = 100, 21
_EXAMPLES = """\
  {0} --mapper=WordCountMapper --reducer=SumReducer --sort=value --limit=10 books/
  mpirun -n 64 {0} --job=TopUsers --output=top.csv 'posts/*.csv'"""


def format_usage(program: str, *, full: bool) -> str:
    user_flags = flags.get_user_flags()
    specs = {name: spec for name, spec in flags.FLAG_SPECS.items() if name not in user_flags}
    command = f"python {program}" if program.endswith(".py") else program
    lines = [f"usage: {command} --mapper=NAME [--reducer=NAME] [flags] [INPUT...]"]
    if "WordCountMapper" in registries.MAPPERS.classes:
        lines.append(_EXAMPLES.format(command))
    for group in HELP_GROUPS:
        names = [name for name in specs if specs[name].group == group]
        common = [name for name in names if COMMON in specs[name].traits]
        advanced_names = [name for name in names if name not in common]
        described = common + advanced_names if full else common
        lines += [f"{group}:", *(_format_flag(name, specs[name].help) for name in described)]
        if advanced_names and not full:
            lines.append(f"  also {' '.join(f'--{name}' for name in advanced_names)}")
    job_specs = flags.get_job_parameters()
    parameters = {name: spec.help for name, spec in job_specs.items() if name not in user_flags}
    lines += _format_section("Job parameters", parameters)
    descriptions = {
        name: flag.help + ("" if flag.default is None else f" Default: {flag.default_as_str}.")
        for name, flag in sorted(user_flags.items())
        if name == flag.name
    }
    lines += _format_section("This program's own flags", descriptions)
    return "\n".join([*lines, "--helpfull describes every flag; --version shows the version."])


def _format_section(heading: str, descriptions: dict[str, str]) -> list[str]:
    lines = [_format_flag(name, description) for name, description in descriptions.items()]
    return [f"{heading}:", *lines] if lines else []


def _format_flag(name: str, text: str) -> str:
    prefix, indent = f"  --{name} ".ljust(_HELP_COLUMN), " " * _HELP_COLUMN
    return textwrap.fill(text or "-", _LINE_WIDTH, initial_indent=prefix, subsequent_indent=indent)


def format_listing() -> str:
    lines = []
    for registry in registries.REGISTRIES:
        if names := registry.list_names():
            lines.append(f"{registry.kind}s")
        for name in names:
            cls = registry.lookup(name)
            marker = "(default) " if cls is registry.default else ""
            summary = (cls.__doc__ or "").strip().partition("\n")[0]
            lines.append(f"  {name:<22} {marker}{summary}".rstrip())
    return "\n".join(lines)
