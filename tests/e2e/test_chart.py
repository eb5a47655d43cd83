"""The chart and the plain install, against a real API server."""

import json
import os
import re
import shlex
import shutil
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from ray_reaper.core.state.codec import decode_state
from ray_reaper.sandbox.chart import chart_path
from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.pod import loopback_values, running_pod
from ray_reaper.sandbox.process import SandboxError
from tests.support import manual
from tests.support.container import running_container
from tests.support.history import stored_lines
from tests.support.launches import Launches
from tests.support.operator_checks import condition, conditions_of, reaped_total, reasons
from tests.support.operator_cluster import Api
from tests.support.stored import put_holder
from tests.support.wait import wait_for

ROOT = Path(__file__).parents[2]
CRD = "crd/rayreappolicies.rayreaper.dev"
CRDS = (CRD, "crd/rayreapstates.rayreaper.dev")
SPEC = {"project": "acme-ml", "regions": ["us-central1"], "registry": {"dataset": "runs"}}


@pytest.fixture(scope="module")
def _own_plane():
    """Not the shared one: a release must own the CRD, and these tests delete it."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def plane(_own_plane):
    yield _own_plane
    _own_plane.kubectl("delete", *CRDS, "--ignore-not-found")


def install(plane, namespace, *flags, **values):
    where = ["--namespace", namespace, "--create-namespace"]
    command = ["upgrade", "--install", "ray-reaper", chart_path(), *where, "--values=-", *flags]
    result = plane.helm(*command, stdin=json.dumps(values))
    plane.kubectl("wait", "--for=condition=Established", *CRDS)
    return result


def apply_policy(plane, namespace, name, **spec):
    policy = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": name}}
    given = {key: value for key, value in (SPEC | spec).items() if value is not None}  # a null would stall it
    plane.kubectl("-n", namespace, "apply", "-f", "-", stdin=json.dumps({**policy, "spec": given}))


def get(plane, namespace, what):
    return json.loads(plane.kubectl("-n", namespace, "get", what, "--output=json").stdout)


def may(plane, namespace, *action, where):
    account = f"--as=system:serviceaccount:{namespace}:ray-reaper"
    return plane.kubectl("auth", "can-i", *action, account, "-n", where, check=False).stdout.strip() == "yes"


def restricted_namespace(plane, name):
    plane.kubectl("create", "namespace", name)
    plane.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")


def admit_pod(plane, namespace):
    """Pod Security only warns about a Deployment, so offer it the pod itself."""
    template = get(plane, namespace, "deployment/ray-reaper")["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": template["spec"]}
    plane.kubectl("-n", namespace, "create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod))


def test_install_upgrade_and_uninstall_leave_the_policies(plane):
    restricted_namespace(plane, "life")
    plane.kubectl("create", "namespace", "life-tenant")

    notes = install(plane, "life").stdout
    admit_pod(plane, "life")
    (policy,) = re.findall(r"<<EOF\n(.*?)\nEOF", notes, re.DOTALL)
    plane.kubectl("-n", "life", "apply", "-f", "-", stdin=policy)
    assert not may(plane, "life", "list", "rayreappolicies", where="life-tenant")

    install(plane, "life", tenants={"life-tenant": ["acme-ml"]})
    assert may(plane, "life", "list", "rayreappolicies", where="life-tenant")

    plane.helm("uninstall", "ray-reaper", "--namespace", "life")
    for namespace in ("life", "life-tenant"):
        assert get(plane, namespace, "deployments,services,serviceaccounts,roles,rolebindings")["items"] == []
    (kept,) = get(plane, "life", "rayreappolicies")["items"]
    assert kept["spec"]["dryRun"] is True

    install(plane, "life")


def test_neither_role_for_people_can_write_a_state_or_a_status(plane):
    def may_write(user, target):
        resource, _, subresource = target.partition("/")
        where = {
            "namespace": "people",
            "group": "rayreaper.dev",
            "resource": resource,
            "subresource": subresource,
        }
        verbs = ("create", "update", "patch", "delete", "deletecollection")
        reviews = ({"spec": {"user": user, "resourceAttributes": where | {"verb": verb}}} for verb in verbs)
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return any(Api(plane).call("POST", path, review)["status"]["allowed"] for review in reviews)

    def writes_of(role):
        plane.kubectl("-n", "people", "create", "rolebinding", role, f"--role={role}", f"--user={role}")
        wait_for(
            lambda: plane.kubectl("-n", "people", "get", "rrp", f"--as={role}", check=False).returncode == 0,
            "the binding",
        )
        targets = ("rayreappolicies", "rayreappolicies/status", "rayreapstates")
        return {target for target in targets if may_write(role, target)}

    plane.kubectl("create", "namespace", "people")
    install(plane, "people-ops", tenants={"people": ["acme-ml"]})

    assert writes_of("ray-reaper-policy-viewer") == set()
    assert writes_of("ray-reaper-policy-editor") == {"rayreappolicies"}


def test_upgrade_reaches_the_crd(plane, tmp_path):
    older = tmp_path / "ray-reaper"
    plane.helm("package", chart_path(), "--destination", tmp_path)
    shutil.unpack_archive(next(tmp_path.glob("*.tgz")), tmp_path)
    crd = older / "files" / "crd.yaml"
    crd.write_text(crd.read_text().replace("- rrp\n", "- old\n"))
    plane.helm("install", "ray-reaper", older, "--namespace", "older", "--create-namespace")
    assert get(plane, "older", CRD)["spec"]["names"]["shortNames"] == ["old"]

    install(plane, "older")

    assert get(plane, "older", CRD)["spec"]["names"]["shortNames"] == ["rrp"]


def test_every_option_at_once_is_valid_and_still_restricted(plane):
    restricted_namespace(plane, "everything")
    plane.kubectl("create", "namespace", "chart-everything-tenant")
    plane.kubectl("create", "priorityclass", "important", "--value=1")
    values = yaml.safe_load((ROOT / "tests/chart/everything.yaml").read_text())

    # The Prometheus Operator's CRDs are not here.
    without = ["--set=serviceMonitor.enabled=false", "--set=prometheusRule.enabled=false"]
    result = install(plane, "everything", *without, **values)

    assert "warning" not in result.stderr.lower()
    admit_pod(plane, "everything")


def test_numbers_and_booleans_are_accepted_wherever_kubernetes_wants_a_string(plane):
    restricted_namespace(plane, "scalars")
    plane.kubectl("create", "priorityclass", "1000", "--value=1")

    install(plane, "scalars", f"--values={ROOT / 'tests/chart/scalars.yaml'}")

    admit_pod(plane, "scalars")


def test_new_release_adopts_a_kept_crd_as_the_install_page_says(plane):
    plane.helm("install", "former", chart_path(), "--namespace", "former", "--create-namespace")
    plane.kubectl("wait", "--for=condition=Established", *CRDS)
    apply_policy(plane, "former", "kept")
    plane.helm("uninstall", "former", "--namespace", "former")
    with pytest.raises(SandboxError, match="cannot be imported"):
        install(plane, "heir")

    (block,) = (each for each in manual.blocks("sh") if "meta.helm.sh" in each.text)
    command = block.text.replace("\\\n", " ").replace(
        "release-namespace=ray-reaper", "release-namespace=heir"
    )
    plane.kubectl(*shlex.split(command)[1:])
    install(plane, "heir")

    assert get(plane, "former", "rayreappolicy/kept")["spec"]["project"] == "acme-ml"


def test_second_release_cannot_watch_the_same_namespace(plane):
    install(plane, "first")

    with pytest.raises(SandboxError, match='"first" exists and cannot be imported'):
        install(plane, "second", crds={"enabled": False}, tenants={"first": ["acme-ml"]})
    install(plane, "second", crds={"enabled": False})


def test_plain_install_applies_with_kubectl(plane):
    result = plane.kubectl("apply", "--kustomize", ROOT / "manifests")

    assert result.stderr == ""
    admit_pod(plane, "ray-reaper")
    assert may(plane, "ray-reaper", "watch", "rayreappolicies", where="ray-reaper")


def test_operator_does_all_its_work_with_the_rendered_arguments_and_rights(plane, vertex, registry, webhook):
    created = datetime.now(UTC) - timedelta(hours=1)
    for run, status in (("done", "COMPLETED"), ("live", "RUNNING")):
        vertex.add(f"sf-ray-{run}", labels={"app": "scale-forecasting", "registry": registry.dataset})
        registry.add_run(run, status, created, 600 if status == "COMPLETED" else None)
    plane.kubectl("create", "namespace", "team")
    plane.kubectl("-n", "team", "create", "secret", "generic", "hook", f"--from-literal=url={webhook.url}")
    values = {"tenants": {"team": ["acme-ml"]}, "notifySecrets": {"team": ["hook"]}, "deleteSlots": 16}
    install(plane, "ops", *loopback_values(), **values)
    emulators = {name: os.environ[name] for name in ("VERTEX_EMULATOR_HOST", "BIGQUERY_EMULATOR_HOST")}
    spec = {"registry": {"dataset": registry.dataset}, "dryRun": False, "interval": "1s"}

    def status(name):
        return get(plane, "team", f"rayreappolicy/{name}")["status"]

    def lease():
        return get(plane, "ops", "lease/ray-reaper")["spec"]

    with running_pod(plane, "ops", emulators) as pod:
        plane.kubectl("-n", "ops", "create", "configmap", "ray-reaper-pause")
        apply_policy(plane, "team", "theirs", project="other-team")
        apply_policy(plane, "team", "ours", **spec, notify={"secretRef": {"name": "hook"}})
        wait_for(lambda: status("ours").get("plan") and status("ours")["mode"] == "Paused", "a paused plan")
        assert vertex.deletes == []

        plane.kubectl("-n", "ops", "delete", "configmap", "ray-reaper-pause")
        wait_for(lambda: status("ours")["summary"]["reapedTotal"] == 1, "the reap to be counted")
        wait_for(lambda: "sf-ray-done" in str(webhook.posts), "a notice")
        wait_for(lambda: "sf-ray-done" in str(get(plane, "team", "events")["items"]), "an event")
        wait_for(lambda: "ProjectNotAllowed" in str(status("theirs")), "the other project to be refused")
        wait_for(lambda: lease()["renewTime"] != lease()["acquireTime"], "the Lease to be renewed")

        assert vertex.names() == ["sf-ray-live"]
        state, policy = get(plane, "team", "rayreapstate/ours"), get(plane, "team", "rayreappolicy/ours")
        (owner,) = state["metadata"]["ownerReferences"]
        assert (owner["kind"], owner["uid"]) == ("RayReapPolicy", policy["metadata"]["uid"])
        # Where the API server checks owner references, blocking would need a right to the finalizers.
        assert not owner.get("blockOwnerDeletion")
        assert (decode_state(state).reaped_total, "memory" in policy["status"]) == (1, False)
        assert pod.get("/healthz")[0] == 200
        assert series_that_the_chart_reads() <= series_in(pod.get("/metrics")[1])
        pod.process.stop()
        assert pod.process.returncode == 0
        log = [json.loads(line) for line in pod.process.log.read_text().splitlines()]
        assert [line["event"] for line in log if "evidence" in line] == ["delete.started", "delete.ended"]
        assert not [line for line in log if "forbidden" in str(line).lower()]


def test_store_value_gives_the_operator_its_leases_and_its_history(plane, vertex, bucket_store):
    for name in ("held", "released"):
        vertex.add(name, labels={"ray-reaper-lease": name})
        put_holder(bucket_store, name, released=name == "released")
    install(plane, "stored", *loopback_values(), store=bucket_store.url)

    with running_pod(plane, "stored", {"VERTEX_EMULATOR_HOST": vertex.address}):
        spec = {"registry": None, "selector": {"matchAll": True}, "leases": True, "dryRun": False}
        apply_policy(plane, "stored", "leases", **spec)
        (line,) = wait_for(
            lambda: [line for line in stored_lines(bucket_store) if line.get("outcome")], "a delete's outcome"
        )

    assert (line["policy"], line["reason"], vertex.names()) == ("stored/leases", "LeaseReleased", ["held"])


@pytest.mark.parametrize("mended", ["back", "none"])
def test_upgrade_that_drops_the_store_keeps_every_cluster_until_it_is_back_or_none(
    plane, vertex, bucket_store, mended
):
    namespace, emulators = f"store-{mended}", {"VERTEX_EMULATOR_HOST": vertex.address}

    def policy():
        return get(plane, namespace, "rayreappolicy/old")

    install(plane, namespace, *loopback_values(), store=bucket_store.url)
    spec = {"registry": None, "selector": {"matchAll": True}, "maxAge": "30m", "confirmations": 1}
    apply_policy(plane, namespace, "old", **spec, dryRun=False, interval="1s")
    with running_pod(plane, namespace, emulators):
        wait_for(lambda: condition(policy(), "StoreReadable") == "True Read", "a sweep with the store")

    vertex.add("cluster")
    install(plane, namespace, *loopback_values())
    with running_pod(plane, namespace, emulators):
        wait_for(lambda: reasons(policy()) == {"cluster": "StoreUnavailable"}, "the cluster to be kept")
        message = conditions_of(policy())["StoreReadable"]["message"]
        assert bucket_store.url in message and "set it to none" in message
    assert vertex.deletes == []

    install(plane, namespace, *loopback_values(), store=bucket_store.url if mended == "back" else "none")
    with running_pod(plane, namespace, emulators):
        wait_for(lambda: reaped_total(policy()) == 1, "the delete")


def test_operator_reaps_as_user_65532_with_no_capabilities_and_a_read_only_root(
    plane, vertex, registry, tmp_path
):
    orphan = Launches(vertex, registry).finished()
    install(plane, "confined", *loopback_values())
    emulators = {name: os.environ[name] for name in ("VERTEX_EMULATOR_HOST", "BIGQUERY_EMULATOR_HOST")}

    with running_container(plane, "confined", emulators, tmp_path) as (pod, proc):
        rights = dict(
            line.split(":\t") for line in (proc / "status").read_text().splitlines() if ":\t" in line
        )
        assert [int(rights[key], 16) for key in ("CapEff", "CapPrm", "CapAmb", "NoNewPrivs")] == [0, 0, 0, 1]
        assert [(proc / ids).read_text().split()[0] for ids in ("uid_map", "gid_map")] == ["65532", "65532"]
        mounts = [line.split() for line in (proc / "mounts").read_text().splitlines()]
        writable = [path for _, path, _, options, *_ in mounts if options.startswith("rw")]
        assert [path for path in writable if not path.startswith(("/dev", "/proc"))] == ["/tmp"]

        apply_policy(plane, "confined", "ours", registry={"dataset": registry.dataset}, dryRun=False)
        wait_for(lambda: reaped_total(get(plane, "confined", "rayreappolicy/ours")) == 1, f"{orphan} to go")
        assert vertex.names() == []

        os.kill(int(proc.name), signal.SIGTERM)
        wait_for(lambda: not pod.process.running, "the operator to exit")
        assert pod.process.returncode == 0
        assert "Traceback" not in pod.process.log.read_text()


def series_that_the_chart_reads():
    files = (chart_path() / "templates/prometheusrule.yaml", chart_path() / "files/dashboard.json")
    return {name for file in files for name in re.findall(r"ray_reaper_\w+", file.read_text())}


def series_in(metrics):
    """A gauge counts even with no sample, since some have one only while something is wrong."""
    families = list(text_string_to_metric_families(metrics))
    gauges = {family.name for family in families if family.type == "gauge"}
    return gauges | {sample.name for family in families for sample in family.samples}
