"""From facts to a plan: the rules, the memory, then the limits."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ray_reaper.api.hold import Hold
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode, Reason, Verdict
from ray_reaper.core import limits
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.cost.estimate import cost_by_shape, total_cost
from ray_reaper.core.cost.prices import PriceList
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.case import open_cases
from ray_reaper.core.evidence.facts import Facts, Unread
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.holds import NO_HOLDS, Holds, unmatched_holds
from ray_reaper.core.memory.breakers import breaker_holds, doubtful_lapses
from ray_reaper.core.memory.state import Memory
from ray_reaper.core.memory.transitions import advance, carried_into, with_due
from ray_reaper.core.rules import judge, unread_source
from ray_reaper.core.scope.fairness import in_turns


@dataclass(frozen=True, slots=True)
class History:
    """What the operator knows and a single command does not."""

    memory: Memory
    generation: int
    mode: Mode
    under_way: Collection[Identity] = frozenset()  # deletes that have not ended, of any policy
    gone: Collection[Identity] = frozenset()  # seen to be gone, perhaps after they were listed


@dataclass(frozen=True)
class Plan:
    spec: PolicySpec
    facts: Facts
    decisions: tuple[Decision, ...]  # Reap, then those that a limit holds, then Keep; dearest first in each
    due: tuple[Decision, ...]  # the Reap verdicts with no delete under way
    unmanaged: tuple[RayCluster, ...]
    breaker_tripped: bool  # by limits.maxNoHeader
    too_many_lapsed: bool
    memory: Memory | None  # for the next sweep

    @property
    def reapable(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.reap]

    @property
    def kept(self) -> list[Decision]:
        return [decision for decision in self.decisions if not decision.reap]

    @cached_property
    def condemned(self) -> list[Decision]:
        """All that the rules would reap, before limits."""
        return [decision for decision in self.decisions if decision.ruling.reap]

    @property
    def wasted_per_hour(self) -> float | None:
        return total_cost(decision.hourly_cost for decision in self.condemned)

    @property
    def failures(self) -> list[Unread]:
        unread = self.facts.failures
        if isinstance(self.facts.store, Failure):
            unread.append(Unread("store", "", self.facts.store))
        if isinstance(self.facts.registry, Failure):
            unread.append(Unread("registry", self.spec.registry_project, self.facts.registry))
        return unread

    @cached_property
    def unjudged(self) -> list[Decision]:
        """Those that are kept only because something could not be read."""
        return [decision for decision in self.decisions if unread_source(decision.ruling)]

    @property
    def awaiting_notice(self) -> list[Decision]:
        """With notify.required, those whose warnBefore starts only once a notice has named them."""
        if not (self.memory and self.spec.notify and self.spec.notify.required):
            return []
        states = ((decision, self.memory.state_of(decision.cluster)) for decision in self.condemned)
        return [decision for decision, state in states if state.first_counted and not state.notified]

    @property
    def unmatched_holds(self) -> list[Hold]:
        return unmatched_holds(self.spec, self.facts) if self.spec.holds else []

    @property
    def regions_read(self) -> list[str]:
        """For a policy with one project."""
        others = {place.region for place in (*self.facts.unread, *self.facts.coverage.skipped)}
        return [region for region in self.spec.regions if region not in others]


class Decided(NamedTuple):
    """What `decide` gave a moment ago, dearest first, and the memory that it was given."""

    memory: Memory | None
    decisions: Sequence[Decision]


def decide(
    spec: PolicySpec, facts: Facts, prices: PriceList, holds: Holds, history: History | None
) -> Iterator[Decision]:
    """Yield what the rules say of each selected cluster, before any limit."""
    memory = carried_into(history.memory, spec, history.generation) if history else None
    cost_of = cost_by_shape(prices, spec.prices)
    for case in open_cases(spec, facts, holds, memory):
        yield Decision.of(judge(case), cost_of(case.cluster))


def make_plan(
    spec: PolicySpec,
    facts: Facts,
    prices: PriceList,
    holds: Holds = NO_HOLDS,
    history: History | None = None,
    ahead: Decided | None = None,
) -> Plan:
    """Decide, then limit. With no history, whoever asks stands for the confirmations.

    What was decided `ahead` is used unless the memory has changed since.
    """
    still_good = ahead is not None and ahead.memory == (history.memory if history else None)
    decisions = (
        ahead.decisions
        if ahead and still_good
        else dearest_first(decide(spec, facts, prices, holds, history))
    )
    if history and history.gone:
        facts = replace(facts, resources=[c for c in facts.resources if c.identity not in history.gone])
        decisions = [decision for decision in decisions if decision.cluster.identity not in history.gone]
    rulings = [decision.ruling for decision in decisions]
    condemned = [decision for decision in decisions if decision.verdict is Verdict.REAP]
    memory = carried_into(history.memory, spec, history.generation) if history else None
    under_way = history.under_way if history else ()

    if history and memory:
        memory = advance(memory, rulings, spec, facts, history.generation)
    tripped = memory.breaker_generation is not None if memory else breaker_holds(False, rulings, spec, facts)
    if tripped:
        condemned = limits.hold_headerless(condemned, spec)
    if doubtful := doubtful_lapses([decision.ruling for decision in condemned], spec):
        condemned = limits.hold_lapsed(condemned, doubtful, spec)
    if memory:
        condemned = [limits.await_confirmation(decision, memory) for decision in condemned]
    condemned = limits.await_window(condemned, spec, facts.now)
    condemned, last_served = limits.keep_to_budget(
        condemned, spec, under_way, memory.last_served if memory else ""
    )
    condemned.sort(key=lambda decision: not decision.reap)

    starting = [d for d in condemned if d.reap and d.cluster.identity not in under_way]
    due = tuple(in_turns(starting, lambda decision: decision.cluster.project))
    if memory and history and history.mode is Mode.ENFORCE and not facts.store_pause:
        # A delete that cannot start loses its count and its turn, which must not hide that it is stuck.
        retried = (Reason.CONFIRMING, Reason.OVER_BUDGET) if spec.limits.max_deletes else ()
        waiting = (d.cluster for d in condemned if d.reap or d.reason in retried)
        memory = replace(
            with_due(memory, (d.cluster for d in due), waiting, facts.now), last_served=last_served
        )
    elif memory:
        memory = with_due(memory, (), (), facts.now)
    kept = [decision for decision in decisions if decision.verdict is Verdict.KEEP]
    selected = {id(ruling.case.cluster) for ruling in rulings}
    unmanaged = tuple(c for c in facts.resources if c.is_ray and id(c) not in selected)
    return Plan(spec, facts, (*condemned, *kept), due, unmanaged, tripped, bool(doubtful), memory)


def dearest_first(decisions: Iterable[Decision]) -> list[Decision]:
    return sorted(decisions, key=_rank)


def _rank(decision: Decision) -> tuple[float, str, str, str]:
    cluster = decision.ruling.case.cluster
    return -(decision.hourly_cost or 0), cluster.name, cluster.project, cluster.region
