"""The commands over folders and organizations, through the real Resource Manager client."""

import csv
import io
from datetime import datetime

import pytest
from grpc import StatusCode

from ray_reaper.api.values.regions import VERTEX_REGIONS
from ray_reaper.sandbox.vertex import Pool, project_number
from tests.support.dashboard import job
from tests.support.launches import ago

ORGANIZATION = ("--organization", 88)
DELETE = "aiplatform.persistentResources.delete"


@pytest.fixture
def company(vertex):
    """Each project has an old cluster called `same`. dev and lab are beneath folder 1, and prod is not."""
    hierarchy = vertex.hierarchy
    folder = hierarchy.add_folder(1, "organizations/88")
    parents = {"ml-dev": folder, "ml-lab": hierarchy.add_folder(2, folder), "ml-prod": "organizations/88"}
    for project, parent in parents.items():
        hierarchy.add_project(project, parent)
        vertex.add("same", project=project, created=ago(days=2))
    return vertex


@pytest.fixture
def by_age(policy):
    def write(**fields):
        rules = {"project": None, "registry": None, "selector": {"matchAll": True}, "maxAge": "1d"}
        return "--policy", policy(**rules | {"scope": {"folders": [1]}} | fields)

    return write


def projects_of(result):
    return " ".join(sorted(entry["project"] for entry in result.json["clusters"]))


def deleted(vertex):
    return " ".join(p for p in ("ml-dev", "ml-lab", "ml-prod") if not vertex.names(project=p))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--project", "ml-dev", "--project", "ml-prod"], "ml-dev ml-prod"),
        (["--project", "ml-dev,ml-lab,ml-dev"], "ml-dev ml-lab"),
        (["--folder", "folders/1"], "ml-dev ml-lab"),
        (["--folder", 2, "--project", project_number("ml-prod")], "ml-lab ml-prod"),
        (ORGANIZATION, "ml-dev ml-lab ml-prod"),
    ],
)
def test_list_looks_wherever_the_flags_say(cli, company, flags, expected):
    result = cli("list", *flags, "-o", "json")
    assert (result.exit_code, projects_of(result), result.stderr) == (0, expected, "")


def test_list_totals_by_project_and_says_who_is_idle_since_when(cli, company, dashboard):
    ended, started = ago(hours=5).replace(microsecond=0), ago(days=1)
    idle = dashboard(jobs=[job("SUCCEEDED", ended=ended)])
    company.add("same", project="ml-dev", created=started, dashboard=dashboard(jobs=[job()]).url)
    company.add("same", project="ml-lab", created=started, dashboard=idle.url, pools=[Pool("n1-standard-8")])
    company.add("broken", project="ml-lab", state="ERROR")

    result = cli("list", *ORGANIZATION, "--idle", "-o", "json")

    found = {(each["project"], each["name"]): each for each in result.json["clusters"]}
    assert [each["activity"] for _, each in sorted(found.items())] == ["busy", "unknown", "idle", "unknown"]
    assert [datetime.fromisoformat(e["idleSince"]) for e in found.values() if "idleSince" in e] == [ended]
    cost, dearest = found["ml-lab", "same"]["hourlyCost"], result.json["summary"]["byProject"][0]
    assert dearest == {
        "project": "ml-lab",
        "clusters": 2,
        "hourlyCost": cost,
        "idle": 1,
        "idleHourlyCost": cost,
        "unused": 1,
        "unusedPerHour": cost,
    }
    # The one in ERROR has no Ray to ask, but the silent one leaves the answer incomplete.
    assert (result.exit_code, [(e["source"], e["project"]) for e in result.json["errors"]]) == (
        1,
        [("ray", "ml-prod")],
    )
    rows = [line.split() for line in cli("list", *ORGANIZATION, "--idle").stdout.splitlines()]
    assert ["same", "ml-lab", "us-central1", "RUNNING", "1d", "idle", "5h", cost] in [row[:8] for row in rows]
    assert ["ml-lab", "2", cost, "1", cost] in rows


def test_csv_keeps_its_columns_and_adds_the_new_ones_last(cli, company):
    heading, row = csv.reader(io.StringIO(cli("list", "--folder", 2, "--idle", "-o", "csv").stdout))
    released = ["name", "region", "state", "createTime", "age", "machines", "hourlyCost", "labels"]
    assert heading == [*released, "project", "activity", "idleSince", "costBasis"]
    assert row[8:] == ["ml-lab", "unknown", "", ""]


