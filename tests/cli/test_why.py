import re

from tests.support.launches import ago


def test_it_shows_the_facts_the_rules_the_verdict_and_ends_with_the_outlook(cli, launches):
    launches.live()
    result = cli("why", launches.headerless(created=ago(minutes=17, seconds=1)))

    lines = result.stdout.splitlines()
    assert result.exit_code == 0 and len(lines) <= 30
    assert "1 × n1-standard-4" in result.stdout and "run lost has no header" in result.stdout
    assert re.search(r"no +RunLive", result.stdout) and re.search(r"YES +TooYoung", result.stdout)
    assert re.search(r"reapable in 12m.*no header", lines[-1])


def test_json_is_the_plans_entry_with_the_trace(cli, launches):
    name = launches.finished()
    (entry,) = cli("why", name, "-o", "json").json["clusters"]
    assert (entry["name"], entry["verdict"], entry["reason"]) == (name, "Reap", "RunFinished")
    assert [rule["fits"] for rule in entry["rules"]] == [False] * 6 + [True]
    assert launches.vertex.deletes == []


def test_a_policy_with_no_registry_shows_no_registry_rule(cli, vertex, policy):
    vertex.add("notebook")
    result = cli(
        "why", "notebook", "--policy", policy(registry=None, selector={"matchAll": True}, maxAge="1d")
    )
    assert "egistry" not in result.stdout and "MaxAgeExceeded" in result.stdout


def test_it_says_what_happens_when_a_hold_ends(cli, launches, policy):
    result = cli("why", launches.finished(), "--policy", policy(holds=[{"name": "*", "until": "2099-01-01"}]))
    assert "(RunFinished, 2099-01-02T00:00:0" in result.stdout


def test_a_full_name_needs_no_project_or_region(cli, launches, monkeypatch):
    monkeypatch.delenv("SF_PROJECT_ID")
    full_name = launches.vertex.add("notebook", region="us-east4")
    result = cli("why", f"//aiplatform.googleapis.com/{full_name}")
    assert result.exit_code == 0
    assert "not selected: it lacks the label app=scale-forecasting" in result.stdout


def test_a_full_name_outside_the_policys_regions_is_wrong_usage(cli, launches, policy):
    result = cli("why", launches.vertex.add("notebook", region="us-east4"), "--policy", policy())
    assert result.exit_code == 2 and "--region us-east4" in result.stderr


def test_one_name_in_two_regions_explains_both(cli, launches):
    name = launches.live()
    launches.headerless("live", region="us-east4")
    result = cli("why", name, "--region", "us-central1,us-east4", "-o", "json")
    assert [entry["region"] for entry in result.json["clusters"]] == ["us-central1", "us-east4"]


def test_a_cluster_that_is_gone_points_to_near_names_and_the_audit_line(cli, launches):
    launches.live("demand")
    for typed in ("sf-ray-demnad", "demand"):
        result = cli("why", typed, "-o", "json")
        assert (result.exit_code, result.json["clusters"]) == (1, [])
        assert "did you mean sf-ray-demand?" in result.stderr and "audit line" in result.stderr


def test_with_no_region_it_searches_them_all(cli, launches):
    name = launches.headerless(region="europe-west4")
    result = cli("why", name, "-o", "json")
    assert (result.exit_code, [entry["region"] for entry in result.json["clusters"]]) == (0, ["europe-west4"])

    mistyped = cli("why", name[:-1])
    assert f"did you mean {name}?" in mistyped.stderr and "--all-regions" not in mistyped.stderr
    assert cli("why", name, "--region", "us-central1").exit_code == 1


def test_with_no_policy_it_shows_what_the_stores_policies_decided(
    cli, launches, policy, dashboard, directory_store
):
    launches.vertex.add("notebook", region="us-east4", created=ago(hours=5), dashboard=dashboard().url)
    store = "--store", directory_store.url
    every = {"registry": None, "selector": {"matchAll": True}, "regions": ["us-east4"]}
    for name, fields in {
        "strict": {"idleTTL": "1h", "dryRun": False},
        "lenient": {"idleTTL": "1d"},
        "elsewhere": {"idleTTL": "1h", "regions": ["us-west1"]},
    }.items():
        assert cli("sweep", "--policy", policy(name, **every | fields), *store).exit_code == 0

    (entry,) = cli("why", "notebook", *store, "-o", "json").json["clusters"]
    text = cli("why", "notebook", *store).stdout

    assert [(p["policy"], p["mode"], p["verdict"], p.get("reason")) for p in entry["policies"]] == [
        ("default/lenient", "DryRun", "Keep", None),
        ("default/strict", "Enforce", "Reap", "Idle"),
    ]
    assert "its delete has been planned since" in text and "ray-reaper keep notebook" in text
    assert "scale-forecasting" not in text
    assert "pass its --store" in cli("why", "notebook").stdout
