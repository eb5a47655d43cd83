"""What the status, the events, the metrics and the log say of each sweep and delete."""

from asyncio import sleep

import pytest

from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.failure import Failure
from tests.support.operator_checks import condition, conditions_of, reaped_total, reasons
from tests.support.operator_rig import POLICY
from tests.support.scene import cluster, header
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime


def refuse(rig, *subjects, method=None):
    def hook(call):
        if call.subject in subjects or call.method == method:
            raise CloudError("PERMISSION_DENIED: no", "grant the role")

    rig.world.before_call = hook


def mixed_fleet(rig):
    rig.world.put(cluster("live"))
    rig.world.rows.append(header("RUNNING", "live"))
    rig.world.put(cluster(name="notebook", labels={}))
    return rig.orphan()


async def test_dry_run_plans_and_deletes_nothing(rig):
    mixed_fleet(rig)
    rig.apply(dryRun=True, quota={"us-central1": {"cpus": 20}})
    await sleep(600)
    assert rig.world.deletes == []
    assert rig.status["mode"] == "DryRun"
    assert rig.status["summary"] == {
        "clusters": 2,
        "reapable": 1,
        "kept": 1,
        "unmanaged": 1,
        "unjudged": 0,
        "stillBilling": 0,
        "projects": 1,
        "locations": 1,
        "skipped": 0,
        "reapedTotal": 0,
        "wastedPerHour": "0.26",
        "unused": 2,
        "unusedPerHour": "0.51",
        "plan": Naming("would", "sf-ray-done", "1"),
    }
    assert rig.status["quota"] == [
        {"region": "us-central1", "resource": "cpus", "limit": 20, "held": 12, "free": 8, "reclaimable": 4}
    ]


async def test_sweeps_that_change_nothing_move_no_condition_and_emit_nothing(rig):
    mixed_fleet(rig)
    rig.apply(dryRun=True)
    await sleep(1)
    conditions = rig.status["conditions"]
    await sleep(300)
    await rig.restart()
    await sleep(300)
    assert len(rig.world.times("list")) >= 10
    assert rig.status["conditions"] == conditions
    assert rig.events == ["Planned"]


async def test_plan_is_written_before_the_delete_and_counted_only_after_proof(rig):
    mixed_fleet(rig)
    rig.world.delete_takes = 90
    seen = []
    rig.before_second_look(lambda: seen.append(rig.status["summary"]["plan"]))
    rig.apply()
    await sleep(85)
    assert seen == [Naming("sf-ray-done", without=["would"])]
    assert (reaped_total(rig.policy), reasons(rig.policy)["sf-ray-done"]) == (0, "Stopping")
    await sleep(20)
    summary = rig.status["summary"]
    assert (summary["reapedTotal"], summary["wastedPerHour"]) == (1, "0.00")
    assert summary["plan"] == Naming("1", without=["sf-ray-done"])
    assert [entry["outcome"] for entry in rig.status["recentDeletes"]] == ["Reaped"]
    assert (rig.world.deletes, rig.events) == (["sf-ray-done"], ["Planned", "Reaped"])


async def test_cluster_that_went_during_a_slow_sweep_is_not_planned_again(rig):
    orphan = rig.orphan()
    rig.world.delete_takes = None
    rig.apply()
    await sleep(59)
    rig.world.before_call = lambda call: sleep(18 if call.method == "query" else 0)
    await sleep(2)
    assert rig.world.times("query")[-1] > 59, "no slow sweep is under way"
    rig.world.remove(orphan)
    await sleep(50)
    assert [entry["outcome"] for entry in rig.status["recentDeletes"]] == ["Reaped"]
    assert rig.events == ["Planned", "Reaped"]


