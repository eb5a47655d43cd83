"""What becomes of one policy's deletes, which outlive their sweep and even their policy."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from ray_reaper.api.status import AcceptedDelete, Entry, Outcome, PolicyStatus, Verdict
from ray_reaper.cloud.calls.rate_limit import Purpose
from ray_reaper.cloud.errors import CloudError
from ray_reaper.controller.context import Context
from ray_reaper.controller.http.metrics import PolicyMetrics
from ray_reaper.controller.status import conditions
from ray_reaper.controller.status import transitions as statuses
from ray_reaper.controller.status.entries import EntryKey, is_billing, key_of, unread_in_one_line
from ray_reaper.controller.status.writer import StatusWriter
from ray_reaper.core import windows
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.cost.estimate import dollars
from ray_reaper.core.decision import Decision, Result, entry_for
from ray_reaper.core.memory.state import Memory
from ray_reaper.core.memory.transitions import after_notice, after_second_look, after_sending
from ray_reaper.core.plan import Plan
from ray_reaper.core.rules import Ruling
from ray_reaper.sweep import audit
from ray_reaper.sweep.delete import verify_gone
from ray_reaper.views.notices import Change, Kind

_RESUMED = "its delete was accepted before a restart or a change of leader"
_QUEUED = "it is waiting for Vertex AI's rate limit, a delete slot or its second look"


class DeleteTracker:
    """The operator's DeleteObserver. It keeps the memory and the status up to date between sweeps."""

    def __init__(self, context: Context, writer: StatusWriter, metrics: PolicyMetrics) -> None:
        self._context, self._writer, self._metrics = context, writer, metrics
        self.memory: Memory | None = None
        self.reapable: Collection[Identity] = ()  # by the latest plan
        self.starting = True  # a slow first sweep, perhaps an earlier process's, has Reconciling for itself
        # Sent, and not yet answered. Cancelled in between, a delete would go uncounted.
        self.unanswered: dict[Identity, asyncio.Future[None]] = {}
        self._generations: dict[Identity, int] = {}  # of each delete that has not ended
        self._unsent: dict[Identity, tuple[Ruling, str]] = {}  # due, and why no delete has been sent
        self._failures: dict[EntryKey, str] = {}  # why each that is still billing was not deleted
        self._unread = ""
        self.unchecked = 0  # deletes that were called off only because something could not be read
        self._waits: dict[object, str] = {}  # by sweep, why it has no slots
        self._overdue_timer: asyncio.TimerHandle | None = None

    def follow(self, plan: Plan, status: PolicyStatus) -> None:
        memory = self.memory = plan.memory
        assert memory is not None
        self.reapable, self.starting = {decision.cluster.identity for decision in plan.reapable}, False
        self._unread = unread_in_one_line(plan)
        billing = {key_of(entry) for entry in status.plan if is_billing(entry)}
        self._failures = {key: cause for key, cause in self._failures.items() if key in billing}
        causes = {identity: cause for identity, (_, cause) in self._unsent.items()}
        any_due = any(state.first_due for state in memory.states.values())
        self._unsent = {
            d.cluster.identity: (d.ruling, causes.get(d.cluster.identity, _QUEUED))
            for d in (plan.condemned if any_due else ())
            if memory.state_of(d.cluster).first_due
        }
        self._publish(status)

    def claim(self, due: Sequence[Decision], generation: int) -> None:
        self._generations |= {decision.cluster.identity: generation for decision in due}
        self._context.claims.under_way.update(decision.cluster.identity for decision in due)

    def release(self, identity: Identity) -> None:
        self._generations.pop(identity, None)
        self._context.claims.under_way.discard(identity)
        self._answered(identity)

    def resume(self, timeout: timedelta) -> list[asyncio.Task[None]]:
        """Verify what an earlier process left accepted. Nothing is sent again."""
        memory = self._writer.status.memory
        accepted = {(a.resource_name, a.create_time): a for a in (memory.accepted if memory else ())}
        self._context.claims.under_way.update(accepted)
        start = self._context.tasks.start
        return [
            start(self._verify(a, timeout), f"the delete of {a.resource_name}") for a in accepted.values()
        ]

    def announced(self, clusters: Sequence[RayCluster], planned_at: datetime) -> None:
        """A webhook has taken a notice that names these."""
        assert self.memory is not None
        self.memory = after_notice(self.memory, clusters, planned_at, self._context.cloud.now())
        self._publish(statuses.with_memory(self._writer.status, self.memory))

    def refused(self, planned: Ruling, fresh: Ruling) -> None:
        assert self.memory is not None
        self.memory = after_second_look(self.memory, planned, fresh)
        self._publish(statuses.with_memory(self._writer.status, self.memory))

    def sent(self, decision: Decision) -> None:
        assert self.memory is not None
        self.memory = after_sending(self.memory, decision.cluster)
        self._unsent.pop(decision.cluster.identity, None)
        self.unanswered.setdefault(decision.cluster.identity, asyncio.get_running_loop().create_future())

    def accepted(self, decision: Decision) -> None:
        cluster = decision.cluster
        accepted = AcceptedDelete.model_construct(
            resource_name=cluster.resource_name,
            project=cluster.project,
            create_time=cluster.create_time,
            reason=decision.reason,
            generation=self._generations[cluster.identity],
            hourly_cost=dollars(decision.hourly_cost),
            labels=dict(cluster.labels) or None,
        )
        self._publish(statuses.after_acceptance(self._writer.status, accepted))
        self._answered(cluster.identity)

    def ended(self, decision: Decision, result: Result) -> None:
        identity, status = decision.cluster.identity, self._writer.status
        self.unchecked += bool(result.unread)
        if self._unsent.pop(identity, None) and result.outcome is Outcome.SPARED:
            self._unsent[identity] = decision.ruling, result.detail
        if result.outcome is Outcome.STILL_BILLING and self.memory:
            status = statuses.with_memory(status, self.memory)  # or a successor would take it for unsent
        self._writer.labels[*decision.cluster.location, decision.cluster.name] = decision.cluster.labels
        self._end(identity, decision.entry(), result, status)

    def on_wait(self, sweep: object, why: str | None) -> None:
        last = self._waits.pop(sweep, None)
        if why:
            self._waits[sweep] = why
        if why != last:
            self._publish(self._writer.status)

    async def _verify(self, accepted: AcceptedDelete, timeout: timedelta) -> None:
        name, created = accepted.resource_name, accepted.create_time
        _, _, _, region, _, short_name = name.split("/")
        labels = accepted.labels or {}
        cluster = RayCluster(short_name, region, name, "STOPPING", labels, created, project=accepted.project)
        with suppress(CloudError):  # the history wants the resource too, which the status does not keep
            found = await self._context.cloud.get(cluster, purpose=Purpose.POLL)
            cluster = found if found and found.identity == cluster.identity else cluster
        result = await verify_gone(self._context.cloud, cluster, timeout)
        author = audit.Author(self._writer.ref.key, accepted.generation)
        cost = None
        with suppress(ValueError):  # unknown, or damaged
            cost = float(accepted.hourly_cost or "")
        trail = audit.AuditTrail(author, cluster, accepted.reason, _RESUMED, cost, {"resumed": True})
        trail.ended(result, self._context.cloud.history)
        entry = entry_for(cluster, Verdict.REAP, accepted.reason, _RESUMED, accepted.hourly_cost)
        self._end(cluster.identity, entry, result, self._writer.status)

    def _end(self, identity: Identity, entry: Entry, result: Result, status: PolicyStatus) -> None:
        self.release(identity)
        if result.outcome in statuses.GONE:
            self._context.claims.note_gone(identity)
        if result.outcome is Outcome.STILL_BILLING:
            self._failures[key_of(entry)] = result.detail
        reaped = [Change(Kind.REAPED, result.added_to(entry))] if result.outcome is Outcome.REAPED else []
        self._publish(statuses.after_delete(status, identity, entry, result, self._unread), reaped)
        self._metrics.count_delete(entry.reason, result.outcome)

    def _answered(self, identity: Identity) -> None:
        if identity in self.unanswered:
            self.unanswered.pop(identity).set_result(None)

    def _publish(self, status: PolicyStatus, changes: Sequence[Change] = ()) -> None:
        if statuses.has_current_plan(status):
            observed = conditions.of_deletes(status.plan, self._failures, self._overdue())
            if not self.starting:
                observed = {**observed, **conditions.of_wait(next(iter(self._waits.values()), None))}
            now = self._context.cloud.now()
            status = statuses.with_conditions(status, observed, status.observed_generation, now)
        if changes or status != self._writer.status:
            self._writer.update(status, changes)

    def _overdue(self) -> list[tuple[RayCluster, str]]:
        """Return the clusters that have been due for deleteTimeout, and set a timer for the next such."""
        now, overdue, waits = self._context.cloud.now(), [], []
        for ruling, cause in self._unsent.values():
            cluster, spec = ruling.case.cluster, ruling.case.spec
            since = self.memory.state_of(cluster).first_due if self.memory else None
            if since and (left := (since + spec.delete_timeout - now).total_seconds()) > 0:
                waits.append(left)
            elif since and windows.is_open(spec.windows, now):
                overdue.append((cluster, cause))
        if self._overdue_timer:
            self._overdue_timer.cancel()
        if waits:
            later = asyncio.get_running_loop().call_later
            self._overdue_timer = later(min(waits) + 0.01, lambda: self._publish(self._writer.status))
        self._metrics.not_started = len(overdue)
        return overdue
