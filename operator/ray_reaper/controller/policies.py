"""Which policies there are, and what each means: a spec to sweep by or the reason for none, and its holds."""

import asyncio
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import Protocol
from weakref import WeakValueDictionary

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.controller.kube.api import Json, KubeError, PolicyApi, PolicyRef
from ray_reaper.controller.status.codec import read_status
from ray_reaper.controller.tenants import Tenants
from ray_reaper.core.holds import BindingHold, Holds, binding_holds, stored_holds
from ray_reaper.sweep.endpoints import Endpoints, NoStoreError


@dataclass(frozen=True, slots=True)
class Halt:
    """Why a policy is not swept."""

    reason: str
    message: str

    @property
    def stalled(self) -> bool:
        return self.reason != "Suspended"


@dataclass(frozen=True, slots=True)
class Policy:
    ref: PolicyRef
    spec: PolicySpec | Halt
    holds: Sequence[BindingHold]


class PolicyListener(Protocol):
    def on_policy(self, policy: Policy, raw: Json) -> None: ...
    def on_gone(self, ref: PolicyRef) -> None: ...


class PolicyCache:
    """A watch event is only a hint: each policy is read afresh, so a late event brings no old spec back."""

    def __init__(
        self, api: PolicyApi, tenants: Tenants, endpoints: Endpoints, listener: PolicyListener
    ) -> None:
        self._api, self._tenants, self._endpoints, self._listener = api, tenants, endpoints, listener
        self._policies: dict[str, Policy] = {}
        self._reading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._holds: Holds | None = None
        self.more_holds: Sequence[BindingHold] = ()  # from elsewhere; set it before the first resync
        self.unread: Mapping[str, str] = {}  # by namespace, why the last resync failed there

    def get(self, key: str) -> Policy | None:
        return self._policies.get(key)

    def holds(self, unread: Mapping[str, str]) -> Holds:
        """Return every policy's holds. An unread namespace may have more, wherever it is allowed to."""
        if self._holds is None:
            self._holds = Holds(chain(*(policy.holds for policy in self._policies.values()), self.more_holds))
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
                raw = await self._api.get_policy(ref.namespace, ref.name)
            except KubeError as error:
                return str(error)
            known = self._policies.get(ref.key)
            if known and (raw is None or PolicyRef.of(raw).uid != known.ref.uid):
                del self._policies[ref.key]
                self._listener.on_gone(known.ref)
                known, self._holds = None, None
            if raw and not (known and known.ref == PolicyRef.of(raw)):
                policy = self._policies[ref.key] = self._read(raw, known)
                if policy.holds or known:
                    self._holds = None
                self._listener.on_policy(policy, raw)
            return None

    async def _resync(self, namespace: str) -> str | None:
        try:
            listed = {ref.key: ref for ref in await self._api.list_policies(namespace)}
        except KubeError as error:
            return str(error)
        known = {key: p.ref for key, p in self._policies.items() if p.ref.namespace == namespace}
        stale = [ref for key, ref in (known | listed).items() if known.get(key) != listed.get(key)]
        return next(filter(None, await asyncio.gather(*map(self.refresh, stale))), None)

    def _read(self, raw: Json, known: Policy | None) -> Policy:
        ref, spec, earlier = PolicyRef.of(raw), self._spec_or_halt(raw), []
        if isinstance(spec, Halt) and spec.stalled:
            memory = read_status(raw).memory
            earlier = stored_holds(known.holds) if known else memory.holds if memory else []
        allowed = self._tenants.allowances[ref.namespace]
        return Policy(ref, spec, binding_holds(ref.key, raw.get("spec"), earlier, allowed))

    def _spec_or_halt(self, raw: Json) -> PolicySpec | Halt:
        try:
            spec = PolicySpec.parse(raw.get("spec"))
            if refusal := self._tenants.why_refused(raw["metadata"]["namespace"], spec):
                return Halt("ProjectNotAllowed", refusal)
            self._endpoints.check(spec)
        except NoStoreError as error:
            return Halt("NoStore", str(error))
        except PolicyError as error:
            return Halt("InvalidSpec", str(error))
        if raw["metadata"].get("deletionTimestamp"):
            return Halt(
                "Suspended", "no sweeps: the policy is being deleted, and waits for someone's finalizer"
            )
        if spec.suspended:
            return Halt(
                "Suspended", f"no sweeps while {'suspend is true' if spec.suspend else 'interval is 0'}"
            )
        return spec
