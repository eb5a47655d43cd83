"""What one sweep hands to the next: signs of life, second looks, other policies' records and a full state."""

from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.api.status import Mode, Reason
from ray_reaper.core.cluster import Location, Pool
from ray_reaper.core.evidence.activity import Busy, Idle, Silent
from ray_reaper.core.evidence.facts import Coverage, Peers
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.holds import Origin
from ray_reaper.core.plan import PlanContext
from ray_reaper.core.state import transitions
from ray_reaper.core.state.document import PolicyState, digest, forgotten_by, selection_digest
from ray_reaper.core.state.record import Record, Seen, SentDelete, location_of, merged, observed
from ray_reaper.store.documents import Documents
from tests.support.leased import LEASED_LABELS, LEASES, released, renewed, stored
from tests.support.scene import (
    LABELS,
    NO_REGISTRY,
    NOW,
    ago,
    cluster,
    finished,
    header,
    plan_of,
    policy,
    reach,
)
from tests.support.sweeps import Sweeps, headerless
from tests.support.wording import Naming

BUSY = Busy(("Serve application model is deployed",))
LIVE = header("RUNNING")
KEPT = {**LABELS, "ray-reaper-keep": "true"}


@pytest.fixture
def room(monkeypatch):
    """A state for ten clusters, since a full one of the real size takes long to sweep."""
    monkeypatch.setattr(transitions, "MOST_RECORDS", 10)
    return 10


def look_again(sweeps, subject, rows=(), **facts):
    planned = next(d.ruling for d in sweeps.plan.decisions if d.cluster == subject)
    fresh = plan_of([subject], rows, spec=sweeps.plan.spec, after=sweeps.elapsed, **facts).decisions[0]
    record = transitions.after_second_look(sweeps.record(subject), planned, fresh.ruling)
    sweeps.state = transitions.with_records(sweeps.state, {subject.identity: record})


@pytest.mark.parametrize(("rows", "reason"), [([LIVE], "Confirming"), ([], "NoHeader")])
def test_the_count_starts_again_after_a_second_look_that_gives_another_reason(rows, reason):
    sweeps = Sweeps()
    assert [sweeps.sweep() for _ in range(3)][-1] == ["NoHeader"]
    look_again(sweeps, cluster(), rows)
    assert sweeps.sweep() == sweeps.sweep() == [reason]


def test_policies_still_overlap_after_a_second_look():
    sweeps, documents = Sweeps(), Documents(None, lambda: NOW)
    sweeps.sweep(rows=[finished()])
    documents.publish("theirs", replace(sweeps.state, policy="theirs"))
    sweeps.elapsed += timedelta(seconds=5)
    look_again(sweeps, cluster(), [LIVE])
    documents.publish("ours", sweeps.state)
    assert documents.overlapping("ours") == ["theirs"]


def test_work_that_only_a_second_look_saw_is_remembered():
    sweeps = Sweeps(idleTTL="1h", dryRun=True)
    sweeps.sweep(rows=[finished()], ray=Idle())
    look_again(sweeps, cluster(), [finished()], ray=BUSY)
    assert sweeps.sweep(rows=[finished()], ray=Failure("524")) == ["RayUnreachable"]


@pytest.mark.parametrize(("seconds_later", "reason"), [(-1, "RayUnreachable"), (0, "RunFinished")])
def test_a_slow_sweep_does_not_undo_a_later_second_look(seconds_later, reason):
    sweeps = Sweeps(idleTTL="1h", dryRun=True)
    sweeps.sweep(rows=[finished()], ray=Idle())
    look_again(sweeps, cluster(), [finished()], ray=BUSY)
    probed_at = NOW + sweeps.elapsed + timedelta(seconds=seconds_later)
    assert sweeps.sweep(rows=[finished()], ray=Idle(), probed_at=probed_at, later="1m") == [reason]
    assert sweeps.sweep(rows=[finished()], ray=Silent("403", lasting=True)) == [reason]


