"""Lifetimes from the command line: the flags, `list`, `why` and `validate`."""

from datetime import UTC, datetime, timedelta

import pytest

import ray_reaper
from ray_reaper.cloud.ray.session_routes import MOST_DETAILED
from ray_reaper.sandbox.demo.dashboard import session, task

PROJECT = ("--project", "acme-ml")
DEAR = {"minHourlyCost": 20}
TTLS = ("--idle-ttl", "1h", "--connected-idle-ttl", "4h")
EVERY_CLUSTER = {"registry": None, "selector": {"matchAll": True}}


def ago(hours):
    return (datetime.now(UTC) - timedelta(hours=hours)).replace(microsecond=0)


def by_name(result, key):
    return {entry["name"]: entry.get(key) for entry in result.json["clusters"]}


@pytest.fixture
def notebooks(vertex, dashboard):
    """The dashboards of four clusters, by name."""
    tasks = {
        "left-open": [task(ago(6))],
        "at-lunch": [task(ago(1))],
        "working": [task(None)],
        "untimed": [task(ago(6))] * (MOST_DETAILED + 1),
    }
    rays = {name: dashboard(jobs=[session(ago(9))], tasks=some) for name, some in tasks.items()}
    for name, ray in rays.items():
        vertex.add(name, created=ago(10), dashboard=ray.url)
    return rays


def test_the_flags_alone_reap_an_open_notebook_and_no_other(cli, vertex, notebooks):
    result = cli("reap-clusters", *PROJECT, *TTLS, "--yes", "-o", "json")
    assert result.exit_code == 0
    assert by_name(result, "outcome") == dict.fromkeys(notebooks) | {"left-open": "Reaped"}
    entry = next(each for each in result.json["clusters"] if each["name"] == "at-lunch")
    assert (entry["activity"], entry["lifetime"]) == ("connected", "policy")
    due, used = (datetime.fromisoformat(entry[key]) for key in ("reapAt", "lastUsed"))
    assert due - used == timedelta(hours=4)
    summary = result.json["summary"]
    assert (summary["unused"], summary["unusedPerHour"], summary["nextReapAt"]) == (
        2,
        "0.51",
        entry["reapAt"],
    )


def test_a_first_plan_says_what_open_notebooks_cost_and_which_flag_judges_them(cli, notebooks):
    first = "reap-clusters", *PROJECT, "--idle-ttl", "4h"
    (hint,) = [line for line in cli(*first).stdout.splitlines() if "--connected-idle-ttl" in line]
    assert "2 clusters, about $0.51/h" in hint

    followed = cli(*first, *hint.split()[-2:]).stdout
    assert "under connectedIdleTTL 1d" in followed and "--connected-idle-ttl" not in followed


def test_a_projects_total_counts_its_open_notebooks_as_unused(cli, vertex, notebooks):
    vertex.hierarchy.add_project("acme-ml", "organizations/88123")
    table = cli("list", "--organization", "88123", "--idle").stdout
    assert ["acme-ml", "4", "1.02", "2", "0.51"] in [line.split() for line in table.splitlines()]


def test_a_cell_that_runs_after_the_plan_saves_the_cluster(cli, vertex, notebooks, after_plan):
    after_plan(lambda: notebooks["left-open"].tasks.append(task(ago(0))))
    result = cli("reap-clusters", *PROJECT, *TTLS, "--yes", "-o", "json")
    assert by_name(result, "outcome")["left-open"] == "Spared" and vertex.deletes == []


def test_list_tells_an_open_notebook_from_a_working_one(cli, notebooks):
    result = cli("list", *PROJECT, "--idle", "-o", "json")
    assert by_name(result, "activity") == {
        "left-open": "connected",
        "at-lunch": "connected",
        "working": "busy",
        "untimed": "busy",
    }
    assert {name for name, since in by_name(result, "idleSince").items() if since} == {
        "left-open",
        "at-lunch",
    }
    assert (result.json["summary"]["idle"], result.json["summary"]["unused"]) == (0, 2)
    assert "2 connected to a notebook" in cli("list", *PROJECT, "--idle").stdout


