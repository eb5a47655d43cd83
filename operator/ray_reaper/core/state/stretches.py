"""How each cluster's timeline moves on with a sweep, and leaves the state once the history has it.

A record's last stretch is open, and may have no length. The others have ended, and wait to be written.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from ray_reaper.core.cluster import Identity
from ray_reaper.core.cost.estimate import Cost, dollars
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.activity import word_for
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.lease import Standing
from ray_reaper.core.history.lines import UsageLine
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Doing, Record, Stretch, cluster_of

_DAY = 86400
_FURTHEST_BACK = 90 * _DAY
_MOST_IN_A_PORTION = 2500
_UNUSED = ("idle", "connected")


class Portion(NamedTuple):
    """Lines of one day, and the ended stretches that they are cut from."""

    lines: Sequence[UsageLine]
    stretches: frozenset[tuple[Identity, Stretch]]


def after_sweep(
    last: PolicyState, state: PolicyState, decisions: Sequence[Decision], facts: Facts
) -> PolicyState:
    """`last` has the records before this sweep. Without a store, no timeline is kept."""
    selected = {each.cluster.identity: each for each in decisions} if facts.store else {}
    records = {
        identity: record._replace(usage=_followed(selected[identity], last, facts))
        if identity in selected
        else _cut(record)
        for identity, record in state.records.items()
    }
    ended = (each for each in last.records.items() if each[0] not in records)
    state = with_departed(replace(state, records=records), ended)
    known = {**last.project_labels}
    known |= {
        d.cluster.project: labels
        for d in selected.values()
        if (labels := d.ruling.case.project_labels) is not None
    }
    # Those of the last sweep too, for the lines about clusters that have just gone.
    projects = {record.project for _, record in (*_every_record(state), *last.records.items())}
    return replace(state, project_labels={name: known[name] for name in known if name in projects})


def with_departed(state: PolicyState, ended: Iterable[tuple[Identity, Record]]) -> PolicyState:
    """Keep what the history still needs of records that have ended."""
    cut = ((identity, _cut(record)) for identity, record in ended)
    kept = ((key, Record(r.project, labels=r.labels, usage=r.usage)) for key, r in cut if r.usage[:-1])
    return replace(state, departed=(*state.departed, *kept))


def all_ended(state: PolicyState) -> PolicyState:
    return replace(state, records={identity: _cut(record) for identity, record in state.records.items()})


def is_waiting(state: PolicyState) -> bool:
    return bool(state.departed) or any(len(record.usage) > 1 for record in state.records.values())


def next_portion(state: PolicyState) -> Portion | None:
    """Return some of the earliest day that waits. A first sight of a fleet can leave a million lines."""
    waiting = [(key, record, each) for key, record in _every_record(state) for each in record.usage[:-1]]
    if not waiting:
        return None
    day_ends = _next_midnight(min(stretch.start for _, _, stretch in waiting))
    due = list(islice((each for each in waiting if each[2].start < day_ends), _MOST_IN_A_PORTION))
    lines = [next(_lines_of(state, *each)) for each in due]
    return Portion(lines, frozenset((identity, stretch) for identity, _, stretch in due))


def after_writing(state: PolicyState, portion: Portion) -> PolicyState:
    """Forget what the history now has. Until then a successor writes it again, which is harmless."""
    touched = {identity for identity, _ in portion.stretches}

    def rest(identity: Identity, record: Record) -> Record:
        if identity not in touched or not record.usage:
            return record
        ended = (
            each._replace(start=_next_midnight(each.start)) if (identity, each) in portion.stretches else each
            for each in record.usage[:-1]
        )
        return record._replace(usage=(*(each for each in ended if each.start < each.end), record.usage[-1]))

    departed = ((identity, rest(identity, record)) for identity, record in state.departed)
    return replace(
        state,
        records={identity: rest(identity, record) for identity, record in state.records.items()},
        departed=tuple(each for each in departed if each[1].usage[:-1]),
    )


def unwritten_lines(state: PolicyState) -> Iterator[UsageLine]:
    """Yield all that the history may not have yet, open stretches included."""
    for identity, record in _every_record(state):
        for stretch in record.usage:
            yield from _lines_of(state, identity, record, stretch)


def _followed(decision: Decision, last: PolicyState, facts: Facts) -> tuple[Stretch, ...]:
    case, cost, now = decision.ruling.case, decision.cost, _seconds(facts.now)
    doing = word_for(case.activity)
    *ended, current = _resumed(case, last, cost)
    # While the store cannot be read, a keep or a lease is taken to stand as it did.
    protected = _is_protected(case) or (case.store_failure is not None and current.protected)

    last_use = min(_seconds(case.unused_since or facts.now), now)
    if doing in _UNUSED and current.activity == "unknown":
        # Ray now speaks for the time since it last answered, or since before we first saw the cluster.
        answered = case.record.seen.answered_at if case.record.usage else None
        doubt_began = min(max(last_use, _seconds(answered), now - _FURTHEST_BACK), current.end)
        current = current._replace(start=min(current.start, doubt_began), end=doubt_began)
    elif current.activity in _UNUSED and case.seen.last_used != case.record.seen.last_used:
        last_use = max(last_use, current.end + 1)  # a sign of life that is found late still breaks the run

    steps: tuple[tuple[int, Doing, Cost], ...] = (
        (_seconds(case.cluster.start_time), "unknown", Cost(current.hourly_cost, current.cost_basis)),
        (min(_watched_by_others(case, last, facts, current.end), last_use), "unknown", cost),
        (0 if doing == "unknown" else last_use, "busy", cost),
        (now, doing, cost),
    )
    for until, activity, price in steps:
        if (until := min(until, now)) <= current.end:
            continue
        if current[2:] != (activity, protected, *price):
            ended.append(current)
            current = Stretch(current.end, until, activity, protected, *price)
        current = current._replace(end=until)
    if current.start < (midnight := current.end // _DAY * _DAY):
        ended.append(current._replace(end=midnight))
        current = current._replace(start=midnight)
    return (*(each for each in ended if each.start < each.end), current)


def _resumed(case: Case, last: PolicyState, cost: Cost) -> tuple[Stretch, ...]:
    """Return the record's stretches, or add a first one. A clock that has leapt also starts afresh."""
    stretches, now = case.record.usage, _seconds(case.now)
    if stretches and now - _FURTHEST_BACK <= stretches[-1].end <= now + _DAY:
        return stretches
    born = case.cluster.start_time or case.cluster.create_time
    is_new = born and last.last_sweep and last.last_sweep < born < case.now
    start = max(_seconds(born), now - _FURTHEST_BACK) if is_new else now
    return (*stretches, Stretch(start, start, "unknown", False, *cost))


