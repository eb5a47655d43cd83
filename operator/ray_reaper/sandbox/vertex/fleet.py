"""The persistent resources that the Vertex stand-in holds, and what a create or a delete does to each."""

import threading
import time
import zlib
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

from google.cloud.aiplatform_v1.types import AcceleratorType, PersistentResource
from google.cloud.aiplatform_v1.types.persistent_resource_service import ListPersistentResourcesResponse
from grpc import StatusCode

from ray_reaper.sandbox.vertex.wire import StatusError

# Raw protobuf classes: proto-plus is several times slower, and cannot hold an unknown state.
_Resource: Any = PersistentResource.pb()
_Page: Any = ListPersistentResourcesResponse.pb()


@dataclass(frozen=True)
class ResourcePool:
    """A pool of machines. As on Vertex, an autoscaled one has no replica count unless it reports one."""

    machine_type: str
    replicas: int = 1
    accelerator_type: str | int | None = None
    accelerator_count: int = 0
    autoscale: tuple[int, int] | None = None
    disk_type: str = ""
    disk_gib: int = 0
    reports: int | None = None


@dataclass(frozen=True)
class Goes:
    """The delete works, after this many seconds in STOPPING."""

    after: float = 0


@dataclass(frozen=True)
class Refuses:
    """FAILED_PRECONDITION: always, or the first few times and then the cluster goes."""

    times: int | None = None
    message: str = "The PersistentResource cannot be deleted in its current state."


@dataclass(frozen=True)
class Lingers:
    """The operation reports success, and the cluster stays as it was."""


@dataclass(frozen=True)
class Sticks:
    """The cluster enters STOPPING and never leaves it."""


@dataclass(frozen=True)
class Vanishes:
    """Someone else got there first: the cluster is gone, and the delete answers NOT_FOUND."""


OnDelete = Goes | Refuses | Lingers | Sticks | Vanishes


def project_number(project: str) -> str:
    """The number that stands for a project id in resource names. A number stands for itself."""
    return project if project.isdigit() else str(10**11 + zlib.crc32(project.encode()))


class Parent(NamedTuple):
    """A location as resource names have it, with the project's number."""

    number: str
    region: str

    @classmethod
    def of(cls, project: str, region: str) -> Self:
        return cls(project_number(project), region)

    def resource_name(self, name: str) -> str:
        return f"projects/{self.number}/locations/{self.region}/persistentResources/{name}"


def resource_message(
    resource_name: str,
    *,
    state: str | int,
    labels: Mapping[str, str],
    created: datetime | None,
    started: datetime | None,
    ray: bool,
    pools: Sequence[ResourcePool],
    dashboard: str | None,
) -> Any:
    """A raw PersistentResource."""
    message = _Resource(name=resource_name, state=state, labels=labels)
    if created is not None:
        message.create_time.FromDatetime(created)
    if started is not None:
        message.start_time.FromDatetime(started)
    if ray:
        message.resource_runtime_spec.ray_spec.SetInParent()
    if dashboard is not None:
        message.resource_runtime.access_uris["RAY_DASHBOARD_URI"] = dashboard
    for index, pool in enumerate(pools):
        entry = message.resource_pools.add(
            id=f"worker-pool{index}" if index else "head-node",
            machine_spec={
                "machine_type": pool.machine_type,
                "accelerator_type": pool.accelerator_type or AcceleratorType.ACCELERATOR_TYPE_UNSPECIFIED,
                "accelerator_count": pool.accelerator_count,
            },
        )
        if pool.disk_type or pool.disk_gib:
            entry.disk_spec.boot_disk_type, entry.disk_spec.boot_disk_size_gb = pool.disk_type, pool.disk_gib
        if pool.autoscale is None:
            entry.replica_count = pool.replicas
        else:
            if pool.reports is not None:
                entry.replica_count = pool.reports
            scaling = entry.autoscaling_spec
            scaling.min_replica_count, scaling.max_replica_count = pool.autoscale
    return message


class _Cluster:
    def __init__(self, message: Any, on_delete: OnDelete) -> None:
        self.message = message
        self.on_delete = on_delete
        self.refusals = 0
        self.set_state(message.state)

    def start(self, dashboard: str | None) -> None:
        if self.message.state == PersistentResource.State.PROVISIONING:
            self.message.start_time.GetCurrentTime()
            if dashboard is not None:
                self.message.resource_runtime.access_uris["RAY_DASHBOARD_URI"] = dashboard
            self.set_state("RUNNING")

    def set_state(self, state: str | int) -> None:
        self.message.state = _Resource(state=state).state
        # Serialised messages merge when joined, so a page is its entries' bytes end to end.
        self.page_entry: bytes = _Page(persistent_resources=[self.message]).SerializeToString()


