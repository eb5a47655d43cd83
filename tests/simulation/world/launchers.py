"""Launchers, with the bad habits of real ones. Those that they lack are the assumptions in docs/safety.md."""

import asyncio
import itertools
import math
from dataclasses import dataclass, replace

from tests.simulation.clock import later, now
from tests.simulation.world.leases import Lease
from tests.simulation.world.truth import OURS, REGIONS, TERMINAL, Claim, Record, name_of

SHORTEST_MIN_AGE = 300
ROW_AFTER_LAST_RENEWAL = 120  # a row that is no newer than this may be the killed holder's own
_LONG = "a-very-long-experiment-name-that-goes-on-and-on-and-on-for-ever"
# A name cannot spell the third, and the last two are cut to one name.
RUN_IDS = ("demand-3f2a9c81d0b4", "sales-77aa01c2e9f0", "Stock_0B1c2d3e4f50", f"{_LONG}-01", f"{_LONG}-02")


@dataclass(frozen=True)
class Habits:
    """Times are in seconds."""

    region: int = 0
    hops: bool = False  # its first create ends in ERROR, and is left there
    reuses: bool = False  # a RUNNING cluster of its name, if it finds one
    lag: float = 0  # until its first row lands
    queues: float = 0  # from its header to its cluster
    lease_ttl: float | None = None
    skew: float = 0  # of its clock
    provisioning: float = 60
    steps: tuple[float, ...] = (120,)  # the length of each job on Ray
    gap: float = 0  # between two jobs
    job_rows: bool = False
    emits: bool = False  # a job id that it never launches
    runtime: str | None = "whole"  # or "of its slowest job"
    status: str | None = "COMPLETED"
    killed_after: float | None = None
    cleans_up: bool = False
    on_delete: str | float = 60.0
    dashboard: str = "answers"
    nodes: int = 1
    times_tasks: bool = True
    labels: tuple[tuple[str, str], ...] = ()  # its owner's


class Launchers:
    """Those of one project."""

    def __init__(self, world, weather, project):
        self._world, self._weather, self._project = world, weather, project
        self._alive = {}  # by run id
        self._job_numbers = itertools.count(1)

    def launch(self, run_id, habits, then_repair=None):
        if run_id not in self._alive:
            task = self._start(run_id, habits, self._run)
            if then_repair:
                task.add_done_callback(lambda _: later(1, self.repair, run_id, then_repair))

    def launch_beside(self, run_id, habits):
        """Launch even if another launcher lives under this run id."""
        self._start(run_id, habits, self._run)

    def launch_standalone(self, run_id, habits):
        """Write the header from the cluster, so only once that is up."""
        self.launch(
            run_id,
            replace(
                habits,
                hops=False,
                queues=0,
                job_rows=False,
                emits=False,
                lag=habits.provisioning + habits.lag,
            ),
        )

    def repair(self, run_id, habits):
        """Run jobs under a header that stays terminal."""
        records = self._world.latest_records(self._project, name_of(run_id))
        ended = any(r.run_id == run_id and r.job_id is None and r.status in TERMINAL for r in records)
        if ended and run_id not in self._alive:
            self._start(run_id, habits, self._repair)

    def _start(self, run_id, habits, life):
        attempt = _Attempt(self._world, self._project, run_id, habits)
        if habits.lease_ttl:
            name = f"{self._project}-{next(self._job_numbers)}"
            attempt.lease = Lease(name, habits.lease_ttl, self._world.objects, self._weather)
        task = asyncio.create_task(life(attempt))
        self._alive.setdefault(run_id, []).append(task)
        self._world.stirred[self._project, attempt.name] = math.inf
        task.add_done_callback(lambda _: self._on_exit(attempt, task))
        if habits.killed_after is not None:
            later(habits.killed_after, task.cancel)
        return task

    def _on_exit(self, attempt, task):
        attempt.let_go()
        attempt.dead = True
        if attempt.lease:
            attempt.lease.leave(killed=task.cancelled())
        self._alive[attempt.run_id].remove(task)
        if not self._alive[attempt.run_id]:
            del self._alive[attempt.run_id]
        if attempt.name not in map(name_of, self._alive):
            self._world.stirred[self._project, attempt.name] = now()
        if not task.cancelled():
            task.result()

    async def _run(self, attempt):
        habits, header = attempt.habits, Record(attempt.run_id, "RUNNING", attempt.clock())
        landed = now() + habits.lag
        later(habits.lag, attempt.write, header)
        await asyncio.sleep(habits.queues)
        if cluster := await attempt.find_cluster():
            await self._work(attempt, cluster, with_rows=habits.job_rows)
        attempt.let_go()
        ended = attempt.clock() if habits.runtime == "whole" else header.created + max(habits.steps)
        await asyncio.sleep(max(landed - now(), 0) + 1)
        header.status, header.ended = habits.status, ended if habits.runtime else None
        attempt.write(header)
        attempt.leave(cluster)

    async def _repair(self, attempt):
        if cluster := await attempt.find_cluster():
            await self._work(attempt, cluster, with_rows=True)
        attempt.leave(cluster)

    async def _work(self, attempt, cluster, with_rows):
        if with_rows and attempt.habits.emits:
            attempt.write(
                Record(attempt.run_id, "EMITTED", attempt.clock(), job_id=f"job-{next(self._job_numbers)}")
            )
        for step, seconds in enumerate(attempt.habits.steps):
            if step:
                await asyncio.sleep(attempt.habits.gap)
            job = Record(attempt.run_id, "RUNNING", attempt.clock(), job_id=f"job-{next(self._job_numbers)}")
            if with_rows:
                attempt.write(job)
            self._world.start_work(cluster, "job", seconds)
            await asyncio.sleep(seconds)
            job.status, job.ended = "COMPLETED", attempt.clock()
            if with_rows:
                attempt.write(job)