def _watched_by_others(case: Case, last: PolicyState, facts: Facts, ours_ended: int) -> int:
    """Return how far another policy followed the cluster through sweeps that we missed, or else 0.

    Our guess that it was busy in that time would outweigh what the other saw.
    """
    if (theirs := facts.peers.seen.get(case.cluster.identity)) is None:
        return 0
    # The usual gap is measured, since cron need not keep to the interval.
    usual = _seconds(last.last_sweep) - _seconds(last.sweep_before or last.last_sweep)
    listed = _seconds(theirs[0].listed_at)
    return listed if listed - ours_ended > 2 * max(usual, case.spec.interval.total_seconds()) else 0


def _is_protected(case: Case) -> bool:
    return case.protection is not None or (case.lease is not None and case.lease.standing is Standing.HELD)


def _cut(record: Record) -> Record:
    """End the open stretch. One of no length stays, to say where the timeline goes on from."""
    if not record.usage or (current := record.usage[-1]).start == current.end:
        return record
    return record._replace(usage=(*record.usage, current._replace(start=current.end)))


def _every_record(state: PolicyState) -> Iterator[tuple[Identity, Record]]:
    yield from state.records.items()
    yield from state.departed


def _lines_of(
    state: PolicyState, identity: Identity, record: Record, stretch: Stretch
) -> Iterator[UsageLine]:
    cluster, start = cluster_of(identity, record), stretch.start
    while start < stretch.end:
        end = min(_next_midnight(start), stretch.end)
        yield UsageLine(
            version=1,
            event="usage",
            start=datetime.fromtimestamp(start, UTC),
            time=datetime.fromtimestamp(end, UTC),
            activity=stretch.activity,
            protected=stretch.protected,
            project=cluster.project,
            region=cluster.region,
            name=cluster.name,
            create_time=cluster.create_time and cluster.create_time.replace(microsecond=0),
            labels=dict(cluster.labels),
            project_labels=dict(state.project_labels.get(cluster.project, {})),
            hourly_cost=dollars(stretch.hourly_cost),
            cost_basis=stretch.cost_basis,
        )
        start = end


def _next_midnight(seconds: int) -> int:
    return (seconds // _DAY + 1) * _DAY


def _seconds(moment: datetime | None) -> int:
    return int(moment.timestamp()) if moment else 0
