"""What a kubelet would do with the chart's Deployment, without a container."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.process import Child, SandboxError, free_ports

_LOOPBACK = "127.0.0.1"
ENTRYPOINT = (sys.executable, "-P", "-c", "from ray_reaper.cli.main import main; main()")


@dataclass(frozen=True)
class Pod:
    process: Child
    args: list[str]
    port: int

    def get(self, path: str) -> tuple[int, str]:
        with closing(HTTPConnection(_LOOPBACK, self.port, timeout=10)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()


def loopback_values() -> list[str]:
    """Helm's flags for a release that `running_pod` can run."""
    return [f"--set=http.host={_LOOPBACK}", f"--set=http.port={free_ports(1)[0]}"]


@contextmanager
def running_pod(plane: ControlPlane, namespace: str, emulators: Mapping[str, str]) -> Iterator[Pod]:
    """Run the Deployment's arguments and variables with only its account's token, until its probes pass."""
    deployment = plane.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/ray-reaper")
    spec = deployment["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    if f"--http-host={_LOOPBACK}" not in container["args"]:
        raise SandboxError(f"the Deployment would listen beyond loopback: set http.host={_LOOPBACK}")
    env = {name: value for name, value in os.environ.items() if not _leads_elsewhere(name)}
    env |= {each["name"]: each["value"] for each in container.get("env", ()) if "value" in each}
    env |= {**emulators, "KUBECONFIG": str(plane.kubeconfig_for(namespace, spec["serviceAccountName"]))}

    with TemporaryDirectory(prefix="ray-reaper-pod-") as folder:
        command = [*ENTRYPOINT, *container["args"]]
        with Child("The operator", command, log=Path(folder, "operator.log"), env=env) as process:
            pod = Pod(process, container["args"], container["ports"][0]["containerPort"])
            paths = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness")]
            process.wait_until(lambda: all(pod.get(path)[0] == 200 for path in paths))
            yield pod


def _leads_elsewhere(variable: str) -> bool:
    return variable.startswith("KUBERNETES_") or variable.lower().endswith("_proxy")
