"""The requests that find out one cluster's activity, and their order."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from ray_reaper.cloud.ray.reading import Reading, Session, SessionTasks, combine, sessions_in
from ray_reaper.cloud.ray.routes import JOBS, SERVE, Route, actor_deaths, actors_in
from ray_reaper.cloud.ray.session_routes import (
    MOST_DETAILED,
    RESOURCES,
    task_count,
    task_ends,
    unfinished_tasks,
)
from ray_reaper.core.cluster import Identity
from ray_reaper.core.evidence.activity import Activity

# Fractions of the timeout. Of 30 seconds, the request for jobs waits up to 5 for the other routes,
# and a route that only refines a time is abandoned after 20.
_HEAD_START = 1 / 6
_REFINING = 2 / 3
# Each state is a request of its own, and an actor may move on between two. So each is asked for after
# the states that lead to it, which for ALIVE means once more after these rounds.
_ACTOR_ROUNDS = (("ALIVE", "DEPENDENCIES_UNREADY"), ("PENDING_CREATION", "RESTARTING"))
_SESSIONS_REMEMBERED = 10_000

# The last detailed list of each session's tasks. It is reused until their count changes.
TaskEnds = OrderedDict[tuple[Identity, Session], Reading]


class Probe:
    def __init__(
        self,
        cluster: Identity,
        get: Callable[[Route, Reading], Awaitable[None]],
        remembered: TaskEnds,
        began: float,
        timeout: float,
    ) -> None:
        self._cluster = cluster
        self._get = get
        self._remembered = remembered
        self._began = began
        self._timeout = timeout
        self._readings: list[Reading] = []
        self._tasks: SessionTasks | None = None

    async def run(self) -> Activity:
        try:
            async with asyncio.timeout_at(self._began + self._timeout):
                await self._look_for_work()
                if self._no_work_or_failure():
                    await self._look_for_last_use()
        except TimeoutError:
            # The deadline can fall between two requests, where every reading so far is finished.
            self._readings.append(Reading("the routes left to ask"))
        return combine(self._readings, self._tasks, self._timeout)

    async def _look_for_work(self) -> None:
        # Ask for jobs last. If an application or actor is made meanwhile, the job that made it shows.
        jobs = Reading(JOBS.path)
        self._readings.append(jobs)
        async with asyncio.TaskGroup() as group:
            others = [group.create_task(self._read(SERVE)), group.create_task(self._read_actors())]
            # Wait only briefly, so that a route that hangs does not hide a running job.
            _, late = await asyncio.wait(others, timeout=self._timeout * _HEAD_START)
            await self._get(JOBS, jobs)
            if any(each.work for each in self._readings):
                for task in late:
                    task.cancel()
        if late and self._no_work_or_failure():  # the late routes answered after the jobs were read
            await self._read(JOBS)

    async def _read_actors(self) -> None:
        for states in _ACTOR_ROUNDS:
            async with asyncio.TaskGroup() as group:
                for state in states:
                    group.create_task(self._read(actors_in(state)))
        if self._no_work_or_failure():
            await self._read(actors_in("ALIVE"))

    async def _look_for_last_use(self) -> None:
        """Ends are read after live work, so that work which ends in between shows in one or the other."""
        clock = asyncio.get_running_loop().time
        jobs_read = clock()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._read_if_possible(actor_deaths()))
            if sessions := sessions_in(self._readings):
                await self._read_sessions(sessions)
        if clock() - jobs_read > self._timeout * _HEAD_START and self._no_work_or_failure():
            await self._read(JOBS)  # A job may have started meanwhile.

    async def _read_sessions(self, sessions: Sequence[Session]) -> None:
        own_actors = sorted({actor for each in self._readings for actor in each.own_actors})
        # Start with the route that is cheapest for the head node, and stop at the first sign of work.
        for route in (RESOURCES, unfinished_tasks(own_actors)):
            await self._read(route)
            if not self._no_work_or_failure():
                return
        counts = {each: (await self._read(task_count(each, own_actors))).matching for each in sessions}
        total = sum(counts.values())
        known = total <= MOST_DETAILED and self._no_work_or_failure()
        for session, count in counts.items():
            if known and count:
                known = await self._read_task_ends(session, count, own_actors)
        self._tasks = SessionTasks(total, known)

    async def _read_task_ends(self, session: Session, count: int, own_actors: Sequence[str]) -> bool:
        """Return whether the end of every task is known."""
        ends = self._remembered.pop((self._cluster, session), None)
        if ends and ends.matching == count:
            self._readings.append(ends)
        else:
            ends = await self._read_if_possible(task_ends(session, own_actors))
            if ends.work or ends.failure or not ends.finished:
                return False
        # One with an end in the future is read again, because that end may since have passed.
        if not ends.future_end:
            self._remembered[self._cluster, session] = ends
        if len(self._remembered) > _SESSIONS_REMEMBERED:
            self._remembered.popitem(last=False)
        return True

    async def _read(self, route: Route) -> Reading:
        reading = Reading(route.path)
        self._readings.append(reading)
        await self._get(route, reading)
        return reading

    async def _read_if_possible(self, route: Route) -> Reading:
        reading = Reading(route.path, needed=False)
        self._readings.append(reading)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._began + self._timeout * _REFINING):
                await self._get(route, reading)
        return reading

    def _no_work_or_failure(self) -> bool:
        return not any(each.work or (each.failure and each.needed) for each in self._readings)
