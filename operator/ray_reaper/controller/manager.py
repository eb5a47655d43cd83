"""One term of leadership: a scheduler for each policy, and a resync that does not depend on the watch."""

import asyncio
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ray_reaper.api.status import Mode
from ray_reaper.backends.kube.api import Kube, PolicyRef
from ray_reaper.backends.kube.backend import UNREAD_PAUSE, KubernetesBackend, Term
from ray_reaper.backends.kube.policies import PolicyCache, Served
from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.backends.loading import Loaded
from ray_reaper.cloud.errors import CloudError
from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.controller.notifier import Post
from ray_reaper.controller.schedule import Scheduler, StartTimes
from ray_reaper.controller.worker import wind_down
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.holds import without_age
from ray_reaper.core.state.codec import encode_state
from ray_reaper.store.documents import Document
from ray_reaper.store.state_objects import StateObject
from ray_reaper.sweep.admission.slots import FEWEST_SLOTS, SlotPool
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.result import PAUSED, Pause
from ray_reaper.sweep.services import Cloud
from ray_reaper.sweep.shared import Shared, Tasks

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
    store_is_off: bool = False  # it was set to `none`, and not just left out


class Manager:
    """Use it once. To cancel `run` is to crash; `drain` first for an orderly end.

    `installation` is the same for every replica, and tells this operator's copies in a store from another's.
    """

    def __init__(
        self,
        settings: OperatorConfig,
        kube: Kube,
        cloud: Cloud,
        leading: Callable[[], bool],
        metrics: Metrics,
        post: Post,
        installation: str = "operator",
    ) -> None:
        self._settings, self._cloud, self._metrics, self._post = settings, cloud, metrics, post
        self._installation = installation
        self._policies = PolicyCache(kube, settings.tenants, settings.endpoints, self, cloud.now)
        self._shared = Shared(SlotPool(settings.delete_slots))
        self._term = Term(kube, cloud, self._shared, self._policies, settings.tenants.home, leading)
        self._starts = StartTimes()
        metrics.history_pending_lines.set_function(lambda: cloud.history.pending if cloud.history else 0)
        self._schedulers: dict[str, Scheduler] = {}  # by uid
        self._running: dict[str, asyncio.Task[None]] = {}  # those that must never end
        self._loops = Tasks()
        self._sweeping = False
        self._pause: Pause | None = None  # as last logged
        self._own_pause: Pause | None = None
        self._store_pause: Pause | None = None
        self._store_is_unread = False
        self._unread: set[str] = set()  # namespaces
        self._unwithdrawn: set[str] = set()  # the keys of copies, once that has been logged
        self._resynced_at = asyncio.get_running_loop().time()

    async def run(self) -> None:
        try:
            # No sweep before every policy's holds and unverified deletes have been asked for.
            await self._resync()
            self._sweeping = True
            for scheduler, due in _staggered(self._schedulers.values()):
                self._start(scheduler, due)
            if self._cloud.has_store:
                self._running["store"] = self._loops.start(self._watch_store(), "the watch of the store")
            while True:
                await asyncio.sleep(RESYNC_EVERY)
                await self._resync()
        finally:
            self._sweeping = False
            await asyncio.gather(self._loops.cancel(), self._shared.tasks.cancel())
            for scheduler in self._schedulers.values():
                scheduler.close()
            self._metrics.namespace_unreadable.clear()

    async def drain(self) -> None:
        """Start nothing more, and save all that a successor needs."""
        self._sweeping, self._shared.stopping = False, True
        await self._loops.cancel()
        backends = [scheduler.backend for scheduler in self._schedulers.values()]
        await wind_down(self._shared, backends, _DRAIN_STEP)
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_STEP / 2):
                await asyncio.gather(*(backend.copy() for backend in backends))

    def changed(self, ref: PolicyRef) -> None:
        """Take a hint from the watch. Most are the echo of a status write."""
        if (known := self._policies.get(ref.key)) is None or known.ref != ref:
            self.deleted(ref)

    def deleted(self, ref: PolicyRef) -> None:
        self._loops.start(self._refresh(ref), f"the reading of {ref.key}")

    def problems(self) -> Iterator[str]:
        """Yield the problems that only a restart would mend."""
        if asyncio.get_running_loop().time() - self._resynced_at > _RESYNC_OVERDUE:
            yield "the scheduler is stuck"
        for task in self._running.values():
            if task.done() and self._sweeping:
                yield f"{task.get_name()} has died"

    def on_new(self, served: Served, loaded: Loaded, state_version: str | None) -> None:
        store, had = self._settings.endpoints.store, loaded.state.store
        if loaded.damage:
            text = "%s: its RayReapState cannot be used (%s), so confirmations and idle time start again"
            logger.warning(text, served.ref.key, loaded.damage)
        if store is None and had is not None and not self._settings.store_is_off:
            # Owners' keeps are in that store, and they cover every policy's clusters.
            cause = f"the operator has no store, but {served.ref.key} has had {had or 'one'}"
            self._term.lost_store = Failure(cause, "set the store again or, to do without it, set it to none")
            store = had
        backend = KubernetesBackend(self._term, served, loaded, state_version)
        backend.ledger.update(lambda s: replace(s, store=store, operator=self._installation), quietly=True)
        self._schedulers[served.ref.uid] = scheduler = Scheduler(
            backend, self._starts, self._metrics, self._post
        )
        if self._sweeping:
            self._share_stop([scheduler])
            self._start(scheduler, asyncio.get_running_loop().time())

    def on_edit(self, served: Served) -> None:
        self._schedulers[served.ref.uid].update(served)

    def on_gone(self, ref: PolicyRef) -> None:
        logger.info("%s: deleted", ref.key)
        if task := self._running.pop(ref.uid, None):
            task.cancel()
        scheduler = self._schedulers.pop(ref.uid)
        scheduler.backend.ledger.end_usage()
        self._shared.tasks.start(self._withdraw(scheduler.backend.ledger.key), f"the copy of {ref.key}")
        scheduler.close()

    def _start(self, scheduler: Scheduler, due: float) -> None:
        ref = scheduler.backend.ref
        self._running[ref.uid] = self._loops.start(scheduler.run(due), f"the scheduler of {ref.key}")

    async def _refresh(self, ref: PolicyRef) -> None:
        if cause := await self._policies.refresh(ref):
            logger.warning("%s: could not be read, and waits for the next resync: %s", ref.key, cause)

    async def _resync(self) -> None:
        unread = await self._policies.resync()
        for namespace in self._settings.tenants.namespaces:
            self._metrics.namespace_unreadable.labels(namespace).set(namespace in unread)
        for namespace in unread.keys() - self._unread:
            text = "%s cannot be read, so deletes wait in its projects: %s"
            logger.warning(text, namespace, unread[namespace])
        self._unread = set(unread)

        self._own_pause = await self._term.read_pause()
        self._share_stop(self._schedulers.values())
        self._show_pause()
        self._resynced_at = asyncio.get_running_loop().time()

    async def _watch_store(self) -> None:
        """This is a task of its own, so that a hung store does not delay the resync."""
        cloud, documents = self._cloud, self._cloud.documents
        while True:
            store, unread = await asyncio.gather(cloud.read_store([]), documents.refresh(-math.inf))
            self._store_is_unread = unread is not None or isinstance(store, Failure)
            # A pause is not over just because the store cannot be read.
            if not self._store_is_unread:
                why = Facts(cloud.now(), (), store=store, peers=documents.peers_of("", ())).store_pause
                self._store_pause = Pause(PAUSED, why, in_store=True) if why else None
                self._show_pause()
            for key, document in list(documents.stored.items()):
                if document.state.operator == self._installation:
                    await self._tend_unserved_copy(key, document)
            await asyncio.sleep(RESYNC_EVERY)

    async def _tend_unserved_copy(self, key: str, copy: Document) -> None:
        """Delete the copy of a policy that is gone. Keep it, with its holds, if its namespace is unread."""
        store, stop = self._cloud.documents.store, self._stop_or(copy.state.stop)
        if copy.state.policy.partition("/")[0] not in self._unread:
            await self._withdraw(key)
        elif store and stop != copy.state.stop and self._term.leading():
            # Otherwise a stop that has ended would go on binding everyone, this operator too.
            document = json.dumps(encode_state(replace(copy.state, stop=stop)))
            with suppress(CloudError):  # it is tried again at the next reading
                await StateObject(store, key, copy.generation).write(document.encode())

    async def _withdraw(self, key: str) -> None:
        if (store := self._cloud.documents.store) and self._term.leading():
            try:
                await StateObject(store, key).delete()
            except CloudError as error:
                if key not in self._unwithdrawn:
                    text = "%s/%s could not be deleted, so its holds bind until a later try succeeds: %s"
                    logger.warning(text, store.url, key, error)
                self._unwithdrawn.add(key)

    def _share_stop(self, schedulers: Iterable[Scheduler]) -> None:
        """Put the emergency stop into each policy's state, so that it binds all who read the store."""
        for ledger in (each.backend.ledger for each in schedulers):
            if (stop := self._stop_or(ledger.state.stop)) != ledger.state.stop:
                ledger.update(partial(replace, stop=stop))

    def _stop_or(self, last_known: str | None) -> str | None:
        if self._own_pause is None:
            return None
        return last_known if self._own_pause.reason == UNREAD_PAUSE else self._own_pause.why

    def _show_pause(self) -> None:
        pause = self._own_pause or self._store_pause
        self._metrics.paused.set(paused := pause is not None)
        if pause and pause.reason == UNREAD_PAUSE:
            return  # a sweep could not read it either, so none is brought forward
        if reworded := _gist(pause) != _gist(self._pause):
            logger.warning("%s", f"no delete starts: {pause.why}" if pause else "no longer paused")
        reworded, self._pause = reworded and paused and self._pause is not None, pause
        # Every status must show the pause soon, whatever its interval. Each is checked every time,
        # because a sweep may have recorded a pause that began and ended between two checks.
        swept = (s for s in self._schedulers.values() if s.backend.status.mode not in (None, Mode.SUSPENDED))
        for scheduler, due in _staggered(s for s in swept if reworded or self._is_behind(s.backend)):
            scheduler.sweep_by(due)

    def _is_behind(self, backend: KubernetesBackend) -> bool:
        """Return whether a sweep would change whether the policy is shown as paused."""
        if self._store_is_unread and not self._own_pause:
            return (shown := backend.ledger.result.pause) is not None and not shown.in_store
        return (backend.status.mode is Mode.PAUSED) != (self._pause is not None)


def _gist(pause: Pause | None) -> str | None:
    return without_age(pause.why) if pause else None


def _staggered(schedulers: Iterable[Scheduler]) -> Iterator[tuple[Scheduler, float]]:
    """Yield each with a time to sweep it: soon, the most overdue first, and not all at once."""
    now = asyncio.get_running_loop().time()
    waiting = sorted(schedulers, key=lambda s: s.backend.status.next_sweep_time or "")
    return ((scheduler, now + place * _STAGGER) for place, scheduler in enumerate(waiting))
