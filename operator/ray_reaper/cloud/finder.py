"""Finding the projects beneath a folder or an organization, within Resource Manager's rate limit."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

from ray_reaper.cloud.calls.rate_limit import Purpose, RateLimit
from ray_reaper.cloud.calls.retry import paced
from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.cloud.errors import CloudError, DeniedError
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.projects import Project

_T = TypeVar("_T")

FOUND_FOR = 900.0
_FAILURE_STANDS_FOR = 60.0
_CALLS_A_MINUTE = 300  # half of Google's quota
_MOST_FOUND = 20_000  # projects and folders beneath one, before any label or exclusion
_MOST_PAGES = 1000
_DEEPEST = 12  # folders nest 10 deep
_AT_ONCE = 32


class ProjectsApi(Protocol):
    async def list_projects(self, parent: str, token: str, timeout: float) -> tuple[list[Project], str]: ...
    async def list_folders(self, parent: str, token: str, timeout: float) -> tuple[list[str], str]: ...
    async def get_project(self, id_or_number: str, timeout: float) -> Project: ...
    async def get_parent(self, folder: str, timeout: float) -> str: ...
    async def test_permissions(
        self, resource: str, permissions: Collection[str], timeout: float
    ) -> set[str]: ...


@dataclass(slots=True)
class Subtree:
    """What is beneath a folder or an organization. After a failure, it also has what was there before."""

    asked_at: float  # on the loop's clock
    projects: dict[str, Project] = field(default_factory=dict)  # by number
    folders: set[str] = field(default_factory=set)
    failure: Failure | None = None


class ProjectFinder:
    """One for each process, so that policies share what it has found."""

    def __init__(self, api: ProjectsApi) -> None:
        self._api = api
        self._limit = RateLimit(_CALLS_A_MINUTE, {Purpose.LIST: 100, Purpose.LOOK: 100})
        self._at_once = asyncio.Semaphore(_AT_ONCE)
        self._subtrees: dict[str, Subtree] = {}
        self._searches: dict[str, SharedCall[Subtree]] = {}
        self._looks: dict[str, SharedCall[Project]] = {}
        self._known: dict[str, tuple[float, Project | Failure]] = {}

    async def beneath(self, container: str, since: float) -> Subtree:
        """Return what a search begun after `since`, and in the last 15 minutes, found."""
        now, last = asyncio.get_running_loop().time(), self._subtrees.get(container)
        oldest = max(since, now - (_FAILURE_STANDS_FOR if last and last.failure else FOUND_FOR))
        if last and last.asked_at >= oldest:
            return last
        search = self._searches.setdefault(container, SharedCall(partial(self._search, container)))
        return await search.answer(oldest)

    async def known(self, name: str) -> Project | Failure:
        """Return a project and its parent, as read in the last 15 minutes or else as last read."""
        now, (read_at, last) = asyncio.get_running_loop().time(), self._known.get(name, (0.0, None))
        if last is None or now - read_at > FOUND_FOR:
            try:
                last = await self._call(partial(self._api.get_project, name), Purpose.LIST)
            except CloudError as error:
                last = last if isinstance(last, Project) else error.failure
            self._known[name] = now, last
        return last

    async def afresh(self, name: str) -> Project | Failure:
        """Read a project's labels, and its ancestors as far up as we may see them."""
        try:
            return await self._looks.setdefault(name, SharedCall(partial(self._look, name))).fresh_answer()
        except CloudError as error:
            return error.failure

    async def permitted(self, resource: str, permissions: Collection[str]) -> set[str]:
        """Return those of the permissions that we have there, or raise CloudError."""
        return await self._call(partial(self._api.test_permissions, resource, permissions), Purpose.LIST)

    async def _look(self, name: str) -> Project:
        project = await self._call(partial(self._api.get_project, name), Purpose.LOOK)
        line = list(project.ancestors or ())
        with suppress(DeniedError):  # our rights may end at the scope's folder
            while line and line[-1].startswith("folders/") and len(line) < _DEEPEST:
                line.append(await self._call(partial(self._api.get_parent, line[-1]), Purpose.LOOK))
        project = replace(project, ancestors=tuple(line))
        # Or a project that has moved would be planned, and spared, at every sweep until the next search.
        for container, subtree in self._subtrees.items():
            # Denied within the subtree, we cannot tell that it has left, and must not lose sight of it.
            cut_short = container not in line and bool(line) and line[-1] in subtree.folders
            if project.number in subtree.projects and not cut_short:
                subtree.projects[project.number] = project
                if container not in line:
                    del subtree.projects[project.number]
        return project

    async def _search(self, container: str) -> Subtree:
        found = Subtree(asyncio.get_running_loop().time())
        await self._walk((container,), found)
        if found.failure and (last := self._subtrees.get(container)):
            found.projects = last.projects | found.projects
        self._subtrees[container] = found
        return found

    async def _walk(self, line: tuple[str, ...], found: Subtree) -> None:
        """One folder that cannot be listed is reported, and does not hide the others."""
        try:
            async with self._at_once:
                if len(found.projects) + len(found.folders) > _MOST_FOUND or len(line) > _DEEPEST:
                    raise CloudError(
                        f"it has over {_MOST_FOUND:,} projects and folders", "name smaller folders"
                    )
                projects = await self._pages(partial(self._api.list_projects, line[0]))
                found.projects |= {each.number: replace(each, ancestors=line) for each in projects}
                folders = await self._pages(partial(self._api.list_folders, line[0]))
        except CloudError as error:
            found.failure = found.failure or Failure(f"{line[0]}: {error.failure.cause}", error.failure.fix)
        else:
            found.folders.update(folders)
            await asyncio.gather(*(self._walk((folder, *line), found) for folder in folders))

    async def _pages(self, fetch: Callable[[str, float], Awaitable[tuple[list[_T], str]]]) -> list[_T]:
        items, token = [], ""
        for _ in range(_MOST_PAGES):
            page, token = await self._call(partial(fetch, token), Purpose.LIST)
            items += page
            if not token:
                return items
        raise CloudError(f"its listing has over {_MOST_PAGES:,} pages", "name smaller folders")

    def _call(self, call: Callable[[float], Awaitable[_T]], purpose: Purpose) -> Awaitable[_T]:
        return paced(call, partial(self._limit.turn, purpose))
