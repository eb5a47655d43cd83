"""Commands warn of failed reads, holds that match nothing, defaults in use, and fields that they ignore."""

import pytest

from tests.support.dashboard import actor
from tests.support.launches import ago

JUDGES = [["reap-clusters"], ["why", "one"], ["remove", "one", "--yes"], ["fits", "--need", "cpus=1"]]


@pytest.fixture
def by_idleness(policy):
    rules = {"selector": {"matchAll": True}, "idleTTL": "1h", "quota": {"us-central1": {"cpus": 999}}}
    return lambda **fields: ("--policy", policy(registry=None, **rules | fields))


@pytest.mark.parametrize("command", JUDGES, ids=lambda command: command[0])
def test_dashboards_that_refuse_are_one_error_and_exit_1(cli, vertex, dashboard, by_idleness, command):
    ray = dashboard()
    ray.override(status=403)
    for name in ("one", "two"):
        vertex.add(name, created=ago(days=1), dashboard=ray.url)

    result = cli(*command, *by_idleness(), "-o", "json")

    (error,) = result.json["errors"]
    assert (error["source"], error["project"], vertex.deletes) == ("ray", "acme-ml", [])
    assert result.exit_code == (0 if "fits" in command else 1)  # what is free does not depend on Ray
    assert "403" in error["message"] and result.stderr.count("error: ray:") == 1
    if "summary" in result.json:
        assert result.json["summary"]["unjudged"] == (1 if "one" in command else 2)


def test_a_silent_ray_on_another_cluster_is_no_error_for_the_named_one(cli, vertex, dashboard, by_idleness):
    vertex.add("one", created=ago(days=1), dashboard=dashboard().url)
    vertex.add("silent", created=ago(days=1))
    assert cli("why", "one", *by_idleness()).exit_code == 0
    assert cli("remove", "silent", *by_idleness(), "--force", "--yes").exit_code == 0


def test_force_counts_the_work_that_it_has_no_room_to_name(cli, vertex, dashboard, by_idleness):
    vertex.add("one", dashboard=dashboard(actors=[actor(f"Worker{n}") for n in range(25)]).url)
    ends = cli("remove", "one", *by_idleness(), "--force", "-o", "json").json["clusters"][0]["ends"]
    assert (len(ends), ends[-1]) == (21, "and 5 more on Ray")


@pytest.mark.parametrize("command", [*JUDGES, ["list"], ["doctor"]], ids=lambda command: command[0])
def test_a_hold_that_covers_nothing_is_named(cli, vertex, dashboard, by_idleness, command):
    vertex.add("one", dashboard=dashboard().url)
    result = cli(*command, *by_idleness(holds=[{"name": "on?"}, {"name": "onne"}]))
    said = result.stdout if command == ["doctor"] else result.stderr
    (line,) = [line for line in said.splitlines() if line.startswith("warn")]
    assert "onne" in line and "on?" not in line


@pytest.mark.parametrize(
    "command", [["reap-clusters"], ["why", "one"], ["remove", "one"], ["doctor"]], ids=str
)
def test_with_no_policy_it_names_the_defaults_and_suggests_the_policy_flag(cli, launches, command):
    launches.vertex.add("one")
    said = cli(*command).output
    assert "scale-forecasting's defaults are in use" in said and "--policy" in said.partition("in use")[2]
    assert not any(claim in said for claim in ("never touch", "no Ray clusters found", "the policy does not"))


def test_with_json_output_the_defaults_are_named_on_standard_error(cli, launches):
    launches.vertex.add("one")
    result = cli("reap-clusters", "-o", "json")
    assert result.json["summary"]["unmanaged"] == 1 and "defaults are in use" in result.stderr


@pytest.mark.parametrize("command", [["list"], ["why", "one"], ["doctor"]], ids=str)
def test_a_bad_ca_file_is_one_error(cli, vertex, by_idleness, monkeypatch, tmp_path, command):
    monkeypatch.setenv("RAY_REAPER_CA_FILE", str(tmp_path / "absent.pem"))
    result = cli(*command, *by_idleness(), "--all-regions")
    assert (result.exit_code, result.output.count("RAY_REAPER_CA_FILE"), vertex.calls) == (2, 1, [])


@pytest.mark.parametrize(
    ("fields", "flags", "named"),
    [
        ({}, ["--yes"], "dryRun, confirmations (3);"),
        (
            {"dryRun": False, "confirmations": 1, "warnBefore": "1h", "notify": {"secretRef": {"name": "a"}}},
            ["--yes"],
            "policy's warnBefore (1h), notify;",
        ),
        ({"dryRun": False, "confirmations": 1}, ["--yes"], ""),
        ({}, [], ""),
    ],
)
def test_yes_names_the_fields_that_it_ignores(cli, vertex, by_idleness, fields, flags, named):
    said = cli("reap-clusters", *by_idleness(**fields), *flags).stderr
    assert named in said and ("ray-reaper sweep" in said) == bool(named)
