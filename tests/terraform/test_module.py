"""The Terraform module: what it makes, what it refuses, and that the product needs just what it grants."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from ray_reaper.sandbox.chart import chart_path
from ray_reaper.sandbox.storage import StorageServer
from ray_reaper.sandbox.tools import tool

IMAGE = "images.example.com/acme-ml/ray-reaper:0.3.0"
REAPER = "serviceAccount:ray-reaper@acme-ml.iam.gserviceaccount.com"
READ = {"aiplatform.persistentResources.list", "aiplatform.persistentResources.get"}
DELETE = {"aiplatform.persistentResources.delete"}


def policy(name="idle", **fields):
    head = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": name}}
    spec = {"project": "acme-ml", "regions": ["us-central1"], "selector": {"matchAll": True}, "idleTTL": "8h"}
    return yaml.safe_dump(head | {"spec": spec | fields})


def ray_reaper(*arguments, stdin=None):
    command = [Path(sys.executable).with_name("ray-reaper"), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


def rights(applied):
    """By place, the permissions of the module's own roles and the names of the others."""
    permissions = {}
    for kind, parent in (("project", "projects/{project}"), ("organization", "organizations/{org_id}")):
        for role in applied.all(f"{kind}_iam_custom_role"):
            permissions[f"{parent.format(**role)}/roles/{role['role_id']}"] = role["permissions"]
    found = {}
    for kind, place in (("project", "project"), ("folder", "folder"), ("organization", "org_id")):
        for grant in applied.all(f"{kind}_iam_member"):
            assert grant["member"] == REAPER
            found.setdefault(grant[place], set()).update(permissions.get(grant["role"], [grant["role"]]))
    return found


def apis(applied):
    return {f"{api['project']} {api['service'].split('.')[0]}" for api in applied.all("project_service")}


@pytest.fixture(scope="module")
def least(tofu):
    return tofu.apply(project="acme-ml")


@pytest.fixture(scope="module")
def enforcing(tofu):
    return tofu.apply(
        project="acme-ml",
        allow_delete=True,
        bucket="acme-ray-reaper",
        owners=["group:OWNERS"],
        deleters=["user:admin@example.com"],
        workload_identity={"project": "acme-gke", "namespace": "ops", "service_account": "reaper"},
    )


@pytest.fixture(scope="module")
def cloud_run(tofu):
    return tofu.apply("examples/cloud-run", project="acme-ml", image=IMAGE)


def test_it_is_formatted(tofu):
    done = tofu.run("fmt", "-check", "-diff", "-recursive")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("folder", [".", "examples/cloud-run", "examples/gke"])
def test_it_is_valid_without_a_warning(tofu, folder):
    tofu.init(folder)
    assert json.loads(tofu.run("validate", "-json", folder=folder).stdout)["diagnostics"] == []


def test_by_default_it_may_read_one_project_and_delete_nothing(least):
    assert rights(least) == {"acme-ml": READ}
    assert apis(least) == {
        f"acme-ml {api}" for api in ("aiplatform", "cloudresourcemanager", "iam", "storage")
    }
    assert not any(api["disable_on_destroy"] for api in least.all("project_service"))
    assert least.all("cloud_run_v2_job") == least.all("service_account_iam_member") == []


def test_permissions_are_those_that_doctor_checks(enforcing, vertex):
    vertex.hierarchy.add_project("acme-ml")
    vertex.hierarchy.deny("projects/acme-ml")
    checks = json.loads(ray_reaper("doctor", "--policy=-", "-o", "json", stdin=policy()).stdout)["checks"]
    (fix,) = (check["fix"] for check in checks if check["name"] == "permissions")
    assert rights(enforcing) == {"acme-ml": set(re.findall(r"\w+\.\w+\.\w+", fix))}


