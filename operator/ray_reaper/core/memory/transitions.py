"""How the memory moves from one sweep to the next."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.evidence.activity import Activity, Busy, Idle
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.core.memory.breakers import Doubts
from ray_reaper.core.memory.capacity import CAPACITY, Candidate, filled, with_state
from ray_reaper.core.memory.state import BLANK, OWN_PROJECT, ClusterState, Memory, StateKey, digest, key_of
from ray_reaper.core.rules import Ruling, unread_source
from ray_reaper.core.scope.projects import Project

_MOST_CONFIRMATIONS = 100


def carried_into(memory: Memory, spec: PolicySpec, generation: int) -> Memory:
    """Return what of the memory still holds under the spec as it is now."""
    scope = _scope_of(spec)
    states = memory.states
    if scope != memory.scope:
        states = {key: replace(_uncounted(state), first_finished=None) for key, state in states.items()}
    elif memory.dry_run and not spec.dry_run:
        # Owners ignore a dry run's warnings, so warnBefore and the count start again once deletes are real.
        states = {key: _uncounted(state) for key, state in states.items()}
    tripped = generation if memory.breaker_generation == generation else None
    many = spec.scope is not None
    return replace(
        memory,
        scope=scope,
        dry_run=spec.dry_run,
        breaker_generation=tripped,
        states=states,
        many_projects=many,
    )


def advance(
    memory: Memory, rulings: Sequence[Ruling], doubts: Doubts, spec: PolicySpec, facts: Facts, generation: int
) -> Memory:
    """Return the memory after a sweep that came to these rulings."""
    wanted = []
    for ruling in filter(_may_leave_a_state, rulings):
        state = _observed(ruling)
        state = _counted(state, ruling) if ruling.inferred and not doubts.cover(ruling) else _uncounted(state)
        if state != BLANK:
            wanted.append(Candidate(key_of(ruling.case.cluster), state, ruling.case.remembered == BLANK))
    wanted += [Candidate(key, _heard(state, None, facts.now), False) for key, state in _unseen(memory, facts)]
    memory = filled(memory, wanted, spec.idle_ttl, facts.now)
    if isinstance(facts.store, StoreEvidence):
        memory = replace(memory, store_recovered_at=memory.store_back_at(facts.store.now))
    return replace(
        memory,
        breaker_generation=generation if doubts.headerless else None,
        store_failing=isinstance(facts.store, Failure),
    )


def _unseen(memory: Memory, facts: Facts) -> Iterator[tuple[StateKey, ClusterState]]:
    """Yield the states of clusters that may be in an unread location. They neither count nor lapse."""
    regions = {location.region for location in (*facts.unread, *facts.coverage.skipped)}
    if regions or facts.coverage.unfound:
        seen = {(cluster.project_number, cluster.region) for cluster in facts.resources}
        seen |= {(OWN_PROJECT, region) for _, region in seen}
        known = (project for project in facts.places.projects.values() if isinstance(project, Project))
        ids = {project.number: project.id for project in known}
        for key, state in memory.states.items():
            number, region = key[0]
            if number in ids:
                place = Location(ids[number], region)
                unread = place in facts.unread or place in facts.coverage.skipped
            else:
                unread = key[0] not in seen and (region in regions or facts.coverage.unfound is not None)
            if unread:
                yield key, state


def with_due(
    memory: Memory, due: Iterable[RayCluster], waiting: Iterable[RayCluster], now: datetime
) -> Memory:
    """Note the deletes that start now. The `waiting` clusters stay due, and all others cease to be."""
    starting = list(map(key_of, due))
    still_due = {*starting, *map(key_of, waiting)}
    states = {
        key: replace(state, first_due=None) if state.first_due and key not in still_due else state
        for key, state in memory.states.items()
    }
    for key in starting:
        if key in states or len(states) < CAPACITY:
            state = states.get(key, BLANK)
            states[key] = replace(state, last_tried=now, first_due=state.first_due or now)
    return replace(
        memory, states=states, left_out=memory.left_out + sum(key not in states for key in starting)
    )


def after_sending(memory: Memory, cluster: RayCluster) -> Memory:
    return with_state(memory, cluster, replace(memory.state_of(cluster), first_due=None))


def after_notice(
    memory: Memory, clusters: Iterable[RayCluster], written: datetime, taken: datetime
) -> Memory:
    """Start warnBefore for the clusters that a notice named, unless their count is newer than the notice."""
    states = dict(memory.states)
    for key in map(key_of, clusters):
        state = states.get(key, BLANK)
        if state.first_counted and state.first_counted <= written and state.notified is None:
            states[key] = replace(state, notified=taken)
    return replace(memory, states=states)


def after_second_look(memory: Memory, planned: Ruling, fresh: Ruling) -> Memory:
    """Return the memory after a look that spared a cluster. A different reason counts like a sweep's."""
    case = fresh.case
    if case.store_failure:
        memory = replace(memory, store_failing=True)
    if fresh.reason is planned.reason:
        return memory
    state = _with_sign_of_life(_uncounted(memory.state_of(case.cluster)), case)
    if isinstance(case.activity, Busy):
        state = _heard(state, case.activity, case.now)
    if not unread_source(fresh):
        state = replace(state, first_due=None)
    return with_state(memory, case.cluster, state)


