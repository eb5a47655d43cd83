"""What one sweep hands to the next: signs of life, second looks, a full memory and a damaged one."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from ray_reaper.core.memory import capacity, transitions
from ray_reaper.core.memory.capacity import CAPACITY
from ray_reaper.core.memory.codec import load, store
from ray_reaper.core.memory.state import ClusterState, Memory, key_of
from ray_reaper.core.memory.transitions import after_notice, after_second_look

from ray_reaper.api.status import Mode, Reason, StoredMemory
from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.core.evidence.facts import Coverage
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import History
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import Places
from tests.support.leased import LEASED_LABELS, LEASES, released, renewed, stored
from tests.support.scene import LABELS, NO_REGISTRY, NOW, ago, cluster, finished, header, plan_of, policy
from tests.support.sweeps import Sweeps, headerless

BUSY = Busy(("Serve application model is deployed",))
LIVE = header("RUNNING")


@pytest.fixture
def room(monkeypatch):
    """A memory for ten clusters, since a full one of the real size takes long to sweep."""
    for module in (capacity, transitions):
        monkeypatch.setattr(module, "CAPACITY", 10)
    return 10


def look_again(sweeps, subject, rows=(), **facts):
    planned = next(d.ruling for d in sweeps.plan.decisions if d.cluster == subject)
    fresh = plan_of([subject], rows, spec=sweeps.plan.spec, after=sweeps.elapsed, **facts).decisions[0]
    sweeps.stored = store(after_second_look(sweeps.plan.memory, planned, fresh.ruling))


@pytest.mark.parametrize(("rows", "reason"), [([LIVE], "Confirming"), ([], "NoHeader")])
def test_the_count_starts_again_after_a_second_look_that_gives_another_reason(rows, reason):
    sweeps = Sweeps()
    assert [sweeps.sweep() for _ in range(3)][-1] == ["NoHeader"]
    look_again(sweeps, cluster(), rows)
    assert sweeps.sweep() == sweeps.sweep() == [reason]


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
    assert sweeps.sweep(rows=[finished()], ray=Failure("524")) == [reason]


def test_a_slow_sweep_is_believed_when_it_found_work():
    sweeps = Sweeps(idleTTL="1h")
    sweeps.sweep(rows=[LIVE], ray=BUSY)
    assert sweeps.sweep(rows=[LIVE], ray=BUSY, probed_at=NOW) == ["Busy"]


def test_only_a_sweep_takes_back_that_ray_was_busy():
    sweeps = Sweeps(idleTTL="1h", maxAge="1h")
    sweeps.sweep(rows=[finished()], ray=BUSY)
    look_again(sweeps, cluster(), [finished()], ray=Idle())
    assert [state.still_busy for state in load(sweeps.stored, NOW + sweeps.elapsed).states.values()] == [True]


def test_a_second_look_starts_the_count_again_when_the_memory_is_full(room):
    sweeps, fleet = Sweeps(limits={"maxNoHeader": 9999}), headerless(room)
    sweeps.sweep(fleet), sweeps.sweep(fleet)
    look_again(sweeps, fleet[0], [header("RUNNING", "run-0000")])
    assert sweeps.sweep(fleet[:2]) == ["NoHeader", "Confirming"]


def test_work_that_a_second_look_had_no_room_to_note_is_not_taken_for_idleness(room):
    sweeps = Sweeps(idleTTL="1h", limits={"maxNoHeader": 9999})
    sweeps.sweep([cluster(), *headerless(room)], [finished()], ray=Idle())
    look_again(sweeps, cluster(), [finished()], ray=BUSY)
    assert len(sweeps.stored.clusters["us-central1"]) == room
    assert sweeps.sweep(rows=[LIVE], ray=Idle()) == ["RunLive"]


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


def test_work_that_was_seen_holds_nothing_once_the_policy_stops_asking_ray():
    sweeps = Sweeps(idleTTL="1h")
    sweeps.sweep(rows=[finished()], ray=BUSY)
    sweeps.edit(idleTTL=None)
    assert sweeps.sweep(rows=[finished()]) == ["RunFinished"]


def test_a_delete_that_never_starts_stays_due_while_others_take_their_turn():
    sweeps, fleet = Sweeps(limits={"maxDeletes": 1}), headerless(2)
    for later in ("0", "1m", "1m", "1m"):
        sweeps.sweep(fleet, [finished("run-0000"), finished("run-0001")], later=later)
    assert [sweeps.plan.memory.state_of(each).first_due for each in fleet] == [NOW, ago("-1m")]


def test_a_due_delete_that_the_memory_has_no_room_for_is_counted_as_left_out(room):
    sweeps, fleet = Sweeps(limits={"maxNoHeader": 9999}), headerless(room)
    sweeps.sweep([*fleet, cluster()], [finished()])
    assert (len(sweeps.plan.due), sweeps.plan.memory.left_out) == (1, 1)


def test_a_sign_of_life_outlasts_a_time_without_idle_ttl():
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(rows=[LIVE], ray=Idle(NOW))
    sweeps.edit(idleTTL=None), sweeps.sweep(rows=[LIVE]), sweeps.edit(idleTTL="1h")
    assert sweeps.sweep(rows=[LIVE], ray=Idle()) == ["RunLive"]


def test_a_cluster_with_no_create_time_has_signs_of_life_too():
    sweeps, undated = Sweeps(idleTTL="1h"), cluster(age=None)
    sweeps.sweep([undated], ray=Idle(NOW))
    assert sweeps.plan.memory.state_of(undated).last_busy == NOW


def test_a_second_look_remembers_work_on_a_cluster_of_which_nothing_was_remembered():
    sweeps, subject, ended = (
        Sweeps(**LEASES, dryRun=True),
        cluster(labels=LEASED_LABELS),
        stored(released("1m")),
    )
    sweeps.sweep([subject], store=ended)
    assert sweeps.plan.memory.states == {}
    look_again(sweeps, subject, store=ended, ray=BUSY)
    assert sweeps.sweep([subject], store=ended, ray=Failure("524")) == ["RayUnreachable"]


def test_one_busy_cluster_does_not_reset_anothers_idleness():
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep([cluster("other")], ray=BUSY)
    assert sweeps.sweep(rows=[LIVE], ray=Idle()) == ["Idle"]


def test_a_cluster_with_nothing_to_remember_takes_no_room():
    for fields, rows in [
        ({}, [LIVE]),
        ({"maxTTL": "9h"}, [finished()]),
        ({"minAge": "9h"}, [header("FAILED")]),
    ]:
        sweeps = Sweeps(**fields)
        assert len(sweeps.sweep(rows=rows)) == 1
        assert (sweeps.stored.clusters, sweeps.stored.crowded_at) == ({}, None)


@pytest.mark.parametrize(
    ("fields", "subject", "facts"),
    [
        ({"idleTTL": "9h"}, cluster(), {"ray": Idle(ago("2h"))}),
        ({"idleTTL": "9h"}, cluster(start_time=ago("1h")), {"ray": Idle(ago("90m"))}),
        (LEASES, cluster(labels=LEASED_LABELS), {"ray": Idle(ago("1m")), "store": stored(renewed("0s"))}),
    ],
    ids=["at its creation", "before its start", "no idleTTL"],
)
def test_a_sign_of_life_that_moves_no_idle_time_takes_no_room(fields, subject, facts):
    sweeps = Sweeps(**NO_REGISTRY | fields)
    assert len(sweeps.sweep([subject], **facts)) == 1 and sweeps.plan.memory.states == {}


def test_the_most_confirmations_that_a_policy_may_ask_can_be_reached():
    sweeps = Sweeps(confirmations=100)
    assert [sweeps.sweep()[0] for _ in range(102)] == ["Confirming"] * 99 + ["NoHeader"] * 3


def test_the_first_sight_of_stopping_is_remembered():
    sweeps, stopping = Sweeps(), cluster(state="STOPPING")
    sweeps.sweep([stopping], later="0"), sweeps.sweep([stopping])
    assert sweeps.plan.memory.state_of(stopping).first_stopping == NOW


def test_past_the_memorys_capacity_the_rest_wait_their_turn():
    fleet = headerless(CAPACITY + 2)
    sweeps = Sweeps(confirmations=1, limits={"maxNoHeader": 9999, "maxDeletes": 9999})
    assert sweeps.sweep(fleet).count("Confirming") == 2
    assert len(sweeps.plan.memory.states) == CAPACITY == 1000
    assert all(note.last_tried for note in sweeps.plan.memory.states.values())
    assert len(json.dumps(sweeps.stored.to_json())) < 100_000
    assert sweeps.sweep(fleet[-2:]) == ["NoHeader"] * 2


def test_newcomers_push_no_count_out_of_a_full_memory_and_proven_orphans_need_no_room(room):
    fleet = headerless(room)
    sweeps = Sweeps(confirmations=2, limits={"maxNoHeader": 9999, "maxDeletes": 9999})
    sweeps.sweep(fleet)
    reasons = sweeps.sweep([cluster("a-newcomer"), cluster(), *fleet], [finished()])
    assert reasons == ["RunFinished", *["NoHeader"] * room, "Confirming"]
    assert len(sweeps.plan.memory.states) == room


def test_a_busy_cluster_that_found_no_room_is_not_taken_for_long_idle(room):
    fleet = headerless(room + 1)
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(fleet, ray=BUSY)
    assert sweeps.sweep(fleet[-1:], ray=Idle()) == ["WithinTTL"]


def test_a_cluster_is_idle_since_the_later_of_its_own_note_and_a_crowded_sweep():
    memory = Memory(
        overflowed_at={"1234": ago("2h")}, states={key_of(cluster()): ClusterState(last_busy=ago("5m"))}
    )
    plan = plan_of(
        [cluster()], spec=policy(idleTTL="1h"), ray=Idle(), history=History(memory, 1, Mode.DRY_RUN)
    )
    assert plan.decisions[0].reason == "WithinTTL"


@pytest.mark.parametrize(
    "damage",
    [
        lambda words: words[:4],
        lambda words: words[:5],
        lambda words: [words[0], "Nonsense", *words[2:]],
        lambda words: [*words[:2], "101", *words[3:]],
        lambda words: [*words[:4], "-", *words[5:]],
        lambda words: [*words[:2], "many", *words[3:]],
        lambda words: [*words[:3], "-", *words[4:]],
        lambda words: [*words[:4], "9" * 30, *words[5:]],
        lambda words: [*words[:4], "0", *words[5:]],
    ],
)
def test_a_damaged_note_never_hastens_a_delete(damage):
    sweeps = Sweeps()
    sweeps.sweep(), sweeps.sweep()
    (line,) = sweeps.stored.clusters["us-central1"]
    damaged = {"us-central1": [" ".join(damage(line.split()))]}
    sweeps.stored = sweeps.stored.model_copy(update={"clusters": damaged})
    assert sweeps.sweep() == ["Confirming"]


@pytest.mark.parametrize("missing", [3, 4], ids=["first", "last"])
def test_a_count_that_has_lost_one_of_its_times_is_forgotten(missing):
    sweeps = Sweeps()
    sweeps.sweep()
    words = sweeps.stored.clusters["us-central1"][0].split()
    words[missing] = "-"
    damaged = sweeps.stored.model_copy(update={"clusters": {"us-central1": [" ".join(words)]}})
    assert list(load(damaged, NOW + sweeps.elapsed).states.values()) == [ClusterState()]


def test_a_stores_recovery_counts_as_now_if_it_is_dated_later():
    assert Memory(store_recovered_at=ago("-1h")).store_back_at(NOW) == NOW


def test_a_memory_of_an_unknown_version_is_not_trusted():
    sweeps = Sweeps()
    sweeps.sweep()
    assert load(sweeps.stored, NOW + sweeps.elapsed).states
    assert load(sweeps.stored.model_copy(update={"version": 2}), NOW) == Memory()


def test_the_stored_format_of_the_first_release_still_opens():
    stored = {
        "version": 1,
        "scope": "2052e6efb24156ce",
        "dryRun": False,
        "clusters": {"us-central1": ["070f9a6921837122 NoHeader 2 1798189500000 1798189800000 - - - -"]},
    }
    sweeps = Sweeps()
    sweeps.stored = StoredMemory.model_validate(stored)
    assert sweeps.sweep(later="15m") == ["NoHeader"]


def test_the_order_of_a_selectors_labels_does_not_start_the_count_again():
    sweeps = Sweeps(confirmations=2, selector={"matchLabels": LABELS})
    sweeps.sweep()
    sweeps.edit(selector={"matchLabels": dict(reversed(LABELS.items()))})
    assert sweeps.sweep() == ["NoHeader"]


def test_old_signs_of_life_give_way_to_a_count_and_do_not_fill_the_memory(room):
    fleet = [cluster(f"c{number}", age="9h") for number in range(room + 1)]
    sweeps = Sweeps(**NO_REGISTRY, idleTTL="1h", minAge="10h", maxAge="11h")
    sweeps.sweep(fleet, ray=Idle(ago("5h")))
    for _ in range(3):
        reasons = sweeps.sweep([*fleet, cluster("old", age="12h")], ray=Idle(ago("5h")))
    assert (reasons[0], sweeps.plan.memory.left_out) == ("MaxAgeExceeded", 0)


@pytest.mark.parametrize(("job_ended", "left_out"), [("59m", 1), ("1h", 0)])
def test_a_sign_of_life_is_missed_only_while_it_could_change_a_verdict(room, job_ended, left_out):
    sweeps = Sweeps(**NO_REGISTRY, idleTTL="1h", minAge="9h")
    sweeps.sweep(headerless(room + 1), ray=Idle(ago(job_ended)), later="0")
    assert sweeps.plan.memory.left_out == left_out


def test_a_full_memory_may_hold_signs_of_life_that_the_policy_no_longer_asks_for(room):
    sweeps = Sweeps(**NO_REGISTRY, idleTTL="1h", maxAge="3h")
    sweeps.sweep(headerless(room), ray=Idle(ago("1m")))
    sweeps.edit(idleTTL=None)
    sweeps.sweep([*headerless(room), cluster(age="4h")])
    assert sweeps.plan.memory.state_of(cluster(age="4h")).confirmations == 1


@pytest.mark.parametrize(
    ("facts", "due"),
    [({"rows": [LIVE]}, False), ({"registry": Failure("503")}, True)],
    ids=["live", "unread"],
)
def test_a_delete_stays_due_after_a_second_look_that_could_not_judge(facts, due):
    sweeps = Sweeps()
    sweeps.sweep(rows=[finished()], later="0")
    look_again(sweeps, cluster(), **facts)
    assert load(sweeps.stored, NOW).state_of(cluster()).first_due == (NOW if due else None)


@pytest.mark.parametrize(
    ("seen", "reason"), [(Failure("503"), "LeaseHeld"), (stored(renewed("1h")), "LeaseLapsed")]
)
def test_an_outage_that_only_a_second_look_met_gives_each_lease_a_fresh_ttl(seen, reason):
    sweeps, subject = Sweeps(**LEASES, confirmations=1), cluster(labels=LEASED_LABELS)
    sweeps.sweep([subject], store=stored(renewed("1h")))
    look_again(sweeps, subject, store=seen)
    assert sweeps.sweep([subject], store=stored(renewed("1h"))) == [reason]


def test_a_second_notice_does_not_start_the_warning_again():
    sweeps = Sweeps()
    sweeps.sweep(later="0")
    first = after_notice(sweeps.plan.memory, [cluster(), cluster("unknown")], NOW, NOW)
    assert [state.notified for state in first.states.values()] == [NOW]
    assert after_notice(first, [cluster()], NOW, ago("-1h")) == first


SCOPE = NO_REGISTRY | {"project": None, "scope": {"folders": [1]}, "idleTTL": "1h"}
FOUND = Places({"acme-ml": Project("acme-ml", "1234"), "b": Project("b", "5")})
DOWN = {"us-central1": Failure("503")}


def skipped(project):
    return Coverage(skipped=frozenset([Location(project, "us-central1")]))


@pytest.mark.parametrize(
    ("listed", "facts", "remembered"),
    [
        ([], {"places": FOUND}, False),
        ([], {"places": FOUND, "unread_regions": DOWN}, True),
        ([], {"places": FOUND, "coverage": skipped("acme-ml")}, True),
        ([], {"places": FOUND, "coverage": skipped("b")}, False),
        ([], {"places": Places({"acme-ml": Failure("403")}), "unread_regions": DOWN}, True),
        ([], {"coverage": Coverage(unfound=Failure("503"))}, True),
        ([], {"unread_regions": {"us-east4": Failure("503")}}, False),
        ([cluster("neighbour")], {"coverage": skipped("b")}, False),
        ([cluster("neighbour", project="b", number=5)], {"unread_regions": DOWN}, True),
    ],
)
def test_work_is_forgotten_only_once_its_location_was_read_without_the_cluster(listed, facts, remembered):
    sweeps = Sweeps(**SCOPE)
    sweeps.sweep(ray=BUSY)
    sweeps.sweep(listed, **facts)
    assert sweeps.plan.memory.state_of(cluster()).still_busy == remembered


def test_all_of_a_memory_of_many_projects_survives_a_restart():
    times = [ago(f"{minutes}m") for minutes in range(1, 9)]
    states = {
        key_of(cluster()): ClusterState(Reason.IDLE, 2, *times[:6], True, *times[6:]),
        key_of(cluster(number=5)): ClusterState(last_busy=NOW),
        (Location("", "us-east4"), "before-it-had-a-scope"): ClusterState(first_due=NOW),
    }
    overflows = {"": ago("3h"), "5": ago("2h")}
    memory = Memory("digest", False, 7, overflows, states, True, "b", True, ago("-1h"))
    assert replace(load(store(memory), NOW), many_projects=True) == memory


def test_work_from_before_a_policy_had_a_scope_is_forgotten_once_its_region_was_read():
    sweeps = Sweeps(**NO_REGISTRY, idleTTL="1h")
    sweeps.sweep(ray=BUSY)
    assert sweeps.plan.memory.states
    sweeps.sweep([cluster("neighbour")], coverage=skipped("b"))
    assert sweeps.plan.memory.states == {}


def test_an_overflow_counts_for_its_own_project_from_the_latest_sign_that_was_lost():
    memory = Memory(overflowed_at={"": ago("3h"), "5": ago("2h")})
    assert [memory.overflow_of(cluster(number=number)) for number in (5, 6)] == [ago("2h"), ago("3h")]
    assert load(store(memory), NOW).overflow_of(cluster()) == ago("2h")


def test_a_word_that_a_later_version_stored_reads_as_busy():
    written = StoredMemory.model_validate(
        {"scope": "", "dryRun": False, "clusters": {"r": ["k - 0 - - - - - - new=1"]}}
    )
    assert [state.still_busy for state in load(written, NOW).states.values()] == [True]