def test_the_command_that_list_prints_judges_all_that_it_listed(cli, company, dashboard):
    company.add("far", project="ml-lab", region="asia-east1", created=ago(days=1), dashboard=dashboard().url)
    listed = cli("list", "--folder", 2, "--project", "ml-prod", "--all-regions").stdout
    result = cli(*listed.splitlines()[-1].split()[1:], "-o", "json")
    assert projects_of(result) == "ml-lab ml-lab ml-prod"
    assert [each["name"] for each in result.json["clusters"] if each["reason"] == "Idle"] == ["far"]


def test_an_api_that_is_off_and_a_forbidden_region_are_skipped_and_counted(cli, company):
    company.hierarchy.disable_api("ml-lab")
    company.hierarchy.forbid_region("me-central2")
    result = cli("list", "--folder", 1, "--all-regions", "-o", "json")
    summary, regions = result.json["summary"], len(VERTEX_REGIONS)
    assert (result.exit_code, projects_of(result)) == (0, "ml-dev")
    assert (summary["projects"], summary["locations"], summary["skipped"]) == (2, 2 * regions, regions + 1)


def test_many_locations_that_fail_alike_are_one_line_but_all_in_json(cli, company):
    company.hierarchy.deny("folders/1", "aiplatform.persistentResources.list")
    result = cli("list", *ORGANIZATION, "--all-regions", "-o", "json")
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, projects_of(result)) == (1, "ml-prod")
    assert "ml-dev, ml-lab" in line and "aiplatform.persistentResources.list" in line
    unread = {(error["project"], error["source"]) for error in result.json["errors"]}
    assert unread == {(project, region) for project in ("ml-dev", "ml-lab") for region in VERTEX_REGIONS}


def test_causes_that_all_differ_are_cut_short_on_the_terminal(cli, vertex):
    for region in VERTEX_REGIONS:
        vertex.fail("list", StatusCode.INVALID_ARGUMENT, region[::-1], region=region)
    lines = cli("list", "--project", "ml-dev", "--all-regions").stderr.splitlines()
    assert len(lines) == 11 and f"{len(VERTEX_REGIONS) - 10} more" in lines[-1]


@pytest.mark.parametrize("blinded_by", ["a denied search", "404 everywhere"])
def test_a_failed_search_is_never_reported_as_no_clusters(cli, company, blinded_by):
    if blinded_by == "a denied search":
        company.hierarchy.deny("folders/2")
    else:
        company.fail("list", StatusCode.UNIMPLEMENTED)
    result = cli("list", "--folder", 2, "--all-regions")
    assert (result.exit_code, result.stdout, result.stderr[:16]) == (1, "", "error: projects:")


@pytest.mark.parametrize(
    ("fields", "flags", "expected"),
    [
        ({}, [], "ml-dev ml-lab"),
        ({}, ["--project", "ml-prod"], "ml-prod"),
        ({"scope": {"projects": ["ml-prod"]}}, ["--folder", 2], "ml-lab"),
        ({"scope": {"folders": [2], "exclude": ["*-prod"]}}, ORGANIZATION, "ml-dev ml-lab"),
        ({"scope": {"folders": [2], "exclude": ["*-prod"]}}, ["--project", "ml-prod"], ""),
        ({"scope": {"folders": [2], "matchLabels": {"env": "dev"}}}, ORGANIZATION, ""),
        ({"scope": None, "project": "ml-prod"}, ["--project", "ml-dev,ml-lab"], "ml-dev ml-lab"),
        ({"scope": None, "project": "ml-prod", "holds": [{"name": "same"}]}, ["--folder", 1], ""),
        ({"regions": ["us-east4"]}, ["--all-regions", "--folder", 2], "ml-lab"),
    ],
)
def test_flags_replace_the_files_projects_but_keep_its_labels_and_exclusions(
    cli, company, by_age, fields, flags, expected
):
    result = cli("reap-clusters", *by_age(**fields), *flags, "--yes")
    no_project = not expected and "holds" not in fields
    assert (result.exit_code, deleted(company)) == (1 if no_project else 0, expected)
    assert all(f"same  {project}/us-central1  Reaped" in result.stdout for project in expected.split())
    assert ("the scope has no project" in result.stderr) == no_project


