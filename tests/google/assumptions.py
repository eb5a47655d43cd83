"""What ray-reaper assumes of Google, asked through its own adapters. The tests share one cluster.

`make test-google` runs this file against Google, and test_against_the_sandbox.py against the stand-ins.
Where Google fails a test, mend the product and the stand-in, and then the test.
"""

import asyncio
import json
import shlex
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from google.auth import impersonated_credentials
from google.oauth2.credentials import Credentials

from ray_reaper.api.values.regions import VERTEX_REGIONS
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.cloud.credentials import GoogleIdentity, authorized_session
from ray_reaper.cloud.errors import (
    ApiDisabledError,
    CloudError,
    DeniedError,
    LocationForbiddenError,
    NotFoundError,
    TransientError,
)
from ray_reaper.cloud.projects import ProjectsClient
from ray_reaper.cloud.ray.dashboard import DashboardClient, base_url
from ray_reaper.cloud.ray.routes import JOBS, SERVE, actor_deaths, actors_in
from ray_reaper.cloud.ray.session_routes import RESOURCES, unfinished_tasks
from ray_reaper.cloud.vertex import VertexClient
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.activity import Busy, Idle, Silent
from ray_reaper.store.interface import ABSENT, ObjectChangedError
from ray_reaper.store.marker import create_store, require_store
from ray_reaper.store.urls import open_store
from tests.google.scratch import FEWEST_WORKERS, HEAD, LABELS, MOST_WORKERS, WORKER, own_credentials, polls

TIMEOUT = 30
NO_SUCH_PROJECT = "ray-reaper-no-such-project"
CLOCKS_AGREE_WITHIN = timedelta(minutes=1)
# Two of these tasks fit on the head and one on a worker, so they need every worker.
FILL_THE_CLUSTER = (
    "import ray, time; hold = ray.remote(num_cpus=3)(lambda: time.sleep(3600)); "
    f"ray.get([hold.remote() for _ in range({2 + MOST_WORKERS})])"
)


class Identity(GoogleIdentity):
    """The given credentials, or else the default ones, whose token all tests then share."""

    def __init__(self, credentials=None):
        super().__init__()
        self._given = credentials or own_credentials()

    async def credentials(self):
        return self._given


@pytest.fixture
async def vertex():
    client = VertexClient(Identity(), emulator="")
    yield client
    await client.close()


@pytest.fixture
async def projects():
    client = ProjectsClient(Identity(), emulator="")
    yield client
    await client.close()


@pytest.fixture
def wanted(given):
    """Enough of the cluster to ask Vertex AI for the rest."""
    made = given.cluster
    return RayCluster(made.name, made.region, made.resource_name, "", {}, None, project=made.project)


@pytest.fixture
async def cluster(vertex, wanted):
    return await vertex.get(wanted, TIMEOUT)


@pytest.fixture
def dashboard(cluster):
    """Call it to send a request to Ray, and get the reply's JSON."""

    def send(method, path, body=None):
        url = base_url(cluster.dashboard, emulated=False) + path
        reply = session.request(method, url, json=body, timeout=TIMEOUT, allow_redirects=False)
        assert reply.status_code == 200, f"{method} {path} answered {reply.status_code}: {reply.text[:300]}"
        return reply.json()

    with authorized_session(own_credentials()) as session:
        yield send


@pytest.fixture
def store(given):
    with closing(open_store(given.bucket.url)) as store:
        yield store


async def ask_ray(cluster, credentials=None):
    return await DashboardClient(Identity(credentials), emulated=False).ask(cluster, TIMEOUT)


async def listing(vertex, project, region, number=""):
    found, token = await vertex.list_page(project, region, "", TIMEOUT, number)
    while token:
        page, token = await vertex.list_page(project, region, token, TIMEOUT, number)
        found += page
    return found


def write(store, key, data, if_generation=None):
    return retry_blocking(lambda: store.write(key, data, TIMEOUT, if_generation))


class TestVertexAI:
    async def test_cluster_is_listed_over_v1_under_the_projects_number(self, vertex, projects, cluster):
        number = (await projects.get_project(cluster.project, TIMEOUT)).number

        assert cluster in await listing(vertex, cluster.project, cluster.region)
        assert cluster.project_number == number

    def test_running_cluster_has_ray_its_labels_and_both_times(self, cluster):
        now = datetime.now(UTC)

        assert (cluster.state, cluster.is_ray) == ("RUNNING", True)
        assert LABELS.items() <= cluster.labels.items()
        assert (
            now - timedelta(hours=1) < cluster.create_time <= cluster.start_time < now + CLOCKS_AGREE_WITHIN
        )

    def test_autoscaled_pool_starts_at_its_minimum(self, cluster):
        pools = {pool.machine_type: (pool.autoscaled, pool.size) for pool in cluster.pools}

        assert pools == {HEAD: (False, 1), WORKER: (True, FEWEST_WORKERS)}


