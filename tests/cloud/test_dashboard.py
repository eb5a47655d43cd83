import asyncio
import gzip
import json
import logging
import socket
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest

from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.ray import dashboard as adapter
from ray_reaper.cloud.ray import records
from ray_reaper.cloud.ray.dashboard import DashboardClient, base_url
from ray_reaper.cloud.ray.reading import MOST_NAMED
from ray_reaper.cloud.tls import CA_FILE
from ray_reaper.core.evidence.activity import Busy, Idle, Silent, Unclear
from tests.support.dashboard import (
    ACTORS,
    DEATHS,
    JOBS,
    SERVE,
    Dashboard,
    actor,
    application,
    dead_actor,
    driver,
    job,
)
from tests.support.http_server import serving
from tests.support.private_ca import PrivateCA
from tests.support.scene import ago, cluster

GOOGLE_HOST = "abc123-dot-us-central1.aiplatform-training.googleusercontent.com"
FOR_EVER = 3600
SHORT = 1.5  # a deadline that is meant to pass, after the routes that do answer have been read


@pytest.fixture
async def ask():
    client = DashboardClient(identity=None, emulated=True)
    yield lambda ray, timeout=60: client.ask(cluster(dashboard=getattr(ray, "url", ray)), timeout)
    await client.close()


def failed_jobs(count):
    return [job("FAILED", ended=ago("3h"), message="Traceback " * 2000)] * count


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"jobs": [job("PENDING")]}, "is PENDING"),
        ({"jobs": [job("MYSTERY"), None, job("RUNNING")]}, "is RUNNING"),
        ({"jobs": [*failed_jobs(430), job()]}, "is RUNNING"),
        ({"jobs": [driver(started=ago("1h"))]}, "a driver is connected since 2026-12-25T08:00:00Z"),
        ({"applications": [application(status="DEPLOY_FAILED", replicas=1)]}, "Serve application model"),
        ({"applications": [application(status="RUNNING", replicas=0)]}, "Serve application model"),
        ({"applications": [application(status="DEPLOYING", replicas=0)]}, "Serve application model"),
        ({"applications": [application(status="UNHEALTHY", replicas=0)]}, "Serve application model"),
        ({"applications": [application("my.item")]}, "Serve application my.item"),
        ({"actors": [actor()]}, "detached actor counter is alive"),
        ({"actors": [actor(name="", detached=False)]}, "actor Counter is alive"),
        ({"actors": [actor(state="RESTARTING")]}, "is restarting"),
        ({"actors": [actor(state="PENDING_CREATION", detached=False)]}, "is starting"),
        ({"actors": [actor(state="DEPENDENCIES_UNREADY", detached=False)]}, "is starting"),
        ({"actors": [actor("ServeReplica:a:B", namespace="serve")]}, "detached actor"),
        ({"actors": [actor(namespace="serve")]}, "detached actor counter"),
        ({"actors": [actor(namespace="_ray_internal_dashboard")]}, "detached actor counter"),
        ({"actors": [actor("ServeController")]}, "detached actor counter"),
        ({"actors": [actor("WorkflowManagementActor", namespace="workflow")]}, "detached actor"),
        ({"actors": [*[actor(state="DEAD")] * 10_001, actor()]}, "detached actor counter"),
    ],
)
async def test_any_sign_of_work_is_busy(ask, dashboard, state, expected):
    activity = await ask(dashboard(**state))
    assert isinstance(activity, Busy) and expected in activity.summary()
    assert len(activity.work) == 1


async def test_ended_jobs_dead_actors_and_rays_own_are_idle_since_the_last_job(ask, dashboard):
    ray = dashboard(
        jobs=[
            job("FAILED", ended=ago("3h")) | {"metadata": {"status": "RUNNING"}},
            driver("SUCCEEDED", ended=ago("1h")),
            job("STOPPED", ended=ago("2h")),
        ],
        actors=[
            actor("ServeController", namespace="serve"),
            actor("ProxyActor", namespace="serve", state="RESTARTING"),
            actor("JobSupervisor", namespace="SUPERVISOR_ACTOR_RAY_NAMESPACE"),
            actor("_StatsActor", namespace="_dataset_stats_actor"),
            actor("AutoscalingRequester", namespace="AutoscalingRequester"),
            actor("TrainStateActor", namespace="_train_state_actor"),
            actor("_MemActor", name="mem_tracing_actor"),
            *[actor(state="DEAD")] * 10_001,
        ],
    )
    assert await ask(ray) == Idle(ago("1h"))
    assert {request.method for request in ray.requests} == {"GET"}
    assert not any(request.headers["Authorization"] for request in ray.requests)


