"""What the Kubernetes and store backends share: saving the state, and then the status."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ray_reaper.api.policy import SecretRef
from ray_reaper.api.status import Mode, PolicyStatus
from ray_reaper.backends import migration
from ray_reaper.backends.policy import Policy
from ray_reaper.cloud.calls.retry import pauses
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.gate import Authority
from ray_reaper.core.holds import Holds
from ray_reaper.core.plan import Plan
from ray_reaper.core.state.codec import ROOM_FOR_DATA, encode_state
from ray_reaper.core.state.document import PolicyState
from ray_reaper.sweep.backend import Order
from ray_reaper.sweep.large_fleets import off_the_loop
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.result import Pause, SweepResult
from ray_reaper.views.conditions import unsent_deletes
from ray_reaper.views.events import Event, events_of
from ray_reaper.views.metrics import Sample, gauges_of
from ray_reaper.views.status import status_of

Json = dict[str, Any]
RETRY_PAUSES = (0.2, 10.0, 4)  # also the shortest time between two saves

logger = logging.getLogger(__name__)


class SaveError(Exception):
    """The message is for a person."""


class LastingBackend(ABC):
    remembers = True
    has_kubectl = False  # whether a notice may offer a kubectl command

    def __init__(self, ledger: Ledger, policy: Policy, status: PolicyStatus) -> None:
        self.ledger, self.policy = ledger, policy
        self.status = status  # the latest view, which may not have been written
        self.gauges: Sequence[Sample] = ()
        self.committed = False  # whether the latest plan was saved in time for its deletes to start
        self.is_saved = True
        self.saved = asyncio.Event()  # set after each save that succeeds
        self._saved_state, self._written_status = ledger.state, status
        self._viewed_at = ledger.cloud.now()
        self._behind, self._writing = asyncio.Event(), asyncio.Lock()
        ledger.on_change = self._on_change
        self.follow(policy)

    def follow(self, policy: Policy) -> None:
        """Take the policy as it is now. Its holds are saved at once, and do not wait for a sweep."""
        self.policy, last = policy, self.ledger.state
        self.ledger.update(policy.written_into, quietly=policy.written_into(last).holds == last.holds)

    def after_listing(self, facts: Facts) -> Facts:
        self.ledger.update(lambda state: migration.with_real_keys(state, facts.resources), quietly=True)
        return facts

    async def commit(self, plan: Plan) -> Sequence[Decision]:
        # After a crash, the next process knows only what was saved, so save before any delete starts.
        self.committed = await self.save()
        return plan.due if self.committed and self.ledger.result.mode is Mode.ENFORCE else ()

    def hands_over(self, identity: Identity) -> bool:
        record = self._saved_state.records.get(identity)
        return bool(
            self.ledger.key and record and record.delete and record.delete.accepted and not record.billing
        )

    async def keep_saved(self) -> None:
        waits = pauses(*RETRY_PAUSES)
        while True:
            # Time alone changes the status when a delete becomes overdue, which may have just happened.
            unsent = unsent_deletes(self.ledger.result)
            overdue = min((at for at, _, _ in unsent if at > self._viewed_at), default=None)
            left = (overdue - self.ledger.cloud.now()).total_seconds() + 0.01 if overdue else None
            try:
                async with asyncio.timeout(left):
                    await self._behind.wait()
            except TimeoutError:
                self._on_change()
            if await self.save():
                waits = pauses(*RETRY_PAUSES)
            await asyncio.sleep(next(waits))

    async def save(self) -> bool:
        """Return whether all that was known at the time of the call has now been written."""
        async with self._writing:
            self._behind.clear()
            if self.is_saved:
                return True
            result, changes, saved = self.ledger.result, list(self.ledger.changes), False
            try:
                unsaved = await self._save_state(result.state)
                status = await self._view(replace(result, unsaved=unsaved))
                if status != self._written_status:
                    await self.put_status(status.to_json())
                self.emit(list(events_of(self._written_status, status, changes)))
                self._written_status, saved = status, unsaved is None
                del self.ledger.changes[: len(changes)]
            except SaveError as error:
                if self.ledger.key:
                    logger.warning("%s: the status could not be written: %s", self.policy.key, error)
            finally:
                if not saved:
                    self._behind.set()
            self.is_saved = not self._behind.is_set()
            if saved:
                self.saved.set()
            return saved

    async def _save_state(self, state: PolicyState) -> Failure | None:
        try:
            if state is not self._saved_state:
                document = await off_the_loop(len(state.records), partial(encode_state, state))
                if len(document["data"]) > ROOM_FOR_DATA:
                    # Nobody could read it, and a document that cannot be read stops every other policy too.
                    raise SaveError("it is over 1 MiB: divide the clusters among several policies")
                await self.put_state(document)
        except SaveError as error:
            if self.ledger.key:
                logger.warning("%s: the state could not be written: %s", self.policy.key, error)
            return Failure(str(error))
        self._saved_state = state
        return None

    async def _view(self, result: SweepResult) -> PolicyStatus:
        now, last = self.ledger.cloud.now(), self.status
        self._viewed_at = now

        def views() -> tuple[PolicyStatus, Sequence[Sample]]:
            status = status_of(result, last, now)
            return status, list(gauges_of(result, status, now))

        status, self.gauges = await off_the_loop(
            len(result.plan.facts.resources) if result.plan else 0, views
        )
        # An earlier release's status.memory is dropped only once the migrated state has been saved.
        self.status = status if result.unsaved else status.model_copy(update={"memory": None})
        return self.status

    def _on_change(self) -> None:
        self.is_saved = False
        self._behind.set()

    def emit(self, events: Sequence[Event]) -> None:  # noqa: B027
        """Only Kubernetes has events. Elsewhere, the status and the notices carry the same news."""

    @abstractmethod
    def holds(self) -> Holds: ...

    @abstractmethod
    def leads(self) -> bool:
        """Return whether no other process can yet have taken the policy over."""

    @abstractmethod
    async def read_pause(self) -> Pause | None: ...

    @abstractmethod
    async def authority(self, order: Order) -> Authority: ...

    @abstractmethod
    async def webhook_url(self, secret: SecretRef) -> str | Failure: ...

    @abstractmethod
    async def put_state(self, document: Json) -> None:
        """Raise SaveError."""

    @abstractmethod
    async def put_status(self, status: Json) -> None:
        """Raise SaveError."""
