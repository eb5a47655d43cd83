"""A namespace on a real API server, with the operator's least rights and an eye on every status."""

import itertools
import json
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from ray_reaper.core.state.codec import decode_state
from tests.support.operator_checks import check_status
from tests.support.wait import wait_for

CRD = Path(__file__).parents[2] / "manifests/crd.yaml"
_GROUP = "rayreaper.dev"
_RULES = [
    {"apiGroups": [_GROUP], "resources": ["rayreappolicies"], "verbs": ["get", "list", "watch"]},
    {"apiGroups": [_GROUP], "resources": ["rayreappolicies/status"], "verbs": ["update"]},
    {"apiGroups": [_GROUP], "resources": ["rayreapstates"], "verbs": ["get", "create", "update"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
    {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["hook"], "verbs": ["get"]},
    {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["ray-reaper-pause"], "verbs": ["get"]},
    {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]},
    {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "resourceNames": ["ray-reaper"],
        "verbs": ["get", "update"],
    },
]
_numbers = itertools.count(1)


def install_crd(plane, file=CRD):
    plane.kubectl("apply", "--server-side", "--filename", file)
    plane.kubectl("wait", "--for=condition=Established", "--filename", file)


class Api:
    """Raw calls as the administrator, which are much quicker to poll with than kubectl."""

    def __init__(self, plane):
        config = json.loads(plane.kubeconfig.read_text())
        self._port = urlsplit(plane.server).port
        self._tls = ssl.create_default_context(
            cafile=config["clusters"][0]["cluster"]["certificate-authority"]
        )
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._authorization = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}

    def open(self, method, path, body=None, headers=None):
        connection = HTTPSConnection("127.0.0.1", self._port, timeout=30, context=self._tls)
        connection.request(method, path, body, self._authorization | (headers or {}))
        return closing(connection)

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with self.open(method, path, body and json.dumps(body), {"Content-Type": kind}) as connection:
            reply = connection.getresponse()
            content = reply.read()
        assert reply.status < 300, content
        return json.loads(content)


class Namespace:
    """On leaving it, every status that was written in it is held to the conventions."""

    def __init__(self, plane):
        self.plane = plane
        self.api = Api(plane)
        self.name = f"operator-{next(_numbers)}"
        self._policies = f"/apis/{_GROUP}/v1alpha1/namespaces/{self.name}/rayreappolicies"
        self._states = f"/apis/{_GROUP}/v1alpha1/namespaces/{self.name}/rayreapstates"
        self._core = f"/api/v1/namespaces/{self.name}"
        self._seen = []
        self._by_hand = set()  # uid and resource version
        self._closing = threading.Event()

    def __enter__(self):
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}"
        named = {"metadata": {"name": "ray-reaper"}}
        self.api.call("POST", f"{self._core}/serviceaccounts", named)
        self.api.call("POST", f"{rbac}/roles", named | {"rules": _RULES})
        self.bind(self)
        self.kubeconfig = self.plane.kubeconfig_for(self.name, "ray-reaper")
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *exc_info):
        self._closing.set()
        self._watcher.join()
        last = {}
        for policy in self._seen:
            metadata = policy["metadata"]
            before = last.get(metadata["uid"])
            by_hand = (metadata["uid"], metadata["resourceVersion"]) in self._by_hand
            if not by_hand and before and before["status"] != policy["status"]:
                damaged = (metadata["uid"], before["metadata"]["resourceVersion"]) in self._by_hand
                check_status(policy, None if damaged else before)
            last[metadata["uid"]] = policy

    def bind(self, home):
        """Give this namespace's Role to the operator that lives in `home`."""
        binding = {
            "metadata": {"name": home.name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "ray-reaper"},
            "subjects": [{"kind": "ServiceAccount", "name": "ray-reaper", "namespace": home.name}],
        }
        self.api.call(
            "POST", f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}/rolebindings", binding
        )

    def kubectl(self, *args):
        return self.plane.kubectl("--namespace", self.name, *args).stdout

    def create(self, name, spec):
        policy = {"apiVersion": f"{_GROUP}/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": name}}
        self.api.call("POST", self._policies, policy | {"spec": spec})

    def edit(self, name, **fields):
        self.api.call("PATCH", f"{self._policies}/{name}", {"spec": fields})

    def damage_status(self, name, patch):
        metadata = self.api.call("PATCH", f"{self._policies}/{name}/status", {"status": patch})["metadata"]
        self._by_hand.add((metadata["uid"], metadata["resourceVersion"]))

    def delete(self, name):
        self.api.call("DELETE", f"{self._policies}/{name}")

    def get(self, name):
        return self.api.call("GET", f"{self._policies}/{name}")

    def state(self, name):
        """What the policy's RayReapState holds. It is written before the status that shows it."""
        return decode_state(self.api.call("GET", f"{self._states}/{name}"))

    def until(self, name, holds, what, timeout=60):
        """Wait for something to be true of a policy, and return the policy."""
        __tracebackhide__ = True
        try:
            return wait_for(lambda: holds(policy := self.get(name)) and policy, what, timeout)
        except AssertionError as error:
            raise AssertionError(
                f"{error}\n{json.dumps(self.get(name)['status'], indent=1)[:6000]}"
            ) from None

    def events(self, name):
        events = self.api.call("GET", f"{self._core}/events?fieldSelector=involvedObject.name={name}")
        return sorted(event["reason"] for event in events["items"])

    def _watch(self):
        since = "0"
        while not self._closing.wait(0.05):
            path = f"{self._policies}?watch=true&timeoutSeconds=1&resourceVersion={since}"
            with suppress(OSError, HTTPException), self.api.open("GET", path) as connection:
                reply = connection.getresponse()
                for event in map(json.loads, reply if reply.status == 200 else ()):
                    since = event["object"]["metadata"].get("resourceVersion", "0")
                    if event["type"] in ("ADDED", "MODIFIED"):
                        self._seen.append(event["object"])
