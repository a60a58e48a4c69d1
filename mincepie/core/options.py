"""Declares every option once. Flags, help, `run`'s keywords and fingerprints derive from it."""

import codecs
import difflib
import enum
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from mincepie.core.errors import UsageError

BACKEND_NAMES = ("auto", "local", "inline", "mpi", "slurm", "dask")
SORT_ORDERS = ("key", "value", "none")
_MIN_MEMORY_BYTES = 1 << 20

#: The headings of --help, in order.
HELP_GROUPS = ("Job", "Input", "Output", "Execution", "Fault tolerance")
_JOB, _INPUT, _OUTPUT, _EXECUTION, _FAULTS = HELP_GROUPS


class Trait(enum.Flag):
    """A property of an option. `get_option_names` selects by it."""

    NONE = 0
    READING = enum.auto()  # determines a file's records; a Source can override it
    FINAL = enum.auto()  # applies to a job's result; steps do not inherit it
    NEUTRAL = enum.auto()  # does not affect results, so a resumed run may change it
    SHARED = enum.auto()  # a user's absl or gflags flag of this name is the same flag
    REPORTABLE = enum.auto()  # reports show its value even if the user defined the flag
    COMMON = enum.auto()  # --help describes it, not only --helpfull
    UNCHECKED = enum.auto()  # accepts more types than its flag, so the type check is skipped


NONE = Trait.NONE
READING, FINAL, NEUTRAL, SHARED, REPORTABLE, COMMON, UNCHECKED = Trait


class OptionSpec(NamedTuple):
    type: type
    help: str
    group: str | None
    traits: Trait = NONE
    default: Any = None
    minimum: float | None = None


def _make_field(*arguments: Any, **keywords: Any) -> Any:
    spec = OptionSpec(*arguments, **keywords)
    return field(default=spec.default, metadata={"spec": spec})


@dataclass(frozen=True)
class Options:
    """A job's settings, available to readers, writers and jobs as `self.options`."""

    # fmt: off
    encoding: str = _make_field(str, "Encoding of text input.", _INPUT, READING | COMMON, "utf-8")
    delimiter: str | None = _make_field(
        str, "CSV separator. Default: comma, semicolon or tab.", _INPUT, READING)
    columns: str | None = _make_field(
        str, "Comma-separated column names for a CSV with no header.", _INPUT, READING)
    skip_rows: int = _make_field(int, "Lines above a CSV's header.", _INPUT, READING, 0, minimum=0)
    max_line: str | int = _make_field(
        str, "Maximum length of a line or field.", _INPUT, NEUTRAL | UNCHECKED, "64M")
    output: str | None = _make_field(
        str, "File or directory/ to write; its extension selects the format.", _OUTPUT,
        FINAL | NEUTRAL | SHARED | REPORTABLE | COMMON)
    values_only: bool = _make_field(bool, "Write values without their keys.", _OUTPUT, FINAL, False)
    overwrite: bool = _make_field(
        bool, "Replace an existing output directory.", _OUTPUT, FINAL | NEUTRAL, False)
    sort: str | None = _make_field(
        str, "Order of the output: key, value (largest first) or none.", _OUTPUT, FINAL | COMMON)
    limit: int | None = _make_field(
        int, "Keep the first N pairs.", _OUTPUT, FINAL | COMMON, minimum=0)
    seed: int = _make_field(int, "Seed for self.rng.", _JOB, default=0)
    launch: str = _make_field(
        str, f"Backend: {', '.join(BACKEND_NAMES)}.", _EXECUTION,
        NEUTRAL | SHARED | REPORTABLE | COMMON, "auto")
    num_clients: int | None = _make_field(
        int, "Workers. Default: one per core.", _EXECUTION, NEUTRAL | SHARED | COMMON, minimum=1)
    address: Any = _make_field(  # noqa: RUF009
        str, "The Dask scheduler, for --launch=dask.", _EXECUTION, NEUTRAL | SHARED | UNCHECKED)
    sbatch_args: Sequence[str] = _make_field(
        list, "For sbatch, with --launch=slurm; repeatable.", _EXECUTION,
        NEUTRAL | SHARED | UNCHECKED, ())
    memory: str | int | None = _make_field(
        str, "Memory budget per worker, as in 512M.", _EXECUTION, NEUTRAL | COMMON | UNCHECKED)
    scratch: str | None = _make_field(
        str, "Directory for temporary files. Default: the system's.", _EXECUTION, NEUTRAL)
    checkpoint: str | None = _make_field(
        str, "Directory that stores finished tasks, to resume from.", _FAULTS, NEUTRAL | COMMON)
    max_bad_records: int = _make_field(
        int, "Skip and list up to N records that fail.", _FAULTS, NEUTRAL | COMMON, 0, minimum=0)
    task_timeout: float | None = _make_field(
        float, "Seconds that one call may take.", _FAULTS, NEUTRAL | COMMON, minimum=0.001)
    report: str | None = _make_field(
        str, "HTML report to write, even if the run fails.", _OUTPUT, FINAL | NEUTRAL | COMMON)
    loglevel: int | None = _make_field(
        int, "10 debug, 20 info, 30 warnings, 40 errors.", _OUTPUT, NEUTRAL | SHARED, minimum=0)
    # fmt: on

    def __post_init__(self) -> None:
        for option in fields(self):
            _check_value(option.name, getattr(self, option.name), option.metadata["spec"])
        if self.launch not in BACKEND_NAMES:
            raise UsageError(
                f"--launch is one of {', '.join(BACKEND_NAMES)}, not {self.launch!r}. To use "
                "several hosts, start the command with mpirun, or give --launch=dask and --address"
            )
        if self.sort not in (None, *SORT_ORDERS):
            raise UsageError(f"--sort is one of {', '.join(SORT_ORDERS)}, not {self.sort!r}")
        if self.memory is not None and parse_size(self.memory, "memory") < _MIN_MEMORY_BYTES:
            raise UsageError(f"--memory={self.memory} is under 1M; give a unit, as in 512M")
        parse_size(self.max_line, "max_line")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise UsageError(f"--encoding={self.encoding} is not a known text encoding") from None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        """Build from keywords, where None selects the default."""
        names = [option.name for option in fields(cls)]
        for name in keywords:
            if name not in names:
                raise UsageError(f"unknown option {name!r}{suggest_name(name, names)}")
        return cls(**{k: _convert_path(v) for k, v in keywords.items() if v is not None})


