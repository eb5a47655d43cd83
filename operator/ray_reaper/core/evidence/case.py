"""All that is known of one selected cluster, gathered so that a rule needs nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import RayCluster, run_id_of, why_unselected
from ray_reaper.core.evidence.activity import Activity, Busy, Idle, Silent, Unclear
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.lease import LeaseReading, Standing, read_lease
from ray_reaper.core.evidence.runs import RegistryRows, Runs, runs_of
from ray_reaper.core.evidence.store import Keep, StoreEvidence
from ray_reaper.core.holds import (
    NO_HOLDS,
    Holds,
    own_holds,
    protection_of,
)
from ray_reaper.core.memory.state import BLANK, ClusterState, Memory
from ray_reaper.core.scope.reach import Places, Reach

# A launcher renews once a minute, so it can write a row that long after its last renewal, by another clock.
_ROW_AFTER_LAST_RENEWAL = timedelta(minutes=2)


@dataclass(slots=True)  # not frozen, which is slow to build, and there is one for every cluster
class Case:
    cluster: RayCluster
    spec: PolicySpec
    now: datetime
    protection: str | None
    run_id: str | None
    runs: Runs | None  # None unless the registry answered about this run id
    registry_failure: Failure | None
    activity: Activity | None  # None unless Ray was asked
    successor: RayCluster | None
    remembered: ClusterState
    overflowed_at: datetime | None  # a sign of life that the memory had no room for, which may be this one's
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
        return (age := self.age) is not None and self.spec.max_age is not None and age > self.spec.max_age

    @property
    def owner(self) -> str:
        return _owner(self.cluster, self.spec)

    @property
    def finished(self) -> bool:
        return self.runs is not None and self.runs.finished

    @property
    def finished_at(self) -> datetime | None:
        """When `maxTTL` starts to run, if that is known."""
        return (self.runs and self.runs.ended_at) or self.remembered.first_finished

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
        """Whether Ray had work when it last answered. Silence since then does not take that back."""
        unanswered = self.remembered.still_busy and not isinstance(self.activity, Idle)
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
    def last_sign_of_life(self) -> datetime | None:
        """The latest that this sweep or an earlier one saw, other than the cluster's own start."""
        job_end = self.activity.last_end if isinstance(self.activity, Idle) else None
        signs = job_end, self.runs.last_sign if self.runs else None, self.remembered.last_busy
        # A time in the future, from a wrong clock, must not be remembered until then.
        return max((min(sign, self.now) for sign in signs if sign), default=None)

    @property
    def idle_since(self) -> datetime | None:
        if not isinstance(self.activity, Idle):
            return None
        moments = (
            self.last_sign_of_life,
            self.overflowed_at,
            self.cluster.start_time,
            self.cluster.create_time,
        )
        return max(filter(None, moments), default=None)


def open_cases(
    spec: PolicySpec, facts: Facts, holds: Holds = NO_HOLDS, memory: Memory | None = None
) -> Iterator[Case]:
    """Yield a case for each cluster that the policy selects."""
    selected = [cluster for cluster in facts.resources if why_unselected(cluster, spec) is None]
    # Only a cluster in ERROR can be superseded.
    running: dict[tuple[str, str], list[RayCluster]] = {
        (c.project, c.name): [] for c in selected if c.state == "ERROR"
    }
    for cluster in selected if running else ():
        if cluster.state == "RUNNING" and (cluster.project, cluster.name) in running:
            running[cluster.project, cluster.name].append(cluster)

    own = own_holds(spec)
    store = facts.store if isinstance(facts.store, StoreEvidence) else None
    store_back_at = memory.store_back_at(store.now) if memory and store else None

    rows = facts.registry if isinstance(facts.registry, RegistryRows) else None
    registry_failure = facts.registry if isinstance(facts.registry, Failure) else None
    store_failure = facts.store if isinstance(facts.store, Failure) else None
    any_holds = bool(own or holds)

    def open_case(cluster: RayCluster) -> Case:
        run_id, runs, binding = run_id_of(cluster, spec), None, []
        reaches: Sequence[Reach] = ()
        # An answer to another question must not read as "no header".
        if run_id and rows and run_id in rows.asked:
            runs = runs_of(cluster, run_id, rows, spec, facts.now)
        if any_holds:
            naming = own.naming(cluster, facts.now) + holds.naming(cluster, facts.now)
            binding = [held for held in naming if held.may_bind(cluster, facts.places)]
            reaches = [*(reach for held in naming for reach in (held.reach, held.allowance)), *holds.unread]
        remembered = memory.state_of(cluster) if memory else BLANK
        keep = store.keeps.get(cluster.identity) if store else None
        in_force = keep if keep and store and store.now < keep.until else None
        namesakes = running.get((cluster.project, cluster.name)) if running else None
        # By position, since keywords here make the plan of a large fleet a tenth slower.
        return Case(
            cluster,
            spec,
            facts.now,
            protection_of(cluster, binding, in_force, facts.now),
            run_id,
            runs,
            registry_failure,
            _activity(cluster, facts, remembered) if facts.activity else None,
            _successor(cluster, namesakes, spec) if namesakes else None,
            remembered,
            memory.overflow_of(cluster) if memory else None,
            reaches,
            facts.places,
            read_lease(cluster, facts.store, store_back_at),
            keep,
            store_failure,
        )

    yield from map(open_case, selected)


def _activity(cluster: RayCluster, facts: Facts, state: ClusterState) -> Activity | None:
    activity = facts.activity.get(cluster.identity)
    # While a slow sweep waits for other dashboards, a second look can hear from this one.
    overtaken = state.still_busy and state.last_busy and facts.probed_at and state.last_busy > facts.probed_at
    if overtaken and isinstance(activity, Idle):
        return Unclear("its answer that it is idle may be older than one that showed work")
    return activity


def _owner(cluster: RayCluster, spec: PolicySpec) -> str:
    return cluster.labels.get(spec.selection.owner_label, "")


def _successor(cluster: RayCluster, namesakes: Sequence[RayCluster], spec: PolicySpec) -> RayCluster | None:
    for other in namesakes:
        elsewhere = other.region != cluster.region
        if elsewhere and other.is_newer_than(cluster) and _owner(other, spec) == _owner(cluster, spec):
            return other
    return None
