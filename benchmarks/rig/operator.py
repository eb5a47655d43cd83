"""A running operator as a user sees it: through the API server, its HTTP port and its log."""

import json
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any, Self

from ray_reaper.api.policy import API_VERSION, KIND, PLURAL, STATE_PLURAL
from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.pod import Pod
from ray_reaper.sandbox.process import SandboxError

NAMESPACE = "ray-reaper"
_PATIENCE = 180
_TRIES = 10
_BETWEEN_PROBES = 0.005  # a wait may be under-measured by this much
_POLICIES = f"/apis/{API_VERSION}/namespaces/{NAMESPACE}/{PLURAL}"
_STATES = f"/apis/{API_VERSION}/namespaces/{NAMESPACE}/{STATE_PLURAL}"


@dataclass(frozen=True, slots=True)
class Seen:
    """A status that has a plan, and when it came down the watch, by `time.time()`."""

    at: float
    status: dict[str, Any]

    @property
    def generation(self) -> int:
        return int(self.status["observedGeneration"])

    @property
    def ready(self) -> bool:
        return any(c["type"] == "Ready" and c["status"] == "True" for c in self.status["conditions"])


class Operator:
    """On the way out it deletes every policy, so that the next operator starts with none."""

    def __init__(self, plane: ControlPlane, pod: Pod) -> None:
        self.pod = pod
        self.seen: dict[str, list[Seen]] = {}  # by the policy's name
        config = json.loads(plane.kubeconfig.read_text())
        self._address = plane.server.removeprefix("https://")
        self._token = config["users"][0]["user"]["token"]
        self._tls = ssl.create_default_context(
            cafile=config["clusters"][0]["cluster"]["certificate-authority"]
        )
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def __enter__(self) -> Self:
        self.pod.process.wait_until(lambda: "ray_reaper_leader 1.0" in self.pod.get("/metrics")[1])
        self._watch = self._connect()
        events = self._request(self._watch, "GET", f"{_POLICIES}?watch=1&resourceVersion=0")
        self._watcher = threading.Thread(target=self._follow, args=(events,), daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._watch.sock.shutdown(socket.SHUT_RDWR)
        self._watcher.join()
        self._watch.close()
        self.pod.process.stop()
        self._call("DELETE", _POLICIES)
        self._call("DELETE", _STATES)  # no garbage collector runs here

    def apply(self, name: str, spec: dict[str, Any]) -> float:
        """Create a policy, and return the time just before it was sent."""
        policy = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}
        sent_at = time.time()
        self._call("POST", _POLICIES, json.dumps(policy))
        return sent_at

    def edit(self, name: str, fields: dict[str, Any]) -> None:
        self._call("PATCH", f"{_POLICIES}/{name}", json.dumps({"spec": fields}))

    def delete(self, name: str) -> None:
        self._call("DELETE", f"{_POLICIES}/{name}")

    def first(
        self, name: str, wanted: Callable[[Seen], bool] = lambda _: True, timeout: float = _PATIENCE
    ) -> Seen:
        """Wait for such a status of the policy."""
        self.wait_until(lambda: any(map(wanted, self.seen.get(name, ()))), timeout)
        return next(filter(wanted, self.seen[name]))

    def plans(self, name: str) -> list[Seen]:
        """Return the first status of each sweep. A trial or a delete can write more of them."""
        firsts = {seen.status["lastSweepTime"]: seen for seen in reversed(self.seen.get(name, ()))}
        return list(firsts.values())[::-1]

    def wait_until(self, reached: Callable[[], object], timeout: float = _PATIENCE) -> None:
        self.pod.process.wait_until(lambda: reached() or not self._watcher.is_alive(), timeout)
        if not self._watcher.is_alive():
            raise SandboxError("the API server ended the benchmark's watch")

    def sweeps(self) -> list[dict[str, Any]]:
        """Return the log line of each sweep so far."""
        lines = self.pod.process.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if '"event": "sweep.' in line]

    def longest_wait_until(self, reached: Callable[[], object]) -> float:
        """Ask /healthz again and again, and return the longest wait for an answer.

        The event loop serves it, so the Lease and every other policy would have waited as long.
        """
        longest, deadline = 0.0, time.monotonic() + _PATIENCE
        while not reached():
            asked_at = time.monotonic()
            if asked_at > deadline or self.pod.get("/healthz")[0] != 200:
                raise self.pod.process.error("is not healthy, or has stopped sweeping")
            longest = max(longest, time.monotonic() - asked_at)
            time.sleep(_BETWEEN_PROBES)
        return longest

    def stored_state(self, name: str) -> bytes:
        """Return the policy's RayReapState, with its metadata, as the API server sends it."""
        return self._call("GET", f"{_STATES}/{name}")

    def cpu_seconds(self) -> float:
        (amount,) = re.findall(r"^process_cpu_seconds_total (\S+)", self.pod.get("/metrics")[1], re.M)
        return float(amount)

    def megabytes(self, kind: str = "VmRSS") -> float:
        return megabytes_in(Path(f"/proc/{self.pod.process.pid}/status").read_text(), kind)

    def _follow(self, events: HTTPResponse) -> None:
        with suppress(OSError, HTTPException, ValueError):
            for line in events:
                at, policy = time.time(), json.loads(line)["object"]
                if "lastSweepTime" in policy.get("status", {}):
                    self.seen.setdefault(policy["metadata"]["name"], []).append(Seen(at, policy["status"]))

    def _call(self, method: str, path: str, body: str = "") -> bytes:
        with closing(self._connect()) as connection:
            return self._request(connection, method, path, body).read()

    def _connect(self) -> HTTPSConnection:
        return HTTPSConnection(self._address, context=self._tls)

    def _request(self, connection: HTTPSConnection, method: str, path: str, body: str = "") -> HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        for _ in range(_TRIES):
            connection.request(method, path, body or None, headers)
            response = connection.getresponse()
            if response.status != 429:  # which is the answer until a new CRD's storage is ready
                break
            response.read()
            time.sleep(1)
        if response.status >= 300:
            raise SandboxError(f"{method} {path} answered {response.status}: {response.read(500)!r}")
        return response


def megabytes_in(process_status: str, kind: str = "VmRSS") -> float:
    """Read the resident size, or with VmHWM its peak, from the text of Linux's /proc/PID/status."""
    (kibibytes,) = re.findall(rf"{kind}:\s*(\d+)", process_status)
    return int(kibibytes) * 1024 / 1e6
