"""The examples on the owner's page, in the real vertex_ray, Airflow and kfp, and what the reaper then does.

Nothing is patched: each runs under `LocalGoogle`, and finds its credentials and Google's hosts as it would
anywhere. `make launchers` runs this file.
"""

import json
import re
import shlex
import sys
from datetime import UTC, datetime, timedelta
from importlib.metadata import distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from tests.support import manual
from tests.support.local_google import PROJECT, LocalGoogle

pytestmark = pytest.mark.timeout(1200)

PAGE = (manual.ROOT / "docs/owners.md").read_text()
(SDK,) = re.findall(r"`pip install '(google-cloud-aiplatform.*?)'`", PAGE)
EXAMPLES = [block.text for block in manual.blocks("python", "sh") if block.where.startswith("owners.md")]
STORE = {"RAY_REAPER_STORE": "gs://acme-ray-reaper"}
REAPER = Path(sys.executable).with_name("ray-reaper")

POLICY = f"""
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: platform
spec:
  project: {PROJECT}
  regions: [us-central1]
  selector: {{matchAll: true}}
  leases: true
  idleTTL: 3d
"""

AIRFLOW = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",  # the default asks DNS
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0",  # nothing is byte-compiled yet
    "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
    "SCARF_ANALYTICS": "false",
    "DO_NOT_TRACK": "1",
    "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": "google-cloud-platform://",
}

TRAIN = """\
import os, vertex_ray
vertex_ray.create_ray_cluster(labels={"ray-reaper-lease": os.environ["RAY_REAPER_LEASE"]})
"""

LABELS = 'vertex_ray.create_ray_cluster(labels={"ray-reaper-idle-ttl"'
DAG, LEASE, PIPELINE = "CreateRayClusterOperator", "ray_reaper.lease()", "dsl.pipeline"
WRAPPER, KEEP, KEEP_COMMANDS, WHY = (
    "ray-reaper lease",
    "ray_reaper.keep(",
    "ray-reaper keep",
    "ray-reaper why",
)


def example(marker):
    (text,) = (text for text in EXAMPLES if marker in text)
    return text


@pytest.fixture
def google():
    with LocalGoogle("acme-ray-reaper") as google:
        google.storage.put("acme-ray-reaper", "store.json", b'{"version": 1}')
        (google.folder / "policy.yaml").write_text(POLICY)
        yield google
        assert google.refused == [], "something tried to reach a host that is not a stand-in"


@pytest.fixture
def sdk_alone(install_launcher):
    return install_launcher("vertex-ray")


@pytest.fixture
def sdk_and_reaper(install_launcher):
    return install_launcher("vertex-ray", manual.ROOT)


def sweep(google):
    """Let the platform team's policy delete what it will, and return its entry for the only cluster."""
    command = f"{shlex.quote(str(REAPER))} reap-clusters --policy policy.yaml --yes -o json > plan.json"
    google.run("sh", "-c", command, **STORE)
    (entry,) = json.loads((google.folder / "plan.json").read_text())["clusters"]
    return entry


def hours_until(time):
    return round((datetime.fromisoformat(time) - datetime.now(UTC)) / timedelta(hours=1))


def test_every_example_on_the_page_is_run_here():
    markers = (LABELS, DAG, LEASE, WRAPPER, PIPELINE, KEEP_COMMANDS, KEEP, WHY)

    assert list(map(example, markers)) == EXAMPLES


def test_page_names_the_extra_and_the_newest_python_for_which_it_installs_ray(sdk_alone):
    wanted = Requirement(SDK)
    (installed,) = distributions(
        name=wanted.name, path=list(map(str, sdk_alone.parent.glob("lib/*/site-packages")))
    )
    needs = [need for need in map(Requirement, installed.requires) if need.name == "ray"]

    def installs_ray(python):
        settings = [{"python_version": python, "extra": extra} for extra in wanted.extras]
        return any(need.marker.evaluate(each) for need in needs for each in settings)

    assert f"{SDK}==" in (manual.ROOT / "requirements/launchers/vertex-ray.txt").read_text()
    assert "on Python 3.11, the newest" in PAGE
    assert (installs_ray("3.11"), installs_ray("3.12")) == (True, False)


def test_labels_set_the_lifetime_with_nothing_of_ours_installed(google, sdk_alone):
    google.run(sdk_alone / "python", "-c", example(LABELS))

    entry = sweep(google)

    assert not (sdk_alone / "ray-reaper").exists()
    assert (entry["activity"], entry["lifetime"], hours_until(entry["reapAt"])) == ("idle", "label", 2)
    assert entry["hourlyCost"]


