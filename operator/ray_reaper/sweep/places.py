"""Reading a project's folders and labels, to tell whether a scope or a hold covers its clusters."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ray_reaper.api.scope import Scope
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.finder import ProjectFinder
from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.projects import Project, is_whole
from ray_reaper.core.scope.reach import Places, containers_of, excluded_folders, is_named, suspect_folders
from ray_reaper.sweep.services import Cloud

# Another team's project must not hold up this sweep. If it gives no answer in time, its holds apply.
_LONGEST_WAIT = 25.0
_WAIT_FOR_LABELS = 2.0


@dataclass(frozen=True, slots=True)
class PlaceSource:
    cloud: Cloud
    needs_project: Callable[[Case], bool]
    read_project: Callable[[ProjectFinder, str, Scope | None], Awaitable[Project | Failure]]

    @classmethod
    def for_plan(cls, cloud: Cloud) -> "PlaceSource":
        def needs_project(case: Case) -> bool:
            return bool(_containers(case)) and case.cluster.project not in case.places.projects

        return cls(cloud, needs_project, lambda finder, name, _scope: finder.known(name))

    @classmethod
    def for_second_look(cls, cloud: Cloud) -> "PlaceSource":
        def needs_project(case: Case) -> bool:
            searched = case.spec.scope is not None and not is_named(case.spec.scope, case.cluster)
            return searched or bool(_containers(case))

        async def read_project(finder: ProjectFinder, name: str, scope: Scope | None) -> Project | Failure:
            project = await finder.afresh(name)
            if scope and isinstance(project, Project):
                return await why_may_be_excluded(finder, scope, project.ancestors or ()) or project
            return project

        return cls(cloud, needs_project, read_project)

    async def ask(self, cases: Sequence[Case]) -> Callable[[Facts], Facts]:
        names = sorted({case.cluster.project for case in cases if self.needs_project(case)})
        projects: dict[str, Project | Failure] = dict.fromkeys(
            names, Failure("no answer before the deadline")
        )
        subtrees: dict[str, frozenset[str]] = {}
        numbers: dict[Location, str] = {}
        finder = self.cloud.finder

        async def read_project(name: str) -> None:
            if finder:
                projects[name] = await self.read_project(finder, name, cases[0].spec.scope)

        async def read_subtree(container: str) -> None:
            if finder and not (subtree := await finder.folders_beneath(container)).failure:
                subtrees[container] = frozenset(subtree.folders)

        async def read_number(location: Location) -> None:
            with suppress(CloudError):
                numbers[location] = await self.cloud.project_number_at(location)

        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT):
                await asyncio.gather(
                    *map(read_project, names),
                    *map(read_subtree, sorted({each for case in cases for each in _containers(case)})),
                    *map(read_number, sorted({each for case in cases for each in _ambiguous(case)})),
                )
        return lambda facts: replace(
            facts, places=Places({**facts.places.projects, **projects}, subtrees, numbers)
        )


@dataclass(frozen=True, slots=True)
class ProjectLabelSource:
    """For the history, the labels of projects that a policy names. No verdict waits for them."""

    finder: ProjectFinder

    async def ask(self, cases: Sequence[Case]) -> Callable[[Facts], Facts]:
        found: dict[str, Project | Failure] = {}

        async def read(name: str) -> None:
            if isinstance(project := await self.finder.known(name), Project):
                found[name] = project

        names = {case.cluster.project for case in cases if case.cluster.project not in case.places.projects}
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_LABELS):
                await asyncio.gather(*map(read, sorted(names)))
        return lambda facts: replace(
            facts, places=replace(facts.places, projects={**found, **facts.places.projects})
        )


async def why_may_be_excluded(finder: ProjectFinder, scope: Scope, line: tuple[str, ...]) -> Failure | None:
    """Return a failure if an excluded folder may be above the last of the ancestors that could be read."""
    suspects, excluded = set(suspect_folders(scope)), excluded_folders(scope.exclude)
    if is_whole(line) or not suspects or not suspects.isdisjoint(line):
        return None
    # Our rights often end at the scope's folder, and what the scope excludes is then found beneath it.
    for container in containers_of(scope):
        subtree = await finder.beneath(container, -math.inf, excluded)
        suspects.difference_update(f"folders/{number}" for number in subtree.projects)
        if container in line:
            suspects -= subtree.folders
    for folder in sorted(suspects):
        written = folder if folder in scope.exclude else folder.removeprefix("folders/")
        if written.isdigit() and isinstance(await finder.known(written), Project):
            continue
        subtree = await finder.folders_beneath(folder)
        if subtree.failure or not subtree.folders.isdisjoint(line):
            return Failure(
                f"what is above {line[-1]} could not be read, so {written} in scope.exclude may cover "
                f"{line[0]}, which is not swept",
                f"grant resourcemanager.folders.get on {line[-1]} and above, or remove that entry",
            )
    return None


def _containers(case: Case) -> list[str]:
    return [container for reach in case.reaches for container in reach.containers]


def _ambiguous(case: Case) -> list[Location]:
    """Return where to look for the ids that holds name, any of which could be the cluster's project's."""
    reaches = case.reaches if case.cluster.project.isdigit() else ()
    return [Location(project, case.cluster.region) for reach in reaches for project in reach.ids]
