"""How a policy's state moves on with a sweep, and with what happens between two."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Entry, Outcome, Reason
from ray_reaper.api.values.durations import format_duration
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.lease import Outage
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.core.rules import Ruling, unread_source
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.core.state.document import (
    MOST_RECORDS,
    REMEMBERED_FOR,
    Change,
    PolicyState,
    selection_digest,
)
from ray_reaper.core.state.record import Due, Planned, Record, StillBilling, cluster_of, latest, merged
from ray_reaper.core.state.stretches import with_departed
from ray_reaper.core.state.trial import with_past

_MOST_CONFIRMATIONS = 100
_MOST_RECENT = 20
_MOST_NEWS = 1000
_LATE_START = timedelta(minutes=2)  # by which a scheduled run may start late
_TIME_TO_RENEW = timedelta(minutes=2)  # in which every living launcher renews, once the store lets it


def before_judging(
    state: PolicyState, spec: PolicySpec, facts: Facts, generation: int, paused: bool
) -> PolicyState:
    """Return what of the state still holds, given what has changed since the last sweep."""
    selection, records = selection_digest(spec), state.records
    if selection != state.selection_digest:
        records = {key: each._replace(planned=None, first_finished=None) for key, each in records.items()}
    elif state.dry_run and not spec.dry_run:
        # Owners ignore a dry run's warnings, so warnBefore and the count start again once deletes are real.
        records = {key: each._replace(planned=None) for key, each in records.items()}
    elif state.paused and not paused:
        # They were told that no delete starts, so they are warned again.
        records = {
            key: each._replace(planned=each.planned and each.planned._replace(since=facts.now, notified=None))
            for key, each in records.items()
        }
    return replace(
        _with_store(state, spec, facts),
        records=records,
        selection_digest=selection,
        dry_run=spec.dry_run,
        paused=paused,
        breaker_generation=generation if state.breaker_generation == generation else None,
    )


def during_outage(state: PolicyState) -> PolicyState:
    """Note that the store cannot be read or written."""
    last, began = state.outage, state.last_good_write
    if last and last.ended is None:
        return state
    if last and last.ended and (began is None or began - last.ended < _TIME_TO_RENEW):
        began = last.began  # the store was not back for long enough to tell who is alive
    return replace(state, outage=Outage(began))


def _with_store(state: PolicyState, spec: PolicySpec, facts: Facts) -> PolicyState:
    if facts.store is None:
        return state
    if not isinstance(facts.store, StoreEvidence) or facts.unwritable:
        return during_outage(state)
    # A run that finds the store away can write that nowhere, so a gap between sweeps counts as an outage.
    # The usual gap is measured, since cron need not keep to the interval.
    if last := state.last_sweep:
        usual = max(last - (state.sweep_before or last), spec.interval)
        state = during_outage(state) if facts.now - last > 1.5 * usual + _LATE_START else state
    if state.outage and state.outage.ended is None:
        return replace(state, outage=state.outage._replace(ended=facts.store.now))
    return state


def after_judging(
    state: PolicyState, decisions: Sequence[Decision], facts: Facts, under_way: Collection[Identity]
) -> tuple[PolicyState, list[Identity]]:
    """Return the state with each cluster's record brought up to date, and the clusters that are gone.

    This is the one place that tells a cluster that is gone from one that was only not seen.
    """
    selected = {each.cluster.identity: _updated(each, under_way) for each in decisions}
    listed = {cluster.identity for cluster in facts.resources}
    unread = {place.region for place in (*facts.unread, *facts.coverage.skipped)}
    unseen, gone = {}, []
    for identity in (each for each in state.records if each not in selected):
        record = state.records[identity]
        cluster = cluster_of(identity, record)
        was_listed = facts.was_listed(cluster.project_number, cluster.project, cluster.region)
        if was_listed and identity not in listed and identity not in under_way:
            gone.append(identity)
        elif facts.now - (record.seen.listed_at or facts.now) <= REMEMBERED_FOR:
            # A count waits for a place that could not be read. It ends if the policy has let the cluster go.
            waits = identity not in listed and (cluster.region in unread or facts.coverage.unfound)
            unseen[identity] = record._replace(planned=record.planned if waits else None, due=None)

    records = selected | unseen
    if len(records) > MOST_RECORDS:
        # A delete that is sent or due must be followed up. Other newcomers must not push out a count.
        due = {each.cluster.identity for each in decisions if each.reap and not each.ruling.inferred}
        deleting = {key for key in records if records[key].delete or (key in due and not state.dry_run)}
        order = in_turns(list(records), lambda key: records[key].project)
        order.sort(key=lambda key: (key not in deleting, key in unseen, key not in state.records))
        lost = (facts.now if key in selected else records[key].seen.last_used for key in order[MOST_RECORDS:])
        state = replace(state, forgotten_at=latest(state.forgotten_at, *lost), last_full=facts.now)
        records = {key: records[key] for key in order[:MOST_RECORDS]}
    return replace(
        state,
        records=records,
        left_out=sum(identity not in records for identity in selected),
        last_sweep=facts.now,
        sweep_before=state.last_sweep,
    ), gone


def _updated(decision: Decision, under_way: Collection[Identity]) -> Record:
    ruling, cluster = decision.ruling, decision.cluster
    case, stopping = ruling.case, cluster.state == "STOPPING"
    last, now = case.record, case.now
    first_finished, delete, billing = last.first_finished, last.delete, last.billing
    if case.runs is not None:
        first_finished = (first_finished or now) if case.finished and case.runs.ended_at is None else None
    if cluster.identity not in under_way:
        if not (ruling.reap or unread_source(ruling) or stopping):
            delete = billing = None  # a failed delete stays in view until the cluster is seen to be wanted
        elif delete and not stopping:
            delete = delete._replace(accepted=False)  # it did nothing, so a later end is not its doing
        timeout = case.spec.delete_timeout
        if ruling.reason is Reason.STOPPING and not billing and now - (last.first_stopping or now) > timeout:
            cause = f"it has been STOPPING for longer than deleteTimeout {format_duration(timeout)}"
            billing = StillBilling(cause, now)
    return last._replace(
        project=cluster.project,
        seen=case.seen,
        state=cluster.state,
        labels=cluster.labels,
        hourly_cost=decision.hourly_cost,
        cost_basis=decision.cost.basis,
        first_finished=first_finished,
        first_stopping=(last.first_stopping or now) if stopping else None,
        planned=_counted(last.planned, ruling) if decision.reap else None,
        delete=delete,
        billing=billing,
        warned=last.warned and (delete is not None or not _is_saved(ruling)),
    )


def _is_saved(ruling: Ruling) -> bool:
    """Return whether the rules keep the cluster, other than for a failed read or a state that soon ends."""
    passing_state = ruling.case.cluster.state in ("STOPPING", "UPDATING")
    return not (ruling.reap or passing_state or unread_source(ruling))


def _counted(last: Planned | None, ruling: Ruling) -> Planned:
    case, now = ruling.case, ruling.case.now
    # A keep, or a use, may have come and gone between two sweeps.
    used = case.seen.last_used if ruling.reason in (Reason.IDLE, Reason.CONNECTED_IDLE) else None
    reprieve = latest(case.keep.until if case.keep else None, used)
    if last is None or last.reason is not ruling.reason or (reprieve and reprieve > last.since):
        return Planned(ruling.reason, now, int(ruling.inferred), now)
    if not ruling.inferred:
        return last._replace(confirmations=0)
    # A burst of edits or sweep requests must not pass for agreement over time.
    if last.confirmations and now - last.last_counted < case.spec.interval / 2:
        return last
    return last._replace(confirmations=min(last.confirmations + 1, _MOST_CONFIRMATIONS), last_counted=now)


def with_due(
    state: PolicyState,
    due: Collection[Identity],
    starting: Collection[Identity],
    waiting: Collection[Identity],
    now: datetime,
) -> PolicyState:
    """Note the deletes that are due, and those of them that start now. The `waiting` ones stay due."""

    def noted(identity: Identity, record: Record) -> Record:
        if identity in due:
            tried = now if identity in starting else record.last_tried
            return record._replace(due=record.due or Due(now), last_tried=tried)
        return record._replace(due=None) if record.due and identity not in waiting else record

    return replace(state, records={key: noted(key, record) for key, record in state.records.items()})


def with_records(state: PolicyState, records: Mapping[Identity, Record]) -> PolicyState:
    return replace(state, records={**state.records, **records})


def after_second_look(record: Record, planned: Ruling, fresh: Ruling) -> Record:
    """Return the record after a look that spared the cluster. A different reason counts like a sweep's."""
    record = record._replace(seen=merged(fresh.case.seen, record.seen))
    if fresh.reason is planned.reason:
        return record
    return record._replace(planned=None, due=record.due if unread_source(fresh) else None)


