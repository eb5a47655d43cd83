"""The limits, and the state that they rest on, over several sweeps."""

import pytest

from ray_reaper.core.cluster import Pool
from ray_reaper.core.evidence.failure import Failure
from tests.support.scene import NO_REGISTRY, RUN, ago, answer, cluster, finished, header, plan_of, policy
from tests.support.sweeps import Sweeps, headerless

LIVE = header("RUNNING")


def test_an_inferred_verdict_acts_on_the_third_sweep():
    sweeps = Sweeps()
    assert [sweeps.sweep() for _ in range(4)] == [["Confirming"], ["Confirming"], ["NoHeader"], ["NoHeader"]]


def test_a_proven_verdict_waits_for_nothing():
    assert Sweeps(warnBefore="1d").sweep(rows=[finished()]) == ["RunFinished"]


def test_losing_the_proof_starts_the_count_from_nothing():
    sweeps = Sweeps()
    for _ in range(3):
        sweeps.sweep(rows=[finished()])
    assert sweeps.sweep(rows=[header("COMPLETED")]) == ["Confirming"]


def test_a_command_skips_the_confirmations():
    assert plan_of([cluster()], spec=policy(warnBefore="1d")).decisions[0].reason == "NoHeader"


def test_a_sweep_counts_only_half_an_interval_after_the_last_that_did():
    sweeps = Sweeps(confirmations=2)
    sweeps.sweep()
    assert {sweeps.sweep(later="1s")[0] for _ in range(149)} == {"Confirming"}
    assert sweeps.sweep(later="1s") == ["NoHeader"]


def test_warn_before_must_pass_as_well():
    sweeps = Sweeps(confirmations=1, warnBefore="1h")
    assert sweeps.sweep() == sweeps.sweep(later="59m59s") == ["Confirming"]
    assert sweeps.sweep(later="1s") == ["NoHeader"]


@pytest.mark.parametrize(
    ("fields", "reap_at"),
    [
        ({}, "-10m"),
        ({"warnBefore": "1h"}, "-1h"),
        ({"windows": [{"from": "22:00", "to": "06:00"}]}, "-13h"),
        ({"windows": [{"from": "06:00", "to": "22:00"}]}, "-10m"),
    ],
)
def test_a_waiting_entry_says_when_it_will_go(fields, reap_at):
    sweeps = Sweeps(**fields)
    sweeps.sweep(later="0")
    assert sweeps.plan.decisions[0].reap_at == ago(reap_at)


@pytest.mark.parametrize(
    "interruption",
    [
        {"rows": [LIVE]},
        {"rows": [header("COMPLETED")]},
        {"registry": Failure("503")},
        {"clusters": []},
        {"clusters": [cluster(age="1h")]},
    ],
    ids=["live", "another reap reason", "registry down", "not listed", "a new cluster under the name"],
)
def test_the_count_starts_again_after_a_sweep_that_disagrees(interruption):
    sweeps = Sweeps()
    sweeps.sweep(), sweeps.sweep()
    assert sweeps.sweep(**interruption) not in (["NoHeader"], ["RunFinished"])
    assert [sweeps.sweep() for _ in range(3)] == [["Confirming"], ["Confirming"], ["NoHeader"]]


@pytest.mark.parametrize(
    ("before", "edit", "reason"),
    [
        ({}, {"project": "other"}, "Confirming"),
        ({}, {"registry": {"dataset": "scale_forecasting", "table": "other"}}, "Confirming"),
        ({}, {"selector": {"matchAll": True}}, "Confirming"),
        ({"dryRun": True}, {"dryRun": False}, "Confirming"),
        ({}, {"dryRun": True}, "NoHeader"),
        ({"dryRun": True}, {"deleteTimeout": "1m"}, "NoHeader"),
        ({}, {"holds": [{"name": "other"}]}, "NoHeader"),
    ],
)
def test_only_some_edits_start_the_count_again(before, edit, reason):
    sweeps = Sweeps(**before)
    sweeps.sweep(), sweeps.sweep()
    sweeps.edit(**edit)
    assert sweeps.sweep() == [reason]


