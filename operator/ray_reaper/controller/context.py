"""What the policies of one term of leadership, or of one `ray-reaper sweep`, share."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.controller.claims import Claims
from ray_reaper.controller.kube.api import Json
from ray_reaper.controller.platform import Pause, Platform
from ray_reaper.controller.policies import PolicyCache
from ray_reaper.controller.tasks import Tasks
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.sweep.admission.slots import SlotPool
from ray_reaper.sweep.services import Cloud

# Sends a JSON body to a webhook's URL. A Failure never quotes the URL.
Post = Callable[[str, Json], Awaitable[Failure | None]]


class Context:
    def __init__(
        self,
        platform: Platform,
        cloud: Cloud,
        post: Post,
        policies: PolicyCache,
        slots: int,
        store: str | None,
    ) -> None:
        self.platform, self.cloud, self.post, self.policies = platform, cloud, post, policies
        self.store = store  # its URL
        self.slots = SlotPool(slots)
        self.claims = Claims()
        self.tasks = Tasks()  # all that a policy's deletion must not cut short
        self.stopping = False
        self.store_pause: Pause | None = None  # as the manager last read it
        # For the gate, which does not trust the watch: the pause, and the namespaces that are unread.
        self.read_afresh = SharedCall(self._read).fresh_answer

    def store_pause_in(self, facts: Facts) -> Pause | None:
        """A pause is not over just because the store cannot be read."""
        if isinstance(facts.store, Failure):
            return self.store_pause
        return Pause("Paused", facts.store_pause) if facts.store_pause else None

    async def _read(self) -> tuple[Pause | None, Mapping[str, str]]:
        return await asyncio.gather(self.platform.read_pause(), self.policies.resync())
