"""Policies from files, with their statuses and locks in the store, in place of Kubernetes."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from ray_reaper.api.policy import SecretRef
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.text import quoted
from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.cloud.errors import CloudError
from ray_reaper.controller.kube.api import Event, Json, KubeError, PolicyRef
from ray_reaper.controller.platform import Pause
from ray_reaper.controller.standalone import state
from ray_reaper.controller.standalone.calls import StateObject
from ray_reaper.controller.standalone.lock import PolicyLock
from ray_reaper.controller.tenants import NAMESPACE
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.policyfile.manifests import Manifest
from ray_reaper.store.interface import ABSENT, DamagedError, ObjectChangedError, Store

WEBHOOK_ENV = "RAY_REAPER_WEBHOOK"
_LOCK_READ_FOR = 5.0


@dataclass(frozen=True, slots=True)
class PolicyFiles:
    manifests: Sequence[Manifest]  # each with a valid name, of its own, and a mapping for a spec
    changed: Callable[[], str | None]  # blocks, and returns a file that is no longer as it was read


def namespace_of(manifest: Manifest) -> str:
    return manifest.full_name.rpartition("/")[0] or "default"


def key_in_run(manifest: Manifest) -> str:
    return f"{namespace_of(manifest)}/{manifest.name}"


def check_namespace(manifest: Manifest) -> None:
    """Raise PolicyError unless Kubernetes would take it. It becomes part of a key in the store."""
    given = manifest.body["metadata"].get("namespace") or "default"
    if not (isinstance(given, str) and NAMESPACE.fullmatch(given)):
        raise PolicyError(f"metadata.namespace: {quoted(given)} is not a namespace: use a-z, digits and -")


class StoredPolicy:
    """One manifest, as the API server would serve it."""

    def __init__(self, manifest: Manifest, store: Store, now: Callable[[], datetime]) -> None:
        self.manifest, self._now = manifest, now
        self._folder = state.folder_of(namespace_of(manifest), manifest.name, manifest.raw_spec())
        self._object = StateObject(store, f"{self._folder}/status.json")
        self.found = state.State(1, {})
        self.lock = PolicyLock(store, f"{self._folder}/lock.json", now)
        self.is_ours = False  # this run took the lock, and read the state
        self.lock_unread = ""  # why the gate could not read the lock, if it ever could not
        self.fault: Pause | None = None  # what is wrong with the state

    @property
    def raw(self) -> Json:
        metadata = {
            "namespace": namespace_of(self.manifest),
            "name": self.manifest.name,
            "uid": self._folder,
            "generation": self.found.generation,
            "resourceVersion": self._object.generation,
            "deletionTimestamp": self.manifest.body["metadata"].get("deletionTimestamp"),
        }
        return {"metadata": metadata, "spec": self.manifest.raw_spec(), "status": self.found.status}

    async def open(self) -> None:
        """Take the lock if it is free. The state is read either way, since it may have holds."""
        try:
            locked = await self.lock.acquire()
            await self._read()
        except CloudError as error:
            self.fault = Pause("StateUnreadable", f"the state {self._object.url} cannot be used: {error}")
            return
        self.is_ours = locked
        if damage := self.found.damage:
            why = f"{self._object.url} is damaged ({damage}), so confirmations and idle time start again"
            self.fault = Pause("StateDamaged", why)

    async def write(self, status: Json) -> None:
        data = state.encode(self.manifest.raw_spec(), self.found, status)
        try:
            await self._object.write(data)
        except ObjectChangedError:
            # Perhaps by a write of our own whose answer was lost. The generation is read before the lock,
            # so a run that takes the lock after that and writes first still makes this write fail.
            found = await self._object.stat()
            if not await self.lock.confirm():
                raise CloudError("this run no longer has the policy's lock") from None
            self._object.generation = found.generation if found else ABSENT
            await self._object.write(data)

    async def _read(self) -> None:
        try:
            if found := await self._object.read(state.MOST_BYTES):
                self._object.generation = found[0].generation
                self.found = state.decode(found[1], self.manifest.raw_spec(), self._now())
        except DamagedError as error:
            self.found = state.after_damage(str(error), None, self._now())


class StoredPolicies:
    """The Platform of one run, and its PolicyApi."""

    has_kubectl = False

    def __init__(self, files: PolicyFiles, store: Store, webhook: str, now: Callable[[], datetime]) -> None:
        self.api, self._files, self._webhook = self, files, webhook
        self.by_key = {key_in_run(m): StoredPolicy(m, store, now) for m in files.manifests}

    def leads(self, ref: PolicyRef) -> bool:
        return self.by_key[ref.key].lock.is_held()

    async def confirms_lead(self, ref: PolicyRef) -> bool:
        try:
            return await asyncio.wait_for(self.by_key[ref.key].lock.confirm(), _LOCK_READ_FOR)
        except (CloudError, TimeoutError) as error:
            self.by_key[ref.key].lock_unread = str(error) or f"no answer in {_LOCK_READ_FOR:.0f}s"
            return False

    async def read_pause(self) -> Pause | None:
        # One policy's state can have holds that bind the others, so its loss stops them all.
        fault = next((policy.fault for policy in self.by_key.values() if policy.fault), None)
        return Pause(fault.reason, f"this run deletes nothing: {fault.why}") if fault else None

    async def webhook_url(self, namespace: str, secret: SecretRef) -> str | Failure:
        return self._webhook or Failure(f"{WEBHOOK_ENV} is not set", "set it to the webhook's URL")

    async def list_policies(self, namespace: str) -> list[PolicyRef]:
        # The gate asks this before each delete, so a hold that is added during a run is not overtaken.
        if changed := await in_thread(self._files.changed):
            raise KubeError(f"{changed} has changed since this run read it")
        refs = (PolicyRef.of(policy.raw) for policy in self.by_key.values())
        return [ref for ref in refs if ref.namespace == namespace]

    async def get_policy(self, namespace: str, name: str) -> Json | None:
        return self.by_key[f"{namespace}/{name}"].raw

    async def put_status(self, ref: PolicyRef, resource_version: str, status: Json) -> str:
        try:
            await self.by_key[ref.key].write(status)
        except CloudError as error:
            raise KubeError(str(error)) from None
        return resource_version

    async def create_event(self, ref: PolicyRef, event: Event) -> None:
        """There is nowhere to keep one. The status and the notices say the same."""
