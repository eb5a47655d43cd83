"""Kubernetes events: what has changed for a policy's clusters, and about the policy itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ray_reaper.api.status import Condition, Mode, PolicyStatus
from ray_reaper.api.values.text import counted, some_of
from ray_reaper.core.holds import without_age
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.core.state.document import Change, Kind
from ray_reaper.views import conditions
from ray_reaper.views.causes import name_of
from ray_reaper.views.notices import CLUSTER_KINDS

_MOST_OF_A_KIND = 10


@dataclass(frozen=True, slots=True)
class Event:
    reason: str
    message: str
    warning: bool = False


def events_of(last: PolicyStatus, new: PolicyStatus, changes: Sequence[Change]) -> Iterator[Event]:
    yield from _flips_between(last.conditions, new.conditions)
    if last.mode is Mode.PAUSED and new.mode in (Mode.DRY_RUN, Mode.ENFORCE):
        yield Event("Resumed", f"the pause is over, and the mode is {new.mode}")
    if added := [name for name in new.unmatched_holds or () if name not in (last.unmatched_holds or ())]:
        message = f"no cluster is covered by the hold on {some_of(added, 10)}: check its name and region"
        yield Event("UnmatchedHold", message, warning=True)

    # An event for each of the first few clusters, and one for the rest. A tripped breaker shows in Ready's.
    for kind in CLUSTER_KINDS:
        entries = [change.entry for change in changes if change.kind is kind and change.entry]
        entries = in_turns(entries, lambda entry: entry.project)
        prefix = "dry run: " if new.mode is Mode.DRY_RUN and kind is Kind.PLANNED else ""
        warning = kind in (Kind.STILL_BILLING, Kind.USED_AGAIN)
        for entry in entries[:_MOST_OF_A_KIND]:
            when = f"; due at {entry.reap_at}" if entry.reap_at else ""
            yield Event(kind, f"{prefix}{name_of(entry)}: {entry.message}{when}", warning)
        if rest := entries[_MOST_OF_A_KIND:]:
            yield Event(kind, f"{prefix}and {counted(len(rest), 'more cluster')}", warning)


def _flips_between(last: Sequence[Condition], new: Sequence[Condition]) -> Iterator[Event]:
    before = {condition.type: condition for condition in last}
    told = set()
    for condition in new:
        old, bad = before.get(condition.type), condition.status == "False"
        if condition.type in (conditions.RECONCILING, conditions.STALLED) or condition.status == "Unknown":
            continue  # it is temporary, or Ready has the same message
        if condition.reason == Kind.STILL_BILLING:
            continue  # each cluster has an event of its own
        if condition.type == conditions.PAUSED:
            if old is None or old.reason != condition.reason or _is_reworded(old, condition):
                yield Event(condition.reason, condition.message, warning=True)
            continue
        if bad:
            flipped = old is None or (old.status, old.reason) != (condition.status, condition.reason)
        else:
            flipped = old is not None and old.status != "True"
        if flipped and condition.reason not in told:
            told.add(condition.reason)
            yield Event(condition.reason, f"{condition.type} is {condition.status}: {condition.message}", bad)


def _is_reworded(old: Condition, new: Condition) -> bool:
    return new.reason == "Paused" and without_age(old.message) != without_age(new.message)
