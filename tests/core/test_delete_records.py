"""What a record says of a delete from its sending to its end, and what is announced of it."""

from dataclasses import replace

import pytest

from ray_reaper.api.status import Outcome, Reason
from ray_reaper.core.decision import Result
from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.state import transitions
from ray_reaper.core.state.document import Change, Kind
from ray_reaper.core.state.record import Due, SentDelete, StillBilling
from tests.support.leased import LEASED, LEASES, renewed, stored
from tests.support.scene import NOW, cluster, decide, finished, header
from tests.support.sweeps import Sweeps, headerless

A, STOPPING = cluster(), cluster(state="STOPPING")
SENT = SentDelete(Reason.RUN_FINISHED, "its run ended", 1)
ACCEPTED, FAILED = SENT._replace(accepted=True), StillBilling("403", NOW)


def planned(**record):
    sweeps = Sweeps()
    sweeps.sweep(rows=[finished()], later="0")
    sweeps.state = transitions.with_records(sweeps.state, {A.identity: sweeps.record()._replace(**record)})
    return sweeps


def end(sweeps, outcome, detail="403"):
    entry = sweeps.plan.decisions[0].entry()
    sweeps.state = transitions.after_delete(sweeps.state, A.identity, entry, Result(outcome, detail, NOW))


def kinds(sweeps):
    return [change.kind for change in sweeps.plan.changes]


@pytest.mark.parametrize(
    ("facts", "delete", "billing"),
    [
        ({"rows": [finished()]}, SENT, FAILED),
        ({"registry": Failure("503")}, SENT, FAILED),
        ({"clusters": [STOPPING]}, ACCEPTED, FAILED),
        ({"rows": [header("RUNNING")]}, None, None),
        ({"rows": [header("RUNNING")], "under_way": {A.identity}}, ACCEPTED, FAILED),
    ],
    ids=["still running", "unread", "stopping", "wanted", "under way"],
)
def test_a_failed_delete_stays_in_view_until_the_cluster_is_seen_to_be_wanted(facts, delete, billing):
    sweeps = planned(delete=ACCEPTED, billing=FAILED)
    sweeps.sweep(**facts)
    assert (sweeps.record().delete, sweeps.record().billing) == (delete, billing)


def test_a_cluster_that_is_stopping_for_longer_than_delete_timeout_is_still_billing_from_then_on():
    sweeps, found = Sweeps(deleteTimeout="10m"), []
    for later in ("0", "10m", "1s", "5m"):
        sweeps.sweep([STOPPING], later=later)
        found.append((sweeps.record().billing, kinds(sweeps)))
    billing = found[2][0]
    assert found == [(None, []), (None, []), (billing, [Kind.STILL_BILLING]), (billing, [])]
    assert "deleteTimeout 10m" in billing.cause


def test_only_a_cluster_whose_reason_is_stopping_can_be_stuck_in_it():
    sweeps = Sweeps(deleteTimeout="10m", holds=[{"name": "*"}])
    sweeps.sweep([STOPPING]), sweeps.sweep([STOPPING], later="1h")
    assert sweeps.record().billing is None
    sweeps.sweep()
    assert sweeps.record().first_stopping is None


@pytest.mark.parametrize(("delete", "late_ends"), [(SENT, 1), (None, 0)])
def test_a_cluster_that_goes_has_a_late_end_only_if_it_was_sent_a_delete(delete, late_ends):
    sweeps = planned(delete=delete)
    sweeps.sweep([])
    assert (len(sweeps.plan.late_ends), sweeps.state.records) == (late_ends, {})


def test_a_delete_that_is_under_way_keeps_its_record_until_it_ends():
    sweeps = planned(delete=ACCEPTED)
    sweeps.sweep([], under_way={A.identity})
    assert (sweeps.record().delete, sweeps.plan.late_ends) == (ACCEPTED, [])


@pytest.mark.parametrize(
    ("outcome", "total"), [(Outcome.REAPED, 1), (Outcome.ALREADY_GONE, 0), (Outcome.REPLACED, 0)]
)
def test_a_cluster_that_is_gone_loses_its_record_and_counts_only_if_it_was_reaped(outcome, total):
    end(sweeps := planned(), outcome)
    assert (sweeps.state.records, sweeps.state.reaped_total, sweeps.state.trial) == ({}, total, None)


@pytest.mark.parametrize(
    ("due", "outcome", "expected"),
    [
        (Due(NOW), Outcome.STILL_BILLING, (FAILED, None)),
        (Due(NOW), Outcome.SPARED, (None, Due(NOW, "403"))),
        (None, Outcome.SPARED, (None, None)),
    ],
)
def test_a_delete_that_failed_is_billing_and_one_that_was_called_off_is_still_due(due, outcome, expected):
    end(sweeps := planned(due=due), outcome)
    assert (sweeps.record().billing, sweeps.record().due) == expected


