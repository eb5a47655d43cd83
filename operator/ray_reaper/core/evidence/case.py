"""All that is known of one selected cluster, gathered so that a rule needs nothing else."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import permutations

from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import Identity, RayCluster, run_id_of, why_unselected
from ray_reaper.core.evidence.activity import Activity, Busy, Connected, Idle, Silent, Unclear
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.lease import LeaseReading, Outage, Standing, read_lease
from ray_reaper.core.evidence.runs import RegistryRows, Runs, runs_of
from ray_reaper.core.evidence.store import Keep, StoreEvidence
from ray_reaper.core.holds import (
    NO_HOLDS,
    Holds,
    Origin,
    own_holds,
    protection_of,
)
from ray_reaper.core.lifetime import Lifetime, lifetime_of
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import Places, Reach
from ray_reaper.core.state.document import PolicyState, may_have_seen
from ray_reaper.core.state.record import Record, Seen, latest, merged, observed

# A launcher renews once a minute, so it can write a row that long after its last renewal, by another clock.
_ROW_AFTER_LAST_RENEWAL = timedelta(minutes=2)


@dataclass(slots=True)  # not frozen, which would make it several times slower to build
class Case:
    cluster: RayCluster
    spec: PolicySpec
    lifetime: Lifetime  # which rules read in place of the spec's durations
    now: datetime
    protection: str | None
    run_id: str | None
    runs: Runs | None  # None unless the registry answered about this run id
    registry_failure: Failure | None
    activity: Activity | None  # None unless Ray was asked
    successor: RayCluster | None
    record: Record  # as the last sweep left it
    seen: Seen  # by anyone, this sweep included
    seen_by: Origin | None  # another policy, if the latest sign of life is known only from it
    forgotten_at: datetime | None  # until then, a policy may have seen it in use and kept no record
    reaches: Sequence[Reach]  # of the holds that cover its name, and of those that could not be read
    places: Places
    lease: LeaseReading | None
    keep: Keep | None  # its owner's, which may have ended
    store_failure: Failure | None

    @property
    def age(self) -> timedelta | None:
        """None if the create time is missing or in the future."""
        created = self.cluster.create_time
        return self.now - created if created and created <= self.now else None

    @property
    def old_enough(self) -> bool:
        return (age := self.age) is not None and age >= self.spec.min_age

    @property
    def past_max_age(self) -> bool:
        return (age := self.age) is not None and age > self.lifetime.max_age.length

    @property
    def notice_required(self) -> bool:
        """Whether warnBefore starts only once a notice has been delivered."""
        if (notify := self.spec.notify) is None:
            return False
        return bool(self.lifetime.warn_before.length) if notify.required is None else notify.required

    @property
    def owner(self) -> str:
        return _owner(self.cluster, self.spec)

    @property
    def project_labels(self) -> Mapping[str, str] | None:
        """None if they were not read."""
        project = self.places.projects.get(self.cluster.project)
        return project.labels if isinstance(project, Project) else None

    @property
    def finished(self) -> bool:
        return self.runs is not None and self.runs.finished

    @property
    def finished_at(self) -> datetime | None:
        """When `maxTTL` starts to run, if that is known."""
        return (self.runs and self.runs.ended_at) or self.record.first_finished

    @property
    def lease_ended(self) -> bool:
        """Whether the policy heeds leases, and this one's launcher is gone, whatever its row says."""
        if not self.spec.leases or self.lease is None or self.lease.ended_for is None:
            return False
        if self.runs is None:
            return True
        # A killed launcher leaves its row live. A row that is newer than its last write is a retry's.
        rows, last_write = (*self.runs.unended, *filter(None, [self.runs.repair])), self.lease.last_write
        slack = _ROW_AFTER_LAST_RENEWAL if self.lease.standing is Standing.LAPSED else timedelta(0)
        older = all(row.created_at and last_write and row.created_at <= last_write + slack for row in rows)
        return older and self.runs.unknown is None

    @property
    def may_still_be_busy(self) -> bool:
        """Whether Ray had work when it last answered. Later silence does not show that the work ended."""
        unanswered = self.seen.in_use and not isinstance(self.activity, Idle)
        return unanswered and self.cluster.state != "ERROR"

    @property
    def ray_objects(self) -> bool:
        """Whether Ray has work, or may have. Only maxAge and --force delete such a cluster."""
        return isinstance(self.activity, Busy | Unclear) or self.may_still_be_busy

    @property
    def ray_may_yet_answer(self) -> bool:
        """Whether Ray is silent in a way that can pass, such as a 503 or a timeout."""
        lasting = isinstance(self.activity, Silent) and self.activity.lasting
        return isinstance(self.activity, Failure) and not lasting

    @property
    def unused_since(self) -> datetime | None:
        """None unless Ray says idle or connected."""
        if not isinstance(self.activity, Idle | Connected):
            return None
        return latest(self.seen.last_used, self.cluster.start_time, self.cluster.create_time)

    @property
    def idle_since(self) -> datetime | None:
        return self.unused_since if isinstance(self.activity, Idle) else None


