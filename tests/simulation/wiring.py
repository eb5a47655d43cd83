"""How the product is put together in the world: its clients, its threads and its operator."""

import asyncio
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.backends.store import backend
from ray_reaper.cloud.calls import threads
from ray_reaper.cloud.errors import CloudError, UnansweredError
from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.controller.manager import Manager, OperatorConfig
from ray_reaper.store import interface, reader
from ray_reaper.store.history.writer import HistoryWriter
from ray_reaper.store.reader import StoreReader
from ray_reaper.store.state_objects import AsyncStore
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud
from tests.simulation.clock import now, on_the_wall
from tests.simulation.process import PROCESS
from tests.simulation.world import services
from tests.simulation.world.projects import ALLOWANCES

_STORE_TIMEOUT = 10


def connect(sim):
    """Return the clients of the process that is running."""
    process, outside = PROCESS.get(), (sim.world, sim.weather)
    if sim.writes_history and process.has_store:
        process.history = HistoryWriter(sim.bucket, partial(_write_history, sim))
    return Cloud(
        services.Vertex(*outside, process.panel.referee),
        services.Registry(*outside),
        services.Dashboards(*outside),
        lambda: on_the_wall(now()),
        services.ResourceManager(*outside),
        _NotingReader(sim.bucket, sim.world) if process.has_store else None,
        process.history,
        state_store=AsyncStore(sim.bucket, run=partial(_call_the_store, sim)) if process.has_store else None,
    )


async def disconnect(process):
    """End a process in good order, which gives its history a last chance to be written."""
    if process.history:
        await process.history.close(_STORE_TIMEOUT)


def operator(sim):
    tenants = [f"{n}={','.join(ALLOWANCES[n])}" if ALLOWANCES[n] else n for n in sim.namespaces]
    endpoints = Endpoints(store=sim.bucket.url if PROCESS.get().has_store else None)
    settings = OperatorConfig(Tenants.parse(tenants), endpoints)
    return Manager(settings, sim.kube, connect(sim), lambda: True, Metrics(), post=None)


async def _write_history(sim, call):
    if PROCESS.get().is_dead:
        raise asyncio.CancelledError  # the writer's task dies with its process
    return await _call_the_store(sim, call)


async def _call_the_store(sim, call):
    def answer():
        try:
            return call()
        except CloudError as error:
            return error

    if PROCESS.get().is_dead:
        raise UnansweredError("the process has been killed")
    return await sim.weather.call("store", answer, _STORE_TIMEOUT)


def without_threads(sim):
    """Run each blocking call on the virtual clock, and add the weather's faults to those of the store."""

    async def at_once(call):
        return call()

    patches = ExitStack()
    patches.enter_context(patch.object(reader, "in_thread", partial(_call_the_store, sim)))
    patches.enter_context(patch.object(backend, "in_thread", at_once))
    # A module that these patches have missed fails loudly, and starts no real thread.
    patches.enter_context(patch.object(threads, "threading", None))
    patches.enter_context(patch.object(interface, "time", SimpleNamespace(monotonic=sim.time)))
    return patches


class _NotingReader(StoreReader):
    def __init__(self, store, world):
        super().__init__(store)
        self._world = world

    async def read(self, clusters, timeout):
        answer = await super().read(clusters, timeout)
        PROCESS.get().heard.update({(services.meant(self._world, each), "store"): now() for each in clusters})
        return answer