def test_a_repeated_project_is_refused(cli, company, by_age):
    result = cli("reap-clusters", *by_age(), "--project", "ml-dev", "--project", "ml-prod", "--yes")
    assert (result.exit_code, deleted(company)) == (2, "") and "--project ml-dev,ml-prod" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["reap-clusters", "--folder", 1], "pass --policy FILE"),
        (["why", "same", "--project", "ml-dev,ml-lab"], "pass --policy FILE"),
        (["remove", "same", "--policy", "-", *ORGANIZATION], "once for each project"),
        (["reap-clusters", "--folder", 1, "--dataset", "runs"], "--dataset names one project's registry"),
        (["list", "--folder", "research"], "--folder"),
        (["list", "--folder", ""], "--folder"),
        (["list", "--project", "ml-dev,,ml-lab"], "--project"),
        (["list", "--organization", "1,2"], "one organization"),
        (["doctor", "--all-regions", "--region", "us-east4"], "exclude each other"),
    ],
)
def test_flags_that_cannot_work_say_what_would(cli, company, policy, arguments, fix):
    result = cli(*arguments, stdin=policy().read_text())
    assert (result.exit_code, company.calls) == (2, []) and fix in result.stderr


def test_list_ignores_a_files_registry_and_uses_its_prices(cli, company, policy):
    result = cli("list", "--policy", policy(prices={"n1-standard-4": 50}), "--folder", 2, "-o", "json")
    assert float(result.json["summary"]["hourlyCost"]) >= 50


def test_why_explains_each_namesake_and_a_full_name_picks_one(cli, company, by_age):
    assert projects_of(cli("why", "same", *by_age(), "-o", "json")) == "ml-dev ml-lab"
    for project in ("ml-lab", project_number("ml-lab")):
        full_name = f"projects/{project}/locations/us-central1/persistentResources/same"
        assert projects_of(cli("why", full_name, *by_age(), "-o", "json")) == "ml-lab"


def test_remove_deletes_no_namesake_until_one_is_picked(cli, company, by_age):
    result = cli("remove", "same", *by_age(), "--force", "--yes")
    assert (result.exit_code, company.deletes) == (3, [])
    assert "ml-dev/us-central1 and ml-lab/us-central1: pick one with --project" in result.stderr
    assert cli("remove", "same", *by_age(), "--project", "ml-lab", "--yes").exit_code == 0
    assert deleted(company) == "ml-lab"


@pytest.mark.parametrize("hidden", ["ml-lab", "folders/2"])
def test_remove_refuses_if_an_unread_place_may_have_a_cluster_of_the_same_name(cli, company, by_age, hidden):
    company.hierarchy.deny(hidden)
    result = cli("remove", "same", *by_age(), "--yes")
    assert (result.exit_code, company.deletes) == (1, [])
    assert "pick this one with --project ml-dev --region us-central1" in result.stderr


def test_keep_finds_the_project_too(cli, company, directory_store):
    keep = (
        "keep",
        "same",
        "--for",
        "1d",
        "--region",
        "us-central1",
        "--store",
        directory_store.url,
        "-o",
        "json",
    )
    ambiguous = cli(*keep, "--folder", 1)
    assert ambiguous.exit_code == 2 and "pass --project, in place of --folder" in ambiguous.stderr
    assert cli(*keep, "--folder", 2).json["project"] == "ml-lab"


def checks(result, name):
    return [(check["status"], check["message"]) for check in result.json["checks"] if check["name"] == name]


@pytest.mark.parametrize(("dry_run", "status"), [(True, "warn"), (False, "fail")])
def test_doctor_says_where_the_identity_may_delete(cli, company, by_age, dry_run, status):
    company.hierarchy.deny("ml-lab", DELETE)
    result = cli("doctor", *by_age(dryRun=dry_run), "-o", "json")
    allowed, lacking = checks(result, "permissions")
    (scope,) = checks(result, "scope")
    assert scope[0] == "ok" and "ml-dev, ml-lab" in scope[1]
    assert allowed[0] == "ok" and "folders/1, ml-dev" in allowed[1] and "ml-lab" not in allowed[1]
    assert lacking[0] == status and lacking[1].startswith("may not delete in ml-lab")
    assert (result.exit_code, company.deletes) == (int(not dry_run), [])


def test_doctor_checks_a_scope_with_no_policy_and_names_what_denies_it(cli, company):
    company.hierarchy.deny("ml-dev")
    company.hierarchy.deny("folders/2", "resourcemanager.projects.list")
    result = cli("doctor", *ORGANIZATION, "-o", "json")
    ((status, message),) = checks(result, "scope")
    assert (result.exit_code, status) == (1, "fail") and "folders/2" in message
    assert [(status, "ml-dev" in message) for status, message in checks(result, "locations")] == [
        ("ok", False),
        ("fail", True),
    ]
    (lacking,) = (message for status, message in checks(result, "permissions") if status == "fail")
    assert {"list", "get", "delete", "ml-dev"} <= set(lacking.split())


