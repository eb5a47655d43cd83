"""When each policy is swept. Times are on the loop's clock."""

import asyncio
import math
from collections import Counter
from contextlib import suppress

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cloud.calls.retry import pauses
from ray_reaper.controller.context import Context
from ray_reaper.controller.http.metrics import PolicyMetrics
from ray_reaper.controller.kube.api import Json
from ray_reaper.controller.policies import Halt, Policy
from ray_reaper.controller.reconcile.policy_sweep import PolicySweep
from ray_reaper.controller.reconcile.reconciler import Reconciler
from ray_reaper.controller.status import conditions

_GAP = 0.1
# The share of an interval by which a sweep may be early. At a half, it would not count as a confirmation.
_EARLIEST = 0.4
_SLOW_START = 1.0  # a quicker sweep goes straight to its plan, which saves a write
_HALT_REPEATED_EVERY = 600.0  # nothing else would mend a halted policy's status, were it overwritten
_TIMER_SLACK = 0.001  # a timer may fire a clock tick early
_BACK_OFF = (1.0, 300.0)


class StartTimes:
    """Spreads out policies that were applied together. A start only ever moves earlier, so none is late."""

    def __init__(self) -> None:
        self._ticks: dict[str, int] = {}
        self._starts: Counter[int] = Counter()  # by tick

    def book(self, uid: str, spec: PolicySpec, last_start: float) -> float:
        self.cancel(uid)
        interval = spec.interval.total_seconds()
        wanted = last_start + interval
        last = int(wanted / _GAP)
        # The latest of the emptiest ticks. No more need be tried than there are ticks in use.
        choices = min(int(interval * _EARLIEST / _GAP), len(self._starts) + 1)
        early = min(range(choices), key=lambda early: self._starts.get(last - early, 0), default=0)
        self._ticks[uid] = last - early
        self._starts[last - early] += 1
        return wanted - early * _GAP

    def cancel(self, uid: str) -> None:
        if (tick := self._ticks.pop(uid, None)) is not None:
            self._starts[tick] -= 1
            if not self._starts[tick]:
                del self._starts[tick]


class Scheduler:
    """Each policy has one, in a task of its own, so that none can delay another."""

    def __init__(
        self, context: Context, starts: StartTimes, policy: Policy, raw: Json, metrics: PolicyMetrics
    ) -> None:
        self.policy = policy
        self._starts = starts
        self._wake = asyncio.Event()
        self.reconciler = Reconciler(context, policy, raw, metrics, self._wake.set)
        self._due = -math.inf
        self._owed = math.inf  # from when a plan that was not written is made again, once writes work
        self._back_off = pauses(*_BACK_OFF)

    def update(self, policy: Policy, raw: Json) -> None:
        last, self.policy = self.policy.ref, policy
        self.reconciler.writer.rebase(raw)
        now = asyncio.get_running_loop().time()
        requested = policy.ref.sweep_request not in (None, last.sweep_request)
        if requested:
            self.reconciler.inventory.request()
        if requested or policy.ref.generation != last.generation:
            self.sweep_by(now)

    def sweep_by(self, deadline: float) -> None:
        self._due = min(self._due, deadline)
        self._wake.set()

    def close(self) -> None:
        self.reconciler.close()
        self._starts.cancel(self.policy.ref.uid)

    async def run(self, first_due: float) -> None:
        self._due, clock, writer = first_due, asyncio.get_running_loop().time, self.reconciler.writer
        async with asyncio.TaskGroup() as group:
            group.create_task(writer.keep_written())
            while True:
                while clock() + _TIMER_SLACK < (
                    due := min(self._due, self._owed if writer.is_written else math.inf)
                ):
                    await self._woken(by=due)
                policy, self._due, self._owed = self.policy, math.inf, math.inf
                self.reconciler.metrics.expect(policy.spec)
                if isinstance(policy.spec, Halt):
                    self._starts.cancel(policy.ref.uid)
                    self.reconciler.halt(policy, policy.spec)
                    next_due = clock() + _HALT_REPEATED_EVERY
                else:
                    next_due = await self._sweep(policy, policy.spec)
                self._due = min(self._due, next_due)

    async def _sweep(self, policy: Policy, spec: PolicySpec) -> float:
        """Return when the next is due, as soon as the plan is recorded. The deletes go on by themselves."""
        loop, generation = asyncio.get_running_loop(), policy.ref.generation
        inventory, started = self.reconciler.inventory, loop.time()
        next_due = self._starts.book(policy.ref.uid, spec, started)
        sweep = PolicySweep(self.reconciler, policy, spec, next_due)
        sweep.task.add_done_callback(lambda _: self._wake.set())
        slow = loop.call_later(_SLOW_START, self._report_slow_start, generation)
        try:
            while sweep.recorded is None and not sweep.task.done():
                # An edit, such as one that takes out a hung region, does not wait for the old spec's sweep.
                if self.policy.ref.generation != generation and not sweep.planned:
                    return loop.time()
                await self._woken(by=math.inf)
        finally:
            slow.cancel()
            if not sweep.planned:
                sweep.task.cancel()
        if inventory.requested_at <= started:
            # A listing begun earlier would tell the next sweep nothing new.
            inventory.listed_since = loop.time()
        if sweep.recorded:
            self._back_off = pauses(*_BACK_OFF)
            return sweep.next_due
        retry_at = loop.time() + next(self._back_off)
        self._owed = math.inf if sweep.recorded is None else retry_at
        return max(sweep.next_due, retry_at)

    async def _woken(self, by: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(None if by == math.inf else by):
                await self._wake.wait()
        self._wake.clear()

    def _report_slow_start(self, generation: int) -> None:
        if self.reconciler.writer.status.observed_generation != generation:
            self.reconciler.deletes.starting = True
            self.reconciler.writer.find(conditions.of_slow_start(), generation)
