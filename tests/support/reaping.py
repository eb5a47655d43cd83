"""One whole sweep of a MemoryCloud, with the world changing between its plan and its deletes."""

import inspect
from dataclasses import replace

from ray_reaper.api.status import Mode
from ray_reaper.backends.none import SingleSweep
from ray_reaper.core.gate import Intent
from tests.support.scene import policy


class Host(SingleSweep):
    """`last_read` is called as the authority is read, and may be async, and may return changes to it."""

    def __init__(self, meanwhile=lambda: None, last_read=dict, intent=Intent.SWEEP, **attributes):
        async def choose(plan):
            assert plan.due
            meanwhile()
            return plan.due

        super().__init__("team/a", Mode.ENFORCE, choose, intent=intent)
        self._last_read = last_read
        vars(self).update(attributes)

    async def authority(self, order):
        changes = self._last_read()
        changes = await changes if inspect.isawaitable(changes) else changes
        return replace(await super().authority(order), **changes or {})

    async def reap(self, world, spec=None):
        await self.run(world.cloud, spec or policy())
        return [self.results[identity] for identity in self.chosen]


async def reap(world, spec=None, **host):
    """Plan, let the world change, and delete. Return the results."""
    return await Host(**host).reap(world, spec)
