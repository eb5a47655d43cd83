"""Rate limits, which leave launchers their share of the project's quota."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import IntEnum, auto

WINDOW = 60.0


class Purpose(IntEnum):
    LIST = auto()
    LOOK = auto()  # the second look before a delete
    POLL = auto()  # checking whether a delete has finished
    DELETE = auto()


@dataclass(slots=True)
class Turn:
    """The right to make one call. If `used` is left False, the turn is free again at once."""

    used: bool = False


class RateLimit:
    """At most `calls` in any 60 seconds, of which some are reserved so that no purpose starves another.

    A turn is free again 60 seconds after its call has ended, so the service never sees more than
    the limit, however long a caller held its turn before using it.
    """

    def __init__(self, calls: int, reserved: Mapping[Purpose, int]) -> None:
        self._calls = calls
        self._reserved = reserved
        self._taken = dict.fromkeys(Purpose, 0)
        self._waiting: dict[Purpose, deque[asyncio.Future[None]]] = defaultdict(deque)

    @asynccontextmanager
    async def turn(self, purpose: Purpose) -> AsyncIterator[Turn]:
        loop, turn = asyncio.get_running_loop(), Turn()
        granted = loop.create_future()
        self._waiting[purpose].append(granted)
        self._serve_waiting()
        try:
            await granted
            yield turn
        finally:
            if turn.used:
                loop.call_later(WINDOW, self._give_back, purpose)
            elif not granted.cancelled():
                self._give_back(purpose)

    def _give_back(self, purpose: Purpose) -> None:
        self._taken[purpose] -= 1
        self._serve_waiting()

    def _serve_waiting(self) -> None:
        # The purpose that has had the fewest turns is served first, and its callers in the order they came.
        while ready := [purpose for purpose, queue in self._waiting.items() if queue and self._fits(purpose)]:
            purpose = min(ready, key=self._taken.__getitem__)
            if not (granted := self._waiting[purpose].popleft()).cancelled():
                self._taken[purpose] += 1
                granted.set_result(None)

    def _fits(self, purpose: Purpose) -> bool:
        unused = (max(count - self._taken[p], 0) for p, count in self._reserved.items() if p is not purpose)
        return sum(self._taken.values()) + sum(unused) < self._calls
