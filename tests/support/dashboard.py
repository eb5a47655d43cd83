"""A stand-in for Ray's dashboard, whose replies are a real one's with the unused keys left out."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ray_reaper.sandbox.demo.dashboard import RayState
from tests.support.http_server import Reply, Request, serving

JOBS = "/api/jobs/"
SERVE = "/api/serve/applications/"
ACTORS = "/api/v0/actors"
DEATHS = "/logical/actors"
TASKS = "/api/v0/tasks"
RESOURCES = "/api/cluster_status"

_numbers = itertools.count(1)


def job(
    status: str = "RUNNING",
    *,
    started: datetime | None = None,
    ended: datetime | None = None,
    message: str = "",
) -> dict:
    """A submitted job. By default it started an hour ago, and has no end time."""
    started = started or datetime.now(UTC) - timedelta(hours=1)
    return {
        "type": "SUBMISSION",
        "job_id": None,
        "submission_id": f"raysubmit_{next(_numbers):016d}",
        "driver_info": None,
        "status": status,
        "entrypoint": "python train.py",
        "message": message,
        "start_time": _milliseconds(started),
        "end_time": ended and _milliseconds(ended),
        "metadata": None,
        # For tests that no reply is ever logged.
        "runtime_env": {"env_vars": {"API_KEY": "s3cret-from-ray"}},
    }


def driver(
    status: str = "RUNNING", *, started: datetime | None = None, ended: datetime | None = None
) -> dict:
    """An interactive driver. While it runs its end time is 0, where a submitted job's is null."""
    job_id = f"{next(_numbers):08x}"
    return job(status, started=started) | {
        "type": "DRIVER",
        "job_id": job_id,
        "submission_id": None,
        "driver_info": {"id": job_id, "node_ip_address": "127.0.0.1", "pid": "641"},
        "end_time": _milliseconds(ended) if ended else 0,
        "message": None,
        "metadata": {},
    }


def application(name: str = "model", status: str = "RUNNING", replicas: int = 0) -> dict:
    deployment = {"name": "Model", "replicas": [{"replica_id": "x1y2", "state": "RUNNING"}] * replicas}
    return {
        "name": name,
        "route_prefix": f"/{name}",
        "status": status,
        "message": "",
        "deployments": {"Model": deployment},
    }


def actor(
    class_name: str = "Counter",
    *,
    name: str = "counter",
    namespace: str = "user",
    detached: bool = True,
    state: str = "ALIVE",
) -> dict:
    return {
        "actor_id": f"{next(_numbers):032x}",
        "class_name": class_name,
        "state": state,
        "job_id": "04000000",
        "name": name,
        "ray_namespace": namespace,
        "is_detached": detached,
    }


def dead_actor(ended: datetime, class_name: str = "Counter", **fields) -> dict:
    return actor(class_name, state="DEAD", **fields) | {"endTime": _milliseconds(ended)}


class Dashboard(RayState):
    """Serves `jobs`, `applications`, `actors`, `tasks` and `load`, which a test may change at any time."""

    def __init__(self, *state, **named_state):
        super().__init__(*state, **named_state)
        self.requests: list[Request] = []
        self._overrides: dict[str | None, dict] = {}

    def __enter__(self):
        self._server = serving(self.answer)
        self.url = self._server.__enter__()
        return self

    def __exit__(self, *exc_info):
        self._server.__exit__(*exc_info)

    def override(self, path: str | None = None, **fields) -> None:
        """Change these fields of the `Reply` on one path, or on all. The rest stays as Ray would have it."""
        self._overrides[path] = fields

    def heal(self) -> None:
        self._overrides = {}

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        overrides = self._overrides
        return replace(self._usual_reply(request), **overrides.get(request.path, overrides.get(None, {})))

    def _usual_reply(self, request: Request) -> Reply:
        if request.method != "GET":
            return Reply(405, "405: Method Not Allowed")
        return Reply(*self.reply(request.path, request.query))


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)
