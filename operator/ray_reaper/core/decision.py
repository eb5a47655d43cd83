"""A cluster's line in a plan, and how its delete ended."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ray_reaper.api.status import Entry, Outcome, Reason, Verdict
from ray_reaper.api.values.times import format_time
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import Cost, cost_basis
from ray_reaper.core.evidence.activity import word_for
from ray_reaper.core.rules import Ruling
from ray_reaper.core.state.record import StillBilling


class Decision(NamedTuple):
    """A ruling after the limits, which may have turned its Reap into a Keep."""

    ruling: Ruling
    cluster: RayCluster
    hourly_cost: float | None
    verdict: Verdict
    reason: Reason
    message: str
    reap_at: datetime | None = None

    @classmethod
    def of(cls, ruling: Ruling, hourly_cost: float | None) -> "Decision":
        return cls(
            ruling, ruling.case.cluster, hourly_cost, ruling.rule.verdict, ruling.rule.reason, ruling.message
        )

    @property
    def reap(self) -> bool:
        return self.verdict is Verdict.REAP

    @property
    def cost(self) -> Cost:
        return Cost(self.hourly_cost, cost_basis([self.cluster], self.ruling.case.spec.prices))

    def held_back(self, reason: Reason, why: str, reap_at: datetime | None = None) -> "Decision":
        message = f"{self.message}; {why}"
        return self._replace(verdict=Verdict.KEEP, reason=reason, message=message, reap_at=reap_at)

    def entry(self, billing: StillBilling | None = None) -> Entry:
        case = self.ruling.case
        last_used = case.unused_since or case.seen.last_used
        known = {
            "activity": word_for(case.activity),
            "last_used": last_used and format_time(last_used),
            "lifetime": case.lifetime.source,
            "reap_at": self.reap_at and format_time(self.reap_at),
        }
        entry = entry_for(self.cluster, self.verdict, self.reason, self.message, self.cost)
        entry = entry.model_copy(update=known)
        return Result(Outcome.STILL_BILLING, *billing).added_to(entry) if billing else entry


def entry_for(cluster: RayCluster, verdict: Verdict, reason: Reason, message: str, cost: Cost) -> Entry:
    return Entry(
        name=cluster.name,
        project=cluster.project,
        region=cluster.region,
        state=cluster.state,
        create_time=format_time(cluster.create_time) if cluster.create_time else None,
        verdict=verdict,
        reason=reason,
        message=message,
        **cost.fields(),
    )


@dataclass(frozen=True, slots=True)
class Result:
    """How a delete ended. `detail` says what was seen or, for StillBilling, the cause."""

    outcome: Outcome
    detail: str
    ended_at: datetime
    unread: str = ""  # if Spared only because something could not be read, that source

    @property
    def is_gone(self) -> bool:
        return self.outcome in (Outcome.REAPED, Outcome.ALREADY_GONE, Outcome.REPLACED)

    def added_to(self, entry: Entry) -> Entry:
        changes = {
            "outcome": self.outcome,
            "message": f"{entry.message}; {self.detail}",
            "end_time": format_time(self.ended_at),
        }
        return entry.model_copy(update=changes)
