"""One cluster's record: what was seen of it, and what the policy decided.

These are stored. A new field goes at the end of its tuple, with a default, so that old documents still open.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import AwareDatetime

from ray_reaper.api.status import Reason
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.activity import Activity, Busy, Idle

_Time = AwareDatetime | None


class Seen(NamedTuple):
    """What was observed. It holds under any policy, so policies share it."""

    listed_at: _Time = None
    pool_sizes: tuple[int, ...] = ()
    activity: Literal["busy", "idle"] | None = None  # Ray's last usable answer
    answered_at: _Time = None
    last_used: _Time = None  # the latest sign of life
    future_sign: _Time = None  # a sign of life that a wrong clock put in the future, already counted


class Planned(NamedTuple):
    """A verdict of Reap that has stood from sweep to sweep."""

    reason: Reason
    since: AwareDatetime
    confirmations: int  # 0 while the verdict rests on proof, which needs none
    last_counted: AwareDatetime
    notified: _Time = None  # when a webhook took a notice that names the cluster


class Due(NamedTuple):
    """A delete that should have been sent, and has not been."""

    since: AwareDatetime
    obstacle: str = ""  # why its last attempt was called off


class SentDelete(NamedTuple):
    reason: Reason
    message: str
    generation: int | None
    accepted: bool = False  # only then does the cluster's end count as reaped


class StillBilling(NamedTuple):
    cause: str
    at: AwareDatetime


class Watch(NamedTuple):
    """A dry run would have deleted the cluster, and follows what becomes of it."""

    reason: Reason
    since: AwareDatetime
    dollars: float = 0.0  # billed from then until it was last listed
    had_live_row: bool = False  # from the start, so that such a row is not taken for new use
    observed: bool = False  # its Ray has answered
    used_again: bool = False


class Record(NamedTuple):
    project: str  # as entries name it
    seen: Seen = Seen()
    # As last listed, for what is written about the cluster when it cannot be listed, or is gone.
    state: str = ""
    labels: Mapping[str, str] = {}
    hourly_cost: float | None = None

    first_finished: _Time = None  # stands in for a run's end that the registry does not give
    first_stopping: _Time = None
    planned: Planned | None = None
    due: Due | None = None
    last_tried: _Time = None
    delete: SentDelete | None = None
    billing: StillBilling | None = None
    watch: Watch | None = None


def cluster_of(identity: Identity, record: Record) -> RayCluster:
    """Return as much of the cluster as its record holds."""
    resource_name, created = identity
    _, _, _, region, _, name = resource_name.split("/", 5)
    return RayCluster(
        name, region, resource_name, record.state, record.labels, created, project=record.project
    )


def latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)


def merged(one: Seen, other: Seen) -> Seen:
    """Return what two observers know between them. Of two answers given at one time, busy wins."""
    listing = other if _is_later(other.listed_at, one.listed_at) else one
    tie = other.answered_at == one.answered_at and other.activity == "busy"
    answer = other if tie or _is_later(other.answered_at, one.answered_at) else one
    return answer._replace(
        listed_at=listing.listed_at,
        pool_sizes=listing.pool_sizes,
        last_used=latest(one.last_used, other.last_used),
        future_sign=latest(one.future_sign, other.future_sign),
    )


def observed(
    last: Seen,
    cluster: RayCluster,
    activity: Activity | None,
    signs: Iterable[datetime | None],
    asked_at: datetime,
    now: datetime,
) -> Seen:
    """Return what is known after this look at the cluster. `signs` are signs of life from other sources."""
    sizes = tuple(pool.size for pool in cluster.pools)
    grew = any(size > earlier for size, earlier in zip(sizes, last.pool_sizes, strict=False))
    seen, moments = last._replace(listed_at=now, pool_sizes=sizes), [*signs]
    # Each answer gets the time that keeps the cluster longest: busy the latest, and idle the earliest.
    if isinstance(activity, Busy):
        seen = seen._replace(activity="busy", answered_at=now)
    elif isinstance(activity, Idle):
        seen = seen._replace(activity="idle", answered_at=asked_at)
        moments += [activity.last_end, activity.future_end]

    future = latest(last.future_sign, *(moment for moment in moments if moment and moment > now))
    past = (moment for moment in moments if moment and moment <= now)
    # Work that was seen is taken to go on until Ray says otherwise, since it may end without a trace.
    alive = seen.activity == "busy" or grew or cluster.state == "REBOOTING" or future != last.future_sign
    last_used = now if alive else latest(last.last_used and min(last.last_used, now), *past)
    return seen._replace(last_used=last_used, future_sign=future)


def _is_later(one: datetime | None, other: datetime | None) -> bool:
    return one is not None and (other is None or one > other)
