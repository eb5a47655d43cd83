"""Delete slots: how many deletes are being checked and sent at once."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ray_reaper.api.values.ranges import Request
from ray_reaper.core.admission.grants import Admission, Need, admit, resolve

FEWEST_SLOTS = 16
MOST_SLOTS = 256
_SLOTS = "delete slots"


class SlotPool:
    """Grants slots in the order asked. Each is returned after one delete, so no policy can keep them all."""

    def __init__(self, size: int = MOST_SLOTS) -> None:
        self.size = size
        self._free = size
        self._queue: deque[asyncio.Event] = deque()

    async def take(self, need: Callable[[], Need], on_wait: Callable[[str], None]) -> int:
        changed = asyncio.Event()
        self._queue.append(changed)
        try:
            while not (admission := self._admit(need(), changed)).admitted:
                on_wait(admission.reason)
                await changed.wait()
                changed.clear()
            self._free -= admission.grant[_SLOTS]
            return admission.grant[_SLOTS]
        finally:
            self._queue.remove(changed)
            self.give_back(0)

    def give_back(self, slots: int) -> None:
        self._free += slots
        if self._queue:
            self._queue[0].set()

    def _admit(self, need: Need, asker: asyncio.Event) -> Admission:
        # What is free is saved up for the first in line, or small requests would starve a large one.
        return admit({_SLOTS: need}, {_SLOTS: self._free if self._queue[0] is asker else 0}, "the pool")


class SweepSlots:
    """One sweep's share of the pool. `on_wait` is told why it waits, and None once it no longer does."""

    def __init__(
        self, pool: SlotPool, request: Request, on_wait: Callable[[str | None], None] = lambda _: None
    ) -> None:
        self._pool = pool
        self._request = request
        self._on_wait = on_wait
        self._at_once = asyncio.Semaphore(request.maximum or pool.size)
        self._asking = asyncio.Lock()
        self._ready = 0  # deletes that lack only a slot
        self._granted = 0

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._at_once:
            await self._take()
            try:
                yield
            finally:
                self._pool.give_back(1)

    async def _take(self) -> None:
        self._ready += 1
        try:
            async with self._asking:
                if not self._granted:
                    await asyncio.sleep(0)  # lets the deletes that start together be counted together
                    try:
                        self._granted = await self._pool.take(self._need, self._on_wait)
                    finally:
                        self._on_wait(None)
                self._granted -= 1
        finally:
            self._ready -= 1
            if (spare := self._granted - self._ready) > 0:
                self._granted -= spare
                self._pool.give_back(spare)

    def _need(self) -> Need:
        need, most = resolve(self._request, auto=Need(1, self._ready)), min(self._ready, self._pool.size)
        return Need(min(need.minimum, most), min(need.maximum, most))
