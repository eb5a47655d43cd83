"""The registry's rows, and which of them are about a given cluster."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.registry import Registry
from ray_reaper.core.cluster import RayCluster

# Launchers and Vertex AI keep different clocks, so times this close say nothing of their order.
CLOCK_SLACK = timedelta(minutes=1)
# Names are cut at 63 characters and then lose their trailing dashes.
_SHORTEST_CUT_NAME = 60
_SPELLABLE = "a-z0-9-"  # in a cluster's name
UNSPELLABLE = f"[^{_SPELLABLE}]"  # the registry's query folds with this too
_UNSPELLABLE = re.compile(UNSPELLABLE)


def fold(run_id: str) -> str:
    """Return the run id as a cluster's name spells it: "demand-a1" for "Demand_A1"."""
    return _UNSPELLABLE.sub("-", run_id.lower())


@dataclass(frozen=True, slots=True)
class Row:
    """A row of the runs table or, with a `job_id`, of the jobs table."""

    run_id: str
    status: str | None
    created_at: datetime | None = None
    ended_at: datetime | None = None
    job_id: str | None = None


@dataclass(frozen=True)
class RegistryRows:
    """The registry's answer about the run ids in `asked`. It says nothing of any other."""

    asked: frozenset[str]
    headers: Sequence[Row] = ()
    jobs: Sequence[Row] = ()
    table_is_empty: bool = False
    # For a caller that has statuses but no times, and vouches that they are current.
    statuses_are_proof: bool = False

    @cached_property
    def by_run_id(self) -> dict[str, list[Row]]:
        """For each id that was asked about, the rows whose id starts with it once both are folded."""
        prefixes = {run_id: fold(run_id) for run_id in self.asked}
        found: dict[str, list[Row]] = {prefix: [] for prefix in prefixes.values()}
        # A row's first characters tell which lengths of prefix could match it: for most rows none, or one.
        shortest, lengths = min(map(len, found), default=0), defaultdict(set)
        for prefix in found:
            lengths[prefix[:shortest]].add(len(prefix))
        every_row = [*self.headers, *self.jobs]
        ids = [row.run_id for row in every_row]
        # Most registries have no id that folding changes, and one test of them all is far quicker.
        if not re.fullmatch(f"[{_SPELLABLE}]*", "".join(ids)):
            ids = list(map(fold, ids))
        near = [folded[:shortest] in lengths for folded in ids]
        for row, folded in zip(compress(every_row, near), compress(ids, near), strict=True):
            for length in lengths[folded[:shortest]]:
                if length <= len(folded) and (rows := found.get(folded[:length])) is not None:
                    rows.append(row)
        return {run_id: found[prefix] for run_id, prefix in prefixes.items()}


class Runs(NamedTuple):
    """What the registry says of one cluster."""

    headers: tuple[Row, ...]
    jobs: tuple[Row, ...]
    set_aside: tuple[Row, ...]  # terminal headers that cannot be this cluster's
    own_header: Row | None  # the one with exactly its run id
    unended: tuple[Row, ...]  # the headers and jobs that are not terminal
    live: Row | None
    unknown: Row | None  # with a status in neither list
    repair: Row | None  # a terminal job that still counts as live
    finished: bool
    proven: bool
    ended_at: datetime | None  # the latest end, if every end is known
    lookalike_end: datetime | None  # the latest end of the rows that match only once folded
    signs: tuple[datetime, ...]  # of life: each row's creation and end
    table_is_empty: bool


def runs_of(cluster: RayCluster, run_id: str, rows: RegistryRows, spec: PolicySpec, now: datetime) -> Runs:
    registry, created = spec.registry, cluster.create_time
    assert registry is not None
    matching = rows.by_run_id[run_id]
    if spec.selection.run_id_label:
        matching = [row for row in matching if len(fold(row.run_id)) == len(fold(run_id))]
    launched = [row for row in matching if not _never_launched(row, spec, now)]
    latest = _latest_of_each(launched, registry)

    headers: list[Row] = []
    jobs: list[Row] = []
    set_aside: list[Row] = []
    unended, ends = [], []
    own = live = unknown = lookalike_end = None
    for row in latest:
        end = _end_of(row, now)
        if not _is_terminal(row, registry):
            unended.append(row)
            if registry.is_live(row.status):
                live = live or row
            else:
                unknown = unknown or row
        elif not _could_be_its_run(row, cluster, run_id) or _is_an_earlier_runs(row, latest, created, now):
            set_aside += [row] if row.job_id is None else []
            continue
        elif not row.run_id.startswith(run_id):
            # It matches only once folded, so it may be another run's. It can delay a delete, never cause one.
            ends.append(end)
            lookalike_end = max(filter(None, (lookalike_end, end)), default=None)
            continue
        (headers if row.job_id is None else jobs).append(row)
        ends.append(end)
        if row.job_id is None and row.run_id == run_id:
            own = row

    repair = _recent_repair(latest, cluster, run_id, spec, now) if len(latest) > 1 else None
    own_end = own and _end_of(own, now)
    ran_on_it = bool(own_end and created and own_end - created > CLOCK_SLACK)
    finished = bool(headers) and not unended and repair is None
    return Runs(
        headers=tuple(headers),
        jobs=tuple(jobs),
        set_aside=tuple(set_aside),
        own_header=own,
        unended=tuple(unended),
        live=live,
        unknown=unknown,
        repair=repair,
        finished=finished,
        proven=finished and own is not None and (ran_on_it or rows.statuses_are_proof),
        ended_at=max(filter(None, ends)) if ends and None not in ends else None,
        lookalike_end=lookalike_end,
        signs=tuple([sign for row in matching for sign in (row.created_at, _end_of(row, now)) if sign]),
        table_is_empty=rows.table_is_empty,
    )


