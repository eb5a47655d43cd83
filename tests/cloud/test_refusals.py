"""Google's reasons for a refusal, over gRPC and over HTTP."""

import pytest
from grpc import StatusCode

from ray_reaper.cloud.bigquery.client import RegistryClient
from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import (
    ApiDisabledError,
    BillingDisabledError,
    CloudError,
    DeniedError,
    LocationForbiddenError,
    TransientError,
)
from ray_reaper.cloud.vertex import VertexClient
from ray_reaper.sandbox.vertex import project_number
from tests.support.http_server import Reply, serving
from tests.support.scene import policy

NUMBER = project_number("acme-ml")
REASONS = [
    ("IAM_PERMISSION_DENIED", DeniedError, "grant "),
    ("A_REASON_OF_NEXT_YEAR", DeniedError, "grant "),
    ("SECURITY_POLICY_VIOLATED", DeniedError, "VPC Service Controls"),
    ("BILLING_DISABLED", BillingDisabledError, "billing account to project acme-ml"),
    ("USER_PROJECT_DENIED", DeniedError, "serviceUsageConsumer on project acme-ml"),
    ("ACCESS_TOKEN_SCOPE_INSUFFICIENT", DeniedError, "cloud-platform scope"),
    ("RESOURCE_USAGE_RESTRICTION_VIOLATED", DeniedError, "organisation policy"),
    ("LOCATION_POLICY_VIOLATED", LocationForbiddenError, "leave the region out"),
    ("SERVICE_DISABLED", ApiDisabledError, ".googleapis.com --project acme-ml"),
]


@pytest.fixture
async def client(vertex):
    client = VertexClient(GoogleIdentity(), vertex.address)
    yield client
    await client.close()


async def failed(call):
    with pytest.raises(CloudError) as raised:
        await call
    return type(raised.value), raised.value.failure.fix


def listing(client, project="acme-ml", region="us-central1", number=""):
    return client.list_page(project, region, "", 5, number)


async def bigquery_failure(**error):
    with serving(lambda _: Reply(403, {"error": {"message": "no"} | error})) as url:
        client = RegistryClient(GoogleIdentity(), url)
        try:
            return await failed(client.read(policy(), ["a"], 5))
        finally:
            await client.close()


@pytest.mark.parametrize(("reason", "kind", "fix"), REASONS)
async def test_an_error_is_classified_by_its_reason_and_not_its_message(client, vertex, reason, kind, fix):
    message, metadata = "it has not been used or it is disabled", {"consumer": "projects/acme-ml"}
    vertex.fail("list", StatusCode.PERMISSION_DENIED, message, reason=reason, metadata=metadata)
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "metadata": metadata}
    for found, its_fix in [
        await failed(listing(client)),
        await bigquery_failure(message=message, details=[info]),
    ]:
        assert found is kind and fix in its_fix


@pytest.mark.parametrize(
    ("reason", "message", "kind", "fix"),
    [
        ("accessNotConfigured", "no", CloudError, "services enable bigquery.googleapis.com"),
        ("billingNotEnabled", "no", DeniedError, "billing account"),
        ("policyViolation", "VPC Service Controls: the request is prohibited", DeniedError, "perimeter"),
        ("accessDenied", "no", DeniedError, "roles/bigquery.jobUser"),
    ],
)
async def test_an_answer_without_error_info_is_still_understood(reason, message, kind, fix):
    found, its_fix = await bigquery_failure(message=message, errors=[{"reason": reason}])
    assert found is kind and fix in its_fix


@pytest.mark.parametrize("reason", ["SERVICE_DISABLED", "BILLING_DISABLED"])
async def test_the_quota_projects_state_is_not_taken_for_that_of_the_project_asked_about(
    client, vertex, reason
):
    vertex.fail(
        "list", StatusCode.PERMISSION_DENIED, "no", reason=reason, metadata={"consumer": "projects/77"}
    )
    kind, fix = await failed(listing(client, number=NUMBER))
    assert kind not in (ApiDisabledError, BillingDisabledError) and "project 77" in fix


