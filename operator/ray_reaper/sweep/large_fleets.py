"""Sweeping a large fleet without holding up health checks, the leader's lock and other policies."""

import asyncio
import gc
import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
LARGE = 500  # clusters; fewer take a few hundredths of a second
_NEARLY_DUE = 5  # collections of the middle generation, of the ten after which Python may make a full one


def tune_interpreter() -> None:
    """Call it only in our own processes. The library must not change its caller's interpreter."""
    # At the default of 700, one sweep of a large fleet sets off several full collections.
    gc.set_threshold(10_000)
    # While a thread computes, the loop waits this long after each system call, and a request takes a dozen.
    sys.setswitchinterval(0.001)


def collect_after_sweep(clusters: int) -> None:
    """Bring forward a full garbage collection that is nearly due. It blocks every thread.

    Left alone, it would come in the middle of a large sweep, and walk two plans instead of one.
    """
    if clusters > LARGE and gc.get_count()[2] >= _NEARLY_DUE:
        # Not at once, when freeing the old plan has just blocked the loop too.
        asyncio.get_running_loop().call_later(0.5, gc.collect)


async def off_the_loop(clusters: int, work: Callable[[], _T]) -> _T:
    """Run pure work in a thread if it covers many clusters, and directly otherwise."""
    return await asyncio.to_thread(work) if clusters > LARGE else work()
