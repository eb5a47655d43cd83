"""What a sweep learned from the outside world."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from ray_reaper.api.values.text import one_line
from ray_reaper.core.cluster import Identity, Location, RayCluster
from ray_reaper.core.evidence.activity import Activity
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.runs import RegistryRows
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.core.holds import NO_HOLDS, Holds, Origin
from ray_reaper.core.scope.reach import Places
from ray_reaper.core.state.record import Seen


class Unread(NamedTuple):
    source: str  # a region, "projects" or a source of evidence
    project: str
    failure: Failure


class Coverage(NamedTuple):
    """Where a sweep looked. A location that is not due to be listed keeps its last result."""

    projects: int = 0
    locations: int = 0
    skipped: frozenset[Location] = frozenset()  # the API is off, or the project may not use the region
    denied: frozenset[Location] = frozenset()  # those of `unread` in which a found project refused us
    unfound: Failure | None = None  # why the projects could not all be found
    unmatched_exclusions: tuple[str, ...] = ()
    listed: frozenset[Location] = frozenset()  # read in this sweep, under each known name of the project
    unlisted: frozenset[Location] = frozenset()  # left for a later sweep, because they were lately empty
    unlisted_for: timedelta = timedelta()  # since the oldest listing of one of those

    @property
    def no_projects(self) -> bool:
        """Whether the whole scope was searched and has no project, so that nothing can be swept."""
        return not self.projects and not self.unfound


@dataclass(frozen=True, slots=True)
class Peers:
    """What other policies know, from their state documents."""

    seen: Mapping[Identity, tuple[Seen, Origin]] = field(default_factory=dict)
    holds: Holds = NO_HOLDS
    stop: tuple[str, Origin] | None = None  # an operator's emergency stop
    # What another policy may have seen of a cluster, if it lost records or had no room for them.
    forgotten: Mapping[Identity, Seen] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Facts:
    now: datetime
    resources: Sequence[RayCluster]  # of every location that was read, Ray clusters or not
    unread: Mapping[Location, Failure] = field(default_factory=dict)
    registry: RegistryRows | Failure | None = None  # None: not asked
    activity: Mapping[Identity, Activity] = field(default_factory=dict)
    probed_at: datetime | None = None  # no answer in `activity` is older
    store: StoreEvidence | Failure | None = None  # None: no store is set
    unwritable: Failure | None = None  # why the store refuses writes, if it does
    peers: Peers = field(default_factory=Peers)
    places: Places = field(default_factory=Places)
    coverage: Coverage = field(default_factory=Coverage)

    def was_listed(self, project_number: str, project_id: str, region: str) -> bool:
        """Return whether this sweep read the location, so that a cluster that it did not see there is gone.

        Either name may be "". An empty listing does not show the number of a project that is named by id.
        """
        return any(Location(name, region) in self.coverage.listed for name in (project_number, project_id))

    @property
    def failures(self) -> list[Unread]:
        unfound = [Unread("projects", "", self.coverage.unfound)] if self.coverage.unfound else []
        return unfound + [Unread(place.region, place.project, why) for place, why in self.unread.items()]

    @property
    def store_pause(self) -> str | None:
        paused = self.store.paused if isinstance(self.store, StoreEvidence) else None
        if self.peers.stop and not paused:
            stop, origin = self.peers.stop
            paused = f"{one_line(stop, 500)}, according to {origin.describe(self.now)}"
        return f"everything that uses the store is paused: {paused}" if paused else None
