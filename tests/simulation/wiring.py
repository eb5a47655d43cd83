"""How the product is put together in the world: its clients, its threads and its operator."""

import sys
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import ray_reaper.controller.standalone.run  # noqa: F401  `sweep` would import it only after the patches

from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.cloud.calls import threads
from ray_reaper.cloud.errors import CloudError, UnansweredError
from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.controller.manager import Manager, OperatorConfig
from ray_reaper.store import interface
from ray_reaper.store.reader import StoreReader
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
    return Cloud(
        services.Vertex(*outside, process.panel.referee),
        services.Registry(*outside),
        services.Dashboards(*outside),
        lambda: on_the_wall(now()),
        services.ResourceManager(*outside),
        _NotingReader(sim.bucket, sim.world) if process.has_store else None,
    )


def operator(sim):
    tenants = [f"{n}={','.join(ALLOWANCES[n])}" if ALLOWANCES[n] else n for n in sim.namespaces]
    endpoints = Endpoints(store=sim.bucket.url if PROCESS.get().has_store else None)
    settings = OperatorConfig(Tenants.parse(tenants), endpoints)
    return Manager(settings, sim.kube, connect(sim), lambda: True, Metrics(), post=None)


def without_threads(sim):
    """Make each blocking call, which is one to the store, on the virtual clock and through the weather."""

    async def in_thread(call):
        def answer():
            try:
                return call()
            except CloudError as error:
                return error

        if PROCESS.get().is_dead:
            raise UnansweredError("the process has been killed")
        return await sim.weather.call("store", answer, _STORE_TIMEOUT)

    patches = ExitStack()
    for name, module in list(sys.modules.items()):
        if name.startswith("ray_reaper.") and module is not threads and "in_thread" in vars(module):
            patches.enter_context(patch.object(module, "in_thread", in_thread))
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