class TestErrors:
    async def test_missing_cluster_is_not_found(self, vertex, wanted):
        with pytest.raises(NotFoundError):
            await vertex.get(replace(wanted, resource_name=f"{wanted.resource_name}-missing"), TIMEOUT)

    async def test_missing_project_is_denied_and_never_empty(self, vertex, projects, wanted):
        with pytest.raises(DeniedError):
            await listing(vertex, NO_SUCH_PROJECT, wanted.region)
        with pytest.raises(DeniedError):
            await projects.get_project(NO_SUCH_PROJECT, TIMEOUT)

    async def test_missing_region_is_not_served(self, vertex, wanted):
        with pytest.raises(LocationForbiddenError):
            await listing(vertex, wanted.project, "us-nowhere9")

    async def test_every_region_is_listed_or_says_that_it_is_forbidden(self, vertex, wanted):
        listings = (listing(vertex, wanted.project, region) for region in VERTEX_REGIONS)
        answers = dict(
            zip(VERTEX_REGIONS, await asyncio.gather(*listings, return_exceptions=True), strict=True)
        )

        expected = list | LocationForbiddenError
        assert {
            region: answer for region, answer in answers.items() if not isinstance(answer, expected)
        } == {}

    async def test_api_that_is_off_names_its_project(self, vertex, projects, given):
        if not given.api_off:
            pytest.skip("not confirmed: add API_OFF=ID, a project that has Vertex AI turned off")
        project = await projects.get_project(given.api_off, TIMEOUT)

        with pytest.raises(ApiDisabledError):
            await listing(vertex, project.id, given.cluster.region, project.number)

    def test_missing_bucket_is_no_store(self, given):
        with closing(open_store(f"{given.bucket.url}-missing")) as store, pytest.raises(NotFoundError):
            require_store(store, TIMEOUT)


class TestBucket:
    def test_only_the_first_of_two_creators_wins(self, store):
        first = write(store, "created", b"first", ABSENT)

        with pytest.raises(ObjectChangedError):
            write(store, "created", b"second", ABSENT)
        assert store.read(first, 100, TIMEOUT) == b"first"

    def test_old_generation_cannot_be_written_read_or_deleted(self, store):
        old = write(store, "replaced", b"old")
        new = write(store, "replaced", b"new", old.generation)

        with pytest.raises(ObjectChangedError):
            write(store, "replaced", b"late", old.generation)
        with pytest.raises(ObjectChangedError):
            store.read(old, 100, TIMEOUT)
        with pytest.raises(ObjectChangedError):
            retry_blocking(lambda: store.delete("replaced", TIMEOUT, old.generation))
        assert store.stat("replaced", TIMEOUT) == new

    def test_overwrite_renews_an_object_and_a_change_of_metadata_does_not(self, store, given):
        first = write(store, "renewed", b"same")
        second = write(store, "renewed", b"same")
        given.bucket.change_metadata("renewed")

        assert first.written < second.written == store.stat("renewed", TIMEOUT).written

    def test_write_that_comes_too_soon_may_be_tried_again(self, store):
        for number in range(5):
            with suppress(TransientError):
                store.write("hurried", str(number).encode(), TIMEOUT)

        assert store.read(write(store, "hurried", b"last"), 100, TIMEOUT) == b"last"

    def test_clock_in_replies_is_the_one_that_dates_objects(self, store):
        written = write(store, "dated", b"").written

        assert -timedelta(seconds=2) < store.now(TIMEOUT) - written < timedelta(seconds=TIMEOUT)

    def test_listing_shows_a_write_at_once_and_obeys_globs_and_offsets(self, store):
        a, ab, b, c = (write(store, f"listed/{name}/holder", b"") for name in ("a", "ab", "b", "c"))

        assert store.list_folders("listed", ["a", "c", "d"], 10, TIMEOUT) == {"a": [a], "c": [c], "d": []}
        assert store.list_prefix("listed/", 2, TIMEOUT, after=a.key) == [ab, b]


