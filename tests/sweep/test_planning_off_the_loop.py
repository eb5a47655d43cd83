"""A large fleet is planned in a thread, and still by the latest state."""

import asyncio
import gc
import sys
import threading

import pytest

from ray_reaper.core.plan import make_plan
from ray_reaper.core.state.record import Seen
from ray_reaper.core.state.transitions import with_records
from ray_reaper.sweep import large_fleets, reconcile
from tests.support.memory_cloud import MemoryCloud
from tests.support.reaping import Host
from tests.support.scene import NO_REGISTRY, NOW, cluster, policy

pytestmark = pytest.mark.looptime

FLEET = [cluster(name) for name in "abcd"]
SPEC = policy(**NO_REGISTRY, idleTTL="1h", confirmations=1)


@pytest.fixture(autouse=True)
def _over_three_clusters_are_a_large_fleet(monkeypatch):
    monkeypatch.setattr(large_fleets, "LARGE", 3)


def while_planning(monkeypatch, action):
    def planner(*arguments):
        action()
        return make_plan(*arguments)

    monkeypatch.setattr(reconcile, "make_plan", planner)


@pytest.mark.parametrize(("fleet", "on_the_loop"), [(FLEET[:3], True), (FLEET, False)])
async def test_only_a_large_fleet_is_planned_in_a_thread(monkeypatch, fleet, on_the_loop):
    threads, world = [], MemoryCloud(fleet)
    while_planning(monkeypatch, lambda: threads.append(threading.current_thread()))
    await Host().reap(world, SPEC)
    assert (world.clusters, [each is threading.main_thread() for each in threads]) == ({}, [on_the_loop])


async def test_a_use_that_is_seen_while_the_plan_is_made_is_not_lost(monkeypatch):
    world, host, loop = MemoryCloud(FLEET), Host(remembers=True), asyncio.get_running_loop()
    used = FLEET[0].identity

    def with_use(state):
        record = state.records.get(used)
        return with_records(state, {used: record._replace(seen=Seen(last_used=NOW))}) if record else state

    while_planning(monkeypatch, lambda: loop.call_soon_threadsafe(host.ledger.update, with_use))
    assert [result.outcome for result in await host.reap(world, SPEC)] == ["Spared", *["Reaped"] * 3]


def test_a_tuned_interpreter_collects_less_often_and_leaves_a_busy_thread_sooner():
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(700)
    sys.setswitchinterval(0.005)
    try:
        large_fleets.tune_interpreter()
        assert gc.get_threshold()[0] > 700 and sys.getswitchinterval() < 0.005
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
