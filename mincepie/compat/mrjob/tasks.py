"""One step of an MRJob, as a mincepie mapper and reducer.

A step's output is its lines, as values. The keys only reproduce mrjob's output order.
"""

import gc
import io
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from itertools import chain, repeat
from operator import itemgetter, length_hint
from typing import Any
from unittest.mock import patch

from mrjob.compat import translate_jobconf_for_all_versions

from mincepie.compat.mrjob import protocol
from mincepie.compat.mrjob.script import MRJobScriptBundle
from mincepie.compat.streaming import lines
from mincepie.compat.streaming.raw_reader import LineBlock
from mincepie.compat.streaming.subprocess_pipe import StderrParser, pipe_chunks, wrap_task_errors
from mincepie.core.base import BasicMapper, UserTask
from mincepie.core.splits import format_repr
from mincepie.engine.messages import StepConfig
from mincepie.engine.user_code import PartitionReducer
from mincepie.filesystem.input_file import InputFile, split_extensions

#: An internal counter that reports a step's output size to the driver.
OUTPUT_BYTES_COUNTER = "bytes for the next step"


class _JobInstance:
    """An instance of the script's class, and its captured stdout, which is also output."""

    def __init__(self, job: Any, step_index: int, role: str, stdout: io.BytesIO) -> None:
        self.job, self._step_index, self._role, self._stdout = job, step_index, role, stdout
        self.read, self.write = job.pick_protocols(step_index, role)
        self._encode_line = protocol.build_line_encoder(self.write)
        #: The text of the key that is being reduced.
        self.key_text: str | None = None

    def run_reducer(self, groups: Iterable[protocol.Group]) -> Iterator[Iterable[Any]]:
        """Yield the output of each combiner or reducer call, including its _init and _final."""
        step = self.job.steps()[self._step_index]
        init, call, final = (step[self._role + suffix] for suffix in ("_init", "", "_final"))
        yield (init and init()) or ()
        for text, key, values in protocol.decode_groups(self.read, groups):
            self.key_text = text
            yield call(key, values) or ()
        yield (final and final()) or ()

    def encode_chunks(self, pairs: Iterable[Any]) -> Iterator[bytes]:
        """Encode `pairs` as lines, interleaved with what the script prints."""
        stdout, encode_line = self._stdout, self._encode_line
        for key, value in pairs:
            stdout.write(encode_line(key, value))
            if stdout.tell() >= lines.CHUNK_BYTES:
                yield self._take_lines()
        if stdout.tell() and (chunk := self._take_lines()):
            yield chunk

    def get_remaining_output(self) -> bytes:
        return lines.terminate_last_line(self._stdout.getvalue())

    def _take_lines(self) -> bytes:
        chunk, newline, partial_line = self._stdout.getvalue().rpartition(b"\n")
        self._stdout.seek(0)
        self._stdout.write(partial_line)
        self._stdout.truncate()
        return chunk + newline