def test_a_slow_sweep_is_believed_when_it_found_work():
    sweeps = Sweeps(idleTTL="1h")
    sweeps.sweep(rows=[LIVE], ray=BUSY)
    assert sweeps.sweep(rows=[LIVE], ray=BUSY, probed_at=NOW) == ["Busy"]


def test_a_second_look_that_ray_does_not_answer_does_not_take_back_that_it_was_busy():
    sweeps = Sweeps(idleTTL="1h", maxAge="1h")
    sweeps.sweep(rows=[finished()], ray=BUSY)
    look_again(sweeps, cluster(), [finished()], ray=Failure("524"))
    assert sweeps.record().seen.activity == "busy"


def test_max_ttl_with_no_known_end_runs_from_the_first_sweep_that_saw_it_finished():
    sweeps, rows = Sweeps(maxTTL="1h", confirmations=1), [header("COMPLETED")]
    sweeps.sweep(rows=rows)
    sweeps.sweep(registry=Failure("503"))
    assert sweeps.sweep(rows=rows, later="54m59s") == ["WithinTTL"]
    assert sweeps.sweep(rows=rows, later="1s") == ["RunFinished"]


def test_max_ttl_starts_again_after_a_rerun_or_another_registry():
    sweeps, rows = Sweeps(maxTTL="1h", confirmations=1), [header("COMPLETED")]
    sweeps.sweep(rows=rows), sweeps.sweep(rows=[LIVE])
    assert sweeps.sweep(rows=rows, later="2h") == ["WithinTTL"]
    sweeps.edit(project="other")
    assert sweeps.sweep(rows=rows, later="2h") == ["WithinTTL"]


def test_idleness_runs_from_the_last_sweep_that_saw_it_busy():
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(rows=[LIVE], ray=BUSY)
    sweeps.edit(selector={"matchAll": True})
    assert sweeps.sweep(rows=[LIVE], ray=Idle(), later="59m59s") == ["RunLive"]
    assert sweeps.sweep(rows=[LIVE], ray=Idle(), later="1s") == ["Idle"]


UNHEARD = pytest.mark.parametrize(
    "unheard",
    [
        {"ray": Failure("524")},
        {"registry": Failure("503")},
        {"clusters": [], "unread_regions": {"us-central1": Failure("503")}},
    ],
    ids=["Ray silent", "Ray not asked", "region unread"],
)


@UNHEARD
def test_a_busy_cluster_is_not_idle_while_ray_goes_unheard(unheard):
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(rows=[LIVE], ray=BUSY), sweeps.sweep(rows=[LIVE], later="5h", **unheard)
    assert sweeps.sweep(rows=[LIVE], ray=Idle(), later="59m59s") == ["RunLive"]
    assert sweeps.sweep(rows=[LIVE], ray=Idle(), later="1s") == ["Idle"]


@UNHEARD
def test_an_idle_cluster_stays_idle_while_ray_goes_unheard(unheard):
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(rows=[LIVE], ray=BUSY), sweeps.sweep(rows=[LIVE], ray=Idle())
    sweeps.sweep(rows=[LIVE], later="1h", **unheard)
    assert sweeps.sweep(rows=[LIVE], ray=Idle()) == ["Idle"]


@pytest.mark.parametrize("subject", [cluster(), cluster(age="10m")], ids=["old", "young"])
def test_a_finished_cluster_that_was_busy_waits_for_ray_to_say_otherwise(subject):
    sweeps, scene = Sweeps(idleTTL="1h"), ([subject], [finished(ended="1m")])
    sweeps.sweep(*scene, ray=BUSY)
    assert [sweeps.sweep(*scene, ray=Failure("524")) for _ in range(2)] == [["RayUnreachable"]] * 2
    assert "busy" in sweeps.plan.decisions[0].message
    assert sweeps.sweep(*scene, ray=Idle()) == ["RunFinished"]


def test_a_finished_cluster_that_was_busy_goes_once_it_is_in_error():
    sweeps = Sweeps(idleTTL="1h")
    sweeps.sweep(rows=[finished()], ray=BUSY)
    assert sweeps.sweep([cluster(state="ERROR")], [finished()]) == ["RunFinished"]


