"""When a policy is swept."""

import asyncio
import json
from asyncio import sleep
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise
from unittest.mock import Mock

import pytest

from ray_reaper.controller.manager import RESYNC_EVERY
from ray_reaper.policyfile.applied import LAST_APPLIED
from ray_reaper.sweep import large_fleets
from ray_reaper.sweep.endpoints import Endpoints
from tests.support.operator_checks import condition, conditions_of, reasons
from tests.support.operator_rig import POLICY
from tests.support.scene import NO_REGISTRY, cluster
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime


def sweeps(rig):
    return [round(time) for time in rig.world.times("list")]


def hang(rig, region):
    rig.world.before_call = lambda call: asyncio.Event().wait() if call.subject == region else None


async def test_interval_runs_from_start_to_start(rig):
    rig.world.before_call = lambda call: sleep(7)
    rig.apply()
    await sleep(130)
    assert sweeps(rig) == [0, 60, 120]
    assert rig.status["lastSweepTime"] == "2026-12-25T09:02:00Z"
    assert rig.status["nextSweepTime"] == "2026-12-25T09:03:00Z"


async def test_sweeps_resume_within_an_interval_once_the_state_can_be_written_again(rig):
    rig.kube.fail("put_state", code=403)
    rig.apply(interval="30s")
    await sleep(3000)
    failed = len(sweeps(rig))
    for _ in range(400):
        await sleep(1)
        if len(sweeps(rig)) > failed:
            break  # the longest back-off has just begun
    rig.kube.heal()
    await sleep(45)
    assert len(sweeps(rig)) > failed + 1


@pytest.mark.parametrize(("clusters", "young_collections", "full"), [(3, 5, 1), (3, 4, 0), (2, 9, 0)])
async def test_a_full_collection_that_is_nearly_due_follows_a_large_sweep(
    rig, monkeypatch, clusters, young_collections, full
):
    collector = Mock(get_count=lambda: (0, 0, young_collections))
    monkeypatch.setattr(large_fleets, "gc", collector)
    monkeypatch.setattr(large_fleets, "LARGE", 2)
    for number in range(clusters):
        rig.world.put(cluster(f"run-{number}"))
    rig.apply()
    await sleep(30)
    assert (len(sweeps(rig)), collector.collect.call_count) == (1, full)


async def test_edit_is_swept_at_once(rig):
    rig.apply()
    await sleep(2)
    rig.edit(minAge="1h")
    await sleep(1)
    assert sweeps(rig) == [0, 2]
    assert rig.status["observedGeneration"] == 2


async def test_sweep_request_is_swept_once_and_echoed(rig):
    rig.apply(dryRun=True)
    await sleep(1)
    orphan = rig.orphan()
    rig.kube.request_sweep(POLICY, "now-please")
    await sleep(30)
    assert sweeps(rig) == [0, 1]
    assert rig.status["lastHandledSweepRequest"] == "now-please"
    assert orphan.name in reasons(rig.policy)


async def test_request_during_a_sweep_is_not_answered_by_that_sweep(rig):
    rig.world.before_call = lambda call: sleep(3)
    rig.apply()
    await sleep(1)
    rig.kube.request_sweep(POLICY, "again")
    await sleep(3)
    assert "lastHandledSweepRequest" not in rig.status
    await sleep(3)
    assert rig.status["lastHandledSweepRequest"] == "again"


async def test_window_that_opens_is_swept_without_waiting_for_the_interval(rig):
    orphan = rig.orphan()
    rig.apply(interval="6h", windows=[{"from": "09:10", "to": "09:15"}])
    await sleep(599)
    assert reasons(rig.policy) == {orphan.name: "OutsideWindow"}
    assert rig.status["nextSweepTime"] == "2026-12-25T09:10:00Z"
    await sleep(5)
    assert rig.world.deletes == [orphan.name]


@pytest.mark.parametrize("off", [{"suspend": True}, {"interval": 0}])
async def test_suspended_policy_is_ready_and_never_swept(rig, off):
    rig.orphan()
    rig.apply(**off)
    await sleep(3600)
    assert rig.world.calls == []
    assert (rig.status["mode"], condition(rig.policy, "Ready")) == ("Suspended", "True Suspended")
    assert "nextSweepTime" not in rig.status


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"hold": []}, "did you mean holds?"),
        ({"selector": {}}, "spec.selector: must not be empty"),
        ({"minAge": 30}, "spec.minAge"),
        ({"maxTTL": "0s"}, "spec.maxTTL"),
        ({"registry": {"dataset": "a`b"}}, "spec.registry.dataset"),
        ({"windows": [{"from": "22:00", "to": "06:00", "timeZone": "Europe/Olso"}]}, "Europe/Oslo"),
    ],
)
async def test_invalid_policy_stalls_with_the_cause_and_others_go_on(rig, fields, cause):
    rig.orphan()
    rig.apply(**fields)
    rig.apply("sound", dryRun=True)
    await sleep(700)
    assert condition(rig.policy, "Stalled") == "True InvalidSpec"
    assert cause in conditions_of(rig.policy)["Ready"]["message"]
    assert condition(rig.kube.get("sound"), "Ready") == "True Swept"
    assert rig.world.deletes == []
    assert rig.events.count("InvalidSpec") == 1

    rig.apply()
    await sleep(1)
    assert condition(rig.policy, "Stalled") is None


