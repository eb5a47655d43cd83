"""Whole journeys, through one operator with the least rights, a real API server and the real clients."""

import itertools
import json
import shlex
import signal
from datetime import datetime, timedelta

import pytest

from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.vertex import Lingers, VertexServer
from tests.support.dashboard import job
from tests.support.history import stored_lines
from tests.support.launches import Launches, ago
from tests.support.operator_checks import condition, conditions_of, reaped_total, reasons
from tests.support.operator_cluster import Namespace, install_crd
from tests.support.operator_process import Operator
from tests.support.wait import wait_for

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        install_crd(plane)
        yield plane


@pytest.fixture(scope="module")
def home(plane):
    with Namespace(plane) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def tenant(plane, home):
    with Namespace(plane) as namespace:
        namespace.bind(home)
        yield namespace


@pytest.fixture(scope="module")
def vertex():
    with VertexServer() as server:
        yield server


@pytest.fixture(scope="module")
def operator(home, tenant, vertex, bigquery):
    env = {
        "VERTEX_EMULATOR_HOST": vertex.address,
        "BIGQUERY_EMULATOR_HOST": bigquery.url,
        "TZ": "Asia/Kolkata",
    }
    with Operator(home.kubeconfig, home.name, f"{tenant.name}=team-project", env=env) as operator:
        yield operator.wait_leading()


@pytest.fixture
def launches(vertex, registry):
    vertex.reset()
    return Launches(vertex, registry)


@pytest.fixture
def apply(home, operator, launches):
    """Create a policy, and return its name. It has a region of its own, so that it shares no listing."""
    name = f"policy-{next(_numbers)}"
    region = f"us-test{name.removeprefix('policy-')}"

    def create(**fields):
        registry = {"dataset": launches.registry.dataset}
        home.create(name, {"project": "acme-ml", "regions": [region], "registry": registry} | fields)
        return name

    create.name, create.region = name, region
    yield create
    home.kubectl("delete", "rayreappolicy", name, "--ignore-not-found")


def swept(policy):
    return policy["status"]["observedGeneration"] == policy["metadata"]["generation"]


def test_kubectl_get_shows_what_is_unused_and_what_goes_next(home, vertex, dashboard, apply):
    began = ago(minutes=50).replace(microsecond=0)
    for name, created in {"first": began, "with-it": began, "later": ago(minutes=5)}.items():
        vertex.add(name, region=apply.region, created=created, dashboard=dashboard().url)
    where = {"project": "acme-ml", "regions": [apply.region], "selector": {"matchAll": True}}
    home.create(name := apply.name, where | {"idleTTL": "1h", "warnBefore": "30m"})
    home.until(name, swept, "the plan")

    heading, row = map(str.split, home.kubectl("get", "rrp", name).splitlines())

    shown = dict(zip(heading, row, strict=False))
    assert [shown[column] for column in ("REAPABLE", "UNUSED/H", "NEXT")] == ["0", "0.77", "2"]
    assert datetime.fromisoformat(shown["NEXT-AT"]) - began == timedelta(minutes=90)


def test_policy_plans_then_reaps_and_verifies(home, operator, vertex, launches, apply):
    done = launches.finished(region=apply.region)
    stuck = launches.finished("stuck", region=apply.region, on_delete=Lingers())
    live = launches.live(region=apply.region)
    name = apply(deleteTimeout="2s")

    policy = home.until(name, swept, "the plan")
    assert reasons(policy) == {done: "RunFinished", stuck: "RunFinished", live: "RunLive"}
    assert "finalizers" not in policy["metadata"] and "annotations" not in policy["metadata"]
    heading, row = home.kubectl("get", "rrp", name).splitlines()
    assert " ".join(heading.split()) == (
        "NAME READY MODE CLUSTERS REAPABLE KEPT REAPED WASTE/H UNUSED/H NEXT NEXT-AT LAST-SWEEP PLAN"
    )
    assert row.split()[1:8] == ["True", "DryRun", "3", "2", "1", "0", "0.51"]
    assert vertex.deletes == []

    home.edit(name, dryRun=False)
    policy = home.until(
        name,
        lambda p: reaped_total(p) and condition(p, "DeletesVerified") == "False StillBilling",
        "both ends",
    )
    assert (reaped_total(policy), vertex.names()) == (1, [live, stuck])
    wait_for(lambda: {"Planned", "Reaped", "StillBilling"} <= set(home.events(name)), "the events")
    assert operator.metric("reaped_total", namespace=home.name, policy=name) == 1
    ended = [line for line in operator.audit("delete.ended") if line["policy"] == f"{home.name}/{name}"]
    assert sorted(line["outcome"] for line in ended) == ["Reaped", "StillBilling"]

    home.delete(name)
    wait_for(lambda: f'policy="{name}"' not in operator.get("/metrics")[1], "the series to go")


