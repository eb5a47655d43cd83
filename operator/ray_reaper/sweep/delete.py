"""One delete: wait, look again, ask the gate, send, verify. Nothing else sends a delete."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from ray_reaper.api.status import Outcome, Reason
from ray_reaper.api.values.durations import format_duration
from ray_reaper.cloud.calls.rate_limit import Purpose, Turn
from ray_reaper.cloud.calls.retry import CALL_TIMEOUT, Attempts, pauses
from ray_reaper.cloud.errors import CloudError, NotFoundError, UnansweredError
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.evidence.case import open_cases
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.gate import ANY_ANSWER_FRESH_FOR, Snapshot, why_not_delete, with_finding
from ray_reaper.core.holds import Holds
from ray_reaper.core.rules import Ruling, judge
from ray_reaper.sweep.admission.slots import SweepSlots
from ray_reaper.sweep.audit import AuditTrail
from ray_reaper.sweep.backend import Backend, Order
from ray_reaper.sweep.gather import StoreSource, gather_evidence, sources_for_second_look
from ray_reaper.sweep.services import Cloud

_LAST_READ_OF_STORE = 3.0
logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Progress:
    decision: Decision
    trail: AuditTrail | None = None  # once a delete has been sent
    error: CloudError | None = None  # of the last one sent
    unanswered: bool = False  # one got no answer, so it may have taken effect


class Deleter:
    """The deletes of one sweep."""

    def __init__(self, order: Order, backend: Backend) -> None:
        self._order, self._backend, self._ledger = order, backend, backend.ledger
        self._cloud, self._spec = backend.ledger.cloud, order.spec
        self._sources = sources_for_second_look(order.spec, backend.ledger)
        self._slots = SweepSlots(backend.ledger.shared.slots, order.spec.limits.concurrency, self._on_wait)
        self._queues: dict[Location, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def delete(self, decision: Decision) -> None:
        """Take the decision to its outcome, and enter that in the ledger. Only a cancellation is raised."""
        progress, identity = _Progress(decision), decision.cluster.identity
        result = self._result(Outcome.STILL_BILLING, "interrupted before it was seen to be gone")
        try:
            result = await self._send_and_verify(progress)
        except asyncio.CancelledError:
            if self._backend.hands_over(identity):
                progress.trail = None
            raise
        except Exception as error:
            logger.exception("the delete of %s failed unexpectedly", decision.cluster.name)
            result = self._result(Outcome.STILL_BILLING, f"an unexpected {type(error).__name__} stopped it")
        finally:
            if progress.trail:
                progress.trail.ended(result, self._cloud.history)
        # The second look's sentence, since it names the work that maxAge ended.
        entry = (decision._replace(message=progress.trail.message) if progress.trail else decision).entry()
        record = self._ledger.state.records.get(identity, decision.ruling.case.record)
        self._ledger.end(identity, entry, record, result)

    def _on_wait(self, why: str | None) -> None:
        if why != self._ledger.result.waiting:
            self._ledger.set(replace(self._ledger.result, waiting=why))

    async def _send_and_verify(self, progress: _Progress) -> Result:
        cluster, attempts = progress.decision.cluster, Attempts(CALL_TIMEOUT)
        try:
            if unsent := await attempts.retry(lambda: self._attempt(progress, attempts)):
                return unsent
        except _StoppingError:
            return await self._after_stopping(cluster)
        except NotFoundError:
            return self._result(Outcome.ALREADY_GONE, "it was gone when the delete arrived")
        except CloudError:
            return await self._after_refusal(progress)
        self._ledger.accepted(cluster.identity)
        return await verify_gone(self._cloud, cluster, self._spec.delete_timeout)

    async def _attempt(self, progress: _Progress, attempts: Attempts) -> Result | None:
        """Return None if Vertex AI accepted the delete. Each retry comes through here, look and all."""
        decision, cluster = progress.decision, progress.decision.cluster
        async with AsyncExitStack() as held:
            # Every wait comes first, so that no answer grows old and no slot is held while waiting. A sweep
            # queues one delete at a time, so that a thousand of its own do not stand before another's one.
            async with self._queues[cluster.location]:
                delete_turn = await held.enter_async_context(self._cloud.turn(cluster, Purpose.DELETE))
                look_turn = await held.enter_async_context(self._cloud.turn(cluster, Purpose.LOOK))
            await held.enter_async_context(self._slots.slot())

            snapshot = await self._look_again(progress, look_turn)
            if isinstance(snapshot, Result):
                return snapshot
            # Nothing is awaited between the snapshot and the call.
            if refusal := why_not_delete(snapshot):
                self._ledger.refused(decision.ruling, snapshot.fresh)
                return self._spared(progress, refusal.why, refusal.unread)
            if progress.trail is None:
                trail = AuditTrail.of(snapshot.fresh, self._order.author, decision.cost)
                trail = replace(trail, project_labels=decision.ruling.case.project_labels)
                try:
                    trail.started(self._cloud.now(), self._cloud.history)
                except OSError as error:
                    return self._spared(progress, f"its audit line could not be written: {error}", "log")
                progress.trail = trail
            self._ledger.sent(decision, snapshot.fresh, self._order.author.generation)
            try:
                await self._cloud.delete(cluster, delete_turn, attempts)
            except CloudError as error:
                progress.error = error
                progress.unanswered |= isinstance(error, UnansweredError)
                raise
            return None

    async def _look_again(self, progress: _Progress, turn: Turn) -> Snapshot | Result:
        """Read the sources, then the cluster, then the authority: what is quickest to read comes last."""
        cloud, clock = self._cloud, asyncio.get_running_loop().time
        planned, began, facts = progress.decision.ruling, clock(), Facts(cloud.now(), ())
        try:
            async with asyncio.timeout(ANY_ANSWER_FRESH_FOR):
                facts = await gather_evidence(self._sources, [planned.case], facts)
                successor = await self._successor(planned)
                cluster = await cloud.get(planned.case.cluster, turn)
        except (CloudError, TimeoutError) as error:
            cause = str(error) or f"it took over {ANY_ANSWER_FRESH_FOR:.0f}s"
            why = f"no second look could be taken: {cause}"
            # What Ray said must not be lost with the look: if it was busy, its later silence is not idleness.
            if facts.activity and (
                heard := self._judge(planned, facts, [planned.case.cluster], self._backend.holds())
            ):
                self._ledger.refused(planned, heard)
                why = with_finding(why, planned, heard)
            return self._spared(progress, why, "vertex")
        if cluster is None or cluster.identity != planned.case.cluster.identity:
            return self._not_there(cluster, progress)
        if cluster.state == "STOPPING" and progress.unanswered:
            raise _StoppingError
        seen = clock()
        # The store once more, for a late keep, hold or pause. If it is slow, its last answer stands.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_READ_OF_STORE):
                facts = await gather_evidence([StoreSource(cloud, self._ledger.key)], [planned.case], facts)
        authority = await self._backend.authority(self._order)
        clusters = [cluster, *filter(None, [successor])]
        if (fresh := self._judge(planned, facts, clusters, authority.holds)) is None:
            return self._result(Outcome.SPARED, "the selector no longer matches it")
        ages = clock() - began, clock() - seen
        return Snapshot(self._order.intent, authority, planned, fresh, facts.store_pause, *ages)

    def _judge(
        self, planned: Ruling, facts: Facts, clusters: Sequence[RayCluster], holds: Holds
    ) -> Ruling | None:
        """Return the ruling on the first of the clusters, unless the policy does not select it."""
        state, identity = self._ledger.state, clusters[0].identity
        # A command has no record, and yet must not forget what its plan saw.
        record = state.records.get(identity) or planned.case.record._replace(seen=planned.case.seen)
        facts = replace(facts, now=self._cloud.now(), resources=clusters)
        case = next(open_cases(self._spec, facts, holds, replace(state, records={identity: record})), None)
        return judge(case) if case and case.cluster is clusters[0] else None

    async def _successor(self, planned: Ruling) -> RayCluster | None:
        successor = planned.case.successor
        return await self._cloud.get(successor) if successor and planned.reason is Reason.SUPERSEDED else None

    async def _after_refusal(self, progress: _Progress) -> Result:
        # Deleting what is already deleted can be refused too, so look before calling it still billing.
        cluster = progress.decision.cluster
        try:
            found = await self._cloud.get(cluster)
        except CloudError:
            return self._failed(progress)
        if found is None or found.identity != cluster.identity:
            return self._not_there(found, progress)
        if found.state != "STOPPING":
            return self._failed(progress)
        if progress.unanswered:
            return await self._after_stopping(cluster)
        return self._result(Outcome.SPARED, "it is already STOPPING")

    async def _after_stopping(self, cluster: RayCluster) -> Result:
        # The delete may have been its launcher's. Wait until it is gone, but do not count it.
        if why := await _why_not_gone(self._cloud, cluster, self._spec.delete_timeout):
            return self._result(Outcome.STILL_BILLING, f"the delete got no answer, and {why}")
        return self._result(Outcome.ALREADY_GONE, "it is gone, perhaps by a delete that got no answer")

    def _not_there(self, found: RayCluster | None, progress: _Progress) -> Result:
        if found:
            return self._result(Outcome.REPLACED, "another cluster now has its name, and was left alone")
        if progress.unanswered:
            return self._result(Outcome.ALREADY_GONE, "it is gone, perhaps by a delete that got no answer")
        return self._result(Outcome.ALREADY_GONE, "it was already gone")

    def _spared(self, progress: _Progress, why: str, unread: str) -> Result:
        # A retry that cannot be checked leaves the failure of the first delete standing.
        if unread and progress.error:
            return self._failed(progress)
        return Result(Outcome.SPARED, why, self._cloud.now(), unread)

    def _failed(self, progress: _Progress) -> Result:
        return self._result(Outcome.STILL_BILLING, f"the delete failed: {progress.error}")

    def _result(self, outcome: Outcome, detail: str) -> Result:
        return Result(outcome, detail, self._cloud.now())


class _StoppingError(Exception):
    """After a delete that got no answer, the cluster is STOPPING. It is raised to give the slot back."""


async def verify_gone(cloud: Cloud, cluster: RayCluster, timeout: timedelta) -> Result:
    """Follow a delete that Vertex AI accepted. This is the only way to the outcome Reaped."""
    if why := await _why_not_gone(cloud, cluster, timeout):
        return Result(Outcome.STILL_BILLING, f"the delete was accepted, but {why}", cloud.now())
    return Result(Outcome.REAPED, "deleted, and verified gone", cloud.now())


async def _why_not_gone(cloud: Cloud, cluster: RayCluster, timeout: timedelta) -> str | None:
    """Poll until the cluster is gone or the time is up. A finished operation would be no proof."""
    loop = asyncio.get_running_loop()
    deadline, waits = loop.time() + timeout.total_seconds(), pauses(0.5, 10, growth=1.5)
    seen = "it could not be looked at"
    while (left := deadline - loop.time()) > 0:
        await asyncio.sleep(min(next(waits), left))
        try:
            # The last look falls on the deadline, and may take one call's time past it.
            async with asyncio.timeout_at(deadline + CALL_TIMEOUT):
                found = await cloud.get(cluster, purpose=Purpose.POLL)
        except TimeoutError:
            break
        except CloudError as error:
            seen = f"it could not be looked at: {error}"
            continue
        if found is None or found.is_newer_than(cluster):
            cloud.forget_listings(cluster.region)
            return None
        seen = f"it is still {found.state}"
    return f"after {format_duration(timeout)} {seen}"