@pytest.mark.parametrize(
    ("code", "reason", "kind"),
    [
        (StatusCode.PERMISSION_DENIED, "SERVICE_DISABLED", CloudError),
        (StatusCode.RESOURCE_EXHAUSTED, "RATE_LIMIT_EXCEEDED", TransientError),
    ],
)
async def test_gclouds_shared_project_is_mended_by_setting_a_quota_project(
    client, vertex, code, reason, kind
):
    vertex.fail("list", code, "no", reason=reason, metadata={"consumer": "projects/764086051850"})
    message = "BigQuery API has not been used in project 764086051850 before or it is disabled."
    over_grpc, over_http = await failed(listing(client)), await bigquery_failure(message=message)
    assert over_grpc[0] is kind
    for _, fix in (over_grpc, over_http):
        assert "gcloud auth application-default set-quota-project" in fix and "services enable" not in fix


async def test_a_spent_quota_is_not_a_missing_grant():
    assert await bigquery_failure(errors=[{"reason": "quotaExceeded"}]) == (CloudError, "")


@pytest.mark.parametrize(
    ("project", "number", "kind"),
    [("acme-ml", NUMBER, ApiDisabledError), (NUMBER, "", ApiDisabledError), ("acme-ml", "", CloudError)],
)
async def test_an_api_is_off_only_if_the_error_is_known_to_name_that_project(
    client, vertex, project, number, kind
):
    vertex.hierarchy.disable_api("acme-ml")
    found, fix = await failed(listing(client, project, number=number))
    assert found is kind and f"enable aiplatform.googleapis.com --project {NUMBER}" in fix
    assert await listing(client, "other") == ([], "")


async def test_an_api_that_is_off_in_the_quota_project_does_not_skip_the_project_asked_about(client, vertex):
    vertex.hierarchy.disable_api_in_quota_project()
    kind, fix = await failed(listing(client, number=NUMBER))
    assert kind is CloudError and project_number("quota-project") in fix and "quota project" in fix


@pytest.mark.parametrize(
    "metadata", [{}, {"consumer": f"projects/{NUMBER}", "service": "iam.googleapis.com"}]
)
async def test_an_error_about_another_api_or_an_unnamed_project_does_not_skip_this_one(
    client, vertex, metadata
):
    vertex.fail("list", StatusCode.PERMISSION_DENIED, reason="SERVICE_DISABLED", metadata=metadata)
    assert (await failed(listing(client)))[0] is CloudError
    assert (await failed(listing(client, number=NUMBER)))[0] is CloudError


async def test_a_region_may_be_forbidden_to_one_project_or_not_be_served(client, vertex):
    vertex.hierarchy.forbid_region("me-central2", "acme-ml")
    vertex.fail("list", StatusCode.UNIMPLEMENTED, region="us-nowhere1")
    for region in ("me-central2", "us-nowhere1"):
        assert (await failed(listing(client, region=region)))[0] is LocationForbiddenError
    assert await listing(client) == await listing(client, "other", "me-central2") == ([], "")


async def test_a_refused_delete_names_its_own_permission_and_deletes_nothing(client, vertex):
    vertex.add("a")
    vertex.hierarchy.deny("acme-ml", "aiplatform.persistentResources.delete")
    (cluster,), _ = await listing(client)
    kind, fix = await failed(client.delete(cluster, 5))
    assert kind is DeniedError and "persistentResources.delete" in fix and vertex.names() == ["a"]


async def test_a_project_that_is_being_deleted_does_not_read_as_a_cluster_that_is_gone(client, vertex):
    vertex.add("a")
    (cluster,), _ = await listing(client)
    vertex.hierarchy.request_deletion("acme-ml")
    kind, fix = await failed(client.get(cluster, 5))
    assert kind is DeniedError and "has not been deleted" in fix
