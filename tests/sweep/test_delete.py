"""Check again, delete, verify: on a virtual clock, with the world changing at the worst moments."""

import asyncio
import json
import logging
from dataclasses import replace
from itertools import pairwise

import pytest

from ray_reaper.api.status import Mode
from ray_reaper.backends.none import SingleSweep
from ray_reaper.cloud.errors import CloudError, NotFoundError, TransientError, UnansweredError
from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.gate import Intent
from ray_reaper.core.state.record import Record, Seen
from ray_reaper.core.state.transitions import with_records
from tests.support.leased import LEASED, LEASES, released, stored
from tests.support.memory_cloud import MemoryCloud
from tests.support.reaping import Host, reap
from tests.support.scene import LABELS, NO_REGISTRY, NOW, cluster, finished, header, held, job, policy
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime

ORPHAN = cluster()
LIVE = header("RUNNING", began="1m")
KILLED = header("RUNNING")  # as a launcher that died long ago left it
REFUSAL = CloudError("FAILED_PRECONDITION: not now")


def orphans(count, **more):
    runs = [f"run-{number:04}" for number in range(count)]
    return MemoryCloud([cluster(run, **more) for run in runs], map(finished, runs))


def one_orphan():
    return MemoryCloud([ORPHAN], [finished()])


def on(world, method, *reactions):
    """React to the next calls of a method in turn: raise an error, or call a function."""
    waiting, earlier = list(reactions), world.before_call

    def react(call):
        if call.method != method or not waiting:
            return earlier(call)
        if isinstance(reaction := waiting.pop(0), Exception):
            raise reaction
        return reaction()

    world.before_call = react


def raising_after(change, error):
    def react():
        change()
        raise error

    return react


async def test_a_delete_counts_only_once_the_cluster_is_seen_gone():
    world = one_orphan()
    world.delete_takes = 100
    (result,) = await reap(world)
    assert (result.outcome, world.clusters, len(world.deletes)) == ("Reaped", {}, 1)
    gaps = [later - earlier for earlier, later in pairwise(world.times("get"))]
    assert gaps[0] < 1 and max(gaps) < 10.1


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (lambda world: world.rows.append(LIVE), "Spared"),
        (lambda world: world.rows.append(job("RUNNING")), "Spared"),
        (lambda world: world.rows.append(header("COMPLETED", began="1m")), "Spared"),
        (lambda world: world.rows.clear(), "Spared"),
        (lambda world: world.put(replace(ORPHAN, state="STOPPING")), "Spared"),
        (lambda world: world.put(replace(ORPHAN, labels=LABELS | {"ray-reaper-keep": "true"})), "Spared"),
        (lambda world: world.put(replace(ORPHAN, labels={})), "Spared"),
        (lambda world: world.put(cluster(age="90m")), "Replaced"),
        (lambda world: world.put(cluster(age=None)), "Replaced"),
        (lambda world: world.remove(ORPHAN), "AlreadyGone"),
    ],
    ids=[
        "live",
        "live job",
        "proof lost",
        "emptied",
        "stopping",
        "kept",
        "unselected",
        "new",
        "undated",
        "gone",
    ],
)
async def test_a_change_between_the_plan_and_the_delete_stops_it(change, outcome):
    world = one_orphan()
    (result,) = await reap(world, meanwhile=lambda: change(world))
    assert (result.outcome, result.unread, world.deletes) == (outcome, "", [])


async def test_another_reason_to_reap_is_not_the_one_that_was_confirmed():
    world = MemoryCloud([ORPHAN], [finished("other")])
    (result,) = await reap(world, meanwhile=lambda: world.rows.append(header("COMPLETED")))
    assert (result.outcome, world.deletes) == ("Spared", [])


@pytest.mark.parametrize(("method", "source"), [("get", "vertex"), ("query", "registry")])
async def test_no_second_look_means_no_delete(method, source):
    world = one_orphan()
    (result,) = await reap(world, meanwhile=lambda: on(world, method, CloudError("403 denied")))
    assert (result.outcome, result.unread, world.deletes) == ("Spared", source, [])
    assert "403 denied" in result.detail


