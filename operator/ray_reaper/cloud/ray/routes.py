"""The dashboard's routes, and what their replies mean.

A reply can hold secrets, so only names and times leave here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from ray_reaper.api.values.text import one_line
from ray_reaper.api.values.times import format_time
from ray_reaper.cloud.ray.actors import is_rays_own
from ray_reaper.cloud.ray.reading import Reading
from ray_reaper.cloud.ray.records import KEY, Record

_LIVE_JOB = ("PENDING", "RUNNING")
_ENDED_JOB = ("STOPPED", "SUCCEEDED", "FAILED")
_ACTOR_STATES = {"ALIVE": "alive", "RESTARTING": "restarting"}
_LISTING = ("total", "num_after_truncation", "num_filtered", "partial_failure_warning")


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    path: str
    query: str = ""
    records_at: tuple[str, ...]
    records_in: type  # list or dict
    fields: tuple[str, ...]
    take: Callable[[Reading, Record], None]
    # Given the fields around the records and the number of records, says whether Ray left none out.
    is_whole: Callable[[Mapping[Any, Any], int], bool] = lambda envelope, count: True
    absent_with: tuple[int, ...] = ()  # the statuses by which Ray says that it has no such feature


def _take_job(reading: Reading, job: Record) -> None:
    status = job.get("status")
    if status in _LIVE_JOB:
        reading.add_work(_describe_job(job))
    elif not isinstance(status, str):
        reading.doubt("a job has no status")
    elif status not in _ENDED_JOB:
        reading.doubt(f"a job has the status {one_line(status, 32)}, which this version does not know")
    elif ended := _time(job.get("end_time")):
        reading.last_end = max(ended, reading.last_end or ended)
    else:
        reading.doubt("a job that has ended has no end time")


def _describe_job(job: Record) -> str:
    started = _time(job.get("start_time"))
    since = f" since {format_time(started)}" if started else ""
    if job.get("type") == "DRIVER":
        return f"a driver is connected{since}"
    name = job.get("submission_id") or job.get("job_id")
    return f"{f'job {one_line(name, 63)}' if name else 'a job'} is {job['status']}{since}"


def _time(milliseconds: object) -> datetime | None:
    # A job that has not ended has null here, and a driver has 0.
    if isinstance(milliseconds, int | Decimal) and 10**12 <= milliseconds < 10**14:
        return datetime.fromtimestamp(float(milliseconds) / 1000, UTC)
    return None


def _take_application(reading: Reading, application: Record) -> None:
    reading.add_work(f"Serve application {one_line(application[KEY], 63)} is deployed")


def _take_actor(reading: Reading, actor: Record) -> None:
    state, namespace, class_name = actor.get("state"), actor.get("ray_namespace"), actor.get("class_name")
    if state == "DEAD":
        return
    if not (isinstance(namespace, str) and isinstance(class_name, str)):
        reading.doubt("a live actor has no namespace or no class")
    elif not is_rays_own(namespace, class_name, name := str(actor.get("name") or "")):
        kind = "detached actor" if actor.get("is_detached") else "actor"
        doing = _ACTOR_STATES.get(str(state or "ALIVE"), "starting")
        reading.add_work(f"{kind} {one_line(name or class_name, 63)} is {doing}")


def _lists_every_actor(envelope: Mapping[Any, Any], count: int) -> bool:
    total, examined, matching, warning = (envelope.get(("data", "result", key)) for key in _LISTING)
    if not (isinstance(total, int) and isinstance(examined, int) and isinstance(matching, int)):
        return False
    return examined >= total and count >= matching and not warning and envelope.get(("result",)) is True


JOBS = Route(
    path="/api/jobs/",
    records_at=(),
    records_in=list,
    fields=("type", "job_id", "submission_id", "status", "start_time", "end_time"),
    take=_take_job,
)
SERVE = Route(
    path="/api/serve/applications/",
    records_at=("applications",),
    records_in=dict,
    fields=(),
    take=_take_application,
    absent_with=(404, 501),
)


def actors_in(state: str) -> Route:
    """Ray cuts its list at 10,000 before any filter but `=`, so `state != DEAD` would lose live actors."""
    return Route(
        path="/api/v0/actors",
        query=f"?detail=1&limit=10000&filter_keys=state&filter_predicates=%3D&filter_values={state}",
        records_at=("data", "result", "result"),
        records_in=list,
        fields=("state", "ray_namespace", "class_name", "name", "is_detached", "result", *_LISTING),
        take=_take_actor,
        is_whole=_lists_every_actor,
    )
