"""What a reconcile returns. Status, events, metrics, notices, exit codes and output are views of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from ray_reaper.api.status import Mode
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import Plan
from ray_reaper.core.state.document import PolicyState

PAUSED, SUSPENDED, SWEEP_FAILED = "Paused", "Suspended", "SweepFailed"


@dataclass(frozen=True, slots=True)
class Pause:
    """Why no delete starts. The reason is PAUSED if a person asked for that."""

    reason: str
    why: str
    in_store: bool = False  # the pause was read from the store, and not from the backend


@dataclass(frozen=True, slots=True)
class Halt:
    """Why a policy has no plan."""

    reason: str
    message: str

    @property
    def stalled(self) -> bool:
        """Whether the policy stays halted until it is edited."""
        return self.reason not in (SUSPENDED, SWEEP_FAILED)


@dataclass(frozen=True, slots=True)
class SweepResult:
    """Deletes outlive their sweep, so there is a new result whenever one of them moves on."""

    state: PolicyState
    # Before this process's first sweep, there is neither a plan nor a halt.
    plan: Plan | None = None
    halt: Halt | None = None
    generation: int = -1  # of the policy, when it got that plan or halt
    request: str | None = None  # its sweep-requested-at annotation at that time
    started: datetime | None = None
    next_sweep: datetime | None = None
    mode: Mode | None = None
    pause: Pause | None = None

    outcomes: Mapping[Identity, Result] = field(default_factory=dict)  # of deletes that ended since the plan
    starting: int | None = None  # a generation whose first sweep is slow, and still under way
    waiting: str | None = None  # why deletes have no slots
    unsaved: Failure | None = None  # why the state could not be written
    unwritable: Failure | None = None  # why the store refuses writes
    notice: Failure | bool = False  # why the last notice failed; otherwise, whether any was sent

    @property
    def reapable(self) -> set[Identity]:
        return {decision.cluster.identity for decision in (self.plan.reapable if self.plan else ())}

    @property
    def unannounced(self) -> list[Decision]:
        """The planned clusters that no delivered notice has named."""
        condemned, records = self.plan.condemned if self.plan else (), self.state.records
        planned = ((d, records.get(d.cluster.identity)) for d in condemned)
        return [
            d for d, r in planned if r and r.planned and not (r.planned.notified or r.delete or r.billing)
        ]