class TestDashboard:
    async def test_fresh_cluster_is_idle(self, cluster):
        answer = await ask_ray(cluster)

        assert isinstance(answer, Idle), answer

    def test_every_route_passes_googles_proxy(self, dashboard):
        assert isinstance(dashboard("GET", JOBS.path), list)
        assert dashboard("GET", SERVE.path)["applications"] == {}
        for route in (actors_in("ALIVE"), actor_deaths(), RESOURCES, unfinished_tasks([])):
            assert dashboard("GET", route.path + route.query)["result"] is True, route.path

    async def test_bad_token_is_answered_with_401_or_403(self, cluster):
        answer = await ask_ray(cluster, Credentials("not-a-token"))

        assert isinstance(answer, Silent) and answer.lasting, answer

    async def test_reader_role_is_enough(self, cluster, given):
        if not given.reader:
            pytest.skip("not confirmed: add READER=EMAIL, a service account that has only the reader role")
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        reader = impersonated_credentials.Credentials(own_credentials(), given.reader, scopes)

        answer = await ask_ray(cluster, reader)

        assert isinstance(answer, Idle), answer


class TestUnderLoad:
    @pytest.fixture
    def job(self, dashboard):
        entrypoint = shlex.join(["python", "-c", FILL_THE_CLUSTER])
        job = JOBS.path + dashboard("POST", JOBS.path, {"entrypoint": entrypoint})["submission_id"]
        yield job
        self.stop(dashboard, job)

    def stop(self, dashboard, job):
        dashboard("POST", f"{job}/stop")
        assert any(dashboard("GET", job)["end_time"] for _ in polls(5 * 60)), "the job did not stop"

    async def test_job_makes_it_busy_and_its_end_starts_the_idle_time(self, cluster, dashboard, job):
        assert isinstance(await ask_ray(cluster), Busy)
        self.stop(dashboard, job)

        for _ in polls(2 * 60):  # The job's own actor outlives it for a moment.
            if isinstance(answer := await ask_ray(cluster), Idle):
                break
        assert isinstance(answer, Idle) and answer.last_end, answer
        assert abs(datetime.now(UTC) - answer.last_end) < timedelta(minutes=2) + CLOCKS_AGREE_WITHIN

    async def test_grown_pool_reports_its_true_size_or_none(self, vertex, cluster, dashboard, job):
        def workers():
            nodes = dashboard("GET", "/api/v0/nodes")["data"]["result"]["result"]
            return sum(node["state"] == "ALIVE" and not node["is_head_node"] for node in nodes)

        assert any(workers() == MOST_WORKERS for _ in polls(20 * 60)), "the pool did not grow"

        for _ in polls(5 * 60):
            grown = await vertex.get(cluster, TIMEOUT)
            (pool,) = (pool for pool in grown.pools if pool.autoscaled)
            if pool.size_is_unknown or pool.size == MOST_WORKERS:
                break
        print(
            f"with {MOST_WORKERS} workers it is {grown.state}, and reports {pool.reported or 'no size'} ",
            end="",
        )
        assert pool.size_is_unknown or pool.size == MOST_WORKERS
        assert grown.state in ("RUNNING", "UPDATING")
        assert (grown.identity, grown.start_time) == (cluster.identity, cluster.start_time)


class TestDelete:
    async def test_cluster_that_is_reported_reaped_is_gone(self, vertex, wanted, store):
        create_store(store, TIMEOUT)
        command = [Path(sys.executable).with_name("ray-reaper"), "remove", wanted.name, "--drain", "--yes"]
        where = [f"--project={wanted.project}", f"--region={wanted.region}", f"--store={store.url}"]

        done = await asyncio.to_thread(
            subprocess.run,
            [*command, *where, "--idle-ttl=3h", "--output=json"],
            capture_output=True,
            text=True,
        )

        assert done.returncode == 0, done.stdout + done.stderr
        outcomes = [(entry["name"], entry["outcome"]) for entry in json.loads(done.stdout)["clusters"]]
        assert outcomes == [(wanted.name, "Reaped")]
        assert wanted.name not in [each.name for each in await listing(vertex, wanted.project, wanted.region)]
        assert store.list_prefix("history/", 1, TIMEOUT)

    async def test_second_delete_is_refused(self, vertex, wanted):
        with pytest.raises(CloudError, match=r"^(NOT_FOUND|FAILED_PRECONDITION):"):
            await vertex.delete(wanted, TIMEOUT)
