import asyncio
from datetime import UTC, datetime

import grpc
import pytest
from google.api_core import exceptions
from google.cloud import aiplatform_v1beta1
from google.cloud.aiplatform_v1 import PersistentResource, PersistentResourceServiceAsyncClient
from google.cloud.aiplatform_v1.services.persistent_resource_service.transports import (
    PersistentResourceServiceGrpcAsyncIOTransport,
)

from ray_reaper.sandbox.vertex import (
    Goes,
    Lingers,
    Pool,
    Provisions,
    Refuses,
    Sticks,
    Vanishes,
    VertexServer,
    project_number,
)
from tests.support.wait import async_wait_for

PARENT = "projects/acme-ml/locations/us-central1"
State = PersistentResource.State


def connect(server):
    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_metadata_size", 1 << 20),
    ]
    channel = grpc.aio.insecure_channel(server.address, options)
    return PersistentResourceServiceAsyncClient(
        transport=PersistentResourceServiceGrpcAsyncIOTransport(channel=channel)
    )


@pytest.fixture
async def client(vertex):
    async with connect(vertex) as client:
        yield client


async def listed(client, parent=PARENT):
    pager = await client.list_persistent_resources(parent=parent)
    return [resource.name.rpartition("/")[2] async for resource in pager]


async def test_cluster_reads_back_as_it_was_added(vertex, client):
    created = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    pools = [Pool("n1-standard-8", 3), Pool("n1-standard-4", 1, "NVIDIA_TESLA_T4", 2, autoscale=(1, 4))]
    vertex.add("a", labels={"app": "x"}, created=created, pools=pools, dashboard="http://127.0.0.1:1")

    got = await client.get_persistent_resource(name=f"{PARENT}/persistentResources/a")

    assert got.name == f"projects/{project_number('acme-ml')}/locations/us-central1/persistentResources/a"
    assert (got.state, got.labels) == (State.RUNNING, {"app": "x"})
    assert got.create_time == got.start_time == created
    assert "ray_spec" in got.resource_runtime_spec
    assert not got.resource_runtime_spec.ray_spec
    assert got.resource_runtime.access_uris["RAY_DASHBOARD_URI"] == "http://127.0.0.1:1"
    fixed, scaled = got.resource_pools
    assert (fixed.replica_count, scaled.autoscaling_spec.max_replica_count) == (3, 4)
    assert "replica_count" not in scaled
    assert scaled.machine_spec.accelerator_type.name == "NVIDIA_TESLA_T4"


async def test_odd_resources_can_be_made(vertex, client):
    name = vertex.add("a", state=42, created=None, ray=False)

    got = PersistentResource.pb(await client.get_persistent_resource(name=name))

    assert got.state == 42
    assert not any(got.HasField(field) for field in ("create_time", "start_time", "resource_runtime_spec"))


async def test_projects_and_regions_are_kept_apart(vertex, client):
    vertex.add("here")
    vertex.add("east", region="us-east4")
    vertex.add("theirs", project="other")

    assert await listed(client) == ["here"]
    assert await listed(client, f"projects/{project_number('other')}/locations/us-central1") == ["theirs"]
    assert vertex.names(project="acme-ml") == ["east", "here"]


async def test_paging_skips_nothing_when_clusters_go_between_pages(vertex, client):
    for name in "abcde":
        vertex.add(name)
    vertex.page_size = 2
    vertex.before_call = lambda call: call.page == 2 and vertex.remove("a")

    assert await listed(client) == list("abcde")
    assert [call.page for call in vertex.calls] == [1, 2, 3]


@pytest.mark.parametrize(
    ("on_delete", "done", "state"), [(Lingers(), True, State.RUNNING), (Sticks(), False, State.STOPPING)]
)
async def test_accepted_delete_can_leave_the_cluster(vertex, client, on_delete, done, state):
    name = vertex.add("a", on_delete=on_delete)

    operation = await client.delete_persistent_resource(name=name)

    assert operation.operation.done == done
    assert (await client.get_persistent_resource(name=name)).state == state


async def test_slow_delete_ends_with_not_found(vertex, client):
    name = vertex.add("a", on_delete=Goes(after=0.1))

    await client.delete_persistent_resource(name=name)
    await async_wait_for(lambda: not vertex.names(), "the cluster to go")

    with pytest.raises(exceptions.NotFound):
        await client.get_persistent_resource(name=name)


async def test_stopping_cluster_refuses_a_delete(vertex, client):
    name = vertex.add("a")
    vertex.set_state("a", "STOPPING")

    with pytest.raises(exceptions.FailedPrecondition):
        await client.delete_persistent_resource(name=name)


async def test_refusals_run_out(vertex, client):
    name = vertex.add("a", on_delete=Refuses(times=1))

    with pytest.raises(exceptions.FailedPrecondition):
        await client.delete_persistent_resource(name=name)
    await client.delete_persistent_resource(name=name)

    assert (vertex.names(), vertex.deletes) == ([], ["a", "a"])


async def test_vanished_cluster_answers_not_found(vertex, client):
    with pytest.raises(exceptions.NotFound):
        await client.delete_persistent_resource(name=vertex.add("a", on_delete=Vanishes()))

    assert vertex.names() == []


