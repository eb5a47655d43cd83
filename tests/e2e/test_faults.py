"""Real faults: the operator is killed, frozen or cut off. It recovers by itself, and its counts stay true."""

import json
import signal
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.vertex import Sticks
from tests.support.http_server import Reply, serving
from tests.support.operator_checks import condition, reaped_total
from tests.support.operator_cluster import CRD, Namespace, install_crd
from tests.support.operator_process import Operator
from tests.support.wait import wait_for

NAME = "old-clusters"
SPEC = {
    "project": "acme-ml",
    "regions": ["us-central1"],
    "selector": {"matchAll": True},
    "maxAge": "30m",
    "confirmations": 1,
    "interval": "1s",
    "dryRun": False,
}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        install_crd(plane)
        yield plane


@pytest.fixture
def home(plane, vertex):
    with Namespace(plane) as namespace:
        yield namespace


def operator_in(home):
    return Operator(home.kubeconfig, home.name)


@contextmanager
def leader_and_standby(home):
    with operator_in(home) as one, operator_in(home) as other:
        pair = one.wait_ready(), other.wait_ready()
        leader = wait_for(lambda: next((each for each in pair if each.metric("leader")), None), "a leader")
        yield leader, other if leader is one else one


def accepted(home):
    """How many deletes the policy's state has as accepted, and not yet verified."""
    records = home.state(NAME).records.values() if home.get(NAME)["status"].get("lastSweepTime") else ()
    return sum(bool(record.delete and record.delete.accepted) for record in records)


def outcomes(*operators):
    return [line["outcome"] for operator in operators for line in operator.audit("delete.ended")]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_standby_finishes_the_deletes_of_a_leader_that_ends_among_them(home, vertex, ending):
    names = [f"cluster-{number}" for number in range(5)]
    for name in names:
        vertex.add(name, on_delete=Sticks())
    with leader_and_standby(home) as (leader, standby):
        home.create(NAME, SPEC)
        home.until(NAME, lambda _: accepted(home) == 5, "five accepted deletes")
        assert leader.end(ending) == (0 if ending is signal.SIGTERM else -ending)
        for name in names:
            vertex.remove(name)

        # After a SIGTERM the Lease is released, so the standby does not sit out its 15 seconds.
        holder = home.kubectl("get", "lease", "ray-reaper", "--output=jsonpath={.spec.holderIdentity}")
        assert (holder != "" and holder in leader.log) == (ending is signal.SIGKILL)
        policy = home.until(NAME, lambda policy: reaped_total(policy) >= 5, "the standby to verify them")
        assert (reaped_total(policy), accepted(home), sorted(vertex.deletes)) == (5, 0, names)
        assert outcomes(leader, standby) == ["Reaped"] * 5


def test_leader_frozen_past_its_lease_starts_no_delete_on_waking(home, vertex):
    frozen = threading.Event()

    def freeze_at_the_second_look(call):
        if call.method == "get" and not frozen.is_set():
            leader.send(signal.SIGSTOP)
            frozen.set()

    # The standby cannot see the cluster, so it is still there, and due, when the old leader wakes.
    vertex.add("cluster")
    with leader_and_standby(home) as (leader, standby):
        vertex.before_call = freeze_at_the_second_look
        home.create(NAME, SPEC | {"interval": "1h"})
        try:
            wait_for(frozen.is_set, "the second look")
            vertex.fail("list")
            standby.wait_leading()
        finally:
            leader.send(signal.SIGCONT)
        wait_for(lambda: "standing by" in leader.log, "the old leader to stand by")
        assert (vertex.deletes, leader.metric("leader"), leader.get("/readyz")[0]) == ([], 0, 200)

        vertex.heal()
        assert reaped_total(home.until(NAME, reaped_total, "the new leader's delete")) == 1
        assert (vertex.deletes, leader.audit("delete.started")) == (["cluster"], [])


def test_no_delete_starts_while_the_api_server_is_away_and_none_is_forgotten(plane, home, vertex):
    vertex.add("before", on_delete=Sticks())
    with operator_in(home) as operator:
        home.create(NAME, SPEC)
        home.until(NAME, lambda _: accepted(home), "the first delete")
        plane.stop_apiserver()
        try:
            vertex.remove("before")
            vertex.add("during")
            wait_for(lambda: operator.metric("leader") == 0 and outcomes(operator), "the lease to lapse")
            assert (vertex.deletes, operator.get("/healthz")[0]) == (["before"], 200)
        finally:
            plane.start_apiserver()
        home.until(NAME, lambda policy: reaped_total(policy) == 2, "both to be counted")
        assert (vertex.deletes, outcomes(operator)) == (["before", "during"], ["Reaped"] * 2)
        operator.wait_ready()
        assert operator.end(signal.SIGTERM) == 0


