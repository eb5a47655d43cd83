"""One whole sweep of a MemoryCloud, with the world changing between its plan and its deletes."""

import inspect
from dataclasses import replace

from ray_reaper.api.status import Mode
from ray_reaper.backends.none import SingleSweep
from ray_reaper.core.gate import Intent
from ray_reaper.sweep.audit import Author
from tests.support.scene import policy


class Host(SingleSweep):
    """`last_read` is called as the authority is read, and may be async, and may return changes to it."""

    remembered, handing_over = None, False

    def __init__(self, meanwhile, last_read, intent):
        async def choose(plan):
            assert plan.due
            meanwhile()
            return plan.due

        super().__init__("team/a", Mode.ENFORCE, choose, intent=intent)
        self.author, self._last_read, self.told = Author("team/a", 3), last_read, []

    async def authority(self):
        changes = self._last_read()
        changes = await changes if inspect.isawaitable(changes) else changes
        return replace(await super().authority(), **changes or {})

    def memory(self):
        return self.remembered

    def hands_over(self, cluster):
        return self.handing_over

    def refused(self, planned, fresh):
        self.told.append((planned.reason, fresh.reason))

    def accepted(self, decision):
        self.told.append(decision.cluster.name)


async def reap(
    world, spec=None, *, meanwhile=lambda: None, last_read=dict, intent=Intent.SWEEP, **attributes
):
    """Plan, let the world change, and delete. Return the results."""
    host = Host(meanwhile, last_read, intent)
    vars(host).update(attributes)
    await host.run(world.cloud, spec or policy())
    return [host.results[identity] for identity in host.chosen]
