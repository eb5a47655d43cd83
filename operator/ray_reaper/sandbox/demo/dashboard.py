"""As much of Ray's dashboard as the demo needs: a list of jobs, no Serve, and one of Ray's own actors."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from ray_reaper.sandbox.http_thread import LoopbackServer

_DEFAULT_LIMIT, _MAX_LIMIT = 100, 10_000
# The head applies `=` on these before it cuts the list. Every other filter comes after the cut.
_FILTERED_FIRST = {"actor_id", "job_id", "state"}
_FILTERS = {*_FILTERED_FIRST, "class_name", "name", "ray_namespace"}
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


def list_actors(
    actors: Sequence[Mapping[str, Any]], query: Mapping[str, list[str]], cut_at: int = _MAX_LIMIT
) -> tuple[int, object]:
    """Return the status and body with which Ray answers /api/v0/actors."""
    limit = int(query.get("limit", [_DEFAULT_LIMIT])[0])
    parts = (query.get(f"filter_{part}", []) for part in ("keys", "predicates", "values"))
    filters = list(zip(*parts, strict=True))
    if limit > _MAX_LIMIT or any(key not in _FILTERS for key, _, _ in filters):
        return 500, {"result": False, "msg": "Bad limit or filter.", "data": {"result": None}}
    first = [(key, value) for key, predicate, value in filters if predicate == "=" and key in _FILTERED_FIRST]
    rows: list[Mapping[str, Any]] = []
    examined = 0
    for actor in actors:
        if len(rows) == cut_at:
            break
        examined += 1
        if all(actor[key] == value for key, value in first):
            rows.append(actor)
    for key, predicate, value in filters:
        rows = [row for row in rows if (row[key] == value) == (predicate == "=")]
    if query.get("detail") not in (["1"], ["true"], ["True"]):
        rows = [{key: value for key, value in row.items() if key != "is_detached"} for row in rows]
    listing = {
        "total": len(actors),
        "num_after_truncation": examined,
        "num_filtered": len(rows),
        "result": rows[:limit],
        "partial_failure_warning": "",
        "warnings": None,
    }
    return 200, {"result": True, "msg": "", "data": {"result": listing}}


@contextmanager
def serving(jobs: list[dict[str, object]]) -> Iterator[str]:
    """Serve on a thread, and yield the URL."""
    replies = {"/api/jobs/": jobs, "/api/serve/applications/": {"applications": {}}}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            if url.path == "/api/v0/actors":
                status, body = list_actors([_LEFT_BY_RAY_DATA], parse_qs(url.query))
            else:
                status, body = 200 if url.path in replies else 404, replies.get(url.path)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            with suppress(ConnectionError):  # The client may have given up.
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    with LoopbackServer(Handler).running() as url:
        yield url
