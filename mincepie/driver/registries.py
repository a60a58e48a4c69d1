"""The registries of mappers, reducers, readers, writers and jobs."""

from mincepie.core.base import BasicMapper, BasicReducer
from mincepie.core.registry import Registry
from mincepie.driver.jobs import BasicJob
from mincepie.readers.basic import BasicReader
from mincepie.writers.basic import BasicWriter

MAPPERS = Registry("mapper", BasicMapper)
REDUCERS = Registry("reducer", BasicReducer)
READERS = Registry("reader", BasicReader)
WRITERS = Registry("writer", BasicWriter)
JOBS = Registry("job", BasicJob)
REGISTRIES = (JOBS, MAPPERS, REDUCERS, READERS, WRITERS)
