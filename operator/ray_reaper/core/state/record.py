"""One cluster's record: what was seen of it, and what the policy decided.

These are stored. A new field goes at the end of its tuple, with a default, so that old documents still open.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from operator import gt
from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, Field

from ray_reaper.api.status import Reason
from ray_reaper.core.cluster import Identity, Location, RayCluster
from ray_reaper.core.cost.estimate import Cost
from ray_reaper.core.evidence.activity import Activity, Busy, Connected, Idle

_Time = AwareDatetime | None
_Seconds = Annotated[int, Field(ge=0, lt=2**35)]  # since 1970
Doing = Literal["unknown", "idle", "connected", "busy"]  # where two stretches overlap, the later wins


class Seen(NamedTuple):
    """What was observed. It holds under any policy, so policies share it."""

    listed_at: _Time = None
    pool_sizes: tuple[int, ...] = ()
    activity: Literal["busy", "connected", "idle"] | None = None  # Ray's last usable answer
    answered_at: _Time = None
    last_used: _Time = None  # the latest sign of life. An open session is none, but its end is
    future_sign: _Time = None  # a sign of life that a wrong clock put in the future, already counted
    task_count: int | None = None  # of the sessions, when Ray last said connected

    @property
    def in_use(self) -> bool:
        """Whether Ray had work or a session when it last answered."""
        return self.activity in ("busy", "connected")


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


class Stretch(NamedTuple):
    """A time of one activity and price."""

    start: _Seconds
    end: _Seconds
    activity: Doing
    protected: bool
    hourly_cost: float | None
    cost_basis: str | None = None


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
    usage: tuple[Stretch, ...] = ()  # the part of its timeline that the history may not have yet
    cost_basis: str | None = None
    warned: bool = False  # a notice has named it as planned, and none has yet said that it was saved

    @property
    def cost(self) -> Cost:
        return Cost(self.hourly_cost, self.cost_basis)


def cluster_of(identity: Identity, record: Record) -> RayCluster:
    """Return as much of the cluster as its record holds."""
    resource_name, created = identity
    _, _, _, region, _, name = resource_name.split("/", 5)
    return RayCluster(
        name, region, resource_name, record.state, record.labels, created, project=record.project
    )


def location_of(identity: Identity, record: Record) -> Location:
    return Location(record.project, identity[0].split("/")[3])


def latest(*moments: datetime | None) -> datetime | None:
    found = None
    for moment in moments:  # three times as fast as max() with a default, and a sweep calls it often
        if moment and (found is None or moment > found):
            found = moment
    return found


def merged(one: Seen, other: Seen) -> Seen:
    """Return what two observers know between them. Of two answers given at one time, the busier wins."""
    listing = other if _is_later(other.listed_at, one.listed_at) else one
    tie = other.answered_at == one.answered_at and other.in_use and one.activity != "busy"
    earlier, answer = (one, other) if tie or _is_later(other.answered_at, one.answered_at) else (other, one)
    session_end = (
        earlier.answered_at if (earlier.activity, answer.activity) == ("connected", "idle") else None
    )
    return answer._replace(
        listed_at=listing.listed_at,
        pool_sizes=listing.pool_sizes,
        last_used=latest(one.last_used, other.last_used, session_end),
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
    sizes = tuple([pool.size for pool in cluster.pools])
    grew = any(map(gt, sizes, last.pool_sizes))
    seen, moments = last, [*signs]
    # Each answer gets the time that keeps the cluster longest: busy the latest, and idle the earliest.
    if isinstance(activity, Connected):
        is_told = activity.last_task_end_known or last.task_count is not None
        word: Literal["busy", "connected"] = "connected" if is_told else "busy"
        seen = seen._replace(activity=word, answered_at=now, task_count=activity.task_count)
        moments += [activity.last_use, activity.future_end, now if _ran_untimed(last, activity) else None]
    elif isinstance(activity, Busy):
        seen = seen._replace(activity="busy", answered_at=now)
    elif isinstance(activity, Idle):
        seen = seen._replace(activity="idle", answered_at=asked_at)
        # Ray may have lost the session's end, so it counts as open until the last look.
        session_end = last.listed_at if last.activity == "connected" else None
        moments += [activity.last_end, activity.future_end, session_end]

    past, future = last.last_used and min(last.last_used, now), last.future_sign
    for moment in filter(None, moments):
        if moment > now:
            future = latest(future, moment)
        else:
            past = latest(past, moment)
    # Work that was seen is taken to go on until Ray says otherwise, since it may end without a trace.
    alive = seen.activity == "busy" or grew or cluster.state == "REBOOTING" or future != last.future_sign
    last_used = now if alive else past
    return Seen(now, sizes, seen.activity, seen.answered_at, last_used, future, seen.task_count)


def _ran_untimed(last: Seen, answer: Connected) -> bool:
    """Return whether a task may have run since the last answer, at a time that Ray does not give."""
    has_news = _is_later(answer.last_use, last.answered_at)
    count_changed = last.task_count not in (None, answer.task_count)
    if answer.last_task_end_known:
        return count_changed and not has_news
    # A new session can come to the same count as the one before it.
    return count_changed or has_news


def _is_later(one: datetime | None, other: datetime | None) -> bool:
    return one is not None and (other is None or one > other)
