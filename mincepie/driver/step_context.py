"""Starts and stops the backend of one step."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from mincepie import backends
from mincepie.core import resources
from mincepie.core.options import Options
from mincepie.engine.messages import StepConfig, StepIdentity
from mincepie.engine.observer import JobObserver
from mincepie.engine.step_runner import StepRunner
from mincepie.storage.block_store import BlockStore


@contextmanager
def open_step(
    name: str,
    options: Options,
    scratch_path: str,
    store: BlockStore,
    observer: JobObserver,
    mappers: Sequence[Any] = (),
    reducer: Any = None,
    identity: StepIdentity | None = None,
) -> Iterator[StepRunner]:
    """Start a backend and yield a StepRunner; close the backend on exit."""
    worker_count = backends.count_workers(options)
    memory_budget = resources.get_memory_budget(options, worker_count)
    identity = identity or StepIdentity()
    config = StepConfig(
        list(mappers),
        reducer,
        options,
        memory_budget,
        scratch_path,
        observer.collects_metrics,
        identity,
    )
    observer.on_step_start(name, config, worker_count)
    with closing(backends.start_backend(config, worker_count, store)) as backend:
        yield StepRunner(config, backend, store, worker_count, observer)
