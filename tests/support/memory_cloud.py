"""Vertex AI, a registry and Ray in memory, for tests on a virtual clock (`@pytest.mark.looptime`)."""

import asyncio
import inspect
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from typing import NamedTuple

from ray_reaper.cloud.errors import CloudError, DeniedError, NotFoundError
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.scope.projects import Folder, Project
from ray_reaper.sweep.services import Cloud
from tests.support.memory_store import MemoryStore
from tests.support.scene import NOW, answer

STORE = "gs://acme-ray-reaper"


class Call(NamedTuple):
    method: str  # list, get, delete, query, ask, store, search or describe
    subject: str  # a region, a cluster's name, or "registry"
    time: float


class MemoryCloud:
    """`cloud` is the real paced and retrying Cloud, over this. Its wall clock starts at NOW."""

    def __init__(self, clusters=(), rows=(), store=None):
        """`store` is a StoreEvidence, whose clock then runs; with None, no store is set."""
        self.store = store
        self.clusters = {each.resource_name: each for each in clusters}
        self.rows = list(rows)
        self.ray = {}  # activity by cluster name; idle by default
        self.delete_takes = 0.0  # seconds, or None for a delete that is accepted and does nothing
        self.page_size = 1000
        self.projects = {}  # by id; any other is denied by Resource Manager
        self.parents = {}  # of each folder
        self.refusals = {}  # what listing raises, by project id or by region
        self.calls = []
        self.before_call = lambda call: None  # may be async, and may raise
        self._loop = asyncio.get_running_loop()
        self._start = self._loop.time()
        self.bucket = MemoryStore(STORE, self.now)  # for documents; the rest of the store is `store`
        self.cloud = self.connect(with_store=store is not None)

    def connect(self, with_store):
        """Return the Cloud of a new process."""
        reader = SimpleNamespace(read=self._read_store) if with_store else None
        documents = self.bucket.for_the_loop() if with_store else None
        return Cloud(self, self, self, self.now, self, reader, state_store=documents)

    @property
    def elapsed(self):
        return self._loop.time() - self._start

    def now(self):
        return NOW + timedelta(seconds=self.elapsed)

    def put(self, cluster):
        self.clusters[cluster.resource_name] = cluster

    def remove(self, cluster):
        self.clusters.pop(cluster.resource_name, None)

    def times(self, method):
        return [call.time for call in self.calls if call.method == method]

    @property
    def deletes(self):
        return [call.subject for call in self.calls if call.method == "delete"]

    async def list_page(self, project, region, token, timeout, project_number=""):
        await self._receive("list", region)
        if refusal := self.refusals.get(project) or self.refusals.get(region):
            raise type(refusal)(str(refusal))
        here = (each for each in self.clusters.values() if each.region == region)
        found = [
            replace(each, project=project) for each in here if project in (each.project, each.project_number)
        ]
        end = int(token or 0) + self.page_size
        return found[end - self.page_size : end], str(end) if end < len(found) else ""

    async def get(self, cluster, timeout):
        await self._receive("get", cluster.name)
        return replace(self._find(cluster), project=cluster.project)

    async def delete(self, cluster, timeout):
        await self._receive("delete", cluster.name)
        self.start_deleting(cluster)

    def start_deleting(self, cluster):
        found = self._find(cluster)
        if found.state == "STOPPING":
            raise CloudError("FAILED_PRECONDITION: it is being deleted")
        if self.delete_takes is not None:
            self.put(replace(found, state="STOPPING"))
            self._loop.call_later(self.delete_takes, self._finish, found)

    def add_project(self, name, parent="folders/1", **labels):
        """Add a project, or move one and change its labels."""
        number = self.projects[name].number if name in self.projects else str(1000 + len(self.projects))
        self.projects[name] = Project(name, number, (parent,), labels)
        return {"project": name, "number": number}  # for scene.cluster

    async def list_projects(self, parent, token, timeout):
        await self._receive("search", parent)
        return [each for each in self.projects.values() if each.ancestors == (parent,)], ""

    async def list_folders(self, parent, token, timeout):
        await self._receive("search", parent)
        return [Folder(folder) for folder, above in self.parents.items() if above == parent], ""

    async def get_project(self, name, timeout):
        await self._receive("describe", name)
        for project in self.projects.values():
            if name in (project.id, project.number):
                return project
        raise DeniedError("PERMISSION_DENIED")

    async def get_parent(self, folder, timeout):
        await self._receive("describe", folder)
        if folder not in self.parents:
            raise DeniedError("PERMISSION_DENIED")
        return self.parents[folder]

    async def read(self, spec, run_ids, timeout):
        await self._receive("query", "registry")
        return answer(run_ids, self.rows, table_is_empty=not self.rows)

    async def ask(self, cluster, timeout):
        await self._receive("ask", cluster.name)
        return self.ray.get(cluster.name, Idle())

    async def _read_store(self, clusters, timeout):
        await self._receive("store", "store")
        return replace(self.store, now=self.now())

    def _finish(self, cluster):
        if self.clusters.get(cluster.resource_name, cluster).identity == cluster.identity:
            self.remove(cluster)

    def _find(self, cluster):
        if cluster.resource_name not in self.clusters:
            raise NotFoundError("NOT_FOUND")
        return self.clusters[cluster.resource_name]

    async def _receive(self, method, subject):
        call = Call(method, subject, self.elapsed)
        self.calls.append(call)
        await asyncio.sleep(0.01)
        if inspect.isawaitable(reaction := self.before_call(call)):
            await reaction
