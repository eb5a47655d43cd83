"""All that the operator asks of Kubernetes. The controller does it over HTTP, and tests in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from ray_reaper.api.policy import GROUP
from ray_reaper.core.state.document import digest
from ray_reaper.policyfile.applied import LAST_APPLIED
from ray_reaper.views.events import Event

SWEEP_REQUEST = f"{GROUP}/sweep-requested-at"
PAUSE_CONFIG_MAP = "ray-reaper-pause"
LEASE = "ray-reaper"

Json = dict[str, Any]


class KubeError(Exception):
    """A call failed, or got no answer. `code` is the HTTP status, if one came."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class ConflictError(KubeError):
    """The object is no longer the one that was read."""


@dataclass(frozen=True, slots=True)
class PolicyRef:
    """The metadata that shows whether a policy has changed in a way that needs a sweep."""

    namespace: str
    name: str
    uid: str
    generation: int
    sweep_request: str | None = None
    applied: str = ""  # a digest of what kubectl last applied, which can change without the generation

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> Self:
        meta = raw["metadata"]
        annotations = meta.get("annotations") or {}
        request, applied = annotations.get(SWEEP_REQUEST), digest(annotations.get(LAST_APPLIED, ""))
        return cls(meta["namespace"], meta["name"], meta["uid"], meta["generation"], request, applied)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Kube(Protocol):
    """No read is cached. Each call has a deadline, and raises only KubeError. None means not found."""

    async def list_policies(self, namespace: str) -> list[PolicyRef]: ...

    async def get_policy(self, namespace: str, name: str) -> Json | None: ...

    async def put_status(self, ref: PolicyRef, resource_version: str, status: Json) -> str:
        """Return the new resource version. Raise ConflictError unless uid and version both still hold."""

    async def create_event(self, ref: PolicyRef, event: Event) -> None: ...

    async def get_state(self, namespace: str, name: str) -> Json | None: ...

    async def put_state(self, ref: PolicyRef, resource_version: str | None, document: Json) -> str:
        """Create the policy's RayReapState or replace that version of it, and return the new version.

        Raise ConflictError if it is no longer at that version.
        """

    async def get_config_map(self, namespace: str, name: str) -> dict[str, str] | None: ...

    async def get_secret(self, namespace: str, name: str) -> dict[str, bytes] | None: ...


class LeaderLock(Protocol):
    """The Kubernetes Lease that says which replica leads."""

    async def get_lease(self, namespace: str, name: str) -> Json | None: ...

    async def put_lease(self, lease: Json) -> Json:
        """Create it or, if it has a resource version, replace that version. Else raise ConflictError."""
