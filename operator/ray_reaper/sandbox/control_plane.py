"""A real Kubernetes API on loopback: etcd and kube-apiserver, with RBAC. No pod ever runs."""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ray_reaper.sandbox.process import Child, SandboxError, accepts_connections, free_ports
from ray_reaper.sandbox.tools import tool


class ControlPlane:
    """Serves at `server`; `kubeconfig` is an administrator's. All its data ends with it."""

    server: str
    kubeconfig: Path

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._token = secrets.token_hex(16)

    def __enter__(self) -> Self:
        # Before the ports are chosen, so that a download leaves no time for someone to take them.
        etcd, apiserver = tool("etcd"), tool("kube-apiserver")
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="ray-reaper-kubernetes-")))
            # The API server writes this at its first start: its certificate, and the authority that signed.
            self._certificate = self._folder / "certificates" / "apiserver.crt"
            self._port, etcd_port, peer_port = free_ports(3)
            self.server = f"https://127.0.0.1:{self._port}"
            self.kubeconfig = self._write_kubeconfig("admin", self._token, "default")

            store = stack.enter_context(self._etcd(etcd, etcd_port, peer_port))
            store.wait_until(lambda: accepts_connections(etcd_port))
            self._apiserver = self._kube_apiserver(apiserver, etcd_port)
            stack.callback(self.stop_apiserver)
            self.start_apiserver()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def stop_apiserver(self) -> None:
        """Kill the API server, which breaks every watch. etcd keeps the data."""
        self._apiserver.stop()

    def start_apiserver(self) -> None:
        """Start the API server on its usual port, unless it is running, and wait until it is ready."""
        if not self._apiserver.running:
            self._apiserver.start()
        self._apiserver.wait_until(self._is_ready)

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the administrator. With `check`, a failure raises with what it printed."""
        return self._run("kubectl", args, stdin, check)

    def helm(
        self, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self._run("helm", args, stdin, check)

    def get(self, path: str) -> Any:
        """The JSON at a path of the API. It is far cheaper to poll with than kubectl."""
        try:
            status, body = self._request(path)
        except OSError as error:
            raise self._apiserver.error(f"did not answer: {error}") from error
        if status != 200:
            raise SandboxError(f"GET {path} answered {status}: {body.decode(errors='replace')}")
        return json.loads(body)

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with the rights of an existing service account and no more."""
        token = self.kubectl("create", "token", service_account, "--namespace", namespace, "--duration=24h")
        return self._write_kubeconfig(f"{namespace}_{service_account}", token.stdout.strip(), namespace)

    def _etcd(self, program: Path, port: int, peer_port: int) -> Child:
        url, peer_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
        flags = {
            "data-dir": self._folder / "etcd",
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
            "unsafe-no-fsync": "true",
        }
        # etcd 3.4 refuses to start on Arm without this.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"}
        return Child("etcd", _command(program, flags), log=self._folder / "etcd.log", env=env, grace=0)

    def _kube_apiserver(self, program: Path, etcd_port: int) -> Child:
        tokens = self._folder / "tokens.csv"
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        key = self._folder / "service-accounts.key"
        signer = ec.generate_private_key(ec.SECP256R1())
        key.write_bytes(signer.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
        flags = {
            "etcd-servers": f"http://127.0.0.1:{etcd_port}",
            "bind-address": "127.0.0.1",
            "secure-port": self._port,
            # Left alone it looks for an outside address to publish, and fails on a machine with none.
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "cert-dir": self._certificate.parent,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-account-issuer": self.server,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        log = self._folder / "kube-apiserver.log"
        # No grace: with a watch open, an orderly shutdown takes a minute.
        return Child("kube-apiserver", _command(program, flags), log=log, env={}, grace=0)

    def _is_ready(self) -> bool:
        # The default namespace appears a moment after the server calls itself ready.
        return all(self._request(path)[0] == 200 for path in ("/readyz", "/api/v1/namespaces/default"))

    def _request(self, path: str) -> tuple[int, bytes]:
        context = ssl.create_default_context(cafile=self._certificate)
        # Python 3.13's strict mode refuses the certificates that the API server makes for itself.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        with closing(HTTPSConnection("127.0.0.1", self._port, timeout=30, context=context)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            reply = connection.getresponse()
            return reply.status, reply.read()

    def _write_kubeconfig(self, user: str, token: str, namespace: str) -> Path:
        cluster = {"server": self.server, "certificate-authority": str(self._certificate)}
        context = {"cluster": "sandbox", "user": user, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        path = self._folder / f"{user}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _run(
        self, name: str, args: tuple[str | Path, ...], stdin: str | None, check: bool
    ) -> subprocess.CompletedProcess[str]:
        # Nothing of the user's environment: HELM_KUBEAPISERVER, say, would win over our kubeconfig.
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self._folder),
            "KUBECONFIG": str(self.kubeconfig),
        }
        result = subprocess.run(
            [tool(name), *args], input=stdin or "", env=env, capture_output=True, text=True, timeout=120
        )
        if check and result.returncode != 0:
            raise SandboxError(f"{name} {' '.join(map(str, args))} failed:\n{result.stderr or result.stdout}")
        return result


def _command(program: Path, flags: dict[str, object]) -> list[str]:
    return [str(program), *(f"--{flag}={value}" for flag, value in flags.items())]
