"""Finding a policy's projects, and listing its locations. Those that were empty are listed less often."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple
from zlib import crc32

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cloud.errors import (
    ApiDisabledError,
    CloudError,
    DeniedError,
    LocationForbiddenError,
    UnansweredError,
)
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.evidence.facts import Coverage, Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import Places, containers_of, is_excluded, unmatched_exclusions, why_outside
from ray_reaper.sweep.services import Cloud

MOST_PROJECTS = 5000
LISTINGS_AT_ONCE = 100
EMPTY_LISTED_EVERY = 1800.0
_CATCH_UP = 1.1  # a sweep may list a tenth more of the empty locations than an even spread would
_SILENCES_THAT_END_A_REGION = 25
_NAME_LOOKED_UP_FOR = 5.0

# A listing's resources, or the kind of error that it met and the failure.
_Refused = tuple[type[CloudError], Failure]
_Listing = list[RayCluster] | _Refused
Progress = Callable[[int, int], None]  # is told how many locations have been listed, of how many


@dataclass(slots=True)
class Found:
    """A policy's projects, each under its id if that is known."""

    named: dict[str, Project | None] = field(default_factory=dict)
    searched: dict[str, Project] = field(default_factory=dict)
    unmatched_exclusions: tuple[str, ...] = ()
    failure: Failure | None = None


async def find_projects(cloud: Cloud, spec: PolicySpec, since: float = -math.inf) -> Found:
    """A search that fails is reported beside the last that did not. It never adds a project out of scope."""
    scope, finder, found = spec.scope, cloud.finder, Found()
    exclude = scope.exclude if scope else ()

    async def add_named(name: str) -> None:
        project = None
        # Entries name a project by its id. A policy that names the number works without it, though.
        if finder and name.isdigit():
            with suppress(TimeoutError):
                answer = await asyncio.wait_for(finder.known(name), None if scope else _NAME_LOOKED_UP_FOR)
                project = answer if isinstance(answer, Project) else None
        if name.isdigit() and not project and not all(map(str.isdigit, exclude)):
            cause = f"the id of project {name} could not be read, so scope.exclude may cover it"
            found.failure = Failure(cause, "grant resourcemanager.projects.get on it, or name it by its id")
        elif not is_excluded(exclude, name, project.id if project else name):
            found.named[project.id if project else name] = project

    await asyncio.gather(*map(add_named, scope.projects if scope else filter(None, [spec.project])))
    if scope and finder:
        subtrees = await asyncio.gather(*(finder.beneath(each, since) for each in containers_of(scope)))
        for subtree in subtrees:
            found.failure = subtree.failure or found.failure
            for project in subtree.projects.values():
                if found.named.keys().isdisjoint((project.id, project.number)) and not why_outside(
                    scope, project
                ):
                    found.searched[project.id] = project
        if subtrees and not found.failure:
            seen = (project for subtree in subtrees for project in subtree.projects.values())
            found.unmatched_exclusions = unmatched_exclusions(scope, seen)
    if (count := len(found.named) + len(found.searched)) > MOST_PROJECTS:
        cause = f"the scope has {count:,} projects, and the limit is {MOST_PROJECTS:,}"
        return Found(found.named, failure=Failure(cause, "split it into policies by folder or by label"))
    return found


class _Wait(NamedTuple):
    """When a location that held no Ray cluster is to be listed again, and when it last was."""

    due_at: float
    listed_at: float


