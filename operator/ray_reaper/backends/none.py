"""The backend of a command or a library call. It reads what others know, and saves nothing."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.gate import Authority, Intent
from ray_reaper.core.holds import NO_HOLDS, Holds
from ray_reaper.core.plan import Plan
from ray_reaper.core.state.document import PolicyState
from ray_reaper.sweep.audit import Author
from ray_reaper.sweep.backend import Order
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.locations import Inventory
from ray_reaper.sweep.reconcile import reconcile
from ray_reaper.sweep.services import Cloud
from ray_reaper.sweep.shared import Shared

# Shows the plan, and returns the deletes that are wanted.
Choose = Callable[[Plan], Awaitable[Sequence[Decision]]]


class SingleSweep:
    """Use it once. Its attributes say what became of the deletes, even if `run` was cancelled."""

    remembers = False

    def __init__(
        self, author: str, mode: Mode, choose: Choose, holds: Holds = NO_HOLDS, intent: Intent = Intent.SWEEP
    ) -> None:
        self._author, self._intent = Author(author), intent
        self._mode, self._choose, self._holds = mode, choose, holds
        self.inventory = Inventory()
        self.planned = False
        self.chosen: dict[Identity, Decision] = {}

    @classmethod
    def for_preview(cls, holds: Holds) -> "SingleSweep":
        async def nothing(_: Plan) -> Sequence[Decision]:
            return ()

        return cls("preview", Mode.DRY_RUN, nothing, holds)

    @property
    def results(self) -> Mapping[Identity, Result]:
        return self.ledger.result.outcomes if self.chosen else {}

    @property
    def under_way(self) -> set[Identity]:
        """The deletes that were sent, and have no outcome yet."""
        return self.ledger.state.records.keys() - self.results.keys()

    async def run(self, cloud: Cloud, spec: PolicySpec) -> Plan:
        self.ledger = Ledger(cloud, Shared(), "", PolicyState())
        self.ledger.inventory = self.inventory
        # Only --yes makes a command delete, whatever the policy's dryRun.
        spec = spec.model_copy(update={"dry_run": self._mode is not Mode.ENFORCE})
        try:
            await reconcile(Order(spec, self._author, self._intent), self)
            await self.ledger.shared.tasks.wait()
        finally:
            await self.ledger.shared.tasks.cancel()
        return self.plan

    def holds(self) -> Holds:
        return self._holds

    def after_listing(self, facts: Facts) -> Facts:
        return facts

    async def read_pause(self) -> None:
        return None

    async def commit(self, plan: Plan) -> Sequence[Decision]:
        self.plan, self.planned = plan, True
        chosen = await self._choose(plan)
        self.chosen = {d.cluster.identity: d for d in chosen if self._mode is Mode.ENFORCE}
        return list(self.chosen.values())

    async def authority(self, order: Order) -> Authority:
        return Authority(None, self.chosen, self._holds)

    def hands_over(self, identity: Identity) -> bool:
        return False


async def preview(cloud: Cloud, spec: PolicySpec, holds: Holds = NO_HOLDS) -> Plan:
    return await SingleSweep.for_preview(holds).run(cloud, spec)
