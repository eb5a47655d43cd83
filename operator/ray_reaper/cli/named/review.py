"""What `remove` learns of a cluster before it asks for the delete."""

from collections.abc import Iterator
from dataclasses import dataclass

from ray_reaper.api.status import Reason
from ray_reaper.cli.output import problems, terminal
from ray_reaper.cli.output.describe import describe_activity, policy_facts, title_of
from ray_reaper.cli.output.problems import Problem
from ray_reaper.cli.target import Target
from ray_reaper.core import sentences
from ray_reaper.core.cost.estimate import describe_cost
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.activity import Activity, Busy, Unclear
from ray_reaper.core.gate import Intent, ray_objection, why_not_remove
from ray_reaper.core.plan import Plan
from ray_reaper.core.rules import unread_source
from ray_reaper.sweep.services import Cloud


@dataclass(frozen=True, slots=True)
class Review:
    intent: Intent
    decision: Decision
    activity: Activity | None
    refusal: str | None

    @property
    def unread(self) -> str:
        """The source that could not be read, if that is why the delete is refused."""
        if not self.refusal:
            return ""
        if isinstance(self.activity, Unclear) and self.refusal == ray_objection(self.intent, self.activity):
            return "ray"
        return unread_source(self.decision.ruling)

    @property
    def ends(self) -> list[str]:
        """The runs, jobs and other work that the delete would cut off."""
        runs, activity = self.decision.ruling.case.runs, self.activity
        if self.refusal:
            return []
        rows = [sentences.row_status(row) for row in runs.unended] if runs else []
        if self.intent.drains:
            return rows  # it waits for Ray's work to end
        if isinstance(activity, Unclear):
            return [*rows, "any work in the part of Ray's answer that could not be read"]
        if not isinstance(activity, Busy):
            return rows
        more = f"{'' if activity.complete else 'at least '}{activity.omitted:,} more"
        unnamed = [f"and {more} on Ray"] if activity.omitted else []
        return [*rows, *activity.work, *unnamed]

    def problems(self, plan: Plan) -> list[Problem]:
        if self.unread != "ray":
            return problems.of_plan(plan, [self.decision] if self.unread else [])
        # The plan may not have needed Ray's answer.
        unclear = "ray", self.decision.cluster, str(self.activity)
        return problems.of_plan(plan, ()) + problems.by_cause([unclear])

    def lines(self, target: Target) -> Iterator[str]:
        decision, cluster = self.decision, self.decision.cluster
        facts = [
            ("machines", describe_cost(cluster, decision.hourly_cost, target.spec.prices)),
            *policy_facts(target),
            ("verdict", f"{decision.verdict}, {decision.reason}: {decision.message}"),
            ("Ray", describe_activity(self.activity) if self.activity else "not asked"),
            *(("ends", work) for work in self.ends),
        ]
        yield title_of(cluster, target.spec)
        yield from terminal.columns(facts, "  ")


async def review_for(intent: Intent, cloud: Cloud, plan: Plan, decision: Decision) -> Review:
    """Ask Ray if the plan did not, unless there is no Ray to ask or it is another registry's."""
    activity = None
    if decision.cluster.may_run_ray and decision.reason is not Reason.OTHER_REGISTRY:
        activity = decision.ruling.case.activity or await cloud.ask_ray(decision.cluster)
    return Review(
        intent, decision, activity, plan.facts.store_pause or why_not_remove(intent, decision, activity)
    )
