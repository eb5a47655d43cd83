from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_reaper.api.status import Outcome
from ray_reaper.core.history.marks import TrialMark
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.core.history.tally import Tally
from tests.support.history import POLICY, at, line

MARCH = Period.month("2025-03")
OTHER = "ml/other"


def tallied(*lines, by="project", marks=((POLICY, 0, 100),)):
    tally = Tally(MARCH, Grouping.parse(by))
    digests = sorted(tally.digests(lines))
    last_sweeps = {(policy, at(since)): TrialMark(at(last)) for policy, since, last in marks}
    tally.count(digests, {trial: last for trial, last in last_sweeps.items() if trial in tally.trials})
    return tally


def counts(row):
    return row.reaped, row.would_have_reaped, row.used_again


WOULD = line("wouldReap", hours=10)  # at $2 an hour, in a trial that last looked at hour 100


@pytest.mark.parametrize(
    ("later", "figures", "hours"),
    [
        pytest.param([], (0, 1, 0), 90, id="still there: until the trial last looked"),
        pytest.param([line("gone", hours=30)], (0, 1, 0), 20, id="gone"),
        pytest.param([line("gone", hours=90, last_seen=at(12))], (0, 1, 0), 2, id="gone, noticed late"),
        pytest.param([line("gone", hours=110)], (0, 1, 0), 100, id="gone, and the mark lags"),
        pytest.param([line("usedAgain", hours=30)], (0, 1, 1), 0, id="used again"),
        pytest.param([line("usedAgain", hours=10)], (0, 1, 1), 0, id="used again in the same second"),
        pytest.param([line("deleted", hours=40)], (1, 1, 0), 30, id="removed during the trial"),
        pytest.param([line("deleted", hours=400)], (1, 1, 0), 90, id="deleted long after the trial"),
        pytest.param([line("deleted", hours=40), line("gone", hours=41)], (1, 1, 0), 30, id="two ends"),
        pytest.param(
            [line("usedAgain", hours=20), line("deleted", hours=40)], (1, 1, 1), 0, id="used, reaped"
        ),
        pytest.param([line("wouldReap", hours=11)], (0, 1, 0), 90, id="repeated after a crash"),
        pytest.param([line("gone", hours=30), line("gone", hours=31)], (0, 1, 0), 20, id="gone repeated"),
        pytest.param([line("gone", hours=30, create_time=at(20))], (0, 1, 0), 90, id="a namesake went"),
        pytest.param([line("gone", hours=30, project="acme-lab")], (0, 1, 0), 90, id="another project's"),
        pytest.param([line("gone", hours=30, region="us-east4")], (0, 1, 0), 90, id="another region's"),
    ],
)
def test_avoidable_dollars_run_for_as_long_as_the_cluster_was_seen_unused(later, figures, hours):
    total = tallied(*later, WOULD).total
    assert (counts(total), total.avoidable.amount) == (figures, 2 * hours)


def test_dollars_stop_at_the_end_of_the_period():
    assert tallied(WOULD, marks=[(POLICY, 0, 5000)]).total.avoidable.amount == 2 * (31 * 24 - 10)


def test_only_lines_from_within_the_period_add_to_its_figures():
    hours = {"before": -0.01, "first": 0, "last": 31 * 24 - 0.01, "after": 31 * 24}
    tally = tallied(*(line("deleted", name, hour, project=name) for name, hour in hours.items()))
    assert set(tally.rows) == {"first", "last"}


def test_without_a_mark_no_dollar_is_assumed():
    total = tallied(WOULD, marks=[]).total
    assert (total.would_have_reaped, total.unended, total.avoidable.amount) == (1, 1, 0)


def test_the_end_of_a_cluster_marked_before_the_period_adds_no_dollars_but_a_near_miss_shows():
    total = tallied(line("gone", "a", 5), line("usedAgain", "b", 5)).total
    assert (counts(total), total.avoidable.amount) == ((0, 0, 1), 0)


def test_a_restarted_trial_counts_the_cluster_once_and_leaves_out_the_gap():
    again, marks = line("wouldReap", hours=60, trial=50), [(POLICY, 0, 20), (POLICY, 50, 100)]
    total = tallied(WOULD, again, marks=marks).total
    assert (counts(total), total.avoidable.amount) == ((0, 1, 0), 2 * (10 + 40))
    assert (
        tallied(WOULD, again, line("usedAgain", hours=70, trial=50), marks=marks).total.avoidable.amount == 0
    )


def test_two_policies_each_have_the_cluster_and_the_total_has_it_once():
    other = line("wouldReap", hours=50, policy=OTHER)
    tally = tallied(WOULD, other, by="policy", marks=[(POLICY, 0, 100), (OTHER, 0, 100)])
    assert {key: row.avoidable.amount for key, row in tally.rows.items()} == {POLICY: 180, OTHER: 100}
    assert (tally.total.would_have_reaped, tally.total.avoidable.amount) == (1, 180)


