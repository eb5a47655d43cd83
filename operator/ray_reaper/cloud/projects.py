"""Resource Manager's projects and folders, one call at a time. The caller paces and retries."""

from collections.abc import Collection
from typing import Any, TypeVar

from google.cloud import resourcemanager_v3 as v3

from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import CHECK_PATH, CloudError
from ray_reaper.cloud.rpc import Channels, GrpcApi
from ray_reaper.core.scope.projects import Folder, Project

_C = TypeVar("_C", v3.ProjectsAsyncClient, v3.FoldersAsyncClient, v3.OrganizationsAsyncClient)

_HOST = "cloudresourcemanager.googleapis.com:443"
_API = GrpcApi(
    title="Resource Manager",
    service="cloudresourcemanager.googleapis.com",
    check_names="check the project's id, or the folder's or the organisation's number",
    check_path=CHECK_PATH,
    unserved=CloudError,
)
_CLIENT_OF: dict[str, Any] = {
    "projects": v3.ProjectsAsyncClient,
    "folders": v3.FoldersAsyncClient,
    "organizations": v3.OrganizationsAsyncClient,
}
_PAGE_SIZE = 1000  # The API may give fewer. Every page counts against its quota.


class ProjectsClient:
    """Never raises ApiDisabledError: this API must be on in the caller's project, not the one asked about."""

    def __init__(self, identity: GoogleIdentity, emulator: str) -> None:
        self._channels = Channels(identity, emulator)
        self._clients: dict[type, Any] = {}

    async def list_projects(self, parent: str, token: str, timeout: float) -> tuple[list[Project], str]:
        """Return a page of the projects directly under a folder or an organisation, and the next token."""
        client = await self._client(v3.ProjectsAsyncClient)
        request = {"parent": parent, "page_token": token, "page_size": _PAGE_SIZE}
        call = client.list_projects(request, retry=None, timeout=timeout)
        page = await _API.answer(call, _grant("projects.list", parent))
        return [_project(each) for each in page.projects], page.next_page_token

    async def list_folders(self, parent: str, token: str, timeout: float) -> tuple[list[Folder], str]:
        """Return a page of the active folders directly under `parent`, and the next token."""
        client = await self._client(v3.FoldersAsyncClient)
        request = {"parent": parent, "page_token": token, "page_size": _PAGE_SIZE}
        call = client.list_folders(request, retry=None, timeout=timeout)
        page = await _API.answer(call, _grant("folders.list", parent))
        active = (each for each in page.folders if each.state == v3.Folder.State.ACTIVE)
        return [Folder(each.name, each.display_name) for each in active], page.next_page_token

    async def get_project(self, id_or_number: str, timeout: float) -> Project:
        """Return the project, with its parent as its only ancestor."""
        client, name = await self._client(v3.ProjectsAsyncClient), f"projects/{id_or_number}"
        call = client.get_project(name=name, retry=None, timeout=timeout)
        return _project(await _API.answer(call, _grant("projects.get", name)))

    async def get_parent(self, folder: str, timeout: float) -> str:
        """Return the folder or the organisation that "folders/N" is in."""
        client = await self._client(v3.FoldersAsyncClient)
        call = client.get_folder(name=folder, retry=None, timeout=timeout)
        return (await _API.answer(call, _grant("folders.get", folder))).parent

    async def test_permissions(self, resource: str, permissions: Collection[str], timeout: float) -> set[str]:
        """Return those of the permissions that we have on a project, a folder or an organisation."""
        client = await self._client(_CLIENT_OF[resource.partition("/")[0]])
        request = {"resource": resource, "permissions": sorted(permissions)}
        call = client.test_iam_permissions(request, retry=None, timeout=timeout)
        return set((await _API.answer(call, f"check that {resource} exists")).permissions)

    async def close(self) -> None:
        self._clients.clear()
        await self._channels.close()

    async def _client(self, kind: type[_C]) -> _C:
        channel = await self._channels.to(_HOST)
        if kind not in self._clients:
            transport: Any = kind.get_transport_class("grpc_asyncio")
            self._clients[kind] = kind(transport=transport(channel=channel))
        client: _C = self._clients[kind]
        return client


def _grant(permission: str, resource: str) -> str:
    # Google gives the same error for a resource that does not exist as for one that we may not see.
    return (
        f"check that {resource} exists, and grant resourcemanager.{permission} on it (roles/browser has it)"
    )


def _project(message: v3.Project) -> Project:
    raw = v3.Project.pb(message)
    return Project(
        id=raw.project_id,
        number=raw.name.removeprefix("projects/"),
        ancestors=(raw.parent,) if raw.parent else (),
        labels=dict(raw.labels),
        active=raw.state == v3.Project.State.ACTIVE,
    )
