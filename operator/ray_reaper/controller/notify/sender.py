"""When one policy's notices go out. No sweep waits for one."""

import asyncio
import logging
from collections.abc import Sequence

from ray_reaper.api.policy import Notify, PolicySpec
from ray_reaper.api.status import Reason
from ray_reaper.controller.context import Context
from ray_reaper.controller.policies import Policy
from ray_reaper.controller.reconcile.deletes import DeleteTracker
from ray_reaper.controller.status import conditions
from ray_reaper.controller.status.entries import EntryKey, key_of
from ray_reaper.controller.status.transitions import has_current_plan
from ray_reaper.controller.status.writer import StatusWriter
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import Plan
from ray_reaper.views.notices import Change, Kind, Notice, messages_of

_LONGEST_DELAY_OF_A_WARNING = 10.0
logger = logging.getLogger(__name__)


class NoticeSender:
    def __init__(self, context: Context, writer: StatusWriter, deletes: DeleteTracker) -> None:
        self._context, self._writer, self._deletes = context, writer, deletes
        self._sending = asyncio.Lock()
        self._awaiting: Sequence[Decision] = ()  # under notify.required, those that a notice must name
        self._owes_reminder = False  # of them, once for each sweep
        self.failure: Failure | None = None  # of the last notice that was not delivered

    def follow(self, plan: Plan) -> None:
        """Call it before the plan goes into the status."""
        self._awaiting, self._owes_reminder = plan.awaiting_notice, True
        # An entry has no labels. These are the clusters that could come up in a notice.
        clusters = (d.cluster for d in plan.decisions if d.ruling.reap or d.reason is Reason.STOPPING)
        self._writer.labels = {(*c.location, c.name): c.labels for c in clusters} if plan.spec.notify else {}

    def tell_after(self, policy: Policy, deletes: Sequence[asyncio.Task[None]]) -> None:
        """Send one notice, of all that is new once these deletes have ended."""
        notify = policy.spec.notify if isinstance(policy.spec, PolicySpec) else None
        if notify is None:
            self._writer.news.clear()
        elif deletes or self._writer.news or self._awaiting:
            self._context.tasks.start(self._tell_after(notify, deletes), f"the notice of {policy.ref.key}")

    async def _tell_after(self, notify: Notify, deletes: Sequence[asyncio.Task[None]]) -> None:
        if deletes:
            # Other clusters' deletes must not use up the time that an owner has to react.
            if self._awaiting or any(change.entry and change.entry.reap_at for change in self._writer.news):
                await asyncio.wait(deletes, timeout=_LONGEST_DELAY_OF_A_WARNING)
                await self._tell(notify)
            await asyncio.wait(deletes)
        await self._tell(notify)

    async def _tell(self, notify: Notify) -> None:
        writer = self._writer
        async with self._sending:
            reminded = self._unnamed() if self._owes_reminder and has_current_plan(writer.status) else []
            changes = [*(Change(Kind.PLANNED, d.entry(), d.cluster.labels) for d in reminded), *writer.news]
            if not changes or not self._context.platform.leads(writer.ref):
                return
            writer.news.clear()
            self._owes_reminder = False
            named, failure = await self._send(notify, changes), None
            if isinstance(named, Failure):
                self.failure = failure = named
                logger.warning("%s: a notice was not delivered: %s", writer.ref.key, failure)
            elif told := [d for d in reminded if key_of(d.entry()) in named]:
                self._deletes.announced([d.cluster for d in told], planned_at=told[0].ruling.case.now)
            if has_current_plan(writer.status):
                observed = conditions.of_notice(failure, [decision.cluster for decision in self._unnamed()])
                writer.find(observed, writer.status.observed_generation)

    def _unnamed(self) -> list[Decision]:
        memory = self._deletes.memory
        return [each for each in self._awaiting if memory and not memory.state_of(each.cluster).notified]

    async def _send(self, notify: Notify, changes: Sequence[Change]) -> set[EntryKey] | Failure:
        """Return the clusters that the delivered notice named as planned."""
        context, ref = self._context, self._writer.ref
        mode, has_kubectl = self._writer.status.mode, context.platform.has_kubectl
        notice = Notice(ref.namespace, ref.name, mode, changes, context.store, has_kubectl)
        if isinstance(url := await context.platform.webhook_url(ref.namespace, notify.secret_ref), Failure):
            return url
        planned: set[EntryKey] = set()
        for body, named in messages_of(notice, notify.format):
            if failure := await context.post(url, body):
                return failure
            planned |= {key_of(c.entry) for c in named if c.entry and c.kind is Kind.PLANNED}
        return planned
