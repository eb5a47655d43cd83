"""What the policies of one process share, so that each cluster gets one delete and no policy starves."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from ray_reaper.core.cluster import Identity
from ray_reaper.sweep.admission.slots import SlotPool

_GONE_REMEMBERED_FOR = 600.0  # longer than any sweep

logger = logging.getLogger(__name__)


class Claims:
    """The deletes that are under way, and those that have just ended."""

    def __init__(self) -> None:
        # For each delete, the callbacks of the policies that wait for it to be sent, or None once it was.
        self.under_way: dict[Identity, list[Callable[[Identity], None]] | None] = {}
        self.gone: set[Identity] = set()

    def follow(self, identity: Identity, no_longer_due: Callable[[Identity], None]) -> None:
        if (followers := self.under_way.setdefault(identity, [])) is None:
            no_longer_due(identity)
        else:
            followers.append(no_longer_due)

    def settle(self, identity: Identity) -> None:
        """The delete was sent, or is no longer wanted."""
        followers, self.under_way[identity] = self.under_way.get(identity), None
        for no_longer_due in followers or ():
            no_longer_due(identity)

    def note_gone(self, identity: Identity) -> None:
        self.gone.add(identity)
        asyncio.get_running_loop().call_later(_GONE_REMEMBERED_FOR, self.gone.discard, identity)


class Tasks:
    """Holds each task until it ends, and logs one that fails. Unlike in a TaskGroup, the rest go on."""

    def __init__(self) -> None:
        # Ordered, so that a simulation cancels them in the same order on every run.
        self._running: dict[asyncio.Task[None], None] = {}

    def start(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=name)
        self._running[task] = None
        task.add_done_callback(self._on_done)
        return task

    async def wait(self) -> None:
        """Wait for all, and for those that they start."""
        while running := list(self._running):
            await asyncio.wait(running)

    async def cancel(self) -> None:
        while running := list(self._running):
            for task in running:
                task.cancel()
            await asyncio.wait(running)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            logger.error("%s failed unexpectedly", task.get_name(), exc_info=error)


@dataclass(slots=True)
class Shared:
    slots: SlotPool = field(default_factory=SlotPool)
    claims: Claims = field(default_factory=Claims)
    tasks: Tasks = field(default_factory=Tasks)  # work that goes on even if its policy is deleted
    stopping: bool = False
