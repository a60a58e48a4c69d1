"""What the driver and the agents share: agent IDs, and calls that fail if their target leaves."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from mincepie.storage.remote_store import ByteRange, Chunks, get_owner_id
from mincepie.workers.agent_messages import GroupedFetch
from mincepie.workers.worker_process import FetchRequest

#: The RPC handler that an agent adds to its Dask worker. Unlike a task, it needs no free thread.
HANDLER_NAME = "mincepie"
#: Seconds between requests to the scheduler for its list of workers.
REFRESH_INTERVAL = 0.5


class WorkerUnavailableError(Exception):
    """A Dask worker has left the cluster, or cannot be reached."""


def create_agent_id(address: str) -> str:
    """The ID is in the paths of the agent's blocks, so a path gives its owner's address."""
    return f"dask-{os.urandom(4).hex()}-{quote(address, safe='')}"


def get_agent_address(agent_id: str) -> str:
    return unquote(agent_id.split("-", 2)[2])


async def await_call(call: Awaitable[Any], departure: Awaitable[Any]) -> Any:
    """Fail if `departure` completes first. Dask would retry a dead address for a long time."""
    departure_task, call_task = asyncio.ensure_future(departure), asyncio.ensure_future(call)
    try:
        await asyncio.wait([departure_task, call_task], return_when=asyncio.FIRST_COMPLETED)
        if not call_task.done():
            raise WorkerUnavailableError
        return call_task.result()
    except OSError as error:
        raise WorkerUnavailableError from error
    finally:
        departure_task.cancel()
        call_task.cancel()


async def fetch_from_agents(
    ranges: list[ByteRange], call_agent: Callable[[str, FetchRequest], Awaitable[Chunks]]
) -> Chunks:
    """Call each owner once, concurrently. A chunk is None if no agent can supply it."""
    fetch = GroupedFetch(ranges, lambda path: get_owner_id(path) or "")
    responses = {}

    async def fetch_from_owner(owner_id: str) -> None:
        if owner_id.startswith("dask-"):
            with suppress(WorkerUnavailableError):
                responses[owner_id] = await call_agent(owner_id, fetch.requests[owner_id])

    await asyncio.gather(*map(fetch_from_owner, fetch.requests))
    return fetch.merge_responses(responses)
