"""One policy's gauges. They are labelled by policy and never by cluster, which would make endless series."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from ray_reaper.api.status import PolicyStatus
from ray_reaper.core.cost.estimate import total_cost
from ray_reaper.sweep.result import SweepResult
from ray_reaper.views.conditions import not_started
from ray_reaper.views.status import remaining

Sample = tuple[str, dict[str, str], float | None]  # left out if the value is None


def gauges_of(result: SweepResult, status: PolicyStatus, now: datetime) -> Iterator[Sample]:
    """`status` is the view of the same result."""
    for condition in status.conditions:
        if condition.status == "False":
            yield "condition_failing", {"condition": condition.type, "reason": condition.reason}, 1
    if trial := status.trial:
        yield "trial_would_have_reaped", {}, trial.would_have_reaped
        yield "trial_used_again", {}, trial.used_again
        yield "trial_unobserved", {}, trial.unobserved
        yield "trial_avoidable_dollars", {}, float(trial.avoidable_dollars)
    if (plan := result.plan) is None or (summary := status.summary) is None:
        return
    for (verdict, reason), count in Counter((d.verdict, d.reason) for d in remaining(result, plan)).items():
        yield "clusters", {"verdict": str(verdict), "reason": str(reason)}, count
    coverage = plan.facts.coverage
    yield "still_billing", {}, summary.still_billing
    yield "not_started", {}, len(not_started(result, now))
    yield "wasted_dollars_per_hour", {}, float(summary.wasted_per_hour) if summary.wasted_per_hour else None
    yield "unused_clusters", {}, summary.unused
    yield "unused_dollars_per_hour", {}, float(summary.unused_per_hour) if summary.unused_per_hour else None
    yield "unmanaged_clusters", {}, summary.unmanaged
    yield "unmanaged_dollars_per_hour", {}, plan.unmanaged_per_hour
    yield "unjudged_clusters", {}, summary.unjudged
    yield "unjudged_dollars_per_hour", {}, total_cost(decision.hourly_cost for decision in plan.unjudged)
    yield "projects", {}, coverage.projects
    yield "projects_denied", {}, len({location.project for location in coverage.denied})
