"""The real Resource Manager clients, against the sandbox."""

import pytest
from grpc import StatusCode

from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import CloudError, DeniedError, TransientError, UnansweredError
from ray_reaper.cloud.projects import ProjectsClient
from ray_reaper.core.scope.projects import Folder, Project
from ray_reaper.sandbox.vertex import project_number

ORG, ML, DEV = "organizations/88", "folders/1", "folders/2"
LIST, DELETE = "aiplatform.persistentResources.list", "aiplatform.persistentResources.delete"


@pytest.fixture
async def client(vertex):
    vertex.hierarchy.add_folder(1, ORG)
    vertex.hierarchy.add_folder(2, ML)
    vertex.hierarchy.add_project("ml-prod", ML)
    vertex.hierarchy.add_project("ml-dev", DEV, labels={"env": "dev"})
    client = ProjectsClient(GoogleIdentity(), vertex.address)
    yield client
    await client.close()


async def pages(list_page, parent):
    found, token = [], ""
    while token or not found:
        page, token = await list_page(parent, token, 5)
        found.append(page)
    return found


async def test_a_listing_has_direct_children_only(client):
    prod = Project("ml-prod", project_number("ml-prod"), (ML,), {})
    assert await client.list_projects(ML, "", 5) == ([prod], "")
    assert await client.list_projects(ORG, "", 5) == ([], "")
    assert await client.list_folders(ORG, "", 5) == ([Folder(ML)], "")


async def test_each_page_is_one_call(client, vertex):
    vertex.resource_manager.page_size = 2
    for number in range(3, 7):
        vertex.hierarchy.add_project(f"p-{number}", ML)
        vertex.hierarchy.add_folder(number, ML)
    projects, folders = await pages(client.list_projects, ML), await pages(client.list_folders, ML)
    assert [len(page) for page in projects] == [2, 2, 1]
    assert len({project.id for page in projects for project in page}) == 5
    assert [[each.name for each in page] for page in folders] == [
        [DEV, "folders/3"],
        ["folders/4", "folders/5"],
        ["folders/6"],
    ]
    assert [call.page for call in vertex.resource_manager.calls] == [1, 2, 3] * 2
    assert vertex.calls == []


@pytest.mark.parametrize("asked", ["ml-dev", project_number("ml-dev")])
async def test_a_project_is_got_by_its_id_or_its_number(client, asked):
    assert await client.get_project(asked, 5) == Project(
        "ml-dev", project_number("ml-dev"), (DEV,), {"env": "dev"}
    )


async def test_a_project_in_no_organisation_has_no_ancestors(client, vertex):
    vertex.add("a", project="alone")
    found = await client.get_project(project_number("alone"), 5)
    assert (found.id, found.ancestors) == ("alone", ())


async def test_a_move_and_new_labels_are_seen_at_once(client, vertex):
    assert (await client.get_parent(DEV, 5), await client.get_parent(ML, 5)) == (ML, ORG)
    vertex.hierarchy.move("ml-dev", ORG)
    vertex.hierarchy.move(DEV, ORG)
    vertex.hierarchy.set_labels("ml-dev", {})
    moved = await client.get_project("ml-dev", 5)
    assert (moved.ancestors, moved.labels, await client.get_parent(DEV, 5)) == ((ORG,), {}, ORG)
    assert await pages(client.list_projects, DEV) == [[]]
    assert await pages(client.list_projects, ORG) == [[moved]]


async def test_what_is_being_deleted_is_not_listed_and_not_active(client, vertex):
    vertex.hierarchy.request_deletion("ml-prod")
    vertex.hierarchy.request_deletion(DEV)
    assert await pages(client.list_projects, ML) == await pages(client.list_folders, ML) == [[]]
    assert not (await client.get_project("ml-prod", 5)).active


async def test_permissions_are_tested_at_every_level(client, vertex):
    vertex.hierarchy.deny(ML, DELETE)
    vertex.hierarchy.deny("ml-dev")
    resources = [ORG, ML, "projects/ml-prod", "projects/ml-dev"]
    held = [await client.test_permissions(resource, [LIST, DELETE], 5) for resource in resources]
    assert held == [{LIST, DELETE}, {LIST}, {LIST}, set()]


@pytest.mark.parametrize(
    ("method", "arguments", "permission"),
    [
        ("list_projects", (DEV, ""), "projects.list"),
        ("list_folders", (ML, ""), "folders.list"),
        ("list_folders", ("folders/404", ""), "folders.list"),
        ("get_project", ("ml-dev",), "projects.get"),
        ("get_project", ("404",), "projects.get"),
        ("get_parent", (DEV,), "folders.get"),
    ],
)
async def test_what_is_hidden_or_missing_is_a_denial_and_never_empty(
    client, vertex, method, arguments, permission
):
    vertex.hierarchy.deny(ML)
    with pytest.raises(DeniedError, match=f"exists, and grant resourcemanager.{permission}"):
        await getattr(client, method)(*arguments, 5)


async def test_resource_manager_being_off_is_not_a_reason_to_skip_a_project(client, vertex):
    vertex.hierarchy.disable_api_in_quota_project("cloudresourcemanager.googleapis.com")
    with pytest.raises(CloudError, match="gcloud services enable cloudresourcemanager") as raised:
        await client.get_project(project_number("quota-project"), 5)
    assert type(raised.value) is CloudError


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (StatusCode.UNAVAILABLE, UnansweredError),
        (StatusCode.RESOURCE_EXHAUSTED, TransientError),
        (StatusCode.UNIMPLEMENTED, CloudError),
    ],
)
async def test_a_failed_call_is_made_once(client, vertex, code, kind):
    vertex.resource_manager.fail("list_projects", code, name=ML)
    with pytest.raises(CloudError) as raised:
        await client.list_projects(ML, "", 5)
    assert (type(raised.value), len(vertex.resource_manager.calls)) == (kind, 1)
    assert len((await client.list_projects(DEV, "", 5))[0]) == 1


async def test_a_hung_call_ends_at_its_timeout(client, vertex):
    vertex.resource_manager.hang(project="ml-dev")
    with pytest.raises(UnansweredError, match="DEADLINE_EXCEEDED"):
        await client.get_project("ml-dev", 0.1)
