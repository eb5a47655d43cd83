"""Upgrades of the operator. Each scene is played by the release up to `stage.upgrade()`.

To replay one, its first half runs with no operator, and the recorded policies are then put in place.
"""

from asyncio import sleep
from copy import deepcopy
from dataclasses import replace

from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.activity import Busy, Idle, Silent
from ray_reaper.core.evidence.failure import Failure
from tests.release.answers import UpgradeReachedError, of_status
from tests.support.leased import LEASED, LEASES, renewed, stored
from tests.support.operator_rig import STORE, Endpoints, Rig
from tests.support.scene import NO_REGISTRY, cluster

BUSY = Busy(("job train is RUNNING",))
# At this price, a sweep that is a few milliseconds earlier or later moves no cent.
PRICES = {"n1-standard-4": 3.6, "pd-ssd": 0}


class OperatorStage:
    def __init__(self, recorded=None):
        """Without recorded policies, the operator runs from the start and the upgrade ends the scene."""
        self.rig, self.answers, self._recorded = Rig(), {}, recorded
        self._settings = {}

    async def play(self, scene):
        if self._recorded is None:
            self.rig.start()
        try:
            await scene(self, self.rig)
        finally:
            await self.rig.kill()
        assert self.rig.kube.violations == []
        return self.answers

    async def use_store(self, evidence):
        await self.rig.use_store(evidence)
        if self._recorded is not None:
            await self.rig.kill()
        self._settings = {"endpoints": Endpoints(store=STORE)}

    async def upgrade(self):
        """Kill the release's operator, and start the next one ten seconds later."""
        await self.rig.kill()
        if self._recorded is None:
            raise UpgradeReachedError(self.rig.kube.policies)
        self.rig.kube.policies.update(deepcopy(self._recorded))
        await sleep(10)
        await self.restart()

    async def restart(self):
        await self.rig.restart(**self._settings)

    async def look(self, seconds, moment):
        await sleep(seconds)
        self.answers[moment] = of_status(self.rig.status) | {
            "deletesSent": sorted(self.rig.world.deletes),
            "warnedOf": [each["name"] for post in self.rig.posts for each in post["planned"]],
        }


def _notifying(rig, **fields):
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/reaper"}
    rig.apply(notify={"secretRef": {"name": "hook"}, "format": "json", "required": True}, **fields)


async def confirming(stage, rig):
    rig.headerless("early")
    rig.apply(confirmations=6)
    await sleep(90)
    rig.headerless("late")
    await sleep(100)
    await stage.upgrade()
    await stage.look(5, "at once")
    await stage.look(180, "when the first is confirmed")
    await stage.look(120, "when both are")


async def warned(stage, rig):
    """The notice is refused at first, so the warning runs from later than the first confirmation."""
    rig.headerless()
    rig.post_failure = Failure("503 from the webhook")
    _notifying(rig, warnBefore="10m", confirmations=8)
    await sleep(90)
    rig.post_failure = None
    await sleep(160)
    await stage.upgrade()
    await stage.look(5, "at once")
    await stage.look(420, "before the warning ends")
    await stage.look(150, "after it")


async def scoped(stage, rig):
    """One name in two projects, with a different count in each."""
    dev, prod = rig.world.add_project("dev"), rig.world.add_project("prod")
    rig.world.put(cluster("same", **dev))
    rig.apply(**NO_REGISTRY, project=None, scope={"folders": ["1"]}, maxAge="1h", confirmations=6)
    rig.world.put(cluster("same", age="58m30s", **prod))
    await sleep(190)
    await stage.upgrade()
    await stage.look(5, "at once")
    await stage.look(180, "when the first is confirmed")
    await stage.look(120, "when both are")


async def last_seen_busy(stage, rig):
    """Ray gives no time for the end of this work, so only the state knows of it."""
    for run in ("earlier", "until-now"):
        rig.world.ray[rig.headerless(run).name] = BUSY
    rig.apply(**NO_REGISTRY, idleTTL="30m", confirmations=1)
    await sleep(90)
    rig.world.ray["sf-ray-earlier"] = Idle()
    await sleep(600)
    rig.world.ray["sf-ray-until-now"] = Idle()
    await stage.upgrade()
    await stage.look(5, "at once")
    await stage.look(24 * 60, "30 minutes after the first's work")
    await stage.look(10 * 60, "30 minutes after the second's")


