"""The calls that a scope makes once it has settled, counted on a virtual clock.

Empty locations come due only after half an hour, so the sweeps that follow the first flatter it.
The sweep and its rate limits are the real ones. Google's two APIs are answered from memory.
"""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from zlib import crc32

import looptime

from benchmarks.report import expect
from benchmarks.rig.company import Company
from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.scope.projects import Folder, Project
from ray_reaper.sweep.locations import Inventory
from ray_reaper.sweep.search import find_projects
from ray_reaper.sweep.services import Cloud

# Every empty location has been listed again within an hour. The half hour after that repeats for ever.
_SWEPT_FOR = 90 * 60


class _Google:
    def __init__(self, company: Company, latency: float) -> None:
        self.calls = 0
        self.listed: list[tuple[str, str]] = []
        self._latency, self._parents, self._fleets = latency, company.parents, company.fleets

    async def list_page(
        self, project: str, region: str, token: str, timeout: float, project_number: str = ""
    ) -> tuple[list[RayCluster], str]:
        await self._receive()
        self.listed.append((project, region))
        parent = f"projects/{project_number}/locations/{region}/persistentResources"
        blank = RayCluster("", region, "", "RUNNING", {}, datetime.now(UTC), project=project)
        here = (launch.name for launch in self._fleets.get(project, ()) if launch.region == region)
        return [replace(blank, name=name, resource_name=f"{parent}/{name}") for name in here], ""

    async def list_projects(self, parent: str, token: str, timeout: float) -> tuple[list[Project], str]:
        await self._receive()
        names = (name for name in self._children(parent) if "/" not in name)
        return [Project(name, str(crc32(name.encode())), (parent,), {}) for name in names], ""

    async def list_folders(self, parent: str, token: str, timeout: float) -> tuple[list[Folder], str]:
        await self._receive()
        return [Folder(name) for name in self._children(parent) if "/" in name], ""

    async def get_parent(self, folder: str, timeout: float) -> str:
        await self._receive()
        return self._parents[folder]

    def _children(self, parent: str) -> list[str]:
        return [name for name, above in self._parents.items() if above == parent]

    async def _receive(self) -> None:
        self.calls += 1
        await asyncio.sleep(self._latency)


def calls_by_sweep(company: Company, latency: float) -> list[int]:
    """Return the calls of each sweep in an hour and a half, at the default interval."""
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        return runner.run(_sweep(company, latency))


async def _sweep(company: Company, latency: float) -> list[int]:
    google: Any = _Google(company, latency)
    cloud, spec = Cloud(google, google, google, projects=google), PolicySpec.parse(company.spec)
    inventory, calls, interval = Inventory(), [], int(spec.interval.total_seconds())
    clock = asyncio.get_running_loop().time
    for start in range(0, _SWEPT_FOR + 1, interval):
        await asyncio.sleep(start - clock())
        google.calls = 0
        facts = await inventory.list_clusters(cloud, spec, await find_projects(cloud, spec))
        expect("the clusters found", len(facts.resources), company.clusters)
        calls.append(google.calls)
    # Or a sweep that never looked at an empty location again would pass.
    expect("the locations listed again", len(set(google.listed[company.locations :])), company.locations)
    return calls