def after_delete(state: PolicyState, identity: Identity, entry: Entry, result: Result) -> PolicyState:
    """One step both counts a delete and ends its record, so that no successor counts it again."""
    records = dict(state.records)
    if (record := records.get(identity)) and result.is_gone:
        state = with_departed(state, [(identity, records.pop(identity))])
        # A delete from before a dry run can end during it, and must not take the cluster out of its figures.
        state = replace(state, trial=state.trial and with_past(state.trial, [record]))
    elif record and result.outcome is Outcome.STILL_BILLING:
        records[identity] = record._replace(billing=StillBilling(result.detail, result.ended_at), due=None)
    elif record and record.due:
        records[identity] = record._replace(due=record.due._replace(obstacle=result.detail))
    # A cluster that refuses at every sweep must not crowd out the other entries.
    others = (
        e for e in state.recent_deletes if (e.cluster_key, e.outcome) != (entry.cluster_key, result.outcome)
    )
    return replace(
        state,
        records=records,
        reaped_total=state.reaped_total + (result.outcome is Outcome.REAPED),
        recent_deletes=(result.added_to(entry), *others)[:_MOST_RECENT],
    )


def with_news(state: PolicyState, changes: Iterable[Change]) -> PolicyState:
    return replace(state, news=(*state.news, *changes)[-_MOST_NEWS:])


def after_notice(
    state: PolicyState, told: Sequence[Change], named: Iterable[Identity], worded: datetime, taken: datetime
) -> PolicyState:
    """A notice counts for a cluster only if its verdict is no newer than the notice's words."""

    def warned(record: Record) -> Record:
        if (planned := record.planned) and planned.since <= worded:
            planned = planned._replace(notified=taken)
        return record._replace(planned=planned, warned=True)

    notified = {identity: warned(state.records[identity]) for identity in named if identity in state.records}
    news = tuple(change for change in state.news if change not in told)
    return replace(with_records(state, notified), news=news)
