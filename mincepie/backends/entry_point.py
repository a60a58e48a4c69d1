"""The entry point of local and Dask workers whose fork server is a new interpreter.

The fork server imports this module to unpickle the entry point, so it must not import Dask.
"""

from mincepie.backends.mpi import environment
from mincepie.workers.bootstrap import RemoteEntryPoint


class SpawnedEntryPoint(RemoteEntryPoint):
    def on_server_start(self, *, forked: bool) -> None:
        # The parent process may be an MPI rank, but a job that a mapper runs is a local one.
        environment.hide_rank_variables()
        super().on_server_start(forked=forked)