def test_an_end_is_put_down_to_the_row_of_its_start():
    by_label = tallied(WOULD, line("gone", hours=30), line("deleted", "b", labels={}), by="label:team").rows
    assert {key: counts(row) for key, row in by_label.items()} == {"search": (0, 1, 0), "(none)": (1, 0, 0)}
    by_reason = tallied(WOULD, line("usedAgain", hours=30, reason="RayBusy"), by="reason").rows
    assert {key: counts(row) for key, row in by_reason.items()} == {"Idle": (0, 1, 1)}


@pytest.mark.parametrize("outcome", Outcome)
def test_only_a_verified_delete_is_reaped(outcome):
    tally = tallied(line("deleted", outcome=outcome))
    assert (tally.total.reaped, tally.total.hourly_cost.amount) == ((1, 2) if outcome == "Reaped" else (0, 0))
    assert tally.unverified == (outcome == "StillBilling")


def deletes(outcomes, first_hour=0, hours_apart=1):
    return [
        line("deleted", hours=first_hour + n * hours_apart, outcome=None if word == "sent" else Outcome(word))
        for n, word in enumerate(outcomes.split())
    ]


@pytest.mark.parametrize(
    ("outcomes", "reaped", "unverified"),
    [
        ("sent", 0, 1),
        ("sent Reaped", 1, 0),
        ("sent Reaped Reaped", 1, 0),
        ("sent Reaped AlreadyGone", 1, 0),
        ("sent sent Reaped StillBilling", 1, 0),
        ("sent StillBilling", 0, 1),
        ("sent StillBilling sent StillBilling", 0, 1),
        ("sent StillBilling Reaped", 1, 0),
        ("StillBilling Reaped", 1, 0),
        ("sent StillBilling AlreadyGone", 0, 0),
        ("sent Replaced", 0, 0),
        ("sent Spared", 0, 0),
        ("sent Spared sent Spared", 0, 0),
        ("sent Spared sent", 0, 1),
        ("Spared sent", 0, 1),
        ("sent sent Spared", 0, 1),
        ("sent StillBilling sent Spared", 0, 1),
    ],
)
def test_a_delete_is_unverified_until_it_is_called_off_or_the_cluster_is_seen_gone(
    outcomes, reaped, unverified
):
    for lines in (deletes(outcomes), deletes(outcomes) * 2):
        tally = tallied(*lines)
        assert (tally.total.reaped, tally.unverified, len(tally.rows)) == (reaped, unverified, reaped)


@pytest.mark.parametrize("outcome", ["Spared", "Reaped", "AlreadyGone"])
def test_an_outcome_settles_a_delete_of_the_same_second_or_of_the_period_before(outcome):
    assert tallied(*deletes(f"sent {outcome}", hours_apart=0)).unverified == 0
    tally = tallied(*deletes(f"sent {outcome}", first_hour=31 * 24 - 1))
    assert (tally.total.reaped, tally.unverified) == (0, 0)


def test_sending_a_delete_does_not_end_what_a_trial_counts():
    total = tallied(WOULD, *deletes("sent Spared sent", first_hour=20)).total
    assert (total.avoidable.amount, total.unended) == (180, 1)


def test_a_cluster_with_no_price_is_counted_apart():
    unpriced = line("wouldReap", "a", cost=None), line("deleted", "a", 5, cost=None)
    total = tallied(*unpriced).total
    assert (total.unpriced, total.hourly_cost.amount, total.avoidable.amount) == (1, None, None)
    total = tallied(*unpriced, line("deleted", "free", cost=0), WOULD).total
    assert (total.unpriced, total.hourly_cost.amount, total.avoidable.amount) == (1, 0, 180)


LINES = st.builds(
    line,
    st.sampled_from(["wouldReap", "usedAgain", "gone", "deleted"]),
    st.sampled_from("ab"),
    st.integers(0, 200),
    trial=st.sampled_from([0, 50]),
    cost=st.sampled_from([None, 2.0]),
)


@given(st.lists(LINES, max_size=10))
def test_repeats_and_order_change_nothing_and_no_cluster_bills_twice(lines):
    marks = [(POLICY, 0, 150), (POLICY, 50, 200)]
    total = tallied(*lines, marks=marks).total
    assert tallied(*lines, *reversed(lines), marks=marks).total == total
    assert 0 <= total.avoidable.known <= 2 * 200 * total.would_have_reaped


@pytest.mark.parametrize(("month", "days"), [("2024-02", 29), ("2026-12", 31), ("2026-4", 30)])
def test_a_month_is_a_calendar_month(month, days):
    period = Period.month(month)
    assert period.end - period.start == timedelta(days=days) and period.start.day == 1
