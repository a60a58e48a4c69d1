"""Workers on a Dask cluster, whose machines may join or leave and need not share a disk.

Each Dask worker hosts a NodeAgent, which supervises mincepie's worker processes and stores
their blocks. Every Task is one Dask task, pinned to a Dask worker. All messages travel over
Dask's own connections, with its TLS settings. `distributed` is imported only once it is needed.
"""

import sys
from importlib.util import find_spec
from typing import Any
from weakref import WeakValueDictionary

from mincepie.core.errors import UsageError
from mincepie.core.options import Options
from mincepie.engine.messages import Backend, StepConfig
from mincepie.storage.block_store import BlockStore

#: The users' own clients, by address, so that options hold nothing that cannot be pickled.
CLIENTS: WeakValueDictionary[str, Any] = WeakValueDictionary()


def is_dask_address(address: Any) -> bool:
    """Whether `address` alone selects Dask. A bare host may be another flag's default."""
    return "://" in address if isinstance(address, str) else address is not None


def resolve_address(address: Any) -> str:
    """Return the scheduler's address. `address` is a string, a Client, or None for the default."""
    if "distributed" not in sys.modules and not find_spec("distributed"):
        raise UsageError("--launch=dask needs Dask: pip install 'mincepie[dask]'")
    import dask.config
    import distributed

    if not address:
        try:
            address = distributed.default_client()
        except ValueError:
            address = dask.config.get("scheduler-address", None)
    if isinstance(address, distributed.Client):
        if address.asynchronous or address.status != "running" or not address.scheduler:
            raise UsageError("the Dask Client must be open, and not asynchronous")
        CLIENTS[scheduler_address := str(address.scheduler.address)] = address
        return scheduler_address
    # With no address, Dask would start a scheduler, open to every user of this host.
    if not address or not isinstance(address, str):
        raise UsageError("--launch=dask needs --address: a running scheduler's, or a Client")
    return address


def count_workers(options: Options) -> int:
    from mincepie.backends.dask.cluster import open_cluster

    with open_cluster(options.address) as cluster:
        return cluster.count_workers(options.num_clients)


def start_backend(config: StepConfig, worker_count: int, store: BlockStore) -> Backend:
    from mincepie.backends.dask.driver import DaskBackend

    return DaskBackend(config, store)
