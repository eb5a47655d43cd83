"""Each example policy, run against the fleet that it is meant for."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from google.cloud.bigquery import SchemaField, Table

from ray_reaper.api.policy import PolicySpec
from ray_reaper.backends.none import preview
from ray_reaper.policyfile.manifests import read_manifests
from ray_reaper.sandbox.demo.dashboard import session
from ray_reaper.sandbox.vertex import Pool
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import connect
from tests.support.dashboard import driver
from tests.support.stored import put_holder

EXAMPLES = Path(__file__).parents[2] / "manifests" / "examples"
# A Wednesday, within office hours in Oslo and before the example's hold ends.
NOW = datetime(2026, 12, 16, 11, tzinfo=UTC)


def hours_ago(hours):
    return NOW - timedelta(hours=hours)


@pytest.fixture
def plan(vertex, bigquery):
    async def reasons(example, store=None, **registry):
        (manifest,) = read_manifests((EXAMPLES / example).read_bytes())
        spec = manifest.body["spec"]
        if registry:
            spec["registry"] |= registry
        async with connect(Endpoints(vertex.address, bigquery.url, store)) as cloud:
            cloud.now = lambda: NOW
            made = await preview(cloud, PolicySpec.parse(spec))
        assert made.spec.dry_run and made.failures == []
        return {decision.cluster.name: decision.reason for decision in made.decisions}

    return reasons


async def test_scale_forecasting(plan, vertex, registry, dashboard):
    labels = {"app": "scale-forecasting", "registry": registry.dataset}
    for run, status, jobs in [
        ("done", "COMPLETED", []),
        ("killed", "RUNNING", []),
        ("live", "RUNNING", [driver()]),
    ]:
        vertex.add(f"sf-ray-{run}", labels=labels, created=hours_ago(3), dashboard=dashboard(jobs=jobs).url)
        registry.add_run(run, status, hours_ago(3), 600 if status == "COMPLETED" else None)
    assert await plan("scale-forecasting.yaml", dataset=registry.dataset) == {
        "sf-ray-done": "RunFinished",
        "sf-ray-killed": "Idle",
        "sf-ray-live": "Busy",
    }


async def test_notebooks(plan, vertex, dashboard):
    idle, in_use = dashboard().url, dashboard(jobs=[driver()]).url
    vertex.add("ray-cluster-left", created=hours_ago(5), dashboard=idle)
    vertex.add("ray-cluster-at-lunch", created=hours_ago(2), dashboard=idle)
    vertex.add("ray-cluster-open", created=hours_ago(48), dashboard=in_use)
    vertex.add("ray-cluster-forgotten", created=hours_ago(200), dashboard=in_use)
    vertex.add("ray-cluster-workshop-1", created=hours_ago(200), dashboard=idle)
    vertex.add("production", created=hours_ago(200), dashboard=idle)
    assert await plan("notebooks.yaml") == {
        "ray-cluster-left": "Idle",
        "ray-cluster-at-lunch": "WithinTTL",
        "ray-cluster-open": "Busy",
        "ray-cluster-forgotten": "MaxAgeExceeded",
        "ray-cluster-workshop-1": "Protected",
    }


async def test_own_runs_table(plan, vertex, registry):
    columns = {"id": "STRING", "state": "STRING", "started_at": "TIMESTAMP", "duration_seconds": "INT64"}
    table = Table(f"acme-ml.{registry.dataset}.runs", [SchemaField(*column) for column in columns.items()])
    registry.client.create_table(table)
    rows = [
        ("r1", "done", hours_ago(3), 3600),
        ("r2", "failed", hours_ago(3), 9000),
        ("r3", "queued", NOW, None),
    ]
    assert registry.client.insert_rows(table, rows) == []
    for run, *_ in rows:
        vertex.add(f"train-{run}", labels={"team": "vision", "run-id": run}, created=hours_ago(3))
    assert await plan("own-runs-table.yaml", dataset=registry.dataset) == {
        "train-r1": "RunFinished",
        "train-r2": "WithinTTL",
        "train-r3": "RunLive",
    }


async def test_company(plan, vertex, dashboard):
    folder = vertex.hierarchy.add_folder(412, "organizations/88123")
    for project in ("acme-research", "acme-dev", "acme-prod", "acme-web"):
        vertex.hierarchy.add_project(project, folder)
    vertex.hierarchy.add_project("another-company", "organizations/7")
    vertex.hierarchy.disable_api("acme-web")
    idle, in_use = dashboard().url, dashboard(jobs=[driver()]).url
    for name, project, region, hours, url in [
        ("forgotten", "acme-research", "asia-southeast1", 17, idle),
        ("overnight", "acme-research", "us-central1", 15, idle),
        ("training", "acme-dev", "europe-west4", 2000, in_use),
        ("serving", "acme-prod", "us-central1", 200, idle),
        ("not-ours", "another-company", "us-central1", 200, idle),
    ]:
        vertex.add(name, project=project, region=region, created=hours_ago(hours), dashboard=url)
    assert await plan("company.yaml") == {
        "forgotten": "Idle",
        "overnight": "WithinTTL",
        "training": "Busy",
    }


async def test_company_gives_dearer_clusters_less_time(plan, vertex, dashboard):
    vertex.hierarchy.add_project("acme-research", "organizations/88123")
    idle, notebook = dashboard().url, dashboard(jobs=[session(hours_ago(5))]).url
    h100, t4 = (
        [Pool("a3-highgpu-8g", 1, "NVIDIA_H100_80GB", 8)],
        [Pool("n1-standard-4", 1, "NVIDIA_TESLA_T4", 1)],
    )
    for name, url, more in [
        ("cpus", idle, {}),
        ("t4", idle, {"pools": t4}),
        ("t4-open", notebook, {"pools": t4}),
        ("h100-open", notebook, {"pools": h100}),
        ("h100-asked-for-longer", notebook, {"pools": h100, "labels": {"ray-reaper-idle-ttl": "1d"}}),
        ("h100-serving", idle, {"pools": h100, "labels": {"purpose": "serving"}}),
    ]:
        vertex.add(name, project="acme-research", created=hours_ago(6), dashboard=url, **more)
    assert await plan("company.yaml") == {
        "cpus": "WithinTTL",
        "t4": "Idle",
        "t4-open": "Busy",
        "h100-open": "ConnectedIdle",
        "h100-asked-for-longer": "Busy",
        "h100-serving": "WithinTTL",
    }


async def test_leases(plan, vertex, directory_store):
    put_holder(directory_store, "alive")
    put_holder(directory_store, "ended", released=True)
    killed = put_holder(directory_store, "killed")
    last_renewal = (directory_store.now(30) - timedelta(minutes=11)).timestamp()
    os.utime(Path(directory_store.url, killed.key), (last_renewal, last_renewal))
    created = min(hours_ago(3), datetime.now(UTC) - timedelta(hours=3))  # the store keeps real time
    for lease in ("alive", "ended", "killed", "mistyped"):
        vertex.add(lease, labels={"ray-reaper-lease": lease}, created=created)
    vertex.add("no-lease", created=created)
    assert await plan("leases.yaml", store=directory_store.url) == {
        "alive": "LeaseHeld",
        "ended": "LeaseReleased",
        "killed": "LeaseLapsed",
        "mistyped": "LeaseUnknown",
        "no-lease": "WithinTTL",
    }


def test_every_example_is_run_here():
    tested = {name.removeprefix("test_").replace("_", "-") for name in globals()}
    assert {path.stem for path in EXAMPLES.iterdir()} <= tested
