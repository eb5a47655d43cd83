"""What a dry run would have done, measured from sweep to sweep."""

from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.api.status import Outcome
from ray_reaper.core.cluster import Pool
from ray_reaper.core.decision import Result
from ray_reaper.core.evidence.activity import Busy, Connected, Idle, Silent
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.state import transitions
from ray_reaper.core.state.trial import mark_of, trial_of
from tests.support.leased import LEASED, LEASES, released, renewed, stored
from tests.support.scene import NOW, ago, cluster, finished, header, job
from tests.support.sweeps import Sweeps

BUSY = Busy(("job train is RUNNING",))
KILLED = header("RUNNING")


class DryRun(Sweeps):
    def __init__(self, **fields):
        prices = {"n1-standard-4": 2, "pd-ssd": 0}
        super().__init__(**{"dryRun": True, "confirmations": 1, "prices": prices} | fields)
        self.shown, self.events = None, []

    def sweep(self, clusters=None, rows=None, *, ray=Silent("524"), **facts):  # noqa: B008
        rows, later = [finished()] if rows is None else rows, "1h" if self.shown else "0"
        super().sweep(clusters, rows, later=later, ray=ray, **facts)
        self.events += [str(line.event) for line in self.plan.lines]
        shown = self.shown = trial_of(self.state)
        return shown.would_have_reaped, shown.used_again, shown.unobserved, shown.avoidable_dollars


def test_a_cluster_counts_once_and_bills_until_it_was_last_seen():
    run = DryRun()
    assert [run.sweep(), run.sweep(ray=Idle())] == [(1, 0, 1, "0.00"), (1, 0, 0, "2.00")]
    assert run.sweep([], unread_regions={"us-central1": Failure("503")}) == (1, 0, 0, "2.00")
    assert [run.sweep(), run.sweep([]), run.sweep([])] == [(1, 0, 0, "6.00")] * 3
    assert run.events == ["wouldReap", "gone"]


def test_a_second_look_from_before_the_trial_takes_nothing_from_its_bill():
    run = DryRun()
    run.sweep()
    record = run.record()
    looked_again = record._replace(seen=record.seen._replace(listed_at=NOW + timedelta(minutes=30)))
    run.state = transitions.with_records(run.state, {cluster().identity: looked_again})
    assert run.sweep() == (1, 0, 1, "2.00")


def test_an_earlier_delete_that_ends_during_the_trial_leaves_its_figures_alone():
    run = DryRun()
    assert [run.sweep(), run.sweep()][-1] == (1, 0, 1, "2.00")
    (decision,), gone = run.plan.decisions, Result(Outcome.REAPED, "verified gone", NOW)
    run.state = transitions.after_delete(run.state, decision.cluster.identity, decision.entry(), gone)
    assert run.sweep([]) == (1, 0, 1, "2.00")


def test_a_cluster_in_error_has_no_ray_that_could_go_unobserved():
    assert DryRun().sweep([cluster(state="ERROR")], ray=None) == (1, 0, 0, "0.00")