_ROLE = SHARED | REPORTABLE | COMMON
#: Every option: those that select a job's code and input, then the fields of Options.
# fmt: off
OPTION_SPECS: dict[str, OptionSpec] = {
    "mapper": OptionSpec(str, "The mapper's registered name.", _JOB, _ROLE),
    "reducer": OptionSpec(
        str, "The reducer's registered name. With none, the job is map-only.", _JOB, _ROLE),
    "job": OptionSpec(str, "The registered name of a multi-step job.", _JOB, COMMON),
    "module": OptionSpec(list, "A module or .py path to import first; repeatable.", _JOB, COMMON),
    "input": OptionSpec(
        list, "A file, directory, glob, URL or - for stdin; repeatable.", _INPUT, _ROLE),
    "reader": OptionSpec(
        str, "The reader's registered name. Default: the mapper's reader.", _INPUT, _ROLE),
    "writer": OptionSpec(
        str, "The writer's registered name. Default: by --output's extension.", _OUTPUT,
        NEUTRAL | SHARED | REPORTABLE),
    "mrjob": OptionSpec(str, "An MRJob script to run. Its own arguments go after --.", _JOB),
    "map_command": OptionSpec(str, "A Hadoop Streaming mapper: a shell command.", _JOB),
    "reduce_command": OptionSpec(str, "A Hadoop Streaming reducer: a shell command.", _JOB),
    "reduce_tasks": OptionSpec(
        int, "Processes of --reduce_command. Default: 1, as in Hadoop.", _JOB),
} | {option.name: option.metadata["spec"] for option in fields(Options)}
# fmt: on


def get_option_names(traits: Trait) -> list[str]:
    """Return the names of the options that have all of `traits`."""
    return [name for name, spec in OPTION_SPECS.items() if traits in spec.traits]


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _check_value(name: str, value: Any, spec: OptionSpec) -> None:
    if value is None or UNCHECKED in spec.traits:
        return
    accepted_types: Any = (int, float) if spec.type is float else spec.type
    if not isinstance(value, accepted_types):
        raise UsageError(f"--{name} must be of type {spec.type.__name__}, not {value!r}")
    if value == "":
        raise UsageError(f"--{name} is empty")
    if spec.minimum is not None and not value >= spec.minimum:
        raise UsageError(f"--{name} must be at least {spec.minimum}, not {value}")


def parse_size(size: str | int, flag: str) -> int:
    """Convert a size such as 512M or 1.5GiB to bytes. `flag` names it in errors."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", str(size).upper())
    if not match:
        raise UsageError(f"--{flag}={size} is not a size such as 512M or 2G")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return an error message suffix: the closest `known` names, or else all of them."""
    by_lowercase = {other.lower(): other for other in sorted(known)}
    if matches := difflib.get_close_matches(name.lower(), by_lowercase):
        return f"; did you mean {' or '.join(by_lowercase[other] for other in matches)}?"
    return f"; choose from {', '.join(by_lowercase.values())}"
