"""Sweeping a large fleet without holding up health checks, the Lease and other policies."""

import asyncio
import gc
import sys
from collections.abc import Callable
from typing import TypeVar

from ray_reaper.core.evidence.facts import Facts

_T = TypeVar("_T")

LARGE = 1500  # resources; fewer are planned in a few hundredths of a second
_PAUSE = 0.05


def tune_interpreter() -> None:
    """For a process of our own. The library leaves its caller's as it is."""
    # At the default of 700, one sweep of a large fleet sets off several full collections.
    gc.set_threshold(10_000)
    # While a thread computes, the loop waits this long after each system call, and a request takes a dozen.
    sys.setswitchinterval(0.001)


def is_large(facts: Facts) -> bool:
    return len(facts.resources) > LARGE


async def compute(facts: Facts, work: Callable[[], _T]) -> _T:
    """Do pure work on the fleet: at once or, if it is large, in a thread."""
    return await asyncio.to_thread(work) if is_large(facts) else work()


async def give_way(facts: Facts) -> None:
    """Pause between two long steps. A request takes several turns of the loop, so one would not do."""
    if is_large(facts):
        await asyncio.sleep(_PAUSE)
