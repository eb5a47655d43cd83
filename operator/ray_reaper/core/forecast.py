"""What is about to happen if nothing changes: when each running TTL acts, and what is unused meanwhile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ray_reaper.api.values.durations import LONGEST
from ray_reaper.api.values.times import format_time
from ray_reaper.core import windows
from ray_reaper.core.cost.estimate import dollars, total_cost
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.rules import Ruling, judge


def with_reap_time(decision: Decision, confirmed: bool) -> Decision:
    """Add when a TTL will reap a kept cluster. If verdicts must be `confirmed`, that takes time too."""
    case = decision.ruling.case
    spec, lease = case.spec, case.lease
    for wait in sorted(each for each in _times_left(case) if timedelta(0) < each <= LONGEST):
        if lease and lease.ended_for is not None:
            case = replace(case, lease=replace(lease, ended_for=lease.ended_for + wait))
        # The rules say whether the TTL's end is enough: a protection or a lease may outweigh it.
        if (ruling := judge(replace(case, now=case.now + wait))).reap:
            if confirmed:
                wait += time_to_confirm(ruling)
            return decision._replace(reap_at=windows.first_open(spec.windows, case.now + wait))
    return decision


def time_to_confirm(ruling: Ruling) -> timedelta:
    """Return how long the operator lets a new verdict of Reap stand before it acts."""
    case = ruling.case
    confirming = min(case.spec.interval * (case.spec.confirmations - 1), LONGEST)
    return max(case.lifetime.warn_before.length, confirming) if ruling.inferred else timedelta(0)


def _times_left(case: Case) -> Iterator[timedelta]:
    if (age := case.age) is None:
        return
    lifetime, max_ttl, lease = case.lifetime, case.spec.max_ttl, case.lease
    left = [lifetime.max_age.length - age + timedelta.resolution] if lifetime.max_age.ends else []
    if (since := case.unused_since) and (ttl := lifetime.idle if case.idle_since else lifetime.connected):
        left.append(ttl.length - (case.now - since))
    if max_ttl and case.finished and case.finished_at:
        left.append(max_ttl - (case.now - case.finished_at))
    if max_ttl and lease and lease.ended_for is not None:
        left.append(max_ttl - lease.ended_for)
    for each in left:
        yield from {each, max(each, case.spec.min_age - age)}


def forecast_of(decisions: Sequence[Decision]) -> dict[str, Any]:
    """Return fields of a summary. Clusters that are due within one interval of the first go with it."""
    unused = [decision.hourly_cost for decision in decisions if decision.ruling.case.unused_since]
    fields = {"unused": len(unused), "unused_per_hour": dollars(total_cost(unused))}
    if times := [decision.reap_at for decision in decisions if decision.reap_at]:
        first, interval = min(times), decisions[0].ruling.case.spec.interval
        together = sum(time - first <= interval for time in times)
        fields |= {"next_reap_count": together, "next_reap_at": format_time(first)}
    return fields
