"""The commands and the library, on the lowest versions that we allow and on each launcher's.

The servers run in the tests' own environment. `make lowest` and `make launchers` run this file.
"""

import pytest
from grpc import StatusCode

from ray_reaper.sandbox.vertex import Pool
from tests.support.dashboard import job
from tests.support.launches import Launches, ago

EVERY_MODULE = """
import importlib, pathlib, ray_reaper
root = pathlib.Path(ray_reaper.__file__).parent
for path in root.rglob("*.py"):
    parts = path.relative_to(root).with_suffix("").parts
    if parts[0] not in ("controller", "sandbox") and parts[-1] != "__init__":
        print(importlib.import_module(".".join(["ray_reaper", *parts])).__name__)
"""

POLICY = """
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: test
spec:
  project: acme-ml
  regions: [us-central1]
  idleTTL: 1h
  registry:
    dataset: {dataset}
"""

LIBRARY = """
import ray_reaper
plan = ray_reaper.plan_reap_clusters()
print([candidate.run_id_prefix for candidate in plan.reapable])
print(ray_reaper.sweep_on_launch(None, None))
"""

LEASE = """
import ray_reaper
with ray_reaper.lease(id="run", release=True) as held:
    print(held.labels)
"""


@pytest.fixture
def launches(vertex, registry, monkeypatch):
    monkeypatch.setenv("SF_PROJECT_ID", registry.project)
    monkeypatch.setenv("SF_DATASET_ID", registry.dataset)
    return Launches(vertex, registry)


def test_every_module_but_the_operators_can_be_imported(environment):
    assert "ray_reaper.cloud.vertex" in environment.run("python", "-c", EVERY_MODULE).stdout.split()


def test_help_and_a_mistyped_command(environment):
    assert "reap-clusters" in environment.run("ray-reaper", "--help").stdout
    assert "--namespace" in environment.run("ray-reaper", "operator", "--help").stdout
    assert "Did you mean 'list'?" in environment.run("ray-reaper", "lst", exit_code=2).stderr


def test_reap_clusters_deletes_the_orphan_alone(environment, launches, dashboard, tmp_path):
    orphan = launches.finished(dashboard=dashboard().url)
    busy = launches.finished("busy", dashboard=dashboard(jobs=[job()]).url)
    live = launches.live(created=ago(minutes=5))  # too young to be idle, so that Ray's silence is no error
    policy = tmp_path / "policy.yaml"
    policy.write_text(POLICY.format(dataset=launches.registry.dataset))

    plan = environment.json("reap-clusters", "--policy", policy, "--yes")

    reasons = {cluster["name"]: cluster["reason"] for cluster in plan["clusters"]}
    assert reasons == {orphan: "RunFinished", busy: "Busy", live: "RunLive"}
    assert launches.vertex.names() == [busy, live]


def test_library_plans_and_reaps(environment, launches):
    orphan, live = launches.finished(), launches.live()

    printed = environment.run("python", "-c", LIBRARY).stdout

    assert printed.splitlines() == ["['done']", f"('{orphan}',)"]
    assert launches.vertex.names() == [live]


def test_list_prices_a_gpu_and_names_a_region_that_refuses(environment, vertex):
    vertex.add("trainer", pools=[Pool("n1-standard-4", 1, "NVIDIA_TESLA_T4", 1)])
    vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-east4")

    flags = ["--project=acme-ml", "--region=us-central1,us-east4"]
    result = environment.run("ray-reaper", "list", *flags, exit_code=1)

    assert "1 × T4" in result.stdout and "$" in result.stdout
    assert "us-east4" in result.stderr


def test_doctor_why_and_remove(environment, launches):
    orphan = launches.finished()

    assert "fail" not in {check["status"] for check in environment.json("doctor")["checks"]}
    assert "RunFinished" in environment.run("ray-reaper", "why", orphan).stdout
    environment.run("ray-reaper", "remove", orphan, "--yes")
    assert launches.vertex.names() == []


def test_lease_and_keep_are_written_to_a_bucket(environment, vertex, storage, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_STORE", "gs://acme-ray-reaper")
    vertex.add("tuning")

    environment.run("ray-reaper", "init-store", "gs://acme-ray-reaper")
    assert environment.run("python", "-c", LEASE).stdout == "{'ray-reaper-lease': 'run'}\n"
    environment.run("ray-reaper", "keep", "tuning", "--project=acme-ml", "--region=us-central1", "--for=1d")

    written = {name.partition("/")[0] for name in storage.objects("acme-ray-reaper")}
    assert written == {"store.json", "leases", "keeps"}


def test_validate_accepts_the_examples_and_explains_a_mistake(environment, pytestconfig, tmp_path):
    examples = sorted((pytestconfig.rootpath / "manifests" / "examples").glob("*.yaml"))
    mistaken = tmp_path / "policy.yaml"
    mistaken.write_text(examples[0].read_text().replace("regions:", "regoins:"))

    environment.run("ray-reaper", "validate", *examples)
    assert "regoins" in environment.run("ray-reaper", "validate", mistaken, exit_code=2).stderr


def test_without_its_extra_the_operator_names_the_fix(environment):
    result = environment.run("ray-reaper", "operator", "--namespace=test", "--http-port=0", exit_code=1)

    (line,) = result.stderr.splitlines()
    assert "pip install '.[operator]'" in line
