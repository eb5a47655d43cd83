"""The company as it lives through its month. It stands in for Vertex AI, Ray and the registry."""

import asyncio
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from benchmarks.month import workload
from benchmarks.month.workload import BOOT, HOUR, MINUTE, MONTH, PROJECTS, Story, Use
from ray_reaper.api.policy import PolicySpec
from ray_reaper.cloud.errors import NotFoundError
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import hourly_cost
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.activity import Activity, Busy, Connected, Idle, Silent
from ray_reaper.core.evidence.runs import RegistryRows, Row
from ray_reaper.core.scope.projects import Folder, Project

REGION = "us-central1"
_START = datetime(2026, 11, 2, tzinfo=UTC)
_NUMBERS = {project: str(1001 + place) for place, project in enumerate(PROJECTS)}
_DELETE_TAKES = 2 * MINUTE
_RESTARTED_AFTER = HOUR  # work that was killed, on a new cluster


def now() -> float:
    return asyncio.get_running_loop().time()


def on_the_wall(moment: float) -> datetime:
    return _START + timedelta(seconds=moment)


@dataclass(eq=False)
class Life:
    """One cluster. A story has several if a reaper takes one that its owner still needs."""

    story: Story
    cluster: RayCluster  # as it is once it runs
    created: float
    started: float
    ended: float = math.inf  # when its delete was accepted, which ends its bill

    def uses_by(self, moment: float, hidden: Collection[str] = ()) -> list[Use]:
        """Return what it has run so far, or is running."""
        since = self.started
        begun = (use for use in self.story.uses if use.start <= moment and use.end > since)
        return [
            use._replace(start=since) if use.start < since else use for use in begun if use.kind not in hidden
        ]

    @property
    def unused_dollars(self) -> float:
        since, until = max(self.started, 0), min(self.ended, MONTH)
        work = (use for use in self.story.uses if use.kind != "session")
        used = sum(max(min(use.end, until) - max(use.start, since), 0) for use in work)
        return max(until - since - used, 0) / HOUR * hourly_cost(self.cluster, built_in_prices(), None)


@dataclass
class Account:
    """How the month went. Each counter is by the kind of story."""

    unused_dollars: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    killed: Counter[str] = field(default_factory=Counter)
    interrupted: Counter[str] = field(default_factory=Counter)  # came back to find the cluster gone
    delays: list[float] = field(default_factory=list)  # of each delete, after its TTL had ended


