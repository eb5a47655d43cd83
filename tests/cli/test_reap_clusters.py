import pytest
import yaml
from grpc import StatusCode

from ray_reaper.sandbox.vertex import Lingers, Pool, Refuses
from tests.support.launches import ago


class OnAppend:
    def __init__(self, action):
        self.append = lambda _request: action()


def outcomes(result):
    return {entry["name"]: entry.get("outcome") for entry in result.json["clusters"]}


def test_preview_shows_both_lists_with_cost_and_deletes_nothing(cli, launches):
    launches.finished(pools=[Pool("n1-standard-8"), Pool("n1-standard-8", 2, "NVIDIA_TESLA_T4", 1)])
    launches.live(pools=[Pool("z9-unheard-of")])
    launches.vertex.add("notebook")

    result = cli("reap-clusters")

    doomed, kept = result.stdout.split("will DELETE (1):")[1].split("leaving alone (1):")
    assert "sf-ray-done  us-central1  RUNNING  3 × n1-standard-8, 2 × T4, about $2.29/h" in doomed
    assert "RunFinished: run done is COMPLETED" in doomed
    assert "price unknown" in kept and "run live is RUNNING" in kept
    assert "1 other Ray cluster" in kept and "Dry run" in kept
    assert (result.exit_code, launches.vertex.deletes) == (0, [])


def test_yes_deletes_verifies_and_audits(cli, launches):
    launches.finished()
    launches.live(pools=[Pool("z9-unheard-of")])

    result = cli("reap-clusters", "--yes", "-o", "json")

    assert result.exit_code == 0
    assert set(result.json) == {"summary", "clusters", "errors"}
    assert outcomes(result) == {"sf-ray-done": "Reaped", "sf-ray-live": None}
    assert "hourlyCost" not in result.json["clusters"][1]
    assert result.json["summary"]["reapedTotal"] == 1
    assert launches.vertex.names() == ["sf-ray-live"]
    assert [(line["event"], line["policy"]) for line in result.audit] == [
        ("delete.started", "ray-reaper reap-clusters"),
        ("delete.ended", "ray-reaper reap-clusters"),
    ]


@pytest.mark.parametrize(("dry_run", "flags", "left"), [(False, [], 1), (True, ["--yes"], 0)])
def test_only_yes_deletes_whatever_the_file_says(cli, launches, policy, dry_run, flags, left):
    launches.finished()
    assert cli("reap-clusters", "--policy", policy(dryRun=dry_run), *flags).exit_code == 0
    assert len(launches.vertex.names()) == left


