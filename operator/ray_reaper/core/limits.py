"""The brakes that turn some Reap verdicts into Keep. They apply in this order, in a dry run too."""

from collections.abc import Collection, Sequence
from datetime import datetime

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.api.values.times import format_time
from ray_reaper.core import windows
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision
from ray_reaper.core.memory.breakers import Doubts
from ray_reaper.core.memory.capacity import CAPACITY
from ray_reaper.core.memory.state import Memory
from ray_reaper.core.scope.fairness import in_turns


def hold_doubted(decisions: Sequence[Decision], doubts: Doubts, spec: PolicySpec) -> list[Decision]:
    headerless, most = sum(d.reason is Reason.NO_HEADER for d in decisions), spec.limits.max_no_header
    if headerless > most:
        tripped = f"{counted(headerless, 'cluster')} with no header is over limits.maxNoHeader {most}"
    else:
        tripped = f"limits.maxNoHeader {most} was passed earlier, which holds until the spec is edited"
    why = {
        Reason.NO_HEADER: f"{tripped}, so the registry may be wrong or damaged",
        Reason.LEASE_LAPSED: (
            f"{counted(len(doubts.lapsed), 'lapsed lease')} is over limits.maxLapsed "
            f"{spec.limits.max_lapsed}, so launchers may be unable to write to the store"
        ),
    }
    return [
        d.held_back(Reason.TOO_MANY_UNKNOWN, why[d.reason]) if doubts.cover(d.ruling) else d
        for d in decisions
    ]


def await_confirmation(decision: Decision, memory: Memory) -> Decision:
    if not (decision.reap and decision.ruling.inferred):
        return decision
    spec, now = decision.ruling.case.spec, decision.ruling.case.now
    state = memory.state_of(decision.cluster)
    if state.first_counted is None or state.last_counted is None:
        return decision.held_back(
            Reason.CONFIRMING, f"the memory is full, so it waits for room among {CAPACITY} clusters"
        )
    warned_from = state.notified if spec.notify and spec.notify.required else state.first_counted
    missing, warned_at = spec.confirmations - state.confirmations, (warned_from or now) + spec.warn_before
    if missing <= 0 and warned_from and now >= warned_at:
        return decision
    reap_at = max(warned_at, state.last_counted + spec.interval * missing)
    if not windows.is_open(spec.windows, reap_at):
        reap_at = windows.next_opening(spec.windows, reap_at) or reap_at
    waits = [f"confirmed by {state.confirmations} of {spec.confirmations} sweeps"] if missing > 0 else []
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
    """Hold back what is past `maxDeletes`. A delete that an earlier sweep started costs this one nothing.

    Projects take turns. If the budget ends before each has had one, return the last that did.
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
    tried = decision.ruling.case.remembered.last_tried
    return tried.timestamp() if tried else 0, -(decision.hourly_cost or 0)