class World:
    """`due` says when a cluster's TTL ends if nothing changes."""

    def __init__(self, due: Callable[[Life, float], float]) -> None:
        self.on_create: Callable[[Life], None] = lambda life: None
        self._due, self._account = due, Account()
        self._lives: list[Life] = []
        self._listed: dict[str, Life] = {}  # by name
        self._runs: dict[str, Story] = {}  # those with a header, by run id
        self._projects: dict[str, Project] = {}  # they lie beneath whatever the policy searches
        self._dice = random.Random("silence")

    async def live_the_month(self) -> Account:
        async with asyncio.TaskGroup() as group:
            stories = [group.create_task(self._live(*each)) for each in enumerate(workload.stories())]
            await asyncio.sleep(MONTH)
            for task in stories:
                task.cancel()
        for life in self._lives:
            self._account.unused_dollars[life.story.kind] += life.unused_dollars
        return self._account

    def reap(self, life: Life) -> None:
        if life.ended == math.inf:
            running = [use for use in life.uses_by(now()) if use.kind != "session" and use.end > now()]
            self._account.killed[life.story.kind] += len(running)
            self._account.delays.append(now() - max(self._due(life, now()), 0))
            self._end(life)

    async def _live(self, number: int, story: Story) -> None:
        await asyncio.sleep(story.created - now())
        life = self._create(number, story, story.created, story.created + BOOT if story.boots else math.inf)
        if story.header:
            self._runs[life.cluster.name.removeprefix("sf-ray-")] = story
        for use in sorted((use for use in story.uses if use.kind != "session"), key=lambda use: use.start):
            await asyncio.sleep(use.start - now())
            if life.ended <= now():
                self._account.interrupted[story.kind] += 1
                life = self._create(number, story, now(), now())
            while now() < use.end:
                if now() >= life.ended + _RESTARTED_AFTER:
                    life = self._create(number, story, now(), now())
                await asyncio.sleep(min(use.end - now() + 0.001, 10 * MINUTE))
        await asyncio.sleep(min(story.removed, 2 * MONTH) - now())
        self._end(life)

    def _create(self, number: int, story: Story, created: float, started: float) -> Life:
        is_pipeline = story.project == workload.PIPELINES
        name = f"sf-ray-run-{number:012x}" if is_pipeline else f"ray-cluster-{number}-{len(self._lives)}"
        cluster = RayCluster(
            name,
            REGION,
            f"projects/{_NUMBERS[story.project]}/locations/{REGION}/persistentResources/{name}",
            "RUNNING",
            {"app": "scale-forecasting", "registry": workload.DATASET} if is_pipeline else {},
            on_the_wall(created),
            on_the_wall(started) if story.boots else None,
            story.pools,
            project=story.project,
        )
        self._lives.append(life := Life(story, cluster, created, started))
        self._listed[name] = life
        self.on_create(life)
        return life

    def _end(self, life: Life) -> None:
        def vanish() -> None:
            if self._listed.get(life.cluster.name) is life:
                del self._listed[life.cluster.name]

        life.ended = min(life.ended, now())
        asyncio.get_running_loop().call_later(_DELETE_TAKES, vanish)

    # What the product calls. Each answer comes at once.

    async def list_page(
        self, project: str, region: str, token: str, timeout: float, project_number: str = ""
    ) -> tuple[list[RayCluster], str]:
        lives = self._listed.values() if region == REGION else ()
        return [_described(life) for life in lives if life.story.project == project], ""

    async def get(self, cluster: RayCluster, timeout: float) -> RayCluster:
        return _described(self._find(cluster))

    async def delete(self, cluster: RayCluster, timeout: float) -> None:
        self.reap(self._find(cluster))

    async def ask(self, cluster: RayCluster, timeout: float) -> Activity:
        life, moment = self._listed.get(cluster.name), now()
        if life is None or life.ended <= moment or self._dice.random() < workload.SILENT_SHARE:
            return Silent("the dashboard answered 502")
        uses = life.uses_by(moment)
        if work := [use.kind for use in uses if use.end > moment and use.kind != "session"]:
            return Busy((f"a {work[0]} is running",))
        # A Serve application leaves no record of its end.
        recorded = ("job", "session", "cell") if life.story.times_tasks else ("job", "session")
        ends = [use.end for use in uses if use.end <= moment and use.kind in recorded]
        if sessions := [use.start for use in uses if use.end > moment]:
            tasks = sum(use.kind == "cell" and use.start >= sessions[0] for use in uses)
            return Connected(
                ("a notebook is connected",),
                last_use=on_the_wall(max(ends + sessions)),
                task_count=tasks,
                last_task_end_known=life.story.times_tasks or not tasks,
            )
        return Idle(on_the_wall(max(ends)) if ends else None)

    async def read(self, spec: PolicySpec, run_ids: Collection[str], timeout: float) -> RegistryRows:
        rows = [_row(run_id, self._runs[run_id]) for run_id in run_ids if run_id in self._runs]
        return RegistryRows(frozenset(run_ids), rows)

    async def list_projects(self, parent: str, token: str, timeout: float) -> tuple[list[Project], str]:
        self._projects = {name: Project(name, number, (parent,), {}) for name, number in _NUMBERS.items()}
        return list(self._projects.values()), ""

    async def list_folders(self, parent: str, token: str, timeout: float) -> tuple[list[Folder], str]:
        return [], ""

    async def get_project(self, name: str, timeout: float) -> Project:
        return next(project for project in self._projects.values() if name in (project.id, project.number))

    async def get_parent(self, folder: str, timeout: float) -> str:
        raise NotFoundError("the company has no folders")

    def _find(self, cluster: RayCluster) -> Life:
        if cluster.name not in self._listed:
            raise NotFoundError("404")
        return self._listed[cluster.name]


def _described(life: Life) -> RayCluster:
    if life.ended <= now():
        return replace(life.cluster, state="STOPPING")
    if life.started <= now():
        return life.cluster
    has_failed = now() >= life.created + BOOT
    return replace(life.cluster, state="ERROR" if has_failed else "PROVISIONING", start_time=None)


def _row(run_id: str, story: Story) -> Row:
    if story.header.ends > now():
        return Row(run_id, "RUNNING", on_the_wall(story.created))
    status = "COMPLETED" if story.boots else "FAILED"
    return Row(run_id, status, on_the_wall(story.created), on_the_wall(story.header.ends))