@pytest.mark.parametrize("activity", [Busy(("a job",)), Failure("524")])
async def test_ray_is_asked_again(activity):
    world = MemoryCloud([ORPHAN], [KILLED])
    (result,) = await reap(
        world, policy(idleTTL="1h"), meanwhile=lambda: world.ray.update({ORPHAN.name: activity})
    )
    assert (result.outcome, world.deletes) == ("Spared", [])


@pytest.mark.parametrize(("activity", "outcome"), [(Idle(), "Reaped"), (Busy(("a job",)), "Spared")])
@pytest.mark.parametrize("row", [KILLED, finished()], ids=["idle", "finished"])
async def test_rays_fresh_answer_decides(row, activity, outcome):
    world = MemoryCloud([ORPHAN], [row])
    (result,) = await reap(
        world, policy(idleTTL="1h"), meanwhile=lambda: world.ray.update({ORPHAN.name: activity})
    )
    assert result.outcome == outcome


@pytest.mark.parametrize("intent", [Intent.SWEEP, Intent.REMOVE])
async def test_ray_is_asked_again_although_the_policy_has_no_idle_ttl(intent):
    world, work = one_orphan(), {ORPHAN.name: Busy(("a job",))}
    (result,) = await reap(world, intent=intent, meanwhile=lambda: world.ray.update(work))
    assert (result.outcome, world.deletes) == ("Spared", [])


async def test_a_second_look_asks_only_ray_and_what_the_policy_uses():
    world = one_orphan()
    await reap(world, policy(**NO_REGISTRY, maxAge="1h"))
    assert [call.method for call in world.calls] == ["list", "ask", "ask", "get", "delete", "get"]


async def test_a_sign_of_life_that_the_ledger_gets_after_the_plan_counts_in_the_second_look():
    def note_use():
        record = Record("acme-ml", Seen(last_used=NOW))
        host.ledger.update(lambda state: with_records(state, {ORPHAN.identity: record}))

    world, host = MemoryCloud([ORPHAN], [KILLED]), Host(note_use)
    (result,) = await host.reap(world, policy(idleTTL="1h"))
    assert (result.outcome, world.deletes) == ("Spared", [])


@pytest.mark.parametrize(("state", "outcome"), [("RUNNING", "Reaped"), ("STOPPING", "Spared")])
async def test_the_successor_is_looked_at_again(state, outcome):
    successor = cluster(region="us-east4", age="1h")
    world = MemoryCloud([cluster(state="ERROR"), successor], [LIVE])
    spec = policy(regions=["us-central1", "us-east4"])
    (result,) = await reap(world, spec, meanwhile=lambda: world.put(replace(successor, state=state)))
    assert result.outcome == outcome and successor.resource_name in world.clusters


@pytest.mark.parametrize("change", [{"forbidden": "it is paused"}, {"still_planned": ()}, {"holds": held()}])
async def test_what_the_host_learns_last_still_stops_it(change):
    world = one_orphan()
    (result,) = await reap(world, last_read=lambda: change)
    assert (result.outcome, world.deletes) == ("Spared", [])


async def test_a_dry_run_takes_no_second_look():
    async def everything(plan):
        return plan.due

    world = one_orphan()
    plan = await SingleSweep("test", Mode.DRY_RUN, everything).run(world.cloud, policy())
    assert plan.due and [call.method for call in world.calls] == ["list", "query", "ask"]


async def test_a_window_that_closes_during_the_second_look_stops_it():
    world = one_orphan()
    await asyncio.sleep(58)
    spec = policy(windows=[{"from": "08:00", "to": "09:01"}])
    (result,) = await reap(world, spec, last_read=lambda: asyncio.sleep(5))
    assert "window" in result.detail and world.deletes == []


@pytest.mark.parametrize(("wait", "outcome"), [(9.5, "Reaped"), (10.5, "Spared")])
async def test_a_cluster_that_was_read_over_ten_seconds_ago_is_not_deleted(wait, outcome):
    (result,) = await reap(one_orphan(), last_read=lambda: asyncio.sleep(wait))
    assert result.outcome == outcome


