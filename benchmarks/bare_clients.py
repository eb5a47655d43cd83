"""The baseline of a plan: Google's clients fetch the same pages and rows, and nothing is decided."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from itertools import chain, product
from typing import Any

import grpc
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.cloud.aiplatform_v1.services.persistent_resource_service import (
    PersistentResourceServiceAsyncClient,
)
from google.cloud.aiplatform_v1.services.persistent_resource_service.transports.grpc_asyncio import (
    PersistentResourceServiceGrpcAsyncIOTransport,
)
from google.cloud.resourcemanager_v3 import FoldersAsyncClient, ProjectsAsyncClient
from google.cloud.resourcemanager_v3.services.folders.transports import FoldersGrpcAsyncIOTransport
from google.cloud.resourcemanager_v3.services.projects.transports import ProjectsGrpcAsyncIOTransport

from benchmarks.rig.fleet import DATASET
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.regions import VERTEX_REGIONS
from ray_reaper.cloud.bigquery.query import Table, build_query
from ray_reaper.sweep.endpoints import Endpoints

# Whoever writes for one registry knows its columns, and need not ask for them.
_SHARED = {"run_id": "STRING", "status": "STRING", "created_at": "TIMESTAMP"}
_RUNS = {**_SHARED, "runtime_seconds": "FLOAT"}
_JOBS = {**_SHARED, "job_id": "STRING", "ended_at": "TIMESTAMP"}


class BareClients:
    def __init__(self, channel: grpc.aio.Channel, registry: bigquery.Client) -> None:
        transport = PersistentResourceServiceGrpcAsyncIOTransport(channel=channel)
        self._vertex = PersistentResourceServiceAsyncClient(transport=transport)
        self._projects = ProjectsAsyncClient(transport=ProjectsGrpcAsyncIOTransport(channel=channel))
        self._folders = FoldersAsyncClient(transport=FoldersGrpcAsyncIOTransport(channel=channel))
        self._registry = registry

    async def fetch(self, spec: PolicySpec) -> tuple[list[str], list[Any]]:
        """Return the clusters' names and the query's rows."""
        project = spec.registry_project
        regions = await asyncio.gather(*(self._names(project, region) for region in spec.regions))
        names = [name for region in regions for name in region]
        dataset = f"{project}.{DATASET}"
        runs, jobs = Table(f"{dataset}.run_registry", _RUNS), Table(f"{dataset}.run_jobs", _JOBS)
        query = build_query(spec, [name.removeprefix("sf-ray-") for name in names], runs, jobs)
        arrays = [bigquery.ArrayQueryParameter(name, "STRING", ids) for name, ids in query.arrays.items()]
        job = self._registry.query(query.sql, bigquery.QueryJobConfig(query_parameters=arrays))
        return names, list(job.result())

    async def fetch_everywhere(self, organization: str, at_once: int) -> list[str]:
        """Return the names of the clusters in every region of every project."""
        locations, names = product(await self._beneath(organization), VERTEX_REGIONS), []

        async def work() -> None:
            for project, region in locations:
                names.extend(await self._names(project, region))

        await asyncio.gather(*(work() for _ in range(at_once)))
        return names

    async def _beneath(self, parent: str) -> list[str]:
        projects, folders = await asyncio.gather(
            self._projects.list_projects(parent=parent), self._folders.list_folders(parent=parent)
        )
        deeper = await asyncio.gather(*[self._beneath(folder.name) async for folder in folders])
        return [*[project.project_id async for project in projects], *chain(*deeper)]

    async def _names(self, project: str, region: str) -> list[str]:
        request = {"parent": f"projects/{project}/locations/{region}"}
        pager = await self._vertex.list_persistent_resources(request)
        # Through the raw messages, which is the fastest way, and for the name alone.
        return [
            resource.name.rpartition("/")[2]
            async for page in pager.pages
            for resource in type(page).pb(page).persistent_resources
        ]


@asynccontextmanager
async def bare_clients(endpoints: Endpoints, project: str) -> AsyncIterator[BareClients]:
    host = endpoints.vertex_emulator
    anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
    options = {"api_endpoint": endpoints.bigquery_emulator}
    async with grpc.aio.insecure_channel(host, [("grpc.enable_http_proxy", 0)]) as channel:
        with closing(bigquery.Client(project, anonymous, client_options=options)) as registry:
            yield BareClients(channel, registry)
