"""The public base classes, built-in classes and registration functions."""

import importlib
from typing import TYPE_CHECKING, Any

from mincepie.core.base import BasicMapper as BasicMapper
from mincepie.core.base import BasicReducer as BasicReducer
from mincepie.core.base import IdentityMapper as IdentityMapper
from mincepie.core.columns import Columns as Columns
from mincepie.core.splits import Split as Split
from mincepie.driver.jobs import BasicJob as BasicJob
from mincepie.driver.registries import JOBS, MAPPERS, READERS, REDUCERS, REGISTRIES, WRITERS
from mincepie.readers.basic import BasicReader as BasicReader
from mincepie.writers.basic import BasicWriter as BasicWriter

if TYPE_CHECKING:  # otherwise `__getattr__` loads each when it is first used
    from mincepie.compat.streaming.commands import CommandMapper as CommandMapper
    from mincepie.compat.streaming.commands import CommandReducer as CommandReducer
    from mincepie.engine.reducers import CountDistinctReducer as CountDistinctReducer
    from mincepie.engine.reducers import CountReducer as CountReducer
    from mincepie.engine.reducers import FirstElementReducer as FirstElementReducer
    from mincepie.engine.reducers import IdentityReducer as IdentityReducer
    from mincepie.engine.reducers import MaxReducer as MaxReducer
    from mincepie.engine.reducers import MeanReducer as MeanReducer
    from mincepie.engine.reducers import MinReducer as MinReducer
    from mincepie.engine.reducers import NoPassReducer as NoPassReducer
    from mincepie.engine.reducers import SumReducer as SumReducer
    from mincepie.readers.basic import IterateReader as IterateReader
    from mincepie.readers.csv import CsvBatchReader as CsvBatchReader
    from mincepie.readers.csv import CsvReader as CsvReader
    from mincepie.readers.jsonlines import JsonLinesReader as JsonLinesReader
    from mincepie.readers.parquet import ParquetReader as ParquetReader
    from mincepie.readers.pickled import PickleReader as PickleReader
    from mincepie.readers.text import FileReader as FileReader
    from mincepie.readers.text import TextBlockReader as TextBlockReader
    from mincepie.readers.tsv import TsvReader as TsvReader
    from mincepie.writers.basic import FileWriter as FileWriter
    from mincepie.writers.chart import ChartWriter as ChartWriter
    from mincepie.writers.csv import CsvWriter as CsvWriter
    from mincepie.writers.jsonlines import JsonLinesWriter as JsonLinesWriter
    from mincepie.writers.mrjob import MRJobWriter as MRJobWriter
    from mincepie.writers.parquet import ParquetWriter as ParquetWriter
    from mincepie.writers.pickled import PickleWriter as PickleWriter
    from mincepie.writers.tsv import TsvWriter as TsvWriter

#: The module of each built-in class. They load lazily, since importing all would slow start-up.
_BUILTIN_MODULES = {
    "CommandMapper": "mincepie.compat.streaming.commands",
    "CommandReducer": "mincepie.compat.streaming.commands",
    "IdentityMapper": "mincepie.core.base",
    "BasicReader": "mincepie.readers.basic",
    "IterateReader": "mincepie.readers.basic",
    "CsvBatchReader": "mincepie.readers.csv",
    "CsvReader": "mincepie.readers.csv",
    "JsonLinesReader": "mincepie.readers.jsonlines",
    "ParquetReader": "mincepie.readers.parquet",
    "PickleReader": "mincepie.readers.pickled",
    "FileReader": "mincepie.readers.text",
    "TextBlockReader": "mincepie.readers.text",
    "TsvReader": "mincepie.readers.tsv",
    "CountDistinctReducer": "mincepie.engine.reducers",
    "CountReducer": "mincepie.engine.reducers",
    "FirstElementReducer": "mincepie.engine.reducers",
    "IdentityReducer": "mincepie.engine.reducers",
    "MaxReducer": "mincepie.engine.reducers",
    "MeanReducer": "mincepie.engine.reducers",
    "MinReducer": "mincepie.engine.reducers",
    "NoPassReducer": "mincepie.engine.reducers",
    "SumReducer": "mincepie.engine.reducers",
    "BasicWriter": "mincepie.writers.basic",
    "FileWriter": "mincepie.writers.basic",
    "ChartWriter": "mincepie.writers.chart",
    "CsvWriter": "mincepie.writers.csv",
    "JsonLinesWriter": "mincepie.writers.jsonlines",
    "MRJobWriter": "mincepie.writers.mrjob",
    "ParquetWriter": "mincepie.writers.parquet",
    "PickleWriter": "mincepie.writers.pickled",
    "TsvWriter": "mincepie.writers.tsv",
}
for _name, _module_name in _BUILTIN_MODULES.items():
    for _registry in REGISTRIES:
        if _name.endswith(_registry.kind.title()):
            _registry.register_lazy(_name, _module_name)

REGISTER_MAPPER = MAPPERS.register
REGISTER_REDUCER = REDUCERS.register
REGISTER_READER = READERS.register
REGISTER_WRITER = WRITERS.register
REGISTER_JOB = JOBS.register
REGISTER_DEFAULT_MAPPER = MAPPERS.register_default
REGISTER_DEFAULT_REDUCER = REDUCERS.register_default
REGISTER_DEFAULT_READER = READERS.register_default
REGISTER_DEFAULT_WRITER = WRITERS.register_default
REGISTER_DEFAULT_JOB = JOBS.register_default
MAPPER = MAPPERS.lookup
REDUCER = REDUCERS.lookup
READER = READERS.lookup
WRITER = WRITERS.lookup
JOB = JOBS.lookup

if not TYPE_CHECKING:
    __all__ = [*_BUILTIN_MODULES, "BasicJob", "BasicMapper", "BasicReducer", "Columns", "Split"]
    __all__ += [name for name in dir() if name.startswith("REGISTER_")]
    __all__ += [registry.kind.upper() for registry in REGISTRIES]

    def __getattr__(name: str) -> Any:
        if name not in _BUILTIN_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_BUILTIN_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