@pytest.mark.parametrize("state", ["UPDATING", "REBOOTING", "7"])
@pytest.mark.parametrize(
    ("fields", "facts"),
    [
        ({"idleTTL": "1h"}, {"rows": [finished()]}),
        ({"idleTTL": "1h"}, {"rows": [finished("other")]}),
        (LEASES, {"store": stored(released("1m"))}),
        (LEASES, {"store": stored(renewed("1h"))}),
    ],
    ids=["finished", "no header", "released", "lapsed"],
)
def test_a_busy_cluster_is_not_deleted_while_it_is_resized(fields, facts, state):
    sweeps, labels = Sweeps(**fields, confirmations=1), LEASED_LABELS if "store" in facts else LABELS
    assert sweeps.sweep([cluster(labels=labels)], ray=BUSY, **facts) == ["Busy"]
    assert sweeps.sweep([cluster(labels=labels, state=state)], **facts) == ["RayUnreachable"]


@pytest.mark.parametrize(
    "edit", [{"idleTTL": None}, {"dryRun": True}, {"selector": {"matchAll": True}}, {"regions": ["us-east4"]}]
)
def test_no_edit_loses_work_that_was_seen(edit):
    sweeps = Sweeps(idleTTL="1h", regions=["us-central1"])
    fields = dict(sweeps.fields)
    sweeps.sweep(rows=[finished()], ray=BUSY)
    sweeps.edit(**edit)
    sweeps.sweep([] if "regions" in edit else None, [finished()], ray=Failure("524"))
    sweeps.edit(**fields)
    assert sweeps.sweep(rows=[finished()], ray=Failure("524")) == ["RayUnreachable"]


def test_a_delete_that_never_starts_stays_due_while_others_take_their_turn():
    sweeps, fleet = Sweeps(limits={"maxDeletes": 1}), headerless(2)
    for later in ("0", "1m", "1m", "1m"):
        sweeps.sweep(fleet, [finished("run-0000"), finished("run-0001")], later=later)
    assert [sweeps.record(each).due.since for each in fleet] == [NOW, ago("-1m")]


def test_a_sign_of_life_outlasts_a_time_without_idle_ttl():
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(rows=[LIVE], ray=Idle(NOW))
    sweeps.edit(idleTTL=None), sweeps.sweep(rows=[LIVE]), sweeps.edit(idleTTL="1h")
    assert sweeps.sweep(rows=[LIVE], ray=Idle()) == ["RunLive"]


def test_a_cluster_with_no_create_time_has_signs_of_life_too():
    sweeps, undated = Sweeps(idleTTL="1h"), cluster(age=None)
    sweeps.sweep([undated], ray=Idle(NOW))
    assert sweeps.record(undated).seen.last_used == NOW


@pytest.mark.parametrize("end", ["last_end", "future_end"])
def test_an_end_in_the_future_counts_from_when_it_was_first_seen(end):
    sweeps, ray = Sweeps(idleTTL="1h", confirmations=1), Idle(**{end: ago("-900d")})
    found = [sweeps.sweep(rows=[LIVE], ray=ray, later=later)[0] for later in ("0", "59m59s", "1s")]
    assert found == ["RunLive", "RunLive", "Idle"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"state": "REBOOTING"}, "RunLive"),
        ({"pools": (Pool("n1-standard-4", 3),)}, "RunLive"),
        ({"pools": (Pool("n1-standard-4", 1),)}, "Idle"),
    ],
    ids=["reboot", "growth", "shrinking"],
)
def test_a_reboot_and_a_pool_that_grows_are_signs_of_life(change, reason):
    sweeps, subject = Sweeps(idleTTL="1h", confirmations=1), cluster(pools=(Pool("n1-standard-4", 2),))
    sweeps.sweep([subject], [LIVE], ray=Idle()), sweeps.sweep([replace(subject, **change)], [LIVE])
    assert sweeps.sweep([replace(subject, **change | {"state": "RUNNING"})], [LIVE], ray=Idle()) == [reason]


