"""The product's limits on size, made so small that a fleet of a few clusters passes them.

Past a limit clusters may wait, and figures may be short. Every check of a delete still holds.
"""

import random
from contextlib import ExitStack
from functools import partialmethod
from unittest.mock import patch

from ray_reaper.cloud.ray.pool import ProbePool

WAIVED = (
    *("orphan kept", "overlooked", "never started", "starved", "crowded out", "no sweep"),
    *("no outcome", "trial"),
)
_TINY = {
    "core.state.transitions.MOST_RECORDS": 2,
    "core.state.transitions._MOST_NEWS": 1,
    "core.holds._MOST_NAMES_STORED": 1,
    "cloud.ray.pool.AT_ONCE": 1,
    "cloud.ray.pool.SLOW_AT_ONCE": 1,
    "cloud.ray.pool.ProbePool.ask_all": partialmethod(ProbePool.ask_all, within=20.0),
    "cloud.ray.pool._REMEMBERED": 2,
    "cloud.finder._MOST_FOUND": 3,
    "sweep.search.MOST_PROJECTS": 2,
    "sweep.services.MOST_RESOURCES": 4,
    "sweep.services._MOST_PAGES": 2,
    "sweep.locations.LISTINGS_AT_ONCE": 1,
    "store.lookups._MOST_REMEMBERED": 1,
    "store.objects.MOST_HOLDERS": 1,
}


def shrunk(seed):
    """Shrink a third of them, since some stop every delete and would hide what the others do."""
    patches = ExitStack()
    for name in random.Random(seed).sample(sorted(_TINY), len(_TINY) // 3):
        patches.enter_context(patch(f"ray_reaper.{name}", _TINY[name]))
    return patches
