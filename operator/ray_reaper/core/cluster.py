"""A cluster as Vertex AI describes it, and which of them a policy selects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from ray_reaper.api.policy import PolicySpec

# The full resource name, which holds the location, and the create time, because a name can be used again.
Identity = tuple[str, datetime | None]
# A stored name's region becomes part of a host name, so nothing but this shape is read back.
RESOURCE_NAME = re.compile("projects/[^/]*/locations/[a-z]+-[a-z]+[0-9]+/persistentResources/[^/]+")


class Location(NamedTuple):
    project: str
    region: str


class Pool(NamedTuple):
    """Machines of one kind. For an autoscaled pool, `replicas` is its minimum."""

    machine_type: str
    replicas: int
    accelerator_type: str = ""
    accelerators_each: int = 0
    autoscaled: bool = False
    disk_type: str = ""  # of each machine's boot disk; unset means Vertex AI's default
    disk_gib: int = 0
    reported: int = 0  # the size that Vertex AI gives for an autoscaled pool, if it gives one

    @property
    def size(self) -> int:
        return max(self.replicas, self.reported)

    @property
    def size_is_unknown(self) -> bool:
        return self.autoscaled and not self.reported


@dataclass(frozen=True, slots=True)
class RayCluster:
    """A persistent resource on Vertex AI. Times are aware and in UTC."""

    name: str
    region: str
    resource_name: str
    state: str
    labels: Mapping[str, str]
    create_time: datetime | None
    start_time: datetime | None = None
    pools: tuple[Pool, ...] = ()
    dashboard: str = ""
    is_ray: bool = True
    project: str = ""  # its id or, if that is not known, its number
    description: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def identity(self) -> Identity:
        return self.resource_name, self.create_time

    @property
    def location(self) -> Location:
        return Location(self.project, self.region)

    @property
    def project_number(self) -> str:
        return self.resource_name.removeprefix("projects/").partition("/")[0]

    @property
    def may_run_ray(self) -> bool:
        """Whether there can be a Ray to ask. A state that we do not know counts as one that has."""
        return self.is_ray and self.state not in ("PROVISIONING", "STOPPING", "ERROR")

    def is_newer_than(self, other: "RayCluster") -> bool:
        return bool(self.create_time and other.create_time and self.create_time > other.create_time)


def why_unselected(cluster: RayCluster, spec: PolicySpec) -> str | None:
    """Return what leaves the cluster out of the policy, or None if it is selected."""
    if not cluster.is_ray:
        return "it is not a Ray cluster"
    if spec.scope and cluster.project_number in spec.scope.exclude:
        return "its project is excluded"
    selection = spec.selection
    for key, value in selection.labels.items():
        if cluster.labels.get(key) != value:
            return f"it lacks the label {key}={value}"
    if spec.registry is None and not cluster.name.startswith(selection.name_prefix):
        return f"its name does not start with {selection.name_prefix}"
    return None


def run_id_of(cluster: RayCluster, spec: PolicySpec) -> str | None:
    """Return the cluster's run id, or the start of it if the name was cut."""
    selection = spec.selection
    if spec.registry is None or not cluster.name.startswith(selection.name_prefix):
        return None
    if selection.run_id_label:
        return cluster.labels.get(selection.run_id_label) or None
    return cluster.name.removeprefix(selection.name_prefix) or None