class Fleet:
    """Every project's resources. Safe to use from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._clusters: dict[tuple[Parent, str], _Cluster] = {}
        self._sorted_names: dict[Parent, list[str]] = defaultdict(list)
        self._gone_at: dict[tuple[Parent, str], float] = {}
        self._starts: dict[tuple[Parent, str], tuple[float, str | None]] = {}  # when, and its dashboard

    def put(self, location: Parent, name: str, message: Any, on_delete: OnDelete) -> None:
        with self._lock:
            self.remove(location, name)
            self._clusters[location, name] = _Cluster(message, on_delete)
            insort(self._sorted_names[location], name)

    def create(
        self,
        location: Parent,
        name: str,
        message: Any,
        on_delete: OnDelete,
        after: float,
        dashboard: str | None,
    ) -> None:
        """Add a cluster that is PROVISIONING, and has no start time or dashboard, for `after` seconds."""
        message.name, message.state = location.resource_name(name), PersistentResource.State.PROVISIONING
        message.create_time.GetCurrentTime()
        with self._lock:
            self._catch_up()
            if (location, name) in self._clusters:
                raise StatusError(StatusCode.ALREADY_EXISTS, f"{message.name} already exists.")
            self.put(location, name, message, on_delete)
            self._starts[location, name] = time.monotonic() + after, dashboard

    def remove(self, location: Parent, name: str) -> None:
        with self._lock:
            self._starts.pop((location, name), None)
            self._gone_at.pop((location, name), None)
            if self._clusters.pop((location, name), None):
                names = self._sorted_names[location]
                del names[bisect_right(names, name) - 1]

    def set_state(self, location: Parent, name: str, state: str | int) -> None:
        with self._lock:
            self._find(location, name).set_state(state)

    def keys(self) -> list[tuple[Parent, str]]:
        with self._lock:
            self._catch_up()
            return list(self._clusters)

    def page(self, location: Parent, *, after: str, size: int) -> tuple[bytes, str | None]:
        """Serialised entries that sort after a name, and the last one's name if more follow."""
        with self._lock:
            self._catch_up()
            names = self._sorted_names.get(location, [])
            start = bisect_right(names, after)
            chosen = names[start : start + size]
            entries = b"".join(self._clusters[location, name].page_entry for name in chosen)
            return entries, chosen[-1] if start + size < len(names) else None

    def get(self, location: Parent, name: str) -> bytes:
        with self._lock:
            return bytes(self._find(location, name).message.SerializeToString())

    def delete(self, location: Parent, name: str) -> bool:
        """Start a delete, and say whether its operation is done."""
        with self._lock:
            cluster = self._find(location, name)
            if cluster.message.state == PersistentResource.State.STOPPING:
                raise StatusError(StatusCode.FAILED_PRECONDITION, "The PersistentResource is being deleted.")
            match cluster.on_delete:
                case Refuses(times, message) if times is None or cluster.refusals < times:
                    cluster.refusals += 1
                    raise StatusError(StatusCode.FAILED_PRECONDITION, message)
                case Vanishes():
                    self.remove(location, name)
                    raise _not_found(location, name)
                case Lingers():
                    return True
                case Sticks():
                    cluster.set_state("STOPPING")
                    return False
                case Goes(after) if after > 0:
                    cluster.set_state("STOPPING")
                    self._gone_at[location, name] = time.monotonic() + after
                    return False
                case _:
                    self.remove(location, name)
                    return True

    def _find(self, location: Parent, name: str) -> _Cluster:
        self._catch_up()
        if (location, name) not in self._clusters:
            raise _not_found(location, name)
        return self._clusters[location, name]

    def _catch_up(self) -> None:
        """Finish the creates and the deletes whose time has come."""
        now = time.monotonic()
        for key in [key for key, (due, _) in self._starts.items() if due <= now]:
            self._clusters[key].start(dashboard=self._starts.pop(key)[1])
        for location, name in [key for key, due in self._gone_at.items() if due <= now]:
            self.remove(location, name)


def _not_found(location: Parent, name: str) -> StatusError:
    return StatusError(StatusCode.NOT_FOUND, f"{location.resource_name(name)} does not exist.")
