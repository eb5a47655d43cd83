"""The stand-in's organisations, folders and projects, and what each of them refuses us."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from grpc import StatusCode

from ray_reaper.sandbox.vertex.fleet import project_number
from ray_reaper.sandbox.vertex.wire import StatusError

VERTEX = "aiplatform.googleapis.com"
RESOURCE_MANAGER = "cloudresourcemanager.googleapis.com"
QUOTA_PROJECT = "quota-project"

_DEEPEST = 10


@dataclass(frozen=True)
class Node:
    """A folder or a project. As on Google, a project's name has its number."""

    name: str
    parent: str = ""
    project_id: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    active: bool = True
    display_name: str = ""


def full_name(resource: str) -> str:
    """Take a project's id or number, "projects/X", "folders/N" or "organizations/N"."""
    if resource.startswith(("folders/", "organizations/")):
        return resource
    return f"projects/{project_number(resource.removeprefix('projects/'))}"


class Hierarchy:
    """Everything is allowed until it is refused. Safe to use from any thread.

    An organisation exists once it is named. So does a project id, which is in no folder until it is added.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._nodes: dict[str, Node] = {}
        self._children: dict[str, set[str]] = {}
        self._denied: dict[str, set[str]] = {}
        self._vertex_off: set[str] = set()
        self._billing_off: set[str] = set()
        self._off_for_caller: set[str] = set()
        self._forbidden: set[tuple[str | None, str]] = set()

    def add_folder(self, number: str | int, parent: str, display_name: str = "") -> str:
        """Return its name, "folders/N"."""
        self._put(Node(f"folders/{number}", parent, display_name=display_name))
        return f"folders/{number}"

    def add_project(self, project: str, parent: str = "", labels: Mapping[str, str] | None = None) -> str:
        """Add or replace a project, and return its number."""
        self._put(Node(full_name(project), parent, project, dict(labels or {})))
        return project_number(project)

    def move(self, resource: str, parent: str) -> None:
        self._put(replace(self._known(resource), parent=parent))

    def set_labels(self, project: str, labels: Mapping[str, str]) -> None:
        self._put(replace(self._known(project), labels=dict(labels)))

    def request_deletion(self, resource: str) -> None:
        """Leave a project or a folder out of listings. It can still be got, and Vertex AI refuses it."""
        self._put(replace(self._known(resource), active=False))

    def deny(self, resource: str, *permissions: str) -> None:
        """Take these permissions, or else all, from us on the resource and on everything beneath it."""
        with self._lock:
            self._denied.setdefault(full_name(resource), set()).update(permissions or ["*"])

    def disable_api(self, project: str) -> None:
        """Turn Vertex AI off in the project."""
        self._vertex_off.add(full_name(project))

    def disable_billing(self, project: str) -> None:
        self._billing_off.add(full_name(project))

    def disable_api_in_quota_project(self, service: str = VERTEX) -> None:
        """Make every call to the API fail, whichever project it asks about."""
        self._off_for_caller.add(service)

    def forbid_region(self, region: str, project: str | None = None) -> None:
        """Forbid it to one project, or to all."""
        self._forbidden.add((project and full_name(project), region))

    def allow_all(self) -> None:
        """Undo every denial, disabled API and forbidden region."""
        with self._lock:
            for refusals in (self._denied, self._vertex_off, self._billing_off, self._off_for_caller):
                refusals.clear()
            self._forbidden.clear()

    def find(self, resource: str) -> Node | None:
        name, project = full_name(resource), resource.removeprefix("projects/")
        with self._lock:
            if name.startswith("organizations/"):
                return Node(name)
            if name.startswith("projects/") and not project.isdigit():
                return self._nodes.setdefault(name, Node(name, project_id=project))
            return self._nodes.get(name)

    def children(self, parent: str, kind: str) -> list[Node]:
        """Return the "projects" or the "folders" directly under it, sorted by name."""
        with self._lock:
            names = sorted(self._children.get(parent, ()))
            return [self._nodes[name] for name in names if name.startswith(kind)]

    def permits(self, resource: str, permission: str) -> bool:
        with self._lock:
            lineage = self._lineage(full_name(resource))
            return not any(self._denied.get(name, set()) & {"*", permission} for name in lineage)

    def check_caller(self, service: str) -> None:
        if service in self._off_for_caller:
            raise _api_is_off(service, full_name(QUOTA_PROJECT))

    def check_vertex(self, project: str, region: str, permission: str) -> None:
        """Raise what Google would, if we may not make this call."""
        self.check_caller(VERTEX)
        name, node = full_name(project), self.find(project)
        about = {"consumer": name, "service": VERTEX}
        if node and not node.active:
            raise _refused(f"The project {name} has been deleted.", "CONSUMER_INVALID", about)
        if name in self._vertex_off:
            raise _api_is_off(VERTEX, name)
        if name in self._billing_off:
            raise _refused(f"Billing is disabled for {name}.", "BILLING_DISABLED", about)
        if not self._forbidden.isdisjoint([(None, region), (name, region)]):
            raise _refused(f"Access to locations/{region} is denied.", "LOCATION_POLICY_VIOLATED", about)
        if not self.permits(name, permission):
            raise iam_denial(permission, f"projects/{project}/locations/{region}")

    def _known(self, resource: str) -> Node:
        if node := self.find(resource):
            return node
        raise ValueError(f"{resource} has not been added")

    def _put(self, node: Node) -> None:
        with self._lock:
            if node.parent and (node.parent.startswith("projects/") or "/" not in node.parent):
                raise ValueError(f'a parent is "folders/N" or "organizations/N", not "{node.parent}"')
            above = self._lineage(self._known(node.parent).name) if node.parent else []
            if node.name in above or (node.name.startswith("folders/") and len(above) > _DEEPEST):
                raise ValueError(f"{node.name} would be inside itself, or over {_DEEPEST} folders deep")
            if old := self._nodes.get(node.name):
                self._children.get(old.parent, set()).discard(node.name)
            self._nodes[node.name] = node
            self._children.setdefault(node.parent, set()).add(node.name)

    def _lineage(self, name: str) -> list[str]:
        names = [name]
        while (node := self._nodes.get(names[-1])) and node.parent:
            names.append(node.parent)
        return names


def iam_denial(permission: str, resource: str) -> StatusError:
    message = f"Permission '{permission}' is denied on {resource}, or it does not exist."
    return _refused(message, "IAM_PERMISSION_DENIED", {"permission": permission, "resource": resource})


def _api_is_off(service: str, consumer: str) -> StatusError:
    message = f"{service} has not been used in {consumer.replace('s/', ' ')} before or it is disabled."
    return _refused(message, "SERVICE_DISABLED", {"consumer": consumer, "service": service})


def _refused(message: str, reason: str, metadata: Mapping[str, str]) -> StatusError:
    return StatusError(StatusCode.PERMISSION_DENIED, message, reason, metadata)
