"""What a plan takes from its context, and since when each of its deletes has been due."""

from dataclasses import replace

import pytest

from ray_reaper.api.status import Mode
from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.facts import Coverage
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import PlanContext
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Due
from tests.support.scene import NOW, cluster, finished, header, plan_of, policy
from tests.support.sweeps import Sweeps

A, DENIED = cluster(), Failure("403")
FORGETFUL = PlanContext(PolicyState(), 1, Mode.ENFORCE)
REQUIRED = {"secretRef": {"name": "hook"}, "required": True}


def test_a_cluster_that_went_after_it_was_listed_is_not_planned_again():
    other, context = cluster("other"), replace(FORGETFUL, gone={A.identity})
    plan = plan_of([A, other], [finished(), finished("other")], context=context)
    assert [decision.cluster for decision in plan.decisions] == list(plan.facts.resources) == [other]


def test_a_plan_that_is_kept_between_sweeps_counts_the_unselected_clusters_and_lets_go_of_them():
    stranger, spec = (
        cluster(name="theirs", labels={}),
        policy(holds=[{"name": "theirs"}, {"name": "nobodys"}]),
    )
    once, kept = (plan_of([A, stranger], [finished()], spec=spec, context=each) for each in (None, FORGETFUL))
    assert (once.unmanaged, kept.unmanaged, kept.facts.resources) == ([stranger], (), [A])
    assert (kept.unmanaged_count, [hold.name for hold in kept.unmatched_holds]) == (1, ["nobodys"])
    assert kept.unmanaged_per_hour == once.unmanaged_per_hour > 0


def test_a_plan_names_each_source_that_could_not_be_read():
    plan = plan_of([], unread_regions={"us-east4": DENIED}, store=DENIED, registry=DENIED)
    assert plan.failures == [
        ("us-east4", "acme-ml", DENIED),
        ("store", "", DENIED),
        ("registry", "acme-ml", DENIED),
    ]
    assert plan_of([A], [finished()]).failures == []


def test_a_region_that_failed_or_was_skipped_was_not_read():
    spec = policy(regions=["us-central1", "us-east4", "us-west1"])
    skipped = Coverage(skipped=frozenset([Location("acme-ml", "us-west1")]))
    plan = plan_of([], spec=spec, unread_regions={"us-east4": DENIED}, coverage=skipped)
    assert plan.regions_read == ["us-central1"]


@pytest.mark.parametrize(
    ("notify", "rows", "context", "waits"),
    [
        (REQUIRED, [], FORGETFUL, True),
        (REQUIRED, [finished()], FORGETFUL, False),
        (REQUIRED, [], None, False),
        (None, [], FORGETFUL, False),
    ],
)
def test_only_a_verdict_that_is_being_confirmed_awaits_a_required_notice(notify, rows, context, waits):
    plan = plan_of([A], rows, spec=policy(notify=notify, confirmations=1), context=context)
    assert (not plan.due) == ("webhook" in plan.decisions[0].message) == waits


@pytest.mark.parametrize(
    ("edit", "facts", "still_due"),
    [
        ({}, {}, True),
        ({}, {"under_way": {A.identity}}, True),
        ({}, {"rows": [header("COMPLETED")]}, True),
        ({}, {"rows": [header("RUNNING")]}, False),
        ({}, {"paused": True}, False),
        ({"dryRun": True}, {}, False),
        ({"limits": {"maxDeletes": 0}}, {}, False),
        ({"windows": [{"from": "22:00", "to": "06:00"}]}, {}, False),
    ],
)
def test_a_delete_stays_due_until_a_rule_the_mode_or_a_limit_stops_it(edit, facts, still_due):
    sweeps = Sweeps()
    sweeps.sweep(rows=[finished()], later="0")
    sweeps.edit(**edit)
    sweeps.sweep(**{"rows": [finished()]} | facts)
    assert sweeps.record().due == (Due(NOW) if still_due else None)


def test_a_plan_keeps_unselected_clusters_only_to_count_them_against_a_quota():
    stranger, spec = cluster(name="theirs", labels={}), policy(quota={"us-central1": {"cpus": 100}})
    assert plan_of([A, stranger], spec=spec, context=FORGETFUL).facts.resources == [A, stranger]
