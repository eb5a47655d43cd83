"""How a trial moves on with each plan, and with each answer from Ray. It changes no verdict."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason, Verdict
from ray_reaper.api.values.times import format_time
from ray_reaper.core import sentences
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.cost.estimate import dollars
from ray_reaper.core.decision import Decision, entry_for
from ray_reaper.core.evidence.activity import Activity, Busy, Idle
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.runs import CLOCK_SLACK
from ray_reaper.core.history.lines import HistoryEvent
from ray_reaper.core.memory.state import digest
from ray_reaper.core.plan import Plan
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.core.trial.state import MOST_WATCHED, TrialState, Watched, WatchKey, watch_key

_MOST_LISTED = 20
# An edit of these changes nothing that the policy reaps.
_NO_MATTER = {"dry_run", "interval", "suspend", "notify", "prices", "quota", "delete_timeout"}


@dataclass(frozen=True, slots=True)
class TrialEvent:
    kind: HistoryEvent
    watched: Watched
    message: str


Step = tuple[TrialState, list[TrialEvent]]


def end_trial(trial: TrialState) -> TrialState:
    """Return the trial as it stays once dryRun is off."""
    return replace(_without(trial, trial.watched), digest="") if trial.digest else trial


def after_dry_run(last: TrialState | None, plan: Plan) -> Step:
    now, reaps = plan.facts.now, _digest_of(plan.spec)
    trial = last if last and last.digest == reaps else TrialState(now, reaps)
    listed = _by_key(plan, trial)
    watched, events, gone = dict(trial.watched), [], []
    for key, each in trial.watched.items():
        if key in listed:
            watched[key] = _billed(each, listed[key])
        elif not _may_be_unseen(each.cluster, plan):
            gone.append(key)
            if not each.used_again:
                how = (
                    "it went by other hands"
                    if _is_in_scope(each.cluster, plan)
                    else "its project left the scope"
                )
                events.append(TrialEvent(HistoryEvent.GONE, each, how))
    trial = _without(replace(trial, watched=watched), gone)
    uses = {key: _use(each, listed[key].ruling.case) for key, each in trial.watched.items() if key in listed}
    trial, used = _after_uses(trial, uses)

    new = [(key, d) for key, d in listed.items() if d.reap and key not in trial.watched]
    added = {
        key: _watch(d)
        for key, d in in_turns(new, lambda each: each[0][0])[: MOST_WATCHED - len(trial.watched)]
    }
    events += [TrialEvent(HistoryEvent.WOULD_REAP, each, listed[key].message) for key, each in added.items()]
    over_budget = sum(
        d.reason is Reason.OVER_BUDGET and key not in trial.watched for key, d in listed.items()
    )
    trial = replace(
        trial,
        watched={**trial.watched, **added},
        would_have_reaped=trial.would_have_reaped + len(added),
        uncounted=over_budget + len(new) - len(added),
    )
    return trial, events + used


def to_ask(trial: TrialState, plan: Plan) -> list[RayCluster]:
    """Return the watched clusters whose Ray the plan did not ask."""
    listed = _by_key(plan, trial)
    cases = (
        listed[key].ruling.case
        for key, each in trial.watched.items()
        if key in listed and not each.used_again
    )
    return [case.cluster for case in cases if case.cluster.state == "RUNNING" and case.activity is None]


def after_answers(trial: TrialState, answers: Mapping[Identity, Activity]) -> Step:
    heard = {
        key: answers[w.cluster.identity] for key, w in trial.watched.items() if w.cluster.identity in answers
    }
    watched = {key: _heard(each, heard.get(key)) for key, each in trial.watched.items()}
    return _after_uses(
        replace(trial, watched=watched), {key: _work(watched[key], heard[key]) for key in heard}
    )


def _digest_of(spec: PolicySpec) -> str:
    given = spec.model_dump(exclude=_NO_MATTER, exclude_defaults=True)
    given.get("limits", {}).pop("concurrency", None)
    return digest(json.dumps(given, sort_keys=True, default=str))


def _by_key(plan: Plan, trial: TrialState) -> dict[WatchKey, Decision]:
    """Return the decisions on what the trial watches, or may begin to."""
    # A project that is named by its number goes by its id only while Resource Manager tells it.
    renamed = {key[1:]: key for key in trial.watched} if plan.spec.scope is None else {}
    names = {each.cluster.name for each in trial.watched.values()}
    keys = ((watch_key(d.cluster), d) for d in plan.decisions if d.cluster.name in names or d.ruling.reap)
    return {renamed.get(key[1:], key): decision for key, decision in keys}


def _watch(decision: Decision) -> Watched:
    case = decision.ruling.case
    live = case.runs is not None and case.runs.live is not None
    watched = Watched(
        case.cluster, decision.reason, case.now, case.now, decision.hourly_cost, had_live_row=live
    )
    return _heard(watched, case.activity)


def _billed(watched: Watched, decision: Decision) -> Watched:
    case, cost = decision.ruling.case, decision.hourly_cost
    hours = max((case.now - watched.last_seen).total_seconds(), 0) / 3600
    # If its cost changed between two sweeps, the lower counts.
    billed = watched.dollars + hours * min(cost or 0, watched.hourly_cost or 0)
    seen = replace(watched, cluster=case.cluster, last_seen=case.now, hourly_cost=cost, dollars=billed)
    return _heard(seen, case.activity)


def _heard(watched: Watched, activity: Activity | None) -> Watched:
    return replace(watched, observed=True) if isinstance(activity, Busy | Idle) else watched


def _use(watched: Watched, case: Case) -> str | None:
    """Return what shows that someone has used the cluster since it would have been reaped."""
    if runs := case.runs:
        begun = (row for row in runs.headers + runs.jobs if row.created_at and row.created_at > watched.since)
        if row := next(begun, None if watched.had_live_row else runs.live):
            return sentences.row_status(row)
    lease = case.lease
    if lease and lease.last_write and (lease.renewed or lease.last_write > watched.since + CLOCK_SLACK):
        return lease.sentence
    return _work(watched, case.activity)


def _work(watched: Watched, activity: Activity | None) -> str | None:
    if isinstance(activity, Busy):
        return f"Ray is busy: {activity.summary()}"
    end = activity.last_end if isinstance(activity, Idle) else None
    return f"a job ended at {format_time(end)}" if end and end > watched.since else None


def _after_uses(trial: TrialState, uses: Mapping[WatchKey, str | None]) -> Step:
    watched, events, entries = dict(trial.watched), [], []
    for key, use in uses.items():
        if use and not (each := watched[key]).used_again:
            watched[key] = each = replace(each, used_again=True)
            message = (
                f"it would have been reaped at {format_time(each.since)} ({each.reason}), and then {use}"
            )
            events.append(TrialEvent(HistoryEvent.USED_AGAIN, each, message))
            entries.append(
                entry_for(each.cluster, Verdict.REAP, each.reason, message, dollars(each.hourly_cost))
            )
    recent = (*entries, *trial.used_again_clusters)[:_MOST_LISTED]
    return replace(
        trial, watched=watched, used_again=trial.used_again + len(events), used_again_clusters=recent
    ), events


def _may_be_unseen(cluster: RayCluster, plan: Plan) -> bool:
    facts, any_project = plan.facts, plan.spec.scope is None
    unread = (*facts.unread, *facts.coverage.skipped)
    here = (
        any(p.region == cluster.region for p in unread) if any_project else cluster.location in facts.unread
    )
    unfound = facts.coverage.unfound is not None and not _is_in_scope(cluster, plan)
    return here or cluster.location in facts.coverage.skipped or unfound


def _is_in_scope(cluster: RayCluster, plan: Plan) -> bool:
    scope = plan.spec.scope
    return scope is None or cluster.project in scope.projects or cluster.project in plan.facts.places.projects


def _without(trial: TrialState, keys: Iterable[WatchKey]) -> TrialState:
    leaving = {key: trial.watched[key] for key in keys}
    unused = [each for each in leaving.values() if not each.used_again]
    return replace(
        trial,
        watched={key: each for key, each in trial.watched.items() if key not in leaving},
        past_unobserved=trial.past_unobserved + sum(not each.observed for each in leaving.values()),
        past_unpriced=trial.past_unpriced + sum(each.hourly_cost is None for each in unused),
        past_dollars=trial.past_dollars + sum(each.dollars for each in unused),
    )
