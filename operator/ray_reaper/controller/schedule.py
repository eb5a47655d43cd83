"""When each policy is swept. Times are on the loop's clock."""

import asyncio
import logging
import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.text import some_of
from ray_reaper.backends.kube.backend import KubernetesBackend
from ray_reaper.backends.kube.policies import Served
from ray_reaper.cloud.calls.retry import pauses
from ray_reaper.controller.http.metrics import Metrics, PolicyMetrics
from ray_reaper.controller.notifier import Post
from ray_reaper.controller.worker import Worker
from ray_reaper.core import windows
from ray_reaper.sweep.large_fleets import collect_after_sweep
from ray_reaper.sweep.result import Halt
from ray_reaper.views.events import Event

_GAP = 0.1
# The share of an interval by which a sweep may be early. At a half, it would not count as a confirmation.
_EARLIEST = 0.4
_SLOW_START = 1.0  # a quicker sweep goes straight to its plan, which saves a write
_HALT_REPEATED_EVERY = 600.0  # so that a halted policy's copy in the store never expires
_TIMER_SLACK = 0.001  # a timer may fire a clock tick early
_BACK_OFF = (1.0, 300.0)

logger = logging.getLogger(__name__)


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
        # Start in the least busy tick, as late as possible. One of the first few is empty.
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

    def __init__(self, backend: KubernetesBackend, starts: StartTimes, metrics: Metrics, post: Post) -> None:
        self.backend, self._ledger, self._starts = backend, backend.ledger, starts
        self._worker, self._metrics = Worker(backend, post), PolicyMetrics(metrics, backend)
        self._ledger.inventory.listed_since = -math.inf
        self._wake = backend.saved  # a save that succeeds may be what a retry waits for
        self._due = -math.inf
        self._retry_plan_at = math.inf  # for a plan that was not written, once writes work again
        self._back_off = pauses(*_BACK_OFF)
        self._overlaps = False

    def update(self, served: Served) -> None:
        last = self.backend.ref
        self.backend.rebase(served)
        if requested := served.ref.sweep_request not in (None, last.sweep_request):
            self._ledger.inventory.request()
        if requested or (served.ref.generation, served.ref.applied) != (last.generation, last.applied):
            self.sweep_by(asyncio.get_running_loop().time())

    def sweep_by(self, deadline: float) -> None:
        self._due = min(self._due, deadline)
        self._wake.set()

    def close(self) -> None:
        self._ledger.close()
        self._metrics.close()
        self._starts.cancel(self.backend.ref.uid)

    async def run(self, first_due: float) -> None:
        self._due, clock = first_due, asyncio.get_running_loop().time
        async with asyncio.TaskGroup() as group:
            group.create_task(self.backend.keep_saved())
            group.create_task(self.backend.keep_copied())
            while True:
                while clock() + _TIMER_SLACK < (due := self._next_start()):
                    await self._woken(by=due)
                spec, self._due, self._retry_plan_at = self.backend.policy.spec, math.inf, math.inf
                if isinstance(spec, Halt):
                    self._starts.cancel(self.backend.ref.uid)
                    self._worker.halt(spec)
                    next_due = clock() + _HALT_REPEATED_EVERY
                else:
                    next_due = await self._sweep(spec)
                    collect_after_sweep(len(self._ledger.state.records))
                self._due = min(self._due, next_due)

    def _next_start(self) -> float:
        return min(self._due, self._retry_plan_at if self.backend.is_saved else math.inf)

    async def _sweep(self, spec: PolicySpec) -> float:
        """Return when the next is due, as soon as the plan is saved."""
        loop, ledger, policy = asyncio.get_running_loop(), self._ledger, self.backend.policy
        started, started_at, last_plan = loop.time(), ledger.cloud.now(), ledger.result.plan
        next_due = self._starts.book(self.backend.ref.uid, spec, started)
        if opening := windows.next_opening(spec.windows, started_at):
            next_due = min(next_due, started + (opening - started_at).total_seconds())
        sweep = asyncio.create_task(
            self._worker.sweep(spec, started_at + timedelta(seconds=round(next_due - started, 3)))
        )
        sweep.add_done_callback(lambda _: self._wake.set())
        slow = loop.call_later(_SLOW_START, self._report_slow_start, policy.generation)
        try:
            while not sweep.done():
                # An edit, such as one that takes out a hung region, does not wait for the old spec's sweep.
                if self.backend.policy.spec != spec and ledger.result.plan is last_plan:
                    return loop.time()
                await self._woken(by=math.inf)
        finally:
            slow.cancel()
            if sweep.cancel():
                await asyncio.wait([sweep])

        self._metrics.count_sweep(sweep.result(), loop.time() - started)
        if ledger.inventory.requested_at <= started:
            # The next sweep may reuse another policy's listing only if it is newer than this sweep's.
            ledger.inventory.listed_since = loop.time()
        self._warn_of_overlap()
        if self.backend.committed:
            self._back_off = pauses(*_BACK_OFF)
            return next_due
        retry_at = loop.time() + next(self._back_off)
        self._retry_plan_at = min(retry_at, next_due) if ledger.result.plan else math.inf
        return max(next_due, retry_at)

    async def _woken(self, by: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(None if by == math.inf else by):
                await self._wake.wait()
        self._wake.clear()

    def _report_slow_start(self, generation: int) -> None:
        result = self._ledger.result
        if generation not in (result.generation, self.backend.status.observed_generation):
            self._ledger.set(replace(result, starting=generation))

    def _warn_of_overlap(self) -> None:
        others = self._ledger.cloud.documents.overlapping(self._ledger.key)
        if others and not self._overlaps:
            message = (
                f"some of its clusters are also selected by {some_of(others)}: whichever policy would reap "
                "one first deletes it, once; narrow a selector, or add a hold"
            )
            logger.warning("%s: %s", self.backend.ref.key, message)
            self.backend.emit([Event("OverlappingPolicies", message, warning=True)])
        self._overlaps = bool(others)
