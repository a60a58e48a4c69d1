"""The cores and memory that this process may use: the machine's, cgroup's or allocation's."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mincepie.core.errors import FatalJobError
from mincepie.core.options import Options, parse_size

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_FILE = Path("/proc/self/cgroup")
_MIN_BUDGET_BYTES, _MAX_BUDGET_BYTES = 32 << 20, 2 << 30  # larger tables are no faster
_MIN_FREE_DESCRIPTORS = 24  # enough for a small job and its clean-up
_EXHAUSTION_HINTS = {
    errno.EMFILE: "close some files, or raise the limit with ulimit -n",
    errno.ENFILE: "close some files, or raise the system's limit",
    errno.EAGAIN: "lower --num_clients, or raise the process limit with ulimit -u",
    errno.ENOMEM: "lower --num_clients or --memory",
}


def get_cpu_affinity() -> frozenset[int]:
    """The cores that this process may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return frozenset(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))


def count_cores() -> int:
    quotas = list(_read_limits("", "cpu.max"))
    quotas += _read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([len(get_cpu_affinity()), *(math.ceil(quota / period) for quota, period in quotas)])


def get_memory_limit() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for controller, file in ("", "memory.max"), ("memory", "memory.limit_in_bytes"):
        limits += [limit for (limit,) in _read_limits(controller, file)]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) << 20)
    with suppress(KeyError, ValueError):
        cpu_count = int(os.environ["SLURM_CPUS_ON_NODE"])
        limits.append(int(os.environ["SLURM_MEM_PER_CPU"]) * cpu_count << 20)
    return min(limit for limit in limits if limit > 0)


def get_memory_budget(options: Options, workers_on_host: int) -> int:
    """Each worker's budget. By default half of the memory is left to the user's own code."""
    if options.memory is not None:
        return parse_size(options.memory, "memory")
    budget = get_memory_limit() // 2 // workers_on_host
    return max(_MIN_BUDGET_BYTES, min(_MAX_BUDGET_BYTES, budget))


def get_working_directory() -> str:
    """Empty if it has been removed, which matters only to relative paths."""
    with suppress(FileNotFoundError):
        return os.getcwd()
    return ""


@contextmanager
def wrap_exhaustion_errors() -> Iterator[None]:
    """Convert an OSError for exhausted descriptors, processes or memory to a FatalJobError."""
    try:
        with ExitStack() as stack:  # fail before any work: some libraries hide this cause
            for _ in range(_MIN_FREE_DESCRIPTORS):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield
    except OSError as error:
        if error.errno not in _EXHAUSTION_HINTS:
            raise
        hint = _EXHAUSTION_HINTS[error.errno]
        raise FatalJobError(f"{os.strerror(error.errno)}; {hint}") from error


def _read_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the integers in `files` for this process's cgroup and each ancestor with a limit."""
    for line in _CGROUP_FILE.read_text().splitlines() if _CGROUP_FILE.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own_group = Path(group.lstrip("/"))
            for directory in (own_group, *own_group.parents):
                with suppress(OSError, ValueError):  # absent, or "max"
                    path = _CGROUP_ROOT / controller / directory
                    text = " ".join((path / file).read_text() for file in files)
                    numbers = list(map(int, text.split()))
                    if numbers[0] > 0:
                        yield numbers
