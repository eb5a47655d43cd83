"""Asking many dashboards: a bounded number at once for the whole process, and within a bounded time."""

import asyncio
import math
import random
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any, NamedTuple

from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.activity import Activity, Unclear

# Asking one dashboard takes five round trips, so at 200 ms each, 10,000 dashboards take 160 s.
# Each holds up to three TLS connections, of 300 KB each.
AT_ONCE = 64
SLOW_AT_ONCE = 32
SLOW_AFTER = 5.0
# With the 30 s that the last dashboard may take, a sweep ends within the default interval.
WITHIN = 240.0
_REMEMBERED = 50_000


class _LastTurn(NamedTuple):
    asked_at: float = -math.inf
    slow: bool = False


_NEVER = _LastTurn()


class ProbePool:
    """Slow dashboards have slots of their own, so that those which hang do not delay the rest."""

    def __init__(self, ask: Callable[[RayCluster], Awaitable[Activity]]) -> None:
        self._ask = ask
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._slow_slots = asyncio.Semaphore(SLOW_AT_ONCE)
        self._turns: OrderedDict[tuple[str, Identity], _LastTurn] = OrderedDict()

    async def ask_all(
        self,
        clusters: Sequence[RayCluster],
        *,
        due: Collection[Identity] = (),
        within: float = WITHIN,
        asker: str = "",
    ) -> dict[Identity, Activity]:
        """Ask those that are `due` first, and then those that `asker` asked longest ago.

        No dashboard is first asked after `within` seconds. A cluster that was not asked by then is Unclear.
        """
        clock = asyncio.get_running_loop().time
        deadline = clock() + within
        not_asked = Unclear(
            f"its dashboard was not asked, because others used up the {within:g}s that a sweep has for Ray",
            "dashboards take turns, so a later sweep will ask it",
        )
        answers: dict[Identity, Activity] = {cluster.identity: not_asked for cluster in clusters}
        put_off: list[RayCluster] = []

        async def ask(cluster: RayCluster) -> None:
            began = clock()
            answers[cluster.identity] = await self._ask(cluster)
            self._remember(asker, cluster, _LastTurn(began, slow=clock() - began > SLOW_AFTER))

        async def ask_until_slow(cluster: RayCluster) -> None:
            question = group.create_task(ask(cluster))
            await asyncio.wait([question], timeout=SLOW_AFTER)
            if question.done():
                return
            if self._slow_slots.locked():
                question.cancel()
                put_off.append(cluster)
                self._remember(asker, cluster, self._last_turn(asker, cluster)._replace(slow=True))
            else:
                await self._slow_slots.acquire()
                question.add_done_callback(lambda _: self._slow_slots.release())

        quick, slow = self._queues(clusters, frozenset(due), asker)
        async with asyncio.TaskGroup() as group:
            group.create_task(_run_each(ask, slow, self._slow_slots, deadline))
            await _run_each(ask_until_slow, quick, self._slots, deadline)
            await _run_each(ask, put_off, self._slow_slots, deadline)
        return answers

    def _queues(
        self, clusters: Sequence[RayCluster], due: Collection[Identity], asker: str
    ) -> tuple[list[RayCluster], list[RayCluster]]:
        """Return those that were quick last time, or are new, and those that were slow."""
        turns = [(cluster, self._last_turn(asker, cluster)) for cluster in clusters]
        # Shuffled, or every new process would run out of time at the same clusters. The generator is
        # our own, because a launcher that calls the library may have seeded the global one.
        random.Random(asyncio.get_running_loop().time()).shuffle(turns)
        turns.sort(key=lambda each: (each[0].identity not in due, each[1].asked_at))
        return [each for each, last in turns if not last.slow], [each for each, last in turns if last.slow]

    def _last_turn(self, asker: str, cluster: RayCluster) -> _LastTurn:
        return self._turns.get((asker, cluster.identity), _NEVER)

    def _remember(self, asker: str, cluster: RayCluster, turn: _LastTurn) -> None:
        self._turns[asker, cluster.identity] = turn
        self._turns.move_to_end((asker, cluster.identity))
        if len(self._turns) > _REMEMBERED:
            self._turns.popitem(last=False)


async def _run_each(
    ask: Callable[[RayCluster], Coroutine[Any, Any, None]],
    clusters: Sequence[RayCluster],
    slots: asyncio.Semaphore,
    deadline: float,
) -> None:
    """Wait for one slot at a time, so that calls which share the slots get them in turn."""
    async with asyncio.TaskGroup() as group:
        for cluster in clusters:
            if asyncio.get_running_loop().time() >= deadline:
                return
            try:
                async with asyncio.timeout_at(deadline):
                    await slots.acquire()
            except TimeoutError:
                return
            group.create_task(ask(cluster)).add_done_callback(lambda _: slots.release())
            await asyncio.sleep(0)  # Starting them all in one turn would stall the event loop.
