"""Finding a policy's projects. One that may be excluded is left out, and a failure says why."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.scope import Scope
from ray_reaper.cloud.finder import ProjectFinder
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import (
    containers_of,
    excluded_folders,
    is_excluded,
    suspect_folders,
    unmatched_exclusions,
    why_outside,
)
from ray_reaper.sweep.places import why_may_be_excluded
from ray_reaper.sweep.services import Cloud

MOST_PROJECTS = 5000
_NAME_LOOKED_UP_FOR = 5.0


@dataclass(slots=True)
class Found:
    """A policy's projects, each under its id if that is known."""

    named: dict[str, Project | None] = field(default_factory=dict)
    searched: dict[str, Project] = field(default_factory=dict)
    unmatched_exclusions: tuple[str, ...] = ()
    failure: Failure | None = None


async def find_projects(cloud: Cloud, spec: PolicySpec, since: float = -math.inf) -> Found:
    """If the search fails, return the failure with the projects that the last good search found."""
    if spec.scope is None:
        return await _one_project(cloud.finder, spec.project or "")
    if cloud.finder is None:
        return Found(failure=Failure("a scope needs Resource Manager, and there is no client for it"))
    return await _Search(cloud.finder, spec.scope, since).find()


async def _one_project(finder: ProjectFinder | None, name: str) -> Found:
    # Entries name a project by its id. A policy that names the number works without it, though.
    if finder and name.isdigit():
        with suppress(TimeoutError):
            if isinstance(
                project := await asyncio.wait_for(finder.known(name), _NAME_LOOKED_UP_FOR), Project
            ):
                return Found({project.id: project})
    return Found({name: None})


class _Search:
    def __init__(self, finder: ProjectFinder, scope: Scope, since: float) -> None:
        self._finder, self._scope, self._since = finder, scope, since
        self._excludes_folders = bool(suspect_folders(scope))
        self._doubts: dict[tuple[str, ...], Failure | None] = {}  # by line of ancestors
        self._checking = asyncio.Lock()
        self._found = Found()
        self._projects_seen: list[Project] = []
        self._folders_seen: set[str] = set()

    async def find(self) -> Found:
        scope, found = self._scope, self._found
        await asyncio.gather(*map(self._add_named, scope.projects))
        await asyncio.gather(*map(self._add_beneath, containers := containers_of(scope)))
        if containers and not found.failure:
            found.unmatched_exclusions = unmatched_exclusions(scope, self._projects_seen, self._folders_seen)
        if (count := len(found.named) + len(found.searched)) > MOST_PROJECTS:
            cause = f"the scope has {count:,} projects, and the limit is {MOST_PROJECTS:,}"
            return Found(found.named, failure=Failure(cause, "split it into policies by folder or by label"))
        return found

    async def _add_named(self, name: str) -> None:
        scope, found = self._scope, self._found
        if is_excluded(scope.exclude, name):
            return
        project = await self._finder.known(name) if name.isdigit() or self._excludes_folders else None
        if isinstance(project, Project):
            self._projects_seen.append(project)
            line = await self._whole_line(project.ancestors or ())
            if line is not None and not why_outside(scope, project := replace(project, ancestors=line)):
                found.named[project.id] = project
        elif self._excludes_folders or (name.isdigit() and not all(map(str.isdigit, scope.exclude))):
            found.failure = Failure(
                f"project {name} could not be read, so scope.exclude may cover it, and it is not swept",
                "grant resourcemanager.projects.get on it, or name projects only by id, here and in exclude",
            )
        else:
            found.named[name] = None

    async def _add_beneath(self, container: str) -> None:
        scope, found = self._scope, self._found
        excluded = excluded_folders(scope.exclude)
        line = await self._whole_line((container,))
        if line is None or not excluded.isdisjoint(line):
            return
        subtree = await self._finder.beneath(container, self._since, excluded)
        found.failure = subtree.failure or found.failure
        self._projects_seen += subtree.projects.values()
        self._folders_seen |= subtree.folders
        for project in subtree.projects.values():
            if found.named.keys().isdisjoint((project.id, project.number)) and not why_outside(
                scope, project
            ):
                found.searched[project.id] = project

    async def _whole_line(self, line: tuple[str, ...]) -> tuple[str, ...] | None:
        """Return as many more ancestors as the exclusions need, or None if those cannot be read."""
        if not self._excludes_folders:
            return line
        line = await self._finder.extended(line)
        self._folders_seen.update(line)
        async with self._checking:  # projects that share their ancestors then share one walk of the scope
            if line not in self._doubts:
                self._doubts[line] = await why_may_be_excluded(self._finder, self._scope, line)
        self._found.failure = self._doubts[line] or self._found.failure
        return None if self._doubts[line] else line
