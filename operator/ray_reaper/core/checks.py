"""What each rule tests. A check returns a sentence for a person if its rule fits, and None if not."""

import re
from datetime import datetime, timedelta
from functools import lru_cache

from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import one_line
from ray_reaper.core import sentences as say
from ray_reaper.core.evidence.activity import Busy, Connected, Idle
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.lease import Standing
from ray_reaper.core.evidence.store import LEASE_LABEL
from ray_reaper.core.lifetime import Span

_LONGEST_PROVISIONING = timedelta(hours=2)
_LONG_RUN = timedelta(days=1)
_OPEN_NOTEBOOK = "a notebook is connected, but has run nothing on Ray"


@lru_cache(maxsize=256)
def _fold(dataset: str) -> str:
    """Return the dataset's name as a launcher writes it into a label."""
    return re.sub("[^a-z0-9_-]", "-", dataset.lower())[:63]


def other_registry(case: Case) -> str | None:
    registry, owner = case.spec.registry, case.owner
    if registry is None or not owner or _fold(owner) == _fold(registry.dataset):
        return None
    label = f"{case.spec.selection.owner_label}={one_line(owner, 63)}"
    return f"its label {label} names another registry than {one_line(registry.dataset, 100)}"


def protected(case: Case) -> str | None:
    return case.protection


def store_unavailable(case: Case) -> str | None:
    if case.store_failure is None:
        return None
    return (
        f"the store could not be read, and may hold a keep for it: {one_line(case.store_failure.cause, 160)}"
    )


def not_run_derived(case: Case) -> str | None:
    if case.run_id:
        return None
    selection = case.spec.selection
    if selection.run_id_label and case.cluster.name.startswith(selection.name_prefix):
        return f"it has no {selection.run_id_label} label to take a run id from"
    return f"its name is not {selection.name_prefix}<run id>, so it cannot be matched to a run"


def stopping(case: Case) -> str | None:
    return "it is already STOPPING" if case.cluster.state == "STOPPING" else None


def registry_unavailable(case: Case) -> str | None:
    if case.runs is not None:
        return None
    cause = f": {one_line(case.registry_failure.cause, 160)}" if case.registry_failure else ""
    return f"the registry could not be read for run {one_line(case.run_id, 100)}{cause}"


def owner_unknown(case: Case) -> str | None:
    label = case.spec.selection.owner_label
    if case.runs is None or not label or case.owner or case.runs.own_header:
        return None
    return f"it has no {label} label and {say.missing_header(case)}, so it may be another registry's"


def lease_held(case: Case) -> str | None:
    return None if case.past_max_age else _lease_is(Standing.HELD, case)


def lease_unknown(case: Case) -> str | None:
    return None if case.past_max_age else _lease_is(Standing.UNKNOWN, case)


def lease_released(case: Case) -> str | None:
    return _lease_is(Standing.RELEASED, case) if _lease_lets_go(case) else None


def lease_lapsed(case: Case) -> str | None:
    return _lease_is(Standing.LAPSED, case) if _lease_lets_go(case) and case.old_enough else None


def lease_within_ttl(case: Case) -> str | None:
    lease, ttl = case.lease, case.spec.max_ttl
    if not (case.lease_ended and lease and ttl) or lease.ended_for is None or lease.ended_for >= ttl:
        return None
    return (
        f"{lease.sentence}; maxTTL {format_duration(ttl)} passes in {format_duration(ttl - lease.ended_for)}"
    )


def _lease_is(standing: Standing, case: Case) -> str | None:
    return case.lease.sentence if case.lease and case.lease.standing is standing else None


def _lease_lets_go(case: Case) -> bool:
    # If a cluster has both a lease and a run, maxTTL runs from the later end that is known.
    run_is_recent = case.finished and case.runs and case.runs.ended_at and not _max_ttl_passed(case)
    return case.lease_ended and not (lease_within_ttl(case) or run_is_recent or case.ray_objects)


def _may_go_once_finished(case: Case) -> bool:
    return case.runs is not None and (case.runs.proven or case.old_enough)


def _max_ttl_passed(case: Case) -> bool:
    ttl, start = case.spec.max_ttl, case.finished_at
    return ttl is None or (start is not None and case.now - start >= ttl)