@pytest.mark.parametrize(("query", "ray"), [(2, 999), (10.5, 0), (15, 999), (19, 999)])
async def test_slow_sources_do_not_starve_a_delete(query, ray):
    world = one_orphan()
    world.before_call = lambda call: asyncio.sleep({"query": query, "ask": ray}.get(call.method, 0))
    (result,) = await reap(world, policy(idleTTL="1h"))
    assert result.outcome == "Reaped"
    methods = [call.method for call in world.calls]
    assert methods[methods.index("delete") - 1] == "get"
    assert world.times("delete")[0] - min(world.times("query")[-1], world.times("ask")[-1]) <= 45


@pytest.mark.parametrize("before", ["PROVISIONING", "ERROR"])
@pytest.mark.parametrize("after", ["RUNNING", "UPDATING"])
async def test_a_cluster_that_starts_running_after_the_plan_is_not_deleted_unasked(before, after):
    world = MemoryCloud([cluster(state=before)], [finished()])
    (result,) = await reap(world, meanwhile=lambda: world.put(cluster(state=after)))
    assert (result.outcome, world.deletes) == ("Spared", [])


async def test_deletes_that_start_together_share_one_query():
    world = orphans(20)
    assert {result.outcome for result in await reap(world)} == {"Reaped"}
    assert len(world.times("query")) == 2


async def test_no_more_deletes_are_in_the_air_than_the_policys_concurrency():
    world = orphans(4)
    world.before_call = lambda call: asyncio.sleep(5 if call.method == "delete" else 0)
    await reap(world, policy(limits={"concurrency": 2}))
    assert [int(time / 5) for time in world.times("delete")] == [0, 0, 1, 1]


@pytest.mark.parametrize(("takes", "outcome"), [(2.5, "Spared"), (3.5, "Reaped")])
async def test_the_last_read_of_the_store_is_waited_for_three_seconds(takes, outcome):
    async def slowly_find_a_keep():
        await asyncio.sleep(takes)
        world.store = stored(released("1m"), keep="-1h")

    world = MemoryCloud([LEASED], store=stored(released("1m")))
    on(world, "get", lambda: on(world, "store", slowly_find_a_keep))
    assert [result.outcome for result in await reap(world, policy(**LEASES))] == [outcome]


@pytest.mark.parametrize(("takes", "timeout"), [(0.2, "1s"), (2, "5m")])
async def test_a_quick_delete_is_verified_within_a_second_of_its_end(takes, timeout):
    world = one_orphan()
    world.delete_takes = takes
    (result,) = await reap(world, policy(deleteTimeout=timeout))
    assert result.outcome == "Reaped" and world.elapsed < takes + 1


@pytest.mark.parametrize("error", [REFUSAL, UnansweredError("reply lost")])
async def test_a_cluster_that_is_gone_says_whether_our_delete_may_have_done_it(error):
    world = one_orphan()
    on(world, "delete", raising_after(lambda: world.remove(ORPHAN), error))
    (result,) = await reap(world)
    assert (result.outcome, "no answer" in result.detail) == ("AlreadyGone", error is not REFUSAL)


async def test_a_delete_that_never_completes_is_still_billing():
    world = one_orphan()
    world.delete_takes = None
    (result,) = await reap(world)
    assert (result.outcome, len(world.deletes)) == ("StillBilling", 1)
    assert result.detail == Naming("5m", "RUNNING") and 300 <= world.elapsed < 302


@pytest.mark.parametrize("trouble", [CloudError("403"), UnansweredError("503"), lambda: asyncio.sleep(999)])
async def test_a_poll_that_fails_is_no_proof(trouble):
    world = one_orphan()
    on(world, "delete", lambda: on(world, "get", *[trouble] * 999))
    (result,) = await reap(world)
    assert result.outcome == "StillBilling" and world.elapsed < 312


@pytest.mark.parametrize(
    ("age", "outcome"), [("0s", "Reaped"), (None, "StillBilling"), ("3h", "StillBilling")]
)
async def test_only_a_newer_cluster_under_the_name_is_proof_too(age, outcome):
    world = one_orphan()
    world.delete_takes = None
    on(world, "delete", lambda: world.put(cluster(age=age)))
    assert [result.outcome for result in await reap(world)] == [outcome]