async def test_a_failed_application_with_no_replica_is_not_work(ask, dashboard):
    never_built = application("other", "DEPLOY_FAILED") | {"deployments": {}}
    assert await ask(dashboard(applications=[application(status="DEPLOY_FAILED"), never_built])) == Idle()


async def test_the_death_of_an_actor_is_a_sign_of_life_unless_it_is_rays_own(ask, dashboard):
    ray = dashboard(
        jobs=[driver("SUCCEEDED", ended=ago("1d"))],
        actors=[
            dead_actor(ago("3m"), "ServeReplica:model:Model", name="SERVE_REPLICA::model#Model#x1y2"),
            dead_actor(ago("2h"), name=""),
            dead_actor(ago("1m"), "ProxyActor", name="SERVE_PROXY_ACTOR-7c7c"),
            dead_actor(ago("1m"), "JobSupervisor", name="_ray_internal_job_actor_raysubmit_1"),
            dead_actor(ago("1m"), "_StatsActor", name="datasets_stats_actor"),
        ],
    )
    assert await ask(ray) == Idle(ago("3m"))
    ray.actors.append(dead_actor(ago("2m"), "ProxyActor", name="my-proxy"))
    assert await ask(ray) == Idle(ago("2m"))
    first, second = (request.query for request in ray.requests if request.path == DEATHS)
    assert first != second


@pytest.mark.parametrize(
    "reply",
    [{"status": 404}, {"status": 500}, {"body": "<html>"}, {"cut_at": 30}, {"delay": FOR_EVER}],
    ids=str,
)
async def test_a_failure_of_the_list_of_deaths_spoils_no_answer(ask, dashboard, reply):
    ray = dashboard(jobs=[job("STOPPED", ended=ago("1h"))], actors=[dead_actor(ago("1m"))])
    ray.override(DEATHS, **reply)
    assert await ask(ray, timeout=3 if "delay" in reply else 60) == Idle(ago("1h"))


async def test_a_job_that_starts_while_the_list_of_deaths_hangs_is_seen(ask):
    class Starting(Dashboard):
        def _usual_reply(self, request):
            if request.path == DEATHS:
                self.jobs = [job()]
            return super()._usual_reply(request)

    with Starting() as ray:
        ray.override(DEATHS, delay=FOR_EVER)
        assert isinstance(await ask(ray, timeout=3), Busy)


async def test_ends_in_the_future_hide_no_real_end(ask, dashboard):
    soon, later = (datetime.now(UTC).replace(microsecond=0) + timedelta(days) for days in (1, 365))
    ray = dashboard(jobs=[job("STOPPED", ended=end) for end in (soon, ago("1h"))], actors=[dead_actor(later)])
    assert await ask(ray) == Idle(ago("1h"), future_end=later)


@pytest.mark.parametrize(
    ("serve", "jobs", "others", "kind", "lasting"),
    [
        (403, 403, 403, Silent, True),
        (401, 403, 401, Silent, True),
        (403, 503, 403, Silent, False),
        (503, 503, 503, Silent, False),
        (429, 429, 429, Silent, False),
        (404, 404, 404, Silent, False),
        (404, 404, 503, Silent, False),
        (404, 503, 503, Unclear, False),
        (501, 403, 403, Unclear, False),
        (403, 200, 403, Unclear, False),
    ],
)
async def test_silence_is_no_answer_at_all_and_lasts_only_if_every_route_refuses(
    ask, dashboard, serve, jobs, others, kind, lasting
):
    ray = dashboard()
    for path, status in [(SERVE, serve), (JOBS, jobs), (None, others)]:
        ray.override(path, status=status, body=[])
    failure = await ask(ray)
    assert (type(failure), getattr(failure, "lasting", False)) == (kind, lasting)


