"""From facts to a plan: the rules, the records, then the limits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from ray_reaper.api.hold import Hold
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode, Reason
from ray_reaper.core import limits
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.cost.estimate import cost_by_shape, total_cost
from ray_reaper.core.cost.prices import PriceList
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.case import open_cases
from ray_reaper.core.evidence.facts import Facts, Unread
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.forecast import with_reap_time
from ray_reaper.core.history.lines import HistoryLine, with_project_labels
from ray_reaper.core.holds import NO_HOLDS, Holds
from ray_reaper.core.rules import Ruling, judge, unread_source
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.core.state import stretches, transitions, trial
from ray_reaper.core.state.document import Change, Kind, PolicyState
from ray_reaper.core.state.record import Record
from ray_reaper.core.unmatched_holds import unmatched_holds


@dataclass(frozen=True, slots=True)
class PlanContext:
    """What a policy that is swept again and again knows, and a single command does not."""

    state: PolicyState
    generation: int
    mode: Mode
    paused: bool = False  # by a person, and not just for want of an answer
    under_way: Collection[Identity] = frozenset()  # deletes that have not ended, of any policy
    gone: Collection[Identity] = frozenset()  # seen to be gone, perhaps after they were listed


@dataclass(frozen=True, slots=True)
class Plan:
    spec: PolicySpec
    facts: Facts
    condemned: Sequence[Decision]  # all that the rules would reap: Reap first, then those that a limit holds
    spared: Sequence[Decision]  # all that the rules keep. Both lists have the dearest first
    due: Sequence[Decision]  # the Reap verdicts with no delete under way
    unmanaged: Sequence[RayCluster]  # empty with a context, which keeps only the next two figures
    unmanaged_count: int
    unmanaged_per_hour: float | None
    unmatched_holds: Sequence[Hold]
    doubts: limits.Doubts

    # The rest is empty without a context.
    state: PolicyState = field(default_factory=PolicyState)  # for the next sweep
    changes: Sequence[Change] = ()
    lines: Sequence[HistoryLine] = ()
    late_ends: Sequence[tuple[Identity, Record]] = ()  # gone since a delete that was never seen to end

    @property
    def decisions(self) -> list[Decision]:
        return [*self.condemned, *self.spared]

    @property
    def reapable(self) -> list[Decision]:
        return [decision for decision in self.condemned if decision.reap]

    @property
    def kept(self) -> list[Decision]:
        return [decision for decision in self.decisions if not decision.reap]

    @property
    def unjudged(self) -> list[Decision]:
        """Those that are kept only because something could not be read."""
        return [decision for decision in self.spared if unread_source(decision.ruling)]

    @property
    def breaker_tripped(self) -> bool:
        return self.doubts.registry

    @property
    def too_many_lapsed(self) -> bool:
        return bool(self.doubts.lapsed)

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
    def regions_read(self) -> list[str]:
        """For a policy with one project."""
        others = {place.region for place in (*self.facts.unread, *self.facts.coverage.skipped)}
        return [region for region in self.spec.regions if region not in others]


def make_plan(
    spec: PolicySpec,
    facts: Facts,
    prices: PriceList,
    holds: Holds = NO_HOLDS,
    context: PlanContext | None = None,
    kept: Mapping[Identity, Ruling] = {},
) -> Plan:
    """Judge each selected cluster, then limit.

    A command has no context, and skips the confirmations. It has already judged the clusters in `kept`.
    """
    if context is None:
        rulings = [*kept.values(), *map(judge, open_cases(spec, facts, holds, skipping=kept))]
        plan = _limited(_plan_of(rulings, spec, facts, prices, was_tripped=False), (), "")[0]
        return replace(plan, spared=[with_reap_time(each, confirmed=False) for each in plan.spared])

    last = transitions.before_judging(context.state, spec, facts, context.generation, context.paused)
    last = trial.under_spec(last, spec, facts.now)
    facts = replace(facts, resources=[c for c in facts.resources if c.identity not in context.gone])
    rulings = list(map(judge, open_cases(spec, facts, holds, last)))
    plan = _plan_of(rulings, spec, facts, prices, was_tripped=last.breaker_generation is not None)

    state, gone = transitions.after_judging(last, plan.decisions, facts, context.under_way)
    state = stretches.after_sweep(last, state, plan.decisions, facts)
    plan = replace(plan, condemned=[limits.await_confirmation(each, state) for each in plan.condemned])
    plan = replace(plan, spared=[with_reap_time(each, confirmed=True) for each in plan.spared])
    plan, last_served = _limited(plan, context.under_way, state.last_served)
    state = replace(state, breaker_generation=context.generation if plan.doubts.registry else None)
    if context.mode is Mode.ENFORCE:
        state = replace(_with_due(state, plan), last_served=last_served)
    else:
        state = transitions.with_due(state, (), (), (), facts.now)

    lines, changes = list[HistoryLine](), _changes(context.state, state, plan, facts.now)
    if spec.dry_run:
        state, lines, used_again = trial.after_dry_run(last, state, plan.decisions, gone, facts.now)
        changes += used_again
        lines = [with_project_labels(line, state.project_labels.get(line.project)) for line in lines]
    state = replace(state, leases_doubted=plan.too_many_lapsed)
    late_ends = [(identity, last.records[identity]) for identity in gone if last.records[identity].delete]
    return replace(_only_selected(plan), state=state, changes=changes, lines=lines, late_ends=late_ends)


def _plan_of(
    rulings: Sequence[Ruling], spec: PolicySpec, facts: Facts, prices: PriceList, was_tripped: bool
) -> Plan:
    """Return the rules' verdicts, held back only where so many agree that the evidence is in doubt."""
    cost_of = cost_by_shape(prices, spec.prices)
    decisions = sorted((Decision.of(ruling, cost_of(ruling.case.cluster)) for ruling in rulings), key=_rank)
    condemned = [decision for decision in decisions if decision.reap]
    doubts = limits.doubts_about(condemned, spec, facts, was_tripped)
    selected = {decision.cluster.identity for decision in decisions}
    unmanaged = [
        cluster for cluster in facts.resources if cluster.is_ray and cluster.identity not in selected
    ]
    return Plan(
        spec,
        facts,
        condemned=[limits.hold_doubted(decision, doubts) for decision in condemned],
        spared=[decision for decision in decisions if not decision.reap],
        due=(),
        unmanaged=unmanaged,
        unmanaged_count=len(unmanaged),
        unmanaged_per_hour=total_cost(map(cost_of, unmanaged)),
        unmatched_holds=unmatched_holds(spec, facts) if spec.holds else [],
        doubts=doubts,
    )