@pytest.mark.parametrize("off", [{"suspend": True}, {"interval": 0}])
def test_suspended_policy_previews_but_refuses_yes(cli, launches, policy, off):
    launches.finished()
    assert cli("reap-clusters", "--policy", policy(**off)).exit_code == 0
    result = cli("reap-clusters", "--policy", policy(**off), "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, [])
    assert "suspended" in result.stderr


def test_unverified_deletes_are_still_billing_and_hold_up_no_other(cli, launches, policy):
    launches.finished("lingers", on_delete=Lingers())
    launches.finished("refuses", on_delete=Refuses())
    launches.finished("goes")

    result = cli("reap-clusters", "--policy", policy(deleteTimeout="1s"), "--yes")

    assert result.exit_code == 1
    assert "sf-ray-lingers  us-central1  StillBilling" in result.stdout
    assert "reaped 1 of 3; 2 still billing" in result.stdout


def test_denied_region_is_named_and_the_others_are_cleaned(cli, launches):
    launches.finished("here")
    launches.finished("there", region="us-east4")
    launches.vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-east4")

    result = cli("reap-clusters", "--region", "us-central1, US-East4", "--yes", "-o", "json")

    assert result.exit_code == 1
    assert [error["source"] for error in result.json["errors"]] == ["us-east4"]
    assert "aiplatform.persistentResources.list" in result.stderr
    assert launches.vertex.names() == ["sf-ray-there"]


def test_missing_registry_deletes_nothing(cli, launches):
    launches.headerless(labels={"registry": "absent"})
    result = cli("reap-clusters", "--dataset", "absent", "--yes", "-o", "json")
    assert (result.exit_code, launches.vertex.deletes) == (1, [])
    assert result.json["errors"][0]["source"] == "registry"
    assert result.json["clusters"][0]["reason"] == "RegistryUnavailable"


def test_empty_registry_deletes_nothing(cli, launches):
    launches.headerless()
    result = cli("reap-clusters", "--yes", "-o", "json")
    assert (result.json["clusters"][0]["reason"], launches.vertex.deletes) == ("RegistryEmpty", [])


def test_unreachable_registry_deletes_nothing(cli, launches, dashboard, monkeypatch):
    launches.finished()
    broken = dashboard()
    broken.override(status=503)
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", broken.url)
    monkeypatch.setattr("ray_reaper.cloud.calls.retry.PATIENCE", 1.0)
    result = cli("reap-clusters", "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (1, [])
    assert "error: registry: could not be read" in result.stderr


def test_with_no_clusters_the_registry_is_not_asked(cli, launches, dashboard, monkeypatch):
    stand_in = dashboard()
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", stand_in.url)
    result = cli("reap-clusters")
    assert (result.exit_code, stand_in.requests) == (0, [])
    assert "no Ray clusters found" in result.stdout


def test_registry_lost_before_the_second_look_is_an_error(cli, launches, policy, dashboard):
    ray = dashboard()
    launches.finished(dashboard=ray.url)
    # Ray is asked last for the plan, so this falls between the plan's query and the second.
    ray.requests = OnAppend(
        lambda: launches.registry.client.delete_table(launches.registry.runs_table, not_found_ok=True)
    )

    result = cli("reap-clusters", "--policy", policy(idleTTL="1h"), "--yes", "-o", "json")

    assert (result.exit_code, outcomes(result)) == (1, {"sf-ray-done": "Spared"})
    assert result.json["errors"][0]["source"] == "registry"


def test_failed_second_look_spares_and_is_an_error(cli, launches):
    launches.finished()
    launches.vertex.fail("get", StatusCode.PERMISSION_DENIED)
    result = cli("reap-clusters", "--yes", "-o", "json")
    assert (result.exit_code, outcomes(result)) == (1, {"sf-ray-done": "Spared"})
    assert result.json["errors"][0]["source"] == "us-central1"


def test_too_many_headerless_clusters_are_held_with_exit_3(cli, launches):
    launches.finished()
    launches.headerless("lost-1")
    launches.headerless("lost-2")

    result = cli("reap-clusters", "--max-no-header", 1, "--yes")

    assert result.exit_code == 3
    assert "--max-no-header" in result.stderr
    assert launches.vertex.names() == ["sf-ray-lost-1", "sf-ray-lost-2"]


def test_the_lowest_exit_code_wins(cli, launches):
    launches.live()
    launches.headerless()
    arguments = ["reap-clusters", "--max-no-header", 0, "--region", "us-central1,us-east4"]
    assert cli(*arguments).exit_code == 3
    launches.vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-east4")
    assert cli(*arguments).exit_code == 1


def test_flags_override_the_file_and_keep_its_other_limits(cli, launches, policy):
    launches.finished()
    launches.headerless(created=ago(minutes=2))
    path = policy(regions=["europe-west4"], minAge="1d", limits={"maxNoHeader": 0})
    flags = ["--region", "us-central1", "--min-age-seconds", 60, "--max-deletes", 0]

    result = cli("reap-clusters", "--policy", path, *flags, "--yes", "-o", "json")

    assert {entry["reason"] for entry in result.json["clusters"]} == {"OverBudget", "TooManyUnknown"}
    assert launches.vertex.deletes == []


def test_the_environment_never_overrides_the_file(cli, launches, policy, monkeypatch):
    launches.finished()
    for name in ("SF_PROJECT_ID", "SF_REGISTRY_DATASET_ID", "SF_REGION"):
        monkeypatch.setenv(name, "not valid at all")
    assert "will DELETE (1):" in cli("reap-clusters", "--policy", policy()).stdout


def test_a_hold_in_another_policy_of_the_file_protects(cli, launches, policy):
    launches.finished()
    other = policy("other", holds=[{"name": "sf-ray-d*"}], misspelt=True)
    both = f"{policy().read_text()}---\n{other.read_text()}"
    result = cli("reap-clusters", "--policy", "-", "--name", "test", "--yes", stdin=both)
    assert "a hold in the policy other" in result.stdout
    assert launches.vertex.deletes == []


def test_policy_with_no_registry_reaps_by_max_age(cli, vertex, policy):
    vertex.add("notebook", created=ago(days=2))
    path = policy(registry=None, selector={"matchAll": True}, maxAge="1d")
    result = cli("reap-clusters", "--policy", path, "--yes")
    assert "registry: none" in result.stdout
    assert (result.exit_code, vertex.names()) == (0, [])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--region", "us-central1-a"], "write its region, us-central1"),
        (["--region", ""], "--region"),
        (["--project", ""], "--project"),
        (["--dataset", "a`b"], "not a dataset name"),
        (["--min-age-seconds", "-1"], "such as 1800"),
        (["--min-age-seconds", "nan"], "such as 1800"),
        (["--min-age-seconds", "30m"], "--min-age-seconds"),
        (["--max-deletes", "-1"], "--max-deletes"),
        (["--name", "test"], "add --policy"),
        (["--policy", "absent.yaml"], "absent.yaml: it cannot be read"),
        (["--policy", "."], "it cannot be read"),
        (["--policy", ""], "it cannot be read"),
        (["--policy", "-"], "standard input: it holds no RayReapPolicy"),
    ],
)
def test_bad_input_names_its_cause_and_calls_nothing(cli, launches, flags, cause):
    result = cli("reap-clusters", *flags, "--yes", "-o", "json")
    assert (result.exit_code, launches.vertex.calls) == (2, [])
    assert cause in result.stderr
    assert list(result.json) == ["errors"] and cause in result.json["errors"][0]["message"]


