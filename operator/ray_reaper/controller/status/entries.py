"""The lines of `status.plan`: which are kept, what they carry over, and their sum in one line."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from ray_reaper.api.status import Entry, Mode, Outcome, Reason, Summary, Verdict
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import some_of
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Facts, Unread
from ray_reaper.core.memory.state import digest
from ray_reaper.core.plan import Plan
from ray_reaper.core.rules import RULE_REASONS
from ray_reaper.core.scope.fairness import fair_share

MOST_ENTRIES = 200
EntryKey = tuple[str, str, str, str | None]


def key_of(entry: Entry) -> EntryKey:
    return entry.project, entry.region, entry.name, entry.create_time


def digest_of(entry: Entry) -> str:
    return digest(str(key_of(entry)))[:10]


def name_of(cluster: Entry | RayCluster) -> str:
    """The same name in two projects is two clusters."""
    return f"{cluster.name} ({cluster.project}, {cluster.region})"


def is_condemned(entry: Entry) -> bool:
    """Return whether the rules would reap it, before limits."""
    return entry.verdict is Verdict.REAP or entry.reason not in RULE_REASONS


def is_planned(entry: Entry) -> bool:
    return is_condemned(entry) and entry.reason is not Reason.TOO_MANY_UNKNOWN


def is_billing(entry: Entry) -> bool:
    return entry.outcome is Outcome.STILL_BILLING


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (not is_billing(entry), entry.verdict is not Verdict.REAP))


def entries_of(
    plan: Plan, last: Sequence[Entry], under_way: Collection[Identity]
) -> tuple[list[Entry], list[Decision]]:
    """Return the entries worth holding until the next sweep, and the Keep decisions that are not.

    That is more than a status shows: whatever is condemned, or a delete may yet change, is among them.
    """
    billing = {key_of(entry): entry for entry in last if is_billing(entry)}
    names = {entry.name for entry in billing.values()}
    # A location that was not read says nothing of whether they are gone.
    entries = [entry for entry in billing.values() if _was_not_read(entry, plan.facts)]
    omitted = []
    shown = set(map(id, fair_share(plan.decisions, attrgetter("cluster.project"), MOST_ENTRIES)))
    reaped_by_rules = set(map(id, plan.condemned))
    for decision in plan.decisions:
        cluster, condemned = decision.cluster, id(decision) in reaped_by_rules
        ours = bool(under_way) and cluster.identity in under_way
        overdue = _overdue(decision) if cluster.state == "STOPPING" and not ours else None
        if id(decision) not in shown and not (condemned or ours or overdue or cluster.name in names):
            omitted.append(decision)
            continue
        entry = decision.entry()
        failed = billing and billing.get(key_of(entry))
        # A failed delete stays in view until something shows that the cluster is wanted.
        if failed and (condemned or decision.ruling.rule.unread or decision.reason is Reason.STOPPING):
            entry = entry.model_copy(update=failed.model_dump(include={"outcome", "message", "end_time"}))
        elif overdue:
            entry = entry.model_copy(update={"outcome": Outcome.STILL_BILLING, "message": overdue})
        entries.append(entry)
    return in_order(entries), omitted


def _was_not_read(entry: Entry, facts: Facts) -> bool:
    if facts.coverage.unfound and all(cluster.project != entry.project for cluster in facts.resources):
        return True
    return (entry.project, entry.region) in facts.unread


def _overdue(decision: Decision) -> str | None:
    case = decision.ruling.case
    since, timeout = case.remembered.first_stopping, case.spec.delete_timeout
    if decision.reason is not Reason.STOPPING or since is None or case.now - since <= timeout:
        return None
    return f"it has been STOPPING for longer than deleteTimeout {format_duration(timeout)}"


def in_one_line(entries: Sequence[Entry], summary: Summary, mode: Mode | None) -> str:
    """Return "would delete sf-ray-a; keeping 2"."""

    def names(chosen: Iterable[Entry]) -> list[str]:
        return [f"{e.project}/{e.name}" if (summary.projects or 1) > 1 else e.name for e in chosen]

    billing = names(filter(is_billing, entries))
    going = names(entry for entry in entries if entry.verdict is Verdict.REAP and entry.outcome is None)
    staying = summary.clusters - len(billing) - len(going)
    parts = [
        billing and f"still billing {some_of(billing, 2)}",
        going and f"{'deleting' if mode is Mode.ENFORCE else 'would delete'} {some_of(going, 2)}",
        staying and f"keeping {staying}{f' ({summary.unjudged} unjudged)' if summary.unjudged else ''}",
    ]
    nothing = "no projects found" if summary.projects == 0 else "no clusters"
    return "; ".join(part for part in parts if isinstance(part, str)) or nothing


def unread_in_one_line(plan: Plan) -> str:
    """Return the end of the one line: what the plan could not read, if anything."""
    if not (unread := plan.failures):
        return ""
    return (
        f"; could not read {source_of(unread[0], plan) if len(unread) == 1 else f'{len(unread):,} sources'}"
    )


def source_of(unread: Unread, plan: Plan) -> str:
    return f"{unread.source} in {unread.project}" if plan.spec.scope and unread.project else unread.source
