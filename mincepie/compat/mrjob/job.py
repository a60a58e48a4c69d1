"""--mrjob: an unchanged MRJob script as a multi-step job."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from mrjob.protocol import RawProtocol

from mincepie import backends
from mincepie.compat.mrjob.script import MRJobScriptBundle
from mincepie.compat.mrjob.tasks import OUTPUT_BYTES_COUNTER, MRJobMapper, MRJobReducer
from mincepie.compat.streaming.lines import split_lines
from mincepie.compat.streaming.raw_reader import FileBlockReader, RawReader, choose_block_size
from mincepie.core.base import BasicMapper
from mincepie.core.errors import UsageError
from mincepie.core.options import Options
from mincepie.driver import jobs, runner
from mincepie.driver.result import Result
from mincepie.driver.sources import holds_records
from mincepie.writers.basic import BasicWriter


class MRJobScript(jobs.BasicJob):
    """Runs a script's steps, and returns the pairs that its output protocol decodes."""

    #: Return undecoded lines as values, for the writer. Some protocols are write-only.
    as_lines = False

    def __init__(self, path: str, arguments: list[str]) -> None:
        self.script = MRJobScriptBundle(path, arguments)
        self.writer = _ProtocolWriter(self.script)

    def _adapt_writer(self, writer: Any, options: Options, *, returned: bool) -> Any:
        """Choose the text writer. Lines are written verbatim unless something needs the pairs."""
        if writer is not self.writer:
            return writer
        if options.values_only:
            return "TsvWriter"
        self.as_lines = not returned and options.sort in (None, "none") and options.limit is None
        return _LinesWriter if self.as_lines else self.writer

    def run(self, input: Any) -> Result:
        if self.options.max_bad_records:
            raise UsageError("--max_bad_records cannot skip an MRJob's lines; use try/except in it")
        context, script = jobs.get_current_job(), self.script
        assert context
        data: Any = self._list_inputs(input)
        reader = FileBlockReader() if script.steps[0].get("input_manifest") else RawReader()
        batch_size = 1
        for step_index, step in enumerate(script.steps):
            mapper, reducer = MRJobMapper(script, step_index), None
            mapper.batch_size = batch_size
            if "reducer" in step:
                reducer = MRJobReducer(script, step_index)
                reducer.partitions = step["tasks"]
            # As in mrjob, a mapper runs once even on empty input.
            result = runner.run_substep(mapper, reducer, data or {"": b""}, reader)
            output_bytes = max(1, context.counters.pop(OUTPUT_BYTES_COUNTER, 0))
            batch_size = max(1, len(result) * choose_block_size(output_bytes) // output_bytes)
            data = result
        if self.as_lines:
            return result
        return runner.run_substep(OutputParsingMapper(script), None, result)

    def _list_inputs(self, input: Any) -> list[Any]:
        if not isinstance(input, list | tuple):
            input = [] if input is None else [input]
        if any(map(holds_records, input)):
            raise UsageError("an MRJob script reads files, not a Mapping, a Result or Items")
        if backends.SUBMITTED_VARIABLE in os.environ:
            backends.reject_pipe_inputs(self.script.inputs)
        files = [*input, *self.script.inputs]
        if not files and backends.get_capabilities(self.options).always_pipes_stdin:
            raise UsageError("no input: name a file, directory or glob; for a pipe, give --input=-")
        return files or ["-"]


class _OutputProtocolMixin:
    """Provides the output protocol of a script's last step."""

    def __init__(self, script: MRJobScriptBundle) -> None:
        self.script = script

    @cached_property
    def protocol(self) -> Any:
        last_step = self.script.steps[-1]
        role = next(role for role in ("reducer", "combiner", "mapper") if role in last_step)
        if "command" in last_step[role]:
            return RawProtocol()
        with self.script.instantiate_on_driver() as job:
            return job.output_protocol()


class OutputParsingMapper(_OutputProtocolMixin, BasicMapper):
    def map(self, key: str, value: bytes) -> Iterator[tuple[Any, Any]]:
        return ((_make_hashable(k), v) for k, v in map(self.protocol.read, split_lines(value)))


def _make_hashable(key: Any) -> Any:
    """Convert lists to tuples, reversing what JSON does to keys."""
    return tuple(map(_make_hashable, key)) if isinstance(key, list | tuple) else key


class _LinesWriter(BasicWriter):
    def format(self, keys: list[Any], values: list[Any]) -> str:
        return b"".join(values).decode("utf-8", "surrogateescape")


class _ProtocolWriter(_OutputProtocolMixin, _LinesWriter):
    def format(self, keys: list[Any], values: list[Any]) -> str:
        lines = map(self.protocol.write, keys, values)
        return super().format(keys, [line + b"\n" for line in lines])
