import pytest


def test_a_valid_policy_says_whether_it_deletes(cli, policy):
    result = cli("validate", policy("safe"), policy("armed", dryRun=False))
    assert result.exit_code == 0
    assert "safe is valid: a dry run" in result.stdout and "armed is valid: DELETES" in result.stdout


def test_every_file_and_every_problem_is_reported(cli, policy):
    bad = policy("bad", minAge=30, maxTTL="0s")
    result = cli("validate", bad, "absent.yaml", policy("good"), "-o", "json")
    assert result.exit_code == 2
    found = [(entry["name"], entry["valid"], len(entry["problems"])) for entry in result.json["policies"]]
    assert found == [("bad", False, 2), (None, False, 1), ("good", True, 0)]
    assert f"{bad}: bad: spec.minAge" in result.stderr


@pytest.mark.parametrize(
    ("name", "copies", "cause"), [("Not_Valid", 1, "not a Kubernetes name"), ("a", 2, "twice")]
)
def test_names_that_kubernetes_would_refuse_or_overwrite_are_errors(cli, policy, name, copies, cause):
    result = cli("validate", "-", stdin="---\n".join([policy(name).read_text()] * copies))
    assert result.exit_code == 2 and cause in result.stderr


def test_an_unknown_region_is_valid_with_a_warning_wherever_it_stands(cli, policy):
    holds = [{"name": "a", "region": "us-east4"}, {"name": "b", "region": "us-centrall1"}]
    typos = policy("typos", regions=["us-east4", "mars-base1"], holds=holds, quota={"us-eats4": {"cpus": 1}})
    result = cli("validate", typos, policy("right"), "-o", "json")
    warnings, none = (entry["warnings"] for entry in result.json["policies"])
    assert (result.exit_code, none) == (0, [])
    assert [text.split(":")[0] for text in warnings] == ["spec.regions", "spec.holds[1].region", "spec.quota"]
    assert "did you mean us-central1?" in warnings[1]
    assert all(f"warning: {typos}: typos: {text}" in result.stderr for text in warnings)


def test_a_field_that_a_template_left_blank_is_refused(cli, policy):
    result = cli("validate", "-", stdin=policy().read_text() + "  windows:\n")
    assert result.exit_code == 2 and "spec.windows: is blank" in result.stderr


def test_a_scope_is_named_and_labels_that_narrow_nothing_are_warned_of(cli, policy):
    wide = {"project": None, "registry": None, "selector": {"matchAll": True}, "leases": True}
    found = policy("found", **wide, regions=["all"], scope={"folders": [7], "matchLabels": {"env": "dev"}})
    named = policy("named", **wide, scope={"projects": ["ml-prod"], "matchLabels": {"env": "dev"}})
    result = cli("validate", found, named)
    assert "found is valid: a dry run in folder 7 (every region)" in result.stdout
    assert "named: spec.scope.matchLabels: has no effect" in result.stderr and "found:" not in result.stderr
