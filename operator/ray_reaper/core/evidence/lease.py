"""What a cluster's lease says of its launcher. Times are by the store's clock."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from pydantic import AwareDatetime

from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import one_line
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.store import LEASE_LABEL, Holder, StoreEvidence


class Standing(Enum):
    HELD = auto()
    UNKNOWN = auto()
    RELEASED = auto()
    LAPSED = auto()


@dataclass(frozen=True, slots=True)
class LeaseReading:
    standing: Standing
    sentence: str
    last_write: datetime | None = None
    ended_for: timedelta | None = None  # since its release or its lapse
    renewed: bool = False  # held because a holder renews it, and not just by the grace after an outage


class Outage(NamedTuple):
    """A time in which the store could not be read or written, so that living launchers could not renew."""

    began: AwareDatetime | None = None  # None if that is not known
    ended: AwareDatetime | None = None


def read_lease(
    cluster: RayCluster, store: StoreEvidence | Failure | None, outage: Outage | None
) -> LeaseReading | None:
    """Return None if the cluster has no lease. `outage` is the store's latest."""
    if (lease_id := cluster.labels.get(LEASE_LABEL)) is None:
        return None
    name = f"its lease {one_line(lease_id, 63)}"
    if not isinstance(store, StoreEvidence):
        return LeaseReading(Standing.UNKNOWN, f"{name} cannot be read, since no store is set")
    holders = store.leases.get(lease_id) or Failure("it was not read")
    if isinstance(holders, Failure):
        return LeaseReading(Standing.UNKNOWN, f"{name} is not known: {one_line(holders, 300)}")

    # In a tie the holder that has not released counts as the last, since a release is proof.
    last = max(holders, key=lambda holder: (holder.written, not holder.released))
    unreleased = [holder for holder in holders if not holder.released]
    if renewing := [holder for holder in unreleased if store.now < _lapse(holder)]:
        ago = format_duration(store.now - max(holder.written for holder in renewing))
        return LeaseReading(Standing.HELD, f"{name} was renewed {ago} ago", last.written, renewed=True)
    end = max([last.written, *map(_lapse, unreleased)])
    if cluster.create_time is None or end < cluster.create_time:
        return LeaseReading(Standing.UNKNOWN, f"{name} is not known to have lasted until it was created")
    if outage and unreleased:
        if outage.ended is None:
            why = "was not renewed, but the store refuses writes, so its launcher may be alive"
            return LeaseReading(Standing.UNKNOWN, f"{name} {why}", last.written)
        # Only a holder that had not yet lapsed can have been stopped by the outage.
        stopped = (holder for holder in unreleased if outage.began is None or _lapse(holder) > outage.began)
        grace = max((min(outage.ended, store.now) + holder.ttl for holder in stopped), default=store.now)
        if store.now < grace:
            why = f"has {format_duration(grace - store.now)} to be renewed after the store's outage"
            return LeaseReading(Standing.HELD, f"{name} {why}", last.written)

    standing, verb = (
        (Standing.RELEASED, "was released, and ended" if unreleased else "was released")
        if last.released
        else (Standing.LAPSED, "lapsed")
    )
    ended_for = max(store.now - end, timedelta(0))
    return LeaseReading(standing, f"{name} {verb} {format_duration(ended_for)} ago", last.written, ended_for)


def _lapse(holder: Holder) -> datetime:
    return holder.written + holder.ttl
