"""The JSON document that `reap-clusters`, `list`, `why` and `remove` share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ray_reaper.api.status import Outcome, Summary
from ray_reaper.api.values.text import some_of
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.outcomes import Outcomes
from ray_reaper.cli.output.problems import Problem
from ray_reaper.core.cost.estimate import dollars, total_cost
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Coverage
from ray_reaper.core.forecast import forecast_of
from ray_reaper.core.plan import Plan
from ray_reaper.core.rules import unread_source


def say_document(
    summary: Mapping[str, Any], clusters: Iterable[Mapping[str, Any]], problems: Iterable[Problem]
) -> None:
    errors = [problem.to_json() for problem in problems]
    terminal.say_json({"summary": summary, "clusters": list(clusters), "errors": errors})


def entry_of(decision: Decision, deletes: Outcomes) -> dict[str, Any]:
    entry, result = decision.entry(), deletes.results.get(decision.cluster.identity)
    return (result.added_to(entry) if result else entry).to_json()


def coverage_counts(coverage: Coverage) -> dict[str, int]:
    return {"projects": coverage.projects, "locations": coverage.locations, "skipped": len(coverage.skipped)}


def summary_of(
    plan: Plan, decisions: Sequence[Decision], deletes: Outcomes, /, **changes: object
) -> dict[str, Any]:
    """Return the summary of those of the plan's decisions that the command is about."""
    going = [decision.cluster.name for decision in decisions if decision.reap]
    kept, billing = len(decisions) - len(going), deletes.count(Outcome.STILL_BILLING)
    reaped = deletes.count(Outcome.REAPED)
    unjudged = sum(bool(unread_source(decision.ruling)) for decision in decisions)
    parts = (
        f"reaped {reaped} of {len(going)}"
        if deletes.results
        else going and f"would delete {some_of(going, 2)}",
        billing and f"{billing} still billing",
        kept and f"keeping {kept}",
        unjudged and f"{unjudged} of those unjudged",
    )
    summary = Summary(
        clusters=len(decisions),
        reapable=len(going),
        kept=kept,
        unjudged=unjudged,
        still_billing=billing,
        reaped_total=reaped,
        wasted_per_hour=dollars(total_cost(d.hourly_cost for d in decisions if d.ruling.reap)),
        plan="; ".join(part for part in parts if isinstance(part, str)) or "no selected clusters",
        **forecast_of(decisions),
    )
    paused = {"paused": plan.facts.store_pause} if plan.facts.store_pause else {}
    return summary.to_json() | coverage_counts(plan.facts.coverage) | paused | changes
