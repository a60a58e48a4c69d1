"""The behaviour suite: what must hold on every backend. Its tests use the `run` fixture.

Under `mpiexec -n N python -m pytest tests/behaviour` it runs on those ranks alone: rank 0 runs the
tests, and the others serve it. Any other backend is a name in BACKENDS with a fixture NAME_run.
"""

import gc
from functools import partial
from importlib.util import find_spec

import pytest

import mincepie
from mincepie import backends
from mincepie.backends import local
from mincepie.backends.mpi import environment
from mincepie.core.options import Options
from tests import dask_cluster
from tests.support import require, wait_until

BACKENDS = ["mpi"] if environment.get_world_size() else ["inline", "fork", "spawn", "dask"]


def pytest_sessionstart():
    if BACKENDS == ["mpi"]:
        backends.resolve_backend(Options(launch="mpi"))


@pytest.fixture(params=BACKENDS)
def run(request):
    """`mincepie.run` on one backend."""
    return request.getfixturevalue(f"{request.param}_run")


@pytest.fixture
def inline_run():
    return partial(mincepie.run, launch="inline")


@pytest.fixture
def fork_run(monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", "fork")
    return partial(mincepie.run, launch="local")


@pytest.fixture
def spawn_run(monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", "spawn")
    yield partial(mincepie.run, launch="local")
    local.close_idle_supervisors()


@pytest.fixture
def mpi_run():
    return partial(mincepie.run, launch="mpi")


@pytest.fixture(scope="package", autouse=True)
def cluster(request):
    """Start the fork servers before any test, so that no test appears to leak them."""
    selected = (item.callspec.params for item in request.session.items if hasattr(item, "callspec"))
    if not find_spec("distributed") or all(params.get("run") != "dask" for params in selected):
        yield None
        return
    with dask_cluster.start_cluster([2, 1]) as started:
        from mincepie.backends.dask.cluster import open_cluster

        with open_cluster(started.address):
            while not all(worker.children() for worker in started.workers):
                mincepie.run(None, None, mincepie.Items(range(9)), address=started.address)
            yield started


@pytest.fixture
def dask_run(cluster):
    require(cluster, "Dask")
    yield partial(mincepie.run, launch="dask", address=cluster.address, scratch=cluster.scratch)
    gc.collect()
    assert wait_until(lambda: not cluster.list_leftovers(), 5), cluster.list_leftovers()
