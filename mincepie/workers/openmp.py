"""GNU OpenMP's thread pool, which Python cannot detect and a fork does not copy.

A child that inherits the pool waits for its missing threads forever. LLVM's and Intel's runtimes
reset themselves after a fork.
"""

import os
from contextlib import suppress
from typing import Any

_OMP_PAUSE_SOFT = 1


def can_stop_threads() -> bool:
    """Return False if a loaded runtime predates omp_pause_resource_all, which GCC 9 added."""
    return all(hasattr(runtime, "omp_pause_resource_all") for runtime in _find_runtimes())


def stop_threads() -> None:
    """Stop the calling thread's pools. Its next parallel region starts a new one."""
    for runtime in _find_runtimes():
        with suppress(AttributeError):  # MINCEPIE_START_METHOD=fork overrides can_stop_threads
            runtime.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _find_runtimes() -> list[Any]:
    """Return each loaded copy of libgomp, since wheels bundle their own."""
    paths: set[bytes] = set()
    with suppress(OSError):
        if len(os.listdir("/proc/self/task")) > 1:
            with open("/proc/self/maps", "rb") as maps:
                paths = {line.split(maxsplit=5)[5] for line in maps if b"/libgomp" in line}
    runtimes = []
    for path in paths:
        import ctypes

        with suppress(OSError):
            runtimes.append(ctypes.CDLL(os.fsdecode(path.rstrip()), os.RTLD_NOLOAD))
    return runtimes
