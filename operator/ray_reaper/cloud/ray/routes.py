"""The dashboard's routes, and what their replies mean.

A reply can hold secrets, so only names and times are taken from it.
"""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import urlencode

from ray_reaper.api.values.text import one_line
from ray_reaper.api.values.times import format_time
from ray_reaper.cloud.ray.actors import has_rays_own_name, is_rays_own
from ray_reaper.cloud.ray.reading import Reading, Session
from ray_reaper.cloud.ray.records import KEY, Envelope, Keys, Record

_LIVE_JOB = ("PENDING", "RUNNING")
_ENDED_JOB = ("STOPPED", "SUCCEEDED", "FAILED")
_ACTOR_STATES = {"ALIVE": "alive", "RESTARTING": "restarting"}
_LISTING = ("total", "num_after_truncation", "num_filtered", "partial_failure_warning", "warnings")
_CLIENT_SERVER = "ray.util.client.server"
_ID = re.compile("[0-9a-f]{8,64}")

Filter = tuple[str, str, str]  # a key, "=" or "!=", and a value


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    path: str
    query: str = ""
    records_at: tuple[str, ...]
    records_in: type  # list or dict
    fields: tuple[str, ...]
    take: Callable[[Reading, Record], None]
    note_nested: Callable[[Record, Keys, object], None] | None = None
    # Called after a whole reply, with the fields around the records and the number of records.
    finish: Callable[[Reading, Envelope, int], None] = lambda reading, envelope, count: None
    absent_with: tuple[int, ...] = ()  # the statuses by which Ray says that it has no such feature


class Listing(NamedTuple):
    """The counts that come with a list from Ray's state API."""

    total: int
    examined: int  # Ray examines at most 10,000
    matching: int  # of those examined
    sent: int

    @property
    def is_whole(self) -> bool:
        return self.examined >= self.total and self.sent >= self.matching


def state_route(
    path: str,
    options: str,
    filters: Sequence[Filter],
    fields: tuple[str, ...],
    take: Callable[[Reading, Record], None],
    suffices: Callable[[Listing], bool] = lambda listing: listing.is_whole,
) -> Route:
    """Return a route of Ray's state API. `suffices` says whether a reply has enough of the list."""

    def finish(reading: Reading, envelope: Envelope, count: int) -> None:
        match [envelope.get(("result",)), *(envelope.get(("data", "result", key)) for key in _LISTING)]:
            # An error in Ray's control store comes as an empty list with a warning.
            case [True, int(total), int(examined), int(matching), None | "", None] if suffices(
                Listing(total, examined, matching, count)
            ):
                reading.matching = matching + total - examined
            case _:
                reading.add_failure(f"Ray's list at {path} is incomplete")

    names = ("filter_keys", "filter_predicates", "filter_values")
    return Route(
        path=path,
        query=f"?{options}&{urlencode([pair for each in filters for pair in zip(names, each, strict=True)])}",
        records_at=("data", "result", "result"),
        records_in=list,
        fields=(*fields, "result", *_LISTING),
        take=take,
        finish=finish,
    )


def _take_job(reading: Reading, job: Record) -> None:
    status = job.get("status")
    if status == "RUNNING" and (session := _session(job)):
        reading.sessions.append(session)
        reading.add_end(session.started)
    elif status in _LIVE_JOB:
        reading.add_work(_describe_job(job))
    elif not isinstance(status, str):
        reading.add_failure("a job has no status")
    elif status not in _ENDED_JOB:
        reading.add_failure(f"a job has the status {one_line(status, 32)}, which this version does not know")
    elif ended := time_of(job.get("end_time")):
        reading.add_end(ended)
    else:
        reading.add_failure("a job that has ended has no end time")


def _session(job: Record) -> Session | None:
    if job.get("type") != "DRIVER" or _CLIENT_SERVER not in str(job.get("entrypoint")):
        return None
    job_id, started = str(job.get("job_id")), time_of(job.get("start_time"))
    return Session(job_id, started) if started and _ID.fullmatch(job_id) else None


def _describe_job(job: Record) -> str:
    started = time_of(job.get("start_time"))
    since = f" since {format_time(started)}" if started else ""
    if job.get("type") == "DRIVER":
        return f"a driver is connected{since}"
    name = job.get("submission_id") or job.get("job_id")
    return f"{f'job {one_line(name, 63)}' if name else 'a job'} is {job['status']}{since}"


def time_of(milliseconds: object) -> datetime | None:
    # A job that has not ended has null here, and a driver has 0.
    if isinstance(milliseconds, int | Decimal) and 10**12 <= milliseconds < 10**14:
        return datetime.fromtimestamp(float(milliseconds) / 1000, UTC)
    return None


def _note_replica(application: Record, keys: Keys, value: object) -> None:
    if keys[0] == "deployments" and keys[2:3] == ["replicas"]:
        application["has_replica"] = True


def _take_application(reading: Reading, application: Record) -> None:
    # One that is scaled to zero has no replica either, but reads RUNNING and wakes at the next request.
    if application.get("status") != "DEPLOY_FAILED" or application.get("has_replica"):
        reading.add_work(f"Serve application {one_line(application[KEY], 63)} is deployed")


def _take_actor(reading: Reading, actor: Record) -> None:
    state, namespace, class_name = actor.get("state"), actor.get("ray_namespace"), actor.get("class_name")
    if state == "DEAD":
        return
    if not (isinstance(namespace, str) and isinstance(class_name, str)):
        reading.add_failure("a live actor has no namespace or no class")
    elif not is_rays_own(namespace, class_name, name := str(actor.get("name") or "")):
        kind = "detached actor" if actor.get("is_detached") else "actor"
        doing = _ACTOR_STATES.get(str(state or "ALIVE"), "starting")
        reading.add_work(f"{kind} {one_line(name or class_name, 63)} is {doing}")
    # Serve has a proxy on every node, too many to name in a query, and its actors record no tasks.
    elif namespace != "serve" and _ID.fullmatch(actor_id := str(actor.get("actor_id"))):
        reading.own_actors.append(actor_id)


def _take_death(reading: Reading, actor: Record) -> None:
    ended = time_of(actor.get("endTime"))
    if ended and not has_rays_own_name(str(actor.get("name"))):
        reading.add_end(ended)


JOBS = Route(
    path="/api/jobs/",
    records_at=(),
    records_in=list,
    fields=("type", "job_id", "submission_id", "status", "entrypoint", "start_time", "end_time"),
    take=_take_job,
)
SERVE = Route(
    path="/api/serve/applications/",
    records_at=("applications",),
    records_in=dict,
    fields=("status",),
    note_nested=_note_replica,
    take=_take_application,
    absent_with=(404, 501),
)


def actors_in(state: str) -> Route:
    """Ray cuts its list at 10,000 before any filter but `=`, so `state != DEAD` would lose live actors."""
    fields = ("actor_id", "state", "ray_namespace", "class_name", "name", "is_detached")
    return state_route("/api/v0/actors", "detail=1&limit=10000", [("state", "=", state)], fields, _take_actor)


def actor_deaths() -> Route:
    """The route behind the dashboard's Actors page. No other says when an actor died."""
    return Route(
        path="/logical/actors",
        # Ray repeats its last reply to the same query, however old. Only a newer Ray knows `nocache`.
        query=f"?nocache=1&at={time.time_ns()}",
        records_at=("data", "actors"),
        records_in=dict,
        fields=("name", "endTime"),
        take=_take_death,
    )
