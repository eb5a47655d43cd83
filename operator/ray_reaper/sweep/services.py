"""The outside world as a sweep sees it: every call paced, bounded in time and retried."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.regions import VERTEX_REGIONS
from ray_reaper.cloud.calls.rate_limit import Purpose, RateLimit, Turn
from ray_reaper.cloud.calls.retry import PATIENCE, Attempts, paced
from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.cloud.errors import CloudError, NotFoundError
from ray_reaper.cloud.finder import ProjectFinder, ProjectsApi
from ray_reaper.cloud.ray.pool import ProbePool
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.evidence.activity import Activity, Silent
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.runs import RegistryRows
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.store.documents import Documents
from ray_reaper.store.history.writer import HistoryWriter
from ray_reaper.store.reader import StoreReader
from ray_reaper.store.state_objects import AsyncStore
from ray_reaper.store.urls import open_store
from ray_reaper.sweep.endpoints import Endpoints

_T = TypeVar("_T")

DELETES_A_MINUTE = 30
CALLS_A_MINUTE = 300
_RESERVED_CALLS = {Purpose.LIST: 30, Purpose.LOOK: 40, Purpose.POLL: 30}
MOST_RESOURCES = 20_000  # in one location
_MOST_PAGES = 1000
LISTING_SHARED_FOR = 5.0
RAY_TIMEOUT = 30.0
_LAST_WRITE_OF_HISTORY = 10.0


class VertexApi(Protocol):
    async def list_page(
        self, project: str, region: str, token: str, timeout: float, project_number: str = ""
    ) -> tuple[list[RayCluster], str]: ...
    async def get(self, cluster: RayCluster, timeout: float) -> RayCluster: ...
    async def delete(self, cluster: RayCluster, timeout: float) -> None: ...


class RegistryApi(Protocol):
    async def read(self, spec: PolicySpec, run_ids: Collection[str], timeout: float) -> RegistryRows: ...


class DashboardApi(Protocol):
    async def ask(self, cluster: RayCluster, timeout: float) -> Activity: ...


class StoreApi(Protocol):
    async def read(self, clusters: Sequence[RayCluster], timeout: float) -> StoreEvidence: ...


class Cloud:
    """One for each process, so that all of its policies share the rate limits."""

    def __init__(
        self,
        vertex: VertexApi,
        registry: RegistryApi,
        dashboards: DashboardApi,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
        projects: ProjectsApi | None = None,
        store: StoreApi | None = None,
        history: HistoryWriter | None = None,
        quota_project: Callable[[], str] = lambda: "",
        state_store: AsyncStore | None = None,
    ) -> None:
        self.now = now
        self.finder = ProjectFinder(projects) if projects else None
        self.has_store, self._store = store is not None, store
        self.history = history
        self.documents = Documents(state_store, now)
        self._vertex = vertex
        self._quota_project = quota_project
        self._registry = registry
        self._dashboards = dashboards
        self.ask_rays = ProbePool(self.ask_ray).ask_all
        self._numbers: dict[str, str] = {}  # by project id, as listings have shown them
        # Of tens of thousands of locations, only those called in the last minute need an entry.
        self._limits: WeakValueDictionary[tuple[Location, bool], RateLimit] = WeakValueDictionary()
        self._listings: WeakValueDictionary[Location, SharedCall[list[RayCluster]]] = WeakValueDictionary()

    async def list_location(self, location: Location, since: float, number: str = "") -> list[RayCluster]:
        """Return every resource. A listing that began after `since`, at most 5 s ago, is reused."""
        if number:
            self._numbers[location.project] = number
        if (listing := self._listings.get(location)) is None:
            fetch = partial(self._list_pages, location, number)
            listing = self._listings[location] = SharedCall(fetch, LISTING_SHARED_FOR)
        now = asyncio.get_running_loop().time()
        return await listing.answer(max(min(since, now), now - LISTING_SHARED_FOR))

    async def project_number_at(self, location: Location) -> str:
        """Return the project's number, or "" if it has nothing in this region that would show it."""
        if location.project not in self._numbers:
            await self.list_location(location, since=math.inf)
        return self._numbers.get(location.project, "")

    def turn(self, cluster: RayCluster, purpose: Purpose) -> AbstractAsyncContextManager[Turn]:
        return self._limit(Location(cluster.project_number, cluster.region), purpose).turn(purpose)

    async def get(
        self, cluster: RayCluster, turn: Turn | None = None, purpose: Purpose = Purpose.LOOK
    ) -> RayCluster | None:
        """Return what has the cluster's name now, or None if nothing has. The first try uses `turn`."""

        def take_turn() -> AbstractAsyncContextManager[Turn]:
            return nullcontext(turn) if turn and not turn.used else self.turn(cluster, purpose)

        try:
            return await paced(partial(self._vertex.get, cluster), take_turn)
        except NotFoundError:
            return None

    async def delete(self, cluster: RayCluster, turn: Turn, attempts: Attempts) -> None:
        """Send one delete, once: a retry needs a new look at the cluster."""
        turn.used = True
        await attempts.make(partial(self._vertex.delete, cluster))

    def forget_listings(self, region: str) -> None:
        """Keep a listing from before a delete from bringing the cluster back into a plan."""
        for location, listing in self._listings.items():
            if location.region == region:
                listing.forget()

    async def read_registry(self, spec: PolicySpec, run_ids: Collection[str]) -> RegistryRows | Failure:
        return await _answer_or_failure(partial(self._registry.read, spec, run_ids))

    async def read_store(self, clusters: Sequence[RayCluster]) -> StoreEvidence | Failure | None:
        """Return None if no store is set."""
        return await _answer_or_failure(partial(self._store.read, clusters)) if self._store else None

    async def ask_ray(self, cluster: RayCluster) -> Activity:
        """Ask at once. For more than a few clusters, use `ask_rays`."""
        try:
            async with asyncio.timeout(RAY_TIMEOUT + 2):
                return await self._dashboards.ask(cluster, RAY_TIMEOUT)
        except TimeoutError:
            return Silent(f"the dashboard did not answer in {RAY_TIMEOUT:.0f}s")
        except CloudError as error:
            return Silent(error.failure.cause, error.failure.fix)

    async def _list_pages(self, location: Location, number: str) -> list[RayCluster]:
        found: dict[str, RayCluster] = {}  # by name, because pages can overlap while the fleet changes
        token = ""
        for _ in range(_MOST_PAGES):
            fetch = partial(self._vertex.list_page, *location, token)
            if number:  # the adapter needs it to tell this project's disabled API from the quota project's
                fetch = partial(fetch, project_number=number)
            limit = self._limit(location, Purpose.LIST)
            page, token = await paced(fetch, partial(limit.turn, Purpose.LIST))
            if page and location.project not in self._numbers:
                # Names come back with the project's number, which has the same quota as its id.
                shown = self._numbers[location.project] = page[0].project_number
                for region in {location.region, *VERTEX_REGIONS}:
                    if known := self._limits.get((Location(location.project, region), False)):
                        self._limits.setdefault((Location(shown, region), False), known)
            found.update((resource.name, resource) for resource in page)
            if len(found) > MOST_RESOURCES:
                break
            if not token:
                return list(found.values())
        raise CloudError(f"the listing has over {MOST_RESOURCES:,} resources or {_MOST_PAGES:,} pages")

    def _limit(self, location: Location, purpose: Purpose) -> RateLimit:
        deletes = purpose is Purpose.DELETE
        project = self._quota_project() or self._numbers.get(location.project, location.project)
        key = Location(project, location.region), deletes
        if (limit := self._limits.get(key)) is None:
            size = (DELETES_A_MINUTE, {}) if deletes else (CALLS_A_MINUTE, _RESERVED_CALLS)
            limit = self._limits[key] = RateLimit(*size)
        return limit


