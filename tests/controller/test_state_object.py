"""A RayReapState that is lost, damaged, unwritable or another policy's, and a store that is no longer set."""

from asyncio import sleep

import pytest

from ray_reaper.backends.kube.api import KubeError
from ray_reaper.core.evidence.activity import Idle
from tests.controller.test_notices import notifying
from tests.controller.test_signs_of_life import (
    IDLE_FOR_AN_HOUR,
    SERVING,
    assert_goes_after_a_fresh_hour,
    old,
)
from tests.support.fake_kube import HOME
from tests.support.memory_cloud import STORE
from tests.support.operator_checks import condition, conditions_of, reaped_total, reasons
from tests.support.operator_rig import POLICY
from tests.support.scene import ago
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime

KEY = f"{HOME}/{POLICY}"
DAMAGE = {
    "deleted": lambda states: states.pop(KEY),
    "cut short": lambda states: states[KEY].update(data=states[KEY]["data"][:40]),
    "of a later release": lambda states: states[KEY].update(version=2),
}


async def test_state_that_is_deleted_under_a_running_operator_is_made_again_whole(rig):
    lost = rig.headerless()
    rig.apply()
    await sleep(5)
    del rig.kube.states[KEY]
    await sleep(60)
    assert rig.state.records[lost.identity].planned.confirmations == 2


@pytest.mark.parametrize("damage", DAMAGE)
async def test_state_that_is_lost_starts_idle_time_again_and_keeps_the_totals(rig, caplog, damage):
    old(rig, "gone")
    subject = old(rig, ray=SERVING)
    rig.apply(**IDLE_FOR_AN_HOUR)
    await sleep(150)
    await rig.kill()
    DAMAGE[damage](rig.kube.states)
    rig.world.calls.clear()
    rig.world.ray[subject.name] = Idle(ago("8d"))
    rig.start()
    await assert_goes_after_a_fresh_hour(rig, subject)
    assert (reaped_total(rig.policy), caplog.text.count("RayReapState cannot be used")) == (2, 1)


async def test_state_that_cannot_be_written_is_said_and_starts_no_delete_and_no_notice(rig):
    orphan = rig.orphan()
    rig.kube.fail("put_state", code=403)
    notifying(rig, interval="1d")
    await sleep(100)
    assert condition(rig.policy, "Remembered") == condition(rig.policy, "Ready") == "False StateUnwritable"
    assert (rig.world.deletes, rig.posts, rig.metric("sweeps_total", result="failure")) == ([], [], 1)
    rig.kube.heal()
    await sleep(15)
    assert (rig.world.deletes, condition(rig.policy, "Remembered")) == ([orphan.name], None)


async def recreate_before_the_garbage_is_collected(rig, **fields):
    await rig.kill()
    left = rig.kube.states[KEY]
    rig.kube.delete(POLICY)
    rig.kube.states[KEY] = left
    rig.apply(**fields)


async def test_state_left_by_an_earlier_policy_gives_what_it_saw_and_nothing_that_it_decided(rig):
    old(rig, "gone")
    subject = old(rig, ray=SERVING)
    rig.apply(**IDLE_FOR_AN_HOUR, holds=[{"name": subject.name}])
    await sleep(150)
    assert reaped_total(rig.policy) == 1
    await recreate_before_the_garbage_is_collected(rig, **IDLE_FOR_AN_HOUR)
    rig.world.calls.clear()
    rig.world.ray[subject.name] = Idle(ago("8d"))
    rig.start()
    await assert_goes_after_a_fresh_hour(rig, subject)
    assert reaped_total(rig.policy) == 1
    assert rig.kube.states[KEY]["metadata"]["ownerReferences"] == [{"uid": rig.policy["metadata"]["uid"]}]


async def test_state_left_by_an_earlier_policy_still_says_that_there_was_a_store(rig):
    await rig.use_store()
    rig.apply()
    await sleep(5)
    await recreate_before_the_garbage_is_collected(rig)
    orphan = rig.orphan()
    await rig.restart_afresh(with_store=False)
    await sleep(5)
    assert reasons(rig.policy) == {orphan.name: "StoreUnavailable"}


async def test_policy_restored_from_a_backup_with_a_new_uid_keeps_its_whole_state(rig):
    rig.headerless()
    rig.apply()
    await sleep(65)
    status = rig.status
    await recreate_before_the_garbage_is_collected(rig)
    rig.kube.overwrite_status(POLICY, status)
    rig.start()
    await sleep(5)
    assert "2 of 3" in rig.status["plan"][0]["message"]


async def test_operator_that_has_lost_its_store_keeps_every_cluster_until_it_is_back(rig):
    await rig.use_store()
    rig.apply("first", suspend=True)
    await sleep(5)
    await rig.kill()
    orphan = rig.orphan()
    rig.apply()
    for _ in range(2):
        await rig.restart_afresh(with_store=False)
        await sleep(100)
        assert (reasons(rig.policy), rig.world.deletes) == ({orphan.name: "StoreUnavailable"}, [])
    assert condition(rig.policy, "Ready") == "False StoreUnavailable"
    assert conditions_of(rig.policy)["StoreReadable"]["message"] == Naming(STORE, "first", "none")
    assert rig.kube.get("first")["status"]["store"] == STORE
    await rig.restart_afresh()
    await sleep(5)
    assert rig.world.deletes == [orphan.name]


async def test_store_that_was_set_to_none_is_forgotten_for_good(rig):
    await rig.use_store()
    rig.apply()
    await sleep(5)
    for store_is_off in (True, False):
        orphan = rig.orphan(f"run-{store_is_off:d}")
        await rig.restart_afresh(with_store=False, store_is_off=store_is_off)
        await sleep(5)
        assert (rig.world.deletes[-1:], rig.status.get("store")) == ([orphan.name], None)


async def test_lost_store_is_noticed_in_a_status_that_0_2_0_wrote(rig):
    await rig.use_store()
    rig.apply()
    await sleep(5)
    await rig.kill()
    status = {key: value for key, value in rig.status.items() if key != "store"}
    rig.kube.overwrite_status(POLICY, status | {"memory": {"version": 1}})
    del rig.kube.states[KEY]
    orphan = rig.orphan()
    for _ in range(2):
        await rig.restart_afresh(with_store=False)
        await sleep(5)
        assert (reasons(rig.policy), "memory" in rig.status) == ({orphan.name: "StoreUnavailable"}, False)


async def test_lost_store_that_is_noticed_after_the_plan_stops_the_delete(rig):
    def deny(call):
        if call.subject == "team-b":
            raise KubeError("403", 403)

    tenants = [HOME, "team-b=project-b"]
    await rig.use_store()
    await rig.restart(namespaces=tenants)
    rig.apply("theirs", "team-b", project="project-b")
    await sleep(5)
    rig.kube.before_call = deny
    await rig.restart_afresh(with_store=False, namespaces=tenants)
    rig.orphan()
    rig.before_second_look(rig.kube.heal)
    rig.apply()
    await sleep(100)
    assert rig.world.times("get") and rig.world.deletes == []


async def test_suspended_policy_whose_state_cannot_be_written_is_not_ready(rig):
    rig.kube.fail("put_state", code=403)
    rig.apply(suspend=True)
    await sleep(5)
    assert condition(rig.policy, "Ready") == "False StateUnwritable"
    rig.kube.heal()
    await sleep(15)
    assert condition(rig.policy, "Ready") == "True Suspended"