@contextmanager
def behind_a_silent_watch(home, folder):
    """Yield a kubeconfig for a relay on loopback, which passes on all but a watch."""

    def relay(request):
        if "watch" in request.query:
            return Reply(delay=600)
        headers = {name: request.headers[name] for name in ("Authorization", "Accept", "Content-Type")}
        path = f"{request.path}?{urlencode(request.query, doseq=True)}"
        passed = {name: value for name, value in headers.items() if value}
        with home.api.open(request.method, path, request.body, passed) as connection:
            reply = connection.getresponse()
            return Reply(reply.status, reply.read(), {"Content-Type": "application/json"})

    with serving(relay) as url:
        config = json.loads(home.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": url}
        (folder / "kubeconfig").write_text(json.dumps(config))
        yield folder / "kubeconfig"


def test_silent_watch_hides_no_hold_and_no_deletion(home, vertex, tmp_path):
    def hold_at_the_second_look(call):
        if call.method == "get":
            vertex.before_call = None
            home.create("keeper", SPEC | {"suspend": True, "holds": [{"name": "cluster"}]})

    vertex.add("cluster")
    vertex.before_call = hold_at_the_second_look
    home.create(NAME, SPEC)
    with behind_a_silent_watch(home, tmp_path) as kubeconfig, Operator(kubeconfig, home.name):
        policy = home.until(NAME, lambda policy: policy["status"].get("recentDeletes"), "an outcome")
        assert "a hold in the policy" in policy["status"]["recentDeletes"][0]["message"]
        assert vertex.deletes == []

        home.delete("keeper")
        home.until(NAME, reaped_total, "the delete")


def test_status_damaged_while_the_operator_was_down_keeps_its_count(home, vertex):
    vertex.add("cluster")
    home.create(NAME, SPEC)
    nonsense = {"name": "x", "region": "y", "state": "z", "verdict": "Burn", "reason": "?", "message": ""}
    memory = {"clusters": {"us-central1": ["? ? ?"]}, "holds": [{"project": "acme-ml", "name": "*"}]}
    home.damage_status(
        NAME, {"summary": {"reapedTotal": 41}, "plan": [nonsense], "mode": "?", "memory": memory}
    )
    with operator_in(home):
        policy = home.until(NAME, lambda policy: reaped_total(policy) == 42, "the count to go on")
        assert condition(policy, "Ready") == "True Swept"


def test_missing_crd_and_denied_right_fail_healthz_until_they_are_mended(plane, home, vertex):
    def unhealthy_for(cause):
        status, text = operator.get("/healthz")
        return status == 503 and cause in text

    vertex.add("cluster")
    home.kubectl("delete", "rolebinding", home.name)
    with operator_in(home) as operator:
        operator.child.wait_until(
            lambda: unhealthy_for(f"may not update rayreappolicies/status in {home.name}")
        )
        plane.kubectl("delete", "--filename", CRD)
        try:
            home.bind(home)
            wait_for(
                lambda: unhealthy_for("the CRD rayreappolicies.rayreaper.dev is missing"), "the CRD's absence"
            )
        finally:
            install_crd(plane)
        operator.wait_ready()
        home.create(NAME, SPEC)
        home.until(NAME, reaped_total, "the delete")


def test_upgrade_that_lacks_the_states_crd_or_its_rights_fails_healthz_with_the_fix(plane, home, vertex):
    def healthz_says(*lines):
        return operator.get("/healthz") == (503, "".join(f"{line}\n" for line in lines))

    vertex.add("cluster")
    home.create(NAME, SPEC)
    role = json.loads(home.kubectl("get", "role", "ray-reaper", "--output=json"))["rules"]
    without = [rule for rule in role if rule["resources"] != ["rayreapstates"]]
    home.kubectl("patch", "role", "ray-reaper", "--patch", json.dumps({"rules": without}))
    plane.kubectl("delete", "crd", "rayreapstates.rayreaper.dev")
    with operator_in(home) as operator:
        try:
            missing = (
                "the CRD rayreapstates.rayreaper.dev is missing: install the chart, or manifests/crd.yaml"
            )
            operator.child.wait_until(lambda: healthz_says(missing))
        finally:
            install_crd(plane)
        denied = [
            f"the operator may not {verb} rayreapstates in {home.name}: add that to its Role"
            for verb in ("get", "create", "update")
        ]
        wait_for(lambda: healthz_says(*denied), "the missing rights")
        assert vertex.deletes == []

        home.kubectl("patch", "role", "ray-reaper", "--patch", json.dumps({"rules": role}))
        home.until(NAME, reaped_total, "the delete")


def test_tenant_without_its_role_binding_holds_up_only_its_own_projects(plane, home, vertex):
    theirs = SPEC | {"project": "team-project", "regions": ["us-east1"]}
    vertex.add("ours")
    vertex.add("theirs", project="team-project", region="us-east1")
    with Namespace(plane) as tenant:
        tenant.create(NAME, theirs | {"dryRun": True})
        home.create(NAME, SPEC)
        home.create("in-their-project", theirs)
        with Operator(home.kubeconfig, home.name, f"{tenant.name}=team-project") as operator:
            home.until(NAME, reaped_total, "the delete in a project that the tenant may not name")
            home.until("in-their-project", lambda p: tenant.name in json.dumps(p["status"]), "the cause")
            operator.wait_ready()
            assert (vertex.deletes, operator.get("/healthz")[0]) == (["ours"], 200)
            assert operator.metric("namespace_unreadable", namespace=tenant.name) == 1

            tenant.bind(home)
            tenant.until(NAME, lambda policy: policy["status"].get("lastSweepTime"), "the tenant's sweep")
            home.until("in-their-project", reaped_total, "the delete that waited")
            wait_for(
                lambda: operator.metric("namespace_unreadable", namespace=tenant.name) == 0, "the metric"
            )
            assert operator.log.count(f"in {tenant.name}: restore its Role and RoleBinding") == 1
            assert operator.end(signal.SIGTERM) == 0
