"""Sweeping a large fleet without holding up health checks, the leader's lock and other policies."""

import asyncio
import gc
import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
LARGE = 500  # clusters; fewer take a few hundredths of a second


def tune_interpreter() -> None:
    """Call it only in our own processes. The library must not change its caller's interpreter."""
    # At the default of 700, one sweep of a large fleet sets off several full collections.
    gc.set_threshold(10_000)
    # While a thread computes, the loop waits this long after each system call, and a request takes a dozen.
    sys.setswitchinterval(0.001)


async def off_the_loop(clusters: int, work: Callable[[], _T]) -> _T:
    """Run pure work in a thread if it covers many clusters, and directly otherwise."""
    return await asyncio.to_thread(work) if clusters > LARGE else work()
