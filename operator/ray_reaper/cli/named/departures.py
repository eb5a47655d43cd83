"""How a cluster went, or what became of its delete, from the history and from a policy file's status."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from ray_reaper.api.status import Outcome
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.times import format_time
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.describe import describe_labels
from ray_reaper.cli.output.problems import Problem
from ray_reaper.cli.target import Target
from ray_reaper.cli.target_options import Where
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import describe_price
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.core.history.lines import HistoryEvent, HistoryLine, decode_line
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.wanted import Wanted
from ray_reaper.policyfile.manifests import Manifest
from ray_reaper.store.history.reader import latest_lines
from ray_reaper.store.urls import open_store

_HISTORY_TIMEOUT = 120.0
_MOST_SHOWN = 5
_DELETED, _GONE = HistoryEvent.DELETED, HistoryEvent.GONE
# By event and outcome. Where a cluster has several lines, the first of these is shown.
_WORDS_FOR_END: dict[tuple[HistoryEvent, str | None], str] = {
    (_DELETED, Outcome.REAPED): "deleted, and verified gone at {}",
    (_DELETED, Outcome.STILL_BILLING): "a delete was sent, but had not been verified by {}; it is gone now",
    (_DELETED, Outcome.ALREADY_GONE): "found already gone at {}, when it was to be deleted",
    (_DELETED, None): "a delete was sent at {}; the cluster is gone now",
    (_GONE, None): "not by ray-reaper: a dry run that would have reaped it found it gone at {}",
}


def find_lines(
    wanted: Wanted, where: Where, target: Target, facts: Facts
) -> tuple[list[HistoryLine], list[Problem]]:
    """Return the latest lines on the deletes and the ends of clusters of this name, and what was not read."""
    matches, lines, errors = _matcher(wanted, where, target, facts), [], []
    if target.store and isinstance(facts.store, StoreEvidence):
        try:
            with closing(open_store(target.store)) as store:
                lines += latest_lines(store, wanted.name, terminal.warn, _HISTORY_TIMEOUT, matches)
        except CloudError as error:
            errors.append(Problem("store", "", f"its history could not be read: {error}"))
    lines += filter(matches, (line for manifest in target.manifests for line in _recent_deletes(manifest)))
    return lines, errors


def last_delete_of(cluster: RayCluster, lines: Sequence[HistoryLine]) -> HistoryLine | None:
    """Return the last delete that was sent for a cluster that still exists."""
    created = cluster.create_time and cluster.create_time.replace(microsecond=0)
    own = (
        line
        for line in lines
        if (line.event, line.region, line.create_time) == (_DELETED, cluster.region, created)
        if line.project in (cluster.project, cluster.project_number)
    )
    return max(own, key=lambda line: (line.time, line.outcome is not None), default=None)


def describe_delete(line: HistoryLine) -> str:
    when, grounds = format_time(line.time), f"{line.reason}: {line.message}"
    if line.outcome is None:
        return f"{line.policy} sent one at {when}, and has recorded no outcome ({grounds})"
    return f"one by {line.policy} ended as {line.outcome} at {when} ({grounds})"


def departures_among(lines: Sequence[HistoryLine]) -> list[HistoryLine]:
    """Return a line for each of the last clusters that had the name, newest first."""
    told = [line for line in lines if (line.event, line.outcome) in _WORDS_FOR_END]
    best: dict[object, HistoryLine] = {}
    for line in sorted(told, key=lambda line: list(_WORDS_FOR_END).index((line.event, line.outcome))):
        if not any(_is_outcome_of(other, line) for other in lines):
            best.setdefault(_cluster_of(line), line)
    return sorted(best.values(), key=lambda line: line.time, reverse=True)[:_MOST_SHOWN]


def _cluster_of(line: HistoryLine) -> object:
    return line.project, line.region, line.create_time


def _is_outcome_of(later: HistoryLine, sent: HistoryLine) -> bool:
    """A delete is written before it is sent. Its outcome, even Spared, replaces that line."""
    same = (_cluster_of(later), later.event, later.policy) == (_cluster_of(sent), sent.event, sent.policy)
    return same and sent.outcome is None and later.outcome is not None and later.time >= sent.time


def departure_entry(line: HistoryLine) -> dict[str, Any]:
    entry = {
        "name": line.name,
        "project": line.project,
        "region": line.region,
        "state": "GONE",
        "createTime": line.create_time and format_time(line.create_time),
        "reason": line.reason,
        "message": line.message,
        "hourlyCost": line.hourly_cost,
        "costBasis": line.cost_basis,
        "outcome": line.outcome,
        "endTime": format_time(line.time),
        "policy": line.policy,
        "labels": line.labels,
        "evidence": line.evidence,
        "resource": line.resource,
    }
    return {key: value for key, value in entry.items() if value}


def departure_lines(line: HistoryLine, now: datetime) -> Iterator[str]:
    when = format_time(line.time) + (f" ({format_duration(now - line.time)} ago)" if line.time < now else "")
    cost = describe_price(line.hourly_cost, line.cost_basis)
    facts = {
        "went": _WORDS_FOR_END[line.event, line.outcome].format(when),
        "policy": line.policy,
        "why": f"{line.reason}: {line.message}",
        "created": line.create_time and format_time(line.create_time),
        "machines": ", ".join(filter(None, [*_machines(line), cost])),
        "labels": describe_labels(line.labels),
    }
    yield terminal.bold(terminal.safe(f"{line.name}  {line.project}/{line.region}  GONE"))
    yield from terminal.columns([(name, fact) for name, fact in facts.items() if fact], "  ")


def _matcher(wanted: Wanted, where: Where, target: Target, facts: Facts) -> Callable[[HistoryLine], bool]:
    spec = target.spec
    projects = {spec.project, *(spec.scope.projects if spec.scope else ()), *facts.places.projects}

    def matches(line: HistoryLine) -> bool:
        number = str((line.resource or {}).get("name", "")).removeprefix("projects/").partition("/")[0]
        known = facts.places.projects.get(line.project)
        names = {line.project, number, *([known.number] if isinstance(known, Project) else ())}
        if (asked := wanted.location) and (asked.project not in names or asked.region != line.region):
            return False
        # An owner seldom knows the region, so only one that was asked for narrows the search.
        in_region = not where.regions or spec.all_regions or line.region in spec.regions
        went = line.event in (_DELETED, _GONE)
        return line.name == wanted.name and went and in_region and not projects.isdisjoint(names)

    return matches


def _recent_deletes(manifest: Manifest) -> Iterator[HistoryLine]:
    """Yield status.recentDeletes as history, whose keys they share. A damaged entry is passed over."""
    for entry in manifest.status_entries("recentDeletes"):
        more = {"version": 1, "event": _DELETED, "time": entry.get("endTime"), "policy": manifest.full_name}
        with suppress(ValueError):
            yield decode_line(json.dumps(entry | more).encode())


def _machines(line: HistoryLine) -> Iterator[str]:
    with suppress(TypeError, LookupError, AttributeError):  # anyone may have edited the history
        for pool in (line.resource or {})["resourcePools"]:
            machine = pool["machineSpec"]
            count = pool.get("replicaCount") or pool.get("autoscalingSpec", {}).get("minReplicaCount", 0)
            gpus = (
                machine.get("acceleratorCount")
                and f" with {machine['acceleratorCount']} {machine['acceleratorType']}"
            )
            yield f"{count} × {machine['machineType']}{gpus or ''}"
