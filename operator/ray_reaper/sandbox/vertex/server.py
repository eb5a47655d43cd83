"""A local Vertex AI that speaks the real protocol, and has the real one's bad habits."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import EllipsisType
from typing import Any, Self

from google.cloud.aiplatform_v1.types import persistent_resource_service as messages
from google.longrunning.operations_pb2 import Operation  # type: ignore[import-untyped]
from google.protobuf.empty_pb2 import Empty
from grpc import ServerCredentials, StatusCode

from ray_reaper.sandbox.vertex.creation import Provisions, check_request
from ray_reaper.sandbox.vertex.faults import Call, Method
from ray_reaper.sandbox.vertex.fleet import (
    Fleet,
    Goes,
    OnDelete,
    Parent,
    ResourcePool,
    project_number,
    resource_message,
)
from ray_reaper.sandbox.vertex.hierarchy import Hierarchy
from ray_reaper.sandbox.vertex.resource_manager import ResourceManagerService
from ray_reaper.sandbox.vertex.service import StandInService
from ray_reaper.sandbox.vertex.wire import Routes, StatusError, serving

PROJECT = "acme-ml"
REGION = "us-central1"

# The vertex_ray SDK calls v1beta1. It only adds fields to v1's messages, so v1's classes serve both.
_SERVICES = [f"google.cloud.aiplatform.{version}.PersistentResourceService" for version in ("v1", "v1beta1")]
_PARENT = r"projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)"
_RESOURCE = _PARENT + r"/persistentResources/(?P<name>[^/]+)"


class VertexServer(StandInService):
    """Serves every project and region at `address`. Its own calls, faults and settings are Vertex AI's."""

    address: str
    hierarchy: Hierarchy
    """The folders and projects, and what they refuse us."""
    resource_manager: ResourceManagerService
    """Served at the same address, with calls, faults and settings of its own."""
    on_create: Provisions
    """What becomes of a cluster that a client creates."""

    def __init__(self, tls: ServerCredentials | None = None) -> None:
        self._tls = tls
        self._stack = ExitStack()
        self.resource_manager = ResourceManagerService(lambda: self.hierarchy)
        super().__init__()

    def __enter__(self) -> Self:
        self.address = self._stack.enter_context(serving(self.routes(), self._tls))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()
        # The client saw only a failed call, which a test of "keeps the cluster" would take for a pass.
        if error := self.hook_error or self.resource_manager.hook_error:
            raise RuntimeError("before_call raised") from error

    def routes(self) -> Routes:
        """Return all that is served, which `serving` can offer at a further address."""
        methods: Routes = {
            "CreatePersistentResource": (self._create, messages.CreatePersistentResourceRequest.pb()),
            "ListPersistentResources": (self._list, messages.ListPersistentResourcesRequest.pb()),
            "GetPersistentResource": (self._get, messages.GetPersistentResourceRequest.pb()),
            "DeletePersistentResource": (self._delete, messages.DeletePersistentResourceRequest.pb()),
        }
        ours = {f"{service}/{method}": route for service in _SERVICES for method, route in methods.items()}
        return ours | self.resource_manager.routes()

    def reset(self) -> None:
        """Forget every cluster, project, fault, call and setting."""
        self._fleet = Fleet()
        self.hierarchy = Hierarchy()
        self.on_create = Provisions()
        self.resource_manager.reset()
        super().reset()

    def add(
        self,
        name: str,
        *,
        project: str = PROJECT,
        region: str = REGION,
        state: str | int = "RUNNING",
        labels: Mapping[str, str] | None = None,
        created: datetime | EllipsisType | None = ...,
        started: datetime | EllipsisType | None = ...,
        ray: bool = True,
        pools: Sequence[ResourcePool] = (ResourcePool("n1-standard-4"),),
        dashboard: str | None = None,
        on_delete: OnDelete = Goes(),  # noqa: B008 (frozen)
    ) -> str:
        """Add or replace a cluster, and return its resource name.

        By default it was created an hour ago and started at once. None leaves a time unset.
        """
        if isinstance(created, EllipsisType):
            created = datetime.now(UTC) - timedelta(hours=1)
        location = Parent.of(project, region)
        self.hierarchy.find(project)  # so that its number leads back to its id
        message = resource_message(
            location.resource_name(name),
            state=state,
            labels=labels or {},
            created=created,
            started=created if isinstance(started, EllipsisType) else started,
            ray=ray,
            pools=pools,
            dashboard=dashboard,
        )
        self._fleet.put(location, name, message, on_delete)
        return location.resource_name(name)

    def set_state(self, name: str, state: str | int, *, project: str = PROJECT, region: str = REGION) -> None:
        """Change the state alone. With its create time unchanged, it is still the same cluster."""
        self._fleet.set_state(Parent.of(project, region), name, state)

    def remove(self, name: str, *, project: str = PROJECT, region: str = REGION) -> None:
        self._fleet.remove(Parent.of(project, region), name)

    def names(self, *, project: str | None = None, region: str | None = None) -> list[str]:
        """The clusters that exist, sorted; by default in every project and region."""
        number = project and project_number(project)
        return sorted(
            name
            for location, name in self._fleet.keys()  # noqa: SIM118 (not a dict)
            if number in (None, location.number) and region in (None, location.region)
        )

    @property
    def deletes(self) -> list[str]:
        """The name in each delete request so far, whatever came of it."""
        return [call.name for call in self.calls if call.method == "delete" and call.name]

    async def _create(self, request: Any) -> bytes:
        name, start = request.persistent_resource_id, self.on_create
        location, _ = await self._receive("create", _PARENT, request.parent, name=name)
        check_request(request)
        resource = request.persistent_resource
        self._fleet.create(location, name, resource, start.on_delete, start.after, start.dashboard)
        return bytes(self._operation(location, name, done=False).SerializeToString())

    async def _list(self, request: Any) -> bytes:
        # The token holds the last name served, so that deletes between pages make no gaps.
        number, _, after = request.page_token.partition(":")
        page = int(number or 1)
        location, _ = await self._receive("list", _PARENT, request.parent, page)
        size = min(request.page_size or self.page_size, self.page_size)
        entries, last = self._fleet.page(location, after=after, size=size)
        if last is None:
            return entries
        token = messages.ListPersistentResourcesResponse(next_page_token=f"{page + 1}:{last}")
        return entries + bytes(messages.ListPersistentResourcesResponse.serialize(token))

    async def _get(self, request: Any) -> bytes:
        location, name = await self._receive("get", _RESOURCE, request.name)
        return self._fleet.get(location, name)

    async def _delete(self, request: Any) -> bytes:
        location, name = await self._receive("delete", _RESOURCE, request.name)
        operation = self._operation(location, name, done=self._fleet.delete(location, name))
        if operation.done:
            operation.response.Pack(Empty())
        return bytes(operation.SerializeToString())

    def _operation(self, location: Parent, name: str, *, done: bool) -> Any:
        return Operation(name=f"{location.resource_name(name)}/operations/{len(self.calls)}", done=done)

    async def _receive(
        self, method: Method, pattern: str, path: str, page: int | None = None, name: str | None = None
    ) -> tuple[Parent, str]:
        """Return the location and the cluster's name, unless the call is to fail."""
        match = re.fullmatch(pattern, path)
        if match is None:
            raise StatusError(StatusCode.INVALID_ARGUMENT, f"Malformed resource name: {path}")
        name = match.groupdict().get("name", name)
        call = Call(method, match["project"], match["region"], name, time.monotonic(), page)
        await self._admit(call)
        self.hierarchy.check_vertex(call.project, call.region, f"aiplatform.persistentResources.{method}")
        return Parent.of(call.project, call.region), name or ""
