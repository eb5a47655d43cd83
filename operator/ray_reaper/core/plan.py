"""From facts to a plan: the rules, the memory, then the limits."""

from collections.abc import Collection
from dataclasses import dataclass, replace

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
from ray_reaper.core.memory.breakers import doubts_about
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


@dataclass(frozen=True, slots=True)
class Plan:
    spec: PolicySpec
    facts: Facts
    decisions: tuple[Decision, ...]  # Reap, then those that a limit holds, then Keep; dearest first in each
    condemned: list[Decision]  # all that the rules would reap, whether or not a limit holds it
    due: tuple[Decision, ...]  # the Reap verdicts with no delete under way
    unjudged: list[Decision]  # kept only because something could not be read
    unmanaged: tuple[RayCluster, ...]
    breaker_tripped: bool  # by limits.maxNoHeader
    too_many_lapsed: bool
    memory: Memory | None  # for the next sweep

    @property
    def reapable(self) -> list[Decision]:
        return [decision for decision in self.condemned if decision.reap]

    @property
    def kept(self) -> list[Decision]:
        return [decision for decision in self.decisions if not decision.reap]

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


def make_plan(
    spec: PolicySpec, facts: Facts, prices: PriceList, holds: Holds = NO_HOLDS, history: History | None = None
) -> Plan:
    """Judge each selected cluster, then limit. With no history, whoever asks stands for the confirmations."""
    memory = carried_into(history.memory, spec, history.generation) if history else None
    rulings = list(map(judge, open_cases(spec, facts, holds, memory)))
    if history and history.gone:
        facts = replace(facts, resources=[c for c in facts.resources if c.identity not in history.gone])
        rulings = [ruling for ruling in rulings if ruling.case.cluster.identity not in history.gone]
    cost_of = cost_by_shape(prices, spec.prices)
    decisions = sorted((Decision.of(ruling, cost_of(ruling.case.cluster)) for ruling in rulings), key=_rank)
    condemned = [decision for decision in decisions if decision.verdict is Verdict.REAP]
    kept = [decision for decision in decisions if decision.verdict is Verdict.KEEP]

    was_tripped = memory is not None and memory.breaker_generation is not None
    doubts = doubts_about([decision.ruling for decision in condemned], spec, facts, was_tripped)
    condemned = limits.hold_doubted(condemned, doubts, spec)
    if history and memory:
        # Dearest first, so that if the memory is full, it is the cheapest that wait.
        memory = advance(memory, [d.ruling for d in decisions], doubts, spec, facts, history.generation)
        condemned = [limits.await_confirmation(decision, memory) for decision in condemned]
    condemned = limits.await_window(condemned, spec, facts.now)
    under_way = history.under_way if history else ()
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
    selected = {id(ruling.case.cluster) for ruling in rulings}
    return Plan(
        spec,
        facts,
        decisions=(*condemned, *kept),
        condemned=condemned,
        due=due,
        unjudged=[decision for decision in kept if unread_source(decision.ruling)],
        unmanaged=tuple(c for c in facts.resources if c.is_ray and id(c) not in selected),
        breaker_tripped=doubts.headerless,
        too_many_lapsed=bool(doubts.lapsed),
        memory=memory,
    )


def _rank(decision: Decision) -> tuple[float, str, str, str]:
    cluster = decision.cluster
    return -(decision.hourly_cost or 0), cluster.name, cluster.project, cluster.region
