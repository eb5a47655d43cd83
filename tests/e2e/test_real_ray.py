"""Busy, idle and idleTTL against a real Ray head, and the stand-ins' likeness to it."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from ray_reaper.api.policy import API_VERSION, KIND
from ray_reaper.cloud.ray.dashboard import DashboardClient
from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.sandbox.demo.dashboard import list_actors
from tests.support import dashboard as stand_in
from tests.support.ray_head import ACTORS_CUT_AT
from tests.support.scene import cluster
from tests.support.wait import async_wait_for, wait_for


@pytest.fixture
async def answer(ray_head):
    """Wait for an answer of these kinds. On a loaded machine Ray can miss a deadline."""
    client = DashboardClient(identity=None, emulated=True)

    async def ask(kinds):
        activity = await client.ask(cluster(dashboard=ray_head.url), 30)
        return activity if isinstance(activity, kinds) else None

    yield lambda *kinds: async_wait_for(lambda: ask(kinds), f"one of {kinds} from Ray")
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

    end(ray_head)
    assert (await answer(Idle)).last_end


async def test_more_dead_actors_than_ray_lists_change_nothing(ray_head, answer):
    ray_head.leave_dead_actors(ACTORS_CUT_AT + 1)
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
    ray_head.leave_dead_actors(ACTORS_CUT_AT + 1)

    def counts(reply):
        listing = reply["data"]["result"]
        return {key: listing[key] for key in ("total", "num_after_truncation", "num_filtered")}

    dead = [stand_in.actor(state="DEAD")] * counts(ray_head.get(stand_in.ACTORS))["total"]
    assert len(dead) > ACTORS_CUT_AT
    for predicate, state in [("%3D", "ALIVE"), ("%21%3D", "DEAD")]:
        query = f"limit=10000&filter_keys=state&filter_predicates={predicate}&filter_values={state}"
        _, made = list_actors(dead, parse_qs(query), ACTORS_CUT_AT)
        assert counts(made) == counts(ray_head.get(f"{stand_in.ACTORS}?{query}"))
