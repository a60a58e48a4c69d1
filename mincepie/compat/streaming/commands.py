"""Any program as a mapper or reducer, using Hadoop Streaming's line protocol.

A line is a key, a tab and a value. A line without a tab is a key whose value is None.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from mincepie.checkpoint.fingerprint import hash_file
from mincepie.compat.streaming.lines import sort_lines
from mincepie.compat.streaming.raw_reader import LineBlock, RawReader
from mincepie.compat.streaming.subprocess_pipe import pipe_chunks, wrap_task_errors
from mincepie.core.base import BasicMapper
from mincepie.core.errors import UsageError
from mincepie.core.keys import compute_partitions
from mincepie.engine.messages import StepConfig
from mincepie.engine.user_code import PartitionReducer
from mincepie.writers.basic import BasicWriter, encode_text
from mincepie.writers.tsv import TsvWriter

Command = str | Sequence[str]

_SEPARATOR_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n"})
_TSV_WRITER = TsvWriter()
_SYSTEM_DIRECTORIES = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_SCRIPT_SUFFIX = re.compile(r"\.(awk|jl|jq|js|lua|m|pl|py|r|rb|sed|sh)\Z", re.IGNORECASE)


class StreamingWriter(BasicWriter):
    """Writes a command's output lines unmodified."""

    def format(self, keys: list[Any], values: list[Any]) -> str:
        if self.options.values_only:
            return "".join([f"{value or ''}\n" for value in values])
        return "".join(map(_format_line, keys, values))


class _LineChunk(NamedTuple):
    """A value that carries unparsed lines from the map command to the reduce command."""

    data: bytes


class CommandMapper(BasicMapper):
    """Pipes each task's input lines through a command.

    Args:
        command: A shell command line, or an argument list that runs without a shell.
            Defaults to the class attribute `command`.
    """

    reader = RawReader(min_block_size=1 << 20)  # a smaller file is one task, as in a pipeline
    writer = StreamingWriter
    command: Command = ""
    batch_size = 1 << 15  # applies to input other than files
    _step_config: StepConfig

    def __init__(self, command: Command | None = None) -> None:
        self.command = _validate_command(command, self.command, "map_command")
        self.program_digests = _hash_programs(self.command)

    def map_batch(self, keys: list[Any], values: list[Any]) -> Iterator[tuple[Any, Any]]:
        block = values[0]
        if type(block) is not LineBlock:
            block = LineBlock(encode_text("".join(map(_format_line, keys, values))))
        environment = {"mapreduce_task_ismap": "true"}
        if block.text:
            names = "mapreduce_map_input_file", "map_input_file"
            environment |= dict.fromkeys(names, block.text.file.name)
        with wrap_task_errors("map", block.describe_location):
            output = pipe_chunks(self.command, [block.data], self.count, environment)
            reducer = getattr(self, "_step_config", None) and self._step_config.reducer
            if isinstance(reducer, CommandReducer):
                yield from _partition_lines(output, reducer.partitions)
            else:
                yield from _parse_pairs(output)


class CommandReducer(PartitionReducer):
    """Pipes each partition's lines, sorted bytewise, through a command.

    Args:
        command: A shell command line, or an argument list that runs without a shell.
            Defaults to the class attribute `command`.
        partitions: The number of reduce tasks. Defaults to the class attribute, 1.
    """

    writer = StreamingWriter
    ordered = False
    command: Command = ""
    partitions: int = 1
    _step_config: StepConfig

    def __init__(self, command: Command | None = None, partitions: int | None = None) -> None:
        partitions = self.partitions if partitions is None else partitions
        if not (isinstance(partitions, int) and partitions > 0):
            raise UsageError(f"--reduce_tasks must be at least 1, not {partitions!r}")
        self.command = _validate_command(command, self.command, "reduce_command")
        self.program_digests = _hash_programs(self.command)
        self.partitions = partitions

    def reduce_all(self, groups: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        lines = (
            value.data if type(value) is _LineChunk else encode_text(_format_line(key, value))
            for key, values in groups
            for value in values
        )
        # The engine orders by key value, not by text: 9 before 10.
        chunks = sort_lines(lines, self._step_config)
        environment = {"mapreduce_task_ismap": "false"}
        with wrap_task_errors("reduce", lambda: ""):
            yield from _parse_pairs(pipe_chunks(self.command, chunks, self.count, environment))


def _validate_command(command: Command | None, default: Command, flag: str) -> Command:
    command = default if command is None else command
    if not (command.strip() if isinstance(command, str) else command):
        raise UsageError(f"no command to run: set --{flag}")
    return command if isinstance(command, str) else list(map(str, command))


def split_command(command: Command) -> list[str]:
    """Tokenize `command`, approximately as a shell does."""
    if not isinstance(command, str):
        return list(map(str, command))
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # an unclosed quote, which the shell will report
        return command.split()


def _hash_programs(command: Command) -> dict[str, str]:
    """Hash the programs that `command` names, so that a checkpoint detects an edit.

    Other files are excluded, since the command may write to them.
    """
    tokens = split_command(command)
    tokens += [part for token in tokens for part in re.split(r"[\s=]", token)]  # --file=a.R, sh -c
    names = dict.fromkeys(os.path.expanduser(os.path.expandvars(token)) for token in tokens)
    paths = names | dict.fromkeys(filter(None, map(_find_user_program, names)))
    return {path: hash_file(path) for path in paths if _is_program(path)}


def _find_user_program(name: str) -> str | None:
    """Search PATH, excluding system programs, which differ between hosts that a job resumes on."""
    path = shutil.which(name)
    return path if path and os.path.dirname(path) not in _SYSTEM_DIRECTORIES else None


def _is_program(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return bool(_SCRIPT_SUFFIX.search(path)) or file.read(4).startswith((b"#!", b"\x7fELF"))


def _format_line(key: Any, value: Any) -> str:
    """Format a pair: strings verbatim except for separators, other types as in TSV."""
    if not isinstance(key, str):
        key = _TSV_WRITER.format([key], [""])[:-2]
    elif "\t" in key or "\n" in key:
        key = key.translate(_SEPARATOR_ESCAPES)
    if value is None:
        return f"{key}\n"
    if not isinstance(value, str):
        return f"{key}{_TSV_WRITER.format([''], [value])}"
    value = value.replace("\n", "\\n")
    return f"{key}\t{value}\n"


def _decode_lines(chunk: bytes) -> list[str]:
    return chunk.decode("utf-8", "surrogateescape").split("\n")[:-1]


def _parse_pairs(chunks: Iterable[bytes]) -> Iterator[tuple[str, str | None]]:
    for line in chain.from_iterable(map(_decode_lines, chunks)):
        key, tab, value = line.partition("\t")
        yield key, value if tab else None


def _partition_lines(chunks: Iterable[bytes], partitions: int) -> Iterator[tuple[int, _LineChunk]]:
    """Key each chunk by partition index; the engine maps such an integer to that partition."""
    for chunk in chunks:
        if partitions == 1:
            yield 0, _LineChunk(chunk)
            continue
        lines = _decode_lines(chunk)
        indexes = compute_partitions([line.partition("\t")[0] for line in lines], partitions)
        groups: dict[int, list[str]] = {}
        for index, line in zip(indexes, lines, strict=True):
            groups.setdefault(index, []).append(line)
        for index, group in groups.items():
            yield index, _LineChunk(encode_text("\n".join(group) + "\n"))
