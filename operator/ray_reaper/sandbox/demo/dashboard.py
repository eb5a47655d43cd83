"""As much of Ray's dashboard as ray-reaper reads: jobs, Serve, actors, tasks and resources."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from ray_reaper.sandbox.http_thread import LoopbackServer

Row = Mapping[str, Any]
Query = Mapping[str, list[str]]
_Filter = tuple[str, str, str]

_DEFAULT_LIMIT, _MAX_LIMIT = 100, 10_000
_FILTERS = {"actor_id", "job_id", "state", "class_name", "name", "ray_namespace"}
# The head applies some filters on these before it cuts a list. Every other filter comes after the cut.
_FILTERED_FIRST = {"actor_id", "job_id", "state"}
_DETAILS = {"is_detached", "end_time_ms", "events", "runtime_env_info"}
_NOTEBOOK = "02000000"
_REFUSED = 500, {"result": False, "msg": "Bad limit or filter.", "data": {"result": None}}
_LEFT_BY_RAY_DATA = {
    "actor_id": "0" * 32,
    "job_id": "01000000",
    "class_name": "_StatsActor",
    "name": "datasets_stats_actor",
    "ray_namespace": "_dataset_stats_actor",
    "state": "ALIVE",
    "is_detached": True,
}


def job(started: datetime, ended: datetime | None) -> dict[str, object]:
    return {
        "type": "SUBMISSION",
        "submission_id": "train",
        "status": "SUCCEEDED" if ended else "RUNNING",
        "start_time": round(started.timestamp() * 1000),
        "end_time": ended and round(ended.timestamp() * 1000),
    }


def session(started: datetime, job_id: str = _NOTEBOOK) -> dict[str, object]:
    """Return the job of a notebook that is connected through Ray Client."""
    return job(started, None) | {
        "type": "DRIVER",
        "job_id": job_id,
        "submission_id": None,
        "entrypoint": "python -m ray.util.client.server --address=10.128.0.7:6379 --mode=specific-server",
        "end_time": 0,
    }


def task(ended: datetime | None, job_id: str = _NOTEBOOK) -> dict[str, object]:
    return {
        "name": "fit",
        "job_id": job_id,
        "actor_id": None,
        "state": "FINISHED" if ended else "RUNNING",
        "end_time_ms": ended and round(ended.timestamp() * 1000),
    }


class RayState:
    """What a dashboard shows. Its lists may be changed at any time."""

    def __init__(
        self,
        jobs: Iterable[Row] = (),
        applications: Iterable[Row] = (),
        actors: Iterable[Row] = (),
        tasks: Iterable[Row] = (),
        load: Row | None = None,
    ) -> None:
        self.jobs = list(jobs)
        self.applications = list(applications)
        self.actors = list(actors)  # a dead one may have the `endTime` that /logical/actors shows
        self.tasks = list(tasks)
        self.load = {"usage": {"CPU": [0.0, 4.0]}, "resourceDemand": [], "pgDemand": [], **(load or {})}
        self.tasks_cut_first = False  # as before Ray 2.42, where `!=` comes after the cut

    def reply(self, path: str, query: Query) -> tuple[int, object]:
        """Return the status and the body."""
        match path:
            case "/api/jobs/":
                return 200, self.jobs
            case "/api/serve/applications/":
                return 200, {"applications": {each["name"]: each for each in self.applications}}
            case "/api/v0/actors":
                return list_actors(self.actors, query)
            case "/api/v0/tasks":
                return list_tasks(self.tasks, query, early=("=",) if self.tasks_cut_first else ("=", "!="))
            case "/api/cluster_status":
                return _success(clusterStatus={"time": time.time(), "loadMetricsReport": self.load})
            case "/logical/actors":
                return _success(actors={each["actor_id"]: _on_the_web_page(each) for each in self.actors})
        return 404, "404: Not Found"


def _on_the_web_page(actor: Row) -> Row:
    shown = {"className": actor["class_name"], "name": actor["name"], "state": actor["state"]}
    return shown | {"endTime": actor.get("endTime", 0)}


def list_actors(actors: Sequence[Row], query: Query, cut_at: int = _MAX_LIMIT) -> tuple[int, object]:
    if (filters := _filters(query)) is None:
        return _REFUSED
    early = [each for each in filters if each[0] in _FILTERED_FIRST and each[1] == "="]
    places = [place for place, actor in enumerate(actors) if _matches(actor, early)][:cut_at]
    examined = places[-1] + 1 if len(places) == cut_at else len(actors)
    return _listing([actors[place] for place in places], filters, query, len(actors), examined)


def list_tasks(
    tasks: Sequence[Row], query: Query, cut_at: int = _MAX_LIMIT, early: Sequence[str] = ("=", "!=")
) -> tuple[int, object]:
    """Unlike the actors' counts, these leave out what was filtered before the cut."""
    if (filters := _filters(query)) is None:
        return _REFUSED
    first = [each for each in filters if each[0] in _FILTERED_FIRST and each[1] in early]
    rows = [each for each in reversed(tasks) if _matches(each, first)]
    return _listing(rows[:cut_at], filters, query, len(rows), len(rows[:cut_at]))


def _filters(query: Query) -> list[_Filter] | None:
    """Return None if Ray would refuse the query."""
    keys, predicates, values = (query.get(f"filter_{part}", []) for part in ("keys", "predicates", "values"))
    if _limit(query) > _MAX_LIMIT or not _FILTERS.issuperset(keys):
        return None
    return list(zip(keys, predicates, values, strict=True))


def _limit(query: Query) -> int:
    return int(query.get("limit", [_DEFAULT_LIMIT])[0])


def _matches(row: Row, filters: Sequence[_Filter]) -> bool:
    return all((row[key] == value) == (predicate == "=") for key, predicate, value in filters)


def _listing(
    rows: Sequence[Row], filters: Sequence[_Filter], query: Query, total: int, examined: int
) -> tuple[int, object]:
    matching = [row for row in rows if _matches(row, filters)]
    hidden = {"endTime"} if query.get("detail") in (["1"], ["true"], ["True"]) else {"endTime", *_DETAILS}
    listing = {
        "total": total,
        "num_after_truncation": examined,
        "num_filtered": len(matching),
        "result": [{key: row[key] for key in row if key not in hidden} for row in matching[: _limit(query)]],
        "partial_failure_warning": "",
        "warnings": None,
    }
    return _success(result=listing)


def _success(**data: object) -> tuple[int, object]:
    return 200, {"result": True, "msg": "", "data": data}


@contextmanager
def serving(ray: RayState) -> Iterator[str]:
    """Add one of Ray's own actors, serve on a thread, and yield the URL."""
    ray.actors.append(_LEFT_BY_RAY_DATA)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            status, body = ray.reply(url.path, parse_qs(url.query))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            with suppress(ConnectionError):  # The client may have given up.
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    with LoopbackServer(Handler).running() as url:
        yield url