async def busy_and_then_silent(stage, rig):
    name = rig.orphan().name
    rig.world.ray[name] = BUSY
    rig.apply(idleTTL="8h")
    await sleep(90)
    rig.world.ray[name] = Silent("524")
    await stage.upgrade()
    await stage.look(600, "after many silences")
    rig.world.ray[name] = Idle()
    await stage.look(120, "when Ray says idle")


async def breaker(stage, rig):
    lost = [rig.headerless(f"run-{number}") for number in range(3)]
    rig.apply(limits={"maxNoHeader": 2})
    await sleep(30)
    rig.world.remove(lost[0])
    await stage.upgrade()
    await stage.look(600, "with the count back under the limit")


async def stalled_holds(stage, rig):
    rig.apply("keeper", suspend=True, holds=[{"name": "sf-ray-do*", "until": "2027-01-15"}])
    await sleep(1)
    rig.apply("keeper", suspend=True, hodls=[])
    rig.orphan()
    rig.apply()
    await sleep(30)
    await stage.upgrade()
    await stage.look(100, "at once")
    await stage.restart()
    await stage.look(100, "after a restart")
    rig.kube.delete("keeper")
    await stage.look(90, "when the holder is gone")


async def trial(stage, rig):
    clusters = {
        run: rig.headerless(run) for run in ("stays", "back", "back-later", "gone", "gone-later", "mute")
    }
    rig.world.ray["sf-ray-mute"] = Silent("524")
    rig.apply(**NO_REGISTRY, maxAge="1h", confirmations=1, dryRun=True, prices=PRICES)
    await sleep(630)
    rig.world.ray["sf-ray-back"] = BUSY
    rig.world.remove(clusters["gone"])
    await sleep(600)
    await stage.upgrade()
    await stage.look(5, "at once")
    rig.world.ray["sf-ray-back-later"] = BUSY
    rig.world.remove(clusters["gone-later"])
    await stage.look(60, "when one more is used and one more is gone")


async def enforcing_after_a_trial(stage, rig):
    reaped = rig.orphan("one"), rig.orphan("two")
    rig.apply(dryRun=True, prices=PRICES)
    await sleep(630)
    rig.edit(dryRun=False)
    await sleep(90)
    for each in reaped:
        rig.world.remove(each)
    await stage.upgrade()
    await stage.look(5, "at once")
    rig.orphan("three")
    await stage.look(90, "after one more delete")


async def unverified_delete(stage, rig):
    orphan = rig.orphan()
    rig.world.delete_takes = 1000
    rig.apply()
    await sleep(5)
    rig.world.put(replace(orphan, state="STOPPING"))
    await stage.upgrade()
    await stage.look(5, "while it stops")
    rig.world.remove(orphan)
    await stage.look(120, "when it is gone")
    await stage.restart()
    await stage.look(120, "after a restart")


async def still_billing(stage, rig):
    orphan = rig.orphan()
    rig.world.delete_takes = 1000
    rig.apply()
    await sleep(400)
    rig.world.put(replace(orphan, state="STOPPING"))
    await stage.upgrade()
    await stage.look(5, "while it is stuck")


async def _lease_lapses_in_an_outage(stage, rig):
    def refuse(call):
        if call.method == "store":
            raise CloudError("503 from the bucket")

    await stage.use_store(stored(renewed("1m")))
    rig.world.put(LEASED)
    rig.apply(**LEASES)
    await sleep(90)
    rig.world.before_call = refuse
    await sleep(1200)
    rig.world.before_call = lambda call: None


async def store_outage(stage, rig):
    await _lease_lapses_in_an_outage(stage, rig)
    await stage.upgrade()
    await stage.look(540, "within a ttl of the store's return")
    await stage.look(300, "after it")


async def store_just_back(stage, rig):
    await _lease_lapses_in_an_outage(stage, rig)
    await sleep(240)
    await stage.upgrade()
    await stage.look(240, "within a ttl of the store's return")
    await stage.look(300, "after it")


SCENES = {
    scene.__name__: scene
    for scene in (
        confirming,
        warned,
        scoped,
        last_seen_busy,
        busy_and_then_silent,
        breaker,
        stalled_holds,
        trial,
        enforcing_after_a_trial,
        unverified_delete,
        still_billing,
        store_outage,
        store_just_back,
    )
}
