"""The registry's rows, and which of them speak of a given cluster."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain, compress, islice
from operator import itemgetter

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.registry import Registry
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.folding import fold

# Launchers and Vertex AI keep different clocks, so times this close say nothing of their order.
CLOCK_SLACK = timedelta(minutes=1)
# Names are cut at 63 characters and then lose their trailing dashes.
_SHORTEST_CUT_NAME = 60
_SPELLABLE = b"abcdefghijklmnopqrstuvwxyz0123456789-"
_ROWS_IN_CACHE = 500  # so many stay in the processor's cache while they are gone through several times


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
        asked = [run_id for run_id in self.asked if run_id]
        prefixes = _folded(asked)
        found: dict[str, list[Row]] = {prefix: [] for prefix in prefixes}
        # A row's first characters tell which lengths of prefix could match it: for most rows none, or one.
        shortest, lengths = min(map(len, prefixes), default=0), defaultdict(set)
        for prefix in prefixes:
            lengths[prefix[:shortest]].add(len(prefix))
        waiting = chain(self.headers, self.jobs)
        while rows := list(islice(waiting, _ROWS_IN_CACHE)):
            ids = _folded([row.run_id for row in rows])
            to_try = list(map(lengths.get, map(itemgetter(slice(shortest)), ids)))
            for row, run_id, candidates in compress(zip(rows, ids, to_try, strict=True), to_try):
                for length in candidates or ():
                    if run_id[:length] in found and length <= len(run_id):
                        found[run_id[:length]].append(row)
        return {run_id: found[prefix] for run_id, prefix in zip(asked, prefixes, strict=True)}


def _folded(ids: list[str]) -> list[str]:
    # Most registries have no id that folding changes, and one test of them all is far quicker.
    unspellable = "".join(ids).encode(errors="replace").translate(None, _SPELLABLE)
    return list(map(fold, ids)) if unspellable else ids


@dataclass(slots=True)  # not frozen, which is slow to build, and there is one for every cluster
class Runs:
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
    last_sign: datetime | None  # with idleTTL, the latest creation or end of any row
    table_is_empty: bool


def runs_of(cluster: RayCluster, run_id: str, rows: RegistryRows, spec: PolicySpec, now: datetime) -> Runs:
    registry, created = spec.registry, cluster.create_time
    assert registry is not None
    matching = rows.by_run_id[run_id]
    if spec.selection.run_id_label:
        matching = [row for row in matching if len(fold(row.run_id)) == len(fold(run_id))]
    launched = [row for row in matching if not _never_launched(row, spec, now)]
    latest = _latest_of_each(launched, registry)

    counted, unended, lookalike_ends, ends = [], [], [], []
    set_aside: list[Row] = []
    for row in latest:
        end = _end_of(row, now)
        if not _is_terminal(row, registry):
            unended.append(row)
        elif not _could_be_its_run(row, cluster, run_id) or _is_an_earlier_runs(row, latest, created, now):
            set_aside += [row] if row.job_id is None else []
            continue
        elif not row.run_id.startswith(run_id):
            # It matches only once folded, so it may be another run's. It can delay a delete, never cause one.
            ends.append(end)
            lookalike_ends += [end] if end else []
            continue
        counted.append(row)
        ends.append(end)

    headers, jobs, own, live, unknown, last_sign = [], [], None, None, None, None
    for row in counted:
        if row.job_id is not None:
            jobs.append(row)
        else:
            headers.append(row)
            own = row if row.run_id == run_id else own
    for row in reversed(unended):
        live, unknown = (row, unknown) if registry.is_live(row.status) else (live, row)
    if spec.idle_ttl:
        signs = (sign for row in matching for sign in (row.created_at, _end_of(row, now)) if sign)
        last_sign = max((min(sign, now) for sign in signs), default=None)
    repair = _recent_repair(latest, cluster, run_id, spec, now) if len(latest) > 1 else None
    own_end = own and _end_of(own, now)
    ran_on_it = bool(own_end and created and own_end - created > CLOCK_SLACK)
    finished = bool(headers) and not unended and repair is None
    proven = finished and own is not None and (ran_on_it or rows.statuses_are_proof)
    ended_at = max(filter(None, ends)) if ends and None not in ends else None
    lookalike_end = max(lookalike_ends) if lookalike_ends else None
    # By position, which is quicker.
    return Runs(
        tuple(headers),
        tuple(jobs),
        tuple(set_aside),
        own,
        tuple(unended),
        live,
        unknown,
        repair,
        finished,
        proven,
        ended_at,
        lookalike_end,
        last_sign,
        rows.table_is_empty,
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
