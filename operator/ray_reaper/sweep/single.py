"""The host and the observer of a sweep that has no memory, as a command or the library makes it."""

from collections.abc import Awaitable, Callable, Sequence

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.gate import Authority, Intent
from ray_reaper.core.holds import NO_HOLDS, Holds
from ray_reaper.core.plan import Plan
from ray_reaper.core.rules import Ruling
from ray_reaper.sweep.admission.slots import SlotPool, SweepSlots
from ray_reaper.sweep.audit import Author
from ray_reaper.sweep.locations import Inventory
from ray_reaper.sweep.run import sweep
from ray_reaper.sweep.services import Cloud

# Shows the plan, and returns the deletes that are wanted.
Choose = Callable[[Plan], Awaitable[Sequence[Decision]]]
_UNVERSIONED = ("", 0)


class SingleSweep:
    """Use it once. Its attributes say what became of the deletes, even if `run` was cancelled."""

    def __init__(
        self, author: str, mode: Mode, choose: Choose, holds: Holds = NO_HOLDS, intent: Intent = Intent.SWEEP
    ) -> None:
        self.author, self.intent = Author(author), intent
        self._mode, self._choose, self._holds = mode, choose, holds
        self.inventory = Inventory()
        self.planned = False
        self.chosen: dict[Identity, Decision] = {}
        self.under_way: set[Identity] = set()
        self.results: dict[Identity, Result] = {}

    @classmethod
    def for_preview(cls, holds: Holds) -> "SingleSweep":
        async def nothing(_: Plan) -> Sequence[Decision]:
            return ()

        return cls("preview", Mode.DRY_RUN, nothing, holds)

    async def run(self, cloud: Cloud, spec: PolicySpec) -> Plan:
        self.slots = SweepSlots(SlotPool(), spec.limits.concurrency)
        return await sweep(cloud, spec, host=self, observer=self)

    def holds(self) -> Holds:
        return self._holds

    def memory(self) -> None:
        return None

    async def recall(self) -> None:
        return None

    async def record(self, plan: Plan) -> Sequence[Decision]:
        self.plan, self.planned = plan, True
        chosen = await self._choose(plan)
        self.chosen = {d.cluster.identity: d for d in chosen if self._mode is Mode.ENFORCE}
        return list(self.chosen.values())

    async def authority(self) -> Authority:
        return Authority(self._mode, None, True, _UNVERSIONED, _UNVERSIONED, self.chosen, self._holds)

    def hands_over(self, cluster: RayCluster) -> bool:
        return False

    def refused(self, planned: Ruling, fresh: Ruling) -> None: ...

    def sent(self, decision: Decision) -> None:
        self.under_way.add(decision.cluster.identity)

    def accepted(self, decision: Decision) -> None: ...

    def ended(self, decision: Decision, result: Result) -> None:
        self.under_way.discard(decision.cluster.identity)
        self.results[decision.cluster.identity] = result


async def preview(cloud: Cloud, spec: PolicySpec, holds: Holds = NO_HOLDS) -> Plan:
    return await SingleSweep.for_preview(holds).run(cloud, spec)
