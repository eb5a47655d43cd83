"""Which projects a policy sweeps, and in which a hold binds.

If we cannot tell whether a project is in scope, we skip it, but the policy's holds still apply there.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from ray_reaper.api.scope import Scope
from ray_reaper.api.values.places import parse_project
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.projects import Project, is_whole


@dataclass(frozen=True, slots=True)
class Places:
    """What is known of the projects' folders and labels. What is missing here was not read."""

    projects: Mapping[str, Project | Failure] = field(default_factory=dict)  # by `RayCluster.project`
    # For a folder or an organization, every folder beneath it.
    subtrees: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # For a project id, the number that a listing in that region showed, or "" if it was empty.
    numbers: Mapping[Location, str] = field(default_factory=dict)


def containers_of(scope: Scope) -> list[str]:
    organization = [f"organizations/{scope.organization}"] if scope.organization else []
    return [*(f"folders/{number}" for number in scope.folders), *organization]


def is_named(scope: Scope, cluster: RayCluster) -> bool:
    """Return whether its name alone puts the project in scope: it is named, and no folder is excluded."""
    return _names(scope, cluster.project, cluster.project_number) and not suspect_folders(scope)


def _names(scope: Scope, project_id: str, number: str) -> bool:
    return project_id in scope.projects or number in scope.projects


def is_excluded(patterns: tuple[str, ...], *names: str) -> bool:
    """Return whether a pattern matches one of a project's names. A glob is for ids only."""
    return any(n == p if n.isdigit() else fnmatchcase(n, p) for n in names for p in patterns)


@lru_cache(maxsize=1024)
def excluded_folders(patterns: tuple[str, ...]) -> frozenset[str]:
    """Return each as "folders/N". A bare number is among them, although it may be a project's."""
    numbers = (pattern.removeprefix("folders/") for pattern in patterns)
    return frozenset(f"folders/{number}" for number in numbers if number.isdigit())


def suspect_folders(scope: Scope) -> frozenset[str]:
    """Return the excluded folders, without the numbers that the scope itself shows to be projects'."""
    return excluded_folders(scope.exclude).difference(f"folders/{name}" for name in scope.projects)


def is_in_excluded_folder(patterns: tuple[str, ...], project: Project) -> bool:
    return not excluded_folders(patterns).isdisjoint(project.ancestors or ())


def unmatched_exclusions(
    scope: Scope, projects: Iterable[Project], folders: Iterable[str] = ()
) -> tuple[str, ...]:
    """Return the patterns that match nothing. A mistyped one leaves its project to be swept."""
    names = {*scope.projects, *(name for project in projects for name in (project.id, project.number))}
    known = names | {name for folder in folders for name in (folder, folder.removeprefix("folders/"))}
    return tuple(
        pattern
        for pattern in scope.exclude
        if pattern not in known and not (_is_glob(pattern) and is_excluded((pattern,), *names))
    )


def _is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def why_outside(scope: Scope, project: Project) -> str | None:
    """Return why a project is not in the scope, going by the ancestors that are known, or None if it is."""
    if is_excluded(scope.exclude, project.id, project.number):
        return "is excluded"
    if is_in_excluded_folder(scope.exclude, project):
        return "is beneath an excluded folder"
    if _names(scope, project.id, project.number):
        return None
    if not project.active:
        return "is being deleted"
    if not set(project.ancestors or ()).intersection(containers_of(scope)):
        return "is not beneath the scope's folders or organization"
    for key, value in (scope.match_labels or {}).items():
        if (project.labels or {}).get(key) != value:
            return f"lacks the label {key}={value}"
    return None


@dataclass(frozen=True)
class Reach:
    """A set of projects: a hold's, or a namespace's allowance. With no names, it is every project."""

    names: frozenset[str] = frozenset()  # ids, numbers, folders/N and organizations/N
    labels: tuple[tuple[str, str], ...] = ()  # asked of the projects beneath a folder or an organization
    exclude: tuple[str, ...] = ()

    @classmethod
    def of_spec(cls, raw: Mapping[str, object]) -> "Reach":
        """Return the projects that a spec is about, even if it is invalid; all, if that cannot be told."""
        with suppress(ValueError):
            if "scope" not in raw:
                return cls(frozenset([parse_project(raw.get("project"))]))
            if "project" not in raw:
                scope = Scope.parse(raw["scope"])
                labels = tuple(sorted((scope.match_labels or {}).items()))
                return cls(frozenset([*scope.projects, *containers_of(scope)]), labels, scope.exclude)
        return cls()

    @cached_property
    def containers(self) -> list[str]:
        return sorted(name for name in self.names if "/" in name)

    @cached_property
    def ids(self) -> list[str]:
        return sorted(name for name in self.names if "/" not in name and not name.isdigit())

    def may_contain(self, cluster: RayCluster, places: Places) -> bool:
        number = cluster.project_number
        if is_excluded(self.exclude, cluster.project, number):
            return False
        if not self.names or cluster.project in self.names or number in self.names:
            return True
        # Known only by its number, the cluster's project could go by any id until a listing tells.
        ids = self.ids if cluster.project.isdigit() else ()
        if any(places.numbers.get(Location(each, cluster.region), number) == number for each in ids):
            return True
        project = places.projects.get(cluster.project)
        if not isinstance(project, Project):
            return bool(self.containers)
        if is_in_excluded_folder(self.exclude, project):
            return False
        if project.labels is not None and any(project.labels.get(k) != value for k, value in self.labels):
            return False
        return any(_may_be_beneath(container, project, places) for container in self.containers)


EVERYWHERE = Reach()


def _may_be_beneath(container: str, project: Project, places: Places) -> bool:
    ancestors = project.ancestors
    if ancestors is None or container in ancestors:
        return True
    if is_whole(ancestors):
        return False
    return container not in places.subtrees or not places.subtrees[container].isdisjoint(ancestors)