def test_pause_holds_a_requested_sweep_until_it_is_lifted(home, vertex, launches, apply):
    name = apply(dryRun=False)
    home.until(name, swept, "the first sweep")
    home.kubectl("create", "configmap", "ray-reaper-pause")
    try:
        launches.finished(region=apply.region)
        home.kubectl("annotate", "rrp", name, "rayreaper.dev/sweep-requested-at=now")
        policy = home.until(name, lambda p: p["status"].get("lastHandledSweepRequest") == "now", "the sweep")
        assert (policy["status"]["mode"], policy["status"]["summary"]["reapable"]) == ("Paused", 1)
        assert vertex.deletes == []
    finally:
        home.kubectl("delete", "configmap", "ray-reaper-pause")
    home.until(name, reaped_total, "the delete")


def test_hold_added_mid_sweep_stops_the_delete(home, vertex, launches, apply):
    done = launches.finished(region=apply.region)
    name = apply()
    launches.on_first_get(lambda: home.edit(name, holds=[{"name": done, "until": "2999-01-15"}]))
    home.edit(name, dryRun=False)
    policy = home.until(
        name, lambda p: p["status"].get("recentDeletes") and reasons(p) == {done: "Protected"}, "the hold"
    )
    assert (policy["status"]["recentDeletes"][0]["outcome"], vertex.deletes) == ("Spared", [])


def test_notice_carries_commands_that_hold_the_clusters(plane, home, operator, launches, apply, webhook):
    launches.live(region="us-elsewhere1")
    lost = [launches.headerless(run, region=apply.region) for run in ("a", "b")]
    home.kubectl("create", "secret", "generic", "hook", f"--from-literal=url={webhook.url}")
    name = apply(dryRun=False, notify={"secretRef": {"name": "hook"}, "format": "json"})

    (post,) = wait_for(lambda: webhook.posts, "the notice")
    for entry in post["planned"]:
        plane.kubectl(*shlex.split(entry["holdCommand"])[1:])
    policy = home.until(name, lambda p: reasons(p) == dict.fromkeys(lost, "Protected"), "both holds")
    assert "s3cret" not in f"{policy} {operator.log} {home.kubectl('get', 'events', '-o', 'json')}"


def test_what_gets_past_the_api_server_stalls(home, tenant, apply):
    name = apply(hold=[{"name": "x"}])
    assert "did you mean holds?" in conditions_of(home.until(name, swept, "the stall"))["Stalled"]["message"]

    spec = {"regions": ["us-central1"], "selector": {"matchAll": True}, "maxAge": "1d"}
    tenant.create("theirs", spec | {"project": "team-project"})
    tenant.create("not-theirs", spec | {"project": "acme-ml"})
    assert condition(tenant.until("theirs", swept, "the plan"), "Ready") == "True Swept"
    assert condition(tenant.until("not-theirs", swept, "the stall"), "Stalled") == "True ProjectNotAllowed"


def test_blank_that_kubectl_apply_drops_stalls_the_policy_until_it_is_corrected(plane, home, launches, apply):
    def kubectl_apply(prefix):
        spec = {"project": "acme-ml", "regions": [apply.region], "maxAge": "30m", "confirmations": 1}
        spec |= {"selector": {"matchAll": True, "namePrefix": prefix}, "dryRun": False}
        policy = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "spec": spec}
        manifest = json.dumps(policy | {"metadata": {"name": apply.name}})
        plane.kubectl("--namespace", home.name, "apply", "--filename=-", stdin=manifest)

    for name in ("scratch-1", "production"):
        launches.vertex.add(name, region=apply.region)
    kubectl_apply(None)
    stalled = conditions_of(home.until(apply.name, swept, "the stall"))["Stalled"]
    assert (stalled["reason"], launches.vertex.deletes) == ("InvalidSpec", [])
    assert "namePrefix" in stalled["message"] and "apply it again" in stalled["message"]

    kubectl_apply("scratch-")
    policy = home.until(apply.name, reaped_total, "the delete")
    assert (condition(policy, "Stalled"), launches.vertex.names()) == (None, ["production"])


