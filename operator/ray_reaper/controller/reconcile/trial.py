"""One policy's trial, from sweep to sweep: into its status, its news and the history."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime

from ray_reaper.api.status import Verdict
from ray_reaper.controller.context import Context
from ray_reaper.controller.status.transitions import with_trial
from ray_reaper.controller.status.writer import StatusWriter
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import dollars
from ray_reaper.core.decision import entry_for
from ray_reaper.core.history.lines import HistoryEvent
from ray_reaper.core.plan import Plan
from ray_reaper.core.trial.codec import load_trial
from ray_reaper.core.trial.history import line_of, mark_of
from ray_reaper.core.trial.progress import TrialEvent, after_answers, after_dry_run, end_trial, to_ask
from ray_reaper.core.trial.state import TrialState
from ray_reaper.views.notices import Change, Kind


class TrialTracker:
    def __init__(self, context: Context, writer: StatusWriter) -> None:
        self._context, self._writer = context, writer
        status = writer.status
        self._trial = load_trial(status.trial, status.memory.trial if status.memory else None)
        self._asking: asyncio.Task[None] | None = None

    def follow(self, plan: Plan) -> None:
        if not plan.spec.dry_run:
            if self._trial:
                self._move_on(end_trial(self._trial), (), plan.facts.now)
            return
        trial, events = after_dry_run(self._trial, plan)
        self._move_on(trial, events, plan.facts.now)
        if trial.would_have_reaped and (history := self._context.cloud.history):
            history.mark_trial(self._writer.ref.key, trial.since, mark_of(trial, plan.facts.now))

    def ask_rays(self, plan: Plan, then: Callable[[], None]) -> None:
        """Ask those that the plan did not, in the background, so that no dashboard delays a plan."""
        if (
            self._trial
            and self._trial.watched
            and (self._asking is None or self._asking.done())
            and (unasked := to_ask(self._trial, plan))
        ):
            self._asking = self._context.tasks.start(
                self._ask(unasked, then), f"the trial of {self._writer.ref.key}"
            )

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _ask(self, clusters: Sequence[RayCluster], then: Callable[[], None]) -> None:
        asked_for = self._trial
        answers = await self._context.cloud.ask_rays(clusters)
        # An answer from before a new trial began says nothing of what followed its verdicts.
        if self._trial and asked_for and self._trial.since == asked_for.since:
            trial, events = after_answers(self._trial, answers)
            self._move_on(trial, events, self._context.cloud.now())
            if events:
                then()

    def _move_on(self, trial: TrialState, events: Sequence[TrialEvent], now: datetime) -> None:
        if trial == self._trial:
            return
        self._trial, policy, changes = trial, self._writer.ref.key, []
        for event in events:
            cluster, reason, cost = event.watched.cluster, event.watched.reason, event.watched.hourly_cost
            # The line before the status: after a crash, a repeated line is harmless and a lost one is not.
            if history := self._context.cloud.history:
                history.add(line_of(event, policy, trial, now))
            if event.kind is HistoryEvent.USED_AGAIN:
                entry = entry_for(cluster, Verdict.REAP, reason, event.message, dollars(cost))
                changes.append(Change(Kind.USED_AGAIN, entry, cluster.labels))
        self._writer.update(with_trial(self._writer.status, trial), changes)