def test_a_use_between_two_sweeps_starts_the_count_again():
    sweeps = Sweeps(idleTTL="10m", confirmations=2)
    sweeps.sweep(rows=[LIVE], ray=Idle(), later="0")
    found = [sweeps.sweep(rows=[LIVE], ray=Idle(ago("-1m")), later="1h")[0] for _ in range(2)]
    assert found == ["Confirming", "Idle"]


def test_one_busy_cluster_does_not_reset_anothers_idleness():
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep([cluster("other")], ray=BUSY)
    assert sweeps.sweep(rows=[LIVE], ray=Idle()) == ["Idle"]


def test_the_most_confirmations_that_a_policy_may_ask_can_be_reached():
    sweeps = Sweeps(confirmations=100)
    assert [sweeps.sweep()[0] for _ in range(102)] == ["Confirming"] * 99 + ["NoHeader"] * 3


def test_the_first_sight_of_stopping_is_remembered():
    sweeps, stopping = Sweeps(), cluster(state="STOPPING")
    sweeps.sweep([stopping], later="0"), sweeps.sweep([stopping])
    assert sweeps.record(stopping).first_stopping == NOW


def test_past_its_capacity_inferred_verdicts_wait_and_proven_ones_do_not(room):
    fleet = headerless(room)
    sweeps = Sweeps(confirmations=1, limits={"maxNoHeader": 9999, "maxDeletes": 9999})
    assert sweeps.sweep([*fleet, cluster()], [finished()]) == ["RunFinished", *["Confirming"] * room]
    assert (len(sweeps.state.records), sweeps.state.left_out) == (room, 1)
    was_full = sweeps.state.last_full
    assert (sweeps.sweep(fleet, ray=Idle()), sweeps.state.left_out) == (["NoHeader"] * room, 0)
    assert sweeps.state.last_full == was_full == NOW + timedelta(minutes=5)


@pytest.mark.parametrize(
    ("labels", "newcomers_labels"),
    [(LABELS, LABELS), (KEPT, LABELS), (LABELS, KEPT)],
    ids=["all planned", "only the newcomer is planned", "only the newcomer is kept"],
)
def test_newcomers_push_no_record_out_of_a_full_state(room, labels, newcomers_labels):
    sweeps, fleet = Sweeps(), [replace(each, labels=labels) for each in headerless(room)]
    sweeps.sweep(fleet), sweeps.sweep([cluster("a-newcomer", labels=newcomers_labels), *fleet])
    assert sweeps.state.records.keys() == {each.identity for each in fleet}


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_delete_that_is_due_gets_a_record_in_a_full_state(room, dry_run):
    sweeps, fleet = Sweeps(dryRun=dry_run), headerless(room)
    sweeps.sweep(fleet)
    assert sweeps.sweep([*fleet, cluster()], [finished()])[0] == "RunFinished"
    record = sweeps.state.records.get(cluster().identity)
    assert record is None if dry_run else record.due is not None


def test_a_busy_cluster_that_found_no_room_is_not_taken_for_long_idle(room):
    fleet = headerless(room + 1)
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(fleet, ray=BUSY)
    assert fleet[-1].identity not in sweeps.state.records
    assert sweeps.sweep(fleet[-1:], ray=Idle()) == ["WithinTTL"]


def test_one_projects_many_clusters_leave_another_its_record(room):
    small = cluster("z", project="small", number=5, pools=())
    sweeps = Sweeps()
    sweeps.sweep([*headerless(room + 5), small])
    assert small.identity in sweeps.state.records


def test_the_order_of_a_selectors_labels_does_not_start_the_count_again():
    sweeps = Sweeps(confirmations=2, selector={"matchLabels": LABELS})
    sweeps.sweep()
    sweeps.edit(selector={"matchLabels": dict(reversed(LABELS.items()))})
    assert sweeps.sweep() == ["NoHeader"]


