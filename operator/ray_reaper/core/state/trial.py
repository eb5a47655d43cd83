"""How a trial moves on with each dry run. It changes no verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason, Trial, Verdict
from ray_reaper.api.values.times import format_time
from ray_reaper.core import sentences
from ray_reaper.core.cluster import Identity
from ray_reaper.core.cost.estimate import dollars
from ray_reaper.core.decision import Decision, entry_for
from ray_reaper.core.evidence.activity import Busy, Connected, Idle
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.runs import CLOCK_SLACK
from ray_reaper.core.history.lines import HistoryEvent, HistoryLine, event_line
from ray_reaper.core.history.marks import Billed, TrialMark, cluster_key
from ray_reaper.core.state.document import Change, Kind, PolicyState, TrialTotals, last_swept, rules_digest
from ray_reaper.core.state.record import Record, Watch, cluster_of

_MOST_LISTED = 20


def under_spec(state: PolicyState, spec: PolicySpec, now: datetime) -> PolicyState:
    """Start a trial if what the dry run reaps has changed, or end it if dryRun is off."""
    trial, digest = state.trial, rules_digest(spec) if spec.dry_run else ""
    if digest == (trial.digest if trial else ""):
        return state
    if trial and not digest:
        trial = replace(with_past(trial, state.records.values()), digest="")
    else:
        trial = TrialTotals(now, digest)
    return replace(
        state, trial=trial, records={key: r._replace(watch=None) for key, r in state.records.items()}
    )


def after_dry_run(
    last: PolicyState,
    state: PolicyState,
    decisions: Sequence[Decision],
    gone: Sequence[Identity],
    now: datetime,
) -> tuple[PolicyState, list[HistoryLine], list[Change]]:
    """Return the state, the lines for the history, and the news. `last` has the records before this sweep."""
    assert state.trial is not None
    ended = (record for identity, record in last.records.items() if identity not in state.records)
    trial, records = with_past(state.trial, ended), dict(state.records)
    lines, changes, added, uncounted = list(_gone_lines(last, gone, trial, now)), [], 0, 0

    def note(event: HistoryEvent, decision: Decision, reason: Reason, message: str) -> None:
        grounds = decision.cluster, reason, message, decision.cost
        lines.append(event_line(event, state.policy, *grounds, now, trial.since))

    for decision in decisions:
        case, identity = decision.ruling.case, decision.cluster.identity
        would_go = decision.reap or decision.reason is Reason.OVER_BUDGET
        if identity not in records:
            uncounted += decision.ruling.reap
            continue
        if watch := case.record.watch:
            # Rounded, since the other digits would take a twentieth of a full state's room.
            watch = watch._replace(dollars=round(watch.dollars + _billed_since(last, decision), 6))
            if not watch.used_again and (use := _use(watch, case)):
                watch = watch._replace(used_again=True)
                when = f"it would have been reaped at {format_time(watch.since)} ({watch.reason})"
                note(HistoryEvent.USED_AGAIN, decision, watch.reason, message := f"{when}, and then {use}")
                entry = entry_for(case.cluster, Verdict.REAP, watch.reason, message, decision.cost)
                changes.append(Change(Kind.USED_AGAIN, entry, case.cluster.labels))
        elif would_go:
            watch = Watch(decision.ruling.reason, now, had_live_row=bool(case.runs and case.runs.live))
            note(HistoryEvent.WOULD_REAP, decision, watch.reason, decision.ruling.message)
            added += 1
        else:
            continue
        # A cluster in ERROR has no Ray, so no use of it can have been missed.
        observed = watch.observed or isinstance(case.activity, Busy | Idle) or case.cluster.state == "ERROR"
        records[identity] = records[identity]._replace(watch=watch._replace(observed=observed))

    entries = (change.entry for change in changes if change.entry)
    totals = replace(
        trial,
        would_have_reaped=trial.would_have_reaped + added,
        used_again=trial.used_again + len(changes),
        used_again_clusters=(*entries, *trial.used_again_clusters)[:_MOST_LISTED],
        uncounted=uncounted,
    )
    return replace(state, trial=totals, records=records), lines, changes


def trial_of(state: PolicyState) -> Trial | None:
    """Return the trial's figures, as a status shows them."""
    if state.trial is None:
        return None
    totals = with_past(state.trial, state.records.values())
    return Trial(
        since=format_time(totals.since),
        would_have_reaped=totals.would_have_reaped,
        used_again=totals.used_again,
        used_again_clusters=list(totals.used_again_clusters),
        unobserved=totals.past_unobserved,
        avoidable_dollars=dollars(totals.past_dollars) or "0.00",
        unpriced=totals.past_unpriced or None,
        uncounted=totals.uncounted or None,
    )


