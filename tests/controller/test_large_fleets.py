"""A fleet so large that a sweep plans in a thread, to let health checks and other policies run."""

from asyncio import sleep

import pytest

from ray_reaper.core.cluster import Pool
from ray_reaper.sweep import large_fleets
from tests.controller.test_notices import names, notifying

pytestmark = pytest.mark.looptime


@pytest.fixture(autouse=True)
def every_fleet_is_large(monkeypatch):
    monkeypatch.setattr(large_fleets, "LARGE", 0)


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
async def test_policy_deleted_while_its_delete_goes_on_overlaps_no_later_one(rig, deleted, overlaps):
    rig.orphan("a"), rig.headerless("b")
    rig.world.delete_takes = 10
    rig.apply("first")
    await sleep(5)
    if deleted:
        rig.kube.delete("first")
    await sleep(20)
    rig.apply(dryRun=True)
    await sleep(10)
    assert (rig.status["summary"]["clusters"], "OverlappingPolicies" in rig.events) == (1, overlaps)


async def test_notice_worded_in_a_thread_names_each_cluster_once(rig):
    rig.headerless("a"), rig.headerless("b")
    notifying(rig, warnBefore="1h")
    await sleep(200)
    assert [names(post) for post in rig.posts] == [{"planned": ["sf-ray-a", "sf-ray-b"]}]