def test_bucket_has_the_grants_and_the_marker_of_init_store(enforcing, storage):
    printed = ray_reaper("init-store", enforcing.outputs["store"]).stdout
    wanted = re.findall(r"gs://(\S+) \\\s+--member=(\S+) --role=(\S+) \\\s+--condition='?(.*?)'?\n", printed)
    assert len(wanted) == printed.count("gcloud ") > 0

    def as_printed(grant):
        conditions = ("title={title},expression={expression}".format(**each) for each in grant["condition"])
        return grant["bucket"], grant["member"], grant["role"], next(conditions, "None")

    members = {"group:OWNERS": ["group:OWNERS"], "serviceAccount:REAPER": [REAPER, "user:admin@example.com"]}
    assert sorted(map(as_printed, enforcing.all("storage_bucket_iam_member"))) == sorted(
        (bucket, member, *rest) for bucket, who, *rest in wanted for member in members[who]
    )
    marker = enforcing.one("storage_bucket_object")
    made = {name: json.loads(each.data) for name, each in storage.objects("acme-ray-reaper").items()}
    assert made == {marker["name"]: json.loads(marker["content"])}


def test_bucket_is_private_and_flat_and_retains_nothing(least):
    bucket = least.one("storage_bucket")
    assert (bucket["uniform_bucket_level_access"], bucket["public_access_prevention"]) == (True, "enforced")
    assert bucket["soft_delete_policy"][0]["retention_duration_seconds"] == 0
    unwanted = "hierarchical_namespace", "retention_policy", "versioning", "autoclass", "requester_pays"
    assert [key for key in (*unwanted, "force_destroy") if bucket[key]] == []


def test_lifecycle_rule_is_the_manuals(least):
    page = (Path(__file__).parents[2] / "docs/store.md").read_text()
    (wanted,) = json.loads(re.search(r'^\{"rule":.*', page, re.MULTILINE)[0])["rule"]
    (rule,) = least.one("storage_bucket")["lifecycle_rule"]
    (action,), (condition,) = rule["action"], rule["condition"]
    assert wanted == {
        "action": {"type": action["type"]},
        "condition": {"age": condition["age"], "matchesPrefix": condition["matches_prefix"]},
    }


def test_chart_takes_the_values_and_its_pod_may_act_as_the_account(enforcing):
    command = [tool("helm"), "template", "reaper", chart_path(), "--namespace=ops", "--values=-"]
    values = enforcing.outputs["helm_values"]
    rendered = subprocess.run(command, input=values, capture_output=True, text=True, check=True).stdout
    (account,) = (o["metadata"] for o in yaml.safe_load_all(rendered) if o and o["kind"] == "ServiceAccount")
    assert account["annotations"]["iam.gke.io/gcp-service-account"] == enforcing.outputs["service_account"]
    pod = "serviceAccount:acme-gke.svc.id.goog[{namespace}/{name}]".format(**account)
    grant = enforcing.one("service_account_iam_member")
    assert (grant["member"], grant["role"]) == (pod, "roles/iam.workloadIdentityUser")
    assert "gs://acme-ray-reaper" in rendered and "acme-gke iamcredentials" in apis(enforcing)


def test_folder_gets_the_organisations_reader_and_nothing_else_is_granted(tofu):
    applied = tofu.apply("examples/gke")
    assert rights(applied) == {"folders/412398765": READ | {"roles/browser"}}
    roles = {(role["org_id"], role["role_id"]) for role in applied.all("organization_iam_custom_role")}
    assert roles == {("88123", "rayReaperReader"), ("88123", "rayReaperDeleter")}


def test_every_place_in_a_scope_gets_the_same_rights(tofu):
    scope = {"organization": "organizations/88123", "folders": ["folders/7", 8], "projects": ["acme-dev"]}
    applied = tofu.apply(
        project="acme-ml",
        scope=scope,
        allow_delete=True,
        extra_roles=["roles/aiplatform.user"],
        enable_apis=False,
    )
    each = READ | DELETE | {"roles/browser", "roles/aiplatform.user"}
    assert rights(applied) == dict.fromkeys(["88123", "folders/7", "folders/8", "acme-dev"], each)
    assert applied.all("project_iam_custom_role") == applied.all("project_service") == []


