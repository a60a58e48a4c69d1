"""The driver's connection to a cluster: its current workers, and calls to their agents.

A connection stays open for a while after a step, so that the next step finds the agents running
with their blocks. The coroutines run on the Client's event loop.
"""

import asyncio
import atexit
import concurrent.futures
import os
import pickle
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from mincepie.backends.dask import CLIENTS, protocol
from mincepie.backends.dask.protocol import WorkerUnavailableError
from mincepie.backends.dask.worker_agent import exchange_message, run_agent
from mincepie.core.errors import FatalJobError, summarize_error
from mincepie.workers.agent_messages import AgentRequest, Shutdown

T = TypeVar("T")

#: Seconds for which an unused connection stays open.
_IDLE_TIMEOUT = 10.0

CLUSTERS: dict[str, "Cluster"] = {}
_lock = threading.RLock()
os.register_at_fork(after_in_child=CLUSTERS.clear)


@contextmanager
def open_cluster(address: str) -> Iterator["Cluster"]:
    """Yield the shared connection to the scheduler at `address`."""
    with _lock:
        cluster = CLUSTERS.get(address)
        if cluster is None or not cluster.is_open:
            cluster = CLUSTERS[address] = Cluster(address)
        cluster.reference_count += 1
        cluster.idle_timer.cancel()
    try:
        cluster.run_coroutine(cluster.refresh_workers())
        yield cluster
    finally:
        with _lock:
            cluster.reference_count -= 1
            cluster.idle_timer.cancel()
            cluster.idle_timer = threading.Timer(_IDLE_TIMEOUT, close_idle_clusters, [address])
            cluster.idle_timer.daemon = True
            cluster.idle_timer.start()


@atexit.register
def close_idle_clusters(address: str | None = None) -> None:
    """Close the connection to `address`, or every connection, unless a step is using it."""
    with _lock:
        for cluster_address, cluster in list(CLUSTERS.items()):
            if address in (None, cluster_address) and not cluster.reference_count:
                CLUSTERS.pop(cluster_address).close()


def _create_task_function() -> Callable[[bytes], bytes]:
    """A local function is pickled by value, so the scheduler does not need mincepie."""

    def run_pickled_call(message: bytes) -> bytes:
        import pickle

        from mincepie.backends.dask.protocol import WorkerUnavailableError

        function, arguments = pickle.loads(message)
        try:
            return pickle.dumps(function(*arguments))
        except WorkerUnavailableError as error:
            return pickle.dumps(error)

    return run_pickled_call


