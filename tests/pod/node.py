"""A Kubernetes cluster of one node: the sandbox's control plane, with controllers, a kubelet and containerd.

It takes over the network and /var/lib of wherever it runs, so it runs only under `python -m tests.pod`.
"""

import json
import socket
import subprocess
import tarfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.process import Child, SandboxError
from ray_reaper.sandbox.tools import tool
from tests.pod import images
from tests.pod.isolation import is_isolated
from tests.support.socket_bridge import bridging

# The API server reaches a kubelet by the node's name, and there is no DNS.
NAME = "localhost"
# The node's own address on the pods' bridge.
GATEWAY = "10.88.0.1"
# The address of the Service `kubernetes`, which the API server's certificate names.
_API = "10.0.0.1"
_PAUSE = "localhost/pause:1"
_RUNTIME = "/run/containerd/containerd.sock"
_FOLDER = Path("/var/lib/node")


class Node:
    plane: ControlPlane

    def __enter__(self):
        if not is_isolated():
            raise SandboxError("a kubelet would change this machine: run these tests with make pod")
        _FOLDER.mkdir()
        self._make_network()
        with ExitStack() as stack:
            runtime = stack.enter_context(self._containerd())
            self.plane = stack.enter_context(ControlPlane())
            stack.enter_context(self.forwarding(self.plane.server, (_API, 443)))
            for controller in self._controllers():
                stack.enter_context(controller)
            runtime.wait_until(Path(_RUNTIME).exists)
            self.load(images.pause_image(), _PAUSE)
            stack.enter_context(self._kubelet()).wait_until(self._takes_pods, 300)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def load(self, archive, name):
        """Give the node an image, as a pull would."""
        ctr = ("ctr", "--namespace=k8s.io", "images")
        with tarfile.open(archive) as files:
            (manifest,) = json.load(files.extractfile("manifest.json"))
        _run(*ctr, "import", archive)
        _run(*ctr, "tag", *manifest["RepoTags"], name)

    @contextmanager
    def forwarding(self, server, address=(GATEWAY, 0)):
        """Yield the host and port at which pods reach a server that listens on the node's loopback."""
        target = "127.0.0.1", int(server.rpartition(":")[2])
        listener = socket.create_server(address)
        with bridging(listener, lambda: socket.create_connection(target)):
            yield "{}:{}".format(*listener.getsockname())

    @contextmanager
    def api_cut_off_from_pods(self):
        """The kubelet, which uses loopback, still reports on them."""
        _run("ip", "address", "delete", _API, "dev", "lo")
        try:
            yield
        finally:
            _run("ip", "address", "add", _API, "dev", "lo")

    def _make_network(self):
        """There is no kube-proxy: the one Service that pods need is an address of the node itself."""
        for step in (
            "link set lo up",
            f"address add {_API} dev lo",
            # Without an address of its own, a bridge changes its address as pods come and go.
            "link add pods address 02:00:00:00:00:01 type bridge",
            f"address add {GATEWAY}/24 dev pods",
            "link set pods up",
        ):
            _run("ip", *step.split())
        addresses = {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": _API + "/32"}]}
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
        _write("cni/pods.conflist", json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))

    def _containerd(self):
        config = f"""
            version = 2
            [plugins."io.containerd.internal.v1.opt"]
            path = "{_FOLDER}/opt"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{_PAUSE}"
            disable_apparmor = true
            disable_cgroup = true
            restrict_oom_score_adj = true
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            # Debian's 1.1 drops nosuid when it makes a mount read-only, which a user namespace may not.
            options = {{ BinaryName = "{tool("runc")}" }}
            [plugins."io.containerd.grpc.v1.cri".cni]
            bin_dir = "{images.programs()}/usr/lib/cni"
            conf_dir = "{_FOLDER}/cni"
        """
        return _daemon("containerd", f"--config={_write('containerd.toml', config)}")

    def _controllers(self):
        (cluster,) = json.loads(self.plane.kubeconfig.read_text())["clusters"]
        flags = f"--kubeconfig={self.plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        authority = f"--root-ca-file={cluster['cluster']['certificate-authority']}"
        yield _daemon(tool("kube-controller-manager"), *flags, authority)
        yield _daemon(tool("kube-scheduler"), *flags)

    def _kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{_RUNTIME}",
            "address": "127.0.0.1",
            # The sandbox's API server has no client certificate to show.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "resolvConf": "",
            # It has no power over the machine's sysctls, cgroup controllers or firewall.
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "makeIPTablesUtilChains": False,
            "failSwapOn": False,
            # However full the machine's disk is, it keeps its pods, and the images that it could not pull.
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
        }
        return _daemon(
            tool("kubelet"),
            f"--config={_write('kubelet.json', json.dumps(config))}",
            f"--kubeconfig={self.plane.kubeconfig}",
            f"--hostname-override={NAME}",
            f"--node-ip={GATEWAY}",
            f"--volume-plugin-dir={_FOLDER}/volume-plugins",
        )

    def _takes_pods(self):
        """A node is tainted until the controller manager has seen that it is ready."""
        nodes = self.plane.get("/api/v1/nodes")["items"]
        return nodes and not nodes[0]["spec"].get("taints")


def _daemon(program, *flags):
    name = Path(program).name
    log = Path(f"/var/log/{name}.log")
    return Child(name, [program, *flags], log=log, env=images.programs_environment(), grace=0)


def _run(*command):
    subprocess.run(command, env=images.programs_environment(), stdout=subprocess.DEVNULL, check=True)


def _write(name, text):
    path = _FOLDER / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path