@pytest.mark.parametrize("status", [404, 501])
async def test_a_ray_without_serve_can_be_idle(ask, dashboard, status):
    ray = dashboard()
    ray.override(SERVE, status=status)
    assert await ask(ray) == Idle()
    assert SERVE in [request.path for request in ray.requests]


@pytest.mark.parametrize(("actors", "rest"), [(500, "and 1,498 more"), (10_001, "and at least 10,998 more")])
async def test_work_is_named_in_part_and_counted_in_full(ask, dashboard, actors, rest):
    busy = await ask(dashboard(jobs=[job()] * 1000, actors=[actor()] * actors))
    assert len(busy.work) == MOST_NAMED
    assert busy.summary().endswith(rest)


@pytest.mark.parametrize("after", range(1, 6))
@pytest.mark.parametrize(
    "move",
    [
        ("DEPENDENCIES_UNREADY", "PENDING_CREATION"),
        ("PENDING_CREATION", "ALIVE"),
        ("ALIVE", "RESTARTING"),
        ("RESTARTING", "ALIVE"),
    ],
)
async def test_an_actor_that_changes_state_between_requests_is_seen(ask, move, after):
    class Moving(Dashboard):
        def _usual_reply(self, request):
            asked = sum(each.path == ACTORS for each in self.requests)
            self.actors = [actor(state=move[asked > after])]
            return super()._usual_reply(request)

    with Moving() as ray:
        assert isinstance(await ask(ray), Busy)


def _actors(**changes):
    listing = {"total": 0, "num_after_truncation": 0, "num_filtered": 0, "result": []} | changes
    return {"result": True, "data": {"result": listing}}


@pytest.mark.parametrize(
    ("kind", "path", "reply", "expected"),
    [
        (Silent, None, {"status": 403}, "grant"),
        (Silent, None, {"status": 524}, "on the cluster"),
        (Silent, None, {"status": 404}, "404"),
        (Silent, None, {"status": 500, "body": "s3cret"}, "500"),
        (Silent, None, {"body": "<html>Sign in, s3cret</html>"}, "not Ray's"),
        (Silent, None, {"body": {"error": {"status": "RUNNING"}}}, "not Ray's"),
        (Silent, None, {"body": ""}, "not Ray's"),
        (Unclear, None, {"status": 500, "body": {"result": False, "msg": "s3cret"}}, "500"),
        (Unclear, None, {"status": 429, "body": {"result": False, "msg": "s3cret"}}, "429"),
        (Unclear, ACTORS, {"body": _actors(warnings=["s3cret"])}, "incomplete"),
        (Unclear, None, {"cut_at": 1}, "cut off"),
        (Unclear, SERVE, {"status": 500}, "500"),
        (Unclear, SERVE, {"body": {"applications": None}}, "not Ray's"),
        (Unclear, JOBS, {"status": 524}, "524"),
        (Unclear, JOBS, {"status": 404}, "404"),
        (Unclear, JOBS, {"body": {}}, "not Ray's"),
        (Unclear, JOBS, {"body": [None]}, "no status"),
        (Unclear, JOBS, {"body": [{"status": ["s3cret"]}]}, "no status"),
        (Unclear, JOBS, {"body": "[" * 100_000}, "nested"),
        (Unclear, JOBS, {"body": "[s3cret]"}, "not valid JSON"),
        (Unclear, JOBS, {"body": "[] s3cret"}, "not valid JSON"),
        (Unclear, JOBS, {"body": '[{"message": "s3cret'}, "ends half way"),
        (Unclear, JOBS, {"body": failed_jobs(2), "cut_at": -1}, "cut off"),
        (Unclear, JOBS, {"body": [job("SUSPENDED")]}, "SUSPENDED"),
        (Unclear, JOBS, {"body": [driver("SUCCEEDED")]}, "no end time"),
        (Unclear, ACTORS, {"body": _actors(num_filtered=1)}, "incomplete"),
        (Unclear, ACTORS, {"body": _actors(total=1)}, "incomplete"),
        (Unclear, ACTORS, {"body": _actors(total=None)}, "incomplete"),
        (Unclear, ACTORS, {"body": _actors() | {"result": False}}, "incomplete"),
        (Unclear, ACTORS, {"body": _actors(partial_failure_warning="a node is down")}, "incomplete"),
        (Unclear, ACTORS, {"body": _actors(result=[{"state": "ALIVE"}])}, "no namespace"),
    ],
)
async def test_an_answer_that_is_not_understood_is_unclear_if_any_of_it_was_rays(
    ask, dashboard, caplog, kind, path, reply, expected
):
    caplog.set_level(logging.DEBUG)
    ray = dashboard()
    ray.override(path, **reply)
    failure = await ask(ray)
    assert isinstance(failure, kind) and expected in str(failure)
    assert "s3cret" not in f"{failure} {caplog.text}"
    assert "private" not in str(failure)


