"""Waiting for a condition, so that no test sleeps for a guessed time."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

_SHORTEST_PAUSE, _PAUSE, _LONGEST_PAUSE = 0.005, 0.02, 0.25


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Poll until the condition gives something truthy, and return that."""
    __tracebackhide__ = True
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        if waited > timeout:
            raise _timed_out(what, timeout, value)
        # Ever more slowly: asking costs the server too, and a long wait should leave the cores to others.
        time.sleep(min(_SHORTEST_PAUSE + waited / 10, _LONGEST_PAUSE))
    return value


async def async_wait_for(
    condition: Callable[[], Awaitable[T | None] | T | None], what: str, timeout: float = 30
) -> T:
    """`wait_for` that lets the event loop run. The condition may be plain or async."""
    __tracebackhide__ = True
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if loop.time() > deadline:
            raise _timed_out(what, timeout, value)
        await asyncio.sleep(_PAUSE)


def _timed_out(what: str, timeout: float, last: object) -> AssertionError:
    return AssertionError(f"waited {timeout:g} s for {what}; the condition last gave {last!r}")
