"""What the operator does and says with a store: its outages, its pause, leases and keeps."""

from asyncio import sleep
from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.activity import Silent
from ray_reaper.core.evidence.store import Holder, Keep, StoreEvidence
from tests.controller.test_notices import notifying
from tests.support.memory_cloud import STORE
from tests.support.operator_checks import condition, conditions_of, reasons
from tests.support.operator_rig import PAUSE
from tests.support.scene import LABELS, NOW, ago, cluster

pytestmark = pytest.mark.looptime

LEASES = {"registry": None, "selector": {"matchAll": True}, "leases": True}


def break_store(rig):
    def hook(call):
        if call.method == "store":
            raise CloudError("403 on the bucket", "make the grants")

    rig.world.before_call = hook


def pause(rig, reason):
    rig.world.store = replace(rig.world.store, paused=reason)


async def test_leases_without_a_store_stall_the_policy(rig):
    rig.apply(**LEASES)
    await sleep(1)
    assert condition(rig.policy, "Stalled") == "True NoStore"
    assert "--store" in conditions_of(rig.policy)["Ready"]["message"]


async def test_unreadable_store_keeps_everything_and_is_not_ready_until_it_is_back(rig):
    await rig.use_store()
    rig.orphan()
    break_store(rig)
    rig.apply()
    await sleep(30)
    assert {condition(rig.policy, kind) for kind in ("Ready", "StoreReadable")} == {"False StoreUnavailable"}
    assert "403 on the bucket; make the grants" in conditions_of(rig.policy)["StoreReadable"]["message"]
    assert rig.metric("condition_failing", condition="StoreReadable", reason="StoreUnavailable") == 1
    assert (rig.world.deletes, rig.metric("sweeps_total", result="failure")) == ([], 1)
    rig.world.before_call = lambda call: None
    await sleep(60)
    assert (condition(rig.policy, "StoreReadable"), rig.world.deletes) == ("True Read", ["sf-ray-done"])


async def test_stores_pause_shows_within_seconds_whatever_the_interval(rig):
    await rig.use_store()
    rig.apply(interval="1h")
    await sleep(1)
    rig.orphan()
    pause(rig, "incident 7")
    await sleep(11)
    assert (rig.status["mode"], rig.metric("paused", None), rig.world.deletes) == ("Paused", 1, [])
    assert "incident 7" in next(e.message for _, e in rig.kube.events if e.reason == "Paused")
    pause(rig, None)
    await sleep(12)
    assert (rig.metric("paused", None), rig.world.deletes) == (0, ["sf-ray-done"])
    assert "Resumed" in rig.events


async def test_paused_store_that_goes_away_causes_no_storm_of_sweeps(rig):
    await rig.use_store()
    pause(rig, "incident 7")
    rig.apply(interval="10m")
    await sleep(20)
    break_store(rig)
    await sleep(1500)
    assert 2 <= len(rig.world.times("list")) <= 4 and rig.metric("paused", None) == 1
    assert "Resumed" not in rig.events


async def test_store_that_hangs_does_not_delay_the_config_maps_pause(rig):
    await rig.use_store()
    rig.world.before_call = lambda call: sleep(1000) if call.method == "store" else None
    await sleep(12)
    assert rig.world.times("store")
    rig.kube.config_maps.add(PAUSE)
    await sleep(9)
    assert rig.metric("paused", None) == 1


async def test_too_many_lapsed_leases_are_told_as_a_tripped_breaker(rig):
    lapsed = Holder(ago("1h"), timedelta(minutes=10), released=False)
    await rig.use_store(StoreEvidence(NOW, None, {"abc": (lapsed,)}, {}))
    for run in "ab":
        rig.world.put(cluster(run, labels={"ray-reaper-lease": "abc"}))
        rig.world.ray[f"sf-ray-{run}"] = Silent("524")
    notifying(rig, **LEASES, limits={"maxLapsed": 1})
    await sleep(600)
    assert (condition(rig.policy, "Ready"), rig.world.deletes) == ("False TooManyUnknown", [])
    assert "limits.maxLapsed 1" in conditions_of(rig.policy)["Ready"]["message"]
    assert condition(rig.policy, "IdleProbe") == "False RayUnreachable"
    assert [post["breakerTripped"] for post in rig.posts] == [True]


async def test_notice_says_whose_cluster_it_is_and_gives_the_one_command_that_keeps_it(rig):
    await rig.use_store()
    rig.headerless(labels=LABELS | {"team": "search"})
    rig.orphan(labels=LABELS | {"team": "ads"})
    notifying(rig, "slack")
    rig.apply("scripted", dryRun=True, notify={"secretRef": {"name": "hook"}, "format": "json"})
    await sleep(30)
    command = f"ray-reaper keep sf-ray-lost --project acme-ml --region us-central1 --for 1d --store {STORE}"
    text = next(post["text"] for post in rig.posts if "text" in post)
    assert text.split("`")[1::2] == [command] and "team=search" in text and "team=ads" in text
    lost = next(post for post in rig.posts if "planned" in post)["planned"][-1]
    assert (lost["keepCommand"], lost["labels"]["team"], "holdCommand" in lost) == (command, "search", True)


async def test_reason_of_a_keep_stays_text_in_the_status(rig):
    keep = Keep(NOW + timedelta(days=1), "ana", "<!channel>\x1b[2J\nnext line")
    await rig.use_store(StoreEvidence(NOW, None, {}, {cluster("done").identity: keep}))
    rig.orphan()
    rig.apply()
    await sleep(5)
    message = rig.status["plan"][0]["message"]
    assert reasons(rig.policy) == {"sf-ray-done": "Protected"}
    assert "next line" in message and message.isprintable()


async def test_config_maps_pause_ends_although_the_store_cannot_be_read(rig):
    await rig.use_store()
    rig.kube.config_maps.add(PAUSE)
    rig.apply(interval="10m")
    await sleep(20)
    break_store(rig)
    rig.kube.config_maps.clear()
    await sleep(300)
    assert (condition(rig.policy, "Paused"), len(rig.world.times("list"))) == (None, 2)


async def test_stores_pause_that_only_a_sweep_saw_causes_no_storm_when_the_store_goes_away(rig):
    await rig.use_store()
    await sleep(1)
    pause(rig, "incident 7")
    rig.apply(interval="10m")
    await sleep(1)
    break_store(rig)
    await sleep(300)
    assert condition(rig.policy, "Paused") == "True Paused" and max(rig.world.times("list")) < 12


async def test_policy_applied_while_a_paused_store_is_away_causes_no_storm_of_sweeps(rig):
    await rig.use_store()
    pause(rig, "incident 7")
    await sleep(5)
    break_store(rig)
    await sleep(20)
    rig.apply(interval="10m")
    await sleep(300)
    assert (condition(rig.policy, "Ready"), len(rig.world.times("list"))) == ("False StoreUnavailable", 1)


async def test_watch_of_the_store_that_has_died_is_a_problem_for_healthz(rig):
    def crash(call):
        raise ZeroDivisionError("on purpose")

    await rig.use_store()
    rig.world.before_call = crash
    await sleep(5)
    assert list(rig.manager.problems()) == ["the watch of the store has died"]
