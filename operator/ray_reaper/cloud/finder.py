"""Finding the projects beneath a folder or an organization, within Resource Manager's rate limit."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Generic, Protocol, TypeVar

from ray_reaper.cloud.calls.rate_limit import Purpose, RateLimit
from ray_reaper.cloud.calls.retry import paced
from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.cloud.errors import CloudError, DeniedError, NotFoundError
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.projects import Folder, Project, is_whole

_T = TypeVar("_T")
_Ancestry = tuple[str, ...]  # a folder and its ancestors, nearest first

FOUND_FOR = 900.0
_FAILURE_CACHED_FOR = 60.0
_CALLS_A_MINUTE = 300  # half of Google's quota
_MOST_FOUND = 20_000  # projects and folders beneath one, before any label or exclusion
_MOST_PAGES = 1000
_DEEPEST = 12  # folders nest 10 deep
_AT_ONCE = 32
# Google makes it directly under the organization, with a project for each Apps Script: often thousands.
_APPS_SCRIPT_FOLDER = "system-gsuite"


class ProjectsApi(Protocol):
    async def list_projects(self, parent: str, token: str, timeout: float) -> tuple[list[Project], str]: ...
    async def list_folders(self, parent: str, token: str, timeout: float) -> tuple[list[Folder], str]: ...
    async def get_project(self, id_or_number: str, timeout: float) -> Project: ...
    async def get_parent(self, folder: str, timeout: float) -> str: ...
    async def test_permissions(
        self, resource: str, permissions: Collection[str], timeout: float
    ) -> set[str]: ...


@dataclass(slots=True)
class Subtree:
    """What is beneath a folder or an organization. A failed listing contributes its last result."""

    projects: dict[str, Project] = field(default_factory=dict)  # by number
    folders: set[str] = field(default_factory=set)  # with those that were seen but not entered
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class _Answer(Generic[_T]):
    asked_at: float  # on the loop's clock
    value: _T | None  # after a failure, the last that was read
    failure: Failure | None = None


class _Answers(Generic[_T]):
    """Caches a call's answer for each project or folder for 15 minutes, or its failure for one minute."""

    def __init__(self, read: Callable[[str], Awaitable[_T]]) -> None:
        self.latest: dict[str, _Answer[_T]] = {}
        self._read = read
        self._changed_at: dict[str, float] = {}
        self._calls: dict[str, SharedCall[_Answer[_T]]] = {}

    async def get(self, name: str, since: float = -math.inf) -> _Answer[_T]:
        now, last = asyncio.get_running_loop().time(), self.latest.get(name)
        lasts = _FAILURE_CACHED_FOR if last and last.failure else FOUND_FOR
        oldest = max(since, now - lasts, self._changed_at.get(name, -math.inf))
        if last and last.asked_at >= oldest:
            return last
        return await self._calls.setdefault(name, SharedCall(partial(self._ask, name))).answer(oldest)

    def expire(self, name: str) -> None:
        self._changed_at[name] = asyncio.get_running_loop().time()

    async def _ask(self, name: str) -> _Answer[_T]:
        began = asyncio.get_running_loop().time()
        try:
            self.latest[name] = _Answer(began, await self._read(name))
        except CloudError as error:
            last = self.latest.get(name)
            self.latest[name] = _Answer(began, last.value if last else None, error.failure)
        return self.latest[name]


