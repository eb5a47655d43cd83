"""An operator that cannot do its job, or whose protections do nothing, says so."""

from asyncio import sleep

import pytest

from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.activity import Silent
from tests.support.operator_checks import condition, conditions_of
from tests.support.operator_rig import PAUSE
from tests.support.scene import cluster
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime


def events(rig, reason):
    return [event for _, event in rig.kube.events if event.reason == reason]


async def test_clusters_kept_for_want_of_an_answer_are_counted_and_priced(rig):
    for run in "ab":
        rig.world.put(cluster(run))
        rig.world.ray[f"sf-ray-{run}"] = Silent("the dashboard answered 403")
    rig.world.put(cluster("young", age="1m"))
    rig.apply(registry=None, selector={"matchAll": True}, idleTTL="30m")
    await sleep(1)
    summary = rig.status["summary"]
    assert (summary["unjudged"], summary["plan"]) == (2, Naming("3", "2 unjudged"))
    assert rig.metric("unjudged_clusters") == 2
    assert rig.metric("unjudged_dollars_per_hour") == pytest.approx(0.52, abs=0.02)
    assert rig.metric("condition_failing", condition="IdleProbe", reason="RayUnreachable") == 1
    rig.world.ray.clear()
    await sleep(60)
    assert (rig.metric("unjudged_clusters"), rig.metric("unjudged_dollars_per_hour")) == (0, 0)
    assert rig.metric("condition_failing", condition="IdleProbe", reason="RayUnreachable") is None


async def test_stalled_policy_has_a_failing_condition(rig):
    rig.apply(minAge="soon")
    await sleep(1)
    assert rig.metric("condition_failing", condition="Ready", reason="InvalidSpec") == 1


async def test_one_line_still_names_the_unread_region_after_a_delete(rig):
    def hook(call):
        if call.subject == "us-east4":
            raise CloudError("PERMISSION_DENIED")

    rig.world.before_call = hook
    rig.orphan()
    rig.apply(regions=["us-central1", "us-east4"])
    await sleep(10)
    assert rig.world.deletes == ["sf-ray-done"]
    assert rig.status["summary"]["plan"] == Naming("us-east4", without=["sf-ray-done"])


async def test_hold_that_covers_nothing_is_named_and_warned_of_once(rig):
    rig.orphan()
    rig.apply(dryRun=True, holds=[{"name": "sf-ray-done"}])
    await sleep(1)
    assert "unmatchedHolds" not in rig.status
    rig.edit(holds=[{"name": "sf-ray-done"}, {"name": "sf-ray-dnoe"}])
    await sleep(300)
    await rig.restart()
    await sleep(300)
    (event,) = events(rig, "UnmatchedHold")
    assert rig.status["unmatchedHolds"] == ["sf-ray-dnoe"]
    assert event.warning and "sf-ray-dnoe" in event.message and "sf-ray-done" not in event.message


async def test_each_distinct_cause_of_a_failed_delete_is_given_once(rig):
    causes = {f"sf-ray-a{n:02}": "PERMISSION_DENIED on {}" for n in range(15)}
    causes |= {f"sf-ray-{word}": f"{word.upper()} on {{}}" for word in ("busy", "quota", "locked", "billing")}

    def hook(call):
        if call.method == "delete":
            raise CloudError(causes[call.subject].format(call.subject))

    for name in causes:
        rig.orphan(name.removeprefix("sf-ray-"))
    rig.world.before_call = hook
    rig.apply()
    await sleep(130)
    message = conditions_of(rig.policy)["DeletesVerified"]["message"]
    words = ("PERMISSION_DENIED", "BUSY", "QUOTA", "LOCKED", "BILLING")
    assert [message.count(word) for word in words] == [1] * 5
    assert message == Naming("sf-ray-quota", "acme-ml", "us-central1")


async def test_pause_shows_its_reason_as_text_and_emits_an_event_each_way(rig):
    rig.apply(interval="1h")
    await sleep(1)
    rig.kube.config_maps.add(PAUSE)
    rig.kube.config_map_data = {"reason": "incident 7\n\x1b[2Jask Ana" + "!" * 9000}
    await sleep(300)
    (event,) = events(rig, "Paused")
    assert event.warning and event.message == conditions_of(rig.policy)["Paused"]["message"]
    assert event.message == Naming(PAUSE, "incident 7 [2Jask Ana") and len(event.message) < 400
    rig.kube.config_map_data = {"reason": "incident 8"}
    await sleep(11)
    assert "incident 8" in conditions_of(rig.policy)["Paused"]["message"]
    rig.kube.config_maps.clear()
    await sleep(11)
    assert (rig.events, condition(rig.policy, "Paused")) == (["Paused", "Paused", "Resumed"], None)


async def test_pause_that_cannot_be_read_says_so(rig):
    rig.kube.fail("get_config_map", code=403)
    rig.apply()
    await sleep(1)
    assert (condition(rig.policy, "Paused"), rig.events) == ("True PauseUnreadable", ["PauseUnreadable"])