def test_without_an_organisation_each_project_grants_its_own_role_and_registries_are_read_only(tofu):
    registries = [{"dataset": "runs"}, {"dataset": "runs", "project": "acme-ml"}]
    registries += [{"dataset": "runs", "project": "acme-data"}]
    applied = tofu.apply(
        project="acme-ml", scope={"projects": ["acme-dev", "acme-prod"]}, registries=registries
    )
    swept, queried = READ | {"roles/browser"}, {"roles/bigquery.jobUser"}
    assert rights(applied) == {
        "acme-dev": swept,
        "acme-prod": swept,
        "acme-ml": queried,
        "acme-data": queried,
    }
    own = [grant for grant in applied.all("project_iam_member") if grant["role"].startswith("projects/")]
    assert [grant["role"].split("/")[1] for grant in own] == [grant["project"] for grant in own]
    datasets = {
        (g["project"], g["dataset_id"], g["role"]) for g in applied.all("bigquery_dataset_iam_member")
    }
    assert datasets == {
        (project, "runs", "roles/bigquery.dataViewer") for project in ("acme-ml", "acme-data")
    }
    assert {"acme-ml bigquery", "acme-data bigquery"} <= apis(applied)


def task_of(applied):
    return applied.one("cloud_run_v2_job")["template"][0]["template"][0]


def test_jobs_command_sweeps_with_the_policy_and_the_store_that_were_made(
    cloud_run, vertex, dashboard, tmp_path, monkeypatch
):
    (container,), (volume,) = task_of(cloud_run)["containers"], task_of(cloud_run)["volumes"]
    (mount,), version = container["volume_mounts"], cloud_run.one("secret_manager_secret_version")
    (item,) = volume["secret"][0]["items"]
    assert (mount["name"], item["version"]) == (volume["name"], version["version"])
    (tmp_path / item["path"]).write_text(version["secret_data"])
    arguments = [word.replace(f"={mount['mount_path']}/", f"={tmp_path}/") for word in container["args"]]
    vertex.add("forgotten", created=datetime.now(UTC) - timedelta(days=2), dashboard=dashboard().url)
    marker = cloud_run.one("storage_bucket_object")
    with StorageServer(cloud_run.one("storage_bucket")["name"]) as storage:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        storage.put(marker["bucket"], marker["name"], marker["content"].encode())
        done = ray_reaper(*arguments)
    assert (done.returncode, vertex.deletes) == (0, []) and "DryRun" in done.stdout, done.stderr

    (grant,) = (each for each in cloud_run.all("storage_bucket_iam_member") if each["condition"])
    folders = tuple(re.findall(r'/objects/(.*?)"', grant["condition"][0]["expression"]))
    changed = {name for action, name in storage.calls if action in ("write", "delete")}
    assert changed and all(name.startswith(folders) for name in changed)


def test_schedule_is_the_policys_interval_and_may_start_the_job(cloud_run):
    job, schedule = cloud_run.one("cloud_run_v2_job"), cloud_run.one("cloud_scheduler_job")
    (target,), invoker = schedule["http_target"], cloud_run.one("cloud_run_v2_job_iam_member")
    assert schedule["schedule"] == "*/10 * * * *" and task_of(cloud_run)["max_retries"] == 0
    assert target["uri"].endswith("/v2/projects/{project}/locations/{location}/jobs/{name}:run".format(**job))
    caller = f"serviceAccount:{target['oauth_token'][0]['service_account_email']}"
    assert (invoker["name"], invoker["member"], invoker["role"]) == (job["name"], caller, "roles/run.invoker")
    assert {"acme-ml run", "acme-ml cloudscheduler", "acme-ml secretmanager"} <= apis(cloud_run)


