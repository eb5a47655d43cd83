"""One run of `sweep`: lock each policy, sweep it, wait for all that follows, and unlock it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ray_reaper.api.status import PolicyStatus, Reason
from ray_reaper.backends.loading import Loaded
from ray_reaper.backends.policy import Policy, read_policy
from ray_reaper.backends.store.backend import Run, StoreBackend, StoredPolicy, after_spec
from ray_reaper.cloud.errors import CloudError
from ray_reaper.controller.notifier import Post
from ray_reaper.controller.worker import Worker, wind_down
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.holds import Holds
from ray_reaper.core.state.document import PolicyState
from ray_reaper.policyfile.manifests import Manifest
from ray_reaper.store.marker import require_store
from ray_reaper.sweep.admission import cgroup
from ray_reaper.sweep.admission.slots import SlotPool
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.result import Halt, Pause, SweepResult
from ray_reaper.sweep.services import Cloud
from ray_reaper.sweep.shared import Shared, Tasks
from ray_reaper.views import conditions

# Three of these and the release of the locks must fit in the ten seconds that Cloud Run gives a job to stop.
_STOPPING_STEP = 2.0
_RELEASE_TIMEOUT = 3.0


@dataclass(frozen=True, slots=True)
class PolicyReport:
    name: str
    status: PolicyStatus  # as it was found, if the policy was not swept
    problems: Sequence[str]  # of this run, beyond what the status says
    result: SweepResult | None = None  # None if it was not swept
    passed_over: bool = False  # another run has its lock


@dataclass(slots=True)
class _Swept:
    """How far the run has got with one manifest."""

    manifest: Manifest
    loaded: Loaded = Loaded(PolicyState(), PolicyStatus())  # noqa: RUF009
    stored: StoredPolicy | None = None
    backend: StoreBackend | None = None


class CronRun:
    """Use it once. `reports` is accurate even if `run` was cancelled."""

    def __init__(
        self,
        manifests: Sequence[Manifest],
        changed_file: Callable[[], str | None],
        endpoints: Endpoints,
        webhook: str,
    ) -> None:
        self._policies = {manifest.key: _Swept(manifest) for manifest in manifests}
        self._endpoints, self._run = endpoints, Run(webhook, changed_file)
        self._shared, self._background = Shared(SlotPool(cgroup.delete_slots())), Tasks()

    async def run(self, cloud: Cloud, post: Post) -> None:
        """Raise CloudError if there is no such store, and so nothing was done."""
        store = cloud.documents.store
        assert store is not None
        await store.call(partial(require_store, store.blocking))
        try:
            policies = await asyncio.gather(
                *(self._open(cloud, key, each) for key, each in self._policies.items())
            )
            # A file from `kubectl get` may have holds in a stalled policy's status.
            in_files = [held for each in self._policies.values() for held in each.manifest.holds()]
            self._run.holds = Holds([*(held for policy in policies for held in policy.holds), *in_files])
            workers = [Worker(backend, post) for backend in self._backends]
            await asyncio.gather(*map(self._sweep, workers))
            await self._finish()
            # The operator would tell of a plan that was written late at its next sweep. Here none follows.
            for worker in workers:
                if worker.backend.is_saved and not worker.ledger.result.notice:
                    worker.notifier.tell_after(())
            await self._write_usage(cloud)
            await self._finish()
        except asyncio.CancelledError:
            await wind_down(self._shared, self._backends, _STOPPING_STEP)
            raise
        finally:
            await asyncio.gather(self._background.cancel(), self._shared.tasks.cancel())
            locks = [each.stored.lock for each in self._policies.values() if each.stored]
            with suppress(TimeoutError):
                async with asyncio.timeout(_RELEASE_TIMEOUT):
                    await asyncio.gather(*(lock.release() for lock in locks))

    @property
    def reports(self) -> list[PolicyReport]:
        return [self._report(key, each) for key, each in self._policies.items()]

    @property
    def _backends(self) -> list[StoreBackend]:
        return [each.backend for each in self._policies.values() if each.backend]

    async def _open(self, cloud: Cloud, key: str, swept: _Swept) -> Policy:
        """Take the lock if it is free. The state is read either way, since it may have holds."""
        store = cloud.documents.store
        assert store is not None
        spec, locked = swept.manifest.raw_spec(), False
        try:
            swept.stored = stored = await StoredPolicy.find(store, key, spec, cloud.now)
            is_free = await stored.lock.acquire()
            self._background.start(stored.lock.keep_renewed(), f"the lock of {key}")
            swept.loaded, locked = await stored.load(spec), is_free
        except CloudError as error:
            self._run.faults[key] = Pause(
                "StateUnreadable", why := f"the state of {key} cannot be used: {error}"
            )
            failing = conditions.Observation("False", Reason.STORE_UNAVAILABLE, why)
            failed = conditions.merge(
                (), {conditions.READY: failing, conditions.STORE: failing}, -1, cloud.now()
            )
            swept.loaded = swept.loaded._replace(status=PolicyStatus(conditions=failed))

        state, clash = after_spec(replace(swept.loaded.state, store=store.url), spec)
        policy = read_policy(key, state.generation, swept.manifest.body, state.holds, self._endpoints)
        if locked:
            if damage := swept.loaded.damage:
                why = f"{stored.state.url} is damaged ({damage}), so confirmations and idle time start again"
                self._run.faults[key] = Pause("StateDamaged", why)
            elif clash:
                why = f"policies that differ share the name {key}, and undo each other's count"
                fix = "rename one (if it was only edited back and forth, the next run works)"
                self._run.faults[key] = Pause("NameClash", f"{why}: {fix}")
            ledger = Ledger(cloud, self._shared, stored.key, state)
            swept.backend = StoreBackend(self._run, stored, ledger, policy, swept.loaded)
        return policy

    async def _sweep(self, worker: Worker) -> None:
        spec, now = worker.backend.policy.spec, worker.ledger.cloud.now()
        self._background.start(worker.backend.keep_saved(), f"the state of {worker.backend.policy.key}")
        if isinstance(spec, Halt):
            worker.halt(spec)
        else:
            await worker.sweep(spec, now + spec.interval)

    async def _write_usage(self, cloud: Cloud) -> None:
        """Write it before the last save, or the next run would write it all again."""
        if cloud.history:
            await cloud.history.flush_usage()
        for backend in self._backends:
            backend.ledger.on_change()

    async def _finish(self) -> None:
        await self._shared.tasks.wait()
        await asyncio.gather(*(backend.save() for backend in self._backends))

    def _report(self, key: str, swept: _Swept) -> PolicyReport:
        name, backend, fault = swept.manifest.full_name, swept.backend, self._run.faults.get(key)
        problems = [fault.why] if fault else []
        if backend is None:
            status = swept.loaded.status.model_copy(update={"memory": None})
            return PolicyReport(name, status, problems, passed_over=not fault)
        result = backend.ledger.result
        if not backend.is_saved:
            problems.append("its status could not be written, so the next run will not know of this one")
        elif result.plan and not backend.committed:
            problems.append("its plan could not be written in time, so no delete was started")
        if backend.lock_unread:
            problems.append(
                f"a delete was called off, since the lock could not be read: {backend.lock_unread}"
            )
        if isinstance(result.notice, Failure):
            problems.append(f"a notice was not delivered: {result.notice}")
        if unchecked := sum(bool(outcome.unread) for outcome in result.outcomes.values()):
            problems.append(
                f"{unchecked} of its deletes were called off, since their second look was not whole"
            )
        return PolicyReport(name, backend.status, problems, result)