class ProjectFinder:
    """One for each process. Policies share each folder's listings, whatever else they exclude."""

    def __init__(self, api: ProjectsApi) -> None:
        self._api = api
        self._limit = RateLimit(_CALLS_A_MINUTE, {Purpose.LIST: 100, Purpose.LOOK: 100})
        self._at_once = asyncio.Semaphore(_AT_ONCE)
        self._projects_in = _Answers(self._list_projects)
        self._folders_in = _Answers(self._list_folders)
        self._projects = _Answers(lambda name: self._call(partial(api.get_project, name), Purpose.LIST))
        self._parents = _Answers(lambda name: self._call(partial(api.get_parent, name), Purpose.LIST))
        self._looks: dict[str, SharedCall[Project]] = {}
        self._moves = 0  # of projects and folders, as listings have shown them

    async def beneath(self, container: str, since: float, excluded: Collection[str] = ()) -> Subtree:
        """Use only listings that began after `since`. Excluded folders and Apps Script's are skipped."""
        found, moves = Subtree(), self._moves

        async def visit(ancestry: _Ancestry) -> list[str]:
            projects = await self._children(self._projects_in, ancestry, since, found)
            found.projects |= {each.number: replace(each, ancestors=ancestry) for each in projects}
            folders = await self._children(self._folders_in, ancestry, since, found)
            found.folders.update(folder.name for folder in folders)
            passed_over = _APPS_SCRIPT_FOLDER if ancestry[0].startswith("organizations/") else None
            return [name for name, title in folders if name not in excluded and title != passed_over]

        if container not in excluded:
            await _walk((container,), visit)
        # What has moved may now be in a folder that this walk had already passed. The rest is cached.
        return found if self._moves == moves else await self.beneath(container, since, excluded)

    async def folders_beneath(self, container: str) -> Subtree:
        """Return every folder beneath it, with none skipped. Projects are not listed."""
        found = Subtree()

        async def visit(ancestry: _Ancestry) -> list[str]:
            names = [each.name for each in await self._children(self._folders_in, ancestry, -math.inf, found)]
            found.folders.update(names)
            return names

        await _walk((container,), visit)
        return found

    async def known(self, name: str) -> Project | Failure:
        """Return a project and its parent from the cache. If a refresh fails, the old answer is used."""
        answer = await self._projects.get(name)
        known = answer.value or answer.failure
        assert known
        return known

    async def extended(self, ancestry: _Ancestry) -> _Ancestry:
        """Return the ancestry with further ancestors added, as far up as they can be read."""
        while not is_whole(ancestry) and len(ancestry) < _DEEPEST:
            if not (parent := (await self._parents.get(ancestry[-1])).value):
                break
            ancestry += (parent,)
        return ancestry

    async def afresh(self, name: str) -> Project | Failure:
        """Read a project's labels without the cache, and its ancestors as far up as we may see them."""
        try:
            return await self._looks.setdefault(name, SharedCall(partial(self._look, name))).fresh_answer()
        except CloudError as error:
            return error.failure

    async def permitted(self, resource: str, permissions: Collection[str]) -> set[str]:
        """Return those of the permissions that we have there, or raise CloudError."""
        return await self._call(partial(self._api.test_permissions, resource, permissions), Purpose.LIST)

    async def _look(self, name: str) -> Project:
        project = await self._call(partial(self._api.get_project, name), Purpose.LOOK)
        ancestry = list(project.ancestors or ())
        with suppress(DeniedError):  # our rights may end at the scope's folder
            while ancestry and ancestry[-1].startswith("folders/") and len(ancestry) < _DEEPEST:
                ancestry.append(await self._call(partial(self._api.get_parent, ancestry[-1]), Purpose.LOOK))
        project = replace(project, ancestors=tuple(ancestry))
        self._note_moves(project)
        return project

    def _note_moves(self, project: Project) -> None:
        """Update the cached listings. Otherwise every sweep would plan to delete in a moved project."""
        ancestry = project.ancestors or ()
        for parent, listing in self._projects_in.latest.items():
            if listing.value is not None:
                listing.value.pop(project.number, None)
                if (parent,) == ancestry[:1] and project.active:
                    listing.value[project.number] = project
        for folder, above in pairwise(ancestry):
            for parent, folders in self._folders_in.latest.items():
                if folders.value and parent != above and folders.value.pop(folder, None):
                    self._folders_in.expire(above)

    async def _children(
        self, listings: _Answers[dict[str, _T]], ancestry: _Ancestry, since: float, found: Subtree
    ) -> list[_T]:
        """One folder that cannot be listed is reported, and does not hide the others."""
        failure: Failure | None
        if len(found.projects) + len(found.folders) > _MOST_FOUND or len(ancestry) > _DEEPEST:
            children = None
            failure = Failure(f"it has over {_MOST_FOUND:,} projects and folders", "name smaller folders")
        else:
            answer = await listings.get(ancestry[0], since)
            children, failure = answer.value, answer.failure
        if failure and not found.failure:
            found.failure = Failure(f"{ancestry[0]}: {failure.cause}", failure.fix)
        return list(children.values()) if children else []

    async def _list_projects(self, parent: str) -> dict[str, Project]:
        async def parent_of(number: str, timeout: float) -> str:
            return next(iter((await self._api.get_project(number, timeout)).ancestors or ()), "")

        found = {each.number: each for each in await self._pages(partial(self._api.list_projects, parent))}
        await self._follow_moves(self._projects_in, parent, found, parent_of)
        return found

    async def _list_folders(self, parent: str) -> dict[str, Folder]:
        found = {each.name: each for each in await self._pages(partial(self._api.list_folders, parent))}
        await self._follow_moves(self._folders_in, parent, found, self._api.get_parent)
        return found

    async def _follow_moves(
        self,
        listings: _Answers[dict[str, _T]],
        parent: str,
        found: dict[str, _T],
        parent_of: Callable[[str, float], Awaitable[str]],
    ) -> None:
        """Expire the listing of wherever a missing child has moved to. Until then it would be in neither."""
        last = listings.latest.get(parent)
        for name in [name for name in (last and last.value) or () if name not in found]:
            with suppress(DeniedError, NotFoundError):  # it is gone, or has moved beyond our rights
                if (moved_to := await self._call(partial(parent_of, name), Purpose.LIST)) != parent:
                    listings.expire(moved_to)
                    self._moves += 1

    async def _pages(self, fetch: Callable[[str, float], Awaitable[tuple[list[_T], str]]]) -> list[_T]:
        items, token = [], ""
        async with self._at_once:
            for _ in range(_MOST_PAGES):
                page, token = await self._call(partial(fetch, token), Purpose.LIST)
                items += page
                if not token:
                    return items
        raise CloudError(f"its listing has over {_MOST_PAGES:,} pages", "name smaller folders")

    def _call(self, call: Callable[[float], Awaitable[_T]], purpose: Purpose) -> Awaitable[_T]:
        return paced(call, partial(self._limit.turn, purpose))


async def _walk(ancestry: _Ancestry, visit: Callable[[_Ancestry], Awaitable[list[str]]]) -> None:
    """Visit a folder, and then concurrently each of those that `visit` returns."""
    await asyncio.gather(*(_walk((folder, *ancestry), visit) for folder in await visit(ancestry)))
