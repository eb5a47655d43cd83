"""Telling an open notebook from a working one. tests/e2e/test_real_ray.py does the same with the real Ray."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from ray_reaper.cloud.ray.dashboard import DashboardClient
from ray_reaper.cloud.ray.session_routes import MOST_DETAILED
from ray_reaper.core.evidence.activity import Busy, Connected
from ray_reaper.sandbox.demo.dashboard import session, task
from tests.support.dashboard import (
    ACTORS,
    RESOURCES,
    SERVE,
    TASKS,
    Dashboard,
    actor,
    application,
    dead_actor,
    driver,
    job,
)
from tests.support.scene import ago, cluster

NOTEBOOK = session(ago("9h"))
OPEN = "a Ray Client session is connected since 2026-12-25T00:00:00Z"


@pytest.fixture
async def ask():
    client = DashboardClient(identity=None, emulated=True)
    yield lambda ray, timeout=60: client.ask(cluster(dashboard=ray.url), timeout)
    await client.close()


def connected(last_use, tasks=0, known=True):
    return Connected((OPEN,), last_use=ago(last_use), task_count=tasks, last_task_end_known=known)


def detailed_lists(ray):
    return sum(request.path == TASKS and "detail" in request.query for request in ray.requests)


def listing(**changes):
    counts = {"total": 0, "num_after_truncation": 0, "num_filtered": 0, "result": []}
    return {"result": True, "data": {"result": counts | changes}}


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, connected("9h")),
        (
            {"tasks": [task(ago("3h")), task(ago("2h")) | {"state": "FAILED"}, task(ago("4h"))]},
            connected("2h", 3),
        ),
        ({"jobs": [NOTEBOOK, job("STOPPED", ended=ago("1h"))]}, connected("1h")),
        ({"actors": [dead_actor(ago("5m"))]}, connected("5m")),
        ({"tasks": [task(ago("10h"), "01000000")] * 10_001}, connected("9h")),
        ({"tasks": [task(ago("2h"))] * MOST_DETAILED}, connected("2h", MOST_DETAILED)),
        ({"tasks": [task(ago("2h"))] * 10_525}, connected("9h", 10_525, known=False)),
        ({"tasks": [task(ago("2h")) | {"end_time_ms": None}]}, connected("9h", 1, known=False)),
        (
            {"load": {"usage": {"objectStoreMemory": [9e6, 1e9], "node:InternalHead": [0.001, 1]}}},
            connected("9h"),
        ),
        ({"load": {"usage": {"CPU": [1e-15, 4.0]}}}, connected("9h")),
    ],
)
async def test_a_session_that_runs_nothing_is_connected_since_its_last_use(ask, dashboard, state, expected):
    assert await ask(dashboard(**{"jobs": [NOTEBOOK]} | state)) == expected


@pytest.mark.parametrize(
    ("state", "phrase"),
    [
        ({"tasks": [task(None)]}, "task fit is running"),
        ({"tasks": [task(None, "01000000")]}, "task fit is running"),
        ({"tasks": [task(None) | {"state": "PENDING_NODE_ASSIGNMENT"}] * 500}, "task fit is waiting"),
        ({"tasks": [task(None), *[task(ago("1h"))] * 10_001]}, "task fit is running"),
        ({"load": {"usage": {"CPU": [0.0, 4.0], "GPU": [0.25, 1.0]}}}, "GPU is in use"),
        ({"load": {"resourceDemand": [[{"GPU": 1.0}, 2]]}}, "resources are in demand"),
        ({"load": {"pgDemand": [[{"bundles": [[{"GPU": 1.0}, 1]], "strategy": "PACK"}, 1]]}}, "in demand"),
        ({"load": {"requestDemand": [[{"CPU": 1}, 8]]}}, "resources are in demand"),
    ],
)
async def test_a_session_with_a_task_or_a_resource_is_busy(ask, dashboard, state, phrase):
    busy = await ask(dashboard(jobs=[NOTEBOOK], **state))
    assert type(busy) is Busy and phrase in busy.work[0]


@pytest.mark.parametrize(
    "state",
    [
        {"jobs": []},
        {"jobs": [driver()]},
        {"jobs": [NOTEBOOK, driver()]},
        {"jobs": [job() | {"entrypoint": NOTEBOOK["entrypoint"], "job_id": "03000000"}]},
        {"jobs": [NOTEBOOK | {"start_time": None}]},
        {"jobs": [NOTEBOOK], "actors": [actor(detached=False)]},
        {"jobs": [NOTEBOOK], "applications": [application()]},
    ],
)
async def test_tasks_and_resources_are_asked_for_only_if_sessions_are_all_the_work(ask, dashboard, state):
    ray = dashboard(**state)
    assert not isinstance(await ask(ray), Connected)
    assert not {TASKS, RESOURCES} & {request.path for request in ray.requests}


async def test_rays_own_housekeeping_does_not_count_as_use(ask, dashboard):
    requester = actor("AutoscalingRequester", namespace="AutoscalingRequester")
    purges = [task(end) | {"actor_id": requester["actor_id"]} for end in (ago("1m"), None)]
    ray = dashboard(jobs=[NOTEBOOK], actors=[requester], tasks=[task(ago("5h")), *purges * 6000])
    assert await ask(ray) == connected("5h", 1)


async def test_the_tasks_of_every_session_count(ask, dashboard):
    ray = dashboard(
        jobs=[NOTEBOOK, session(ago("8h"), "03000000")], tasks=[task(ago("5h")), task(ago("1h"), "03000000")]
    )
    answer = await ask(ray)
    assert (len(answer.work), answer.task_count, answer.last_use) == (2, 2, ago("1h"))


async def test_the_detailed_list_is_read_only_when_the_count_has_changed_and_is_small(ask, dashboard):
    ray = dashboard(jobs=[NOTEBOOK], tasks=[task(ago("5h"))])
    assert [await ask(ray), await ask(ray), detailed_lists(ray)] == [*[connected("5h", 1)] * 2, 1]
    ray.tasks.append(task(ago("1m")))
    assert [await ask(ray), detailed_lists(ray)] == [connected("1m", 2), 2]
    ray.tasks += [task(ago("1m"))] * MOST_DETAILED
    assert [await ask(ray), detailed_lists(ray)] == [connected("9h", MOST_DETAILED + 2, known=False), 2]


async def test_a_new_session_with_an_old_ones_id_and_count_has_its_own_ends(ask, dashboard):
    ray = dashboard(jobs=[NOTEBOOK], tasks=[task(ago("5h"))])
    await ask(ray)
    ray.jobs, ray.tasks = [session(ago("2h"))], [task(ago("1m"))]
    assert (await ask(ray)).last_use == ago("1m")


async def test_a_task_that_starts_between_two_requests_is_seen(ask):
    class Starting(Dashboard):
        def _usual_reply(self, request):
            reply = super()._usual_reply(request)
            if request.path == TASKS:
                self.tasks = [task(None)]
            return reply

    with Starting(jobs=[NOTEBOOK]) as ray:
        assert await ask(ray) == Busy(("task fit is running", OPEN))


async def test_an_end_in_the_future_hides_no_real_use(ask, dashboard):
    ahead = datetime.now(UTC).replace(microsecond=0) + timedelta(days=365)
    answer = await ask(dashboard(jobs=[NOTEBOOK], tasks=[task(ahead), task(ago("1h"))]))
    assert (answer.last_use, answer.future_end) == (ago("1h"), ahead)


async def test_a_session_on_an_older_ray_is_busy_once_the_list_of_tasks_is_cut(ask, dashboard):
    ray = dashboard(jobs=[NOTEBOOK], tasks=[task(ago("1h"))])
    ray.tasks_cut_first = True
    assert await ask(ray) == connected("1h", 1)
    ray.tasks = [task(None), *ray.tasks * 10_000]
    assert type(await ask(ray)) is Busy


async def test_tasks_that_ray_has_forgotten_are_counted(ask, dashboard):
    ray = dashboard(jobs=[NOTEBOOK])
    ray.override(TASKS, body=listing(total=7))
    assert await ask(ray) == connected("9h", 7, known=False)


def status(age=0, **load):
    report = {"time": time.time() - age, "loadMetricsReport": load}
    return {"result": True, "data": {"clusterStatus": report}}


@pytest.mark.parametrize(
    ("path", "reply", "cause"),
    [
        (TASKS, {"status": 500}, "answered 500"),
        (TASKS, {"body": listing(warnings=["the control store is down"])}, "incomplete"),
        (TASKS, {"delay": 3600}, "did not answer"),
        (RESOURCES, {"status": 404}, "answered 404"),
        (RESOURCES, {"body": {"result": True, "data": {"clusterStatus": None}}}, "does not report"),
        (RESOURCES, {"body": status(usage={})}, "does not report"),
        (RESOURCES, {"body": status(usage={"CPU": ["none", 4]})}, "does not report"),
        (RESOURCES, {"body": status(3600, usage={"CPU": [0, 4]})}, "out of date"),
        (ACTORS, {"status": 503}, "answered 503"),
        (SERVE, {"status": 503}, "answered 503"),
    ],
)
async def test_a_session_whose_use_cannot_be_told_is_busy_and_says_why(ask, dashboard, path, reply, cause):
    ray = dashboard(jobs=[NOTEBOOK])
    ray.override(path, **reply)
    busy = await ask(ray, timeout=2 if "delay" in reply else 60)
    assert type(busy) is Busy and not busy.complete
    assert busy.summary().startswith(f"{OPEN}, and may be in use") and cause in busy.summary()