@pytest.mark.parametrize("outcome", Outcome)
def test_a_delete_with_no_record_is_listed_all_the_same(outcome):
    sweeps = planned()
    sweeps.state = replace(sweeps.state, records={})
    end(sweeps, outcome)
    assert ([each.outcome for each in sweeps.state.recent_deletes], sweeps.state.records) == ([outcome], {})


def test_recent_deletes_have_the_latest_of_each_outcome_of_a_cluster():
    sweeps = planned()
    for outcome, detail in [
        (Outcome.STILL_BILLING, "1"),
        (Outcome.SPARED, "2"),
        (Outcome.STILL_BILLING, "3"),
    ]:
        end(sweeps, outcome, detail)
    assert [entry.message[-1] for entry in sweeps.state.recent_deletes] == ["3", "2"]


def test_a_delete_is_tried_when_it_starts_and_not_while_it_is_under_way():
    sweeps = planned()
    sweeps.sweep(rows=[finished()], under_way={A.identity})
    assert sweeps.record().last_tried == NOW


def test_a_new_verdict_is_announced_once_and_not_for_a_cluster_whose_delete_failed():
    sweeps = planned()
    assert kinds(sweeps) == [Kind.PLANNED]
    sweeps.sweep(rows=[finished()])
    assert kinds(sweeps) == []
    sweeps = planned(planned=None, billing=FAILED)
    sweeps.sweep(rows=[finished()])
    assert kinds(sweeps) == []


@pytest.mark.parametrize(
    ("fields", "facts"),
    [
        ({"limits": {"maxNoHeader": 1}}, {"clusters": headerless(2)}),
        (LEASES | {"limits": {"maxLapsed": 0}}, {"clusters": [LEASED], "store": stored(renewed("1h"))}),
    ],
    ids=["maxNoHeader", "maxLapsed"],
)
def test_a_breaker_is_announced_when_it_trips_and_not_while_it_holds(fields, facts):
    sweeps, announced = Sweeps(**fields), []
    for _ in range(2):
        sweeps.sweep(**facts)
        announced.append(Kind.BREAKER_TRIPPED in kinds(sweeps))
    assert announced == [True, False]


def test_a_cluster_that_is_wanted_while_its_delete_is_under_way_is_not_yet_called_saved():
    sweeps = planned(delete=SENT, warned=True)
    sweeps.sweep(ray=Busy(("a job",)), under_way={A.identity})
    assert kinds(sweeps) == []
    sweeps.sweep(ray=Busy(("a job",)))
    assert kinds(sweeps) == [Kind.SAVED]


def test_a_notice_takes_only_the_news_that_it_told_and_may_name_a_cluster_that_has_gone():
    told, later = Change(Kind.REAPED), Change(Kind.SAVED)
    state = transitions.with_news(planned().state, [told, later])
    state = transitions.after_notice(state, [told], [A.identity, cluster("gone").identity], NOW, NOW)
    assert (state.news, list(state.records)) == ((later,), [A.identity])
    assert state.records[A.identity].planned.notified == NOW


def test_the_end_of_a_pause_restarts_only_the_warnings_that_there_are():
    sweeps = Sweeps()
    sweeps.sweep(rows=[header("RUNNING")], paused=True), sweeps.sweep(rows=[header("RUNNING")])
    assert sweeps.record().planned is None


def test_proof_needs_no_confirmations_and_ends_a_count():
    sweeps, counts = Sweeps(), []
    for ray, later in [(Failure("503"), "0"), (Idle(), "5m"), (Failure("503"), "1s")]:
        sweeps.sweep(rows=[finished()], ray=ray, later=later)
        counts.append(sweeps.record().planned.confirmations)
    assert counts == [1, 0, 1]


def test_a_count_that_follows_proof_does_not_wait_for_half_an_interval():
    sweeps = Sweeps()
    (
        sweeps.sweep(rows=[finished()], ray=Idle()),
        sweeps.sweep(rows=[finished()], ray=Failure("503"), later="1s"),
    )
    assert sweeps.record().planned.confirmations == 1


def test_use_does_not_put_off_a_delete_for_max_age():
    sweeps = Sweeps(maxAge="1h", confirmations=2)
    assert [sweeps.sweep(ray=Busy(("a job",)))[0] for _ in range(2)] == ["Confirming", "MaxAgeExceeded"]


def test_an_entry_says_when_the_cluster_was_last_used_and_whether_it_is_still_billing():
    idle, busy = (decide(ray=ray).entry() for ray in (Idle(), Busy(("a job",))))
    assert (idle.last_used, busy.last_used) == ("2026-12-25T07:00:00Z", "2026-12-25T09:00:00Z")
    assert (idle.outcome, decide().entry(FAILED).outcome) == (None, Outcome.STILL_BILLING)
