"""Worker placement: a worker's index on its host, and its share of the host's memory and cores."""

from collections import Counter, defaultdict
from collections.abc import Container
from itertools import count, cycle, islice
from typing import NamedTuple

from mincepie.core import resources
from mincepie.workers.bootstrap import StepDescriptor, WorkerConfig


class Location(NamedTuple):
    """A host, and the cores that a process on it is bound to."""

    host: str
    cores: frozenset[int] = frozenset({0})  # if unknown, all of a host's workers share their cores


class WorkerPlacement(NamedTuple):
    worker: int  # unique in the step
    index_on_host: int  # the `worker_index` that user code sees
    workers_on_host: int  # they share the memory
    workers_on_cores: int

    def build_worker_config(self, descriptor: StepDescriptor, scratch: str) -> WorkerConfig:
        memory = resources.get_memory_budget(descriptor.options, self.workers_on_host)
        return WorkerConfig(descriptor, scratch, memory, self.index_on_host, self.workers_on_cores)


def find_free_index(used_indexes: Container[int]) -> int:
    return next(index for index in count() if index not in used_indexes)


def place_worker(
    worker: int, location: Location, host_load: Counter[Location], used_indexes: Container[int]
) -> WorkerPlacement:
    """`host_load` counts the workers expected at each location on the host, this one included."""
    workers_on_cores = sum(n for other, n in host_load.items() if other.cores & location.cores)
    index = find_free_index(used_indexes)
    return WorkerPlacement(worker, index, host_load.total(), workers_on_cores)


def place_round_robin(locations: list[Location], worker_count: int) -> list[WorkerPlacement]:
    assigned = list(islice(cycle(locations), worker_count))
    host_loads: dict[str, Counter[Location]] = defaultdict(Counter)
    used_indexes = []
    for location in assigned:
        used_indexes.append(range(host_loads[location.host].total()))
        host_loads[location.host][location] += 1
    return [
        place_worker(worker, location, host_loads[location.host], used_indexes[worker])
        for worker, location in enumerate(assigned)
    ]
