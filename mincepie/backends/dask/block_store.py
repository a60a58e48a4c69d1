"""The driver's access to the blocks on a cluster.

Shuffle blocks can be recomputed while their step runs. A step's output cannot be recomputed later,
so the driver keeps a copy of each output block. Workers still read from each other.
"""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from mincepie.backends.dask import protocol
from mincepie.backends.dask.cluster import CLUSTERS, Cluster, DaskWorkerProxy
from mincepie.backends.dask.protocol import WorkerUnavailableError
from mincepie.core.errors import FatalJobError
from mincepie.storage import frame_io, remote_store
from mincepie.storage.remote_store import ByteRange, Chunks, fill_missing_chunks, get_scratch_root
from mincepie.workers.agent_messages import ReadSummaries, RemovePath
from mincepie.workers.worker_process import FetchRequest


class DaskBlockStore(remote_store.RemoteBlockStore):
    def __init__(self) -> None:
        #: For each scratch directory of the driver, the paths of its copies by block path.
        self._copies: dict[str, dict[str, str]] = {}
        #: The stage directories whose blocks are not copied.
        self.shuffle_directories: set[str] = set()

    async def copy_block(self, proxy: DaskWorkerProxy, path: str, directory: str) -> None:
        copy_path = os.path.join(directory, os.path.basename(path))
        try:
            os.link(path, copy_path)
        except OSError:
            with frame_io.wrap_write_errors(directory), open(f"{copy_path}.part", "xb") as file:
                while not file.tell() % remote_store.MAX_MESSAGE_BYTES:
                    byte_range = ByteRange(path, file.tell(), remote_store.MAX_MESSAGE_BYTES)
                    (chunk,) = await proxy.call_agent(FetchRequest([byte_range]))
                    if chunk is None:
                        raise WorkerUnavailableError from None
                    if not file.write(chunk):
                        break
            os.rename(file.name, copy_path)
        self._copies.setdefault(get_scratch_root(directory) or "", {})[path] = copy_path

    def fetch_ranges(self, ranges: list[ByteRange]) -> Chunks:
        chunks = list(map(self._read_copy, ranges))
        for cluster in list(CLUSTERS.values()):
            chunks = fill_missing_chunks(ranges, chunks, partial(_fetch_chunks, cluster))
        return chunks

    def read_summaries(self, directory: str) -> dict[str, bytes | None]:
        summaries: dict[str, bytes | None] = {}
        request = ReadSummaries(directory)
        for cluster in list(CLUSTERS.values()):
            if cluster.reference_count and directory in self.shuffle_directories:
                for result in cluster.run_coroutine(cluster.broadcast_request(request)):
                    summaries |= result
        return summaries

    def remove_path(self, path: str) -> None:
        self._copies.pop(path, None)
        self.shuffle_directories.discard(path)
        for cluster in list(CLUSTERS.values()):
            with suppress(FatalJobError, RuntimeError):  # closed, which has removed every block
                cluster.start_coroutine(cluster.broadcast_request(RemovePath(path)))

    def _read_copy(self, byte_range: ByteRange) -> bytes | None:
        for copies in list(self._copies.values()):
            if copy_path := copies.get(byte_range.path):
                return frame_io.read_range(byte_range._replace(path=copy_path))
        return None


def _fetch_chunks(cluster: Cluster, ranges: list[ByteRange]) -> Chunks:
    proxies = {proxy.agent_id: proxy for proxy in cluster.list_agents() if cluster.is_open}

    async def call_agent(agent_id: str, request: FetchRequest) -> Any:
        if agent_id not in proxies:
            raise WorkerUnavailableError
        return await proxies[agent_id].call_agent(request)

    if not any(remote_store.get_owner_id(byte_range.path) in proxies for byte_range in ranges):
        return [None] * len(ranges)
    fetch = protocol.fetch_from_agents(ranges, call_agent)
    return list(cluster.run_coroutine(cluster.await_with_refresh(fetch)))
