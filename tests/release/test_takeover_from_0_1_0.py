"""An upgrade: today's operator carries on from where 0.1.0's was killed.

0.1.0/policies.json holds policies and their status as it wrote them, in the scenes of 0.1.0/record.py.
"""

import json
from asyncio import sleep
from copy import deepcopy
from pathlib import Path

import pytest

from tests.support.operator_checks import condition, reaped_total, reasons
from tests.support.operator_rig import Rig

SCENES = json.loads((Path(__file__).parent / "0.1.0/policies.json").read_text())


@pytest.fixture
async def take_over():
    """Call it for a rig that holds a scene's policies, at the time of the kill, and is not yet started."""
    rig = None

    async def load(scene):
        nonlocal rig
        rig = Rig()
        rig.kube.policies.update(deepcopy(SCENES[scene]["policies"]))
        await sleep(SCENES[scene]["elapsed"])
        return rig

    yield load
    await rig.kill()
    assert rig.kube.written and rig.kube.violations == []


@pytest.mark.looptime
async def test_confirmations_are_neither_lost_nor_hurried(take_over):
    rig = await take_over("confirming")
    lost = rig.headerless()
    rig.start()
    await sleep(5)
    assert (reasons(rig.policy), rig.world.deletes) == ({lost.name: "Confirming"}, [])
    await sleep(65)
    assert rig.world.deletes == [lost.name]


@pytest.mark.looptime
async def test_idle_time_runs_from_the_busy_mark_and_not_from_the_clusters_start(take_over):
    rig = await take_over("busy")
    now_idle = rig.headerless(age="2h")
    rig.start()
    await sleep(29 * 60)
    assert rig.world.deletes == []
    await sleep(4 * 60)
    assert rig.world.deletes == [now_idle.name]


@pytest.mark.looptime
async def test_tripped_breaker_holds_although_the_count_is_back_under_its_limit(take_over):
    rig = await take_over("breaker")
    lost = [rig.headerless(f"run-{number}") for number in range(5)]
    rig.start()
    await sleep(600)
    assert reasons(rig.policy) == {each.name: "TooManyUnknown" for each in lost}
    assert (rig.world.deletes, rig.events) == ([], [])


@pytest.mark.looptime
@pytest.mark.parametrize("goes_after", [0, 85])
async def test_accepted_delete_is_verified_and_counted_once(take_over, goes_after):
    rig = await take_over("accepted")
    stopping = rig.orphan(state="STOPPING")
    rig.start()
    await sleep(goes_after)
    assert reaped_total(rig.policy) == 0
    rig.world.remove(stopping)
    await sleep(120)
    await rig.restart()
    await sleep(120)
    assert (rig.world.deletes, reaped_total(rig.policy)) == ([], 1)
    (entry,) = rig.status["recentDeletes"]
    assert (entry["name"], entry["reason"], entry["outcome"]) == (stopping.name, "RunFinished", "Reaped")


@pytest.mark.looptime
async def test_accepted_delete_that_never_completes_is_reported(take_over):
    rig = await take_over("accepted")
    rig.orphan(state="STOPPING")
    rig.start()
    await sleep(400)
    assert (condition(rig.policy, "DeletesVerified"), reaped_total(rig.policy)) == ("False StillBilling", 0)


@pytest.mark.looptime
async def test_holds_stored_under_an_invalid_spec_bind_until_their_policy_goes(take_over):
    rig = await take_over("holds")
    orphan = rig.orphan()
    for _ in range(2):
        await rig.restart()
        await sleep(100)
        assert (reasons(rig.policy), rig.world.deletes) == ({orphan.name: "Protected"}, [])
    rig.kube.delete("keeper")
    await sleep(61)
    assert rig.world.deletes == [orphan.name]
