"""Executes a Request, whether a job or a single step, and returns its Result."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from mincepie.checkpoint import fingerprint
from mincepie.checkpoint.store import Checkpoint
from mincepie.core import resources, stdio, user_flags
from mincepie.core.base import IdentityMapper
from mincepie.core.errors import FatalJobError, JobError, wrap_user_errors
from mincepie.core.options import FINAL, NEUTRAL, SHARED, get_option_names
from mincepie.core.pair_mapping import PairMapping
from mincepie.core.splits import format_repr
from mincepie.driver import jobs
from mincepie.driver.jobs import PipeCache, RunContext
from mincepie.driver.request import Request
from mincepie.driver.result import Result
from mincepie.driver.sources import (
    OpenedSource,
    ResolvedSource,
    create_instance,
    get_display_name,
    list_sources,
)
from mincepie.driver.step_context import open_step
from mincepie.driver.writing import can_reuse_workers, write_result
from mincepie.engine.messages import StepConfig, StepIdentity
from mincepie.engine.observer import JobObserver
from mincepie.engine.step_output import get_output_key_function
from mincepie.engine.step_runner import StepRunner, choose_partition_count
from mincepie.filesystem import output_file
from mincepie.filesystem.scratch_directory import ScratchDirectory
from mincepie.readers.input_resolver import check_not_overwritten, find_local_files
from mincepie.storage.block_store import BlockStore

#: Given the request and input of a top-level job or step, observes it while it runs.
ObserverFactory = Callable[[Request, Any], AbstractContextManager[JobObserver]]


def run_substep(mapper: Any, reducer: Any, input: Any, reader: Any = None) -> Result:
    """Run a step of the current job, with the options that it inherits."""
    job = jobs.get_current_job()
    assert job
    keywords = job.inherited_options | {"mapper": mapper, "reducer": reducer}
    if reader:
        keywords["reader"] = reader
    return execute_request(Request.from_keywords(keywords, in_job=True), input, write=False)


def execute_request(
    request: Request, input: Any, *, write: bool, observe: ObserverFactory | None = None
) -> Result:
    options, parent = request.options, jobs.get_current_job()
    with ExitStack() as stack:
        stack.enter_context(stdio.reserve_descriptors())
        start_directory = resources.get_working_directory()
        if options.scratch:  # user code may change the working directory
            options = replace(options, scratch=os.path.join(start_directory, options.scratch))
        output_file.check_output(options, write=write)
        observer = parent.observer if parent else JobObserver()
        if observe and not parent:
            observer = stack.enter_context(observe(request, input))
        request = replace(request, options=options)
        context = RunContext(observer, None, _identify_step(parent, input))
        if parent and options.checkpoint == parent.inherited_options["checkpoint"]:
            context.checkpoint = parent.checkpoint
        elif options.checkpoint:
            context.checkpoint = stack.enter_context(closing(Checkpoint(options.checkpoint)))
        output_path = output_file.resolve_path(options.output, start_directory)
        if output_path:
            context.output_paths.append(output_path)
        if parent:
            context.pipes, context.written_paths = parent.pipes, parent.written_paths
            context.output_paths += parent.output_paths
        elif request.job:
            context.pipes = stack.enter_context(closing(PipeCache(options.scratch)))
        writes_stdout = write and output_file.is_stream(options.output)
        redirection = stdio.redirect_stdout_to_stderr(writes_stdout=writes_stdout)
        live_workers = stack.enter_context(ExitStack())
        with redirection, _label_step_errors(parent, request):
            writer = create_instance(request.writer, options) if write else None
            live_step = None
            if request.job:
                result = _run_job(request, input, context)
            else:
                sources = request.resolve_sources(input, in_job=parent is not None)
                result, step = _run_step(request, sources, context, live_workers)
                if writer and can_reuse_workers(writer, result._output, options):
                    live_step = step
                else:
                    live_workers.close()
        if parent:
            parent.counters.update(result.counters)
            parent.skipped += result.skipped
        if writer:
            if output_path and resources.get_working_directory() != start_directory:
                writer.options = replace(options, output=output_path)
            with _remove_on_failure(result._scratch), live_workers:
                write_result(writer, result, observer, live_step)
            context.written_paths.update(filter(None, [output_path]))
        if not parent:
            observer.on_job_end(result)
    return result


def _identify_step(parent: RunContext | None, input: Any) -> StepIdentity:
    inputs = (source.input for source in list_sources(input))
    results = [data for data in inputs if isinstance(data, PairMapping)]
    generation = max((result._generation + 1 for result in results), default=0)
    if parent is None:
        return StepIdentity((), generation)
    position = (*parent.identity.position, parent.step_count)
    return StepIdentity(position, max(generation, parent.identity.generation))


@contextmanager
def _label_step_errors(job: RunContext | None, request: Request) -> Iterator[None]:
    if job:
        job.step_count += 1
    try:
        yield
    except JobError as error:
        if job:
            names = _join_names([request.job, request.mapper, request.reducer])
            label = f"step {job.step_count} ({names})" if names else f"step {job.step_count}"
            error.args = (f"{label}: {error}",)
        raise


def _join_names(roles: list[Any]) -> str:
    return ", ".join(dict.fromkeys(get_display_name(role) for role in roles if role is not None))


@contextmanager
def _remove_on_failure(scratch: ScratchDirectory) -> Iterator[None]:
    try:
        yield
    except BaseException:  # its traceback would keep the directory alive
        scratch.remove()
        raise


def _run_job(request: Request, input: Any, context: RunContext) -> Result:
    options, name = request.options, get_display_name(request.job)
    # Checked now, although only a later step may read the input.
    check_not_overwritten(context.output_paths, find_local_files(input))
    overrides = dict.fromkeys(get_option_names(FINAL)) | {"reader": request.reader}
    context.inherited_options = vars(options) | overrides
    with jobs.enter_job(context), wrap_user_errors(name):
        result = request.job.run(input)
    if not isinstance(result, Mapping):
        raise FatalJobError(f"{name}.run must return a Result or a dict, not {format_repr(result)}")
    if not isinstance(result, Result):
        options = replace(options, sort=options.sort or "key")
    elif options.sort in (None, "none"):
        return result._finalize_job(options.limit, context)
    generation = context.identity.generation
    if isinstance(result, Result):
        result, generation = result._drop_order(), result._generation
    # Each worker sorts and keeps the first --limit pairs. That is cheap, so it has no checkpoint.
    source = ResolvedSource(result, IdentityMapper, None, options)
    sort_request = replace(request, options=replace(options, checkpoint=None))
    identity = StepIdentity(generation=generation, is_final_sort=True)
    sort_context = replace(context, checkpoint=None, identity=identity)
    with ExitStack() as live_workers:
        result, _ = _run_step(sort_request, [source], sort_context, live_workers)
    return result._finalize_job(None, context)


def _run_step(
    request: Request, sources: list[ResolvedSource], context: RunContext, live_workers: ExitStack
) -> tuple[Result, StepRunner]:
    """Run one step. After a success, its workers run until `live_workers` is closed."""
    options, identity, store = request.options, context.identity, BlockStore()
    mappers, reducer = [source.mapper for source in sources], request.reducer
    name = "sorting" if identity.is_final_sort else _join_names([*mappers, reducer])
    scratch = store.create_scratch(options.scratch)
    step_context = open_step(
        name, options, scratch.path, store, context.observer, mappers, reducer, identity
    )
    with _remove_on_failure(scratch), jobs.enter_job(None), ExitStack() as stack:
        step = stack.enter_context(step_context)
        opened = [source.open(step, scratch.path, context) for source in sources]
        input_bytes = sum(source.estimate_text_bytes() for source in opened)
        partition_count = choose_partition_count(step.config, step.worker_count, input_bytes)
        saved = digest = None
        if context.checkpoint:
            from mincepie.engine.revision import find_outdated_stages  # only a checkpoint needs it

            get_facts = partial(_collect_facts, step.config, opened, context.written_paths)
            find_outdated = partial(find_outdated_stages, step.config)
            saved = context.checkpoint.open_next_step(get_facts, partition_count, find_outdated)
            partition_count = saved.partition_count
        splits = [split for source in opened for split in source.splits]
        source_ends = tuple(accumulate(len(source.splits) for source in opened))
        output = step.run(splits, source_ends, partition_count, saved, input_bytes)
        live_workers.push(stack.pop_all())
    if saved:
        digest = fingerprint.hash_object([saved.facts, options.sort, options.limit, step.skipped])
    counters = dict(sorted(step.counters.items()))
    result = Result(output, scratch, options, counters, step.skipped, digest, identity.generation)
    return result, step


def _collect_facts(
    config: StepConfig, sources: list[OpenedSource], written: set[str], released: Collection[str]
) -> dict[str, str]:
    """Return a digest of everything that a step's results depend on, except source files."""
    option_names = ("seed", "sort", "limit") if get_output_key_function(config) else ("seed",)
    facts = {f"--{name}": getattr(config.options, name) for name in option_names}
    flags, neutral_names = user_flags.get_user_flag_values(), get_option_names(SHARED | NEUTRAL)
    facts |= {f"--{name}": value for name, value in flags.items() if name not in neutral_names}
    digests = fingerprint.hash_facts(facts | {"the reducer": config.reducer}, released)
    for number, source in enumerate(sources, 1):
        suffix = f" (source {number})" if len(sources) > 1 else ""
        source_facts = source.collect_facts(written, released)
        digests |= {label + suffix: digest for label, digest in source_facts.items()}
    return digests