@pytest.mark.parametrize(
    ("fields", "before", "after", "used"),
    [
        ({}, {}, {"ray": BUSY}, 1),
        ({}, {}, {"ray": Idle(ago("-1m"))}, 1),
        ({}, {}, {"ray": Idle(ago("1m"))}, 0),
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
    assert (run.state.trial.since > NOW) == restarts


def test_it_stays_as_it_was_once_it_has_ended_and_a_later_dry_run_is_a_new_one():
    run = DryRun()
    run.sweep()
    run.sweep()
    shown = run.shown
    run.edit(dryRun=False)
    run.sweep(), run.sweep([])
    assert run.shown == shown
    run.edit(dryRun=True)
    assert run.sweep() == (1, 0, 1, "0.00")


def test_it_counts_what_is_over_budget_and_says_what_it_could_not_count(monkeypatch):
    monkeypatch.setattr(transitions, "MOST_RECORDS", 10)
    fleet = [cluster(f"c{number}", pools=(Pool("unheard-of", 1),)) for number in range(13)]
    run = DryRun(limits={"maxDeletes": 2})
    rows = [finished(f"c{number}") for number in range(13)]
    assert [run.sweep(fleet, rows, ray=Idle())[0] for _ in range(2)] == [10] * 2
    assert (run.shown.uncounted, run.shown.unpriced) == (3, 10)


def test_a_cluster_that_stops_billing_adds_nothing():
    run = DryRun()
    run.sweep()
    assert run.sweep([replace(cluster(), state="ERROR")])[3] == "0.00"


def test_a_cluster_that_is_used_again_is_announced():
    run = DryRun()
    run.sweep(), run.sweep(ray=BUSY)
    assert [change.kind for change in run.plan.changes] == ["UsedAgain"]


def test_a_cluster_that_would_be_kept_is_not_counted():
    assert DryRun().sweep(rows=[KILLED])[0] == 0


def test_a_policy_that_enforces_from_the_start_has_no_trial():
    sweeps = Sweeps()
    sweeps.sweep()
    assert trial_of(sweeps.state) is None


def test_a_cluster_is_used_again_only_once():
    run = DryRun()
    assert [run.sweep(), run.sweep(ray=BUSY), run.sweep(ray=BUSY)][-1][:2] == (1, 1)


def test_counts_that_are_zero_are_left_out_of_the_status():
    run = DryRun()
    run.sweep()
    assert (run.shown.unpriced, run.shown.uncounted) == (None, None)


def test_the_mark_has_what_each_watched_cluster_has_billed_and_until_when():
    run, fleet = DryRun(), [cluster(), cluster("live")]
    for _ in range(2):
        run.sweep(fleet, [finished(), header("RUNNING", "live")])
    assert list(mark_of(run.state, NOW).billed.values()) == [(2.0, ago("-1h").timestamp())]


UNPRICED = cluster(pools=(Pool("unheard-of", 1),))


@pytest.mark.parametrize(
    ("listings", "dollars"),
    [
        ([cluster()], "0.00"),
        ([cluster(), cluster(), UNPRICED], "2.00"),
        ([UNPRICED, cluster()], "0.00"),
        ([UNPRICED, UNPRICED], None),
    ],
)
def test_the_line_of_a_cluster_that_went_has_no_dollars_only_if_none_are_known(listings, dollars):
    run = DryRun()
    for listed in listings:
        run.sweep([listed])
    run.sweep([])
    assert [line.avoidable_dollars for line in run.plan.lines] == [dollars]


def test_a_clock_that_steps_back_bills_nothing():
    run = DryRun()
    run.sweep()
    run.elapsed -= timedelta(hours=2)
    run.sweep()
    assert run.record().watch.dollars == 0


@pytest.mark.parametrize(
    "after",
    [
        {"rows": [finished(), job("FAILED", began="0", ended="1m")]},
        {"rows": [finished(), job("FAILED", began=None, ended="1h")]},
        {"ray": Idle(NOW)},
    ],
)
def test_what_was_not_later_than_the_verdict_is_no_use(after):
    run = DryRun()
    run.sweep()
    assert run.sweep(**after)[:2] == (1, 0)


@pytest.mark.parametrize(
    ("holders", "used"),
    [
        ([released("-1m")], 0),
        ([released("-61s")], 1),
        ([replace(renewed("1m"), ttl=timedelta(days=1))], 1),
        ([], 0),
    ],
    ids=["by a fast clock", "written since", "held", "missing"],
)
def test_a_lease_shows_use_if_it_is_held_or_was_written_since(holders, used):
    run = DryRun(**LEASES)
    run.sweep([LEASED], store=stored(renewed("1h")))
    assert run.sweep([LEASED], store=stored(*holders, now=ago("-1h")))[:2] == (1, used)


def test_a_notebook_that_is_opened_on_a_cluster_that_would_have_gone_is_use():
    run = DryRun()
    run.sweep()
    assert run.sweep(ray=Connected(("a session",), last_use=ago("1h"), last_task_end_known=True))[1] == 1
