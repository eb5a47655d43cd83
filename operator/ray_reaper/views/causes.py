"""Many failures in a few sentences: each distinct cause once, with some of the places or clusters it hit."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ray_reaper.api.status import Entry
from ray_reaper.api.values.text import counted, one_line, some_of
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure

NO_PROJECTS = Failure("the scope has no project", "check its numbers, matchLabels and exclude")
ALL_SKIPPED = Failure(
    "no location was read: in each, the Vertex AI API is off or the region is not allowed",
    "to see the error, run `ray-reaper list` with one --project and --region",
)
_MOST_CAUSES = 8
_LONGEST_CAUSE = 500
_MOST_PLACES = 80  # in one message
_LONG_NUMBER = re.compile(r"(?<![\w-])\d{6,}")  # a project's or an operation's number, not part of a name


class SharedFailure(NamedTuple):
    failure: Failure  # that of the first location
    locations: list[Location]

    def places(self, room: int) -> str:
        """Name at most `room` projects, and their regions if those fit too."""
        projects: dict[str, list[str]] = {}
        for project, region in self.locations:
            projects.setdefault(project, []).append(region)
        each = max(room // len(projects), 1)
        names = [
            f"{project} ({', '.join(regions) if len(regions) <= each else f'{len(regions)} regions'})"
            for project, regions in projects.items()
        ]
        return some_of(names, room)

    def __str__(self) -> str:
        """A line of its own, for a terminal."""
        first = f"{'/'.join(self.locations[0])}: {self.failure.cause}"
        projects = sorted({location.project for location in self.locations})
        others = f"{len(self.locations):,} locations in {some_of(projects, 5)} fail alike. The first is "
        return others + first if len(self.locations) > 1 else first


def locations_read(facts: Facts) -> int:
    return facts.coverage.locations - len(facts.coverage.skipped) - len(facts.unread)


def shared_failures(failures: Iterable[tuple[Location, Failure]]) -> list[SharedFailure]:
    """Group the locations whose failures differ only in the location that they name."""
    groups: dict[str, SharedFailure] = {}
    kinds: dict[str, str] = {}  # so that identical messages stay together, whichever location they name
    for location, failure in failures:
        kind = kinds.setdefault(failure.cause, _kind_of(failure.cause, *location))
        groups.setdefault(kind, SharedFailure(failure, [])).locations.append(location)
    return list(groups.values())


def locations_by_cause(failures: Iterable[tuple[Location, Failure]]) -> str:
    groups = shared_failures(failures)
    shown = len(groups[:_MOST_CAUSES])
    return _joined([(group.places(_MOST_PLACES // shown), group.failure) for group in groups])


def clusters_by_cause(failures: Iterable[tuple[Entry | RayCluster, Failure | str]], most_names: int) -> str:
    groups: dict[str, tuple[Failure, list[str]]] = {}
    for cluster, cause in failures:
        kind = _kind_of(str(cause), cluster.name, cluster.project, cluster.region)
        failure = cause if isinstance(cause, Failure) else Failure(cause)
        groups.setdefault(kind, (failure, []))[1].append(name_of(cluster))
    return _joined([(some_of(names, most_names), failure) for failure, names in groups.values()])


def name_of(cluster: Entry | RayCluster) -> str:
    """Add the project and the region, since a name is unique only within them."""
    return f"{cluster.name} ({cluster.project}, {cluster.region})"


def _kind_of(cause: str, *names: str) -> str:
    """Remove the names and numbers that Google's errors quote, so that equal errors compare equal."""
    for name in names:
        cause = cause.replace(name, "")
    return _LONG_NUMBER.sub("", cause)


def _joined(groups: Sequence[tuple[str, Failure]]) -> str:
    parts = [
        f"{names}: {Failure(one_line(failure.cause, _LONGEST_CAUSE), failure.fix)}"
        for names, failure in groups[:_MOST_CAUSES]
    ]
    if others := groups[_MOST_CAUSES:]:
        parts.append(f"And {counted(len(others), 'more cause')}, for {some_of([n for n, _ in others], 1)}")
    return ". ".join(parts)
