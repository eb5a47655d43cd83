"""Which policies there are, and the holds of them all."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from ray_reaper.api.status import StoredHold
from ray_reaper.backends.kube.api import Json, Kube, KubeError, PolicyRef
from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.backends.loading import Loaded, load
from ray_reaper.backends.policy import Policy, read_policy
from ray_reaper.core.holds import Holds, stored_holds
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Record
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.large_fleets import off_the_loop


class Served(NamedTuple):
    ref: PolicyRef
    policy: Policy
    resource_version: str


class PolicyListener(Protocol):
    def on_new(self, served: Served, loaded: Loaded, state_version: str | None) -> None: ...

    def on_edit(self, served: Served) -> None: ...

    def on_gone(self, ref: PolicyRef) -> None: ...


class PolicyCache:
    """A watch event is only a hint: each policy is read afresh, so a late event brings no old spec back."""

    def __init__(
        self,
        api: Kube,
        tenants: Tenants,
        endpoints: Endpoints,
        listener: PolicyListener,
        now: Callable[[], datetime],
    ) -> None:
        self._api, self._tenants, self._endpoints, self._listener = api, tenants, endpoints, listener
        self._now = now
        self._policies: dict[str, Served] = {}
        self._reading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._holds: Holds | None = None
        self.unread: Mapping[str, str] = {}  # by namespace, why the last resync failed there

    def get(self, key: str) -> Served | None:
        return self._policies.get(key)

    def holds(self, unread: Mapping[str, str]) -> Holds:
        """Return every policy's holds. An unread namespace may have more, wherever it is allowed to."""
        if self._holds is None:
            self._holds = Holds(held for each in self._policies.values() for held in each.policy.holds)
        holds = copy(self._holds)
        holds.unread = {self._tenants.allowances[namespace]: why for namespace, why in unread.items()}
        return holds

    async def resync(self) -> Mapping[str, str]:
        """Catch up with every namespace, and return why some could not be read."""
        namespaces = self._tenants.namespaces
        causes = await asyncio.gather(*map(self._resync, namespaces))
        self.unread = unread = {name: cause for name, cause in zip(namespaces, causes, strict=True) if cause}
        return unread

    async def refresh(self, ref: PolicyRef) -> str | None:
        """Read whatever has the policy's name now. Return why that failed, if it did."""
        async with self._reading.setdefault(ref.key, asyncio.Lock()):
            try:
                raw, known = await self._api.get_policy(ref.namespace, ref.name), self._policies.get(ref.key)
                if known and (raw is None or PolicyRef.of(raw).uid != known.ref.uid):
                    del self._policies[ref.key]
                    self._listener.on_gone(known.ref)
                    known, self._holds = None, None
                if raw and known is None:
                    stored = await self._api.get_state(ref.namespace, ref.name)
                    loaded = await off_the_loop(
                        int((stored or {}).get("clusters", 0)), partial(_load, raw, stored, self._now())
                    )
                    version = stored["metadata"]["resourceVersion"] if stored else None
                    self._listener.on_new(self._serve(raw, loaded.state.holds), loaded, version)
                elif raw and known and known.ref != PolicyRef.of(raw):
                    self._holds = None
                    self._listener.on_edit(self._serve(raw, stored_holds(known.policy.holds)))
            except KubeError as error:
                return str(error)
            return None

    async def _resync(self, namespace: str) -> str | None:
        try:
            listed = {ref.key: ref for ref in await self._api.list_policies(namespace)}
        except KubeError as error:
            return str(error)
        known = {key: p.ref for key, p in self._policies.items() if p.ref.namespace == namespace}
        stale = [ref for key, ref in (known | listed).items() if known.get(key) != listed.get(key)]
        return next(filter(None, await asyncio.gather(*map(self.refresh, stale))), None)

    def _serve(self, raw: Json, earlier_holds: Sequence[StoredHold]) -> Served:
        ref = PolicyRef.of(raw)
        allowance, why_refused = (
            self._tenants.allowances[ref.namespace],
            partial(self._tenants.why_refused, ref.namespace),
        )
        policy = read_policy(
            ref.key, ref.generation, raw, earlier_holds, self._endpoints, allowance, why_refused
        )
        served = Served(ref, replace(policy, request=ref.sweep_request), raw["metadata"]["resourceVersion"])
        self._policies[ref.key] = served
        self._holds = None if policy.holds else self._holds
        return served


def _load(policy: Json, stored: Json | None, now: datetime) -> Loaded:
    loaded = load(stored, policy, now)
    owners = {each["uid"] for each in stored["metadata"].get("ownerReferences", ())} if stored else set()
    if not owners or policy["metadata"]["uid"] in owners or loaded.status.last_sweep_time:
        return loaded
    # An earlier policy of this name left it. Keep what it observed, and drop what it decided.
    left = loaded.state
    records = {key: Record(record.project, record.seen) for key, record in left.records.items()}
    state = PolicyState(records=records, forgotten_at=left.forgotten_at, last_full=left.last_full)
    state = replace(state, store=left.store, outage=left.outage)
    return Loaded(state, loaded.status)
