"""Listing a policy's locations. Those that were empty are listed less often."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cloud.errors import (
    ApiDisabledError,
    BillingDisabledError,
    CloudError,
    DeniedError,
    LocationForbiddenError,
    UnansweredError,
)
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.evidence.facts import Coverage, Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.reach import Places
from ray_reaper.sweep.search import Found, find_projects
from ray_reaper.sweep.services import Cloud

LISTINGS_AT_ONCE = 100
EMPTY_LISTED_EVERY = 1800.0
_CATCH_UP = 1.1  # a sweep may list a tenth more of the empty locations than an even spread would
_SILENCES_THAT_END_A_REGION = 25
# These hold in every region of a project, and nothing can run there.
_SWITCHED_OFF = (ApiDisabledError, BillingDisabledError)

# A listing's resources, or the kind of error that it met and the failure.
_Refused = tuple[type[CloudError], Failure]
_Listing = list[RayCluster] | _Refused
Progress = Callable[[int, int], None]  # is told how many locations have been listed, of how many


class _Wait(NamedTuple):
    """When a location that held no Ray cluster is to be listed again, and when it last was."""

    due_at: float
    listed_at: float


class Inventory:
    """Lists one policy's locations, and remembers the empty ones. Times are on the loop's clock."""

    def __init__(self, listed_since: float = math.inf, progress: Progress = lambda _done, _all: None) -> None:
        self.listed_since = listed_since  # another sweep's listing is reused if it began after this
        self.requested_at = -math.inf  # of the last sweep request, which discards older findings
        self._progress = progress
        self._listed_at = -math.inf
        self._next_listing: dict[Location, _Wait] = {}
        self._refused: dict[Location, _Refused] = {}  # the waiting locations whose listing was refused
        self._occupied: set[Location] = set()
        self._switched_on: set[str] = set()  # the projects that have answered a listing

    def request(self) -> None:
        """Make the next sweep look everywhere."""
        self.listed_since = self.requested_at = asyncio.get_running_loop().time()
        self._next_listing = {}

    async def list_clusters(
        self, cloud: Cloud, spec: PolicySpec, found: Found, recorded: Container[Location] = ()
    ) -> Facts:
        """`recorded` are the locations of the policy's records, which only a listing can end."""
        began, projects = asyncio.get_running_loop().time(), {**found.named, **found.searched}
        locations = [Location(project, region) for project in sorted(projects) for region in spec.regions]

        def is_always_listed(place: Location) -> bool:
            named = place.project in found.named and (
                not spec.all_regions or place.region in (spec.quota or ())
            )
            return named or place in recorded or spec.interval.total_seconds() >= EMPTY_LISTED_EVERY

        turns = self._empty_due(began)
        due = [p for p in locations if p not in self._next_listing or p in turns or is_always_listed(p)]
        waits = {place: self._next_listing[place] for place in set(locations).difference(due)}
        numbers = {name: project.number for name, project in projects.items() if project}
        listings = await self._list(cloud, locations, due, numbers, found)
        self._remember(locations, listings, began, found)
        unlisted = {p: wait for p, wait in waits.items() if p not in self._refused and p not in listings}
        oldest = min((wait.listed_at for wait in unlisted.values()), default=began)

        unread, skipped, denied = {}, set(), set()
        errors = {place: listing for place, listing in listings.items() if isinstance(listing, tuple)}
        for place, (kind, failure) in (self._refused | errors).items():
            searched = place.project in found.searched
            if (kind in _SWITCHED_OFF and searched) or (kind is LocationForbiddenError and spec.all_regions):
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

    async def _list(
        self,
        cloud: Cloud,
        locations: list[Location],
        due: list[Location],
        numbers: dict[str, str],
        found: Found,
    ) -> dict[Location, _Listing]:
        """List those that are due. A project that is switched off gives that answer for all its locations."""
        lister = _Lister(cloud, self.listed_since, numbers, found.searched, self._progress)
        listings = await lister.list_all(due, unsure=found.searched.keys() - self._switched_on)
        self._switched_on.update(p.project for p, listing in listings.items() if isinstance(listing, list))
        self._switched_on.difference_update(off := lister.switched_off)
        return {place: off[place.project] for place in locations if place.project in off} | listings

    def _empty_due(self, now: float) -> set[Location]:
        """Return the empty locations that are most overdue, up to this sweep's share of all of them.

        The share keeps them spread out. Without it, they would slowly gather in the same few sweeps.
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
                listing[0] in (*_SWITCHED_OFF, DeniedError) and place.project in found.searched
            ):
                self._refused[place] = listing
            else:
                continue  # it makes the policy not Ready, and may be well again at the next sweep
            if place not in self._occupied and at >= self.requested_at:
                # The first wait is longer by a share that differs by location, which spreads them evenly.
                # A project that is switched off is asked in one region, so all of its waits end together.
                switched_off = isinstance(listing, tuple) and listing[0] in _SWITCHED_OFF
                spread_by = place.project if switched_off else "/".join(place)
                share = 0 if place in last else crc32(spread_by.encode()) / 2**32
                self._next_listing[place] = _Wait(at + EMPTY_LISTED_EVERY * (1 + share), at)


class _Lister:
    """One sweep's listings. It stops calling a project that is switched off, or a region that is down."""

    def __init__(
        self,
        cloud: Cloud,
        since: float,
        numbers: Mapping[str, str],
        searched: Container[str],
        progress: Progress,
    ) -> None:
        self.switched_off: dict[str, _Refused] = {}  # of the projects in `searched`
        self._cloud, self._since, self._numbers = cloud, since, numbers
        self._searched, self._progress = searched, progress
        self._silences: Counter[str] = Counter()  # in a row, by region
        self._same: dict[_Refused, _Refused] = {}

    async def list_all(
        self, locations: Sequence[Location], unsure: Container[str]
    ) -> dict[Location, _Listing]:
        """Each project in `unsure` is first asked in one region, in case it is switched off."""
        listings: dict[Location, _Listing] = {}

        async def work(waiting: Iterator[Location]) -> None:
            for place in waiting:
                listings[place] = await self._list_one(place)
                self._progress(len(listings), len(locations))

        by_project = (
            list(each) for name, each in groupby(locations, attrgetter("project")) if name in unsure
        )
        # The region varies, since with a person's credentials all projects share each region's quota.
        first = [places[turn % len(places)] for turn, places in enumerate(by_project)]
        for stage in (first, locations):
            waiting = (place for place in stage if place not in listings)
            await asyncio.gather(*(work(waiting) for _ in stage[:LISTINGS_AT_ONCE]))
        return {place: listings[place] for place in locations}

    async def _list_one(self, place: Location) -> _Listing:
        if place.project in self.switched_off:
            return self.switched_off[place.project]
        # Otherwise a region that is down would cost its whole deadline once for each of a thousand projects.
        if self._silences[place.region] >= _SILENCES_THAT_END_A_REGION:
            return UnansweredError, Failure("not asked, since the region has stopped answering")
        try:
            number = self._numbers.get(place.project, "")
            resources = await self._cloud.list_location(place, self._since, number)
        except CloudError as error:
            self._silences[place.region] += isinstance(error, UnansweredError)
            refused = type(error), error.failure
            if isinstance(error, _SWITCHED_OFF) and place.project in self._searched:
                self.switched_off[place.project] = refused
            return self._same.setdefault(refused, refused)
        self._silences[place.region] = 0
        return resources


async def list_clusters(
    cloud: Cloud, spec: PolicySpec, progress: Progress = lambda _done, _all: None
) -> Facts:
    """List every location of the spec once, for a command that makes no plan."""
    return await Inventory(progress=progress).list_clusters(cloud, spec, await find_projects(cloud, spec))