def test_huge_error_and_hung_region_spoil_neither_the_status_nor_the_rest(
    home, operator, vertex, launches, apply
):
    done = launches.finished(region=apply.region)
    vertex.hang("list", region="us-hung1")
    vertex.fail("list", message="<é>" * 35_000, region="us-loud1")
    name = apply(dryRun=False, regions=[apply.region, "us-hung1", "us-loud1"])

    policy = home.until(name, reaped_total, "the delete in the sound region")
    message = conditions_of(policy)["RegionsReadable"]["message"]
    assert "us-hung1" in message and "us-loud1" in message
    assert (vertex.deletes, operator.get("/healthz")) == ([done], (200, "ok\n"))


def test_status_damaged_under_a_running_operator_is_mended(home, launches, apply):
    launches.finished(region=apply.region)
    name = apply(dryRun=False, interval="1s")
    home.until(name, reaped_total, "the delete")
    home.damage_status(name, {"summary": None, "conditions": None, "mode": "Sideways"})
    assert home.until(name, reaped_total, "the count to come back")["status"]["mode"] == "Enforce"


def test_recreated_policy_starts_afresh_and_inherits_no_delete(home, vertex, launches, apply):
    done = launches.finished(region=apply.region)
    name = apply()

    def recreate():
        home.delete(name)
        apply(interval="1s")
        home.edit(name, dryRun=False)  # the same generation, so that only the uid tells the two apart

    launches.on_first_get(recreate)
    home.edit(name, dryRun=False)
    wait_for(lambda: vertex.deletes, "a delete")
    policy = home.until(name, reaped_total, "the new policy to count the delete as its own")
    assert ([entry["outcome"] for entry in policy["status"]["recentDeletes"]], vertex.deletes) == (
        ["Reaped"],
        [done],
    )


def test_trial_of_a_tenants_folder_with_a_store_and_its_pause(plane, dashboard, directory_store):
    ray, spec = dashboard(), {"selector": {"matchAll": True}, "maxAge": "30m", "confirmations": 1}
    with VertexServer() as vertex, Namespace(plane) as home:
        vertex.hierarchy.add_project("ml-dev", vertex.hierarchy.add_folder(412, "organizations/88"))
        vertex.add("notebook", project="ml-dev", dashboard=ray.url)
        env = {"VERTEX_EMULATOR_HOST": vertex.address, "RAY_REAPER_STORE": directory_store.url}
        with Operator(home.kubeconfig, f"{home.name}=folders/412", env=env) as operator:
            where = {
                "scope": {"folders": ["412"]},
                "regions": ["us-central1"],
                "holds": [{"name": "notbook"}],
            }
            operator.wait_leading()
            home.create("trial", spec | where | {"interval": "1s"})
            home.until("trial", lambda p: p["status"].get("trial", {}).get("unobserved") == 0, "the trial")
            ray.jobs.append(job())
            directory_store.write("pause", b"incident 7", 10)
            wanted = {"UsedAgain", "Paused", "UnmatchedHold"}
            wait_for(lambda: wanted <= set(home.events("trial")), "the events")
            heading, row = home.kubectl("get", "rrp", "trial", "-o", "wide").splitlines()
            assert heading.split()[-4:] == ["WOULD-REAP", "USED-AGAIN", "UNOBSERVED", "AVOIDABLE"]
            assert (row.split()[1:3], row.split()[-4:]) == (["True", "Paused"], ["1", "1", "0", "0.00"])
            assert [record.watch.used_again for record in home.state("trial").records.values()] == [True]
            assert operator.end(signal.SIGTERM) == 0
    events = [line["event"] for line in stored_lines(directory_store)]
    assert "usage" in events
    assert sorted(event for event in events if event != "usage") == ["usedAgain", "wouldReap"]