@pytest.mark.parametrize("fields", [{"project": "other"}, {"registry": {"dataset": "d", "project": "other"}}])
async def test_project_outside_the_namespaces_list_stalls(rig, fields):
    await rig.restart(namespaces=["ray-reaper=acme-ml"])
    rig.apply(**fields)
    await sleep(1)
    assert condition(rig.policy, "Stalled") == "True ProjectNotAllowed"
    assert rig.world.calls == []


async def test_toy_registry_against_real_clusters_stalls(rig):
    await rig.restart(endpoints=Endpoints(bigquery_emulator="http://127.0.0.1:1"))
    rig.apply()
    await sleep(1)
    assert "set both or neither" in conditions_of(rig.policy)["Stalled"]["message"]
    assert rig.world.calls == []


async def test_hung_region_delays_no_other_policy_and_no_edit(rig):
    hang(rig, "us-east4")
    rig.apply(regions=["us-east4"])
    rig.apply("quick")
    await sleep(2)
    assert condition(rig.kube.get("quick"), "Ready") == "True Swept"
    assert condition(rig.policy, "Reconciling") == "True Progressing"
    assert rig.status["observedGeneration"] == -1

    rig.edit(regions=["us-west1"])
    await sleep(1)
    assert (condition(rig.policy, "Ready"), condition(rig.policy, "Reconciling")) == ("True Swept", None)


async def test_unexpected_exception_is_reported_and_the_policy_goes_on(rig):
    def crash(call):
        raise ZeroDivisionError("on purpose")

    rig.world.before_call = crash
    rig.apply()
    await sleep(1)
    assert condition(rig.policy, "Ready") == "False SweepFailed"
    assert rig.metric("sweeps_total", result="failure") == 1
    rig.world.before_call = lambda call: None
    await sleep(60)
    assert condition(rig.policy, "Ready") == "True Swept"
    assert list(rig.manager.problems()) == []


async def test_silent_watch_heals_for_new_edited_and_deleted_policies(rig):
    rig.apply()
    rig.apply("doomed")
    await sleep(1)
    assert rig.metric("reaped_total", "doomed") == 0
    rig.kube.watchers.clear()
    rig.edit(minAge="1h")
    rig.apply("new")
    rig.kube.delete("doomed")
    await sleep(RESYNC_EVERY + 1)
    assert rig.status["observedGeneration"] == 2
    assert condition(rig.kube.get("new"), "Ready") == "True Swept"
    assert rig.metric("reaped_total", "doomed") is None


async def test_scheduler_that_is_stuck_is_a_problem_for_healthz(rig):
    rig.kube.before_call = lambda call: asyncio.Event().wait()
    await sleep(200)
    assert list(rig.manager.problems()) == [Naming("scheduler")]


async def test_many_policies_spread_out_share_listings_and_are_never_late(rig):
    for number in range(100):
        rig.apply(f"p{number}", dryRun=True, interval="12s")
    await sleep(30)

    starts = defaultdict(list)
    for policy in rig.kube.written:
        starts[policy["metadata"]["name"]].append(datetime.fromisoformat(policy["status"]["lastSweepTime"]))
    gaps = [(b - a).total_seconds() for times in starts.values() for a, b in pairwise(times)]
    assert 6 <= min(gaps) <= max(gaps) <= 13
    assert max(Counter(times[1] for times in starts.values()).values()) <= 30
    assert max(Counter(times[2] for times in starts.values()).values()) <= 20
    assert len(rig.world.times("list")) <= 30 / 5 + 1


async def test_blank_that_kubectl_dropped_stalls_and_recovers_with_no_new_generation(rig):
    def applied(**selector):
        spec = rig.policy["spec"] | {"selector": {"matchAll": True, **selector}}
        rig.kube.annotate(POLICY, LAST_APPLIED, json.dumps({"spec": spec}))

    old = rig.headerless()
    rig.apply(**NO_REGISTRY, maxAge="1h", confirmations=1, interval="1d")
    applied(namePrefix=None)
    await sleep(100)
    assert (condition(rig.policy, "Stalled"), rig.world.calls) == ("True InvalidSpec", [])
    assert "namePrefix" in conditions_of(rig.policy)["Stalled"]["message"]
    applied()
    await sleep(2)
    assert (condition(rig.policy, "Stalled"), rig.world.deletes) == (None, [old.name])
    applied(namePrefix=None)
    await sleep(1)
    assert (condition(rig.policy, "Stalled"), rig.status["observedGeneration"]) == ("True InvalidSpec", 1)
