"""One policy's latest result, and the one place where it changes."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ray_reaper.api.status import Entry, Outcome, Reason
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.history.lines import UsageLine
from ray_reaper.core.rules import Ruling, unread_source
from ray_reaper.core.state import stretches, transitions
from ray_reaper.core.state.document import Change, Kind, PolicyState
from ray_reaper.core.state.record import Record, SentDelete
from ray_reaper.sweep.locations import Inventory
from ray_reaper.sweep.result import SweepResult
from ray_reaper.sweep.services import Cloud
from ray_reaper.sweep.shared import Shared

Transition = Callable[[PolicyState], PolicyState]


class Ledger:
    """`key` is that of the policy's document, or empty if it has none."""

    def __init__(self, cloud: Cloud, shared: Shared, key: str, state: PolicyState) -> None:
        self.cloud, self.shared, self.key = cloud, shared, key
        self.inventory = Inventory()
        self.on_change: Callable[[], None] = lambda: None
        self.keeps_news = False  # whether a notice will tell them
        self.changes: list[Change] = []  # since the backend last took them, for events
        self.ended = Counter[tuple[Reason, Outcome]]()
        self.deletes: set[asyncio.Task[None]] = set()
        # Sent, and not yet answered. If it is cancelled in between, a delete goes uncounted.
        self.unanswered: dict[Identity, asyncio.Future[None]] = {}
        # While a plan is made in a thread: what has happened since, to be applied to its state too.
        self.meanwhile: list[Transition] | None = None
        self.set(SweepResult(state))

    @property
    def state(self) -> PolicyState:
        return self.result.state

    def set(self, result: SweepResult, *, quietly: bool = False) -> None:
        """A quiet change is no reason to save, and is saved with the next that is."""
        self.result = result
        if self.key:
            self.cloud.documents.publish(self.key, result.state)
        if not quietly:
            self.on_change()

    def update(self, transition: Transition, *, quietly: bool = False) -> None:
        if self.meanwhile is not None:
            self.meanwhile.append(transition)
        self.set(replace(self.result, state=transition(self.state)), quietly=quietly)

    def close(self) -> None:
        """The policy is gone. Its deletes are still seen to their end, for the audit log."""
        self.cloud.documents.withdraw(self.key)
        self.key = ""

    def write_usage(self) -> None:
        """Have the ended stretches written. They stay in the state until then, so a crash loses none."""
        if self.cloud.history and stretches.is_waiting(self.state):
            self.cloud.history.draw_usage_from(self._next_usage)

    def end_usage(self) -> None:
        """The policy is deleted, and its open stretches must not go with its state."""
        self.update(stretches.all_ended, quietly=True)
        self.write_usage()

    def announce(self, changes: Sequence[Change]) -> None:
        self.changes += changes
        if news := [each for each in changes if self.keeps_news and each.kind is not Kind.PLANNED]:
            self.update(lambda state: transitions.with_news(state, news))

    def no_longer_due(self, identity: Identity) -> None:
        self._edit(identity, lambda record: record._replace(due=None))

    def refused(self, planned: Ruling, fresh: Ruling) -> None:
        identity = planned.case.cluster.identity
        self._edit(identity, lambda record: transitions.after_second_look(record, planned, fresh))
        if fresh.case.store_failure:
            self.update(transitions.during_outage)
        elif fresh.reason is not planned.reason and not unread_source(fresh):
            self.shared.claims.settle(identity)

    def sent(self, decision: Decision, fresh: Ruling, generation: int | None) -> None:
        cluster, delete = decision.cluster, SentDelete(fresh.reason, fresh.message, generation)
        # A policy that is full still follows up its deletes.
        blank = Record(cluster.project, fresh.case.seen, cluster.state, cluster.labels, decision.hourly_cost)
        blank = blank._replace(cost_basis=decision.cost.basis)
        self._edit(cluster.identity, lambda record: record._replace(delete=delete), blank)
        self.shared.claims.settle(cluster.identity)
        self.unanswered.setdefault(cluster.identity, asyncio.get_running_loop().create_future())

    def accepted(self, identity: Identity) -> None:
        self._edit(identity, lambda r: r._replace(delete=r.delete and r.delete._replace(accepted=True)))
        self._answered(identity)

    def end(self, identity: Identity, entry: Entry, record: Record, result: Result) -> None:
        """`entry` is the delete's line in the plan, and `record` the cluster's."""
        if result.is_gone:
            self.shared.claims.settle(identity)
            self.shared.claims.note_gone(identity)
        self.release(identity)
        self.ended[entry.reason, result.outcome] += 1
        self.result = replace(self.result, outcomes={**self.result.outcomes, identity: result})
        self.update(lambda state: transitions.after_delete(state, identity, entry, result))
        self.write_usage()
        if result.outcome is Outcome.REAPED:
            self.announce([Change(Kind.REAPED, result.added_to(entry), record.labels)])
        elif result.outcome is Outcome.STILL_BILLING and not record.billing:
            self.announce([Change(Kind.STILL_BILLING, result.added_to(entry), record.labels)])

    def release(self, identity: Identity) -> None:
        self.shared.claims.under_way.pop(identity, None)
        self._answered(identity)

    def _next_usage(self) -> tuple[Sequence[UsageLine], Callable[[], None]] | None:
        if (portion := stretches.next_portion(self.state)) is None:
            return None
        forget = partial(stretches.after_writing, portion=portion)
        return portion.lines, partial(self.update, forget, quietly=True)

    def _edit(
        self, identity: Identity, edit: Callable[[Record], Record], blank: Record | None = None
    ) -> None:
        def transition(state: PolicyState) -> PolicyState:
            record = state.records.get(identity, blank)
            return transitions.with_records(state, {identity: edit(record)}) if record else state

        self.update(transition)

    def _answered(self, identity: Identity) -> None:
        if identity in self.unanswered:
            self.unanswered.pop(identity).set_result(None)