def test_the_count_stands_still_while_the_region_is_unread():
    sweeps = Sweeps()
    sweeps.sweep()
    for _ in range(5):
        sweeps.sweep([], unread_regions={"us-central1": Failure("503")})
    assert [sweeps.sweep(), sweeps.sweep()] == [["Confirming"], ["NoHeader"]]


def test_too_many_headerless_clusters_are_all_kept_and_others_still_go():
    plan = plan_of([*headerless(6), cluster()], [finished()])
    assert [decision.reason for decision in plan.decisions] == ["RunFinished", *["TooManyUnknown"] * 6]
    assert plan.breaker_tripped
    assert len(plan_of(headerless(5)).due) == 5


@pytest.mark.parametrize(
    "between",
    [
        {"clusters": headerless(1)},
        {"clusters": [], "registry": None},
        {"registry": Failure("503")},
        {"registry": answer({RUN}, [], table_is_empty=True)},
        {"rows": [LIVE], "unread_regions": {"us-east4": Failure("403")}},
    ],
    ids=["fewer headerless", "registry not asked", "registry down", "registry empty", "region unread"],
)
def test_the_breaker_stays_tripped(between):
    sweeps = Sweeps(confirmations=1)
    sweeps.sweep(headerless(6))
    sweeps.sweep(**between)
    assert sweeps.sweep(headerless(1)) == ["TooManyUnknown"]


def test_a_clean_sweep_releases_the_breaker():
    sweeps = Sweeps(confirmations=1)
    sweeps.sweep(headerless(6))
    sweeps.sweep(rows=[LIVE])
    assert sweeps.sweep(headerless(1)) == ["NoHeader"]


def test_an_edit_releases_the_breaker_and_the_count_starts_from_nothing():
    sweeps = Sweeps()
    sweeps.sweep(headerless(1)), sweeps.sweep(headerless(1))
    for _ in range(3):
        sweeps.sweep(headerless(6))
    sweeps.edit(limits={"maxNoHeader": 6})
    assert sweeps.sweep(headerless(6)) == sweeps.sweep(headerless(6)) == ["Confirming"] * 6
    assert sweeps.sweep(headerless(6)) == ["NoHeader"] * 6


def test_other_verdicts_are_confirmed_while_the_breaker_holds():
    sweeps = Sweeps(confirmations=1)
    assert sweeps.sweep([cluster(), *headerless(6)], [header("COMPLETED")])[0] == "RunFinished"


def test_a_plan_lists_reap_then_held_back_then_keep_and_the_dearest_first_in_each():
    unpriced = cluster("a", pools=())
    rows = [*SIZED_ROWS, finished("a"), header("RUNNING", "big")]
    fleet = [cluster("big", pools=(Pool("n1-standard-4", 9),)), unpriced, *SIZED]
    plan = plan_of(fleet, rows, spec=policy(limits={"maxDeletes": 2}))
    assert [(decision.cluster.name[7:], decision.reason) for decision in plan.decisions] == [
        ("n3", "RunFinished"),
        ("n2", "RunFinished"),
        ("n1", "OverBudget"),
        ("a", "OverBudget"),
        ("big", "RunLive"),
    ]
    assert (plan.reapable, plan.condemned) == (list(plan.decisions[:2]), list(plan.decisions[:4]))


def test_an_entry_carries_the_times_that_are_known():
    sweeps = Sweeps()
    sweeps.sweep([cluster(), cluster("undated", age=None)], later="0")
    entries = [decision.entry() for decision in sweeps.plan.decisions]
    assert [(entry.create_time, entry.reap_at) for entry in entries] == [
        ("2026-12-25T07:00:00Z", "2026-12-25T09:10:00Z"),
        (None, None),
    ]


def test_a_closed_window_does_not_hide_why_a_cluster_is_kept():
    spec = policy(windows=[{"from": "22:00", "to": "06:00"}])
    assert plan_of([cluster()], [LIVE], spec=spec).decisions[0].reason == "RunLive"


