"""What `sweep` says of each policy: its plan and outcomes, and its errors and warnings."""

from collections.abc import Iterator

from ray_reaper.api.status import Mode, Reason
from ray_reaper.api.values.text import counted, some_of
from ray_reaper.backends.store.lock import LOCK_SECONDS
from ray_reaper.cli.exits import Exit
from ray_reaper.cli.output import terminal
from ray_reaper.controller.cron import PolicyReport
from ray_reaper.views import conditions
from ray_reaper.views.causes import name_of

_MOST_NAMED = 5
_EXITS = {"InvalidSpec": Exit.USAGE, Reason.TOO_MANY_UNKNOWN: Exit.REFUSED}


def lines_of(report: PolicyReport) -> Iterator[str]:
    status = report.status
    if report.result is None or status.summary is None:
        yield terminal.bold(f"{report.name}: not swept")
        return
    mode = f" ({status.mode})" if status.mode else ""
    yield terminal.bold(terminal.safe(f"{report.name}{mode}: {status.summary.plan}"))
    ended, has_plan = status.recent_deletes[: len(report.result.outcomes)], report.result.plan is not None
    entries = {entry.cluster_key: entry for entry in (*ended, *(status.plan if has_plan else ()))}
    rows = [
        (e.name, e.project, e.region, e.outcome or e.verdict, e.reason, e.message) for e in entries.values()
    ]
    yield from terminal.columns(rows, "  ")
    if status.plan_omitted and has_plan:
        yield f"  and {status.plan_omitted:,} more"
    if status.mode is Mode.DRY_RUN and (trial := status.trial):
        yield terminal.safe(
            f"trial since {trial.since}: {trial.would_have_reaped} would have been reaped, "
            f"{trial.used_again} used again, {trial.unobserved} unobserved, "
            f"${trial.avoidable_dollars} avoidable"
        )


def findings_of(report: PolicyReport) -> Iterator[tuple[Exit, str]]:
    """Yield each error or warning, with its exit code."""
    yield from ((Exit.UNREAD, problem) for problem in report.problems)
    if report.passed_over:
        yield Exit.REFUSED, f"passed over: another run has its lock, or was killed under {LOCK_SECONDS}s ago"
    if (result := report.result) is None:
        return
    status = report.status
    found = {condition.type: condition for condition in status.conditions}
    failing = {kind: condition for kind, condition in found.items() if condition.status == "False"}
    if ready := failing.get(conditions.READY):
        yield _EXITS.get(ready.reason, Exit.UNREAD), ready.message
    for kind in (conditions.REGIONS, conditions.DELETES):
        if kind in failing and not (ready and failing[kind].message in ready.message):
            yield Exit.UNREAD, failing[kind].message
    if result.plan and status.summary and (unjudged := status.summary.unjudged):
        # Cron mails only standard error, so the cause must be here as well as in the plan.
        named = [each for each in status.plan if each.reason in (Reason.LEASE_UNKNOWN, Reason.LABEL_INVALID)]
        for entry in named[:_MOST_NAMED]:
            yield Exit.UNREAD, f"{name_of(entry)} could not be judged: {entry.message}"
        if others := unjudged - len(named[:_MOST_NAMED]):
            probes = failing.get(conditions.IDLE_PROBE) if unjudged > len(named) else None
            count = counted(others, "other cluster" if named else "cluster")
            yield Exit.UNREAD, f"{count} could not be judged" + (f": {probes.message}" if probes else "")
    if conditions.PAUSED in found and not report.problems:
        yield Exit.DONE, found[conditions.PAUSED].message
    if status.unmatched_holds:
        yield Exit.DONE, f"no cluster is covered by the hold on {some_of(status.unmatched_holds, 10)}"
    last, before = result.state.last_sweep, result.state.sweep_before
    came_early = result.plan and last and before and last - before < result.plan.spec.interval / 2
    if came_early and any(entry.reason is Reason.CONFIRMING for entry in status.plan):
        yield (
            Exit.DONE,
            "the last run was within half the policy's interval, so this one may add no confirmation",
        )
