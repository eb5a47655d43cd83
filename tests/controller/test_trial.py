"""The trial in the operator: its status, metrics, events, notices and history."""

from asyncio import sleep

import pytest

from ray_reaper.core.cluster import Pool
from ray_reaper.core.evidence.activity import Busy, Silent
from tests.controller.test_notices import notifying
from tests.support.history import stored_lines
from tests.support.operator_checks import reasons

pytestmark = pytest.mark.looptime

BUSY = Busy(("job train is RUNNING",))
DOLLAR_A_MINUTE = {"n1-standard-4": 60, "pd-ssd": 0}


def figures(rig):
    return tuple(rig.status["trial"][key] for key in ("wouldHaveReaped", "usedAgain", "unobserved"))


async def test_near_miss_is_counted_warned_of_and_told_once(rig):
    rig.orphan("back"), rig.orphan("dead"), rig.orphan("mute")
    rig.world.ray["sf-ray-mute"] = Silent("524")
    notifying(rig, dryRun=True, prices=DOLLAR_A_MINUTE)
    await sleep(130)
    assert (figures(rig), rig.metric("trial_used_again")) == ((3, 0, 1), 0)
    rig.world.ray["sf-ray-back"] = BUSY
    await sleep(60)
    assert [each["name"] for each in rig.posts[-1]["usedAgain"]] == ["sf-ray-back"]
    await rig.restart()
    await sleep(125)
    assert (figures(rig), len(rig.posts), rig.world.deletes) == ((3, 1, 1), 2, [])
    (event,) = (event for _, event in rig.kube.events if event.reason == "UsedAgain")
    assert event.warning and "sf-ray-back (acme-ml, us-central1)" in event.message
    names = "would_have_reaped", "used_again", "unobserved", "avoidable_dollars"
    minutes = (310 + 190) / 60  # the silent one would have gone two sweeps later, once it was confirmed
    assert [rig.metric(f"trial_{name}") for name in names] == pytest.approx([3, 1, 1, minutes], abs=0.1)


async def test_trial_stays_as_it_was_once_dry_run_is_off(rig):
    rig.orphan()
    rig.apply(dryRun=True)
    await sleep(130)
    trial = rig.status["trial"]
    rig.edit(dryRun=False)
    await sleep(130)
    await rig.restart()
    await sleep(130)
    assert (rig.status["trial"], rig.world.deletes) == (trial, ["sf-ray-done"])
    assert (figures(rig), rig.metric("trial_would_have_reaped")) == ((1, 0, 0), 1)


async def test_dashboard_that_hangs_hides_no_use_of_another_cluster(rig):
    rig.orphan("hung"), rig.orphan("back")
    rig.apply(dryRun=True)
    await sleep(59)
    rig.world.before_call = lambda call: sleep(1000) if call.subject == "sf-ray-hung" else None
    rig.world.ray["sf-ray-back"] = BUSY
    await sleep(2)
    rig.world.ray.clear()
    await sleep(40)
    assert figures(rig) == (2, 1, 0)


async def test_history_has_each_event_and_its_backlog_is_a_metric(rig, history):
    leaving, _ = rig.orphan("leaving"), rig.orphan("back")
    rig.apply(dryRun=True)
    await sleep(0.5)
    assert rig.metric("history_pending_lines", None) == 2
    rig.world.remove(leaving)
    rig.world.ray["sf-ray-back"] = BUSY
    await sleep(70)
    lines = sorted((line["name"], line["event"]) for line in stored_lines(history))
    assert lines == [
        ("sf-ray-back", "usedAgain"),
        ("sf-ray-back", "wouldReap"),
        ("sf-ray-leaving", "gone"),
        ("sf-ray-leaving", "wouldReap"),
    ]
    assert rig.metric("history_pending_lines", None) == 0
    assert len(history.list_prefix("state/trials/", 10, 10)) == 1


async def test_trial_counts_every_cluster_of_a_large_fleet(rig):
    for n in range(1000):
        rig.headerless(f"{'long-' * 10}{n}")
    rig.apply(dryRun=True, confirmations=1, limits={"maxNoHeader": 2000, "maxDeletes": 2000})
    await sleep(5)
    assert figures(rig) == (1000, 0, 0)


async def test_trial_counts_the_use_of_a_cluster_that_is_over_budget(rig):
    for n in range(50):
        rig.orphan(f"dear-{n}", pools=(Pool("n1-standard-4", 2),))
    cheapest = rig.orphan("cheap")
    rig.apply(dryRun=True)
    await sleep(5)
    assert reasons(rig.policy)[cheapest.name] == "OverBudget"
    rig.world.ray[cheapest.name] = BUSY
    await sleep(60)
    assert figures(rig) == (51, 1, 0)
