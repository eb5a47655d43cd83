"""Sweeping a large fleet without holding up health checks, the leader's lock and other policies."""

import asyncio
import gc
import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
LARGE = 500  # clusters; fewer take a few hundredths of a second


def tune_interpreter() -> None:
    """For a process of our own. The library leaves its caller's as it is."""
    # At the default of 700, one sweep of a large fleet sets off several full collections.
    gc.set_threshold(10_000)
    # While a thread computes, the loop waits this long after each system call, and a request takes a dozen.
    sys.setswitchinterval(0.001)


async def off_the_loop(clusters: int, work: Callable[[], _T]) -> _T:
    """Do pure work on so many clusters: at once or, if they are many, in a thread."""
    return await asyncio.to_thread(work) if clusters > LARGE else work()
