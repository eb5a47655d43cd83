"""What a reconcile needs from the place where it runs: Kubernetes, the store, or nowhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.gate import Authority, Intent
from ray_reaper.core.holds import Holds
from ray_reaper.core.plan import Plan
from ray_reaper.sweep.audit import Author
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.result import Pause


@dataclass(frozen=True, slots=True)
class Order:
    """What one sweep is asked to do, and by whom."""

    spec: PolicySpec
    author: Author
    intent: Intent = Intent.SWEEP
    request: str | None = None  # the policy's sweep-requested-at


class Backend(Protocol):
    ledger: Ledger  # has the state that the backend loaded, and tells it of every change
    remembers: bool  # a command runs once, so it keeps no count and no trial

    def holds(self) -> Holds:
        """Return the holds of the policies that this backend serves."""

    def after_listing(self, facts: Facts) -> Facts:
        """Add what only the backend knows, and let it fit the state to the clusters that were found."""

    async def read_pause(self) -> Pause | None:
        """Return the backend's own pause. The store has another."""

    async def commit(self, plan: Plan) -> Sequence[Decision]:
        """Save the plan or show it, and return the deletes to take to the gate."""

    async def authority(self, order: Order) -> Authority:
        """Read afresh all that the backend has to forbid a delete, and change nothing by it."""

    def hands_over(self, identity: Identity) -> bool:
        """Return whether, if this process stops, another will verify the delete and log how it ended."""
