"""The stand-ins under Google's own host names, for programs that have no emulator setting.

A program runs in a network namespace with loopback only, and has a key file that is made here. Its one way
out is a proxy, which joins each of Google's hosts to a stand-in, resolves no name, and refuses all else.
"""

import json
import os
import re
import socket
import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ray_reaper.api.values.regions import VERTEX_REGIONS
from ray_reaper.sandbox.process import Child
from ray_reaper.sandbox.storage import StorageServer
from ray_reaper.sandbox.vertex import Provisions, VertexServer, wire
from tests.support.dashboard import Dashboard
from tests.support.google_namespace import PROXY_PORT
from tests.support.http_server import Reply, serving
from tests.support.private_ca import PrivateCA
from tests.support.ray_head import unshare_command
from tests.support.socket_bridge import accepting, join, unix_listener
from tests.support.wait import wait_for

PROJECT = "acme-ml"
DASHBOARD_HOST = "f2c5-dot-us-central1.aiplatform-training.googleusercontent.com"

_ROOT = Path(__file__).parents[2]
_TOKEN = "made-here"
_TIMEOUT = 480


class LocalGoogle:
    """Has `vertex` and `storage`. Every cluster that a program creates has `ray` as its dashboard."""

    def __init__(self, *buckets: str, ray: Dashboard | None = None):
        self.ray = ray or Dashboard()
        self.refused: list[str] = []  # the first line of each request that the proxy turned away
        self._buckets = buckets
        self._numbers = count(1)

    def __enter__(self):
        with ExitStack() as stack:
            # Not pytest's folder: the socket's path under it could be too long.
            self.folder = Path(stack.enter_context(TemporaryDirectory(prefix="google-")))
            self._ca = PrivateCA(self.folder)
            self._addresses = self._serve(stack)
            (self.folder / "key.json").write_text(json.dumps(_service_account_key()))
            stack.enter_context(accepting(unix_listener(self.folder / "proxy.sock"), self._tunnel))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def start(self, *command, **variables: str) -> Child:
        """Start it in `folder`, with none of our own environment but the search paths."""
        inside = [sys.executable, "-c", _ENTER, self.folder / "proxy.sock", self.folder, *command]
        log, environment = self.folder / f"{next(self._numbers)}.log", self._environment() | variables
        child = Child(Path(command[0]).name, [*unshare_command(), *inside], log=log, env=environment, grace=0)
        return self._stack.enter_context(child)

    def finish(self, child: Child, exit_code: int = 0) -> str:
        """Wait for its end, and return what it wrote to both streams."""
        wait_for(lambda: not child.running, f"{child.name} to end", _TIMEOUT)
        output = child.log.read_text()
        assert child.returncode == exit_code, output
        return output

    def run(self, *command, exit_code: int = 0, **variables: str) -> str:
        return self.finish(self.start(*command, **variables), exit_code)

    def provision(self, **changes) -> None:
        """Change what becomes of the clusters that are created from now on."""
        self.vertex.on_create = replace(self.vertex.on_create, **changes)

    def _serve(self, stack: ExitStack) -> dict[str, str]:
        """Start the stand-ins, and return their addresses by a pattern for their hosts."""
        https = self._ca.server_context(host="*.googleapis.com")
        over_grpc = grpc.ssl_server_credentials([self._ca.issue("*.googleapis.com")])
        self.vertex = stack.enter_context(VertexServer(over_grpc))
        self.vertex.on_create = Provisions(dashboard=DASHBOARD_HOST)
        self.storage = stack.enter_context(StorageServer(*self._buckets, tls=https))
        dashboard = serving(self._guard_dashboard, self._ca.server_context(host=DASHBOARD_HOST))
        regions = "|".join(VERTEX_REGIONS)
        return {
            rf"(({regions})-aiplatform|cloudresourcemanager)\.googleapis\.com": self.vertex.address,
            # In a region that does not exist, Google's front end answers, but knows no method.
            r"[a-z0-9-]+-aiplatform\.googleapis\.com": stack.enter_context(wire.serving({}, over_grpc)),
            r"storage\.googleapis\.com": self.storage.url,
            r"(oauth2|iamcredentials)\.googleapis\.com": stack.enter_context(serving(_issue_token, https)),
            re.escape(DASHBOARD_HOST): stack.enter_context(dashboard),
        }

    def _guard_dashboard(self, request):
        signed_in = request.headers["Authorization"] == f"Bearer {_TOKEN}"
        return self.ray.answer(request) if signed_in else Reply(401, "Unauthorized")

    def _tunnel(self, connection: socket.socket) -> None:
        with connection.makefile("rb", buffering=0) as lines:
            request = lines.readline().decode().strip()
            while lines.readline().strip():
                pass
        for hosts, address in self._addresses.items():
            if re.fullmatch(rf"CONNECT {hosts}:443 HTTP/1\.[01]", request):
                with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as stand_in:
                    connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    return join(connection, stand_in)
        if request:  # A program that is ending may connect and ask for nothing.
            self.refused.append(request)
        return connection.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    def _environment(self) -> dict[str, str]:
        trusting = ("RAY_REAPER_CA_FILE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
        return {
            **{name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
            **dict.fromkeys(trusting, str(self._ca.file)),
            **dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{PROXY_PORT}"),
            **dict.fromkeys(("HOME", "TMPDIR"), str(self.folder)),
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.folder / "key.json"),
            "NO_GCE_CHECK": "true",
            "RAY_USAGE_STATS_ENABLED": "0",
        }


# PYTHONPATH would reach the command too, which must find only what is installed.
_ENTER = f"""
import runpy, sys
sys.path.insert(0, {str(_ROOT)!r})
runpy.run_module("tests.support.google_namespace", run_name="__main__")
"""


def _issue_token(request):
    if request.path == "/token":
        return Reply(body={"access_token": _TOKEN, "expires_in": 3600})
    if request.path.endswith(":generateAccessToken"):
        return Reply(body={"accessToken": _TOKEN, "expireTime": "2999-01-01T00:00:00Z"})
    return Reply(404, "Not Found")


def _service_account_key() -> dict[str, str]:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {
        "type": "service_account",
        "project_id": PROJECT,
        "client_email": f"launcher@{PROJECT}.iam.gserviceaccount.com",
        "private_key": pem.decode(),
        "token_uri": "https://oauth2.googleapis.com/token",
    }