async def _answer_or_failure(read: Callable[[float], Awaitable[_T]]) -> _T | Failure:
    attempts = Attempts(longest=PATIENCE)
    try:
        return await attempts.retry(lambda: attempts.make(read))
    except CloudError as error:
        return error.failure


@asynccontextmanager
async def connect(endpoints: Endpoints) -> AsyncIterator[Cloud]:
    """Yield the real clients. No call is made and no credential is looked up until one is needed."""
    # Here and not at the top: Google's clients take seconds to import.
    from ray_reaper.cloud.bigquery.client import RegistryClient
    from ray_reaper.cloud.credentials import GoogleIdentity
    from ray_reaper.cloud.projects import ProjectsClient
    from ray_reaper.cloud.ray.dashboard import DashboardClient
    from ray_reaper.cloud.vertex import VertexClient

    identity = GoogleIdentity()
    projects = ProjectsClient(identity, endpoints.vertex_emulator)
    vertex = VertexClient(identity, endpoints.vertex_emulator)
    registry = RegistryClient(identity, endpoints.bigquery_emulator)
    dashboards = DashboardClient(identity, emulated=bool(endpoints.vertex_emulator))
    async with AsyncExitStack() as stack:
        for client in (vertex, registry, dashboards, projects):
            stack.push_async_callback(client.close)
        reader = history = states = None
        if endpoints.store:
            store = stack.enter_context(closing(open_store(endpoints.store)))
            reader, history, states = StoreReader(store), HistoryWriter(store), AsyncStore(store)
            stack.push_async_callback(history.close, _LAST_WRITE_OF_HISTORY)
        yield Cloud(
            vertex,
            registry,
            dashboards,
            projects=projects,
            store=reader,
            history=history,
            quota_project=identity.quota_project,
            state_store=states,
        )