def test_doctor_passes_one_project_without_resource_manager(cli, company, by_age):
    company.hierarchy.disable_api_in_quota_project("cloudresourcemanager.googleapis.com")
    result = cli("doctor", *by_age(scope=None, project="ml-dev"), "-o", "json")
    assert (result.exit_code, [status for status, _ in checks(result, "permissions")]) == (0, ["warn"])


@pytest.mark.parametrize("command", ["reap-clusters", "doctor"])
def test_an_exclusion_that_matches_no_project_is_named(cli, company, by_age, command):
    exclude = ["ml-lba", "*-dev", project_number("ml-prod"), "ml-named"]
    scope = {"organization": 88, "projects": ["ml-named"], "exclude": exclude}
    result = cli(command, *by_age(scope=scope))
    (line,) = [line for line in (result.stdout + result.stderr).splitlines() if "scope.exclude" in line]
    assert (result.exit_code, [each for each in exclude if each in line]) == (0, ["ml-lba"])


def test_unmatched_exclusions_get_no_warning_when_flags_narrow_the_scope(cli, company, by_age):
    narrowed = by_age(scope={"organization": 88, "exclude": ["*-prod"]})
    result = cli("reap-clusters", *narrowed, "--project", "ml-dev")
    assert (result.exit_code, result.stderr) == (0, "") and "same" in result.stdout


@pytest.mark.parametrize("command", [["reap-clusters"], ["list"], ["why", "same"], ["doctor"]])
def test_a_scope_with_no_project_is_an_error(cli, company, by_age, command):
    result = cli(*command, *by_age(scope={"folders": [1], "matchLabels": {"env": "dve"}}), "-o", "json")
    assert result.exit_code == 1 and "the scope has no project" in result.stdout


def test_a_scope_with_no_project_is_not_blamed_on_its_regions(cli, company, by_age):
    result = cli("why", "same", *by_age(scope={"folders": [1], "matchLabels": {"env": "dve"}}))
    assert "the scope has no project" in result.stderr and "--all-regions" not in result.stderr


@pytest.mark.parametrize("command", ["reap-clusters", "doctor"])
def test_a_hold_whose_project_is_mistyped_is_named_with_it(cli, company, by_age, command):
    result = cli(command, *by_age(holds=[{"name": "same", "project": "ml-dve"}]))
    assert "ml-dve/same" in result.stdout + result.stderr


def test_apps_scripts_folder_is_passed_over_unless_it_is_named(cli, company):
    hierarchy = company.hierarchy
    scripts = hierarchy.add_folder(31, hierarchy.add_folder(30, "organizations/88", "system-gsuite"))
    hierarchy.add_project("sys-1", scripts)
    company.add("same", project="sys-1", created=ago(days=2))

    assert projects_of(cli("list", *ORGANIZATION, "-o", "json")) == "ml-dev ml-lab ml-prod"
    assert not {"folders/30", scripts} & {call.name for call in company.resource_manager.calls}
    assert projects_of(cli("list", "--folder", 30, "-o", "json")) == "sys-1"


@pytest.mark.parametrize("excluded", ["2", "folders/2"])
def test_an_excluded_folder_is_left_alone_even_if_it_refuses_us(cli, company, by_age, excluded):
    company.hierarchy.deny("folders/2", "resourcemanager.projects.list")
    result = cli("reap-clusters", *by_age(scope={"organization": 88, "exclude": [excluded]}), "--yes")
    assert (result.exit_code, deleted(company)) == (0, "ml-dev ml-prod") and "exclude" not in result.stderr


@pytest.mark.parametrize("switch_off", ["disable_api", "disable_billing"])
def test_a_found_project_that_is_switched_off_is_asked_once(cli, company, switch_off):
    getattr(company.hierarchy, switch_off)("ml-lab")
    result = cli("list", "--folder", 1, "--all-regions", "-o", "json")
    assert (result.exit_code, result.json["summary"]["skipped"]) == (0, len(VERTEX_REGIONS))
    assert [call.project for call in company.calls].count("ml-lab") == 1


@pytest.mark.parametrize("region", ["europe-west10", "europe-west15", "us-central2"])
def test_all_regions_includes_regions_that_googles_sdk_does_not_list(cli, vertex, region):
    vertex.add("far", project="ml-dev", region=region, created=ago(days=2))
    assert projects_of(cli("list", "--project", "ml-dev", "--all-regions", "-o", "json")) == "ml-dev"