async def test_a_value_too_large_to_hold_is_unclear(ask, dashboard, monkeypatch):
    monkeypatch.setattr(records, "LARGEST_VALUE", 1 << 20)
    failure = await ask(dashboard(jobs=[job("FAILED", ended=ago("1h"), message="x" * (2 << 20))]))
    assert isinstance(failure, Unclear) and "over 1 MiB" in failure.cause


@pytest.mark.slow
async def test_a_job_list_of_100_mb_is_read_whole_in_little_memory_and_in_many_turns(ask, dashboard):
    ray, turns = dashboard(), 0
    ray.override(JOBS, body=json.dumps([*failed_jobs(5000), job("STOPPED", ended=ago("1h"))]).encode())

    async def other_work():
        nonlocal turns
        while True:
            await asyncio.sleep(0)
            turns += 1

    other = asyncio.create_task(other_work())
    tracemalloc.start()
    try:
        assert await ask(ray, timeout=300) == Idle(ago("1h"))
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
        other.cancel()
    assert turns > 1000


async def test_a_compressed_reply_is_read(ask, dashboard):
    ray, body = dashboard(), gzip.compress(json.dumps([*failed_jobs(100), job()]).encode())
    ray.override(JOBS, body=body, headers={"Content-Encoding": "gzip"})
    assert isinstance(await ask(ray), Busy)


async def test_a_chunked_reply_is_read(ask, dashboard):
    ray, text = dashboard(), json.dumps([*failed_jobs(100), job()]).encode()
    chunks = [text[start : start + 4000] for start in range(0, len(text), 4000)]
    body = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    ray.override(JOBS, body=body, headers={"Transfer-Encoding": "chunked"})
    busy = await ask(ray)
    assert isinstance(busy, Busy) and busy.complete


@pytest.mark.parametrize("before", [0, 100])
@pytest.mark.parametrize("stall", [0, FOR_EVER], ids=["cut", "stalled"])
@pytest.mark.slow
async def test_work_counts_in_a_record_that_is_never_finished(ask, dashboard, before, stall):
    ray = dashboard(jobs=[*failed_jobs(before), job()])
    ray.override(JOBS, cut_at=-40, stall=stall)
    busy = await ask(ray, timeout=SHORT if stall else 60)
    assert isinstance(busy, Busy) and not busy.complete


@pytest.mark.parametrize("path", [SERVE, ACTORS])
@pytest.mark.parametrize("reply", [{"status": 500}, {"delay": FOR_EVER}], ids=["fails", "hangs"])
async def test_another_route_does_not_hide_a_running_job(ask, dashboard, path, reply):
    ray = dashboard(jobs=[job()])
    ray.override(path, **reply)
    assert isinstance(await ask(ray, timeout=3), Busy)
    assert path in [request.path for request in ray.requests]


@pytest.mark.parametrize(
    ("path", "kind"), [(None, Silent), (JOBS, Unclear), (SERVE, Unclear), (ACTORS, Unclear)]
)
@pytest.mark.slow
async def test_a_dashboard_that_hangs_is_given_up_on_and_not_called_private(ask, dashboard, path, kind):
    ray = dashboard()
    ray.override(path, delay=FOR_EVER)
    failure = await ask(ray, timeout=SHORT if path else 0.1)
    assert isinstance(failure, kind) and "did not answer" in failure.cause
    assert "head node" in failure.fix


async def test_jobs_are_asked_for_once_and_after_all_other_work(ask, dashboard):
    ray = dashboard()
    assert await ask(ray) == Idle()
    paths = [request.path for request in ray.requests]
    assert paths[paths.index(JOBS) :] == [JOBS, DEATHS]


