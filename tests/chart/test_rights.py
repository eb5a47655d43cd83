"""What a security review would ask of the chart."""

import pytest

POLICIES = {
    "get rayreappolicies",
    "list rayreappolicies",
    "watch rayreappolicies",
    "update rayreappolicies/status",
    "get rayreapstates",
    "create rayreapstates",
    "update rayreapstates",
    "create events",
}
LEASE_AND_PAUSE = {
    "get configmaps ray-reaper-pause",
    "create leases",
    "get leases ray-reaper",
    "update leases ray-reaper",
}


@pytest.fixture(scope="module")
def objects(render):
    return render(
        tenants={"team-a": ["project-a"], "team-b": ["project-b"]},
        notifySecrets={"team-a": ["slack"], "team-b": []},
        google={"credentialsSecret": {"name": "google-key"}},
    )


def rights(role):
    return {
        f"{verb} {resource} {name}".strip()
        for rule in role["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames") or [""]
    }


def test_only_the_first_namespace_has_the_lease_and_the_pause(objects):
    assert rights(objects["Role/ops/ray-reaper"]) == POLICIES | LEASE_AND_PAUSE


def test_secret_can_be_read_only_by_name_in_its_own_namespace(objects):
    assert rights(objects["Role/team-a/ray-reaper"]) == POLICIES | {"get secrets slack"}


def test_empty_list_of_secrets_grants_none_and_not_all(objects):
    assert rights(objects["Role/team-b/ray-reaper"]) == POLICIES


def test_nothing_but_the_crds_is_cluster_wide(objects):
    kinds = [each["kind"] for each in objects.values() if "namespace" not in each["metadata"]]

    assert kinds == ["CustomResourceDefinition"] * 2


def test_nobody_is_given_the_right_to_edit_a_policy(objects):
    bound = {each["roleRef"]["name"] for each in objects.values() if "roleRef" in each}

    assert bound == {"ray-reaper"}


def test_editors_cannot_forge_confirmations_in_the_status_or_the_state(objects):
    editor = objects["Role/team-a/ray-reaper-policy-editor"]

    assert [rule["resources"] for rule in editor["rules"]] == [["rayreappolicies"]]