@pytest.mark.parametrize(
    ("change", "error", "outcome"),
    [
        (lambda world: None, REFUSAL, "StillBilling"),
        (lambda world: on(world, "get", CloudError("403")), REFUSAL, "StillBilling"),
        (lambda world: world.remove(ORPHAN), NotFoundError("404"), "AlreadyGone"),
        (lambda world: world.remove(ORPHAN), REFUSAL, "AlreadyGone"),
        (lambda world: world.put(cluster(age="0s")), REFUSAL, "Replaced"),
        (lambda world: world.start_deleting(ORPHAN), REFUSAL, "Spared"),
        (lambda world: world.start_deleting(ORPHAN), TransientError("429"), "Spared"),
        (lambda world: world.start_deleting(ORPHAN), UnansweredError("reply lost"), "AlreadyGone"),
        (lambda world: world.remove(ORPHAN), UnansweredError("reply lost"), "AlreadyGone"),
        (lambda world: world.rows.append(LIVE), UnansweredError("503"), "Spared"),
        (lambda world: world.put(cluster(age="0s")), UnansweredError("503"), "Replaced"),
        (lambda world: on(world, "query", CloudError("403")), TransientError("429"), "StillBilling"),
        (lambda world: None, RuntimeError("a bug"), "StillBilling"),
    ],
)
async def test_a_failed_delete_is_not_sent_again_without_a_new_look(change, error, outcome):
    world = one_orphan()
    world.delete_takes = 60
    on(world, "delete", raising_after(lambda: change(world), error))
    (result,) = await reap(world)
    assert (result.outcome, len(world.deletes)) == (outcome, 1)


async def test_a_refusal_carries_its_cause():
    world = one_orphan()
    on(world, "delete", REFUSAL)
    (result,) = await reap(world)
    assert str(REFUSAL) in result.detail


@pytest.mark.parametrize(("takes", "outcome"), [(60, "AlreadyGone"), (999, "StillBilling")])
async def test_only_a_delete_that_vertex_accepted_counts(takes, outcome):
    world = one_orphan()
    world.delete_takes = takes
    on(world, "delete", UnansweredError("no reply"), lambda: world.start_deleting(ORPHAN))
    assert [result.outcome for result in await reap(world)] == [outcome]


async def test_only_a_delete_that_vertex_accepted_is_recorded_as_accepted():
    world, host = orphans(2), Host()
    world.delete_takes = None
    on(world, "delete", REFUSAL)
    await host.reap(world)
    accepted = {key[0].rsplit("/")[-1]: r.delete.accepted for key, r in host.ledger.state.records.items()}
    assert [accepted[name] for name in world.deletes] == [False, True]


async def test_each_delete_is_recorded_before_it_leaves():
    world, host, seen = one_orphan(), Host(), []
    on(world, "delete", lambda: seen.extend(host.under_way))
    await host.reap(world)
    assert (seen, host.under_way) == ([ORPHAN.identity], set())


async def test_a_second_look_that_runs_out_of_time_deletes_nothing_and_says_so():
    def slow_down():
        world.before_call = lambda call: asyncio.sleep(999 if call.method in ("ask", "get") else 0)

    world = one_orphan()
    (result,) = await reap(world, policy(idleTTL="1h"), meanwhile=slow_down)
    assert (result.outcome, world.deletes) == ("Spared", []) and result.unread and "45s" in result.detail


async def test_a_successor_is_not_judged_in_place_of_a_cluster_that_left_the_selector():
    failed, successor = cluster(state="ERROR"), cluster(region="us-east4", age="1h")
    world = MemoryCloud([failed, successor], [LIVE])
    spec, unselect = (
        policy(regions=["us-central1", "us-east4"]),
        lambda: world.put(replace(failed, labels={})),
    )
    (result,) = await reap(world, spec, meanwhile=unselect, intent=Intent.FORCE)
    assert (result.outcome, world.deletes) == ("Spared", []) and "selector" in result.detail


async def test_a_listing_from_before_a_delete_is_not_shared_after_it():
    world = one_orphan()
    await reap(world)
    assert await world.cloud.list_location(ORPHAN.location, 0) == []