class DaskWorkerProxy:
    """The driver's handle on a Dask worker, whose agent starts with its first task."""

    def __init__(self, client: Any, address: str, info: dict[str, Any]) -> None:
        self._client, self.address = client, address
        self.agent_id = protocol.create_agent_id(address)
        self.host: str = info["host"]
        self.thread_count: int = info["nthreads"]
        self.accepts_tasks = True
        self.departed = asyncio.Event()
        self.agent_future: Any = None

    def mark_departed(self) -> None:
        self.accepts_tasks = False
        self.departed.set()
        if self.agent_future:
            self.agent_future.release()

    async def exchange_message(self, *arguments: Any) -> Any:
        """Run `DaskAgent.exchange_message` as a Dask task."""
        self.agent_future = self.agent_future or self._submit_task("keep", run_agent, priority=1)
        while True:
            future = self._submit_task("exchange", exchange_message, *arguments)
            if (message := await self._await_result(future)) is not None:
                return message
            if self.agent_future.done():
                try:
                    await self._await_result(self.agent_future)
                finally:
                    self.mark_departed()

    async def call_agent(self, request: AgentRequest) -> Any:
        """Send `request` through the scheduler, and return its result."""
        if self.departed.is_set():
            raise WorkerUnavailableError
        message = {"op": protocol.HANDLER_NAME, "message": pickle.dumps((self.agent_id, request))}
        scheduler = self._client.scheduler
        call = scheduler.broadcast(msg=message, workers=[self.address], on_error="ignore")
        if response := (await protocol.await_call(call, self.departed.wait())).get(self.address):
            return pickle.loads(response[0])
        raise WorkerUnavailableError

    def _submit_task(self, label: str, function: Any, *arguments: Any, priority: int = 0) -> Any:
        if self.departed.is_set():
            raise WorkerUnavailableError
        message = pickle.dumps((function, (self.agent_id, *arguments)))
        key = f"mincepie-{label}-{os.urandom(16).hex()}"
        options = {"workers": [self.address], "allow_other_workers": False, "priority": priority}
        return self._client.submit(_create_task_function(), message, key=key, **options)

    async def _await_result(self, future: Any) -> Any:
        try:
            result = pickle.loads(await protocol.await_call(future, self.departed.wait()))
        except (WorkerUnavailableError, KilledWorker, concurrent.futures.CancelledError) as error:
            raise WorkerUnavailableError from error
        except Exception as error:
            raise FatalJobError(
                f"the Dask worker {self.address} cannot run tasks: {summarize_error(error)}; "
                "it needs the same versions of Python and mincepie as the driver"
            ) from error
        finally:
            future.release()
        if isinstance(result, WorkerUnavailableError):
            raise result
        return result


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Any = CLIENTS.get(address)
        self._owns_client = self._client is None or self._client.status != "running"
        if self._owns_client:
            try:
                self._client = Client(address, set_as_default=False)
            except Exception as error:
                cause = summarize_error(error)
                message = f"cannot connect to a Dask scheduler at {address}: {cause}"
                raise FatalJobError(message) from error
        self._loop = self._client.loop.asyncio_loop
        self.proxies: dict[str, DaskWorkerProxy] = {}  # by address
        self.thread_count = self.departure_count = self.reference_count = 0
        self.idle_timer = threading.Timer(0, close_idle_clusters)
        self._scale_up_future: Any = None

    @property
    def is_open(self) -> bool:
        return bool(self._client.status == "running")

    def check_connection(self) -> None:
        if not self.is_open:
            raise FatalJobError(f"the connection to the Dask scheduler at {self._address} was lost")

    def count_workers(self, max_count: int | None) -> int:
        return max(1, min(self.thread_count, max_count or self.thread_count))

    def start_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if not self.is_open:
            coroutine.close()
            self.check_connection()
        # Not in the caller's context, which the loop would keep alive, and a Result with it.
        return Context().run(asyncio.run_coroutine_threadsafe, coroutine, self._loop)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = self.start_coroutine(coroutine)
        try:
            while not concurrent.futures.wait([future], protocol.REFRESH_INTERVAL).done:
                self.check_connection()
        except BaseException:
            future.cancel()
            raise
        return future.result()

    async def refresh_workers(self) -> None:
        try:
            # The scheduler lists every worker by default. Dask before 2025.4 rejects n_workers=.
            worker_infos = (await self._client.scheduler.identity())["workers"]
        except OSError:  # `check_connection` reports it, once the Client has noticed
            return
        proxies = {}
        for address, proxy in self.proxies.items():
            if address in worker_infos and not proxy.departed.is_set():
                proxies[address] = proxy
            else:
                proxy.mark_departed()
                self.departure_count += 1
        for address, info in worker_infos.items():
            proxy = proxies.setdefault(address, DaskWorkerProxy(self._client, address, info))
            proxy.accepts_tasks = info["status"] == "running"
        self.proxies = proxies
        self.thread_count = sum(proxy.thread_count for proxy in proxies.values())
        if proxies:
            self._scale_up_future = None
        elif not self._scale_up_future:  # an empty adaptive cluster grows only if a task waits
            self._scale_up_future = self._client.submit(int, pure=False)

    async def broadcast_request(
        self, request: AgentRequest, proxies: Iterable[DaskWorkerProxy] | None = None
    ) -> list[Any]:
        """Call `proxies`, by default every running agent. Return the non-empty results."""

        async def call_if_available(proxy: DaskWorkerProxy) -> Any:
            with suppress(WorkerUnavailableError):
                return await proxy.call_agent(request)

        calls = map(call_if_available, self.list_agents() if proxies is None else proxies)
        return list(filter(None, await self.await_with_refresh(asyncio.gather(*calls))))

    async def await_with_refresh(self, call: Any) -> Any:
        """Await `call`, and keep detecting departed workers in the meantime."""
        task = asyncio.ensure_future(call)
        try:
            while not (await asyncio.wait([task], timeout=protocol.REFRESH_INTERVAL))[0]:
                await self.refresh_workers()
            return task.result()
        finally:
            task.cancel()

    def list_agents(self) -> list[DaskWorkerProxy]:
        return [proxy for proxy in self.proxies.values() if proxy.agent_future]

    def close(self) -> None:
        async def stop_agents() -> None:
            await self.broadcast_request(Shutdown())
            for proxy in self.proxies.values():
                proxy.mark_departed()

        self.idle_timer.cancel()
        self._scale_up_future = None
        with suppress(FatalJobError):  # disconnected, so the scheduler has cancelled the agents
            self.run_coroutine(stop_agents())
        if self._owns_client:
            self._client.close()