async def test_refused_delete_is_retried_and_stays_in_view_without_flapping(rig):
    orphan = rig.orphan()
    refuse(rig, method="delete")
    rig.apply()
    await sleep(1)
    rig.kube.written.clear()
    await sleep(130)
    await rig.restart()
    await sleep(1)
    refuse(rig, "us-central1")
    await sleep(60)
    refuse(rig, "registry")
    await sleep(60)

    assert len(rig.world.deletes) == 4
    assert {condition(each, "DeletesVerified") for each in rig.kube.written} == {"False StillBilling"}
    assert "PERMISSION_DENIED" in conditions_of(rig.policy)["DeletesVerified"]["message"]
    assert (rig.events.count("StillBilling"), len(rig.status["recentDeletes"])) == (1, 1)

    refuse(rig)
    await sleep(60)
    assert (condition(rig.policy, "DeletesVerified"), reaped_total(rig.policy)) == ("True Verified", 1)
    assert orphan.name not in reasons(rig.policy)


async def test_delete_that_never_completes_is_not_counted_and_fails_no_rollout(rig):
    rig.orphan()
    rig.world.delete_takes = None
    rig.apply(deleteTimeout="30s")
    await sleep(45)
    assert rig.status["summary"]["plan"] == Naming("billing", "sf-ray-done")
    assert (condition(rig.policy, "Ready"), reaped_total(rig.policy)) == ("True Swept", 0)
    assert (rig.metric("still_billing"), rig.metric("delete_failures_total")) == (1, 1)

    rig.edit(holds=[{"name": "sf-ray-done"}])
    await sleep(1)
    assert condition(rig.policy, "DeletesVerified") == "True Verified"


async def test_cluster_that_someone_else_left_stopping_is_named_after_the_timeout(rig):
    rig.orphan(state="STOPPING")
    rig.apply(deleteTimeout="90s")
    await sleep(70)
    assert condition(rig.policy, "DeletesVerified") == "True Verified"
    await sleep(200)
    assert "sf-ray-done (acme-ml, us-central1)" in conditions_of(rig.policy)["DeletesVerified"]["message"]
    assert (rig.world.deletes, rig.events) == ([], ["StillBilling"])


async def test_denied_region_is_named_and_the_others_are_cleaned(rig):
    rig.orphan("east", region="us-east4")
    central = rig.orphan()
    refuse(rig, "us-east4")
    rig.apply(regions=["us-central1", "us-east4"])
    await sleep(130)
    assert rig.world.deletes == [central.name]
    assert condition(rig.policy, "Ready") == "False RegionUnreadable"
    message = conditions_of(rig.policy)["RegionsReadable"]["message"]
    assert message == Naming(
        "acme-ml", "us-east4", "PERMISSION_DENIED", "grant the role", without=["central"]
    )
    assert rig.events.count("RegionUnreadable") == 1
    assert rig.metric("last_success_timestamp_seconds") == 0


async def test_unreadable_registry_is_named_and_nothing_is_deleted(rig):
    rig.orphan()
    refuse(rig, "registry")
    rig.apply()
    await sleep(300)
    assert condition(rig.policy, "Ready") == condition(rig.policy, "RegistryReadable")
    assert condition(rig.policy, "Ready") == "False RegistryUnavailable"
    assert rig.world.deletes == []


async def test_silent_dashboard_is_named_and_fails_no_rollout(rig):
    rig.world.ray[rig.headerless().name] = Failure("403", "grant access")
    rig.apply(idleTTL="1h")
    await sleep(1)
    assert conditions_of(rig.policy)["IdleProbe"]["message"] == Naming("sf-ray-lost", "403", "grant access")
    assert condition(rig.policy, "Ready") == "True Swept"


async def test_sweep_that_waits_for_slots_says_why(rig):
    await rig.restart(slots=1)
    rig.orphan("a")
    rig.orphan("b", region="us-east4")
    rig.world.before_call = lambda call: sleep(5 if call.method == "delete" else 0)
    rig.apply("first", regions=["us-east4"])
    await sleep(1)
    rig.apply()
    await sleep(2)
    assert conditions_of(rig.policy)["Reconciling"]["message"] == Naming("waiting", "slot")
    await sleep(10)
    assert (condition(rig.policy, "Reconciling"), reaped_total(rig.policy)) == (None, 1)