class _MRJobStepBase(UserTask):
    _step_config: StepConfig

    def __init__(self, script: MRJobScriptBundle, step_index: int) -> None:
        self.script, self.step_index, self.step = script, step_index, script.steps[step_index]

    def setUp(self) -> None:
        self._directory = tempfile.mkdtemp(prefix="mrjob-", dir=self._step_config.scratch)
        self.script.unpack_files(self._directory)

    @contextmanager
    def _enter_environment(self, role: str, jobconf: dict[str, Any]) -> Iterator[None]:
        """Set a task's working directory and environment variables."""
        jobconf = {"mapreduce.task.ismap": str(role == "mapper").lower(), **jobconf}
        merged = dict(self.step["jobconf"])
        for key, value in jobconf.items():
            merged |= dict.fromkeys(translate_jobconf_for_all_versions(key), value)
        variables = {key.replace(".", "_"): str(value) for key, value in merged.items()}
        with patch.dict(os.environ, variables | self.script.environment), chdir(self._directory):
            yield

    @contextmanager
    def _instantiate_job(self, role: str, stdout: Any, paths: Iterable[str] = ()) -> Iterator[Any]:
        """Yield a new instance of the script's class, with stdout and stderr redirected."""
        arguments = [
            *paths,
            f"--step-num={self.step_index}",
            f"--{role}",
            *self.script.task_arguments,
        ]
        parser: Any = StderrParser(self.count)
        stderr = io.TextIOWrapper(parser, "utf-8", "backslashreplace", write_through=True)
        with self.script.load_job_class(arguments) as cls, _defer_full_collections():
            text = io.TextIOWrapper(stdout, "utf-8", write_through=True)
            with patch.multiple(sys, stdout=text, stderr=stderr):
                yield cls(arguments)
            text.detach()
        parser.flush_partial_line()

    @contextmanager
    def _start_task(self, role: str, paths: Iterable[str] = ()) -> Iterator[_JobInstance]:
        stdout = io.BytesIO()
        with self._instantiate_job(role, stdout, paths) as job:
            yield _JobInstance(job, self.step_index, role, stdout)

    def _run_as_line_filter(
        self, role: str, chunks: Iterable[bytes], *paths: str
    ) -> Iterator[bytes]:
        """Run the task as a filter of raw lines, as mrjob does."""
        description = self.step[role]
        if "command" in description:
            yield from pipe_chunks(shlex.split(description["command"]), chunks, self.count)
            return
        if "pre_filter" in description:  # grep fails if nothing matches, which mrjob ignores
            chunks = pipe_chunks(description["pre_filter"], chunks, self.count, check=False)
        with tempfile.TemporaryFile(dir=self._step_config.scratch) as output:
            with self._instantiate_job(role, output, paths) as job:
                job._stdin = chain.from_iterable(map(io.BytesIO, chunks))
                job.execute()
            output.seek(0)
            while chunk := b"".join(output.readlines(lines.CHUNK_BYTES)):
                yield lines.terminate_last_line(chunk)

    def _sort_suffixes(self, suffixes: Iterable[Any]) -> Iterable[Any]:
        if type(suffixes) is list:
            return sorted(suffixes, key=protocol.encode_suffix)
        chunks = lines.sort_lines(protocol.encode_lines([("", suffixes)]), self._step_config)
        return chain.from_iterable(map(lines.split_lines, chunks))

    def _reduce_groups(
        self, role: str, groups: Iterable[protocol.Group], *, as_rows: bool
    ) -> Iterator[tuple[str, Any]]:
        """Run a combiner or reducer. Yield rows if `as_rows`, else (key text, chunk) pairs."""
        if self.script.sort_values:
            groups = ((text, self._sort_suffixes(suffixes)) for text, suffixes in groups)
        task: _JobInstance | None = None

        def describe_position() -> str:
            text = task.key_text if task else None
            return "" if text is None else f"key {format_repr(text)[1:-1]}"

        with self._enter_environment(role, {}), wrap_task_errors(role, describe_position):
            if self.step[role]["opaque"]:
                stdin = lines.regroup_into_chunks(protocol.encode_lines(groups))
                chunks = self._run_as_line_filter(role, stdin)
                yield from protocol.parse_rows(chunks) if as_rows else zip(repeat(""), chunks)
                return
            with self._start_task(role) as task:
                if as_rows:
                    pairs: Iterable[Any] = chain.from_iterable(task.run_reducer(groups))
                    yield from protocol.encode_rows(task.write, pairs)
                    yield from protocol.parse_rows([task.get_remaining_output()])
                    return
                for pairs in task.run_reducer(groups):
                    for chunk in task.encode_chunks(pairs):
                        yield task.key_text or "", chunk
                yield task.key_text or "", task.get_remaining_output()

    def _count_output(self, chunks: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        size = 0
        for key_text, chunk in chunks:
            if chunk:
                size += len(chunk)
                yield key_text, chunk
        self.count(OUTPUT_BYTES_COUNTER, size)


class MRJobMapper(_MRJobStepBase, BasicMapper):
    """A step's mapper and combiner, run once for each block."""

    batch_size = 1

    def map_batch(self, keys: list[Any], values: list[Any]) -> Iterator[tuple[str, Any]]:
        block = values[0] if type(values[0]) is LineBlock else LineBlock(b"".join(values))
        has_reducer = "reducer" in self.step
        output = self._map_block(block, as_tables=has_reducer or "combiner" in self.step)
        if "combiner" in self.step:
            pairs = self._combine_tables(output, as_rows=has_reducer)
        elif has_reducer:
            groups = chain.from_iterable(map(dict.items, output))
            pairs = ((text, group if len(group) > 1 else group[0]) for text, group in groups)
        else:
            pairs = zip(repeat(""), output)
        yield from pairs if has_reducer else self._count_output(pairs)

    def _combine_tables(self, tables: Iterator[protocol.Table], *, as_rows: bool) -> Iterator[Any]:
        # Sorting has poor cache locality; skip it where the key order is unobservable.
        description = self.step["combiner"]
        needs_sorting = not as_rows or description["opaque"] or description["hooks"]
        for table in chain([next(tables, {})], tables):
            groups = sorted(table.items(), key=itemgetter(0)) if needs_sorting else table.items()
            yield from self._reduce_groups("combiner", groups, as_rows=as_rows)

    def _map_block(self, block: LineBlock, *, as_tables: bool) -> Iterator[Any]:
        """Run the mapper. Yield tables if `as_tables`, else chunks of lines."""
        convert: Callable[..., Iterable[Any]] = _parse_tables if as_tables else iter
        if "mapper" not in self.step:
            yield from convert([block.data])
            return
        input_lines = lines.split_lines(block.data)
        unread_lines = iter(input_lines)

        def describe_position() -> str:
            read_count = len(input_lines) - length_hint(unread_lines)
            return block.describe_location(read_count - 1 if read_count else None)

        with ExitStack() as stack:
            stack.enter_context(self._enter_environment("mapper", _get_input_jobconf(block)))
            stack.enter_context(wrap_task_errors("mapper", describe_position))
            paths: tuple[str, ...] = ()
            if block.text and self.step.get("input_manifest"):
                paths = stack.enter_context(
                    _open_local_copy(block.text.file, self._step_config.scratch)
                )
            if self.step["mapper"]["opaque"]:
                yield from convert(self._run_as_line_filter("mapper", [block.data], *paths))
                return
            task = stack.enter_context(self._start_task("mapper", paths))
            stripped = (
                map(bytes.rstrip, unread_lines, repeat(b"\r"))
                if b"\r" in block.data
                else unread_lines
            )
            pairs = iter(task.job.map_pairs(map(task.read, stripped), self.step_index))
            if as_tables:
                yield from protocol.build_tables(task.write, pairs)
            else:
                yield from task.encode_chunks(pairs)
            yield from convert([task.get_remaining_output()])


class MRJobReducer(_MRJobStepBase, PartitionReducer):
    """A step's reducer, run once for each partition."""

    def reduce_all(self, groups: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        flattened = ((text, _flatten_suffixes(values)) for text, values in groups)
        return self._count_output(self._reduce_groups("reducer", flattened, as_rows=False))


@contextmanager
def _defer_full_collections() -> Iterator[None]:
    """Make full garbage collections rare: each traverses a table that holds no garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _parse_tables(chunks: Iterable[bytes]) -> Iterator[protocol.Table]:
    return protocol.group_rows(protocol.parse_rows(chunks))


def _flatten_suffixes(values: Any) -> Iterable[Any]:
    """A map task sends a key's suffixes as one list, unless there is only one."""
    if type(values) is list and list not in map(type, values):
        return values
    suffixes = chain.from_iterable(value if type(value) is list else (value,) for value in values)
    return list(suffixes) if type(values) is list else suffixes


def _get_input_jobconf(block: LineBlock) -> dict[str, Any]:
    if block.text is None:
        return {}
    file = block.text.file
    return {
        "mapreduce.map.input.file": file.name if file.is_remote else f"file://{file.name}",
        "mapreduce.map.input.start": block.start,
        "mapreduce.map.input.length": len(block.data),
    }


@contextmanager
def _open_local_copy(file: InputFile, scratch: str) -> Iterator[tuple[str, str]]:
    """Yield mapper_raw's arguments: the path of an uncompressed local file, and its URI."""
    uri = file.name if file.is_remote else file.path
    extension, compression = split_extensions(file.name)
    if not compression and os.path.isfile(file.path):
        yield file.path, uri
        return
    with tempfile.NamedTemporaryFile(suffix=extension, dir=scratch) as copy, file.open() as stream:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.name, uri