@pytest.mark.parametrize(
    ("facts", "due"),
    [({"rows": [LIVE]}, False), ({"registry": Failure("503")}, True)],
    ids=["live", "unread"],
)
def test_a_delete_stays_due_after_a_second_look_that_could_not_judge(facts, due):
    sweeps = Sweeps()
    sweeps.sweep(rows=[finished()], later="0")
    look_again(sweeps, cluster(), **facts)
    assert (sweeps.record().due is not None) == due


def listed(*places):
    return Coverage(listed=frozenset(Location(*place.split("/")) for place in places))


@pytest.mark.parametrize(
    ("clusters", "coverage", "remembered"),
    [
        ([], listed("acme-ml/us-central1"), False),
        ([], listed("1234/us-central1"), False),
        ([], listed(), True),
        ([], listed("acme-ml/us-east4", "other/us-central1"), True),
        ([cluster(labels={})], listed("acme-ml/us-central1"), True),
        ([cluster(age="1m")], listed("acme-ml/us-central1"), False),
    ],
    ids=["by id", "by number", "unread", "elsewhere", "unselected", "replaced"],
)
def test_a_record_ends_only_once_its_location_was_listed_without_its_cluster(clusters, coverage, remembered):
    sweeps = Sweeps()
    sweeps.sweep(ray=BUSY)
    sweeps.sweep(clusters, coverage=coverage)
    assert (cluster().identity in sweeps.state.records) == remembered


@pytest.mark.parametrize(
    ("meanwhile", "reason"),
    [
        ({"clusters": [], "unread_regions": {"us-central1": Failure("503")}}, "NoHeader"),
        ({"clusters": [], "coverage": Coverage(unfound=Failure("503"))}, "NoHeader"),
        ({"clusters": [cluster(labels={})]}, "Confirming"),
        ({"clusters": [], "coverage": listed("acme-ml/us-east4")}, "Confirming"),
    ],
    ids=["region unread", "projects unread", "relabelled", "out of the policy's places"],
)
def test_a_cluster_that_left_the_policy_and_came_back_is_confirmed_and_warned_of_again(meanwhile, reason):
    sweeps = Sweeps(confirmations=2, warnBefore="1h")
    sweeps.sweep(), sweeps.sweep(**meanwhile)
    assert sweeps.sweep(later="7d") == [reason]


def test_a_record_ends_after_30_days_unseen():
    sweeps = Sweeps()
    sweeps.sweep(ray=BUSY), sweeps.sweep([], coverage=listed(), later="30d")
    assert sweeps.state.records
    sweeps.sweep([], coverage=listed(), later="1s")
    assert not sweeps.state.records


def told(**seen):
    return Peers(
        {cluster().identity: (Seen(**seen), Origin("team/other", ago("10m"), "gs://b/state/x.json"))}
    )


@pytest.mark.parametrize(
    "context", [None, PlanContext(PolicyState(), 1, Mode.ENFORCE)], ids=["command", "sweep"]
)
def test_work_that_another_policy_saw_counts_and_is_said_to_be_its_word(context):
    peers = told(activity="busy", answered_at=ago("10m"), last_used=ago("10m"))
    for ray, reason in [(Idle(), "WithinTTL"), (Failure("524"), "RayUnreachable")]:
        plan = plan_of([cluster()], spec=policy(idleTTL="1h"), ray=ray, peers=peers, context=context)
        assert plan.decisions[0].reason == reason
        assert plan.decisions[0].message == Naming("team/other", "10m", "gs://b/state/x.json")


@pytest.mark.parametrize(("idle_at", "activity"), [("9m", "idle"), ("10m", "busy"), ("11m", "busy")])
def test_the_later_answer_wins_and_no_sign_of_life_is_lost(idle_at, activity):
    busy = Seen(activity="busy", answered_at=ago("10m"), last_used=ago("10m"))
    idle = Seen(activity="idle", answered_at=ago(idle_at), last_used=ago("1h"))
    assert merged(busy, idle) == merged(idle, busy)
    assert (merged(busy, idle).activity, merged(busy, idle).last_used) == (activity, ago("10m"))


