"""The process under kopf, in this process, against a scripted API server. Resyncs find nothing there,
so whatever the manager hears of came by the watch."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from ray_reaper.api.policy import API_VERSION, GROUP, KIND, PLURAL, STATE_KIND, STATE_PLURAL, VERSION
from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.controller import handlers
from ray_reaper.controller.http import health
from ray_reaper.controller.kube.login import OperatorError
from ray_reaper.controller.manager import Manager, OperatorConfig
from ray_reaper.sandbox.process import free_ports
from ray_reaper.sweep.endpoints import Endpoints
from tests.support.http_server import Reply, serving
from tests.support.wait import wait_for

CRDS = {PLURAL: KIND, STATE_PLURAL: STATE_KIND}


def resources(kinds):
    common = {"singularName": "", "namespaced": True, "verbs": ["list", "watch", "patch"]}
    return Reply(200, {"resources": [common | {"name": name, "kind": kind} for name, kind in kinds.items()]})


class Scene:
    def __init__(self):
        (self.port,) = free_ports(1)
        self.crds = dict(CRDS)
        self.discovery_reply = None
        self.watch_replies = {}  # by namespace, in place of an event
        self.denied = set()
        self.heard = set()
        self.lease = None
        self.checks = 0
        self.pages_expire = 0  # how many listings have a second page that is gone

    def answer(self, request):
        path = request.path
        if "/leases" in path:
            if request.body:
                self.lease = request.json
            return Reply(200, self.lease) if self.lease else Reply(404, {"reason": "NotFound"})
        if path.endswith("reviews"):
            namespace = request.json["spec"]["resourceAttributes"]["namespace"]
            return Reply(201, {"status": {"allowed": namespace not in self.denied}})
        if "watch" in request.query:
            namespace = path.split("/")[-2]
            metadata = {"namespace": namespace, "name": "p", "uid": namespace, "generation": 1}
            event = Reply(200, {"type": "ADDED", "object": {"metadata": metadata}}, delay=0.05)
            return Reply(403) if namespace in self.denied else self.watch_replies.get(namespace, event)
        if "continue" in request.query:
            return Reply(410, {"kind": "Status", "reason": "Expired", "code": 410})
        if request.query.get("limit") == ["50"] and self.pages_expire:
            self.pages_expire -= 1
            return Reply(200, {"items": [], "metadata": {"resourceVersion": "1", "continue": "old"}})
        self.checks += path == "/apis"
        version = {"groupVersion": API_VERSION, "version": VERSION}
        group = {"name": GROUP, "versions": [version], "preferredVersion": version}
        return {
            "/api": Reply(200, {"versions": ["v1"]}),
            "/api/v1": resources({"namespaces": "Namespace"}),
            "/apis": self.discovery_reply or Reply(200, {"groups": [group] if self.crds else []}),
            f"/apis/{API_VERSION}": resources(self.crds),
        }.get(path, Reply(200, {"items": [], "metadata": {"resourceVersion": "1"}}))

    def probe(self, path="/readyz"):
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()
        return ""

    def more_checks(self):
        enough = self.checks + 3
        wait_for(lambda: self.checks > enough, "more checks")

    def operate(self, namespaces=("home", "tenant")):
        config = OperatorConfig(Tenants.parse(namespaces), Endpoints.from_environment())
        handlers.Operator(config, "127.0.0.1", self.port).run()

    def run(self, script):
        """kopf takes signals on the main thread only, so the script runs on another, and then sends one."""

        def then_stop():
            wait_for(self.probe, "the port")
            try:
                script()
            finally:
                if self.probe():
                    os.kill(os.getpid(), signal.SIGTERM)

        with ThreadPoolExecutor() as pool:
            scripted = pool.submit(then_stop)
            self.operate()
            scripted.result()
        assert self.lease["spec"]["holderIdentity"] == ""


@pytest.fixture
def scene(vertex, tmp_path, monkeypatch):
    scene = Scene()
    monkeypatch.setattr(handlers, "_RETRY_AFTER", 0.01)
    monkeypatch.setattr(health, "_CHECK_EVERY", 0.05)
    monkeypatch.setattr(health, "_RECHECK_EVERY", 0.05)
    monkeypatch.setattr(Manager, "changed", lambda _, ref: scene.heard.add(ref.namespace))
    with serving(scene.answer) as url:
        config = {
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "contexts": [{"name": "x", "context": {"cluster": "c"}}],
            "current-context": "x",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        yield scene


def test_tenant_that_refuses_is_logged_once_and_watched_when_it_relents(scene, caplog):
    def script():
        wait_for(lambda: scene.heard == {"home"}, "the home namespace's event")
        scene.more_checks()
        assert (scene.probe("/healthz"), scene.probe("/readyz")) == ("ok\n", "ok\n")
        scene.denied.clear()
        wait_for(lambda: "tenant" in scene.heard, "the tenant's event")

    scene.denied.add("tenant")
    scene.run(script)
    assert sum("tenant" in line and "RoleBinding" in line for line in caplog.messages) == 1


def test_listing_whose_next_page_has_expired_starts_again(scene):
    scene.pages_expire = 3
    scene.run(lambda: wait_for(lambda: scene.heard == {"home", "tenant"}, "both namespaces' events"))
    assert scene.pages_expire == 0


@pytest.mark.parametrize(("installed", "missing"), [({}, PLURAL), ({PLURAL: KIND}, STATE_PLURAL)])
def test_missing_crd_is_named_and_policies_are_watched_once_it_is_installed(scene, installed, missing):
    def script():
        scene.more_checks()
        assert f"CRD {missing}.rayreaper.dev" in scene.probe("/healthz")
        scene.crds = CRDS
        wait_for(lambda: scene.heard, "an event")

    scene.crds = installed
    scene.run(script)


@pytest.mark.parametrize(("status", "healthz"), [(401, "are refused"), (403, "are refused"), (503, "ok\n")])
def test_refused_credentials_fail_healthz_but_an_outage_fails_only_readyz(scene, status, healthz):
    def script():
        scene.more_checks()
        assert healthz in scene.probe("/healthz") and str(status) in scene.probe("/readyz")

    scene.discovery_reply = Reply(status)
    scene.run(script)


def test_sigterm_while_the_crd_is_awaited_releases_the_lease(scene):
    scene.crds = {}
    scene.run(lambda: wait_for(lambda: scene.lease, "the Lease"))


@pytest.mark.parametrize("status", [400, 401, 404, 502])
def test_watch_that_keeps_failing_shows_on_healthz_until_it_works(scene, caplog, status):
    def script():
        wait_for(lambda: "watch" in scene.probe("/healthz"), "the failure")
        scene.watch_replies.clear()
        wait_for(lambda: "home" in scene.heard and scene.probe() == "ok\n", "the recovery")

    scene.watch_replies["home"] = Reply(status)
    scene.run(script)
    assert caplog.text.count(f"HTTP {status}") == 1


@pytest.mark.slow
def test_error_that_ends_kopf_is_told_in_a_line_after_an_orderly_stop(scene, caplog):
    error = {"type": "ERROR", "object": {"code": 500, "message": "etcd is lost"}}
    scene.watch_replies["home"] = Reply(200, error, delay=0.2)
    with pytest.raises(OperatorError, match="etcd is lost"):
        scene.operate(["home"])
    assert scene.lease["spec"]["holderIdentity"] == "" and "etcd is lost" in caplog.text
    assert not [each for each in caplog.records if each.exc_info and not each.name.startswith("kopf")]