def run_finished(case: Case) -> str | None:
    if not (case.finished and _may_go_once_finished(case) and _max_ttl_passed(case)):
        return None
    # Past maxAge a lease that is held or unknown no longer keeps it, but the run's end is still no proof.
    if case.ray_objects or (case.lease and case.lease.ended_for is None) or lease_within_ttl(case):
        return None
    return say.finished_run(case)


def max_age_exceeded(case: Case) -> str | None:
    if not case.past_max_age:
        return None
    assert case.age is not None
    old = f"it is {format_duration(case.age)} old, past {case.lifetime.max_age}"
    if isinstance(case.activity, Busy):
        return f"{old}; the delete ends running work: {case.activity.summary(3)}"
    if case.ray_objects:
        return f"{old}; the delete may end running work"
    if case.lease and case.lease.renewed:
        return f"{old}; its launcher is still running, since {case.lease.sentence}"
    return old


def busy(case: Case) -> str | None:
    if isinstance(case.activity, Connected) and (since := case.unused_since):
        ttl, unused = case.lifetime.connected, case.now - since
        sentence = f"{_OPEN_NOTEBOOK} for {format_duration(unused)}"
        if ttl.ends:
            return f"{sentence}, under {ttl}{say.seen_by(case)}" if unused < ttl.length else sentence
        if ttl.origin or ttl.field == "idleTTL":
            return f"{sentence}; it has {ttl}{_unless_by_age(case)}"
        missing = "connectedIdleTTL" if case.lifetime.idle else "idleTTL and connectedIdleTTL"
        return f"{sentence}; setting {missing} would reap it"
    return f"Ray is busy: {case.activity.summary(2)}" if isinstance(case.activity, Busy) else None


def finished_too_young(case: Case) -> str | None:
    if not case.finished or _may_go_once_finished(case):
        return None
    return f"{say.finished_run(case)}, but that may be an earlier run: {say.age_against_floor(case)}"


def finished_within_ttl(case: Case) -> str | None:
    if not case.finished or _max_ttl_passed(case):
        return None
    assert case.spec.max_ttl is not None
    ttl = f"maxTTL {format_duration(case.spec.max_ttl)}"
    if case.finished_at is None:
        return f"{say.finished_run(case)}, but its end is not known, so {ttl} has not begun"
    left = case.finished_at + case.spec.max_ttl - case.now
    return f"{say.finished_run(case)}; {ttl} passes in {format_duration(left)}"


def _outlasted(ttl: Span | None, since: datetime | None, case: Case) -> str | None:
    if not case.old_enough or ttl is None or since is None or case.now - since < ttl.length:
        return None
    # An update may be an owner adding machines, which shows only once it has ended.
    if case.cluster.state != "RUNNING":
        return None
    header = f", although {say.row_status(case.runs.live)}" if case.runs and case.runs.live else ""
    return f"for {format_duration(case.now - since)}, past {ttl}{header}"


def idle(case: Case) -> str | None:
    too_long = _outlasted(case.lifetime.idle, case.idle_since, case)
    return too_long and f"Ray has been idle {too_long}"


def connected_idle(case: Case) -> str | None:
    # maxTTL's own rules come after Busy, and outweigh this one as they do Idle.
    if not isinstance(case.activity, Connected) or finished_within_ttl(case) or lease_within_ttl(case):
        return None
    too_long = _outlasted(case.lifetime.connected, case.unused_since, case)
    return too_long and f"{_OPEN_NOTEBOOK} {too_long}"


def superseded(case: Case) -> str | None:
    if not case.old_enough or case.cluster.state != "ERROR" or case.successor is None:
        return None
    return f"it is in ERROR, and a newer cluster of its name is RUNNING in {case.successor.region}"


def run_live(case: Case) -> str | None:
    if case.runs is None:
        return None
    if row := case.runs.live:
        if row.created_at is None:
            return say.row_status(row)
        sentence = f"{say.row_status(row)} (began {say.ago(row.created_at, case)})"
        if case.spec.leases and case.lease and case.lease.ended_for is not None and not case.lease_ended:
            sentence += f"; {case.lease.sentence}, but a row that is newer may be another launcher's"
        if case.now - row.created_at > _LONG_RUN and not (case.lifetime.idle or case.lifetime.max_age.ends):
            sentence += (
                "; a killed launcher leaves its row live for ever, which idleTTL or maxAge would catch"
            )
        return sentence
    if repair := case.runs.repair:
        ended = f"ended {say.ago(repair.ended_at, case)}" if repair.ended_at else "has no end time"
        return (
            f"{say.row_name(repair)} is a repair that {ended}; it counts as live until minAge after its end"
        )
    return None