def test_script_holds_its_lease_while_it_creates_and_its_cluster_then_goes(google, sdk_and_reaper):
    held_at_create = []

    def look_at_the_store(call):
        if call.method == "create":
            held_at_create.extend(each.data for each in google.storage.objects("acme-ray-reaper").values())

    google.vertex.before_call = look_at_the_store
    google.run(sdk_and_reaper / "python", "-c", example(LEASE), **STORE)

    entry = sweep(google)

    assert any(json.loads(data).get("released") is False for data in held_at_create)
    assert (entry["reason"], entry["outcome"], google.vertex.names()) == ("LeaseReleased", "Reaped", [])


def test_wrapped_programs_cluster_goes_and_its_owner_learns_why(google, sdk_and_reaper):
    (google.folder / "train.sh").write_text(f"#!/bin/sh\nexec python -c {shlex.quote(TRAIN)}\n")
    (google.folder / "train.sh").chmod(0o755)
    shell = {"PATH": f"{sdk_and_reaper}:/usr/bin:/bin", **STORE}
    # The second process makes the release, just after the command has returned.
    run = google.start("sh", "-ec", f"{example(WRAPPER)}sleep 3600", **shell)
    run.wait_until(
        lambda: any(
            b'"released": true' in o.data for o in google.storage.objects("acme-ray-reaper").values()
        ),
        480,
    )

    entry = sweep(google)

    assert (entry["reason"], entry["outcome"]) == ("LeaseReleased", "Reaped")
    assert "LeaseReleased" in google.run("sh", "-ec", example(WHY).replace("NAME", entry["name"]), **shell)


def test_keep_from_a_notebook_outweighs_a_released_lease_until_it_is_released(google, sdk_and_reaper):
    google.run(sdk_and_reaper / "python", "-c", example(LEASE), **STORE)
    (name,) = google.vertex.names()

    google.run(sdk_and_reaper / "python", "-c", example(KEEP).replace("NAME", name), **STORE)
    assert sweep(google)["reason"] == "Protected"

    commands = example(KEEP_COMMANDS).replace("NAME", name)
    google.run("sh", "-ec", commands, PATH=f"{sdk_and_reaper}:/usr/bin:/bin", **STORE)
    assert sweep(google)["outcome"] == "Reaped"


def test_dag_creates_a_labelled_cluster_in_airflow(google, install_launcher):
    airflow = install_launcher("airflow") / "airflow"
    dags = google.folder / "airflow/dags"
    dags.mkdir(parents=True)
    (dags / "training.py").write_text(example(DAG))

    google.run(airflow, "db", "migrate", **AIRFLOW)
    google.run(airflow, "dags", "test", "training", **AIRFLOW)

    entry = sweep(google)
    assert (entry["lifetime"], hours_until(entry["reapAt"])) == ("label", 1)


def test_pipeline_compiles_with_caching_off_and_its_step_holds_the_runs_lease(google, install_launcher):
    programs, run = install_launcher("kfp", SDK, manual.ROOT), "5234592087154982912"
    (google.folder / "pipeline.py").write_text(example(PIPELINE))

    google.run(programs / "kfp", "dsl", "compile", "--py=pipeline.py", "--output=pipeline.yaml")

    compiled = yaml.safe_load((google.folder / "pipeline.yaml").read_text())
    (task,) = compiled["root"]["dag"]["tasks"].values()
    assert not task["cachingOptions"].get("enableCache")
    assert task["inputs"]["parameters"]["run"]["runtimeValue"] == {"constant": "{{$.pipeline_job_uuid}}"}

    # The step's own command, as Vertex Pipelines would run it, without the part that installs kfp with pip.
    (container,) = (each["container"] for each in compiled["deploymentSpec"]["executors"].values())
    command = container["command"][container["command"].index("sh", 1) :]
    step = {
        "inputs": {"parameterValues": {"run": run}},
        "outputs": {"outputFile": f"{google.folder}/out.json"},
    }
    arguments = [json.dumps(step) if word == "{{$}}" else word for word in container["args"]]
    google.run(*command, *arguments, PATH=f"{programs}:/usr/bin:/bin")

    entry = sweep(google)
    returned = json.loads((google.folder / "out.json").read_text())["parameterValues"]["Output"]
    assert returned.endswith(f"/persistentResources/{entry['name']}")
    assert (entry["reason"], run in entry["message"]) == ("LeaseHeld", True)
