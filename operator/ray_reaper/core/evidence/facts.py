"""What a sweep learned from the outside world."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ray_reaper.core.cluster import Identity, Location, RayCluster
from ray_reaper.core.evidence.activity import Activity
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.runs import RegistryRows
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.core.scope.reach import Places


class Unread(NamedTuple):
    source: str  # a region, "projects" or a source of evidence
    project: str
    failure: Failure


class Coverage(NamedTuple):
    """How wide a sweep looked. A location that was lately found empty counts as it did then."""

    projects: int = 0
    locations: int = 0
    skipped: frozenset[Location] = frozenset()  # the API is off, or the project may not use the region
    denied: frozenset[Location] = frozenset()  # those of `unread` in which a found project refused us
    unfound: Failure | None = None  # why the projects could not all be found
    unmatched_exclusions: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Facts:
    now: datetime
    resources: Sequence[RayCluster]  # of every location that was read, Ray clusters or not
    unread: Mapping[Location, Failure] = field(default_factory=dict)
    registry: RegistryRows | Failure | None = None  # None: not asked
    activity: Mapping[Identity, Activity] = field(default_factory=dict)
    probed_at: datetime | None = None  # no answer in `activity` is older
    store: StoreEvidence | Failure | None = None  # None: no store is set
    places: Places = field(default_factory=Places)
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def failures(self) -> list[Unread]:
        unfound = [Unread("projects", "", self.coverage.unfound)] if self.coverage.unfound else []
        return unfound + [Unread(place.region, place.project, why) for place, why in self.unread.items()]

    @property
    def store_pause(self) -> str | None:
        paused = self.store.paused if isinstance(self.store, StoreEvidence) else None
        return f"everything that uses the store is paused: {paused}" if paused else None
