"""Asking many dashboards: a bounded number at once for the whole process, and within a bounded time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack

from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.activity import Activity, Silent
from ray_reaper.core.scope.fairness import in_turns

_AT_ONCE = 32
_ENDS_AFTER = 120.0
_SLOW = 10.0
_SLOW_REMEMBERED = 10_000


class ProbePool:
    """Dashboards that were slow last time go last, and get half the lanes, so that they starve no others."""

    def __init__(self, ask: Callable[[RayCluster], Awaitable[Activity]]) -> None:
        self._ask = ask
        self._lanes = asyncio.Semaphore(_AT_ONCE)
        self._slow_lanes = asyncio.Semaphore(_AT_ONCE // 2)
        self._slow: dict[Identity, float] = {}  # when each was last asked, oldest first

    async def ask_all(self, clusters: Sequence[RayCluster]) -> dict[Identity, Activity]:
        late = Silent(f"other dashboards used up the {_ENDS_AFTER:.0f}s that a sweep has for Ray")
        answers: dict[Identity, Activity] = {cluster.identity: late for cluster in clusters}
        quick_first = sorted(clusters, key=lambda cluster: self._slow.get(cluster.identity, -1))
        waiting = iter(in_turns(quick_first, lambda cluster: cluster.project))
        deadline = asyncio.get_running_loop().time() + _ENDS_AFTER

        async def work() -> None:
            for cluster in waiting:
                if (answer := await self._ask_by(deadline, cluster)) is None:
                    return
                answers[cluster.identity] = answer
                await asyncio.sleep(0)  # one with no usable address is answered without any wait

        await asyncio.gather(*(work() for _ in clusters[:_AT_ONCE]))
        return answers

    async def _ask_by(self, deadline: float, cluster: RayCluster) -> Activity | None:
        """Return None if no lane is free before the deadline."""
        clock = asyncio.get_running_loop().time
        async with AsyncExitStack() as lanes:
            try:
                async with asyncio.timeout_at(deadline):
                    if cluster.identity in self._slow:
                        await lanes.enter_async_context(self._slow_lanes)
                    await lanes.enter_async_context(self._lanes)
            except TimeoutError:
                return None
            if (began := clock()) >= deadline:
                return None
            answer = await self._ask(cluster)
        self._slow.pop(cluster.identity, None)
        if clock() - began > _SLOW:
            self._slow[cluster.identity] = began
            if len(self._slow) > _SLOW_REMEMBERED:
                del self._slow[next(iter(self._slow))]
        return answer
