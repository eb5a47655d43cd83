"""The real scheduler and sweep between a FakeKube and a MemoryCloud, on a virtual clock."""

import asyncio

from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.controller.manager import Manager, OperatorConfig
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.core.state.codec import decode_state
from ray_reaper.sweep.endpoints import Endpoints
from tests.support.fake_kube import HOME, FakeKube
from tests.support.memory_cloud import STORE, MemoryCloud
from tests.support.scene import NOW, cluster, finished

POLICY = "forecasting"
PAUSE = f"{HOME}/ray-reaper-pause"
SPEC = {
    "project": "acme-ml",
    "regions": ["us-central1"],
    "registry": {"dataset": "scale_forecasting"},
    "interval": "1m",
    "dryRun": False,
}


class Rig:
    """On this clock a sleep is exact and costs nothing, so tests say how much time passes."""

    def __init__(self, world=None, kube=None):
        self.world = world or MemoryCloud()
        self.kube = kube or FakeKube()
        self.leading = True
        self.posts = []
        self.post_failure = None
        self.post_takes = 0
        self._task = None

    def start(self, namespaces=(HOME,), endpoints=None, slots=16, store_is_off=False):
        endpoints = endpoints or Endpoints(store=STORE if self.world.cloud.has_store else None)
        settings = OperatorConfig(Tenants.parse(namespaces), endpoints, slots, store_is_off)
        self.metrics = Metrics()
        self.manager = Manager(
            settings, self.kube, self.world.cloud, lambda: self.leading, self.metrics, self._post
        )
        self.kube.watchers.append(self.manager)
        self._task = asyncio.create_task(self.manager.run())

    async def kill(self):
        """End it with no chance to write anything."""
        if self._task:
            self.kube.watchers[:] = [each for each in self.kube.watchers if each is not self.manager]
            task, self._task = self._task, None
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled(), task.exception()

    async def stop(self):
        await self.manager.drain()
        await self.kill()

    async def use_store(self, evidence=None):
        """Start again in an empty world with a store, whose contents are `world.store` and `world.bucket`."""
        await self.kill()
        self.world = MemoryCloud(store=evidence or StoreEvidence(NOW, None, {}, {}))
        self.start()

    async def restart(self, **settings):
        await self.kill()
        self.start(**settings)

    async def restart_afresh(self, with_store=True, **settings):
        """Start again with nothing cached from the cloud or the store either."""
        await self.kill()
        self.world.cloud = self.world.connect(with_store)
        self.start(**settings)

    def apply(self, name=POLICY, namespace=HOME, **fields):
        spec = {field: value for field, value in (SPEC | fields).items() if value is not None}
        self.kube.apply(name, spec, namespace)

    def edit(self, **fields):
        self.kube.edit(POLICY, **fields)

    def orphan(self, run="done", **more):
        """Add a cluster whose run is proven to have ended."""
        self.world.rows.append(finished(run))
        return self.headerless(run, **more)

    def headerless(self, run="lost", **more):
        self.world.rows.append(finished("some-other-run"))
        self.world.put(added := cluster(run, **more))
        return added

    def before_second_look(self, action):
        """Act once, after the plan is written and before any delete is sent."""

        def hook(call):
            if call.method == "get":
                self.world.before_call = lambda call: None
                return action()
            return None

        self.world.before_call = hook

    @property
    def policy(self):
        return self.kube.get(POLICY)

    @property
    def status(self):
        return self.policy["status"]

    @property
    def state(self):
        return decode_state(self.kube.states[f"{HOME}/{POLICY}"])

    @property
    def events(self):
        return [event.reason for _, event in self.kube.events]

    def metric(self, name, policy=POLICY, **labels):
        labels |= {"namespace": HOME, "policy": policy} if policy else {}
        return self.metrics.registry.get_sample_value(f"ray_reaper_{name}", labels)

    async def _post(self, url, body):
        self.posts.append(body)
        await asyncio.sleep(self.post_takes)
        return self.post_failure