def test_a_full_state_keeps_a_delete_then_what_is_listed_and_dates_what_it_drops(room):
    sweeps, fleet = Sweeps(), headerless(room)
    sweeps.sweep(fleet, ray=Idle(ago("1h")), later="0")
    sent = sweeps.record(fleet[-1])._replace(delete=SentDelete(Reason.NO_HEADER, "no header", 1))
    sweeps.state = transitions.with_records(sweeps.state, {fleet[-1].identity: sent})
    listed_now = [*fleet[1:-1], cluster("a-newcomer")]
    sweeps.sweep(listed_now, coverage=listed())
    assert sweeps.state.records.keys() == {each.identity for each in (*listed_now, fleet[-1])}
    assert sweeps.state.forgotten_at == ago("1h")
    sweeps.sweep([*listed_now, cluster("another")], ray=Idle(ago("1h")), coverage=listed())
    assert sweeps.state.forgotten_at == NOW + sweeps.elapsed


def test_a_cluster_that_was_listed_and_not_selected_loses_its_count_although_another_project_is_unread():
    sweeps = Sweeps()
    sweeps.sweep(), sweeps.sweep([cluster(labels={})], coverage=Coverage(unfound=Failure("503")))
    assert sweeps.record().planned is None


def test_a_record_that_was_never_listed_is_kept():
    sweeps = Sweeps()
    sweeps.state = PolicyState(records={cluster().identity: Record("acme-ml")})
    sweeps.sweep([], coverage=listed())
    assert sweeps.record() == Record("acme-ml")


def test_the_later_listing_gives_the_pools_sizes():
    earlier, later = Seen(ago("10m"), (1,)), Seen(ago("5m"), (8,))
    assert merged(earlier, later) == merged(later, earlier) == merged(Seen(), later) == merged(later, Seen())
    assert merged(earlier, later) == later


def test_two_idle_answers_are_no_sign_of_life_and_a_tie_does_not_hide_a_session():
    earlier, later = (Seen(activity="idle", answered_at=ago(each)) for each in ("10m", "5m"))
    assert merged(earlier, later).last_used is None
    assert merged(later._replace(activity="connected"), later).activity == "connected"


def test_work_is_a_sign_of_life_when_it_is_seen_and_a_sign_from_a_fast_clock_is_no_later_than_now():
    assert observed(Seen(), cluster(), BUSY, (), NOW, NOW).last_used == NOW
    assert observed(Seen(last_used=ago("-1h")), cluster(), Idle(), (), NOW, NOW).last_used == NOW
    assert observed(Seen(), cluster(), Idle(NOW), (), NOW, NOW).future_sign is None


def test_work_that_another_policy_saw_is_not_taken_to_go_on_until_a_sweep_that_never_listed_the_cluster():
    context = PlanContext(PolicyState(last_sweep=ago("5m")), 1, Mode.ENFORCE)
    peers = told(activity="busy", answered_at=ago("90m"), last_used=ago("90m"))
    (decision,) = plan_of([cluster()], ray=Idle(), peers=peers, context=context).decisions
    assert decision.ruling.case.idle_since == ago("90m")


def test_an_idle_answer_is_doubted_if_work_was_seen_at_the_very_end_of_the_sweep():
    peers = told(activity="busy", answered_at=NOW)
    plan = plan_of([cluster()], [finished()], ray=Idle(), peers=peers, probed_at=ago("1s"))
    assert plan.decisions[0].reason == "RayUnreachable"


@pytest.mark.parametrize(
    ("own", "ray", "theirs"),
    [
        (BUSY, Failure("524"), {"activity": "busy"}),
        (None, BUSY, {"activity": "busy"}),
        (None, Idle(ago("1m")), {"activity": "idle", "last_used": ago("1h")}),
    ],
)
def test_what_the_policy_saw_itself_is_not_put_down_to_another(own, ray, theirs):
    sweeps = Sweeps(idleTTL="1h")
    sweeps.sweep(ray=own, later="0")
    sweeps.sweep(ray=ray, peers=told(answered_at=ago("10m"), **theirs))
    assert sweeps.plan.decisions[0].ruling.case.seen_by is None


