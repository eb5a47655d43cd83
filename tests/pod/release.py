"""A Helm release in a namespace of its own, as a person with kubectl sees it."""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from ray_reaper.core.state.codec import decode_state
from tests.pod import images
from tests.support.operator_cluster import Api
from tests.support.wait import wait_for

# Long enough for the slowest thing waited for, a restart by the liveness probe, on a busy machine.
PATIENCE = 300
SPEC = {
    "project": "acme-ml",
    "regions": ["us-central1"],
    "selector": {"matchAll": True},
    "interval": "2s",
    "dryRun": False,
}


@dataclass(frozen=True)
class Build:
    """A checkout's chart, and its image under the tag that the chart asks for by default."""

    chart: Path
    repository: str
    version: str

    @classmethod
    def load(cls, node, source, repository):
        chart = source / "charts/ray-reaper"
        version = yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"]
        build = cls(chart, repository, version)
        node.load(images.operator_image(source), build.image)
        return build

    @property
    def image(self):
        return f"{self.repository}:{self.version}"


class Release:
    def __init__(self, plane, namespace, variables):
        assert variables["VERTEX_EMULATOR_HOST"] and variables["STORAGE_EMULATOR_HOST"], (
            "it would call Google"
        )
        self.namespace = namespace
        self._plane, self._api, self._variables = plane, Api(plane), variables
        self._pods = {}  # every one seen, by uid
        plane.kubectl("create", "namespace", namespace)
        plane.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")

    def install(self, build, **values):
        variables = [{"name": name, "value": value} for name, value in self._variables.items()]
        self._helm("install", build, "--values=-", stdin=json.dumps({"extraEnv": variables, **values}))

    def upgrade(self, build, *flags):
        self._helm("upgrade", build, "--reset-then-reuse-values", *flags)

    def uninstall(self):
        self._plane.helm("uninstall", "ray-reaper", f"--namespace={self.namespace}", "--ignore-not-found")
        wait_for(lambda: not self.pods(), "the pods to go", PATIENCE)

    def _helm(self, verb, build, *flags, stdin=None):
        where = f"--namespace={self.namespace}", f"--set=image.repository={build.repository}"
        result = self._plane.helm(verb, "ray-reaper", build.chart, *where, "--wait", *flags, stdin=stdin)
        assert "PodSecurity" not in result.stderr
        self.pods()

    def kubectl(self, *arguments, stdin=None):
        return self._plane.kubectl(f"--namespace={self.namespace}", *arguments, stdin=stdin).stdout

    def apply(self, name, **spec):
        policy = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": name}}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(policy | {"spec": SPEC | spec}))

    def policy(self, name):
        return self._get("apis/rayreaper.dev/v1alpha1", f"rayreappolicies/{name}")

    def states(self):
        found = self._get("apis/rayreaper.dev/v1alpha1", "rayreapstates")["items"]
        return {each["metadata"]["name"]: decode_state(each) for each in found}

    def until(self, name, holds, what):
        """Wait for something to be true of a policy, and return the policy."""
        return wait_for(lambda: holds(policy := self.policy(name)) and policy, what, PATIENCE)

    def swept(self, name):
        """Ask for a sweep, and return the policy after it."""
        request = os.urandom(4).hex()
        self.kubectl("annotate", "--overwrite", "rrp", name, f"rayreaper.dev/sweep-requested-at={request}")
        return self.until(name, lambda p: p["status"].get("lastHandledSweepRequest") == request, "a sweep")

    def events(self, reason):
        found = self._get("api/v1", f"events?fieldSelector=reason={reason}")["items"]
        return [event["message"] for event in found]

    def pods(self):
        """Those that exist, terminating ones too."""
        found = self._get("api/v1", "pods")["items"]
        for each in found:
            self._pods.setdefault(each["metadata"]["uid"], Pod()).update(each)
        return [self._pods[each["metadata"]["uid"]] for each in found]

    def only_pod(self):
        (pod,) = wait_for(lambda: len(pods := self.pods()) == 1 and pods, "one pod", PATIENCE)
        return pod

    def pod_when(self, holds, what):
        return wait_for(lambda: next(filter(holds, self.pods()), None), what, PATIENCE)

    def leader(self):
        """The ready pod that the Lease names."""
        return self.pod_when(lambda pod: pod.ready and pod.name == self._holder(), "a leader")

    def _holder(self):
        leases = self._get("apis/coordination.k8s.io/v1", "leases")["items"]
        return leases and leases[0]["spec"].get("holderIdentity", "").partition("_")[0]

    def evict(self, pod):
        """Return whether the disruption budget allowed it."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod.name}/eviction"
        with self._api.open("POST", path, json.dumps(eviction)) as connection:
            status = connection.getresponse().status
        assert status in (201, 429)
        return status == 201

    def logs(self):
        return {pod.name: pod.log for pod in self._pods.values()}

    def _get(self, api, what):
        return self._api.call("GET", f"/{api}/namespaces/{self.namespace}/{what}")


class Pod:
    """As it was when its release last listed it. Its log outlives it."""

    def update(self, pod):
        metadata, status = pod["metadata"], pod["status"]
        self.name, self.uid, self.address = metadata["name"], metadata["uid"], status.get("podIP")
        self.image = pod["spec"]["containers"][0]["image"]
        (self.container,) = status.get("containerStatuses", [{}])
        self.ready = self.container.get("ready", False) and "deletionTimestamp" not in metadata
        self.restarts = self.container.get("restartCount", 0)
        # The kubelet deletes a pod's log with the pod, but not these second names for it.
        self._kept = Path("/var/log/kept", self.uid)
        self._kept.mkdir(parents=True, exist_ok=True)
        for log in Path("/var/log/pods").glob(f"*_{self.uid}/operator/*.log"):
            if not (self._kept / log.name).exists():
                os.link(log, self._kept / log.name)

    @property
    def log(self):
        """Without the time, stream and flag that containerd puts before each line."""
        lines = (line for file in sorted(self._kept.iterdir()) for line in file.read_text().split("\n")[:-1])
        return "\n".join(line.split(" ", 3)[3] for line in lines)

    def audit(self):
        lines = map(json.loads, self.log.splitlines())
        return [line for line in lines if line.get("event", "").startswith("delete.")]

    @property
    def process(self):
        """The operator's folder in the node's /proc."""
        container = self.container["containerID"].removeprefix("containerd://")
        pid = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io", container, "init.pid").read_text()
        return Path("/proc", pid)

    def get(self, path):
        with closing(HTTPConnection(self.address, 8080, timeout=30)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def metric(self, name):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return sum(s.value for family in families for s in family.samples if s.name == f"ray_reaper_{name}")
