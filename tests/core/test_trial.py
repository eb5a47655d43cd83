"""What a dry run would have done, measured from sweep to sweep."""

from dataclasses import replace
from datetime import timedelta

import pytest
from ray_reaper.core.trial.codec import load_trial, store_trial
from ray_reaper.core.trial.progress import after_answers, after_dry_run, end_trial, to_ask
from ray_reaper.core.trial.state import MOST_WATCHED

from ray_reaper.api.status import StoredTrial, Trial
from ray_reaper.api.values.durations import parse_duration
from ray_reaper.core.cluster import Pool
from ray_reaper.core.evidence.activity import Busy, Idle, Silent
from ray_reaper.core.evidence.failure import Failure
from tests.support.leased import LEASED, LEASES, renewed, stored
from tests.support.scene import NO_REGISTRY, NOW, ago, cluster, finished, header, job, plan_of, policy

BUSY = Busy(("job train is RUNNING",))
KILLED = header("RUNNING")


class DryRun:
    """The trial passes through its stored form after each sweep, as over a restart."""

    def __init__(self, **fields):
        self.fields = {"prices": {"n1-standard-4": 2, "pd-ssd": 0}} | fields
        self.elapsed, self.shown, self.stored, self.events = timedelta(0), None, None, []

    def sweep(self, clusters=None, rows=None, *, later="1h", answer=None, **facts):
        self.elapsed += parse_duration(later) if self.shown else timedelta(0)
        clusters, rows = [cluster()] if clusters is None else clusters, [finished()] if rows is None else rows
        plan = plan_of(clusters, rows, spec=policy(**self.fields), after=self.elapsed, **facts)
        self.state, events = after_dry_run(load_trial(self.shown, self.stored), plan)
        answers = {each.identity: answer or Silent("524") for each in to_ask(self.state, plan)}
        self.state, more = after_answers(self.state, answers)
        self.events += [str(event.kind) for event in events + more]
        shown, stored = store_trial(self.state)
        self.shown, self.stored = Trial(**shown.to_json()), StoredTrial(**stored.to_json())
        return shown.would_have_reaped, shown.used_again, shown.unobserved, shown.avoidable_dollars


def test_a_cluster_counts_once_and_bills_until_it_was_last_seen():
    run = DryRun()
    assert [run.sweep(), run.sweep(answer=Idle())] == [(1, 0, 1, "0.00"), (1, 0, 0, "2.00")]
    assert run.sweep([], unread_regions={"us-central1": Failure("503")}) == (1, 0, 0, "2.00")
    assert [run.sweep(), run.sweep([]), run.sweep([])] == [(1, 0, 0, "6.00")] * 3
    assert run.events == ["wouldReap", "gone"]


@pytest.mark.parametrize(
    ("fields", "before", "after", "used"),
    [
        ({}, {}, {"answer": BUSY}, 1),
        ({}, {}, {"answer": Idle(ago("-1m"))}, 1),
        ({}, {}, {"answer": Idle(ago("1m"))}, 0),
        ({}, {}, {"rows": [header("RUNNING", began="-5m")]}, 1),
        ({}, {}, {"rows": [finished(), job("FAILED", began="-5m", ended="-6m")]}, 1),
        ({}, {"rows": [finished("other")]}, {"rows": [KILLED]}, 1),
        ({"idleTTL": "1h"}, {"rows": [KILLED], "ray": Idle()}, {"rows": [KILLED], "ray": Idle()}, 0),
        ({"idleTTL": "1h"}, {"rows": [KILLED], "ray": Idle()}, {"rows": [KILLED], "ray": BUSY}, 1),
    ],
)
def test_only_what_is_new_shows_that_it_was_used_again(fields, before, after, used):
    run = DryRun(**fields)
    run.sweep(**before)
    run.sweep(**after)
    would, used_again, _, dollars = run.sweep(**before)
    assert (would, used_again, dollars) == (1, used, "0.00" if used else "4.00")
    run.sweep([])
    assert run.events == ["wouldReap", "usedAgain" if used else "gone"]
    assert [entry.name for entry in run.shown.used_again_clusters] == [cluster().name] * used


@pytest.mark.parametrize(("last_write", "used"), [("1h", 0), ("-59m", 1), ("-5m", 1)])
def test_a_renewed_lease_is_use(last_write, used):
    run = DryRun(**LEASES)
    run.sweep([LEASED], store=stored(renewed("1h")))
    assert run.sweep([LEASED], store=stored(renewed(last_write), now=ago("-1h")))[:2] == (1, used)


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [({"minAge": "1h"}, True), ({"holds": [{"name": "x"}]}, True), ({"interval": "1m"}, False)],
)
def test_only_an_edit_of_what_it_reaps_starts_it_again(edit, restarts):
    run = DryRun(windows=[{"from": "00:00", "to": "24:00", "timeZone": "Europe/Oslo"}])
    run.sweep()
    run.fields |= edit
    assert run.sweep()[3] == ("0.00" if restarts else "2.00")
    assert (run.state.since > NOW) == restarts


def test_it_stays_as_it_was_once_it_has_ended_and_a_later_dry_run_is_a_new_one():
    run = DryRun()
    run.sweep()
    run.sweep()
    shown, run.stored = store_trial(end_trial(run.state))
    assert (shown, run.stored.clusters) == (run.shown, [])
    assert run.sweep() == (1, 0, 1, "0.00")


def test_it_says_what_it_could_not_count():
    fleet = [cluster(f"c{number}", pools=(Pool("unheard-of", 1),)) for number in range(MOST_WATCHED + 30)]
    run = DryRun(**NO_REGISTRY, maxAge="1h", limits={"maxDeletes": MOST_WATCHED + 10})
    assert [run.sweep(fleet)[0] for _ in range(2)] == [MOST_WATCHED] * 2
    assert (run.shown.uncounted, run.shown.unpriced) == (30, MOST_WATCHED)


def test_a_cluster_that_stops_billing_adds_nothing():
    run = DryRun()
    run.sweep()
    assert run.sweep([replace(cluster(), state="ERROR")])[3] == "0.00"


def test_a_damaged_trial_starts_again():
    run = DryRun()
    run.sweep()
    assert load_trial(run.shown, run.stored) is not None
    assert load_trial(run.shown, run.stored.model_copy(update={"clusters": ["a b c"]})) is None