def test_the_digest_of_a_selection_stays_as_it_is_stored():
    spec = policy(selector={"matchLabels": LABELS, "namePrefix": "sf-"})
    assert (selection_digest(spec), digest("text")) == ("5334318695be0b18", "d7f35fa228381a1c")


@pytest.mark.parametrize(
    ("theirs", "reason"),
    [
        ({}, "WithinTTL"),
        ({"forgotten_at": None}, "Idle"),
        ({"records": {cluster().identity: Record("acme-ml")}}, "Idle"),
        ({"reach": reach("other")}, "Idle"),
        ({"allowance": reach("other")}, "Idle"),
    ],
    ids=["left out", "nothing lost", "recorded", "elsewhere", "not allowed"],
)
def test_a_command_does_not_take_a_cluster_that_a_full_policy_left_out_for_long_idle(theirs, reason):
    states = [PolicyState(**{"forgotten_at": ago("5m")} | theirs), PolicyState(forgotten_at=ago("90m"))]
    peers = Peers(forgotten=forgotten_by(states, [cluster()]))
    spec = policy(**NO_REGISTRY, idleTTL="1h")
    assert plan_of([cluster()], spec=spec, ray=Idle(), peers=peers).decisions[0].reason == reason


def test_a_policy_with_a_record_of_its_own_goes_by_that():
    sweeps = Sweeps(**NO_REGISTRY, idleTTL="1h", confirmations=1)
    sweeps.sweep(ray=Idle())
    assert sweeps.sweep(ray=Idle(), peers=Peers(forgotten={cluster().identity: Seen(last_used=NOW)})) == [
        "Idle"
    ]


def test_a_cluster_that_found_no_room_may_be_busy_until_ray_answers_even_once_it_has_a_record(room):
    sweeps, fleet, rows = Sweeps(), headerless(room + 1), [finished(f"run-{room:04}")]
    sweeps.sweep(fleet, rows, ray=BUSY)
    sweeps.sweep([], unread_regions={"us-central1": Failure("503")})
    for _ in range(2):
        assert sweeps.sweep(fleet[-1:], rows, ray=Silent("403", lasting=True)) == ["RayUnreachable"]
        assert sweeps.plan.decisions[0].message == Naming("too full", without=["last gave"])
    assert sweeps.sweep(fleet[-1:], rows, ray=Idle()) == ["RunFinished"]


@pytest.mark.parametrize(
    ("age", "left_out", "reason"),
    [
        ("2h", 1, "RayUnreachable"),
        ("40m", 1, "RayUnreachable"),
        (None, 1, "TooYoung"),
        ("39m", 1, "NoHeader"),
        ("2h", 0, "NoHeader"),
    ],
)
def test_a_command_needs_rays_answer_for_a_cluster_that_a_full_policy_may_have_seen(age, left_out, reason):
    subject, full = (
        cluster(age=age),
        PolicyState(last_full=ago("40m")) if left_out else PolicyState(forgotten_at=ago("40m")),
    )
    forgotten = forgotten_by([full], [subject])
    plan = plan_of([subject], [finished("other")], ray=Silent("503"), peers=Peers(forgotten=forgotten))
    assert (plan.decisions[0].reason, forgotten[subject.identity].in_use) == (reason, reason != "NoHeader")


def test_a_command_says_that_idle_time_counts_from_another_policys_loss():
    peers = Peers(forgotten=forgotten_by([PolicyState(forgotten_at=ago("5m"))], [cluster()]))
    plan = plan_of([cluster()], spec=policy(**NO_REGISTRY, idleTTL="1h"), ray=Idle(), peers=peers)
    assert plan.decisions[0].message == Naming("memory", "5m ago")


def test_a_record_is_in_the_location_of_its_cluster():
    assert location_of(cluster().identity, Record("acme-ml")) == cluster().location