def _only_selected(plan: Plan) -> Plan:
    """A plan is kept until the next sweep, and many policies must not each keep a whole listing."""
    # A quota counts every resource, whoever selects it.
    resources = plan.facts.resources if plan.spec.quota else [each.cluster for each in plan.decisions]
    return replace(plan, facts=replace(plan.facts, resources=resources), unmanaged=())


def _limited(plan: Plan, under_way: Collection[Identity], last_served: str) -> tuple[Plan, str]:
    condemned = limits.await_window(plan.condemned, plan.spec, plan.facts.now)
    condemned, last_served = limits.keep_to_budget(condemned, plan.spec, under_way, last_served)
    condemned.sort(key=lambda decision: not decision.reap)
    starting = [d for d in condemned if d.reap and d.cluster.identity not in under_way]
    due = in_turns(starting, lambda decision: decision.cluster.project)
    return replace(plan, condemned=condemned, due=due), last_served


def _with_due(state: PolicyState, plan: Plan) -> PolicyState:
    # A delete that cannot start loses its count and its turn, which must not hide that it is stuck.
    retried = (Reason.CONFIRMING, Reason.OVER_BUDGET) if plan.spec.limits.max_deletes else ()
    waiting = {decision.cluster.identity for decision in plan.condemned if decision.reason in retried}
    due, starting = ({decision.cluster.identity for decision in each} for each in (plan.reapable, plan.due))
    return transitions.with_due(state, due, starting, waiting, plan.facts.now)


def _changes(last: PolicyState, state: PolicyState, plan: Plan, now: datetime) -> list[Change]:
    was_tripped = last.breaker_generation is not None or last.leases_doubted
    tripped = (plan.breaker_tripped or plan.too_many_lapsed) and not was_tripped
    changes = [Change(Kind.BREAKER_TRIPPED)] if tripped else []
    for decision in plan.decisions:
        if (record := state.records.get(decision.cluster.identity)) is None:
            continue
        if record.billing and not decision.ruling.case.record.billing:
            changes.append(Change(Kind.STILL_BILLING, decision.entry(record.billing), record.labels))
        elif record.planned and record.planned.since == now and not record.billing:
            changes.append(Change(Kind.PLANNED, decision.entry(), record.labels))
        elif decision.ruling.case.record.warned and not record.warned:
            changes.append(Change(Kind.SAVED, decision.entry(), record.labels))
    return changes


def _rank(decision: Decision) -> tuple[float, str, str, str]:
    cluster = decision.cluster
    return -(decision.hourly_cost or 0), cluster.name, cluster.project, cluster.region