async def test_large_fleet_is_counted_whole_and_told_in_a_few_events(rig):
    for number in range(300):
        rig.orphan(f"run-{number:03}")
    rig.apply(interval="1h", limits={"maxDeletes": 20})
    await sleep(5)
    summary = rig.status["summary"]
    assert (summary["clusters"], summary["reapedTotal"]) == (280, 20)
    assert float(summary["wastedPerHour"]) == pytest.approx(280 * 0.2559, abs=0.1)
    assert rig.metric("clusters", verdict="Keep", reason="OverBudget") == 280
    assert rig.events.count("Planned") == 11


async def test_metrics_start_at_zero_follow_the_plan_and_go_with_the_policy(rig):
    mixed_fleet(rig)
    rig.apply(dryRun=True)
    await sleep(1)
    expected = {
        "reaped_total": 0,
        "superseded_total": 0,
        "delete_failures_total": 0,
        "still_billing": 0,
        "unmanaged_clusters": 1,
        "unmanaged_dollars_per_hour": 0.2559,
        "wasted_dollars_per_hour": 0.26,
        "sweep_interval_seconds": 60,
        "sweep_duration_seconds_count": 1,
    }
    assert {name: rig.metric(name) for name in expected} == pytest.approx(expected, abs=0.001)
    assert rig.metric("last_success_timestamp_seconds") == pytest.approx(rig.world.now().timestamp(), abs=2)
    assert rig.metric("clusters", verdict="Reap", reason="RunFinished") == 1

    rig.edit(dryRun=False)
    await sleep(2)
    assert rig.metric("reaped_total") == 1
    assert rig.metric("clusters", verdict="Reap", reason="RunFinished") is None

    rig.edit(suspend=True)
    await sleep(1)
    assert (rig.metric("sweep_interval_seconds"), rig.metric("still_billing")) == (None, None)

    rig.kube.delete(POLICY)
    await sleep(1)
    assert [s for m in rig.metrics.registry.collect() for s in m.samples if "policy" in s.labels] == []


async def test_superseded_cluster_is_counted_apart(rig):
    rig.world.rows.append(header("RUNNING", "hop"))
    rig.world.put(cluster("hop", state="ERROR"))
    rig.world.put(cluster("hop", region="us-east4", age="1h"))
    rig.apply(regions=["us-central1", "us-east4"], confirmations=1)
    await sleep(2)
    assert (rig.metric("superseded_total"), rig.metric("reaped_total"), reaped_total(rig.policy)) == (1, 0, 1)


async def test_each_sweep_logs_one_line_with_its_counts(rig, caplog):
    mixed_fleet(rig)
    rig.apply(dryRun=True)
    await sleep(1)
    refuse(rig, "registry")
    await sleep(60)
    good, bad = (record for record in caplog.records if hasattr(record, "fields"))
    assert good.getMessage().endswith("mode=DryRun clusters=2 reapable=1 kept=1 unmanaged=1 stillBilling=0")
    assert (good.fields["event"], bad.fields["event"]) == ("sweep.completed", "sweep.failed")
    assert bad.getMessage() == Naming("registry", "PERMISSION_DENIED")


@pytest.mark.parametrize("restart", [False, True])
async def test_delete_that_ends_after_its_timeout_is_counted_once(rig, audit, restart):
    rig.orphan()
    rig.world.delete_takes = 200
    rig.apply(deleteTimeout="30s")
    await sleep(150)
    assert (condition(rig.policy, "DeletesVerified"), reaped_total(rig.policy)) == ("False StillBilling", 0)
    if restart:
        await rig.restart()
    await sleep(300)
    assert (condition(rig.policy, "DeletesVerified"), reaped_total(rig.policy)) == ("True Verified", 1)
    assert [line["outcome"] for line in audit()] == [None, "StillBilling", "Reaped"]
    assert (rig.events.count("Reaped"), rig.metric("reaped_total")) == (1, 1)


async def test_status_shows_the_holds_that_bind_only_while_the_policy_is_stalled(rig):
    rig.apply(holds=[{"name": "earlier"}])
    await sleep(1)
    assert "holds" not in rig.status
    rig.apply(holds=[{"name": "later"}], minAge=30)
    await sleep(1)
    assert [hold["name"] for hold in rig.status["holds"]] == ["earlier", "later"]
    rig.apply()
    await sleep(1)
    assert "holds" not in rig.status