def _scope_of(spec: PolicySpec) -> str:
    """Return a digest of what the verdicts are about. Defaults are left out, so a new field moves none."""
    given = spec.model_dump(
        include={"project", "scope", "registry", "selector"}, by_alias=True, exclude_defaults=True
    )
    return digest(json.dumps(given, sort_keys=True))


def _may_leave_a_state(ruling: Ruling) -> bool:
    """A quick test that lets most of a large fleet pass untouched."""
    case = ruling.case
    timed = case.spec.idle_ttl or case.activity or (case.spec.max_ttl and case.finished)
    return bool(timed or ruling.inferred or case.remembered is not BLANK or case.cluster.state == "STOPPING")


def _observed(ruling: Ruling) -> ClusterState:
    case = ruling.case
    state, now = case.remembered, case.now
    first_finished = state.first_finished
    if case.runs is not None:
        needs_start = case.finished and case.spec.max_ttl is not None and case.runs.ended_at is None
        first_finished = (first_finished or now) if needs_start else None
    return replace(
        _heard(_with_sign_of_life(state, case), case.activity, now),
        first_finished=first_finished,
        first_stopping=(state.first_stopping or now) if case.cluster.state == "STOPPING" else None,
    )


def _with_sign_of_life(state: ClusterState, case: Case) -> ClusterState:
    # Ray's record of a job can be deleted, and so can a row. Idle time must not move back when they are.
    sign, start = (
        case.spec.idle_ttl and case.last_sign_of_life,
        case.cluster.start_time or case.cluster.create_time,
    )
    return replace(state, last_busy=sign) if sign and not (start and sign <= start) else state


def _heard(state: ClusterState, activity: Activity | None, now: datetime) -> ClusterState:
    if isinstance(activity, Idle):
        return replace(state, still_busy=False)
    # A Serve application leaves no end time, so until Ray says idle its work is taken to go on.
    if isinstance(activity, Busy) or state.still_busy:
        return replace(state, last_busy=now, still_busy=True)
    return state


def _counted(state: ClusterState, ruling: Ruling) -> ClusterState:
    now = ruling.case.now
    # A keep may have come and gone between two sweeps.
    kept = ruling.case.keep and state.first_counted and ruling.case.keep.until > state.first_counted
    if state.reason is not ruling.reason or state.last_counted is None or kept:
        return replace(
            _uncounted(state), reason=ruling.reason, confirmations=1, first_counted=now, last_counted=now
        )
    # A burst of edits or sweep requests must not pass for agreement over time.
    if now - state.last_counted < ruling.case.spec.interval / 2:
        return state
    return replace(state, confirmations=min(state.confirmations + 1, _MOST_CONFIRMATIONS), last_counted=now)


def _uncounted(state: ClusterState) -> ClusterState:
    if state.reason is None:
        return state
    return replace(state, reason=None, confirmations=0, first_counted=None, last_counted=None, notified=None)