def mark_of(state: PolicyState, now: datetime) -> TrialMark:
    """Return how far the trial has followed its clusters, so that a report comes to the same figures."""
    billed = {}
    for identity, record in state.records.items():
        if record.watch and (seen := record.seen.listed_at):
            cluster = cluster_of(identity, record)
            key = cluster_key(cluster.name, cluster.region, cluster.project, cluster.create_time)
            billed[key] = Billed(round(record.watch.dollars, 6), int(seen.timestamp()))
    return TrialMark(now, billed)


def with_past(trial: TrialTotals, records: Iterable[Record]) -> TrialTotals:
    """Return the totals with these records' share added, as when they are no longer watched."""
    watched = [(record.watch, record.hourly_cost) for record in records if record.watch]
    unused = [(watch, cost) for watch, cost in watched if not watch.used_again]
    return replace(
        trial,
        past_unobserved=trial.past_unobserved + sum(not watch.observed for watch, _ in watched),
        past_unpriced=trial.past_unpriced + sum(cost is None for _, cost in unused),
        past_dollars=trial.past_dollars + sum(watch.dollars for watch, _ in unused),
    )


def _gone_lines(
    state: PolicyState, gone: Iterable[Identity], trial: TrialTotals, now: datetime
) -> Iterator[HistoryLine]:
    for identity in gone:
        record = state.records[identity]
        if (watch := record.watch) and not watch.used_again:
            grounds = cluster_of(identity, record), watch.reason, "it went by other hands", record.cost
            line = event_line(HistoryEvent.GONE, state.policy, *grounds, now, trial.since)
            billed = None if record.hourly_cost is None and not watch.dollars else dollars(watch.dollars)
            yield replace(line, last_seen=record.seen.listed_at, avoidable_dollars=billed)


def _billed_since(last: PolicyState, decision: Decision) -> float:
    record, now = decision.ruling.case.record, decision.ruling.case.now
    hours = max((now - (last_swept(last, record) or now)).total_seconds(), 0) / 3600
    # If its cost changed between two sweeps, the lower counts.
    return hours * min(decision.hourly_cost or 0, record.hourly_cost or 0)


def _use(watch: Watch, case: Case) -> str | None:
    """Return what shows that someone has used the cluster since it would have been reaped."""
    if runs := case.runs:
        begun = (row for row in runs.headers + runs.jobs if row.created_at and row.created_at > watch.since)
        if row := next(begun, None if watch.had_live_row else runs.live):
            return sentences.row_status(row)
    lease = case.lease
    if lease and lease.last_write and (lease.renewed or lease.last_write > watch.since + CLOCK_SLACK):
        return lease.sentence
    since, last = watch.since, case.record.seen
    if watch.reason is Reason.CONNECTED_IDLE:
        # The session that it would have ended is no use, and nor is that session's own end.
        if isinstance(case.activity, Connected):
            used = case.seen.last_used
            return f"a notebook used it at {format_time(used)}" if used and used > since else None
        since = case.now if last.activity == "connected" else max(since, last.answered_at or since)
    if isinstance(case.activity, Busy):
        return f"Ray is busy: {case.activity.summary()}"
    end = case.activity.last_end if isinstance(case.activity, Idle) else None
    return f"a job or an actor ended at {format_time(end)}" if end and end > since else None