class _Attempt:
    def __init__(self, world, project, run_id, habits):
        self.run_id, self.name, self.habits = run_id, name_of(run_id), habits
        self.dead = False
        self.lease = None
        self._began = now()
        self._world, self._project = world, project
        self._claim = None
        self._has_row = False

    def clock(self):
        return now() + self.habits.skew

    def write(self, record):
        if not self.dead:
            self._world.write(self._project, record)
            if not self._has_row and self._claim and self._claim.since == math.inf:
                self._claim.since = now()
            self._has_row = True

    async def find_cluster(self):
        world, habits, hop = self._world, self.habits, self.habits.hops
        for region in REGIONS[habits.region :] + REGIONS[: habits.region]:
            key = self._project, region, self.name
            if not world.is_free(*key):
                found = world.clusters.get(key)
                if habits.reuses and found and self._may_reuse(found):
                    # Until its row lands, nothing but work on Ray shows that an old cluster is wanted again.
                    return self._take(found, since=now() if self._has_row else math.inf)
                continue
            labels = (
                OURS | dict(habits.labels) | ({"ray-reaper-lease": self.lease.name} if self.lease else {})
            )
            traits = {"on_delete": habits.on_delete, "dashboard": habits.dashboard, "nodes": habits.nodes}
            cluster = world.create(*key, labels, lease=self.lease, times_tasks=habits.times_tasks, **traits)
            self._take(cluster, since=now())
            later(habits.provisioning, world.boot, cluster, "ERROR" if hop else "RUNNING")
            await asyncio.sleep(habits.provisioning + 1)
            if not hop:
                return cluster
            self.let_go()
            hop = False
        return None

    def let_go(self):
        if self._claim:
            self._claim.until = min(self._claim.until, now())

    def leave(self, cluster):
        if cluster:
            cluster.signed_off = True
            if self.habits.cleans_up and not cluster.claim:
                self._world.delete(cluster)

    def _may_reuse(self, cluster):
        # A row shows that a leased cluster is wanted again only if it cannot be the holder's own.
        lease = cluster.lease
        leased = lease and self._began < lease.holder_left + (
            90 if lease.released else ROW_AFTER_LAST_RENEWAL + 30
        )
        return cluster.state == "RUNNING" and not cluster.claim and not leased

    def _take(self, cluster, since):
        self._claim = Claim(since)
        cluster.claims.append(self._claim)
        cluster.signed_off = False
        return cluster