async def test_jobs_are_asked_for_again_after_a_route_that_was_late(ask, dashboard, monkeypatch):
    ray, fetch, jobs_read = dashboard(), adapter.fetch, asyncio.Event()

    async def serve_after_jobs(session, base, headers, route, reading, parsing):
        if route.path == SERVE:
            await jobs_read.wait()
            ray.jobs.append(driver())
        await fetch(session, base, headers, route, reading, parsing)
        if route.path == JOBS:
            jobs_read.set()

    monkeypatch.setattr(adapter, "fetch", serve_after_jobs)
    assert isinstance(await ask(ray, timeout=6), Busy)


@pytest.mark.slow
async def test_a_deadline_between_two_requests_is_not_idle(ask, dashboard, monkeypatch):
    fetch = adapter.fetch

    async def pause_after_actors(session, base, headers, route, reading, parsing):
        await fetch(session, base, headers, route, reading, parsing)
        await asyncio.sleep(FOR_EVER if route.path == ACTORS else 0)

    monkeypatch.setattr(adapter, "fetch", pause_after_actors)
    assert isinstance(await ask(dashboard(), timeout=SHORT), Unclear)


async def test_a_closed_port_and_a_missing_address_are_silent(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused = await ask(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert isinstance(refused, Silent) and "could not be reached" in refused.cause and not refused.lasting
    for address in ("", "example.com"):
        assert isinstance(missing := await ask(address), Silent) and "address" in missing.cause
        assert missing.lasting


async def test_a_dashboard_that_could_not_be_asked_for_lack_of_a_token_is_not_silent():
    class Expired:
        async def token(self):
            raise CloudError("the login has expired", "log in again")

    answer = await DashboardClient(Expired(), emulated=False).ask(cluster(dashboard=GOOGLE_HOST), 60)
    assert answer == Unclear("the login has expired", "log in again")


async def test_the_wait_for_a_token_is_within_the_deadline():
    class Stuck:
        async def token(self):
            await asyncio.sleep(FOR_EVER)

    client = DashboardClient(Stuck(), emulated=False)
    failure = await client.ask(cluster(dashboard=GOOGLE_HOST), timeout=0.05)
    await client.close()
    assert isinstance(failure, Unclear) and "token" in failure.cause


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_tls_failure_is_named_and_a_private_ca_mends_it(ask, tmp_path, monkeypatch, trusted):
    authority = PrivateCA(tmp_path)
    monkeypatch.setenv(CA_FILE, str(authority.file) if trusted else "")
    monkeypatch.setattr(adapter, "base_url", lambda address, emulated: address)
    with serving(Dashboard(jobs=failed_jobs(100)).answer, tls=authority.server_context()) as url:
        answer = await ask(url)
    if trusted:
        assert answer == Idle(ago("3h"))
    else:
        assert isinstance(answer, Silent) and "TLS" in answer.cause and CA_FILE in answer.fix


async def test_a_redirect_is_not_followed(ask, dashboard):
    ray, elsewhere = dashboard(), dashboard()
    ray.override(status=302, headers={"Location": elsewhere.url + JOBS})
    assert "302" in (await ask(ray)).cause
    assert elsewhere.requests == []


@pytest.mark.parametrize("address", [GOOGLE_HOST, f"https://{GOOGLE_HOST}/"])
def test_googles_dashboards_are_asked_over_https(address):
    assert base_url(address, emulated=False) == f"https://{GOOGLE_HOST}"


@pytest.mark.parametrize(
    ("address", "emulated"),
    [
        ("", False),
        (f"http://{GOOGLE_HOST}", False),
        (f"{GOOGLE_HOST}.example.com", False),
        (f"example.com/{GOOGLE_HOST}", False),
        (f"example.com#.{GOOGLE_HOST}", False),
        (f"{GOOGLE_HOST}@example.com", False),
        (f"{GOOGLE_HOST}:8080", False),
        ("evilaiplatform-training.googleusercontent.com", False),
        ("http://127.0.0.1:8265", False),
        (GOOGLE_HOST, True),
        ("http://127.0.0.1:80@example.com", True),
    ],
)
def test_no_other_address_is_asked(address, emulated):
    with pytest.raises(CloudError, match="address"):
        base_url(address, emulated=emulated)
