"""A fleet so large that a sweep plans in a thread and pauses, to let health checks and other policies run."""

from asyncio import sleep

import pytest

from ray_reaper.core.cluster import Pool
from ray_reaper.sweep import large_fleets

pytestmark = pytest.mark.looptime


@pytest.fixture(autouse=True)
def every_fleet_is_large(monkeypatch):
    monkeypatch.setattr(large_fleets, "LARGE", 1)


async def test_two_policies_that_plan_together_delete_each_cluster_once(rig):
    rig.orphan("a"), rig.orphan("b"), rig.orphan("c")
    rig.apply(), rig.apply("other")
    await sleep(30)
    assert sorted(rig.world.deletes) == ["sf-ray-a", "sf-ray-b", "sf-ray-c"]


async def test_what_a_thread_planned_is_listed_dearest_first_and_reaches_the_trial(rig):
    for run, machines in (("a", 1), ("b", 3), ("c", 2)):
        rig.orphan(run, pools=(Pool("n1-standard-4", machines),))
    rig.apply(dryRun=True)
    await sleep(30)
    assert [entry["name"] for entry in rig.status["plan"]] == ["sf-ray-b", "sf-ray-c", "sf-ray-a"]
    assert rig.status["trial"]["wouldHaveReaped"] == 3


@pytest.mark.parametrize(("deleted", "overlaps"), [(False, True), (True, False)])
async def test_a_policy_deleted_while_its_sweep_pauses_overlaps_no_later_one(
    rig, monkeypatch, deleted, overlaps
):
    monkeypatch.setattr(large_fleets, "_PAUSE", 10)
    rig.orphan("a"), rig.orphan("b")
    rig.apply("first", dryRun=True)
    await sleep(5)
    assert rig.kube.get("first")["status"]["summary"]["reapable"] == 2
    if deleted:
        rig.kube.delete("first")
    await sleep(10)
    rig.apply(dryRun=True)
    await sleep(30)
    assert (rig.status["summary"]["reapable"], "OverlappingPolicies" in rig.events) == (2, overlaps)