def test_when_the_defaults_select_nothing_it_suggests_a_command_that_works(cli, launches, dashboard):
    launches.vertex.add("notebook", created=ago(5), dashboard=dashboard().url)
    suggested = cli("reap-clusters").stdout.partition("by idle time: ray-reaper ")[2].split()
    assert by_name(cli(*suggested, "-o", "json"), "reason") == {"notebook": "Idle"}
    assert "scale-forecasting" not in cli(*suggested).output


def test_a_flag_overrides_the_top_level_of_a_policy_but_not_its_overrides(cli, vertex, dashboard, policy):
    for name in ("plain", "vision"):
        vertex.add(name, labels={"team": name}, created=ago(5), dashboard=dashboard().url)
    overrides = [{"name": "vision", "match": {"labels": {"team": "vision"}}, "idleTTL": "1d"}]
    path = policy(**EVERY_CLUSTER, idleTTL="8h", overrides=overrides)
    result = cli("reap-clusters", "--policy", path, "--idle-ttl", "2h", "-o", "json")
    assert by_name(result, "reason") == {"plain": "Idle", "vision": "WithinTTL"}
    assert by_name(result, "lifetime") == {"plain": "policy", "vision": "vision"}


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--idle-ttl", "4"], "or never"),
        (["--idle-ttl", ""], "or never"),
        (["--max-age", "0"], "more than zero"),
        (["--max-age", "1m"], "30d for a month"),
        (["--connected-idle-ttl", "4h"], "--idle-ttl 4h"),
        (["--idle-ttl", "4h", "--dataset", "runs"], "leave it out"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_called(cli, vertex, flags, advice):
    result = cli("reap-clusters", *PROJECT, *flags, "--yes")
    assert result.exit_code == 2 and advice in result.stderr and vertex.calls == []


def test_doctor_checks_the_flags_that_it_is_given(cli, vertex):
    result = cli("doctor", "--project", "acme-ml,acme-dev", "--connected-idle-ttl", "4h")
    assert result.exit_code == 2 and "needs --idle-ttl" in result.stdout
    assert "scale-forecasting" not in cli("doctor", *PROJECT, "--idle-ttl", "4h").stdout


def test_why_shows_where_each_duration_comes_from(cli, vertex, dashboard, policy):
    ray = dashboard(jobs=[session(ago(1))])
    vertex.add("nb", labels={"ray-reaper-max-age": "2d"}, created=ago(5), dashboard=ray.url)
    overrides = [{"name": "dev", "match": {"projects": ["acme-*"]}, "connectedIdleTTL": "6h"}]
    said = cli("why", "nb", "--policy", policy(**EVERY_CLUSTER, idleTTL="2h", overrides=overrides)).stdout
    assert (
        "idleTTL 2h (policy), connectedIdleTTL 6h (override dev), maxAge 2d (label ray-reaper-max-age)"
        in said
    )
    assert "if no notebook runs anything on Ray (ConnectedIdle" in said
    assert "if its notebooks disconnect now: reapable in 2h" in said


def test_a_bad_label_that_alone_keeps_a_cluster_fails_the_command(cli, vertex, dashboard):
    vertex.add("nb", labels={"ray-reaper-idle-ttl": "2"}, created=ago(5), dashboard=dashboard().url)
    result = cli("reap-clusters", *PROJECT, "--idle-ttl", "1h", "--yes", "-o", "json")
    assert (result.exit_code, by_name(result, "reason"), vertex.deletes) == (1, {"nb": "LabelInvalid"}, [])
    (error,) = result.json["errors"]
    assert error["source"] == "label" and "such as 90m" in error["message"]
    assert error["message"].startswith("nb cannot be judged")


def test_commands_obey_the_labels_and_the_library_does_not(cli, launches):
    labels = {"app": "scale-forecasting", "registry": launches.registry.dataset, "ray-reaper-max-age": "1h"}
    launches.vertex.add("sf-ray-live", labels=labels, created=ago(3))
    launches.registry.add_run("live", "RUNNING", ago(3), None)
    assert by_name(cli("reap-clusters", "-o", "json"), "reason") == {"sf-ray-live": "MaxAgeExceeded"}
    plan = ray_reaper.plan_reap_clusters()
    assert [each.reason_code for each in plan.candidates] == ["RunLive"]
    (classified,) = ray_reaper.classify_clusters(
        [plan.candidates[0].cluster], {"live": "RUNNING"}, registry_dataset_id=labels["registry"], now=ago(0)
    )
    assert classified.reason_code == "RunLive"


@pytest.mark.parametrize(
    ("first", "second", "hidden"),
    [
        ({"minHourlyCost": 5}, {"minHourlyCost": 20}, True),
        ({"minHourlyCost": 20}, {"minHourlyCost": 5}, False),
        ({"minHourlyCost": 0}, {"labels": {"a": "b"}}, False),
        ({"labels": {"a": "b"}}, {"labels": {"a": "b", "c": "d"}, "minHourlyCost": 1}, True),
        ({"labels": {"a": "b"}, "projects": ["x"]}, {"labels": {"a": "b"}}, False),
        ({"accelerators": ["NVIDIA_*"]}, {"accelerators": ["NVIDIA_H100*", "NVIDIA_L4"]}, True),
        ({"accelerators": ["NVIDIA_*"]}, {"accelerators": ["NVIDIA_L4", "TPU_*"]}, False),
        ({"projects": ["ml-?"]}, {"projects": ["ml-*"]}, False),
    ],
)
def test_validate_warns_of_an_override_that_an_earlier_one_hides(cli, policy, first, second, hidden):
    overrides = [
        {"name": name, "match": match, "idleTTL": "1h"} for name, match in (("a", first), ("b", second))
    ]
    result = cli("validate", policy(overrides=overrides))
    assert result.exit_code == 0 and ("b never applies, since a comes first" in result.stderr) is hidden


@pytest.mark.parametrize(
    ("fields", "overlaps"),
    [
        ({}, True),
        ({"project": None, "scope": {"organization": 7}, "regions": ["all"]}, True),
        ({"project": None, "scope": {"organization": 7, "exclude": ["acme-*"]}}, False),
        ({"idleTTL": "60m"}, False),
        ({"project": "acme-dev"}, False),
        ({"regions": ["us-east4"]}, False),
        ({"selector": {"matchLabels": {"team": "speech"}}}, False),
        ({"suspend": True}, False),
    ],
)
def test_validate_warns_of_policies_that_overlap_with_different_ttls(cli, policy, fields, overlaps):
    team = policy("team", registry=None, selector={"matchLabels": {"team": "vision"}}, idleTTL="1h")
    result = cli("validate", team, policy("other", **EVERY_CLUSTER | {"idleTTL": "8h"} | fields))
    assert result.exit_code == 0 and ("same clusters as team" in result.stderr) is overlaps


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"connectedIdleTTL": "2h"}, "spec"),
        ({"overrides": [{"name": "a", "match": DEAR, "connectedIdleTTL": "2h"}]}, "spec.overrides[0]"),
        ({"overrides": [{"name": "a", "match": DEAR, "connectedIdleTTL": "2h", "idleTTL": "1h"}]}, None),
        ({"connectedIdleTTL": "8h"}, None),
    ],
)
def test_validate_warns_of_a_connected_ttl_that_the_idle_ttl_outlasts(cli, policy, fields, path):
    (found,) = cli("validate", policy(idleTTL="8h", **fields), "-o", "json").json["policies"]
    assert [each.partition(": ")[0] for each in found["warnings"]] == [f"{path}.connectedIdleTTL"] * bool(
        path
    )
