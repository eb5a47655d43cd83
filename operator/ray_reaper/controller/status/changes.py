"""What is news between one status and the next, for events and notices. Nothing is told twice."""

from collections.abc import Iterator, Sequence

from ray_reaper.api.status import Condition, Mode, PolicyStatus, Reason
from ray_reaper.api.values.text import counted, some_of
from ray_reaper.controller.kube.api import Event
from ray_reaper.controller.status import conditions
from ray_reaper.controller.status.entries import (
    digest_of,
    is_billing,
    is_planned,
    key_of,
    name_of,
)
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.views.notices import CLUSTER_KINDS, Change, Kind

_MOST_EVENTS_OF_A_KIND = 10


def changes_between(last: PolicyStatus, new: PolicyStatus) -> list[Change]:
    changes = []
    if new.plan is not last.plan:
        billing = {key_of(entry) for entry in last.plan if is_billing(entry)}
        # When dryRun turns off, owners are told again: this time their clusters will really go.
        enforced_now = _is_dry_run(last) and not _is_dry_run(new)
        planned = set() if enforced_now else {key_of(entry) for entry in last.plan if is_planned(entry)}
        announced = set() if enforced_now or last.memory is None else set(last.memory.announced or ())
        for entry in new.plan:
            if is_billing(entry) and key_of(entry) not in billing:
                changes.append(Change(Kind.STILL_BILLING, entry))
            elif entry.outcome is None and is_planned(entry) and key_of(entry) not in planned:
                changes += (
                    [] if announced and digest_of(entry) in announced else [Change(Kind.PLANNED, entry)]
                )
        if _is_tripped(new) and not _is_tripped(last):
            changes.append(Change(Kind.BREAKER_TRIPPED))
    return changes


def events_of(changes: Sequence[Change], dry_run: bool) -> Iterator[Event]:
    """Yield an event for each cluster or, past a few, one for the rest. The breaker's comes with Ready."""
    for kind in CLUSTER_KINDS:
        entries = [change.entry for change in changes if change.kind is kind and change.entry]
        entries = in_turns(entries, lambda entry: entry.project)
        prefix = "dry run: " if dry_run and kind is Kind.PLANNED else ""
        warning = kind in (Kind.STILL_BILLING, Kind.USED_AGAIN)
        for entry in entries[:_MOST_EVENTS_OF_A_KIND]:
            when = f"; due at {entry.reap_at}" if entry.reap_at else ""
            yield Event(kind, f"{prefix}{name_of(entry)}: {entry.message}{when}", warning)
        if rest := entries[_MOST_EVENTS_OF_A_KIND:]:
            yield Event(kind, f"{prefix}and {counted(len(rest), 'more cluster')}", warning)


def policy_events(last: PolicyStatus, new: PolicyStatus) -> Iterator[Event]:
    """Yield the events that are about the policy as a whole."""
    yield from _flips_between(last.conditions, new.conditions)
    if last.mode is Mode.PAUSED and new.mode in (Mode.DRY_RUN, Mode.ENFORCE):
        yield Event("Resumed", f"the pause is over, and the mode is {new.mode}")
    if added := [name for name in new.unmatched_holds or () if name not in (last.unmatched_holds or ())]:
        message = f"no cluster is covered by the hold on {some_of(added, 10)}: check its name and region"
        yield Event("UnmatchedHold", message, warning=True)


def _flips_between(last: Sequence[Condition], new: Sequence[Condition]) -> Iterator[Event]:
    before = {condition.type: condition for condition in last}
    told = set()
    for condition in new:
        old, bad = before.get(condition.type), condition.status == "False"
        if condition.type in (conditions.RECONCILING, conditions.STALLED) or condition.status == "Unknown":
            continue  # passing, or said by Ready
        if condition.reason == Kind.STILL_BILLING:
            continue  # said for each cluster
        if condition.type == conditions.PAUSED:
            reworded = old is not None and condition.reason == "Paused" and old.message != condition.message
            if old is None or old.reason != condition.reason or reworded:
                yield Event(condition.reason, condition.message, warning=True)
            continue
        if bad:
            flipped = old is None or (old.status, old.reason) != (condition.status, condition.reason)
        else:
            flipped = old is not None and old.status != "True"
        if flipped and condition.reason not in told:
            told.add(condition.reason)
            yield Event(condition.reason, f"{condition.type} is {condition.status}: {condition.message}", bad)


def _is_dry_run(status: PolicyStatus) -> bool:
    return status.memory is None or status.memory.dry_run


def _is_tripped(status: PolicyStatus) -> bool:
    latched = status.memory is not None and status.memory.breaker_generation is not None
    return latched or any(entry.reason is Reason.TOO_MANY_UNKNOWN for entry in status.plan)
