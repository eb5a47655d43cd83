"""The limits that turn some Reap verdicts into Keep. They apply in this order, in a dry run too."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.api.values.times import format_time
from ray_reaper.core import windows
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.runs import RegistryRows
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.core.state.document import MOST_RECORDS, PolicyState


class Doubts(NamedTuple):
    """So many clusters look orphaned at once that the evidence itself is in doubt."""

    registry: bool  # there are, or lately were, too many clusters with no header
    headerless: int
    lapsed: frozenset[Identity]  # if there are so many that launchers may be unable to write


def doubts_about(condemned: Sequence[Decision], spec: PolicySpec, facts: Facts, was_tripped: bool) -> Doubts:
    headerless = sum(decision.reason is Reason.NO_HEADER for decision in condemned)
    trusted = isinstance(facts.registry, RegistryRows) and not facts.registry.table_is_empty
    still_tripped = was_tripped and not (headerless == 0 and trusted and not facts.unread)
    # The lease has lapsed, but Ray has not said that the cluster is idle.
    lapsed = frozenset(
        d.cluster.identity
        for d in condemned
        if d.reason is Reason.LEASE_LAPSED and d.cluster.may_run_ray
        if not isinstance(d.ruling.case.activity, Idle)
    )
    return Doubts(
        registry=headerless > spec.limits.max_no_header or still_tripped,
        headerless=headerless,
        lapsed=lapsed if len(lapsed) > spec.limits.max_lapsed else frozenset(),
    )


def hold_doubted(decision: Decision, doubts: Doubts) -> Decision:
    limits = decision.ruling.case.spec.limits
    if decision.cluster.identity in doubts.lapsed:
        over = f"{counted(len(doubts.lapsed), 'lapsed lease')} is over limits.maxLapsed {limits.max_lapsed}"
        why = f"{over}, so launchers may be unable to write to the store"
    elif decision.reason is Reason.NO_HEADER and doubts.registry:
        limit = f"limits.maxNoHeader {limits.max_no_header}"
        over = f"{limit} was passed earlier, which holds until the spec is edited"
        if doubts.headerless > limits.max_no_header:
            over = f"{counted(doubts.headerless, 'cluster')} with no header is over {limit}"
        why = f"{over}, so the registry may be wrong or damaged"
    else:
        return decision
    return decision.held_back(Reason.TOO_MANY_UNKNOWN, why)


def await_confirmation(decision: Decision, state: PolicyState) -> Decision:
    if not (decision.reap and decision.ruling.inferred):
        return decision
    case = decision.ruling.case
    spec, now, warn_before = case.spec, case.now, case.lifetime.warn_before.length
    if state.left_out or (planned := state.records[decision.cluster.identity].planned) is None:
        why = f"the policy selects more than the {MOST_RECORDS:,} clusters that it can remember"
        return decision.held_back(Reason.CONFIRMING, why)

    warned_from = planned.notified if case.notice_required else planned.since
    missing, warned_at = spec.confirmations - planned.confirmations, (warned_from or now) + warn_before
    if missing <= 0 and warned_from and now >= warned_at:
        return decision

    reap_at = windows.first_open(spec.windows, max(warned_at, planned.last_counted + spec.interval * missing))
    waits = [f"confirmed by {planned.confirmations} of {spec.confirmations} sweeps"] if missing > 0 else []
    if warned_from is None:
        waits.append("warnBefore starts once the webhook has taken a notice of it")
    elif now < warned_at:
        waits.append(f"warnBefore ends in {format_duration(warned_at - now)}")
    return decision.held_back(Reason.CONFIRMING, ", ".join(waits), reap_at)


def await_window(decisions: Sequence[Decision], spec: PolicySpec, now: datetime) -> list[Decision]:
    if windows.is_open(spec.windows, now):
        return list(decisions)
    opens = windows.next_opening(spec.windows, now)
    why = "no window is open" + (f" until {format_time(opens)}" if opens else "")
    return [d.held_back(Reason.OUTSIDE_WINDOW, why, opens) if d.reap else d for d in decisions]


def keep_to_budget(
    decisions: Sequence[Decision], spec: PolicySpec, under_way: Collection[Identity], last_served: str
) -> tuple[list[Decision], str]:
    """Hold back what is past `maxDeletes`. Deletes that an earlier sweep started are not counted.

    Projects take turns. If there are more projects than deletes, also return the last that got one.
    """
    budget = spec.limits.max_deletes
    due = sorted((d for d in decisions if d.reap and d.cluster.identity not in under_way), key=_turn)
    if too_few := 0 < budget < len({decision.cluster.project for decision in due}):
        due.sort(key=lambda decision: (decision.cluster.project <= last_served, decision.cluster.project))
    due = in_turns(due, lambda decision: decision.cluster.project)
    over = {id(decision) for decision in due[budget:]}
    why = f"past limits.maxDeletes {budget} for one sweep"
    limited = [d.held_back(Reason.OVER_BUDGET, why) if id(d) in over else d for d in decisions]
    return limited, due[budget - 1].cluster.project if too_few else ""


def _turn(decision: Decision) -> tuple[float, float]:
    # Those never tried go first, so that clusters that refuse to go cannot use up every budget.
    tried = decision.ruling.case.record.last_tried
    return tried.timestamp() if tried else 0, -(decision.hourly_cost or 0)
