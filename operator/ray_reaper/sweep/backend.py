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
        """Add the facts that only the backend has. It may also match migrated records to the clusters."""

    async def read_pause(self) -> Pause | None:
        """Return the backend's own pause. A pause in the store is read with the other evidence."""

    async def commit(self, plan: Plan) -> Sequence[Decision]:
        """Save the plan, or show it to the user, and return the deletes to attempt."""

    async def authority(self, order: Order) -> Authority:
        """Read afresh whatever in the backend can forbid a delete. This changes no state."""

    def hands_over(self, identity: Identity) -> bool:
        """Return whether, if this process stops, another will verify the delete and log how it ended."""
