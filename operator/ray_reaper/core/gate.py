"""The gate: whether this delete may be sent now. Everything that can forbid one is in this file."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from ray_reaper.api.status import Reason
from ray_reaper.api.values.text import one_line
from ray_reaper.core import windows
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.activity import Activity, Busy, Idle, Unclear
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.holds import Holds
from ray_reaper.core.rules import LiftedBy, Ruling, unread_source
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import is_named, why_outside

# How old, in seconds, the answers of a second look may be when its delete leaves.
ANY_ANSWER_FRESH_FOR = 45.0
CLUSTER_FRESH_FOR = 10.0


class Intent(StrEnum):
    """Whether the rules ask for the delete, or a person does with `remove` and its flags."""

    SWEEP = "sweep"
    REMOVE = "remove"
    DRAIN = "remove --drain"
    FORCE = "remove --force"
    FORCED_DRAIN = "remove --drain --force"

    @property
    def drains(self) -> bool:
        return self in (Intent.DRAIN, Intent.FORCED_DRAIN)

    @property
    def forces(self) -> bool:
        return self in (Intent.FORCE, Intent.FORCED_DRAIN)

    @property
    def asks_ray(self) -> bool:
        """Whether Ray's answer can stop the delete, whatever the rules say."""
        return self not in (Intent.SWEEP, Intent.FORCE)


@dataclass(frozen=True, slots=True)
class Authority:
    """Whether whoever made the plan may still delete, as read just now."""

    forbidden: str | None  # why not: a pause, an edit of the policy, or another process that has taken over
    still_planned: Collection[Identity]  # what the latest sweep reaps
    holds: Holds


@dataclass(frozen=True, slots=True)
class Snapshot:
    intent: Intent
    authority: Authority
    planned: Ruling
    fresh: Ruling  # judged just now, with the authority's holds
    store_pause: str | None
    oldest_answer_age: float
    cluster_age: float


@dataclass(frozen=True, slots=True)
class Refusal:
    why: str
    unread: str  # the source that could not be read, if that is the only cause


def why_not_delete(snapshot: Snapshot) -> Refusal | None:
    """Return why the cluster must stay, or None if its delete may be sent at once."""
    intent, planned, fresh = snapshot.intent, snapshot.planned, snapshot.fresh
    if refusal := _whatever_the_verdict(snapshot):
        return Refusal(with_finding(refusal.why, planned, fresh), refusal.unread)
    if why := _untouchable(intent, fresh):
        return Refusal(why, fresh.rule.unread)
    if why := ray_objection(intent, fresh.case.activity):
        return Refusal(why, "" if isinstance(fresh.case.activity, Busy) else "ray")
    if intent.forces:
        return None
    if intent.drains:
        if why := _not_lifted(intent, fresh):
            return Refusal(why, unread_source(fresh))
    elif refusal := _disagreement(planned, fresh):
        return refusal
    if not windows.is_open(fresh.case.spec.windows, fresh.case.now):
        return Refusal("the window closed", "")
    return None


def _whatever_the_verdict(snapshot: Snapshot) -> Refusal | None:
    if why := snapshot.store_pause or _no_authority(snapshot.authority, snapshot.fresh):
        return Refusal(why, "")
    if snapshot.oldest_answer_age > ANY_ANSWER_FRESH_FOR or snapshot.cluster_age > CLUSTER_FRESH_FOR:
        return Refusal("the answers of its second look were too old by the time that all had come", "vertex")
    return _out_of_scope(snapshot.fresh.case)


def with_finding(why: str, planned: Ruling, fresh: Ruling) -> str:
    """A changed verdict ends the cluster's wait for its delete, so no other obstacle may hide it."""
    return why if fresh.reason is planned.reason else f"{why}; {_found(fresh)}"


def _found(fresh: Ruling) -> str:
    return f"a second look found {fresh.reason}: {fresh.message}"


def _no_authority(authority: Authority, fresh: Ruling) -> str | None:
    cluster = fresh.case.cluster
    if authority.forbidden:
        return authority.forbidden
    # A delete can queue for minutes, while later sweeps trip the breaker or begin its count again.
    if cluster.identity not in authority.still_planned:
        return "a later sweep no longer reaps it"
    for reach, cause in authority.holds.unread.items():
        if reach.may_contain(cluster, fresh.case.places):
            return f"the policies and their holds could not be read: {cause}"
    return None


