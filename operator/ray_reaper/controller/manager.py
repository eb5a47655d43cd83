"""One term of leadership: a scheduler for each policy, and a resync that does not depend on the watch."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ray_reaper.controller.context import Context, Post
from ray_reaper.controller.http.metrics import Metrics, PolicyMetrics
from ray_reaper.controller.kube.api import Json, Kube, PolicyRef
from ray_reaper.controller.platform import UNREAD_PAUSE, Kubernetes, Pause
from ray_reaper.controller.policies import Policy, PolicyCache
from ray_reaper.controller.reconcile.reconciler import wind_down
from ray_reaper.controller.reconcile.schedule import Scheduler, StartTimes
from ray_reaper.controller.status.transitions import misstates_pause
from ray_reaper.controller.tasks import Tasks
from ray_reaper.controller.tenants import Tenants
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.sweep.admission.slots import FEWEST_SLOTS
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud

RESYNC_EVERY = 10.0
_RESYNC_OVERDUE = 180.0
_STAGGER = 0.05
# Three of these and the release of the Lease must fit in the five seconds that a handover may take.
_DRAIN_STEP = 1.0
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class OperatorConfig:
    tenants: Tenants
    endpoints: Endpoints
    delete_slots: int = FEWEST_SLOTS


class Manager:
    """Use it once. To cancel `run` is to crash; `drain` first for an orderly end."""

    def __init__(
        self,
        settings: OperatorConfig,
        kube: Kube,
        cloud: Cloud,
        leading: Callable[[], bool],
        metrics: Metrics,
        post: Post,
    ) -> None:
        self._policies = PolicyCache(kube, settings.tenants, settings.endpoints, listener=self)
        platform = Kubernetes(kube, settings.tenants.home, leading)
        self._context = Context(
            platform, cloud, post, self._policies, settings.delete_slots, settings.endpoints.store
        )
        self._namespaces = settings.tenants.namespaces
        self._starts = StartTimes()
        self._metrics = metrics
        metrics.history_pending_lines.set_function(lambda: cloud.history.pending if cloud.history else 0)
        self._schedulers: dict[str, Scheduler] = {}  # by uid
        self._running: dict[str, asyncio.Task[None]] = {}
        self._loops = Tasks()
        self._sweeping = False
        self._pause: Pause | None = None  # as last logged
        self._own_pause: Pause | None = None
        self._unread: set[str] = set()
        self._resynced_at = asyncio.get_running_loop().time()

    async def run(self) -> None:
        try:
            # No sweep before every policy's holds and unverified deletes have been asked for.
            await self._resync()
            self._sweeping = True
            for scheduler, due in _staggered(self._schedulers.values()):
                self._start(scheduler, due)
            if self._context.cloud.has_store:
                self._loops.start(self._watch_store(), "the watch of the store's pause")
            while True:
                await asyncio.sleep(RESYNC_EVERY)
                await self._resync()
        finally:
            self._sweeping = False
            await asyncio.gather(self._loops.cancel(), self._context.tasks.cancel())
            for scheduler in self._schedulers.values():
                scheduler.close()
            self._metrics.namespace_unreadable.clear()

    async def drain(self) -> None:
        """Start nothing more, and leave in each status all that a successor needs."""
        self._sweeping = False
        self._context.stopping = True
        await self._loops.cancel()
        await wind_down(self._context, [s.reconciler for s in self._schedulers.values()], _DRAIN_STEP)

    def changed(self, ref: PolicyRef) -> None:
        """Take a hint from the watch. Most are the echo of a status write."""
        if (known := self._policies.get(ref.key)) is None or known.ref != ref:
            self.deleted(ref)

    def deleted(self, ref: PolicyRef) -> None:
        self._loops.start(self._refresh(ref), f"the reading of {ref.key}")

    def problems(self) -> Iterator[str]:
        """Yield whatever only a restart would mend."""
        if asyncio.get_running_loop().time() - self._resynced_at > _RESYNC_OVERDUE:
            yield "the scheduler is stuck"
        for task in self._running.values():
            if task.done() and self._sweeping:
                yield f"{task.get_name()} has died"

    def on_policy(self, policy: Policy, raw: Json) -> None:
        ref = policy.ref
        if ref.uid in self._schedulers:
            self._schedulers[ref.uid].update(policy, raw)
            return
        self._schedulers[ref.uid] = Scheduler(
            self._context, self._starts, policy, raw, PolicyMetrics(self._metrics, ref)
        )
        if self._sweeping:
            self._start(self._schedulers[ref.uid], asyncio.get_running_loop().time())

    def on_gone(self, ref: PolicyRef) -> None:
        logger.info("%s: deleted", ref.key)
        if task := self._running.pop(ref.uid, None):
            task.cancel()
        self._schedulers.pop(ref.uid).close()

    def _start(self, scheduler: Scheduler, due: float) -> None:
        ref = scheduler.policy.ref
        self._running[ref.uid] = self._loops.start(scheduler.run(due), f"the scheduler of {ref.key}")

    async def _refresh(self, ref: PolicyRef) -> None:
        if cause := await self._policies.refresh(ref):
            logger.warning("%s: could not be read, and waits for the next resync: %s", ref.key, cause)

    async def _resync(self) -> None:
        unread = await self._policies.resync()
        for namespace in self._namespaces:
            self._metrics.namespace_unreadable.labels(namespace).set(namespace in unread)
        for namespace in unread.keys() - self._unread:
            logger.warning(
                "%s cannot be read, so deletes wait in its projects: %s", namespace, unread[namespace]
            )
        self._unread = set(unread)
        self._own_pause = await self._context.platform.read_pause()
        self._show_pause()
        self._resynced_at = asyncio.get_running_loop().time()

    async def _watch_store(self) -> None:
        """Apart from the resync, which a store that hangs must not hold up."""
        context = self._context
        while True:
            facts = Facts(context.cloud.now(), (), store=await context.cloud.read_store([]))
            if (pause := context.store_pause_in(facts)) != context.store_pause:
                context.store_pause = pause
                self._show_pause()
            await asyncio.sleep(RESYNC_EVERY)

    def _show_pause(self) -> None:
        pause = self._own_pause or self._context.store_pause
        self._metrics.paused.set(paused := pause is not None)
        if pause and pause.reason == UNREAD_PAUSE:
            return  # a sweep could not tell either
        if pause != self._pause:
            logger.warning("%s", f"no delete starts: {pause.why}" if pause else "no longer paused")
        reworded = paused and self._pause not in (None, pause)
        self._pause = pause
        # Every status must show the pause soon, whatever its interval. Each is checked at every resync,
        # because a sweep may have recorded a pause that began and ended between two of them.
        behind = [
            s
            for s in self._schedulers.values()
            if reworded or misstates_pause(s.reconciler.writer.status, paused)
        ]
        for scheduler, due in _staggered(behind):
            scheduler.sweep_by(due)


def _staggered(schedulers: Iterable[Scheduler]) -> Iterator[tuple[Scheduler, float]]:
    """Yield each with a time to sweep it: soon, the most overdue first, and not all at once."""
    now = asyncio.get_running_loop().time()
    waiting = sorted(schedulers, key=lambda s: s.reconciler.writer.status.next_sweep_time or "")
    return ((scheduler, now + place * _STAGGER) for place, scheduler in enumerate(waiting))
