"""What leases, keeps and the store's health mean for a verdict."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.backends.none import preview
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.activity import Busy, Idle, Silent, Unclear
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.gate import Intent, why_not_remove
from ray_reaper.core.rules import needs_ray
from ray_reaper.core.state.transitions import after_notice
from tests.support.leased import LEASED, LEASED_LABELS, LEASES, YOUNG, released, renewed, stored
from tests.support.memory_cloud import MemoryCloud
from tests.support.reaping import reap
from tests.support.scene import (
    NOW,
    cluster,
    decide,
    finished,
    header,
    job,
    plan_of,
    policy,
)
from tests.support.sweeps import Sweeps

BUSY = Busy(("a job",))


@pytest.mark.parametrize(
    ("reason", "subject", "evidence", "fields", "facts"),
    [
        ("LeaseHeld", LEASED, stored(renewed("599s")), LEASES, {}),
        ("LeaseHeld", LEASED, stored(renewed("9m"), released("1m")), LEASES, {}),
        (
            "LeaseHeld",
            LEASED,
            stored(renewed("1m")),
            {"idleTTL": "1m"},
            {"rows": [finished()], "ray": Idle()},
        ),
        ("LeaseHeld", LEASED, stored(renewed("1m")), LEASES, {"after": timedelta(hours=1)}),
        ("MaxAgeExceeded", LEASED, stored(renewed("1m")), {"maxAge": "1h"}, {"rows": [finished()]}),
        ("LeaseUnknown", LEASED, stored(), LEASES, {}),
        ("LeaseUnknown", LEASED, None, {}, {"rows": [finished()]}),
        ("LeaseUnknown", LEASED, stored(released("121m")), LEASES, {}),
        ("LeaseUnknown", LEASED, stored(renewed("131m")), LEASES, {}),
        ("LeaseUnknown", replace(LEASED, create_time=None), stored(released("1m")), LEASES, {}),
        ("LeaseUnknown", LEASED, replace(stored(), leases={}), LEASES, {}),
        ("LeaseReleased", LEASED, stored(released("120m")), LEASES, {}),
        ("WithinTTL", LEASED, stored(renewed("100m"), renewed("20m")), LEASES | {"maxTTL": "1h"}, {}),
        ("NoHeader", LEASED, stored(released("1m")), {"maxTTL": "1h"}, {}),
        ("LeaseReleased", LEASED, stored(renewed("122m"), released("121m")), LEASES, {}),
        ("WithinTTL", LEASED, stored(renewed("10m"), released("9m")), LEASES | {"maxTTL": "5m"}, {}),
        (
            "LeaseLapsed",
            LEASED,
            stored(renewed("1h")),
            {"leases": True},
            {"rows": [job("RUNNING", began="1h")]},
        ),
        ("MaxAgeExceeded", LEASED, stored(), LEASES | {"maxAge": "1h"}, {}),
        ("LeaseReleased", YOUNG, stored(released("1m")), LEASES, {"ray": Silent("403", lasting=True)}),
        ("LeaseReleased", LEASED, stored(renewed("30m"), released("1m")), LEASES, {}),
        ("LeaseLapsed", LEASED, stored(renewed("10m")), LEASES, {}),
        ("LeaseLapsed", LEASED, stored(renewed("125m")), LEASES, {}),
        ("LeaseLapsed", LEASED, stored(released("30m"), renewed("20m")), LEASES, {}),
        ("LeaseLapsed", LEASED, stored(released("20m"), renewed("20m")), LEASES, {}),
        ("TooYoung", YOUNG, stored(renewed("11m")), LEASES, {}),
        ("Busy", LEASED, stored(released("1m")), LEASES, {"ray": BUSY}),
        ("RayUnreachable", LEASED, stored(released("1m")), LEASES, {"ray": Unclear("cut")}),
        ("WithinTTL", LEASED, stored(renewed("69m")), LEASES | {"maxTTL": "1h"}, {}),
        ("LeaseLapsed", LEASED, stored(renewed("70m")), LEASES | {"maxTTL": "1h"}, {}),
        ("WithinTTL", LEASED, stored(released("59m")), {"leases": True, "maxTTL": "1h"}, {}),
        ("LeaseLapsed", LEASED, stored(renewed("1h")), {"leases": True}, {"rows": [header("RUNNING")]}),
        (
            "RunLive",
            LEASED,
            stored(renewed("1h")),
            {"leases": True},
            {"rows": [header("RUNNING", began="57m59s")]},
        ),
        (
            "RunLive",
            LEASED,
            stored(released("1h")),
            {"leases": True},
            {"rows": [header("RUNNING", began=None)]},
        ),
        ("UnknownStatus", LEASED, stored(released("1h")), {"leases": True}, {"rows": [header("ODD")]}),
        ("RunLive", LEASED, stored(released("1h")), {}, {"rows": [header("RUNNING")]}),
        ("RunFinished", LEASED, stored(released("1h")), {}, {"rows": [finished()]}),
        ("WithinTTL", cluster(), stored(released("1h")), LEASES, {}),
        ("Protected", LEASED, stored(released("1h"), keep="-1s"), LEASES | {"maxAge": "1h"}, {}),
        ("LeaseReleased", LEASED, stored(released("1h"), keep="0s"), LEASES, {}),
        ("StoreUnavailable", cluster(), Failure("403"), {"maxAge": "1h"}, {"rows": [finished()]}),
    ],
)
def test_the_verdict(reason, subject, evidence, fields, facts):
    decision = decide(subject, spec=policy(**fields), store=evidence, **facts)
    assert decision.reason == reason and decision.message.isprintable()
    assert not decision.reap or decision.ruling.inferred == (reason not in ("LeaseReleased", "RunFinished"))


@pytest.mark.parametrize(
    ("evidence", "lifted", "unjudged"),
    [
        (stored(renewed("1m")), True, 0),
        (stored(), True, 1),
        (Failure("403"), False, 1),
        (stored(keep="-1h"), False, 0),
    ],
)
def test_force_lifts_a_lease_but_neither_a_keep_nor_an_unread_store(evidence, lifted, unjudged):
    plan = plan_of([LEASED], spec=policy(**LEASES), store=evidence, ray=Silent("524"))
    assert why_not_remove(Intent.DRAIN, plan.decisions[0], Idle()) is not None
    assert (why_not_remove(Intent.FORCE, plan.decisions[0], Idle()) is None, len(plan.unjudged)) == (
        lifted,
        unjudged,
    )


@pytest.mark.parametrize(
    ("count", "ray", "state", "reason"),
    [
        (5, Silent("524"), "RUNNING", "LeaseLapsed"),
        (6, Silent("524"), "RUNNING", "TooManyUnknown"),
        (6, Idle(), "RUNNING", "LeaseLapsed"),
        (6, None, "ERROR", "LeaseLapsed"),
    ],
)
def test_many_lapses_that_ray_does_not_bear_out_are_held(count, ray, state, reason):
    fleet = [cluster(f"c{number}", labels=LEASED_LABELS, state=state) for number in range(count)]
    plan = plan_of(fleet, spec=policy(**LEASES), store=stored(renewed("1h")), ray=ray)
    assert {decision.reason for decision in plan.decisions} == {reason}
    assert plan.too_many_lapsed == (reason == "TooManyUnknown")


def test_too_many_lapses_hold_back_no_other_verdict():
    spec = policy(**LEASES, maxAge="1h", limits={"maxLapsed": 0})
    plan = plan_of([LEASED, cluster("plain")], spec=spec, store=stored(renewed("1h")), ray=Silent("524"))
    assert [decision.reason for decision in plan.decisions] == ["MaxAgeExceeded", "TooManyUnknown"]


def test_sweeps_that_found_too_many_lapses_confirm_none_of_them():
    sweeps = Sweeps(**LEASES, confirmations=2, limits={"maxLapsed": 0})
    assert {sweep_with(sweeps, renewed("1h"), ray=Silent("524")) for _ in range(3)} == {"TooManyUnknown"}
    assert sweep_with(sweeps, renewed("1h"), ray=Idle()) == "Confirming"


@pytest.mark.parametrize(
    ("holder", "run_ended", "reason"),
    [
        (renewed("11m"), "90m", "WithinTTL"),
        (released("100m"), "1m", "WithinTTL"),
        (released("100m"), "1h", "LeaseReleased"),
        (released("100m"), None, "LeaseReleased"),
    ],
)
def test_max_ttl_runs_from_the_later_of_the_leases_end_and_the_runs(holder, run_ended, reason):
    spec = policy(leases=True, maxTTL="1h")
    assert decide(LEASED, [finished(ended=run_ended)], spec=spec, store=stored(holder)).reason == reason


def test_a_row_that_a_killed_launcher_left_live_does_not_start_max_ttl_again():
    spec, rows = policy(leases=True, maxTTL="1h"), [header("RUNNING", ended="1m")]
    assert decide(LEASED, rows, spec=spec, store=stored(renewed("100m"))).reason == "LeaseLapsed"


@pytest.mark.parametrize(
    ("holder", "began", "reason"),
    [
        (renewed("1h"), "59m42s", "LeaseLapsed"),
        (renewed("1h"), "58m", "LeaseLapsed"),
        (renewed("1h"), "57m", "RunLive"),
        (released("1h"), "1h", "LeaseReleased"),
        (released("1h"), "59m42s", "RunLive"),  # a launcher writes no row after its release
    ],
)
@pytest.mark.parametrize("row", [header, job])
def test_a_live_row_overrides_a_lapse_only_if_it_is_over_two_minutes_newer(holder, began, reason, row):
    rows = [row("RUNNING", began=began)]
    assert decide(LEASED, rows, spec=policy(leases=True), store=stored(holder), ray=Idle()).reason == reason


def test_a_release_is_no_proof_while_ray_may_yet_answer():
    ruling = decide(YOUNG, spec=policy(**LEASES), store=stored(released("1m")), ray=Silent("524")).ruling
    assert (ruling.reason, ruling.inferred) == ("LeaseReleased", True)


@pytest.mark.parametrize(("max_age", "wanted"), [(None, [False, True]), ("1h", [True, True])])
def test_a_command_asks_ray_under_a_held_lease_only_past_max_age(max_age, wanted):
    spec = policy(**LEASES, maxAge=max_age)
    rulings = [decide(LEASED, spec=spec, store=stored(each("1m"))).ruling for each in (renewed, released)]
    assert list(map(needs_ray, rulings)) == wanted


def sweep_with(sweeps, *holders, keep=None, **facts):
    now = NOW + sweeps.elapsed + timedelta(minutes=5)
    return sweeps.sweep([LEASED], store=stored(*holders, keep=keep, now=now), **facts)[0]


def test_each_lease_gets_a_fresh_ttl_once_the_store_is_back():
    sweeps = Sweeps(**LEASES, confirmations=1)
    sweeps.sweep([LEASED], store=Failure("503"))
    assert [sweep_with(sweeps, renewed("1h")) for _ in range(3)] == ["LeaseHeld", "LeaseHeld", "LeaseLapsed"]


def test_the_holder_with_the_longest_ttl_sets_the_grace_which_is_no_renewal():
    sweeps, patient = Sweeps(**LEASES, confirmations=1), replace(renewed("1h"), ttl=timedelta(minutes=20))
    sweeps.sweep([LEASED], store=Failure("503"))
    assert [sweep_with(sweeps, renewed("1h"), patient) for _ in range(4)] == ["LeaseHeld"] * 4
    assert not sweeps.plan.decisions[0].ruling.case.lease.renewed
    assert sweep_with(sweeps, renewed("1h"), patient) == "LeaseLapsed"


def test_a_release_that_came_while_the_store_was_being_read_counts():
    sweeps = Sweeps(**LEASES)
    sweeps.sweep([LEASED], store=Failure("503"))
    assert sweep_with(sweeps, released("-11m")) == "LeaseReleased"


def test_a_held_lease_gives_its_latest_renewal():
    lease = decide(LEASED, store=stored(renewed("9m"), renewed("2m"))).ruling.case.lease
    assert lease.renewed and "2m" in lease.sentence


def test_work_seen_under_a_held_lease_outlasts_the_lease_and_silence():
    sweeps = Sweeps(**LEASES)
    assert sweep_with(sweeps, renewed("0s"), ray=BUSY) == "LeaseHeld"
    assert sweep_with(sweeps, released("0s"), ray=Silent("524")) == "RayUnreachable"


def test_a_keep_that_came_and_went_between_sweeps_starts_the_count_again():
    sweeps = Sweeps(**LEASES, confirmations=2)
    sweep_with(sweeps, renewed("1h"))
    assert [sweep_with(sweeps, renewed("1h"), keep="-7m") for _ in range(2)] == ["Confirming", "LeaseLapsed"]


def test_a_keep_that_ended_before_the_count_began_does_not_delay_it():
    sweeps = Sweeps(**LEASES, confirmations=2)
    assert [sweep_with(sweeps, renewed("1h"), keep="-5m") for _ in range(2)] == ["Confirming", "LeaseLapsed"]


def test_a_required_notice_starts_the_warning_only_once_it_was_taken():
    notify = {"secretRef": {"name": "hook"}, "required": True}
    sweeps = Sweeps(**LEASES, confirmations=1, warnBefore="6m", notify=notify)
    assert {sweep_with(sweeps, renewed("1h")) for _ in range(5)} == {"Confirming"}
    now = sweeps.plan.facts.now
    outdated = after_notice(sweeps.state, (), [LEASED.identity], NOW, now)
    assert outdated.records[LEASED.identity].planned == sweeps.record(LEASED).planned
    sweeps.deliver_notice()
    assert [sweep_with(sweeps, renewed("1h")) for _ in range(2)] == ["Confirming", "LeaseLapsed"]


def test_the_end_of_a_pause_starts_the_warning_again_and_keeps_the_count():
    sweeps = Sweeps(**LEASES, warnBefore="6m")
    assert [sweep_with(sweeps, renewed("1h"), paused=True) for _ in range(3)][-1] == "LeaseLapsed"
    assert sweeps.record(LEASED).due is None
    assert [sweep_with(sweeps, renewed("1h")) for _ in range(3)] == [*["Confirming"] * 2, "LeaseLapsed"]


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (stored(released("1m")), "Reaped"),
        (stored(released("1m"), renewed("0s")), "Spared"),
        (stored(released("1m"), keep="-1h"), "Spared"),
        (replace(stored(released("1m")), paused="an incident"), "Spared"),
        (CloudError("403"), "Spared"),
    ],
)
async def test_the_store_is_read_after_a_dashboard_that_hangs(change, outcome):
    world = MemoryCloud([LEASED], store=stored(released("1m")))

    async def hang_and_change(call):
        if call.method == "ask":
            await asyncio.sleep(25)
            world.store = change
        elif call.method == "store" and isinstance(world.store, CloudError):
            raise world.store

    (result,) = await reap(
        world, policy(**LEASES), meanwhile=lambda: setattr(world, "before_call", hang_and_change)
    )
    assert result.outcome == outcome


@pytest.mark.looptime
async def test_ray_is_asked_about_a_leased_cluster_without_idle_ttl():
    world = MemoryCloud([LEASED], store=stored(released("1m")))
    world.ray[LEASED.name] = BUSY
    assert (await preview(world.cloud, policy(**LEASES))).decisions[0].reason == "Busy"
