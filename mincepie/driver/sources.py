"""Converts each kind of step input into splits."""

import copy
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from mincepie.checkpoint import fingerprint, format_v1
from mincepie.core.errors import UsageError, wrap_user_errors
from mincepie.core.options import READING, Options, get_option_names, suggest_name
from mincepie.core.splits import Split, count_records, regroup_into_batches, split_sequence
from mincepie.driver.jobs import RunContext
from mincepie.driver.result import Result
from mincepie.engine.slices import SliceSplit, slice_sections, spool_records
from mincepie.engine.step_runner import StepRunner
from mincepie.engine.user_code import get_batch_size
from mincepie.readers.input_resolver import InputResolver


class Items:
    """Wraps an iterable as a step's input.

    Args:
        items: Any iterable; each record is `(index, item)`. Only one step can read an iterator.
    """

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = items
        self._was_read = False

    def _iterate_records(self) -> Iterator[tuple[int, Any]]:
        records = enumerate(self.items)
        first_record = next(records, None)
        if first_record:
            self._was_read = True
            return chain([first_record], records)
        if self._was_read and isinstance(self.items, Iterator):
            raise UsageError(
                "an earlier step has exhausted the iterator in these Items; make it a list, or "
                "keep it as a Result with mincepie.run(input=items)"
            )
        return records


class Source:
    """One input of a join. A reducer receives each key's values in the order of the sources.

    Args:
        input: A path, a list of paths, a Mapping, `Items` or a Result.
        mapper: The mapper for this input. Default: the step's.
        reader: The reader for this input. Default: the step's, or else the mapper's.
        **options: Overrides of `encoding`, `delimiter`, `columns` and `skip_rows`.
    """

    def __init__(self, input: Any, mapper: Any = None, reader: Any = None, **options: Any) -> None:
        known = get_option_names(READING)
        if name := min(options.keys() - known, default=None):
            raise UsageError(f"a Source has no option {name!r}{suggest_name(name, known)}")
        self.input, self.mapper, self.reader, self.options = input, mapper, reader, options


def list_sources(input: Any) -> list[Source]:
    items = input if isinstance(input, list | tuple) else [input]
    if not any(isinstance(item, Source) or holds_records(item) for item in items):
        return [Source(input)]
    return [item if isinstance(item, Source) else Source(item) for item in items]


def holds_records(input: Any) -> bool:
    """Whether `input` contains records, rather than naming files."""
    return isinstance(input, Items | Mapping)


def create_instance(role: Any, options: Options) -> Any:
    """Instantiate or copy a reader, writer or job, so that the user's object is not mutated."""
    with wrap_user_errors(get_display_name(role)):
        instance = role() if isinstance(role, type) else copy.copy(role)
    instance.options = options
    return instance


def get_display_name(role: Any) -> str:
    if isinstance(role, type):
        return role.__name__
    function = vars(role).get("map", vars(role).get("reduce"))
    return getattr(function, "__name__", type(role).__name__)


def split_result(result: Result, step: StepRunner, *slice_size: int) -> list[SliceSplit]:
    """Split the pairs of `result`. The merged run is kept in it for later steps."""
    result._output = step.merge_output(result._output, result._scratch.path)
    slices = slice_sections(result._output.sections, len(result), step.store, *slice_size)
    return [replace(split, is_columnar=result._output.is_columnar) for split in slices]


@dataclass
class ResolvedSource:
    """A Source whose mapper, reader and options are resolved."""

    input: Any
    mapper: Any
    reader: Any
    options: Options

    def open(self, step: StepRunner, scratch: str, context: RunContext) -> "OpenedSource":
        copy_pipe = context.pipes.get_copy if context.pipes else None
        resolver = InputResolver(
            self.options, scratch, step.map_splits, copy_pipe, context.output_paths, step.store
        )
        splits = record_splits = self._split_input(step, resolver, scratch)
        is_batched = all(getattr(split, "in_batches", False) for split in splits)
        if not is_batched and (batch_size := get_batch_size(self.mapper)):
            uncounted = [split for split in splits if split.count is None]
            with wrap_user_errors("reading the input"):
                new_counts = iter(step.map_splits(count_records, uncounted))
            counts = [next(new_counts) if split.count is None else split.count for split in splits]
            splits = regroup_into_batches(splits, counts, batch_size)
        return OpenedSource(self, resolver, record_splits, splits)

    def _split_input(self, step: StepRunner, resolver: InputResolver, scratch: str) -> list[Split]:
        input = self.input
        if isinstance(input, Result):
            return list(split_result(input, step))
        if isinstance(input, Items) and isinstance(input.items, range):
            return split_sequence(input.items, 1 << 60)
        if holds_records(input):
            with wrap_user_errors("reading the input"):
                records = input._iterate_records() if isinstance(input, Items) else input.items()
                return spool_records(records, scratch, step.store)
        paths = input if isinstance(input, list | tuple) else [input]
        if not paths or not all(isinstance(name, str | os.PathLike | int) for name in paths):
            raise UsageError(
                "input is a path, a list of paths or Sources, a Mapping or a Result; "
                "wrap other data in mincepie.Items"
            )
        return resolver.split_input(input, create_instance(self.reader, self.options))


@dataclass
class OpenedSource:
    source: ResolvedSource
    resolver: InputResolver
    record_splits: list[Split]
    splits: list[Split]  # regrouped into batches if the mapper has a batch_size

    def estimate_text_bytes(self) -> int:
        if holds_records(self.source.input):
            return sum(split.size for split in self.record_splits) // 5
        return self.resolver.size

    def collect_facts(self, written_paths: set[str], released: Collection[str]) -> dict[str, str]:
        """Fingerprint this input, its reader and its mapper. See `hash_facts` for `released`."""
        input, file_facts = self.source.input, {}
        facts = {"the mapper": self.source.mapper}
        if isinstance(input, Result) and input._identity:
            facts["the earlier step"] = input._identity
        elif isinstance(input, Items) and isinstance(input.items, range):
            facts["the input's records"] = input.items
        elif holds_records(input):
            digests = (fingerprint.hash_stream(split.read(0)) for split in self.record_splits)
            facts["the input's records"] = list(digests)
        else:
            facts["the reader"] = self.source.reader
            options = format_v1.get_hashed_options(self.source.options, READING)
            facts |= {f"--{name}": value for name, value in options.items()}
            file_facts = self.resolver.collect_facts(self.record_splits, written_paths)
        return fingerprint.hash_facts(facts, released) | file_facts
