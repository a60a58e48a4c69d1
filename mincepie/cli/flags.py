"""Defines the built-in flags, and parses them together with the user's absl.flags and gflags."""

import sys
from typing import Any

from absl import flags as absl

from mincepie.core import user_flags
from mincepie.core.errors import UsageError
from mincepie.core.options import (
    COMMON,
    HELP_GROUPS,
    OPTION_SPECS,
    SHARED,
    OptionSpec,
    get_option_names,
)
from mincepie.driver import registries

_SHARED_NAMES = get_option_names(SHARED)
_DEFINE_FUNCTIONS: dict[type, Any] = {
    str: absl.DEFINE_string,
    int: absl.DEFINE_integer,
    float: absl.DEFINE_float,
    bool: absl.DEFINE_boolean,
    list: absl.DEFINE_multi_string,
}
#: Flags that print information and exit. They are not global, since absl.app defines some of them.
INFO_SPECS = {
    "list": OptionSpec(bool, "List the registered classes.", HELP_GROUPS[0], COMMON),
    "help": OptionSpec(bool, "Show the common flags.", None),
    "helpfull": OptionSpec(bool, "Show every flag.", None),
    "version": OptionSpec(bool, "Show the version.", None),
}
FLAG_SPECS = OPTION_SPECS | INFO_SPECS

_last_parsed_flags: list[Any] = []


def _define_flag(name: str, spec: OptionSpec, registry: Any) -> None:
    _DEFINE_FUNCTIONS[spec.type](
        name, spec.default, spec.help, flag_values=registry, allow_override=True
    )
    registry[name].from_mincepie = True


for _name, _spec in OPTION_SPECS.items():
    if _name not in absl.FLAGS:
        _define_flag(_name, _spec, absl.FLAGS)


class _GflagsAdapter(absl.Flag[Any]):
    """Adapts a gflags flag to absl's parser."""

    def __init__(self, name: str, flag: Any) -> None:
        self.flag = flag
        parser: Any = absl.ArgumentParser()
        super().__init__(parser, None, name, None, flag.help, boolean=flag.boolean)

    def parse(self, argument: Any) -> None:
        self.flag.parse(argument)
        self.flag.using_default_value = False


def get_user_flags() -> dict[str, Any]:
    flags: dict[str, Any] = {}
    for registry in user_flags.get_flag_registries().values():
        for name in registry:
            if not user_flags.is_builtin_flag(registry[name]):
                if name in flags:
                    raise UsageError(f"--{name} is defined with both gflags and absl.flags")
                flags[name] = registry[name]
    return flags


def split_mrjob_arguments(argv: list[str]) -> tuple[list[str], list[str]]:
    """Return the launcher's arguments and, with --mrjob, the script's, which follow `--`."""
    end = argv.index("--") if "--" in argv else len(argv)
    if any(arg.lstrip("-").partition("=")[0] == "mrjob" and arg[0] == "-" for arg in argv[:end]):
        return argv[:end], argv[end + 1 :]
    return argv, []


def get_module_names(argv: list[str]) -> list[str]:
    """Return the values of --module, which must be imported before their flags can be parsed."""
    if "module" in get_user_flags():
        return []
    registry = absl.FlagValues()
    _define_flag("module", OPTION_SPECS["module"], registry)
    try:
        registry(argv, known_only=True)
    except absl.Error as error:
        raise UsageError(str(error)) from error
    return list(registry["module"].value or ())


def parse_arguments(argv: list[str]) -> dict[str, Any]:
    """Set every flag from `argv`, and return the values of the built-in ones."""
    user_defined = get_user_flags()
    merged = _merge_registries(user_defined)
    flags = {name: getattr(merged[name], "flag", merged[name]) for name in merged}
    for flag in _last_parsed_flags:  # reset the values of an earlier launch
        flag.unparse()
    for flag in flags.values():
        flag.present = 0  # or a repeatable flag that the script parsed itself would double
    errors = tuple(sys.modules[library].Error for library in user_flags.get_flag_registries())
    try:
        inputs = _parse_without_validators(merged, argv)
        names = [name for name in OPTION_SPECS if name in _SHARED_NAMES or name not in user_defined]
        local_names = (*INFO_SPECS, *get_job_parameters())
        names += [name for name in local_names if user_flags.is_builtin_flag(flags[name])]
        values = {name: flags[name].value for name in names}
        if not any(map(values.get, INFO_SPECS)):
            flag_inputs = values["input"] or []
            values["input"] = [
                *([flag_inputs] if isinstance(flag_inputs, str) else flag_inputs),
                *inputs,
            ]
            _set_shared_flags(values, user_defined)
            for registry in user_flags.get_flag_registries().values():
                registry(argv[:1])  # marks it parsed, and runs the validators
    except (*errors, ValueError) as error:
        raise UsageError(f"{error} (see --help)") from error
    finally:
        _last_parsed_flags[:] = [flags["input"], *(flag for flag in flags.values() if flag.present)]
    return values


def get_job_parameters() -> dict[str, OptionSpec]:
    """Return a flag specification for each parameter of each registered job."""
    specs = {}
    for job in registries.JOBS.classes.values():
        for name, description in job.parameters.items():
            default = getattr(job, name, None)
            flag_type = type(default) if type(default) in _DEFINE_FUNCTIONS else str
            suffix = "" if default is None else f" Default: {default}."
            specs[name] = OptionSpec(flag_type, f"{job.__name__}: {description}{suffix}", None)
    return specs


def _merge_registries(user_defined: dict[str, Any]) -> absl.FlagValues:
    merged = absl.FlagValues()
    merged.set_gnu_getopt(True)
    for name, spec in INFO_SPECS.items():
        # absl.app's own --help would list only the script's flags.
        if name not in user_defined or name.startswith("help"):
            _define_flag(name, spec, merged)
    for name in absl.FLAGS:
        if name not in merged and name not in user_defined:
            merged[name] = absl.FLAGS[name]
    for name, spec in get_job_parameters().items():
        if name not in merged and name not in user_defined:
            _define_flag(name, spec, merged)
    for name, flag in user_defined.items():
        is_short_name = (
            isinstance(flag, absl.Flag) and name != flag.name
        )  # absl adds that by itself
        if name not in merged and not is_short_name:
            merged[name] = flag if isinstance(flag, absl.Flag) else _GflagsAdapter(name, flag)
    return merged


def _parse_without_validators(merged: absl.FlagValues, argv: list[str]) -> list[str]:
    """Parse without validators, so that --help works while a required flag is missing."""
    validators = {merged[name]: merged[name].validators for name in merged}
    for flag in validators:
        flag.validators = []
    try:
        return merged(["--help" if arg == "-h" else arg for arg in argv])[1:]
    finally:
        for flag, flag_validators in validators.items():
            flag.validators = flag_validators


def _set_shared_flags(values: dict[str, Any], user_defined: dict[str, Any]) -> None:
    for name in _SHARED_NAMES:
        value = values[name]
        if name == "input" and not isinstance(getattr(user_defined.get(name), "value", None), list):
            value = value[0] if len(value) == 1 else value or None
        for library, registry in user_flags.get_flag_registries().items():
            if name not in registry:
                user_flags.define_placeholder(sys.modules[library], name, None)
            registry[name].value = value
