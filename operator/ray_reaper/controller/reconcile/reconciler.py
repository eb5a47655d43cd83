"""All of one policy that the operator keeps from one sweep to the next."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from ray_reaper.api.values.text import some_of
from ray_reaper.controller.context import Context
from ray_reaper.controller.http.metrics import PolicyMetrics
from ray_reaper.controller.kube.api import Event, Json
from ray_reaper.controller.notify.sender import NoticeSender
from ray_reaper.controller.policies import Halt, Policy
from ray_reaper.controller.reconcile.deletes import DeleteTracker
from ray_reaper.controller.reconcile.trial import TrialTracker
from ray_reaper.controller.status import transitions as statuses
from ray_reaper.controller.status.writer import StatusWriter
from ray_reaper.core.cluster import RayCluster
from ray_reaper.sweep.locations import Inventory

_DELETE_TIMEOUT_WITHOUT_SPEC = timedelta(minutes=5)
logger = logging.getLogger(__name__)


class Reconciler:
    """`wake` is told whenever a sweep or a status write has made progress."""

    def __init__(
        self, context: Context, policy: Policy, raw: Json, metrics: PolicyMetrics, wake: Callable[[], None]
    ) -> None:
        self.context, self.metrics, self.wake = context, metrics, wake
        self.writer = StatusWriter(context, raw, metrics, on_written=wake)
        self.deletes = DeleteTracker(context, self.writer, metrics)
        self.notices = NoticeSender(context, self.writer, self.deletes)
        self.trial = TrialTracker(context, self.writer)
        self.inventory = Inventory(listed_since=-math.inf)
        self._overlaps = self._closed = False
        timeout = (
            _DELETE_TIMEOUT_WITHOUT_SPEC if isinstance(policy.spec, Halt) else policy.spec.delete_timeout
        )
        if resumed := self.deletes.resume(timeout):
            self.notices.tell_after(policy, resumed)

    def halt(self, policy: Policy, halt: Halt) -> None:
        self.select(())
        self.writer.update(statuses.after_halt(self.writer.status, policy, halt, self.context.cloud.now()))
        if halt.stalled:
            logger.warning("%s: stalled: %s", policy.ref.key, halt.message)

    def close(self) -> None:
        """Let go of a policy that is gone. Its accepted deletes are still verified, for the audit log."""
        self._closed = True  # a sweep that has its plan runs on
        self.writer.close()
        self.metrics.close()
        self.trial.close()
        self.select(())

    def select(self, clusters: Sequence[RayCluster]) -> None:
        others = self.context.claims.select(self.writer.ref.key, () if self._closed else clusters)
        if others and not self._overlaps:
            message = (
                f"some of its clusters are also selected by {some_of(others)}: whichever policy would reap "
                "one first deletes it, once; narrow a selector, or add a hold"
            )
            logger.warning("%s: %s", self.writer.ref.key, message)
            self.writer.emit([Event("OverlappingPolicies", message, warning=True)])
        self._overlaps = bool(others)


async def wind_down(context: Context, reconcilers: Sequence[Reconciler], step: float) -> None:
    """Leave in each status all that a successor needs, in three steps of at most `step` seconds."""

    async def write_all() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(step):
                await asyncio.gather(*(each.writer.write() for each in reconcilers))

    context.stopping = True
    if sending := [answer for each in reconcilers for answer in each.deletes.unanswered.values()]:
        await asyncio.wait(sending, timeout=step)
    await write_all()
    await context.tasks.cancel()
    await write_all()  # for the deletes that ended during the first
