"""The conditions that a plan bears on: what it could read, and whether that makes the policy Ready."""

from collections.abc import Sequence

from ray_reaper.api.status import Condition, Reason
from ray_reaper.api.values.text import counted
from ray_reaper.controller.status.conditions import (
    IDLE_PROBE,
    NOTICE_PENDING,
    NOTIFIED,
    READY,
    REGIONS,
    REGISTRY,
    REMEMBERED,
    STALLED,
    STORE,
    Observation,
    Observations,
    of_notice,
)
from ray_reaper.controller.status.entries import name_of
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.memory.capacity import CAPACITY
from ray_reaper.core.plan import Plan
from ray_reaper.views.causes import clusters_by_cause, locations_by_cause

ALL_SKIPPED = "no location was read: in each, the Vertex AI API is off or the region is not allowed"


def of_plan(plan: Plan, last: Sequence[Condition]) -> Observations:
    parts = {
        REGIONS: _regions(plan),
        REGISTRY: _registry(plan),
        STORE: _store(plan),
        REMEMBERED: _memory(plan),
    }
    regions = None if is_only_denied(plan) else parts[REGIONS]
    vital = parts[STORE], _projects(plan), regions, parts[REGISTRY], _breaker(plan), parts[REMEMBERED]
    ready = Observation("True", "Swept", f"planned from {_extent(plan)}")
    if faults := [found for found in vital if found and found.status == "False"]:
        ready = Observation("False", faults[0].reason, ". ".join(fault.message for fault in faults))
    observed = {**parts, READY: ready, STALLED: None, IDLE_PROBE: _probes(plan)}
    if plan.spec.notify is None:
        observed[NOTIFIED] = None
    elif any(condition.reason == NOTICE_PENDING for condition in last) and not plan.awaiting_notice:
        observed |= of_notice(None, ())  # they went, or are wanted again, so no notice will follow
    return observed


def is_only_denied(plan: Plan) -> bool:
    """Return whether all the unread locations are in found projects that deny us, and another was read.

    In a large folder there is always one such, and it must not make the policy look broken for good.
    """
    return len(plan.facts.unread) == len(plan.facts.coverage.denied) and _locations_read(plan) > 0


def is_all_skipped(plan: Plan) -> bool:
    return 0 < plan.facts.coverage.locations == len(plan.facts.coverage.skipped)


def _locations_read(plan: Plan) -> int:
    return plan.facts.coverage.locations - len(plan.facts.coverage.skipped) - len(plan.facts.unread)


def _extent(plan: Plan) -> str:
    if plan.spec.scope is None:
        return counted(_locations_read(plan), "region")
    return (
        f"{counted(_locations_read(plan), 'location')} in {counted(plan.facts.coverage.projects, 'project')}"
    )


def _projects(plan: Plan) -> Observation | None:
    if failure := plan.facts.coverage.unfound:
        message = f"could not find all of the scope's projects, so only those known are planned: {failure}"
        return Observation("False", "ProjectsUnreadable", message)
    return None


def _regions(plan: Plan) -> Observation:
    unread, coverage = plan.facts.unread, plan.facts.coverage
    if is_all_skipped(plan):
        return Observation("False", "RegionUnreadable", ALL_SKIPPED)
    if not unread:
        skipped = f", but for {counted(len(coverage.skipped), 'skipped location')}" * bool(coverage.skipped)
        return Observation("True", "Listed", f"every region was listed{skipped}")
    denied_last = sorted(unread.items(), key=lambda item: item[0] in coverage.denied)
    reason = "ProjectDenied" if len(unread) == len(coverage.denied) else "RegionUnreadable"
    return Observation("False", reason, f"could not list {locations_by_cause(denied_last)}")


def _registry(plan: Plan) -> Observation | None:
    answer = plan.facts.registry
    if plan.spec.registry is None:
        return None
    if isinstance(answer, Failure):
        return Observation("False", Reason.REGISTRY_UNAVAILABLE, f"could not read the registry: {answer}")
    if answer is None:
        return Observation("True", "NotNeeded", "no cluster needed the registry, so it was not asked")
    return Observation("True", "Read", f"the registry was read{', and is empty' * answer.table_is_empty}")


def _store(plan: Plan) -> Observation | None:
    if isinstance(answer := plan.facts.store, Failure):
        message = f"could not read the store, so every cluster is kept: {answer}"
        return Observation("False", Reason.STORE_UNAVAILABLE, message)
    return Observation("True", "Read", "the store was read") if answer else None


def _breaker(plan: Plan) -> Observation | None:
    def held(reason: Reason) -> str:
        decisions = (each for each in plan.decisions if each.reason is Reason.TOO_MANY_UNKNOWN)
        names = [name_of(each.cluster) for each in decisions if each.ruling.reason is reason]
        return f", such as {names[0]}" if names else ""

    limits, parts = plan.spec.limits, []
    if plan.breaker_tripped:
        parts.append(
            f"more than limits.maxNoHeader {limits.max_no_header} clusters had no header"
            f"{held(Reason.NO_HEADER)}, so none such is reaped; check spec.registry, or raise the limit"
        )
    if plan.too_many_lapsed:
        parts.append(
            f"more than limits.maxLapsed {limits.max_lapsed} clusters have a lapsed lease and are not "
            f"known to be idle{held(Reason.LEASE_LAPSED)}, so none such is reaped; "
            "check that launchers can write to the store, or raise the limit"
        )
    return Observation("False", Reason.TOO_MANY_UNKNOWN, ". ".join(parts)) if parts else None


def _memory(plan: Plan) -> Observation | None:
    if plan.memory is None or not plan.memory.left_out:
        return None
    message = (
        f"the memory is full: {plan.memory.left_out:,} clusters do not fit beside its {CAPACITY:,}, "
        "so idle time and confirmations cannot be counted; split the policy by project, region or selector"
    )
    return Observation("False", "MemoryFull", message)


def _probes(plan: Plan) -> Observation | None:
    answers = ((decision.cluster, decision.ruling.case.activity) for decision in plan.decisions)
    if silent := [(cluster, answer) for cluster, answer in answers if isinstance(answer, Failure)]:
        message = f"no usable answer from {clusters_by_cause(silent, 3)}"
        return Observation("False", Reason.RAY_UNREACHABLE, message)
    return Observation("True", "Answered", "every dashboard that was asked answered")
