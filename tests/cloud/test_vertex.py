from datetime import UTC, datetime

import grpc
import pytest

from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.vertex import VertexClient
from ray_reaper.core.cluster import Pool
from ray_reaper.sandbox import vertex as sandbox
from ray_reaper.sweep.locations import list_clusters
from tests.support.scene import policy

Code = grpc.StatusCode


async def listed(cloud, *regions):
    return await list_clusters(cloud, policy(regions=list(regions) or ["us-central1"]))


async def test_a_cluster_is_read_whole(cloud, vertex):
    created = datetime(2026, 12, 1, 8, 30, 0, 123456, tzinfo=UTC)
    pools = [
        sandbox.Pool("n1-standard-8", 2, "NVIDIA_TESLA_T4", 1, disk_type="pd-ssd", disk_gib=200),
        sandbox.Pool("e2-standard-4", autoscale=(3, 9)),
    ]
    name = vertex.add("a", labels={"k": "v"}, created=created, pools=pools, dashboard="somewhere")
    (found,) = (await listed(cloud)).resources
    assert (found.name, found.resource_name, found.region, found.state) == (
        "a",
        name,
        "us-central1",
        "RUNNING",
    )
    assert (found.labels, found.create_time, found.dashboard, found.is_ray) == (
        {"k": "v"},
        created,
        "somewhere",
        True,
    )
    assert found.pools == (
        Pool("n1-standard-8", 2, "NVIDIA_TESLA_T4", 1, disk_type="pd-ssd", disk_gib=200),
        Pool("e2-standard-4", 3, autoscaled=True),
    )
    assert await cloud.get(found) == found


async def test_only_a_get_returns_a_description_and_it_has_no_access_uris(vertex):
    created = datetime(2026, 12, 1, tzinfo=UTC)
    name = vertex.add("a", labels={"team_name": "ml"}, created=created, started=None, dashboard="somewhere")
    client = VertexClient(GoogleIdentity(), vertex.address)
    (found,), _ = await client.list_page("acme-ml", "us-central1", "", 5)
    got = await client.get(found, 5)
    await client.close()
    assert (found.description, got.dashboard) == (None, "somewhere")
    assert got.description == {
        "name": name,
        "state": "RUNNING",
        "labels": {"team_name": "ml"},
        "createTime": "2026-12-01T00:00:00Z",
        "resourcePools": [
            {"id": "head-node", "machineSpec": {"machineType": "n1-standard-4"}, "replicaCount": "1"}
        ],
        "resourceRuntimeSpec": {"raySpec": {}},
    }


async def test_unset_fields_and_unknown_enum_values_are_read_as_unknown(cloud, vertex):
    vertex.add("a", created=None, state=99, ray=False)
    (found,) = (await listed(cloud)).resources
    assert (found.create_time, found.state, found.is_ray) == (None, "STATE_99", False)


async def test_every_page_is_read(cloud, vertex):
    vertex.page_size = 2
    for number in range(5):
        vertex.add(f"c{number}")
    assert [found.name for found in (await listed(cloud)).resources] == vertex.names()


async def test_a_failed_later_page_fails_its_whole_region_and_no_other(cloud, vertex):
    vertex.page_size = 1
    vertex.add("a"), vertex.add("b"), vertex.add("c", region="us-east4")
    vertex.fail("list", Code.PERMISSION_DENIED, region="us-central1", from_page=2)
    facts = await listed(cloud, "us-central1", "us-east4")
    assert ([found.name for found in facts.resources], [place.region for place in facts.unread]) == (
        ["c"],
        ["us-central1"],
    )


@pytest.mark.parametrize("code", [Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED, Code.INTERNAL])
async def test_a_transient_error_is_retried(cloud, vertex, code):
    vertex.add("a")
    vertex.fail("list", code, times=2)
    assert len((await listed(cloud)).resources) == 1


@pytest.mark.parametrize(
    ("code", "message", "fix"),
    [
        (Code.PERMISSION_DENIED, "denied", "aiplatform.persistentResources.list"),
        (
            Code.PERMISSION_DENIED,
            "Vertex AI API has not been used or it is disabled",
            "gcloud services enable",
        ),
        (Code.PERMISSION_DENIED, "x" * 100_000, "aiplatform.persistentResources.list"),
        (Code.UNIMPLEMENTED, "404", "spelling"),
        (Code.NOT_FOUND, "no such location", "spelling"),
        (Code.UNAUTHENTICATED, "expired", "application-default login"),
    ],
    ids=["denied", "disabled", "100 KB", "no such region", "not found", "expired"],
)
async def test_a_lasting_error_is_reported_at_once_with_its_fix(cloud, vertex, code, message, fix):
    vertex.fail("list", code, message)
    failure = (await listed(cloud)).unread["acme-ml", "us-central1"]
    assert failure.cause.startswith(code.name) and len(failure.cause) <= 400
    assert fix in failure.fix
    assert len(vertex.calls) == 1


async def test_a_hung_region_is_given_up_on(cloud, vertex, impatient):
    vertex.add("a", region="us-east4")
    vertex.hang(region="us-central1")
    facts = await listed(cloud, "us-central1", "us-east4")
    assert (len(facts.resources), [place.region for place in facts.unread]) == (1, ["us-central1"])
