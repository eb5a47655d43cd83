"""Deadlines, back-off, and trying again after a transient error."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import tenacity

from ray_reaper.cloud.calls.rate_limit import Turn
from ray_reaper.cloud.errors import CHECK_PATH, TransientError, UnansweredError

_T = TypeVar("_T")

CALL_TIMEOUT = 10.0
PATIENCE = 20.0
_SHORTEST_ATTEMPT = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
# A person or a launch is waiting. Five attempts still span the second that a bucket needs between writes.
_BLOCKING_ATTEMPTS = 5


def pauses(first: float, longest: float, growth: float = 2) -> Iterator[float]:
    while True:
        yield first
        first = min(first * growth, longest)


class Attempts:
    """The attempts at one call, with jittered pauses. They end 20 seconds after the first began."""

    def __init__(self, longest: float, waits: Iterator[float] | None = None) -> None:
        self._longest = longest
        self._waits = waits or pauses(_FIRST_PAUSE, _LONGEST_PAUSE)
        self._deadline: float | None = None

    async def retry(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Repeat `attempt` after transient errors. The deadline starts when it first calls `make`."""
        while True:
            try:
                return await attempt()
            except TransientError:
                pause = next(self._waits, 2 * PATIENCE) * random.uniform(0.5, 1)
                if pause + _SHORTEST_ATTEMPT > self._left():
                    raise
            await asyncio.sleep(pause)

    async def make(self, call: Callable[[float], Awaitable[_T]]) -> _T:
        """Make one attempt. `call` is passed its timeout, and is cancelled if it runs longer."""
        timeout = min(self._longest, max(self._left(), _SHORTEST_ATTEMPT))
        try:
            async with asyncio.timeout(timeout):
                return await call(timeout)
        except TimeoutError:
            raise UnansweredError("no answer before the deadline", CHECK_PATH) from None

    def _left(self) -> float:
        now = asyncio.get_running_loop().time()
        if self._deadline is None:
            self._deadline = now + PATIENCE
        return self._deadline - now


async def paced(
    call: Callable[[float], Awaitable[_T]], take_turn: Callable[[], AbstractAsyncContextManager[Turn]]
) -> _T:
    """Make a call, with a turn from the rate limit for each attempt."""
    attempts = Attempts(CALL_TIMEOUT)

    async def attempt() -> _T:
        async with take_turn() as turn:
            turn.used = True
            return await attempts.make(call)

    return await attempts.retry(attempt)


def retry_blocking(call: Callable[[], _T], within: float = PATIENCE) -> _T:
    """For a caller with no event loop. No attempt starts later than `within` seconds from now."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        # No jitter: this runs in launchers, and must not draw from a `random` that they have seeded.
        wait=tenacity.wait_exponential(_FIRST_PAUSE),
        stop=tenacity.stop_after_attempt(_BLOCKING_ATTEMPTS) | tenacity.stop_before_delay(within),
        reraise=True,
    )
    return retrying(call)
