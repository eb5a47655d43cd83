"""Every condition is worded here or in readiness.py, and `merge` alone turns observations into conditions."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from ray_reaper.api.status import Condition, Entry, Outcome
from ray_reaper.api.values.text import one_line, some_of
from ray_reaper.api.values.times import format_time
from ray_reaper.controller.platform import Pause
from ray_reaper.controller.policies import Halt
from ray_reaper.controller.status.entries import EntryKey, is_billing, key_of, name_of
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.views.causes import clusters_by_cause

READY = "Ready"
RECONCILING = "Reconciling"
STALLED = "Stalled"
REGIONS = "RegionsReadable"
REGISTRY = "RegistryReadable"
STORE = "StoreReadable"
IDLE_PROBE = "IdleProbe"
DELETES = "DeletesVerified"
NOTIFIED = "Notified"
REMEMBERED = "Remembered"
PAUSED = "Paused"
TYPES = (
    READY,
    RECONCILING,
    STALLED,
    PAUSED,
    REGIONS,
    REGISTRY,
    STORE,
    IDLE_PROBE,
    DELETES,
    NOTIFIED,
    REMEMBERED,
)

NOTICE_PENDING = "NoticePending"
_LONGEST_MESSAGE = 8000


class Observation(NamedTuple):
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str


# By condition type. None removes the condition, and a type that is left out stays as it is.
Observations = Mapping[str, Observation | None]


def merge(
    last: Sequence[Condition], observed: Observations, generation: int, now: datetime
) -> list[Condition]:
    before = {condition.type: condition for condition in last}

    def merged(kind: str) -> Condition | None:
        old = before.get(kind)
        if kind not in observed:
            return old
        if (observation := observed[kind]) is None:
            return None
        unmoved = old is not None and old.status == observation.status
        return Condition(
            type=kind,
            status=observation.status,
            reason=observation.reason,
            message=one_line(observation.message, _LONGEST_MESSAGE),
            observed_generation=generation,
            last_transition_time=old.last_transition_time if old and unmoved else format_time(now),
        )

    return [condition for kind in TYPES if (condition := merged(kind))]


def of_halt(halt: Halt) -> Observations:
    nothing: Observations = dict.fromkeys(TYPES)
    if not halt.stalled:
        return {**nothing, READY: Observation("True", halt.reason, halt.message)}
    return {
        **nothing,
        READY: Observation("False", halt.reason, halt.message),
        STALLED: Observation("True", halt.reason, halt.message),
    }


def of_slow_start() -> Observations:
    message = "the first sweep under this spec is under way"
    return {
        READY: Observation("Unknown", "Progressing", message),
        RECONCILING: Observation("True", "Progressing", message),
        STALLED: None,
    }


def of_crash(error: Exception) -> Observations:
    message = f"an unexpected {type(error).__name__} ended the sweep; the operator's log has the details"
    return {**dict.fromkeys(TYPES), READY: Observation("False", "SweepFailed", message)}


def of_pause(pause: Pause | None) -> Observations:
    return {PAUSED: Observation("True", pause.reason, pause.why) if pause else None}


def of_wait(why: str | None) -> Observations:
    return {RECONCILING: Observation("True", "WaitingForSlots", why) if why else None}


def of_deletes(
    entries: Sequence[Entry], failures: Mapping[EntryKey, str], overdue: Sequence[tuple[RayCluster, str]]
) -> Observations:
    """An entry's message stands in for a failure that an earlier process saw."""
    billing = [(entry, failures.get(key_of(entry), entry.message)) for entry in entries if is_billing(entry)]
    parts = []
    if billing:
        parts.append(f"still billing: {clusters_by_cause(billing, 10)}")
    if overdue:
        parts.append(f"due for over deleteTimeout with no delete sent: {clusters_by_cause(overdue, 3)}")
    if not parts:
        return {DELETES: Observation("True", "Verified", "no delete has failed or is overdue")}
    return {
        DELETES: Observation("False", Outcome.STILL_BILLING if billing else "NotStarted", ". ".join(parts))
    }


def of_notice(failure: Failure | None, unnamed: Sequence[RayCluster]) -> Observations:
    """`unnamed` are the clusters that, under notify.required, no delivered notice has named."""
    waiting = (
        f"warnBefore has not started for {some_of(list(map(name_of, unnamed)))}: "
        "a notice is sent again at each sweep, until one that names them is delivered"
    )
    if failure:
        return {
            NOTIFIED: Observation(
                "False", "NotifyFailed", f"{failure}. {waiting}" if unnamed else str(failure)
            )
        }
    if unnamed:
        return {NOTIFIED: Observation("False", NOTICE_PENDING, f"the last notice was full, so {waiting}")}
    return {NOTIFIED: Observation("True", "Delivered", "the last notice was delivered")}