def open_cases(
    spec: PolicySpec,
    facts: Facts,
    holds: Holds = NO_HOLDS,
    state: PolicyState | None = None,
    skipping: Container[Identity] = (),
) -> Iterator[Case]:
    """Yield a case for each cluster that the policy selects."""
    selected = [cluster for cluster in facts.resources if why_unselected(cluster, spec) is None]
    successors = _successors(selected, spec)
    state, now = state or PolicyState(), facts.now
    every_hold = [each for each in (own_holds(spec), holds, facts.peers.holds) if each]
    store = facts.store if isinstance(facts.store, StoreEvidence) else None
    rows = facts.registry if isinstance(facts.registry, RegistryRows) else None
    registry_failure = facts.registry if isinstance(facts.registry, Failure) else None
    store_failure = facts.store if isinstance(facts.store, Failure) else None
    outage = Outage() if facts.unwritable else state.outage
    for cluster in selected:
        if (identity := cluster.identity) in skipping:
            continue
        run_id, runs = run_id_of(cluster, spec), None
        # If the registry was not asked about this run id, its rows must not be read as "no header".
        if run_id and rows and run_id in rows.asked:
            runs = runs_of(cluster, run_id, rows, spec, now)
        naming = [held for each in every_hold for held in each.naming(cluster, now)]
        binding = [held for held in naming if held.may_bind(cluster, facts.places)]
        keep = store.keeps.get(identity) if store else None
        in_force = keep if keep and store and store.now < keep.until else None
        record, forgotten = state.records.get(identity), facts.peers.forgotten.get(identity)
        activity, seen, seen_by = _observe(cluster, facts, state, runs)
        yield Case(
            cluster=cluster,
            spec=spec,
            lifetime=lifetime_of(cluster, spec),
            now=now,
            protection=protection_of(cluster, binding, in_force, now),
            run_id=run_id,
            runs=runs,
            registry_failure=registry_failure,
            activity=activity,
            successor=successors.get(identity),
            record=record or Record(cluster.project),
            seen=seen,
            seen_by=seen_by,
            forgotten_at=latest(state.forgotten_at, forgotten.last_used) if forgotten else state.forgotten_at,
            reaches=(*[reach for held in naming for reach in (held.reach, held.allowance)], *holds.unread),
            places=facts.places,
            lease=read_lease(cluster, facts.store, outage),
            keep=keep,
            store_failure=store_failure,
        )


def _observe(
    cluster: RayCluster, facts: Facts, state: PolicyState, runs: Runs | None
) -> tuple[Activity | None, Seen, Origin | None]:
    """Return Ray's answer, all that is now known, and the other policy that saw the last use, if one did."""
    identity, asked_at = cluster.identity, facts.probed_at or facts.now
    record = state.records.get(identity)
    own = record.seen if record else may_have_seen(state, cluster)
    if not record and (forgotten := facts.peers.forgotten.get(identity)):
        own = merged(own, forgotten)
    theirs, origin = facts.peers.seen.get(identity, (None, None))
    last = merged(own, theirs) if theirs else own

    activity, signs = facts.activity.get(identity), list(runs.signs if runs else ())
    if last.activity == "busy" or (last.activity == "connected" and isinstance(activity, Idle)):
        # It may have gone on working through the sweeps that did not see it.
        signs += [state.last_sweep] if record and state.last_sweep else []
        # While a slow sweep waits for other dashboards, another look can hear from this one.
        if isinstance(activity, Idle) and last.answered_at and asked_at < last.answered_at <= facts.now:
            activity = Unclear("its answer that it is idle may be older than one that showed work")
    seen = observed(last, cluster, activity, signs, asked_at, facts.now)
    if isinstance(activity, Connected) and seen.activity == "busy":
        doubt = "and has run tasks at times that Ray does not give"
        activity = Busy((f"{activity.work[0]}, {doubt}", *activity.work[1:]), activity.omitted)
    unanswered = not isinstance(activity, Busy) and seen.in_use and not own.in_use
    is_theirs = seen.last_used == last.last_used != own.last_used or unanswered
    return activity, seen, origin if is_theirs else None


def _owner(cluster: RayCluster, spec: PolicySpec) -> str:
    return cluster.labels.get(spec.selection.owner_label, "")


def _successors(clusters: Sequence[RayCluster], spec: PolicySpec) -> dict[Identity, RayCluster]:
    """Map a cluster to a newer one of its name and owner that is RUNNING in another region."""
    uses, namesakes = Counter([cluster.name for cluster in clusters]), defaultdict(list)
    for cluster in (each for each in clusters if uses[each.name] > 1):
        namesakes[cluster.project, cluster.name, _owner(cluster, spec)].append(cluster)
    return {
        older.identity: newer
        for group in namesakes.values()
        for newer, older in permutations(group, 2)
        if newer.state == "RUNNING" and newer.region != older.region and newer.is_newer_than(older)
    }