def unknown_status(case: Case) -> str | None:
    if case.runs is None or case.runs.unknown is None:
        return None
    return f"{say.row_status(case.runs.unknown)}, which is neither live nor terminal"


def registry_empty(case: Case) -> str | None:
    if case.runs is None or not case.runs.table_is_empty:
        return None
    return f"the registry has no rows at all, so it says nothing of run {one_line(case.run_id, 100)}"


def too_young(case: Case) -> str | None:
    if case.old_enough or case.finished:
        return None
    why = case.lease.sentence if case.lease and case.lease_ended else case.runs and say.missing_header(case)
    return (f"{why}, but " if why else "") + say.age_against_floor(case)


def ray_unreachable(case: Case) -> str | None:
    """Fits only if Ray's answer is needed: to count idle time, or to allow a delete for another reason."""
    for_idle_time = case.lifetime.idle and case.cluster.may_run_ray and not isinstance(case.activity, Idle)
    otherwise_reaped = case.lease_ended or (case.runs and not header_may_yet_come(case))
    if not (for_idle_time or (case.ray_objects and otherwise_reaped)):
        return None
    cause = f": {one_line(case.activity.cause, 160)}" if isinstance(case.activity, Failure) else ""
    doubt = "so it is not known to be idle"
    if case.may_still_be_busy and case.seen.answered_at is None:
        doubt = "and may have been busy while a policy's memory was too full to record it"
    elif case.may_still_be_busy:
        doubt = f"and was {case.seen.activity} when it last gave one{say.seen_by(case)}"
    return f"Ray gave no usable answer, {doubt}{cause}"


def within_ttl(case: Case) -> str | None:
    spec, ttl, max_age = case.spec, case.lifetime.idle, case.lifetime.max_age
    state = one_line(case.cluster.state, 32)
    if ttl and case.idle_since:
        idle = format_duration(case.now - case.idle_since)
        if not ttl.ends:
            return f"Ray has been idle for {idle}, but it has {ttl}{_unless_by_age(case)}"
        if case.idle_since == case.forgotten_at:
            return f"Ray is idle, but a policy's memory was full or lost {idle} ago: {ttl} counts from then"
        if case.now - case.idle_since >= ttl.length:
            return f"Ray has been idle for {idle}, but the cluster is {state}"
        return f"Ray has been idle for {idle}, under {ttl}{say.seen_by(case)}"
    if case.runs and (end := case.runs.lookalike_end) and spec.max_ttl and case.now - end < spec.max_ttl:
        return f"a run whose id folds to its own ended {say.ago(end, case)}, under maxTTL"
    if spec.registry is not None:
        return None
    if max_age.ends and case.age is not None:
        return f"it is {format_duration(case.age)} old, under {max_age}"
    if ttl is None:
        return f"it has no {LEASE_LABEL} label, and neither idleTTL nor maxAge, so no rule will reap it"
    stuck = f"{_unless_by_age(case)}: set maxAge, or use `remove --force`" if state == "ERROR" else ""
    return f"it is {state}, and only a RUNNING cluster can be idle{stuck}"


def _unless_by_age(case: Case) -> str:
    max_age = case.lifetime.max_age
    return f", so only {max_age} will end it" if max_age.ends else ", so no TTL will ever reap it"


def header_may_yet_come(case: Case) -> str | None:
    # Some launchers write their header from the cluster, and so only once it has started.
    if case.runs is None or case.runs.headers or case.age is None:
        return None
    started, floor = case.cluster.start_time, case.spec.min_age
    if case.cluster.state == "PROVISIONING" and case.age < _LONGEST_PROVISIONING:
        waits = f"it is still PROVISIONING, which may take {format_duration(_LONGEST_PROVISIONING)}"
    elif started and case.now - started < floor:
        waits = f"it started {say.ago(started, case)}, under minAge {format_duration(floor)}"
    else:
        return None
    return f"{say.missing_header(case)}, but {waits}"


def no_header(case: Case) -> str | None:
    if case.runs is None or case.runs.headers:
        return None
    return f"{say.missing_header(case)}, and {say.age_against_floor(case)}"
