"""A large fleet is planned in a thread, and still by the latest history."""

import asyncio
import gc
import sys
import threading

import pytest
from ray_reaper.core.memory.state import ClusterState, Memory, key_of

from ray_reaper.api.status import Mode
from ray_reaper.backends.none import SingleSweep
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.plan import History, make_plan
from ray_reaper.sweep import large_fleets, run
from tests.support.memory_cloud import MemoryCloud
from tests.support.scene import NO_REGISTRY, NOW, cluster, policy

pytestmark = pytest.mark.looptime

FLEET = A, B, C, D = [cluster(name) for name in "abcd"]
BLANK = History(Memory(), 1, Mode.ENFORCE)


def after_work_on(*clusters):
    return History(Memory(states={key_of(c): ClusterState(last_busy=NOW) for c in clusters}), 1, Mode.ENFORCE)


@pytest.fixture(autouse=True)
def planners(monkeypatch):
    """Where each plan was made. Over three clusters are a large fleet."""
    places = []

    def noting(*arguments):
        places.append("loop" if threading.current_thread() is threading.main_thread() else "thread")
        return make_plan(*arguments)

    monkeypatch.setattr(run, "make_plan", noting)
    monkeypatch.setattr(large_fleets, "LARGE", 3)
    return places


async def plan_by(histories, fleet=FLEET):
    """The last of the histories stays the latest."""

    class Host(SingleSweep):
        async def recall(self):
            return histories.pop(0) if len(histories) > 1 else histories[0]

    host = Host("test", Mode.DRY_RUN, lambda plan: asyncio.sleep(0, ()))
    return await host.run(MemoryCloud(fleet).cloud, policy(**NO_REGISTRY, idleTTL="1h"))


@pytest.mark.parametrize(("fleet", "place"), [(FLEET[:3], "loop"), (FLEET, "thread")])
async def test_only_a_large_fleet_is_planned_in_a_thread(planners, fleet, place):
    plan = await plan_by([BLANK], fleet)
    assert ([decision.cluster for decision in plan.condemned], planners) == (fleet, [place])


@pytest.mark.parametrize("latest", [after_work_on(A), History(Memory(), 1, Mode.ENFORCE, gone={A.identity})])
async def test_a_plan_is_made_again_if_the_history_changed_meanwhile(planners, latest):
    plan = await plan_by([BLANK, latest])
    assert ([decision.cluster for decision in plan.condemned], planners) == ([B, C, D], ["thread"] * 2)


async def test_a_history_that_keeps_changing_does_not_put_the_plan_off_for_ever(planners):
    plan = await plan_by([after_work_on(*FLEET[:count]) for count in range(5)])
    assert ([decision.cluster for decision in plan.condemned], planners) == ([D], [*["thread"] * 3, "loop"])


async def test_a_small_fleet_is_planned_once_by_the_history_as_first_read(planners):
    plan = await plan_by([BLANK, after_work_on(A)], FLEET[:3])
    assert ([decision.cluster for decision in plan.condemned], planners) == ([A, B, C], ["loop"])


@pytest.mark.parametrize(("fleet", "large"), [(FLEET[:3], False), (FLEET, True)])
async def test_only_a_large_fleet_leaves_the_loop_to_others_and_not_for_long(fleet, large):
    facts, clock = Facts(NOW, fleet), asyncio.get_running_loop().time
    began = clock()
    await large_fleets.give_way(facts)
    assert (clock() > began) == large and clock() - began < 0.5
    assert (await large_fleets.compute(facts, threading.get_ident) != threading.get_ident()) == large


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
