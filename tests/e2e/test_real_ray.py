"""Busy, connected, idle and idleTTL against a real Ray head, and the stand-ins' likeness to it."""

import json
import os
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from ray_reaper.api.policy import API_VERSION, KIND
from ray_reaper.cloud.ray.dashboard import DashboardClient
from ray_reaper.core.evidence.activity import Busy, Connected, Idle
from ray_reaper.sandbox.demo.dashboard import list_actors, session, task
from tests.support import dashboard as stand_in
from tests.support.ray_head import CUT_AT
from tests.support.scene import cluster
from tests.support.wait import async_wait_for, wait_for


@pytest.fixture
async def answer(ray_head):
    """Wait for such an answer. Ray reports a second or two late, and under load can miss a deadline."""
    client, last = DashboardClient(identity=None, emulated=True), []

    async def ask(kinds, where):
        last[:] = [activity := await client.ask(cluster(dashboard=ray_head.url), 30)]
        return activity if type(activity) in kinds and where(activity) else None

    async def wait(*kinds, where=lambda _: True):
        try:
            return await async_wait_for(lambda: ask(kinds, where), f"one of {kinds} from Ray", 90)
        except AssertionError as error:
            error.add_note(f"The last answer was {last}")
            raise

    yield wait
    await client.close()


@pytest.mark.parametrize(
    ("start", "end", "phrase"),
    [
        (
            lambda ray: ray.connect_driver(),
            lambda ray: ray.disconnect_driver(),
            "a driver is connected since",
        ),
        # Serve's controller and proxy stay behind, and must not count.
        (lambda ray: ray.deploy_app(), lambda ray: ray.delete_app(), "Serve application model"),
        (lambda ray: ray.create_actor(), lambda ray: ray.kill_actor(), "detached actor counter is alive"),
        (
            lambda ray: ray.create_actor_in_background(),
            lambda ray: ray.kill_actor(),
            "actor counter is alive",
        ),
    ],
    ids=["driver", "serve", "detached actor", "actor of a job that has ended"],
)
async def test_ray_is_busy_while_there_is_work_and_idle_after_it(ray_head, answer, start, end, phrase):
    start(ray_head)
    busy = await answer(Busy, Idle)
    assert isinstance(busy, Busy) and busy.work[0].startswith(phrase)

    before = datetime.now(UTC)
    end(ray_head)
    assert (await answer(Idle)).last_end > before


async def test_the_death_of_a_replica_is_a_sign_of_life_and_that_of_serves_own_actors_is_none(
    ray_head, answer
):
    ray_head.deploy_app()
    assert (await answer(Busy, Idle)).work[0].startswith("Serve application model")
    (replica,) = ray_head.applications()["model"]["deployments"]["Model"]["replicas"]
    assert stand_in.application(replicas=1)["deployments"]["Model"]["replicas"][0].keys() <= replica.keys()

    before = datetime.now(UTC)
    ray_head.delete_apps_through_the_dashboard()  # which kills the controller and the proxy afterwards
    deaths = ray_head.get(f"{stand_in.DEATHS}?nocache=1")["data"]["actors"]
    died = datetime.fromtimestamp(deaths[replica["actor_id"]]["endTime"] / 1000, UTC)

    assert before < (await answer(Idle)).last_end == died
    assert max(each["endTime"] for each in deaths.values()) > deaths[replica["actor_id"]]["endTime"]


async def test_a_failed_application_is_not_work_and_one_scaled_to_zero_is(ray_head, answer):
    ray_head.deploy_app("broken", "deploy_app_that_fails")
    await answer(Idle)
    assert ray_head.applications()["broken"]["status"] == "DEPLOY_FAILED"

    ray_head.deploy_app("asleep", "deploy_app_scaled_to_zero")
    assert (await answer(Busy, Idle)).work == ("Serve application asleep is deployed",)


async def test_a_notebook_is_busy_while_it_uses_ray_and_connected_in_between(ray_head, answer):
    ray_head.open_notebook()
    for cells, phrase in [
        (["start_task"], "CPU is in use"),
        (["start_task_without_cpu"], "task train is running"),
        (["start_task_without_events"], "CPU is in use"),
        (["start_task_that_waits_for_a_node"], "resources are in demand"),
        (["reserve_placement_group"], "CPU is in use"),
        (["start_actor"], "actor Model is alive"),
        (["start_task_without_cpu", f"run_tasks {CUT_AT + 1}"], "task train is running"),
    ]:
        await answer(Connected)
        for cell in cells:
            ray_head.run_cell(cell)
        await answer(Busy, where=lambda busy, phrase=phrase: phrase in busy.work)
        if len(cells) > 1:
            wait_for(
                lambda: states_of_tasks(ray_head) == {"FINISHED"}, "finished tasks to hide the running one"
            )
        assert type(await answer(Busy, Connected, Idle)) is Busy, cells
        ray_head.run_cell("interrupt")

    past_the_cut = await answer(Connected)
    assert past_the_cut.task_count > CUT_AT and not past_the_cut.last_task_end_known
    ray_head.run_cell("run_tasks 1")
    await answer(Connected, where=lambda now: now.task_count == past_the_cut.task_count + 1)


