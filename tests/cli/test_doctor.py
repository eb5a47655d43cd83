import pytest
from grpc import StatusCode


def finding(result, status):
    """Return the one check with this status, as its two lines."""
    lines = result.stdout.splitlines()
    (index,) = [index for index, line in enumerate(lines) if line.startswith(status)]
    assert lines[index + 1].startswith("      fix: ")
    return lines[index], lines[index + 1]


def test_a_sound_set_up_passes_and_nothing_is_deleted(cli, launches, dashboard):
    launches.finished(dashboard=dashboard().url)
    result = cli("doctor", "-o", "json")
    names = ["policy", "credentials", "us-central1", "permissions", "selector", "registry", "dashboards"]
    assert [(check["name"], check["status"]) for check in result.json["checks"]] == [(n, "ok") for n in names]
    assert (result.exit_code, launches.vertex.deletes) == (0, [])


def test_missing_credentials_fail_the_check(cli):
    # The tests' GOOGLE_APPLICATION_CREDENTIALS names a missing file, which ends the search at once.
    result = cli("doctor", "--project", "acme-ml")
    wrong, fix = finding(result, "fail")
    assert result.exit_code == 1 and "no Google credentials" in wrong and "gcloud auth" in fix


@pytest.mark.parametrize(
    ("method", "code", "message", "expected_fix"),
    [
        ("list", StatusCode.PERMISSION_DENIED, "The API is disabled", "gcloud services enable aiplatform"),
        ("list", StatusCode.PERMISSION_DENIED, "Denied", "aiplatform.persistentResources.list"),
        ("get", StatusCode.PERMISSION_DENIED, "Denied", "aiplatform.persistentResources.get"),
        ("list", StatusCode.UNIMPLEMENTED, "404", "spelling of the project and the region"),
    ],
)
def test_a_region_that_cannot_be_listed_is_reported(cli, launches, method, code, message, expected_fix):
    launches.live()
    launches.vertex.fail(method, code, message)
    result = cli("doctor")
    wrong, fix = finding(result, "fail")
    assert result.exit_code == 1 and "us-central1" in wrong and expected_fix in fix


def test_a_wrong_dataset_shows_even_with_no_clusters(cli, launches):
    wrong, fix = finding(cli("doctor", "--dataset", "absent"), "fail")
    assert "absent" in wrong and "dataset" in fix


def test_a_dataset_that_owns_no_cluster_is_reported(cli, launches):
    launches.live(labels={"registry": "theirs"})
    assert "belongs to theirs" in finding(cli("doctor"), "warn")[0]


def test_an_empty_registry_is_reported(cli, launches):
    assert "has no rows" in finding(cli("doctor"), "warn")[0]


def test_a_missing_column_is_reported(cli, launches, policy):
    path = policy(registry={"dataset": launches.registry.dataset, "columns": {"status": "state"}})
    wrong, fix = finding(cli("doctor", "--policy", path), "fail")
    assert "no column state" in wrong and "registry.columns" in fix


@pytest.mark.parametrize(("fields", "status", "code"), [({"idleTTL": "1h"}, "fail", 1), ({}, "warn", 0)])
def test_a_silent_dashboard_fails_only_a_policy_with_an_idle_ttl(
    cli, launches, policy, dashboard, fields, status, code
):
    ray = dashboard()
    ray.override(status=524)
    launches.live(dashboard=ray.url)
    result = cli("doctor", "--policy", policy(**fields))
    assert result.exit_code == code and "524" in finding(result, status)[0]


def test_a_selector_that_matches_nothing_shows_the_labels_that_there_are(cli, launches):
    launches.live(labels={"app": "vision"})
    wrong, fix = finding(cli("doctor"), "warn")
    assert "app=vision (1)" in wrong and "matchLabels" in fix


def test_an_invalid_policy_is_reported(cli, policy):
    result = cli("doctor", "--policy", policy(hold=[]))
    assert result.exit_code == 2 and "did you mean holds?" in finding(result, "fail")[0]
