"""Calls through the `kubernetes` client, as raw JSON: its models would cost more time than a sweep does."""

import asyncio
import json
from base64 import b64decode
from collections.abc import Mapping
from datetime import UTC, datetime

import aiohttp
from kubernetes.aio.client import ApiClient
from kubernetes.aio.config.config_exception import ConfigException

from ray_reaper._version import __version__
from ray_reaper.api.policy import API_VERSION, KIND, PLURAL, STATE_KIND, STATE_PLURAL
from ray_reaper.api.values.text import one_line
from ray_reaper.api.values.times import format_time
from ray_reaper.backends.kube.api import ConflictError, Json, KubeError, PolicyRef
from ray_reaper.views.events import Event

_TIMEOUT = 5.0
_CALLS_AT_ONCE = 16
_LONGEST_EVENT = 1024
_TYPE = {"apiVersion": API_VERSION, "kind": KIND}
_METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class Client:
    """Is both `Kube` and `LeaderLock`. Calls queue within a client, so the Lease should have its own."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        api.user_agent = f"ray-reaper/{__version__}"
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def list_policies(self, namespace: str) -> list[PolicyRef]:
        listing = await self._call("GET", _policies(namespace), accept=_METADATA_ONLY.format("List"))
        return [PolicyRef.of(item) for item in listing.get("items") or ()]

    async def served_plurals(self) -> set[str]:
        """Look for the CRDs as kopf does, by discovery, which takes no Role."""
        groups = (await self._call("GET", "/apis")).get("groups", ())
        if not any(each["groupVersion"] == API_VERSION for group in groups for each in group["versions"]):
            return set()
        return {
            each["name"] for each in (await self._call("GET", f"/apis/{API_VERSION}")).get("resources", ())
        }

    async def get_policy(self, namespace: str, name: str) -> Json | None:
        return await self._find(f"{_policies(namespace)}/{name}")

    async def put_status(self, ref: PolicyRef, resource_version: str, status: Json) -> str:
        body = {**_TYPE, "metadata": {**_names(ref), "resourceVersion": resource_version}, "status": status}
        path = f"{_policies(ref.namespace)}/{ref.name}/status"
        written = await self._call("PUT", path, body, _METADATA_ONLY.format(""))
        return str(written["metadata"]["resourceVersion"])

    async def get_state(self, namespace: str, name: str) -> Json | None:
        return await self._find(f"{_states(namespace)}/{name}")

    async def put_state(self, ref: PolicyRef, resource_version: str | None, document: Json) -> str:
        owner = {**_TYPE, "name": ref.name, "uid": ref.uid, "controller": True}
        metadata = {"namespace": ref.namespace, "name": ref.name, "ownerReferences": [owner]}
        method, path = "POST", _states(ref.namespace)
        if resource_version:
            method, path, metadata = (
                "PUT",
                f"{path}/{ref.name}",
                metadata | {"resourceVersion": resource_version},
            )
        body = {"apiVersion": API_VERSION, "kind": STATE_KIND, "metadata": metadata, **document}
        try:
            written = await self._call(method, path, body, _METADATA_ONLY.format(""))
        except _NoSuchObjectError as error:
            raise (ConflictError if resource_version else KubeError)(str(error), 404) from None
        return str(written["metadata"]["resourceVersion"])

    async def create_event(self, ref: PolicyRef, event: Event) -> None:
        now = format_time(datetime.now(UTC))
        body = {
            "metadata": {"generateName": f"{ref.name[:50].rstrip('.-')}-"},
            "involvedObject": {**_TYPE, **_names(ref)},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": one_line(event.message, _LONGEST_EVENT),
            "source": {"component": "ray-reaper"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._call("POST", f"/api/v1/namespaces/{ref.namespace}/events", body)

    async def get_config_map(self, namespace: str, name: str) -> dict[str, str] | None:
        found = await self._find(f"/api/v1/namespaces/{namespace}/configmaps/{name}")
        return None if found is None else dict(found.get("data", {}))

    async def get_secret(self, namespace: str, name: str) -> dict[str, bytes] | None:
        secret = await self._find(f"/api/v1/namespaces/{namespace}/secrets/{name}")
        if secret is None:
            return None
        return {key: b64decode(value or "") for key, value in secret.get("data", {}).items()}

    async def get_lease(self, namespace: str, name: str) -> Json | None:
        return await self._find(f"{_leases(namespace)}/{name}")

    async def put_lease(self, lease: Json) -> Json:
        metadata = lease["metadata"]
        if "resourceVersion" in metadata:
            return await self._call("PUT", f"{_leases(metadata['namespace'])}/{metadata['name']}", lease)
        return await self._call("POST", _leases(metadata["namespace"]), lease)

    async def may(self, attributes: Mapping[str, str]) -> bool:
        """Ask as `kubectl auth can-i` does."""
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        try:
            review = await self._call("POST", path, {"spec": {"resourceAttributes": attributes}})
        except KubeError as error:
            if error.code == 403:
                return True  # a cluster may forbid the question, which says nothing of the answer
            raise
        return bool(review["status"]["allowed"])

    async def _find(self, path: str) -> Json | None:
        try:
            return await self._call("GET", path)
        except _NoSuchObjectError:
            return None

    async def _call(
        self, method: str, path: str, body: Json | None = None, accept: str = "application/json"
    ) -> Json:
        try:
            async with self._turns, asyncio.timeout(_TIMEOUT):
                _, url, headers, *_ = await self._api.param_serialize(
                    method, path, header_params={"Accept": accept}, auth_settings=["BearerToken"]
                )
                async with (await self._api.call_api(method, url, headers, body)).response as response:
                    # The client follows a redirect, but only the API server's own status counts.
                    code, content = (*response.history, response)[0].status, await response.read()
        except TimeoutError:
            raise KubeError(f"the API server gave no answer in {_TIMEOUT:.0f}s") from None
        except (aiohttp.ClientError, OSError, ConfigException) as error:
            raise KubeError(f"the API server could not be reached: {one_line(error, 300)}") from None
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        if code < 300 and isinstance(answer, dict):
            return answer
        raise _error_of(code, answer if isinstance(answer, dict) else {}, content)


class _NoSuchObjectError(KubeError):
    pass


def _error_of(code: int, status: Json, content: bytes) -> KubeError:
    detail = status.get("message") or content[:300].decode(errors="replace")
    # Only the API server's own NotFound counts: a proxy's 404 must not read as "there is no pause".
    kind = _NoSuchObjectError if code == 404 and status.get("reason") == "NotFound" else KubeError
    return (ConflictError if code == 409 else kind)(f"{code} {one_line(detail, 300)}", code)


def _names(ref: PolicyRef) -> Json:
    return {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid}


def _policies(namespace: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{namespace}/{PLURAL}"


def _states(namespace: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{namespace}/{STATE_PLURAL}"


def _leases(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
