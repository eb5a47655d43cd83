"""One run: lock each policy, sweep it as the operator would, wait for all that follows, and unlock it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ray_reaper.api.status import PolicyStatus
from ray_reaper.cloud.webhook import Webhooks
from ray_reaper.controller.context import Context
from ray_reaper.controller.http.metrics import Metrics, PolicyMetrics
from ray_reaper.controller.kube.api import Json, PolicyRef
from ray_reaper.controller.policies import Halt, Policy, PolicyCache
from ray_reaper.controller.reconcile.policy_sweep import PolicySweep
from ray_reaper.controller.reconcile.reconciler import Reconciler, wind_down
from ray_reaper.controller.standalone.calls import call_store
from ray_reaper.controller.standalone.policies import PolicyFiles, StoredPolicies, StoredPolicy, namespace_of
from ray_reaper.controller.standalone.state import allowing_for_missed_runs, seconds_since_sweep
from ray_reaper.controller.status.codec import read_status
from ray_reaper.controller.tasks import Tasks
from ray_reaper.controller.tenants import Tenants
from ray_reaper.store.history.writer import HistoryWriter
from ray_reaper.store.interface import Store
from ray_reaper.store.marker import require_store
from ray_reaper.sweep.admission import cgroup
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud

# Three of these and the release of the locks must fit in the ten seconds that Cloud Run gives a job to stop.
_STOPPING_STEP = 2.0
_RELEASE_TIMEOUT = 3.0


@dataclass(frozen=True, slots=True)
class PolicyResult:
    name: str
    status: PolicyStatus  # as it was found, if the policy was not swept
    problems: Sequence[str]  # of this run, beyond what the status says
    swept: bool = False
    passed_over: bool = False  # another run has its lock
    came_early: bool = False  # within half an interval of the last run


class SweepRun:
    """Use it once. `results` is true even if `run` was cancelled."""

    def __init__(self, files: PolicyFiles, endpoints: Endpoints, webhook_url: str) -> None:
        self._files, self._endpoints, self._webhook_url = files, endpoints, webhook_url
        self._stored: dict[str, StoredPolicy] = {}
        self._read: list[Policy] = []
        self._reconcilers: dict[str, Reconciler] = {}
        self._sweeps: dict[str, PolicySweep] = {}
        self._early: set[str] = set()
        self._background = Tasks()
        self._history: HistoryWriter | None = None

    async def run(self, cloud: Cloud, store: Store) -> None:
        """Raise CloudError if there is no such store, and so nothing was done."""
        await call_store(partial(require_store, store))
        platform = StoredPolicies(self._files, store, self._webhook_url, cloud.now)
        self._stored, self._history = platform.by_key, cloud.history
        tenants = Tenants.parse(dict.fromkeys(map(namespace_of, self._files.manifests)))
        policies = PolicyCache(platform, tenants, self._endpoints, listener=self)
        # A file from `kubectl get` may have holds in a stalled policy's status.
        policies.more_holds = [held for manifest in self._files.manifests for held in manifest.holds()]
        post = Webhooks(emulated=bool(self._endpoints.vertex_emulator)).post
        context = Context(platform, cloud, post, policies, cgroup.delete_slots(), store.url)
        try:
            await asyncio.gather(*map(self._open, self._stored.values()))
            await asyncio.gather(
                *(policies.refresh(PolicyRef.of(each.raw)) for each in self._stored.values())
            )
            ours, metrics = [each for each in self._read if self._stored[each.ref.key].is_ours], Metrics()
            for policy in ours:
                self._start(context, policy, metrics)
            await self._finish(context)
            # The operator would tell of a plan that was written late at its next sweep. Here none follows.
            for policy in ours:
                if (reconciler := self._reconcilers[policy.ref.key]).writer.is_written:
                    reconciler.notices.tell_after(policy, [])
            await self._finish(context)
        except asyncio.CancelledError:
            await wind_down(context, list(self._reconcilers.values()), _STOPPING_STEP)
            raise
        finally:
            await asyncio.gather(self._background.cancel(), context.tasks.cancel())
            with suppress(TimeoutError):
                async with asyncio.timeout(_RELEASE_TIMEOUT):
                    await asyncio.gather(*(each.lock.release() for each in self._stored.values()))

    @property
    def results(self) -> list[PolicyResult]:
        return list(map(self._result, self._stored))

    @property
    def unwritten_history(self) -> int:
        """The lines that the store has not taken. The last try at them is made when the Cloud is closed."""
        return self._history.unwritten if self._history else 0

    def on_policy(self, policy: Policy, raw: Json) -> None:
        self._read.append(policy)

    def on_gone(self, ref: PolicyRef) -> None:
        """The files are read once, so no policy goes."""

    async def _open(self, stored: StoredPolicy) -> None:
        await stored.open()
        self._background.start(stored.lock.keep_renewed(), f"the lock of {stored.manifest.name}")

    def _start(self, context: Context, policy: Policy, metrics: Metrics) -> None:
        ref, spec, stored, now = policy.ref, policy.spec, self._stored[policy.ref.key], context.cloud.now()
        if not isinstance(spec, Halt):
            stored.found = allowing_for_missed_runs(stored.found, spec.interval, now)
        reconciler = Reconciler(context, policy, stored.raw, PolicyMetrics(metrics, ref), wake=lambda: None)
        self._reconcilers[ref.key] = reconciler
        self._background.start(reconciler.writer.keep_written(), f"the status of {ref.key}")
        if isinstance(spec, Halt):
            reconciler.halt(policy, spec)
            return
        interval, since = spec.interval.total_seconds(), seconds_since_sweep(stored.found, now)
        if since is not None and since < interval / 2:
            self._early.add(ref.key)
        self._sweeps[ref.key] = PolicySweep(
            reconciler, policy, spec, asyncio.get_running_loop().time() + interval
        )

    async def _finish(self, context: Context) -> None:
        await context.tasks.wait()
        await asyncio.gather(*(each.writer.write() for each in self._reconcilers.values()))

    def _result(self, key: str) -> PolicyResult:
        stored, reconciler = self._stored[key], self._reconcilers.get(key)
        name, problems = stored.manifest.full_name, [stored.fault.why] if stored.fault else []
        if reconciler is None:
            passed_over = not (stored.is_ours or stored.fault)
            return PolicyResult(name, read_status(stored.raw), problems, passed_over=passed_over)
        if not reconciler.writer.is_written:
            problems.append("its status could not be written, so the next run will not know of this one")
        elif key in self._sweeps and self._sweeps[key].recorded is False:
            problems.append("its plan could not be written in time, so no delete was started")
        if stored.lock_unread:
            problems.append(
                f"a delete was called off, since the lock could not be read: {stored.lock_unread}"
            )
        if failure := reconciler.notices.failure:
            problems.append(f"a notice was not delivered: {failure}")
        if unchecked := reconciler.deletes.unchecked:
            problems.append(
                f"{unchecked} of its deletes were called off, since their second look was not whole"
            )
        status = read_status({"status": reconciler.writer.body})
        return PolicyResult(name, status, problems, swept=True, came_early=key in self._early)