def _end_of(row: Row, now: datetime) -> datetime | None:
    # An end that has not come yet is a wrong runtime (milliseconds, say), and must prove nothing.
    return row.ended_at if row.ended_at and row.ended_at <= now + CLOCK_SLACK else None


def _never_launched(row: Row, spec: PolicySpec, now: datetime) -> bool:
    if row.job_id is None or row.created_at is None or spec.registry is None:
        return False
    return _status(row) in spec.registry.unlaunched_statuses and now - row.created_at >= spec.min_age


def _could_be_its_run(row: Row, cluster: RayCluster, run_id: str) -> bool:
    return len(row.run_id) == len(run_id) or len(cluster.name) >= _SHORTEST_CUT_NAME


def _is_an_earlier_runs(row: Row, rows: Sequence[Row], created: datetime | None, now: datetime) -> bool:
    """Return whether a terminal row ended before the cluster was created. A re-run has last week's id."""
    end = _end_of(row, now)
    if end is None or created is None or created - end <= CLOCK_SLACK:
        return False
    # Under Airflow a header's runtime leaves out the cluster's start-up, so its end can be too early.
    jobs = (job for job in rows if row.job_id is None and job.job_id is not None and job.run_id == row.run_id)
    return not any((job_end := _end_of(job, now)) and job_end > created for job in jobs)


def _recent_repair(
    rows: Sequence[Row], cluster: RayCluster, run_id: str, spec: PolicySpec, now: datetime
) -> Row | None:
    """Return a job that ran after its run's end, so lately that another may follow."""
    assert spec.registry is not None
    ended = [
        row for row in rows if _is_terminal(row, spec.registry) and _could_be_its_run(row, cluster, run_id)
    ]
    run_ends = {row.run_id: _end_of(row, now) for row in ended if row.job_id is None}

    def is_recent_repair(job: Row) -> bool:
        run_end, job_end = run_ends[job.run_id], _end_of(job, now)
        if run_end is None:
            # Any job could have come after an end that is not known.
            last_seen = job_end or job.created_at
            return last_seen is not None and now - last_seen < spec.min_age
        # By a slow clock, a repair begins just before its run's end.
        slack = CLOCK_SLACK if job_end and job_end > run_end else timedelta(0)
        if job.created_at is not None and job.created_at <= run_end - slack:
            return False
        return job_end is None or now - job_end < spec.min_age

    jobs = (row for row in ended if row.job_id is not None and row.run_id in run_ends)
    return next(filter(is_recent_repair, jobs), None)


def _status(row: Row) -> str:
    return (row.status or "").strip().upper()


def _is_terminal(row: Row, registry: Registry) -> bool:
    return _status(row) in registry.terminal_statuses


def _latest_of_each(rows: list[Row], registry: Registry) -> list[Row]:
    if len(rows) < 2:
        return rows
    groups: dict[tuple[str, str | int | None], list[Row]] = {}
    for position, row in enumerate(rows):
        # A job with no id cannot be told from its neighbours, so none of them replaces it.
        groups.setdefault((row.run_id, position if row.job_id == "" else row.job_id), []).append(row)
    latest = [_latest(group, registry) for group in groups.values()]
    return sorted(latest, key=lambda row: (row.job_id is not None, row.run_id))


def _latest(rows: list[Row], registry: Registry) -> Row:
    """Return the latest row. Of those that could be the latest, the one that keeps the cluster longest."""
    newest = max((row.created_at for row in rows if row.created_at), default=None)
    tied = [row for row in rows if row.created_at in (newest, None)]
    return max(
        tied, key=lambda row: (not _is_terminal(row, registry), row.ended_at is None, row.ended_at or 0)
    )