def _out_of_scope(case: Case) -> Refusal | None:
    scope, name = case.spec.scope, case.cluster.project
    if scope is None or is_named(scope, case.cluster):
        return None
    if not isinstance(project := case.places.projects.get(name), Project):
        return Refusal(f"where the project {name} stands now could not be read: {project}", "projects")
    return Refusal(f"the project {name} now {why}", "") if (why := why_outside(scope, project)) else None


def _untouchable(intent: Intent, ruling: Ruling) -> str | None:
    if ruling.rule.lifted_by is LiftedBy.NOTHING:
        how = "a second look found" if intent is Intent.SWEEP else "no flag overrides"
        return f"{how} {ruling.reason}: {ruling.message}"
    # By state and not by reason, because an earlier rule can hide Stopping.
    if ruling.case.cluster.state == "STOPPING":
        return "it is already STOPPING, so no second delete is sent"
    return None


def ray_objection(intent: Intent, activity: Activity | None) -> str | None:
    """Return why Ray's answer stops `remove`. Silence stops only --drain, which needs an idle Ray."""
    if intent.asks_ray and isinstance(activity, Busy):
        ways = "" if intent.drains else "; --drain waits for it, --force ends it"
        return f"Ray is busy: {activity.summary(2)}{ways}"
    if intent.drains and not isinstance(activity, Idle):
        return f"Ray gave no usable answer, so it is not known to be idle: {activity}"
    if intent.asks_ray and isinstance(activity, Unclear):
        return f"Ray's answer is unclear, so it may have work: {activity}; --force overrides that"
    return None


def _disagreement(planned: Ruling, fresh: Ruling) -> Refusal | None:
    if not fresh.reap or fresh.reason is not planned.reason:
        return Refusal(_found(fresh), unread_source(fresh))
    # One missed answer is not enough. A command needs two, and the operator its confirmations.
    was_idle, unproven = isinstance(planned.case.activity, Idle), fresh.inferred and not planned.inferred
    fell_silent = isinstance(fresh.case.activity, Failure) and (
        was_idle or (fresh.case.ray_may_yet_answer and unproven)
    )
    if fell_silent and fresh.reason is not Reason.MAX_AGE_EXCEEDED:
        return Refusal(f"Ray gave no usable answer to the second look: {fresh.case.activity}", "ray")
    if unproven:
        # The plan skipped the confirmations because it had proof, and that proof is now gone.
        return Refusal("a second look no longer found proof that its run has ended", "")
    if fresh.case.cluster.may_run_ray and fresh.case.activity is None:
        state = one_line(fresh.case.cluster.state, 32)
        return Refusal(f"it has become {state} since the plan, and Ray was not asked", "")
    return None


def _not_lifted(intent: Intent, ruling: Ruling) -> str | None:
    if ruling.rule.lifted_by is LiftedBy.FORCE:
        return f"the rules keep it ({ruling.reason}); if you know that it is yours to delete, add --force"
    if ruling.reap or intent.drains:
        return None
    return f"the rules keep it ({ruling.reason}); --drain deletes it once Ray is idle, --force at once"


def why_not_remove(intent: Intent, decision: Decision, activity: Activity | None) -> str | None:
    """Return why `remove` refuses at once. What it lets through must still pass the gate."""
    case, ruling = decision.ruling.case, decision.ruling
    if why := _untouchable(intent, ruling):
        return why
    if intent.drains and not case.cluster.may_run_ray:
        return (
            f"it is {one_line(case.cluster.state, 32)}, so Ray cannot say that it is idle: leave out --drain"
        )
    if not intent.forces:
        if why := _not_lifted(intent, ruling):
            return why
        if decision.reason is Reason.TOO_MANY_UNKNOWN and not intent.drains:
            return "the evidence may be wrong (TooManyUnknown); --drain heeds Ray instead, --force nothing"
        if case.spec.limits.max_deletes == 0:  # one delete fits any other budget
            return "limits.maxDeletes is 0; --force overrides that"
        if not windows.is_open(case.spec.windows, case.now):
            return "no window is open; --force overrides that"
    return None if intent.drains else ray_objection(intent, activity)