async def test_a_transient_error_is_retried_within_twenty_seconds():
    world = one_orphan()
    on(world, "delete", *[TransientError("429 quota")] * 99)
    (result,) = await reap(world)
    assert result.outcome == "StillBilling" and "429 quota" in result.detail
    assert len(world.deletes) > 3 and world.elapsed < 21
    assert len(world.times("query")) == len(world.deletes) + 1


async def test_one_stuck_delete_holds_up_no_other():
    world = orphans(3)
    on(
        world,
        "delete",
        REFUSAL,
        lambda: setattr(world, "delete_takes", 999),
        lambda: setattr(world, "delete_takes", 1),
    )
    results = await reap(world, policy(limits={"concurrency": 1}))
    assert [result.outcome for result in results] == ["StillBilling", "StillBilling", "Reaped"]
    assert (results[1].ended_at - results[2].ended_at).total_seconds() > 290


async def test_the_rate_limits_hold_and_the_look_comes_after_the_wait():
    world = orphans(100)
    world.delete_takes = 100
    results = await reap(world, policy(limits={"maxDeletes": 100}, deleteTimeout="30m"))
    assert {result.outcome for result in results} == {"Reaped"}
    for times, most in ((world.times("delete"), 30), (sorted(world.times("get") + world.times("list")), 300)):
        assert len(times) > most
        assert all(later - earlier >= 60 for earlier, later in zip(times, times[most:], strict=False))
    queries = world.times("query")
    assert all(any(0 <= sent - asked <= 10 for asked in queries) for sent in world.times("delete"))


async def test_polling_yields_to_listing():
    world = orphans(90)
    world.delete_takes = 9999
    deleting = asyncio.create_task(reap(world, policy(limits={"maxDeletes": 90})))
    for _ in range(20):
        await asyncio.sleep(11)
        asked = world.elapsed
        await world.cloud.list_location(ORPHAN.location, 0)
        assert world.elapsed - asked < 1
    assert len(world.times("get")) > 600, "the polls never came near the rate limit"
    await deleting


async def test_a_thousand_deletes_do_not_starve_another_sweeps_one():
    world = orphans(1000)
    world.put(cluster(labels={"team": "b"}))
    many = asyncio.create_task(reap(world, policy(limits={"maxDeletes": 1000})))
    await asyncio.sleep(5)
    (result,) = await reap(world, policy(registry=None, selector={"matchLabels": {"team": "b"}}, maxAge="1h"))
    assert result.outcome == "Reaped" and world.elapsed < 70
    assert len(world.deletes) > 30 and not many.done()
    many.cancel()
    await asyncio.gather(many, return_exceptions=True)


async def test_each_delete_has_an_audit_line_before_and_after(caplog):
    caplog.set_level(logging.INFO, "ray_reaper.audit")
    world, logged_when_sent = one_orphan(), []
    on(
        world,
        "delete",
        raising_after(lambda: logged_when_sent.extend(caplog.messages), TransientError("429")),
    )
    await reap(world)
    started, ended = map(json.loads, caplog.messages)
    assert logged_when_sent == caplog.messages[:1]
    keys = "event resourceName project createTime labels policy generation reason message evidence outcome"
    keys += " hourlyCost version severity"
    assert set(started) == set(ended) == set(keys.split())
    assert [(line["event"], line["outcome"]) for line in (started, ended)] == [
        ("delete.started", None),
        ("delete.ended", "Reaped"),
    ]
    assert (ended["resourceName"], ended["policy"], ended["generation"]) == (
        ORPHAN.resource_name,
        "team/a",
        None,
    )
    assert ended["evidence"]["headers"][0]["endedAt"] == "2026-12-25T08:00:00Z"


async def test_an_interrupted_delete_is_audited_as_unverified(caplog):
    caplog.set_level(logging.INFO, "ray_reaper.audit")
    world = one_orphan()
    world.delete_takes = 100
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reap(world), 30)
    assert json.loads(caplog.messages[-1])["outcome"] == "StillBilling"


async def test_a_delete_that_another_process_will_verify_is_left_open_in_the_audit_log(caplog):
    caplog.set_level(logging.INFO, "ray_reaper.audit")
    world = one_orphan()
    world.delete_takes = 100
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reap(world, hands_over=lambda _: True), 30)
    assert [json.loads(line)["event"] for line in caplog.messages] == ["delete.started"]
