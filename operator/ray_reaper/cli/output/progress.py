"""One line on a terminal that says what a command is waiting for."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cli.output import terminal
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.sweep.locations import list_clusters
from ray_reaper.sweep.services import Cloud

_REDRAWN_EVERY = 0.25


@contextmanager
def showing(describe: Callable[[], str]) -> Iterator[None]:
    """Show what `describe` says, and the seconds that have passed, while the block runs."""
    clock = asyncio.get_running_loop().time
    began = clock()

    async def redraw() -> None:
        while terminal.shows_progress():
            if text := describe():
                terminal.show_progress(f"{text}, {clock() - began:.0f}s")
            await asyncio.sleep(_REDRAWN_EVERY)

    task = asyncio.create_task(redraw())
    try:
        yield
    finally:
        task.cancel()
        terminal.show_progress("")


class ListingProgress:
    """The listing calls it with its counts, and `describe` puts them in words."""

    def __init__(self) -> None:
        self._listed = self._locations = 0

    def __call__(self, listed: int, locations: int) -> None:
        self._listed, self._locations = listed, locations

    def describe(self) -> str:
        if not self._locations:
            return "looking for clusters"
        if self._listed < self._locations:
            return f"listing: {self._listed:,} of {self._locations:,} locations"
        return "gathering evidence"


async def watch_listing(cloud: Cloud, spec: PolicySpec) -> Facts:
    progress = ListingProgress()
    with showing(progress.describe):
        return await list_clusters(cloud, spec, progress)
