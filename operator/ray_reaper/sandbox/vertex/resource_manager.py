"""A local Resource Manager v3: the calls that read projects and folders, and testIamPermissions."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from google.cloud.resourcemanager_v3 import types
from google.iam.v1 import iam_policy_pb2  # type: ignore[import-untyped]
from grpc import StatusCode

from ray_reaper.sandbox.vertex.faults import Call, Method
from ray_reaper.sandbox.vertex.hierarchy import RESOURCE_MANAGER, Hierarchy, Node, iam_denial
from ray_reaper.sandbox.vertex.service import StandInService
from ray_reaper.sandbox.vertex.wire import Routes, StatusError

_PACKAGE = "google.cloud.resourcemanager.v3"
_NAMES = {"Projects": r"projects/[^/]+", "Folders": r"folders/\d+", "Organizations": r"organizations/\d+"}
_PARENT = r"(folders|organizations)/\d+"


class ResourceManagerService(StandInService):
    """A call's `name` is the resource that it asks about, such as "folders/12"."""

    def __init__(self, hierarchy: Callable[[], Hierarchy]) -> None:
        self._hierarchy = hierarchy
        super().__init__()

    def routes(self) -> Routes:
        routes: Routes = {
            f"{_PACKAGE}.Projects/ListProjects": (self._list_projects, types.ListProjectsRequest.pb()),
            f"{_PACKAGE}.Projects/GetProject": (self._get_project, types.GetProjectRequest.pb()),
            f"{_PACKAGE}.Folders/ListFolders": (self._list_folders, types.ListFoldersRequest.pb()),
            f"{_PACKAGE}.Folders/GetFolder": (self._get_folder, types.GetFolderRequest.pb()),
        }
        for service, pattern in _NAMES.items():
            test = partial(self._test_permissions, pattern), iam_policy_pb2.TestIamPermissionsRequest
            routes[f"{_PACKAGE}.{service}/TestIamPermissions"] = test
        return routes

    async def _list_projects(self, request: Any) -> bytes:
        nodes, token = await self._page("list_projects", "projects", request)
        page = types.ListProjectsResponse.pb()(projects=map(_project, nodes), next_page_token=token)
        return bytes(page.SerializeToString())

    async def _list_folders(self, request: Any) -> bytes:
        nodes, token = await self._page("list_folders", "folders", request)
        page = types.ListFoldersResponse.pb()(folders=map(_folder, nodes), next_page_token=token)
        return bytes(page.SerializeToString())

    async def _get_project(self, request: Any) -> bytes:
        await self._receive("get_project", _NAMES["Projects"], request.name)
        return bytes(_project(self._visible(request.name, "projects.get")).SerializeToString())

    async def _get_folder(self, request: Any) -> bytes:
        await self._receive("get_folder", _NAMES["Folders"], request.name)
        return bytes(_folder(self._visible(request.name, "folders.get")).SerializeToString())

    async def _test_permissions(self, pattern: str, request: Any) -> bytes:
        await self._receive("test_permissions", pattern, request.resource)
        hierarchy = self._hierarchy()
        asked = request.permissions if hierarchy.find(request.resource) else ()
        held = [permission for permission in asked if hierarchy.permits(request.resource, permission)]
        return bytes(iam_policy_pb2.TestIamPermissionsResponse(permissions=held).SerializeToString())

    async def _page(self, method: Method, kind: str, request: Any) -> tuple[list[Node], str]:
        # The token holds the last name served, so that moves between pages make no gaps.
        number, _, after = request.page_token.partition(":")
        page = int(number or 1)
        await self._receive(method, _PARENT, request.parent, page)
        children = self._hierarchy().children(self._visible(request.parent, f"{kind}.list").name, kind)
        rest = [node for node in children if node.name > after and (node.active or request.show_deleted)]
        size = min(request.page_size or self.page_size, self.page_size)
        return rest[:size], f"{page + 1}:{rest[size - 1].name}" if len(rest) > size else ""

    async def _receive(self, method: Method, pattern: str, name: str, page: int | None = None) -> None:
        if not re.fullmatch(pattern, name):
            raise StatusError(StatusCode.INVALID_ARGUMENT, f"Malformed resource name: {name}")
        project = name.removeprefix("projects/") if name.startswith("projects/") else ""
        await self._admit(Call(method, project, "", name, time.monotonic(), page))
        self._hierarchy().check_caller(RESOURCE_MANAGER)

    def _visible(self, name: str, action: str) -> Node:
        # Like Google, it does not tell what is missing from what is hidden.
        hierarchy, permission = self._hierarchy(), f"resourcemanager.{action}"
        node = hierarchy.find(name)
        if node is None or not hierarchy.permits(name, permission):
            raise iam_denial(permission, name)
        return node


def _project(node: Node) -> Any:
    return types.Project.pb()(
        name=node.name, parent=node.parent, project_id=node.project_id, labels=node.labels, state=_state(node)
    )


def _folder(node: Node) -> Any:
    return types.Folder.pb()(
        name=node.name, parent=node.parent, display_name=node.display_name, state=_state(node)
    )


def _state(node: Node) -> str:
    return "ACTIVE" if node.active else "DELETE_REQUESTED"
