"""What stops a delete between the plan and the call. The watch is silent in all of these."""

from asyncio import sleep

import pytest

from ray_reaper.backends.kube.api import KubeError
from ray_reaper.controller.manager import RESYNC_EVERY
from tests.support.operator_checks import condition, reaped_total, reasons
from tests.support.operator_rig import PAUSE, POLICY
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime

HOLD = [{"name": "sf-ray-done"}]


def recreate(rig):
    rig.kube.delete(POLICY)
    rig.apply(dryRun=True)


LAST_MOMENT_CHANGES = {
    "dry run turned on": lambda rig: rig.edit(dryRun=True),
    "suspended": lambda rig: rig.edit(suspend=True),
    "made invalid": lambda rig: rig.edit(minAge=30),
    "hold added": lambda rig: rig.edit(holds=HOLD),
    "hold in a new, suspended policy": lambda rig: rig.apply("other", suspend=True, holds=HOLD),
    "hold beside a typing error": lambda rig: rig.apply("other", holds=HOLD, minage="1h"),
    "policy deleted": lambda rig: rig.kube.delete(POLICY),
    "policy re-created, at the same generation": recreate,
    "paused": lambda rig: rig.kube.config_maps.add(PAUSE),
    "pause unreadable": lambda rig: rig.kube.fail("get_config_map", code=403),
    "policies unreadable": lambda rig: rig.kube.fail("list_policies"),
    "lease not safely held": lambda rig: setattr(rig, "leading", False),
}


@pytest.mark.parametrize("change", LAST_MOMENT_CHANGES)
async def test_change_after_the_plan_stops_the_delete(rig, change):
    def act():
        rig.kube.watchers.clear()
        LAST_MOMENT_CHANGES[change](rig)

    rig.orphan()
    rig.before_second_look(act)
    rig.apply()
    await sleep(200)
    assert rig.world.times("get")
    assert rig.world.deletes == []


async def test_lease_lost_during_the_last_read_stops_the_delete(rig):
    def lose_it(call):
        rig.leading &= call.method != "list_policies"

    rig.orphan()
    rig.before_second_look(lambda: setattr(rig.kube, "before_call", lose_it))
    rig.apply()
    await sleep(5)
    assert (rig.leading, rig.world.deletes) == (False, [])


async def test_spared_cluster_says_why(rig):
    rig.orphan()
    rig.before_second_look(lambda: rig.kube.config_maps.add(PAUSE))
    rig.apply()
    await sleep(2)
    (entry,) = rig.status["recentDeletes"]
    assert entry["outcome"] == "Spared"
    assert PAUSE in entry["message"]


async def test_deletes_that_start_together_share_one_read(rig):
    for number in range(10):
        rig.orphan(f"run-{number}")
    rig.before_second_look(rig.kube.calls.clear)
    rig.apply()
    await sleep(2)
    assert len(rig.world.deletes) == 10
    assert [call.method for call in rig.kube.calls].count("list_policies") == 1


async def test_pause_shows_in_the_status_and_lifting_it_resumes_deletes(rig):
    rig.apply(interval="1d")
    await sleep(1)
    orphan = rig.orphan()
    rig.kube.config_maps.add(PAUSE)
    await sleep(RESYNC_EVERY + 1)
    assert (rig.status["mode"], rig.metric("paused", None)) == ("Paused", 1)
    assert rig.status["summary"]["plan"] == Naming("would", orphan.name)
    assert rig.world.deletes == []

    rig.kube.config_maps.clear()
    await sleep(RESYNC_EVERY + 2)
    assert (rig.status["mode"], reaped_total(rig.policy)) == ("Enforce", 1)


async def test_pause_between_two_resyncs_does_not_leave_the_policy_paused(rig):
    await sleep(1)
    rig.orphan()
    rig.kube.config_maps.add(PAUSE)
    rig.apply(interval="1d")
    await sleep(1)
    rig.kube.config_maps.clear()
    await sleep(RESYNC_EVERY + 2)
    assert (rig.status["mode"], reaped_total(rig.policy)) == ("Enforce", 1)


async def test_no_delete_starts_until_its_plan_is_written(rig):
    orphan = rig.orphan()
    rig.kube.fail("put_status", code=500)
    rig.apply(interval="1d")
    await sleep(100)
    assert rig.world.times("get") == []
    assert rig.metric("sweeps_total", result="failure") == 1

    rig.kube.heal()
    await sleep(15)
    assert rig.world.deletes == [orphan.name]


async def test_queued_delete_is_called_off_once_a_later_sweep_trips_the_breaker(rig):
    for number in range(31):  # one more than a minute's rate limit
        rig.headerless(f"run-{number:02}")
    rig.apply(interval="20s", confirmations=1, limits={"maxNoHeader": 31})
    await sleep(10)
    assert len(rig.world.deletes) == 30
    for number in range(40):
        rig.headerless(f"new-{number:02}")
    await sleep(100)
    assert condition(rig.policy, "Ready") == "False TooManyUnknown"
    assert len(rig.world.deletes) == 30


@pytest.mark.parametrize("write_takes", [0, 3])
async def test_cluster_of_two_policies_gets_one_delete_and_a_warning(rig, write_takes):
    rig.kube.before_call = lambda call: sleep(write_takes if call.method == "put_status" else 0)
    rig.world.delete_takes = None  # it stays RUNNING, so only the claim keeps a second delete away
    orphan = rig.orphan()
    rig.apply()
    rig.apply("twin")
    await sleep(200)
    assert rig.world.deletes == [orphan.name]
    assert 1 <= rig.events.count("OverlappingPolicies") <= 2


async def test_last_valid_holds_outlast_an_invalid_spec_and_a_restart(rig):
    rig.apply("keeper", suspend=True, holds=[{"name": "sf-ray-do*", "until": "2027-01-15"}])
    await sleep(1)
    await rig.kill()
    rig.apply("keeper", suspend=True, hodls=[])
    orphan = rig.orphan()
    rig.apply()
    for _ in range(2):
        await rig.restart()
        await sleep(100)
        assert reasons(rig.policy) == {orphan.name: "Protected"}

    rig.kube.delete("keeper")
    await sleep(61)
    assert rig.world.deletes == [orphan.name]


@pytest.mark.parametrize("fields", [{}, {"minAge": 30}])
async def test_tenant_cannot_hold_clusters_of_a_project_that_is_not_theirs(rig, fields):
    await rig.restart(namespaces=["ray-reaper", "team-b=project-b"])
    rig.apply("intruder", "team-b", holds=[{"name": "*"}], **fields)
    orphan = rig.orphan()
    rig.apply()
    await sleep(5)
    assert condition(rig.kube.get("intruder", "team-b"), "Stalled")
    assert rig.world.deletes == [orphan.name]


async def test_namespace_that_cannot_be_read_stops_deletes_but_no_plan(rig):
    def deny(call):
        if call.subject == "team-b":
            raise KubeError("403 forbidden in team-b", 403)

    rig.kube.before_call = deny
    await rig.restart(namespaces=["ray-reaper", "team-b"])
    rig.orphan()
    rig.apply()
    await sleep(5)
    assert rig.status["plan"][0]["message"] == Naming("holds", "403 forbidden in team-b")
    assert rig.world.deletes == []