def states_of_tasks(ray_head):
    return {each["state"] for each in ray_head.get(stand_in.TASKS)["data"]["result"]["result"]}


async def test_an_open_notebook_is_unused_since_its_last_cell_whatever_ray_data_does(ray_head, answer):
    before = datetime.now(UTC)
    ray_head.open_notebook()
    fresh = await answer(Connected)
    assert (fresh.task_count, fresh.last_task_end_known) == (0, True) and fresh.last_use > before

    ray_head.run_cell("keep_an_object")
    for cells in (1, 2):
        before = datetime.now(UTC)
        ray_head.run_cell("run_tasks 1")
        used = await answer(Connected, where=lambda now, cells=cells: now.task_count == cells)
        assert used.last_task_end_known and used.last_use > before

    (real,) = [job for job in ray_head.jobs() if job["status"] == "RUNNING"]
    assert session(before).keys() <= real.keys()
    listed = ray_head.get(f"{stand_in.TASKS}?detail=1")["data"]["result"]
    assert task(before).keys() <= listed["result"][0].keys()

    ray_head.run_cell("start_ray_data_housekeeping")
    wait_for(
        lambda: ray_head.get(stand_in.TASKS)["data"]["result"]["total"] > listed["total"] + CUT_AT,
        "the housekeeping to pass the cut",
        90,
    )
    assert await answer(Connected, Busy, Idle) == used


async def test_more_dead_actors_than_ray_lists_change_nothing(ray_head, answer):
    ray_head.leave_dead_actors(CUT_AT + 1)
    assert (await answer(Idle)).last_end


def test_a_job_keeps_a_cluster_until_it_has_been_gone_for_idle_ttl(vertex, ray_head, tmp_path):
    vertex.add("notebook", dashboard=ray_head.url)
    spec = {
        "project": "acme-ml",
        "regions": ["us-central1"],
        "selector": {"matchAll": True},
        "idleTTL": "2s",
    }
    policy = tmp_path / "policy.json"
    policy.write_text(
        json.dumps({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "idle"}, "spec": spec})
    )

    def reap():
        command = [Path(sys.executable).with_name("ray-reaper"), "reap-clusters", "--policy", policy]
        done = subprocess.run([*command, "--yes", "-o", "json"], capture_output=True, text=True)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)["clusters"][0]

    job = ray_head.start_job()
    kept = reap()
    assert (kept["reason"], vertex.names()) == ("Busy", ["notebook"])
    assert f"job {job} is RUNNING" in kept["message"]

    ray_head.stop_job(job)
    wait_for(lambda: reap()["reason"] == "Idle", "the cluster to be idle")
    assert vertex.names() == []


def test_ray_has_a_network_namespace_of_its_own(ray_head):
    script = "import os; print(os.readlink('/proc/self/ns/net'))"
    job = ray_head.start_job(shlex.join([sys.executable, "-c", script]))
    wait_for(lambda: ray_head.get(stand_in.JOBS + job)["status"] == "SUCCEEDED", "the job to succeed")

    logs = ray_head.get(f"{stand_in.JOBS}{job}/logs")["logs"]

    assert "net:[" in logs
    assert os.readlink("/proc/self/ns/net") not in logs


def test_stand_in_invents_no_key_and_all_work_can_be_ended(ray_head):
    ray_head.start_job()
    ray_head.connect_driver()
    ray_head.create_actor()
    ray_head.deploy_app()

    running = {job["type"]: job for job in ray_head.jobs() if job["status"] == "RUNNING"}
    for made, real in [(stand_in.job(), running["SUBMISSION"]), (stand_in.driver(), running["DRIVER"])]:
        assert made.keys() <= real.keys()
        assert made["end_time"] == real["end_time"]
    assert stand_in.application().keys() <= ray_head.applications()["model"].keys()
    (counter,) = [actor for actor in ray_head.actors() if actor["class_name"] == "Counter"]
    assert stand_in.actor().keys() <= counter.keys()

    ray_head.end_all_work()

    assert all(job["end_time"] for job in ray_head.jobs())
    assert (ray_head.applications(), ray_head.actors()) == ({}, [])


def test_stand_in_cuts_the_actors_where_ray_does(ray_head):
    ray_head.leave_dead_actors(CUT_AT + 1)

    def counts(reply):
        listing = reply["data"]["result"]
        return {key: listing[key] for key in ("total", "num_after_truncation", "num_filtered")}

    dead = [stand_in.actor(state="DEAD")] * counts(ray_head.get(stand_in.ACTORS))["total"]
    assert len(dead) > CUT_AT
    for predicate, state in [("%3D", "ALIVE"), ("%21%3D", "DEAD")]:
        query = f"limit=10000&filter_keys=state&filter_predicates={predicate}&filter_values={state}"
        _, made = list_actors(dead, parse_qs(query), CUT_AT)
        assert counts(made) == counts(ray_head.get(f"{stand_in.ACTORS}?{query}"))
