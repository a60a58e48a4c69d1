"""MapReduce for Python functions, on a laptop's cores or a cluster's ranks."""

import importlib
from types import ModuleType

from mincepie import mapreducer
from mincepie.api.entry_point import run
from mincepie.checkpoint.format_v1 import register_pickled_modules
from mincepie.core.columns import Columns
from mincepie.core.errors import BadInput, JobError, UsageError
from mincepie.core.version import VERSION
from mincepie.driver.result import Result
from mincepie.driver.sources import Items, Source

__version__ = VERSION
__all__ = [
    "BadInput",
    "Columns",
    "Items",
    "JobError",
    "Result",
    "Source",
    "UsageError",
    "mapreducer",
    "run",
]

register_pickled_modules()


def __getattr__(name: str) -> ModuleType:
    # Lazy: the launcher defines global flags, which a caller of `run` does not need.
    if name == "launcher":
        return importlib.import_module("mincepie.launcher")
    raise AttributeError(f"module 'mincepie' has no attribute {name!r}")
