"""A cluster's facts in words, whatever the verdict on it."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted, some_of
from ray_reaper.api.values.times import format_time
from ray_reaper.cli.output import terminal
from ray_reaper.cli.target import Target
from ray_reaper.core import sentences
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import cost_basis, describe_cost, dollars, hourly_cost
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.activity import Activity, Busy, Connected
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.lease import LeaseReading
from ray_reaper.core.evidence.runs import Row
from ray_reaper.core.evidence.store import Keep
from ray_reaper.core.lifetime import Lifetime


def cost_of(cluster: RayCluster, spec: PolicySpec) -> float | None:
    return hourly_cost(cluster, built_in_prices(), spec.prices)


def age_of(cluster: RayCluster, now: datetime) -> str:
    created = cluster.create_time
    return format_duration(now - created) if created and created <= now else "unknown"


def describe_labels(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def place_of(cluster: RayCluster, spec: PolicySpec) -> str:
    return "/".join(cluster.location) if spec.scope else cluster.region


def title_of(cluster: RayCluster, spec: PolicySpec) -> str:
    return terminal.bold(terminal.safe(f"{cluster.name}  {place_of(cluster, spec)}  {cluster.state}"))


def describe_search(spec: PolicySpec, facts: Facts) -> str:
    """Return where clusters were looked for. A place that was not read is never named as searched."""
    coverage, regions = facts.coverage, spec.regions
    if spec.scope and not (coverage.projects or coverage.unfound):
        return "a scope that has no project"
    missed = Counter(place.region for place in (*facts.unread, *coverage.skipped))
    read = [region for region in regions if missed[region] < coverage.projects]
    where = counted(len(read), "region") if spec.all_regions or not read else ", ".join(read)
    unread, skipped = len(facts.unread), len(coverage.skipped)
    notes = (
        coverage.unfound and "not every project could be found",
        unread and f"{counted(unread, 'location')} could not be read",
        skipped
        and f"skipped {counted(skipped, 'location')} where the API is off or the region is not allowed",
        not spec.all_regions and "try --all-regions",
    )
    projects = spec.project or counted(coverage.projects, "project")
    return "; ".join([f"{projects} ({where})", *(note for note in notes if isinstance(note, str))])


def policy_facts(target: Target) -> list[tuple[str, str]]:
    return [] if target.policy_name else [("policy", target.why_no_policy)]


def plain_entry(cluster: RayCluster, spec: PolicySpec) -> dict[str, Any]:
    """Return a plan's entry without the verdict."""
    entry = {
        "name": cluster.name,
        "project": cluster.project,
        "region": cluster.region,
        "state": cluster.state,
        "createTime": cluster.create_time and format_time(cluster.create_time),
        "hourlyCost": dollars(cost_of(cluster, spec)),
        "costBasis": cost_basis([cluster], spec.prices),
    }
    return {key: value for key, value in entry.items() if value is not None}


def cluster_facts(cluster: RayCluster, spec: PolicySpec, now: datetime) -> list[tuple[str, str]]:
    created = f" (created {format_time(cluster.create_time)})" if cluster.create_time else ""
    return [
        ("age", age_of(cluster, now) + created),
        ("machines", describe_cost(cluster, cost_of(cluster, spec), spec.prices)),
        ("labels", describe_labels(cluster.labels) or "none"),
    ]


def case_facts(case: Case) -> list[tuple[str, str]]:
    ray = describe_activity(case.activity) if case.activity else "not asked"
    registry = [("registry", _describe_runs(case))] if case.spec.registry else []
    return [*registry, ("Ray", ray), ("lifetime", _describe_lifetime(case.lifetime))]


def _describe_lifetime(lifetime: Lifetime) -> str:
    connected = lifetime.connected._replace(field="connectedIdleTTL") if lifetime.idle else None
    warning = lifetime.warn_before if lifetime.warn_before.length else None
    spans = filter(None, (lifetime.idle, connected, lifetime.max_age, warning))
    return ", ".join(str(span._replace(origin=span.origin or "policy")) for span in spans)


def store_facts(lease: LeaseReading | None, keep: Keep | None, now: datetime) -> list[tuple[str, str]]:
    facts = [("lease", f"{lease.standing.name.lower()}: {lease.sentence}")] if lease else []
    if keep:
        when = f"{'until' if keep.until > now else 'ended'} {format_time(keep.until)}"
        facts.append(("keep", f"{when}, by {keep.by}" + (f": {keep.reason}" if keep.reason else "")))
    return facts


def describe_activity(activity: Activity) -> str:
    if isinstance(activity, Connected):
        return f"connected, and running nothing: {activity.summary(3)}"
    if isinstance(activity, Busy):
        return f"busy: {activity.summary(3)}"
    if isinstance(activity, Failure):
        return f"no usable answer: {activity}"
    end = activity.last_end
    return f"idle; its last job or actor ended {format_time(end)}" if end else "idle"


def _describe_runs(case: Case) -> str:
    def describe(row: Row) -> str:
        if row.ended_at and row not in runs.unended:
            return f"{sentences.row_status(row)} (ended {format_time(row.ended_at)})"
        return sentences.row_status(row) + (
            f" (began {format_time(row.created_at)})" if row.created_at else ""
        )

    if case.runs is None:
        return f"could not be read: {case.registry_failure}" if case.registry_failure else "not asked"
    runs = case.runs
    jobs = sorted(runs.jobs, key=lambda job: job not in runs.unended)
    headers = [describe(row) for row in runs.headers] or [sentences.missing_header(case)]
    return some_of([*headers, *map(describe, jobs)])
