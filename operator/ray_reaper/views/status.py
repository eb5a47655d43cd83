"""A policy's status. Nothing in it is read back as state, except to say when a condition last changed."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from ray_reaper.api.status import Entry, Mode, Outcome, PolicyStatus, Reason, Summary, Verdict
from ray_reaper.api.values.text import one_line, some_of
from ray_reaper.api.values.times import format_time
from ray_reaper.core.admission.quota import quota_use
from ray_reaper.core.cost.estimate import dollars, total_cost
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.decision import Decision, Result, entry_for
from ray_reaper.core.evidence.facts import Unread
from ray_reaper.core.forecast import forecast_of
from ray_reaper.core.plan import Plan
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.core.state.record import cluster_of
from ray_reaper.core.state.trial import trial_of
from ray_reaper.sweep.result import SUSPENDED, SweepResult
from ray_reaper.views import conditions

MOST_ENTRIES = 200
_ROOM_FOR_ENTRIES = 160 * 1024  # so that a whole policy stays under 256 KiB
_LONGEST_MESSAGE = 700


def status_of(result: SweepResult, last: PolicyStatus, now: datetime) -> PolicyStatus:
    """If the result has no plan, the status keeps the last plan, for reference."""
    state, summary, trial = result.state, last.summary, trial_of(result.state)
    fields: dict[str, Any] = {
        "recent_deletes": _shortened(state.recent_deletes),
        "trial": trial
        and trial.model_copy(update={"used_again_clusters": _shortened(trial.used_again_clusters)}),
        "store": state.store or None,
        "conditions": conditions.conditions_of(result, last.conditions, now),
    }
    if result.plan or result.halt:
        fields |= {
            "observed_generation": result.generation,
            "last_handled_sweep_request": (result.request or "")[:1024] or last.last_handled_sweep_request,
            "last_sweep_time": format_time(result.started) if result.started else last.last_sweep_time,
            "next_sweep_time": format_time(result.next_sweep) if result.next_sweep else None,
            "mode": result.mode,
            "holds": list(state.holds) or None if result.halt and result.halt.stalled else None,
        }
    if plan := result.plan:
        summary, entries = _summary_and_entries(result, plan)
        fields |= {
            "plan": entries,
            "plan_omitted": summary.clusters - len(entries) or None,
            "unmatched_holds": list(dict.fromkeys(hold.name for hold in plan.unmatched_holds)) or None,
            "quota": quota_use(plan, built_in_prices())[:MOST_ENTRIES] or None,
        }
    elif halt := result.halt:
        line = "suspended" if halt.reason == SUSPENDED else "the last sweep failed"
        line = f"stalled: {one_line(halt.message, 120)}" if halt.stalled else line
        summary = (summary or Summary()).model_copy(
            update={"plan": line, "next_reap_at": None, "next_reap_count": None}
        )
    if summary or state.reaped_total:
        fields["summary"] = (summary or Summary()).model_copy(update={"reaped_total": state.reaped_total})
    return last.model_copy(update=fields)


def remaining(result: SweepResult, plan: Plan) -> list[Decision]:
    """Return the plan's decisions on the clusters that have not gone since."""
    gone = {identity for identity, outcome in result.outcomes.items() if outcome.is_gone}
    return [decision for decision in plan.decisions if decision.cluster.identity not in gone]


def _source_of(unread: Unread, plan: Plan) -> str:
    return f"{unread.source} in {unread.project}" if plan.spec.scope and unread.project else unread.source


def _summary_and_entries(result: SweepResult, plan: Plan) -> tuple[Summary, list[Entry]]:
    decisions, records = remaining(result, plan), result.state.records

    def entry_of(decision: Decision) -> Entry:
        identity = decision.cluster.identity
        record, outcome = records.get(identity), result.outcomes.get(identity)
        if record and record.billing:
            return decision.entry(record.billing)
        return outcome.added_to(decision.entry()) if outcome and decision.reap else decision.entry()

    failed = {identity for identity, _ in conditions.still_billing(result)}
    billing = [
        *_unlisted_failures(result, plan),
        *(entry_of(d) for d in decisions if d.cluster.identity in failed),
    ]
    billing.sort(key=lambda entry: entry.verdict is not Verdict.REAP)
    others = [decision for decision in decisions if decision.cluster.identity not in failed]
    going = [d.cluster for d in others if d.reap and d.cluster.identity not in result.outcomes]

    # Take entries from each project in turn, so that only the largest projects lose any.
    rows: list[Entry | Decision] = [*billing, *others]
    turns = in_turns(range(len(rows)), lambda place: _project_of(rows[place]))[:MOST_ENTRIES]
    shown, room = {}, _ROOM_FOR_ENTRIES
    for place in turns:
        row = rows[place]
        (entry,) = _shortened([row if isinstance(row, Entry) else entry_of(row)])
        if (room := room - _size(entry)) >= 0:
            shown[place] = entry

    coverage, unjudged = plan.facts.coverage, len(plan.unjudged)
    reapable = sum(entry.verdict is Verdict.REAP for entry in billing) + sum(d.reap for d in others)

    def names(clusters: Iterable[Any]) -> str:
        return some_of([f"{c.project}/{c.name}" if coverage.projects > 1 else c.name for c in clusters], 2)

    staying, unread = len(others) - len(going), plan.failures
    parts = [
        billing and f"still billing {names(billing)}",
        going and f"{'deleting' if result.mode is Mode.ENFORCE else 'would delete'} {names(going)}",
        staying and f"keeping {staying}{f' ({unjudged} unjudged)' if unjudged else ''}",
    ]
    line = "; ".join(part for part in parts if isinstance(part, str))
    line = line or ("no clusters" if coverage.projects else "no projects found")
    if unread:
        sources = _source_of(unread[0], plan) if len(unread) == 1 else f"{len(unread):,} sources"
        line += f"; could not read {sources}"
    summary = Summary(
        clusters=len(rows),
        reapable=reapable,
        kept=len(rows) - reapable,
        unmanaged=plan.unmanaged_count,
        unjudged=unjudged,
        still_billing=len(billing),
        projects=coverage.projects,
        locations=coverage.locations,
        skipped=len(coverage.skipped),
        wasted_per_hour=dollars(total_cost(d.hourly_cost for d in decisions if d.ruling.reap)),
        plan=line,
        **forecast_of(decisions),
    )
    return summary, [shown[place] for place in sorted(shown)]


def _unlisted_failures(result: SweepResult, plan: Plan) -> Iterator[Entry]:
    listed = {decision.cluster.identity for decision in plan.decisions}
    for identity, record in conditions.still_billing(result):
        if identity not in listed and record.billing:
            reason, message = (
                record.delete[:2] if record.delete else (Reason.STOPPING, "it is already STOPPING")
            )
            verdict = Verdict.REAP if record.delete else Verdict.KEEP
            entry = entry_for(cluster_of(identity, record), verdict, reason, message, record.cost)
            yield Result(Outcome.STILL_BILLING, *record.billing).added_to(entry)


def _project_of(row: Entry | Decision) -> str:
    return row.project if isinstance(row, Entry) else row.cluster.project


def _shortened(entries: Sequence[Entry]) -> list[Entry]:
    return [
        entry.model_copy(update={"message": one_line(entry.message, _LONGEST_MESSAGE)}) for entry in entries
    ]


def _size(entry: Entry) -> int:
    """Return an upper bound on its size in the API server's JSON, which escapes <, > and &."""
    text = json.dumps(entry.to_json(), separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&"))
