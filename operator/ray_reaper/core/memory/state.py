"""What one sweep hands to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import blake2b

from ray_reaper.api.status import Reason
from ray_reaper.core.cluster import Location, RayCluster

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)

# The location, with the project's number since that never changes, and a digest of the name and create
# time: a thousand whole names would not fit in a status.
StateKey = tuple[Location, str]


@dataclass(frozen=True, slots=True)
class ClusterState:
    """What is remembered of one cluster."""

    reason: Reason | None = None  # of the inferred verdict that is being confirmed
    confirmations: int = 0
    first_counted: datetime | None = None
    last_counted: datetime | None = None
    last_busy: datetime | None = None  # the latest sign of life: work, a job's end or a registry row
    first_finished: datetime | None = None
    first_stopping: datetime | None = None
    last_tried: datetime | None = None
    still_busy: bool = False  # Ray's last usable answer was that it had work
    first_due: datetime | None = None  # since when its delete has been due, and not sent
    notified: datetime | None = None  # when a webhook took a notice of the verdict that is being confirmed


BLANK = ClusterState()
OWN_PROJECT = ""  # in the stored form, the only project of a policy that has no scope


@dataclass(frozen=True, slots=True)
class Memory:
    scope: str = ""
    dry_run: bool = True
    breaker_generation: int | None = None
    # By project number, the latest sign of life for which there was no room. OWN_PROJECT's counts for all.
    overflowed_at: Mapping[str, datetime] = field(default_factory=dict)
    states: Mapping[StateKey, ClusterState] = field(default_factory=dict)
    many_projects: bool = False
    last_served: str = ""  # the project at which the last budget ran out
    store_failing: bool = False
    store_recovered_at: datetime | None = None  # by the store's clock
    left_out: int = 0  # clusters for which the last sweep found no room; not stored

    def state_of(self, cluster: RayCluster) -> ClusterState:
        if not self.states:
            return BLANK
        key = key_of(cluster)
        return self.states.get(key) or self.states.get((Location(OWN_PROJECT, cluster.region), key[1]), BLANK)

    def store_back_at(self, store_now: datetime) -> datetime | None:
        """Return when the store's last outage ended, given that it has just been read."""
        return (
            store_now
            if self.store_failing
            else self.store_recovered_at and min(self.store_recovered_at, store_now)
        )

    def overflow_of(self, cluster: RayCluster) -> datetime | None:
        if not self.overflowed_at:
            return None
        return max(
            filter(None, map(self.overflowed_at.get, (OWN_PROJECT, cluster.project_number))), default=None
        )


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


def key_of(cluster: RayCluster) -> StateKey:
    location = Location(cluster.project_number, cluster.region)
    return location, digest(f"{cluster.name} {to_millis(cluster.create_time)}")


def to_millis(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - EPOCH) // MILLISECOND
