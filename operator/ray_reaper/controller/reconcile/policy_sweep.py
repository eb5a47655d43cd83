"""One sweep of one policy in the operator: its memory is the status, and its authority the API server's."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode, Summary
from ray_reaper.api.values.text import counted
from ray_reaper.controller.platform import Pause
from ray_reaper.controller.policies import Policy
from ray_reaper.controller.reconcile.reconciler import Reconciler
from ray_reaper.controller.status import conditions, readiness
from ray_reaper.controller.status import transitions as statuses
from ray_reaper.controller.status.entries import entries_of, source_of
from ray_reaper.core import windows
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.decision import Decision
from ray_reaper.core.gate import Authority, Intent
from ray_reaper.core.holds import Holds
from ray_reaper.core.memory import codec
from ray_reaper.core.memory.state import Memory
from ray_reaper.core.memory.transitions import with_due
from ray_reaper.core.plan import History, Plan
from ray_reaper.sweep.admission.slots import SweepSlots
from ray_reaper.sweep.audit import Author
from ray_reaper.sweep.large_fleets import give_way
from ray_reaper.sweep.run import sweep
from ray_reaper.sweep.services import LISTING_SHARED_FOR

_MOST_LOGGED = 2
logger = logging.getLogger(__name__)


class PolicySweep:
    """The SweepHost of one sweep, which starts at once. Times that are floats are on the loop's clock."""

    intent = Intent.SWEEP

    def __init__(self, reconciler: Reconciler, policy: Policy, spec: PolicySpec, next_due: float) -> None:
        self._reconciler, self._policy, self._spec = reconciler, policy, spec
        self._context, self._writer, self._deletes = reconciler.context, reconciler.writer, reconciler.deletes
        self._started, self._started_at = asyncio.get_running_loop().time(), self._context.cloud.now()
        self.author, self.inventory = Author(policy.ref.key, policy.ref.generation), reconciler.inventory
        self._pause: Pause | None = None
        self.slots = SweepSlots(
            self._context.slots, spec.limits.concurrency, partial(self._deletes.on_wait, object())
        )
        self.next_due = next_due
        self.planned = False  # until then it is safe to cancel
        self.recorded: bool | None = None  # whether the plan reached the status, once that is known
        self.task = self._context.tasks.start(self._run(), f"the sweep of {policy.ref.key}")

    def holds(self) -> Holds:
        return self._context.policies.holds(self._context.policies.unread)

    def memory(self) -> Memory | None:
        return self._deletes.memory

    async def recall(self) -> History:
        self._pause = await self._context.platform.read_pause()
        status, claims, now = self._writer.status, self._context.claims, self._context.cloud.now()
        memory = self._deletes.memory or codec.load(status.memory, now)
        if not statuses.has_current_plan(status):
            memory = with_due(memory, (), (), now)  # nothing was due while the policy was halted
        gone = claims.gone_since(self._started - LISTING_SHARED_FOR)
        return History(memory, self._policy.ref.generation, self._mode, frozenset(claims.under_way), gone)

    async def record(self, plan: Plan) -> Sequence[Decision]:
        self.planned, last, now = True, self._writer.status, plan.facts.now
        self._pause = self._pause or self._context.store_pause_in(plan.facts)
        if opening := windows.next_opening(self._spec.windows, now):
            self.next_due = min(self.next_due, self._started + (opening - self._started_at).total_seconds())
        entries, omitted = entries_of(plan, last.plan, self._context.claims.under_way)
        status = statuses.after_plan(last, self._policy, plan, entries, len(omitted), self._mode)
        status = statuses.with_conditions(
            status, conditions.of_pause(self._pause), self._policy.ref.generation, now
        )
        self._reconciler.metrics.follow(plan, omitted)
        self._reconciler.notices.follow(plan)
        self._deletes.follow(plan, statuses.with_times(status, self._started_at, self._until_next, now))

        due = plan.due if self._mode is Mode.ENFORCE else ()
        self._deletes.claim(due, self._policy.ref.generation)
        problems = _problems_of(plan)
        try:
            await give_way(plan.facts)  # only now that its deletes are claimed
            self._reconciler.select([decision.cluster for decision in plan.decisions])
            self._reconciler.trial.follow(plan)
            self.recorded = await self._writer.write()
        finally:
            for decision in () if self.recorded else due:
                self._deletes.release(decision.cluster.identity)
        if not self.recorded:
            self._report(["the plan could not be written, so no delete was started", *problems])
            return ()
        tell_after = partial(self._reconciler.notices.tell_after, self._policy)
        tell_after([self.task] if due else [])
        self._reconciler.trial.ask_rays(plan, then=lambda: tell_after([]))
        self._report(problems)
        return due

    async def authority(self) -> Authority:
        context, planned = self._context, self._policy.ref
        (pause, unread), confirmed = await asyncio.gather(
            context.read_afresh(), context.platform.confirms_lead(planned)
        )
        # All the rest is read after that wait, since the process may have been frozen during it.
        current = context.policies.get(planned.key)
        return Authority(
            mode=statuses.mode_of(current.spec, paused=False) if current else Mode.SUSPENDED,
            pause=pause.why if pause else None,
            leading=confirmed and context.platform.leads(planned) and not context.stopping,
            planned_generation=(planned.uid, planned.generation),
            generation=(current.ref.uid, current.ref.generation) if current else None,
            still_planned=self._deletes.reapable,
            holds=context.policies.holds(unread),
        )

    def hands_over(self, cluster: RayCluster) -> bool:
        return self._writer.has_stored_delete(cluster.resource_name)

    @property
    def _mode(self) -> Mode:
        return statuses.mode_of(self._spec, paused=self._pause is not None)

    @property
    def _until_next(self) -> timedelta:
        return timedelta(seconds=round(self.next_due - self._started, 3))

    async def _run(self) -> None:
        try:
            await sweep(self._context.cloud, self._spec, host=self, observer=self._deletes)
        except Exception as error:
            now = self._context.cloud.now()
            status = statuses.after_crash(self._writer.status, self._policy, error, now)
            self._writer.update(statuses.with_times(status, self._started_at, self._until_next, now))
            logger.exception("%s: sweep failed unexpectedly", self._policy.ref.key)
            self._reconciler.metrics.count_sweep(
                "failure", asyncio.get_running_loop().time() - self._started, now
            )

    def _report(self, problems: Sequence[str]) -> None:
        ref, status, metrics = self._policy.ref, self._writer.status, self._reconciler.metrics
        seconds = asyncio.get_running_loop().time() - self._started
        metrics.count_sweep("failure" if problems else "success", seconds, self._context.cloud.now())
        shown = {"clusters", "reapable", "kept", "unmanaged", "still_billing"}
        counts = {
            "mode": status.mode,
            **(status.summary or Summary()).model_dump(include=shown, by_alias=True),
        }
        result = "failed" if problems else "completed"
        words = " ".join(f"{key}={value}" for key, value in counts.items())
        remarks = "".join(f"; {remark}" for remark in (*problems, self._pause and self._pause.why) if remark)
        fields = {"event": f"sweep.{result}", "policy": ref.key, "generation": ref.generation}
        logger.log(
            logging.WARNING if problems else logging.INFO,
            f"%s: sweep {result} in %.2fs: %s%s",
            *(ref.key, seconds, words, remarks),
            extra={"fields": {**fields, "seconds": round(seconds, 3), **counts}},
        )
        self._reconciler.wake()


def _problems_of(plan: Plan) -> list[str]:
    """Return what makes the sweep a failure, in few enough words for its line in the log."""
    forgiven = plan.facts.coverage.denied if readiness.is_only_denied(plan) else ()
    unread = [each for each in plan.failures if (each.project, each.source) not in forgiven]
    problems = [f"could not read {source_of(each, plan)}: {each.failure}" for each in unread[:_MOST_LOGGED]]
    if rest := unread[_MOST_LOGGED:]:
        problems.append(f"and {counted(len(rest), 'more source')}")
    return [*problems, readiness.ALL_SKIPPED] if readiness.is_all_skipped(plan) else problems