async def test_fault_hits_only_its_region_and_pages_and_runs_out(vertex, client):
    for name in "ab":
        vertex.add(name)
        vertex.add(name, region="us-east4")
    vertex.page_size = 1
    message = "x" * 100_000
    vertex.fail(
        "list", grpc.StatusCode.PERMISSION_DENIED, message, region="us-central1", from_page=2, times=1
    )

    assert await listed(client, "projects/acme-ml/locations/us-east4") == ["a", "b"]
    with pytest.raises(exceptions.PermissionDenied) as raised:
        await listed(client)
    assert (raised.value.message, vertex.calls[-1].page) == (message, 2)
    assert await listed(client) == ["a", "b"]


async def test_hanging_call_times_out_or_goes_ahead_once_healed(vertex, client):
    name = vertex.add("a")
    vertex.hang("get")
    patient = asyncio.ensure_future(client.get_persistent_resource(name=name))

    with pytest.raises(exceptions.DeadlineExceeded):
        await client.get_persistent_resource(name=name, timeout=0.1)
    assert not patient.done()
    vertex.heal()

    assert (await patient).name == name


async def test_broken_hook_is_raised_when_the_server_stops():
    with pytest.raises(RuntimeError, match="before_call"), VertexServer() as server:
        server.before_call = lambda call: 1 / 0
        async with connect(server) as client:
            with pytest.raises(exceptions.InternalServerError):
                await listed(client)


@pytest.mark.parametrize(
    ("mistake", "expected"),
    [
        (lambda hierarchy: hierarchy.add_project("a", "folders/404"), "has not been added"),
        (lambda hierarchy: hierarchy.add_project("a", "1"), 'a parent is "folders/N"'),
        (lambda hierarchy: hierarchy.move("folders/1", "folders/2"), "inside itself"),
        (lambda hierarchy: hierarchy.add_folder(11, "folders/10"), "over 10 folders deep"),
    ],
)
def test_a_hierarchy_that_google_would_not_allow_is_refused(mistake, expected):
    hierarchy, parent = VertexServer().hierarchy, "organizations/88"
    for number in range(1, 11):
        parent = hierarchy.add_folder(number, parent)
    with pytest.raises(ValueError, match=expected):
        mistake(hierarchy)


async def test_a_denial_follows_a_project_into_a_folder_until_it_is_lifted(vertex, client):
    vertex.add("a")
    vertex.hierarchy.deny(folder := vertex.hierarchy.add_folder(1, "organizations/88"))
    assert len(await listed(client)) == 1
    vertex.hierarchy.move("acme-ml", folder)
    with pytest.raises(exceptions.PermissionDenied) as raised:
        await listed(client)
    assert raised.value.reason == "IAM_PERMISSION_DENIED"
    vertex.hierarchy.allow_all()
    assert len(await listed(client)) == 1


POOLS = [{"machine_spec": {"machine_type": "n1-standard-8"}, "replica_count": 1}]


async def create(client, name="a", **fields):
    resource = {"resource_pools": POOLS} | fields
    await client.create_persistent_resource(
        parent=PARENT, persistent_resource_id=name, persistent_resource=resource
    )
    return await client.get_persistent_resource(name=f"{PARENT}/persistentResources/{name}")


async def test_created_cluster_has_no_start_time_or_dashboard_until_it_runs(vertex, client):
    vertex.on_create = Provisions(after=3600, dashboard="http://127.0.0.1:1")
    slow = await create(client, "slow")
    vertex.on_create = Provisions(dashboard="http://127.0.0.1:1")
    quick = await create(client, "quick")

    assert (slow.state, slow.start_time, slow.resource_runtime.access_uris) == (State.PROVISIONING, None, {})
    assert slow.create_time <= quick.create_time <= quick.start_time <= datetime.now(UTC)
    assert quick.state == State.RUNNING
    assert quick.resource_runtime.access_uris == {"RAY_DASHBOARD_URI": "http://127.0.0.1:1"}


async def test_cluster_created_over_v1beta1_reads_back_over_both_versions(vertex, client):
    mounts = [{"server": "10.0.0.2", "path": "/data"}]  # v1 has no such field
    channel = grpc.aio.insecure_channel(vertex.address, [("grpc.enable_http_proxy", 0)])
    kind = aiplatform_v1beta1.PersistentResourceServiceAsyncClient
    async with kind(transport=kind.get_transport_class("grpc_asyncio")(channel=channel)) as beta:
        spec = {"ray_spec": {"nfs_mounts": mounts}}
        made = await create(beta, labels={"team": "vision"}, resource_runtime_spec=spec)
        assert await listed(beta) == ["a"]
        got = await client.get_persistent_resource(name=made.name)
        await beta.delete_persistent_resource(name=made.name)

    assert made.resource_runtime_spec.ray_spec.nfs_mounts[0].path == "/data"
    assert (got.labels, "ray_spec" in got.resource_runtime_spec) == ({"team": "vision"}, True)
    assert vertex.names() == []


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"name": "taken"}, exceptions.AlreadyExists),
        ({"name": "Capital"}, exceptions.InvalidArgument),
        ({"name": "a" * 64}, exceptions.InvalidArgument),
        ({"labels": {"ray-reaper-idle-ttl": "1.5h"}}, exceptions.InvalidArgument),
        ({"labels": {"ray-reaper-idle-ttl": "2H"}}, exceptions.InvalidArgument),
        ({"labels": {"1st": "a"}}, exceptions.InvalidArgument),
        ({"resource_pools": []}, exceptions.InvalidArgument),
    ],
)
async def test_create_is_refused(fields, error, vertex, client):
    vertex.add("taken")

    with pytest.raises(error):
        await create(client, **fields)

    assert vertex.names() == ["taken"]