class Inventory:
    """Lists one policy's locations, and remembers the empty ones. Times are on the loop's clock."""

    def __init__(self, listed_since: float = math.inf, progress: Progress = lambda _done, _all: None) -> None:
        self.listed_since = listed_since  # a listing that another sweep began since then may serve
        self.requested_at = -math.inf  # what was found before this is not used again
        self._progress = progress
        self._listed_at = -math.inf
        self._next_listing: dict[Location, _Wait] = {}
        self._refused: dict[Location, _Refused] = {}  # those of them that refused us
        self._occupied: set[Location] = set()

    def request(self) -> None:
        """Make the next sweep look everywhere."""
        self.listed_since = self.requested_at = asyncio.get_running_loop().time()
        self._next_listing = {}

    async def list_clusters(self, cloud: Cloud, spec: PolicySpec, found: Found) -> Facts:
        began, projects = asyncio.get_running_loop().time(), {**found.named, **found.searched}
        locations = [Location(project, region) for project in sorted(projects) for region in spec.regions]

        def is_always_listed(place: Location) -> bool:
            named = place.project in found.named and (
                not spec.all_regions or place.region in (spec.quota or ())
            )
            return named or spec.interval.total_seconds() >= EMPTY_LISTED_EVERY

        turns = self._empty_due(began)
        due = [p for p in locations if p not in self._next_listing or p in turns or is_always_listed(p)]
        waits = {place: self._next_listing[place] for place in set(locations).difference(due)}
        numbers = {name: project.number for name, project in projects.items() if project}
        listings = await list_locations(cloud, due, self.listed_since, numbers, self._progress)
        self._remember(locations, listings, began, found)
        unlisted = {p: wait for p, wait in waits.items() if p not in self._refused}
        oldest = min((wait.listed_at for wait in unlisted.values()), default=began)

        unread, skipped, denied = {}, set(), set()
        errors = {place: listing for place, listing in listings.items() if isinstance(listing, tuple)}
        for place, (kind, failure) in (self._refused | errors).items():
            searched = place.project in found.searched
            if (kind is ApiDisabledError and searched) or (
                kind is LocationForbiddenError and spec.all_regions
            ):
                skipped.add(place)
                continue
            unread[place] = failure
            if kind is DeniedError and searched:
                denied.add(place)
        # By name, since a project that is named both by its id and by its number may be listed twice.
        resources = {r.resource_name: r for each in listings.values() if isinstance(each, list) for r in each}
        numbers |= {resource.project: resource.project_number for resource in resources.values()}
        listed = {place for place in listings if place not in errors}
        listed |= {Location(numbers[project], region) for project, region in listed if project in numbers}
        return Facts(
            now=cloud.now(),
            resources=list(resources.values()),
            unread=unread,
            places=Places({name: project for name, project in projects.items() if project}),
            coverage=Coverage(
                len(projects),
                len(locations),
                frozenset(skipped),
                frozenset(denied),
                found.failure,
                found.unmatched_exclusions,
                frozenset(listed),
                frozenset(unlisted),
                timedelta(seconds=began - oldest),
            ),
        )

    def _empty_due(self, now: float) -> set[Location]:
        """Return the most overdue, up to this sweep's share of them all.

        Without a share, those that missed a sweep by a moment would join the next one's for good.
        """
        overdue = sorted((at, place) for place, (at, _) in self._next_listing.items() if at <= now)
        share = min((now - self._listed_at) / EMPTY_LISTED_EVERY * _CATCH_UP, 1)
        most = max(math.ceil(share * len(self._next_listing)), LISTINGS_AT_ONCE)
        return {place for _, place in overdue[:most]}

    def _remember(
        self, locations: Sequence[Location], listings: Mapping[Location, _Listing], at: float, found: Found
    ) -> None:
        last, last_refused, self._listed_at = self._next_listing, self._refused, at
        self._next_listing = {
            place: last[place] for place in locations if place in last and place not in listings
        }
        self._refused = {
            place: last_refused[place]
            for place in locations
            if place in last_refused and place not in listings
        }
        for place, listing in listings.items():
            if isinstance(listing, list):
                occupied = any(resource.is_ray for resource in listing)
                (self._occupied.add if occupied else self._occupied.discard)(place)
            elif listing[0] is LocationForbiddenError or (
                listing[0] in (ApiDisabledError, DeniedError) and place.project in found.searched
            ):
                self._refused[place] = listing
            else:
                continue  # it makes the policy not Ready, and may be well again at the next sweep
            if place not in self._occupied and at >= self.requested_at:
                # The first wait is longer by a share that differs by location, which spreads them evenly.
                share = 0 if place in last else crc32("/".join(place).encode()) / 2**32
                self._next_listing[place] = _Wait(at + EMPTY_LISTED_EVERY * (1 + share), at)


async def list_locations(
    cloud: Cloud, locations: Sequence[Location], since: float, numbers: Mapping[str, str], progress: Progress
) -> dict[Location, _Listing]:
    listings: dict[Location, _Listing] = {}
    silences: Counter[str] = Counter()  # in a row, by region
    same: dict[_Refused, _Refused] = {}
    waiting = iter(locations)

    async def list_one(place: Location) -> _Listing:
        # Or a region that is down would cost its whole deadline once for each of a thousand projects.
        if silences[place.region] >= _SILENCES_THAT_END_A_REGION:
            return UnansweredError, Failure("not asked, since the region has stopped answering")
        try:
            resources = await cloud.list_location(place, since, numbers.get(place.project, ""))
        except CloudError as error:
            silences[place.region] += isinstance(error, UnansweredError)
            return same.setdefault(refused := (type(error), error.failure), refused)
        silences[place.region] = 0
        return resources

    async def work() -> None:
        for place in waiting:
            listings[place] = await list_one(place)
            progress(len(listings), len(locations))

    await asyncio.gather(*(work() for _ in locations[:LISTINGS_AT_ONCE]))
    return {place: listings[place] for place in locations}


async def list_clusters(
    cloud: Cloud, spec: PolicySpec, progress: Progress = lambda _done, _all: None
) -> Facts:
    """List every location of the spec once, for a command that makes no plan."""
    return await Inventory(progress=progress).list_clusters(cloud, spec, await find_projects(cloud, spec))
