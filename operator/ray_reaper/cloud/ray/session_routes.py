"""The routes that tell a notebook that is working from one that is only open: tasks and resources."""

import re
import time
from collections.abc import Sequence
from decimal import Decimal

from ray_reaper.api.values.text import one_line
from ray_reaper.cloud.ray.reading import Reading, Session
from ray_reaper.cloud.ray.records import KEY, Keys, Record
from ray_reaper.cloud.ray.routes import Filter, Listing, Route, state_route, time_of

# A detailed row is 2 KB, and Ray cannot sort them by their end.
MOST_DETAILED = 1000

_TASKS = "/api/v0/tasks"
_ENDED = ("FINISHED", "FAILED")
_FIELDS = ("state", "name", "end_time_ms")
_DEMANDS = ("resourceDemand", "pgDemand", "requestDemand")
# No sign of work: a notebook's variables fill the object store, and Ray's own actors use the head node.
_NOT_USE = re.compile(r"object_?store_?memory|node:_*internal_?head_*", re.IGNORECASE)
_LEAST_USE = 0.00005  # Ray counts in steps of 0.0001, and subtracts them as floats.
_STALE_AFTER = 300  # Ray writes its report every 5 seconds.


def unfinished_tasks(own_actors: Sequence[str]) -> Route:
    """List them for all jobs. Without the filters, 10,000 finished tasks would hide the running ones."""

    def is_whole(listing: Listing) -> bool:
        # `total` also counts tasks that Ray has forgotten, so alone it does not mean that the list was cut.
        # Ray before 2.42 filters after cutting the list, and then `examined` is above `matching`.
        return listing.is_whole or listing.sent == listing.matching == listing.examined

    filters = [*(("state", "!=", state) for state in _ENDED), *_other_than(own_actors)]
    return state_route(_TASKS, "limit=100", filters, _FIELDS, _take_task, is_whole)


def task_count(session: Session, own_actors: Sequence[str]) -> Route:
    return state_route(_TASKS, "limit=1", _of(session, own_actors), (), lambda *_: None, lambda _: True)


def task_ends(session: Session, own_actors: Sequence[str]) -> Route:
    options = f"detail=1&limit={MOST_DETAILED}"
    return state_route(_TASKS, options, _of(session, own_actors), _FIELDS, _take_task)


def _of(session: Session, own_actors: Sequence[str]) -> list[Filter]:
    return [("job_id", "=", session.job_id), *_other_than(own_actors)]


def _other_than(own_actors: Sequence[str]) -> list[Filter]:
    """Ray Data's AutoscalingRequester calls itself every two minutes, for ever."""
    return [("actor_id", "!=", actor) for actor in own_actors]


def _take_task(reading: Reading, task: Record) -> None:
    if (state := task.get("state")) not in _ENDED:
        doing = "running" if str(state).startswith("RUNNING") else "waiting"
        reading.add_work(f"task {one_line(task.get('name') or '(unnamed)', 63)} is {doing}")
    elif ended := time_of(task.get("end_time_ms")):
        reading.add_end(ended)
    else:
        reading.add_failure("a task that has ended has no end time")


def _note_load(status: Record, keys: Keys, value: object) -> None:
    match keys:
        case ["loadMetricsReport", "usage", resource, None]:
            status.setdefault("used", {}).setdefault(resource, value)  # the first of [used, total]
        case ["loadMetricsReport", demand, *_] if demand in _DEMANDS:
            status["demand"] = True


def _take_status(reading: Reading, status: Record) -> None:
    if status[KEY] != "clusterStatus":
        return
    used, written = status.get("used", {}), status.get("time")
    if not (used and all(isinstance(each, int | Decimal) for each in (written, *used.values()))):
        return
    if time.time() - float(status["time"]) > _STALE_AFTER:
        reading.add_failure("Ray's report of its resources is out of date")
        return
    reading.matching += 1
    # A placement group adds resources of its own, with names that mean nothing to a reader.
    in_use = [name for name, amount in used.items() if amount > _LEAST_USE and not _NOT_USE.fullmatch(name)]
    if in_use:
        reading.add_work(f"{one_line(min(in_use, key=len), 63)} is in use")
    if status.get("demand"):
        reading.add_work("resources are in demand")


def _check_status(reading: Reading, *_: object) -> None:
    if not reading.matching:
        reading.add_failure("Ray does not report its resources")


# Only this shows a placement group, or a task that has its events turned off.
RESOURCES = Route(
    path="/api/cluster_status",
    records_at=("data",),
    records_in=dict,
    fields=("time",),
    note_nested=_note_load,
    take=_take_status,
    finish=_check_status,
)