def test_no_project_says_how_to_give_one(cli):
    result = cli("reap-clusters")
    assert result.exit_code == 2
    assert "--project" in result.stderr and "SF_PROJECT_ID" in result.stderr


@pytest.mark.parametrize("command", [["reap-clusters"], ["why", "x"], ["remove", "x"], ["fits"], ["doctor"]])
def test_one_emulator_and_one_real_service_is_refused(cli, vertex, policy, command):
    need = ["--need", "cpus=1"] if command == ["fits"] else []
    result = cli(*command, *need, "--policy", policy(quota={"us-central1": {"cpus": 8}}))
    assert (result.exit_code, vertex.calls) == (2, [])
    assert "set both or neither" in result.output


@pytest.mark.parametrize("edit", [{"hodls": []}, {"project": "not-allowed"}], ids=["misspelt", "refused"])
def test_holds_that_only_a_stalled_policys_status_has_still_bind(cli, launches, policy, edit):
    name, path = launches.finished(), policy()
    stalled = yaml.safe_load(policy("keeper", **edit).read_text())
    stalled["metadata"]["generation"] = 2
    stalled["status"] = {"observedGeneration": 2, "memory": {"holds": [{"project": "acme-ml", "name": name}]}}
    dump = yaml.safe_dump({"kind": "List", "items": [yaml.safe_load(path.read_text()), stalled]})
    result = cli("reap-clusters", "--policy", "-", "--name", "test", "--yes", "-o", "json", stdin=dump)
    assert (result.json["clusters"][0]["reason"], launches.vertex.deletes) == ("Protected", [])
