"""Vertex AI's persistent resources, one call at a time. The caller does the pacing and retries."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import grpc
from google.cloud.aiplatform_v1.services.persistent_resource_service import (
    PersistentResourceServiceAsyncClient,
)
from google.cloud.aiplatform_v1.services.persistent_resource_service.transports.grpc_asyncio import (
    PersistentResourceServiceGrpcAsyncIOTransport,
)
from google.cloud.aiplatform_v1.types import AcceleratorType, PersistentResource, ResourcePool
from google.protobuf import json_format

from ray_reaper.api.values.text import one_line
from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import LocationForbiddenError
from ray_reaper.cloud.rpc import Channels, GrpcApi
from ray_reaper.core.cluster import Pool, RayCluster

_HOST = "{region}-aiplatform.googleapis.com:443"
_API = GrpcApi(
    title="Vertex AI",
    service="aiplatform.googleapis.com",
    check_names="check the spelling of the project and the region, and that Vertex AI serves the region",
    check_path="check the region's name, the network path and Google's status page",
    unserved=LocationForbiddenError,
)
_GRANT = "grant aiplatform.persistentResources.{} on the project"
_STATES = {int(state): state.name for state in PersistentResource.State}  # type: ignore[attr-defined]
_ACCELERATORS = {int(kind): kind.name for kind in AcceleratorType}  # type: ignore[attr-defined]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class VertexClient:
    """Keeps one channel for each region or, under the emulator, one for all."""

    def __init__(self, identity: GoogleIdentity, emulator: str) -> None:
        self._channels = Channels(identity, emulator)
        self._clients: dict[grpc.aio.Channel, PersistentResourceServiceAsyncClient] = {}
        self._reading = asyncio.Lock()

    async def list_page(
        self, project: str, region: str, token: str, timeout: float, project_number: str = ""
    ) -> tuple[list[RayCluster], str]:
        """Return a page and the next one's token.

        `project_number` is needed because an error may name the project only by its number.
        """
        client = await self.client_for(region)
        # No page size, as in Google's own SDK: the API does not say what it does with one that is too large.
        request = {"parent": f"projects/{project}/locations/{region}", "page_token": token}
        call = client.list_persistent_resources(request, retry=None, timeout=timeout)
        pager = await _API.answer(call, _GRANT.format("list"), (project, project_number))
        # The raw message is several times faster to read than its proto-plus wrapper.
        async for page in pager.pages:
            raw = type(page).pb(page)
            # Convert one page in each turn of the event loop, so that many at once do not block it.
            async with self._reading:
                await asyncio.sleep(0)
                clusters = [_cluster(each, project, region) for each in raw.persistent_resources]
            return clusters, raw.next_page_token
        raise AssertionError("a pager always has a first page")

    async def get(self, cluster: RayCluster, timeout: float) -> RayCluster:
        """Return the resource that now has this name, which may be a newer one, with its description."""
        client = await self.client_for(cluster.region)
        call = client.get_persistent_resource(name=cluster.resource_name, retry=None, timeout=timeout)
        answer = await _API.answer(call, _GRANT.format("get"), (cluster.project, cluster.project_number))
        raw = PersistentResource.pb(answer)
        return replace(_cluster(raw, cluster.project, cluster.region), description=_description(raw))

    async def delete(self, cluster: RayCluster, timeout: float) -> None:
        client = await self.client_for(cluster.region)
        # The returned operation is ignored, because it can finish while the cluster still exists.
        call = client.delete_persistent_resource(name=cluster.resource_name, retry=None, timeout=timeout)
        await _API.answer(call, _GRANT.format("delete"), (cluster.project, cluster.project_number))

    async def client_for(self, region: str) -> PersistentResourceServiceAsyncClient:
        channel = await self._channels.to(_HOST.format(region=region))
        if channel not in self._clients:
            transport = PersistentResourceServiceGrpcAsyncIOTransport(channel=channel)
            self._clients[channel] = PersistentResourceServiceAsyncClient(transport=transport)
        return self._clients[channel]

    async def close(self) -> None:
        self._clients.clear()
        await self._channels.close()


def _cluster(raw: Any, project: str, region: str) -> RayCluster:
    return RayCluster(
        name=one_line(raw.name.rpartition("/")[2], 100),
        region=region,
        resource_name=raw.name,
        state=_STATES.get(raw.state) or f"STATE_{raw.state}",
        labels=dict(raw.labels),
        create_time=_time(raw.create_time),
        start_time=_time(raw.start_time),
        pools=_pools(*(each.SerializeToString() for each in raw.resource_pools)),
        dashboard=raw.resource_runtime.access_uris.get("RAY_DASHBOARD_URI", ""),
        # An empty ray_spec is falsy, but still marks a Ray cluster.
        is_ray=raw.resource_runtime_spec.HasField("ray_spec"),
        project=project,
    )


def _time(stamp: Any) -> datetime | None:
    # Unset or zero, it would read as 1970, which is older than any floor.
    if not 0 < stamp.seconds < 2**37:
        return None
    return _EPOCH + timedelta(seconds=stamp.seconds, microseconds=stamp.nanos // 1000 % 10**6)


@lru_cache(maxsize=1024)
def _pools(*serialized: bytes) -> tuple[Pool, ...]:
    """Cached to save time and memory, since most clusters of a fleet have the same pools."""
    return tuple(map(_pool, serialized))


def _pool(serialized: bytes) -> Pool:
    raw = ResourcePool.pb().FromString(serialized)
    machine, autoscaled = raw.machine_spec, raw.HasField("autoscaling_spec")
    kind = machine.accelerator_type
    return Pool(
        machine_type=machine.machine_type,
        replicas=raw.autoscaling_spec.min_replica_count if autoscaled else raw.replica_count,
        accelerator_type=_ACCELERATORS.get(kind, f"ACCELERATOR_{kind}") if kind else "",
        accelerators_each=machine.accelerator_count,
        autoscaled=autoscaled,
        disk_type=raw.disk_spec.boot_disk_type,
        disk_gib=raw.disk_spec.boot_disk_size_gb,
        reported=raw.replica_count if autoscaled else 0,
    )


def _description(raw: Any) -> dict[str, Any] | None:
    """Return the resource as the REST API gives it, without its access URIs or an error's details."""
    public = type(raw)()
    public.CopyFrom(raw)
    public.ClearField("resource_runtime")
    if public.HasField("error"):
        public.error.ClearField("details")
    try:
        return json_format.MessageToDict(public)
    except (json_format.Error, ValueError):
        # A time that JSON cannot hold must not make the cluster unreadable.
        return None