def test_outside_a_window_nothing_is_due_but_the_waste_is_counted():
    plan = plan_of([cluster()], [finished()], spec=policy(windows=[{"from": "22:00", "to": "06:00"}]))
    (decision,) = plan.decisions
    assert (decision.verdict, decision.reason, decision.reap_at) == ("Keep", "OutsideWindow", ago("-13h"))
    assert not plan.due and plan.wasted_per_hour == pytest.approx(0.2559, abs=1e-4)


SIZED = [cluster(f"n{nodes}", pools=(Pool("n1-standard-4", nodes),)) for nodes in (1, 3, 2)]
SIZED_ROWS = [finished(f"n{nodes}") for nodes in (1, 2, 3)]


def due_after_sweep(sweeps, **more):
    sweeps.sweep(SIZED, SIZED_ROWS, **more)
    return [decision.cluster.name[-2:] for decision in sweeps.plan.due]


def test_the_budget_takes_the_dearest_first_and_then_goes_round():
    sweeps = Sweeps(limits={"maxDeletes": 1})
    assert [due_after_sweep(sweeps) for _ in range(5)] == [["n3"], ["n2"], ["n1"], ["n3"], ["n2"]]
    assert [decision.reason for decision in sweeps.plan.kept] == ["OverBudget"] * 2


@pytest.mark.parametrize(("dry_run", "paused"), [(True, False), (False, True)])
def test_a_sweep_that_deletes_nothing_has_tried_nothing(dry_run, paused):
    sweeps = Sweeps(limits={"maxDeletes": 1}, dryRun=dry_run)
    assert due_after_sweep(sweeps, paused=paused) == due_after_sweep(sweeps, paused=paused) == ["n3"]


@pytest.mark.parametrize(("budget", "served"), [(0, "  "), (1, "a b c"), (2, "ab ac bc"), (3, "abc abc abc")])
def test_a_budget_that_is_too_small_for_every_project_goes_round_them(budget, served):
    sizes = {name: (Pool("n1-standard-4", nodes),) for name, nodes in {"a": 3, "b": 2, "c": 1}.items()}
    fleet = [cluster(f"c{n}", project=p, number=ord(p), pools=sizes[p]) for p in sizes for n in range(5)]
    scope = {"project": None, "scope": {"folders": [1]}, "maxAge": "1h"}
    sweeps, turns = Sweeps(**NO_REGISTRY, **scope, confirmations=1, limits={"maxDeletes": budget}), []
    for _ in range(3):
        sweeps.sweep(fleet)
        turns.append("".join(sorted(decision.cluster.project for decision in sweeps.plan.due)))
    assert " ".join(turns) == served


def test_a_cluster_that_is_still_being_confirmed_uses_no_budget_and_waits_for_no_window():
    fleet, rows = [cluster("dear", pools=(Pool("n1-standard-4", 9),)), cluster()], [finished()]
    assert Sweeps(limits={"maxDeletes": 1}).sweep(fleet, rows) == ["RunFinished", "Confirming"]
    nights = [{"from": "22:00", "to": "06:00"}]
    assert Sweeps(windows=nights).sweep(fleet, rows) == ["Confirming", "OutsideWindow"]


@pytest.mark.parametrize(("required", "reason"), [(True, "Confirming"), (False, "NoHeader")])
def test_only_a_required_notice_is_waited_for_even_with_no_warning_time(required, reason):
    sweeps = Sweeps(confirmations=1, notify={"secretRef": {"name": "hook"}, "required": required})
    assert sweeps.sweep() == [reason]
    assert ("webhook" in sweeps.plan.decisions[0].message) == required


def test_a_budget_of_zero_deletes_nothing():
    sweeps = Sweeps(limits={"maxDeletes": 0})
    assert due_after_sweep(sweeps) == [] and len(sweeps.plan.condemned) == 3


def test_a_delete_under_way_is_not_due_again_and_costs_no_budget():
    assert due_after_sweep(Sweeps(limits={"maxDeletes": 1}), under_way={SIZED[1].identity}) == ["n2"]