def test_file_of_several_policies_as_windows_saves_it_gets_a_schedule_and_its_webhook(tofu):
    notifying = policy("two", interval="2h", notify={"secretRef": {"name": "unused"}})
    text = f"\ufeff# Ours\n---\n{policy(interval='2h')}--- # the second\n{notifying}---\n".replace(
        "\n", "\r\n"
    )
    applied = tofu.apply(project="acme-ml", job={"image": IMAGE, "policy": text, "webhook_secret": "slack"})
    assert applied.one("cloud_scheduler_job")["schedule"] == "0 */2 * * *"
    (variable,) = task_of(applied)["containers"][0]["env"]
    secret = variable["value_source"][0]["secret_key_ref"][0]["secret"]
    assert (variable["name"], secret) == ("RAY_REAPER_WEBHOOK", "slack")
    readable = {grant["secret_id"] for grant in applied.all("secret_manager_secret_iam_member")}
    assert readable == {"ray-reaper-policy", "slack"}


def test_schedule_that_is_given_is_used(tofu):
    job = {
        "image": f"{IMAGE}@sha256:{'0' * 64}",
        "policy": policy(interval="45m"),
        "schedule": "0 9-17 * * 1-5",
    }
    assert tofu.apply(project="acme-ml", job=job).one("cloud_scheduler_job")["schedule"] == "0 9-17 * * 1-5"


def job_with(text=None, **fields):
    return {"job": {"image": IMAGE, "policy": text or policy()} | fields}


# Each case starts the provider again, so it has several mistakes. OpenTofu names one for each variable.
REFUSALS = {
    "every variable": (
        {
            "project": "123456789012",
            "region": "us-central1-a",
            "name": "Reaper",
            "scope": {"projects": ["Acme ML"]},
            "extra_roles": ["aiplatform.persistentResources.get"],
            "registries": [{"dataset": "acme-ml.runs"}],
            "bucket": "gs://acme-ray-reaper",
            "owners": ["ml@example.com"],
            "deleters": ["allUsers"],
            "workload_identity": {"project": "GKE"},
        }
        | job_with(image="ray-reaper"),
        [
            *("project must be a project's id", "not a zone", "name must be 6 to 30", "scope.projects must"),
            *("not permissions", "dataset must be", "with no gs://", "Each of owners", "Each of deleters"),
            *("workload_identity.project must", "job.image must"),
        ],
    ),
    "their second fields": (
        {
            "scope": {"folders": ["research"]},
            "registries": [{"dataset": "runs", "project": "Acme"}],
            "workload_identity": {"namespace": "ops/reaper"},
        }
        | job_with(schedule="5m"),
        ["scope.folders must", "registry's project must", "workload_identity.namespace", "job.schedule must"],
    ),
    "a domain for an organisation, and a URL for a secret": (
        {"scope": {"organization": "example.com"}} | job_with(webhook_secret="https://hooks.invalid/reaper"),
        ["scope.organization must", "not the URL itself"],
    ),
    "an empty scope, and memory in GB": (
        {"scope": {}} | job_with(memory="1GB"),
        ["scope names nothing", "job.memory must"],
    ),
    "a domain for the roles' organisation": (
        {"roles_organization": "example.com"},
        ["roles_organization must"],
    ),
    "a folder alone": ({"scope": {"folders": ["7"]}}, ["set roles_organization"]),
    "a path for a policy": (job_with("policy.yaml"), ["must be the text of a RayReapPolicy"]),
    "one broken policy of two": (
        job_with(f"{policy()}---\nspec: [\n"),
        ["must be the text of a RayReapPolicy"],
    ),
    "two intervals": (
        job_with(f"{policy()}---\n{policy('two', interval='1h')}"),
        ["(5m, 1h)", "set job.schedule"],
    ),
    "notices with no webhook": (
        job_with(policy(notify={"secretRef": {"name": "x"}})),
        ["job.webhook_secret"],
    ),
    "enforcing with no right to": (job_with(policy(dryRun=False)), ["Set allow_delete = true"]),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_mistake_is_named_with_its_fix(tofu, case):
    variables, said = REFUSALS[case]
    errors = tofu.attempt(**{"project": "acme-ml"} | variables).errors
    assert [words for words in said if words not in errors] == [], errors
