"""The record of a delete: a line before it and a line after it, in the log and in the history."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ray_reaper._version import __version__
from ray_reaper.api.status import Outcome, Reason
from ray_reaper.api.values.times import format_time
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import Cost, dollars
from ray_reaper.core.decision import Result
from ray_reaper.core.evidence.activity import Busy, Connected
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.runs import Row
from ray_reaper.core.history.lines import deleted_line, with_project_labels
from ray_reaper.core.rules import Ruling
from ray_reaper.store.history.writer import HistoryWriter

LOGGER = logging.getLogger("ray_reaper.audit")
_MOST_ROWS = 10


@dataclass(frozen=True, slots=True)
class Author:
    """Who deletes: a policy as namespace/name, or the command or library call."""

    policy: str
    generation: int | None = None


@dataclass(frozen=True, slots=True)
class AuditTrail:
    """One delete's: the cluster, and the grounds as the last look found them."""

    author: Author
    cluster: RayCluster
    reason: Reason
    message: str
    cost: Cost
    evidence: dict[str, Any]
    project_labels: Mapping[str, str] | None = None

    @classmethod
    def of(cls, fresh: Ruling, author: Author, cost: Cost) -> "AuditTrail":
        return cls(author, fresh.case.cluster, fresh.reason, fresh.message, cost, evidence_of(fresh))

    def started(self, now: datetime, history: HistoryWriter | None) -> None:
        """Raise OSError if the line cannot be logged. The delete must then not be sent."""
        self._log("delete.started", self.message, None)
        if history:
            grounds = self.cluster, self.reason, self.message, self.cost
            line = deleted_line(self.author.policy, *grounds, None, self.evidence, sent_at=now)
            history.add(with_project_labels(line, self.project_labels))

    def ended(self, result: Result, history: HistoryWriter | None) -> None:
        with suppress(OSError):  # the delete has happened, and must still be counted
            self._log("delete.ended", f"{self.message}; {result.detail}", result.outcome)
        if history:
            grounds = self.cluster, self.reason, self.message, self.cost
            line = deleted_line(self.author.policy, *grounds, result, self.evidence)
            history.add(with_project_labels(line, self.project_labels))

    def _log(self, event: str, message: str, outcome: Outcome | None) -> None:
        line = {
            # Without it, Cloud Logging files whatever comes on standard error as an error.
            "severity": "WARNING" if outcome is Outcome.STILL_BILLING else "INFO",
            "event": event,
            "resourceName": self.cluster.resource_name,
            "project": self.cluster.project,
            "createTime": _time(self.cluster.create_time),
            "labels": dict(self.cluster.labels),
            "policy": self.author.policy,
            "generation": self.author.generation,
            "reason": self.reason,
            "message": message,
            "hourlyCost": dollars(self.cost.per_hour),
            **({"costBasis": self.cost.basis} if self.cost.basis else {}),
            "evidence": self.evidence,
            "outcome": outcome,
            "version": __version__,
        }
        LOGGER.info("%s", json.dumps(line))


def evidence_of(ruling: Ruling) -> dict[str, Any]:
    case = ruling.case
    evidence: dict[str, Any] = {
        "checkedAt": _time(case.now),
        "state": case.cluster.state,
        "inferred": ruling.inferred,
    }
    if case.runs:
        evidence["runId"] = case.run_id
        evidence["headers"] = [_row(row) for row in case.runs.headers[:_MOST_ROWS]]
        evidence["jobs"] = [_row(row) for row in case.runs.jobs[:_MOST_ROWS]]
    if isinstance(case.activity, Connected):
        evidence["ray"] = {"busy": case.activity.work[:_MOST_ROWS], "unusedSince": _time(case.unused_since)}
    elif isinstance(case.activity, Busy):
        evidence["ray"] = {"busy": case.activity.work[:_MOST_ROWS]}
    elif isinstance(case.activity, Failure):
        evidence["ray"] = {"error": case.activity.cause}
    elif case.activity:
        evidence["ray"] = {"idleSince": _time(case.idle_since)}
    if case.lease:
        evidence["lease"] = {
            "standing": case.lease.standing.name.title(),
            "lastWrite": _time(case.lease.last_write),
        }
    if case.successor:
        evidence["supersededBy"] = case.successor.resource_name
    return evidence


def _row(row: Row) -> dict[str, Any]:
    job = {} if row.job_id is None else {"jobId": row.job_id}
    times = {"createdAt": _time(row.created_at), "endedAt": _time(row.ended_at)}
    return {"runId": row.run_id, **job, "status": row.status, **times}


def _time(moment: datetime | None) -> str | None:
    return format_time(moment) if moment else None
