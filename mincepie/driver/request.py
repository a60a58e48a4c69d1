"""Validates flags or keywords, and resolves the registered names in them."""

from dataclasses import dataclass, replace
from typing import Any

from mincepie import backends
from mincepie.core.base import FunctionMapper, FunctionReducer, IdentityMapper, overrides_method
from mincepie.core.errors import UsageError
from mincepie.core.options import Options
from mincepie.core.registry import Registry
from mincepie.driver.registries import JOBS, MAPPERS, READERS, REDUCERS, WRITERS
from mincepie.driver.sources import (
    ResolvedSource,
    create_instance,
    get_display_name,
    holds_records,
    list_sources,
)
from mincepie.engine.user_code import PartitionReducer, get_batch_size, is_subclass_or_instance
from mincepie.filesystem import output_file
from mincepie.readers.basic import BasicReader

_ROLES = ("mapper", "reducer", "reader", "writer", "job")


@dataclass(frozen=True)
class Request:
    """A job, or else one step. Each role is a class or an instance; the job is an instance."""

    mapper: Any
    reducer: Any
    reader: Any  # None selects each mapper's `reader`
    writer: Any
    job: Any
    options: Options

    @classmethod
    def from_keywords(
        cls, keywords: dict[str, Any], *, in_job: bool = False, returned: bool = False
    ) -> "Request":
        """Resolve options by name; None selects the default.

        If `in_job`, registered default mappers, reducers and jobs do not apply.
        This resolves the backend, so under MPI it returns on rank 0 alone.
        If `returned`, the caller reads the Result, rather than only having it written.
        """
        keywords = {name: value for name, value in keywords.items() if value is not None}
        mapper, reducer, reader, writer, job = (keywords.pop(role, None) for role in _ROLES)
        if job is not None and (mapper, reducer) != (None, None):
            raise UsageError("--job cannot be combined with --mapper or --reducer")
        if not in_job and mapper is None and reducer is None:
            job = job or JOBS.default
        job = _resolve_role(job, JOBS)
        parameters = _pop_job_parameters(job, keywords)
        if job:
            keywords = {"sort": job.sort, "limit": job.limit} | keywords
            keywords["values_only"] = keywords.get("values_only") or job.values_only
        elif not in_job:
            mapper = MAPPERS.default if mapper is None else mapper
            reducer = REDUCERS.default if reducer is None else reducer
        options = Options.from_keywords(keywords)
        mapper, reducer = _resolve_mapper(mapper), _resolve_reducer(reducer)
        writer = writer or _get_default_writer(job or reducer or mapper, options)
        if job and not isinstance(job, type):
            writer = job._adapt_writer(writer, options, returned=returned)
        if job:
            job = create_instance(job, options)
            vars(job).update(parameters)
        reader, writer = _resolve_role(reader, READERS), _resolve_role(writer, WRITERS)
        return cls(mapper, reducer, reader, writer, job, backends.resolve_backend(options))

    def resolve_sources(self, input: Any, *, in_job: bool) -> list[ResolvedSource]:
        sources = []
        for source in list_sources(input):
            mapper = _resolve_mapper(source.mapper) or self.mapper
            if mapper is None and not (holds_records(source.input) or source.reader or self.reader):
                raise UsageError("no mapper: name one with --mapper (--list shows them)")
            mapper = mapper or IdentityMapper
            reader = _resolve_role(source.reader or self.reader or mapper.reader, READERS)
            reader = reader or (not in_job and READERS.default) or BasicReader
            options = replace(self.options, **source.options)
            sources.append(ResolvedSource(source.input, mapper, reader, options))
        return sources


def _pop_job_parameters(job: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the parameters of `job` from `keywords`, and reject those of other jobs."""
    names = job.parameters if job else ()
    parameters = {name: keywords.pop(name) for name in names if name in keywords}
    unknown_names = keywords.keys() - vars(Options()).keys()
    for other_job in JOBS.classes.values():
        if other_job_parameters := unknown_names & other_job.parameters.keys():
            raise UsageError(
                f"--{min(other_job_parameters)} is a parameter of --job={other_job.__name__}"
            )
    return parameters


def _get_default_writer(producer: Any, options: Options) -> Any:
    """The `writer` attribute of the final job, reducer or mapper replaces only TsvWriter."""
    default = WRITERS.default or output_file.get_writer_name(options.output)
    preferred = getattr(producer, "writer", None)
    return preferred if default == "TsvWriter" and preferred else default


def _resolve_role(role: Any, registry: Registry, function_wrapper: type | None = None) -> Any:
    if isinstance(role, str):
        return registry.lookup(role)
    if role is None or is_subclass_or_instance(role, registry.base):
        return role
    if function_wrapper and callable(role) and not isinstance(role, type):
        return function_wrapper(role)
    raise UsageError(f"{role!r} is not a {registry.kind}: subclass {registry.base.__name__}")


def _resolve_mapper(mapper: Any) -> Any:
    mapper = _resolve_role(mapper, MAPPERS, FunctionMapper)
    if mapper is None:
        return None
    name, batch_size = get_display_name(mapper), get_batch_size(mapper)
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        raise UsageError(f"the batch_size of {name} is not a positive integer: {batch_size!r}")
    if not batch_size and not overrides_method(mapper, "map"):
        raise UsageError(f"{name} needs a map method, or batch_size and map_batch")
    return mapper


def _resolve_reducer(reducer: Any) -> Any:
    reducer = _resolve_role(reducer, REDUCERS, FunctionReducer)
    reduces_partitions = is_subclass_or_instance(reducer, PartitionReducer)
    if reducer and not (reduces_partitions or overrides_method(reducer, "reduce")):
        raise UsageError(f"{get_display_name(reducer)} needs a reduce method")
    return reducer
