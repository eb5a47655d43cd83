"""A policy's conditions, each a function of the result."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from ray_reaper.api.status import Condition, Outcome, Reason
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted, one_line, some_of
from ray_reaper.api.values.times import format_time
from ray_reaper.core import windows
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import Plan
from ray_reaper.core.state.document import MOST_RECORDS
from ray_reaper.core.state.record import Record, cluster_of
from ray_reaper.sweep.result import SUSPENDED, Halt, SweepResult
from ray_reaper.views import causes
from ray_reaper.views.causes import clusters_by_cause, locations_by_cause, locations_read, name_of

READY = "Ready"
RECONCILING = "Reconciling"
STALLED = "Stalled"
PAUSED = "Paused"
REGIONS = "RegionsReadable"
REGISTRY = "RegistryReadable"
STORE = "StoreReadable"
IDLE_PROBE = "IdleProbe"
DELETES = "DeletesVerified"
NOTIFIED = "Notified"
REMEMBERED = "Remembered"
TYPES = (
    READY,
    RECONCILING,
    STALLED,
    PAUSED,
    REGIONS,
    REGISTRY,
    STORE,
    IDLE_PROBE,
    DELETES,
    NOTIFIED,
    REMEMBERED,
)

_QUEUED = "it is waiting for Vertex AI's rate limit, a delete slot or its second look"
_LONGEST_MESSAGE = 8000


class Observation(NamedTuple):
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str


# By condition type. None removes the condition, and a type that is left out stays as it is.
Observations = dict[str, Observation | None]


def conditions_of(result: SweepResult, last: Sequence[Condition], now: datetime) -> list[Condition]:
    observed: Observations = {}
    if result.plan:
        observed = _of_plan(result, result.plan, now)
    elif halt := result.halt:
        observed = _of_halt(result, halt)
    conditions = merge(last, observed, result.generation, now) if result.starting is None else list(last)
    if result.starting is not None:
        message = "the first sweep under this spec is under way"
        starting = Observation("Unknown", "Progressing", message)
        observed = {READY: starting, RECONCILING: starting._replace(status="True"), STALLED: None}
        conditions = merge(conditions, observed, result.starting, now)
    return conditions


def merge(
    last: Sequence[Condition], observed: Observations, generation: int, now: datetime
) -> list[Condition]:
    before = {condition.type: condition for condition in last}

    def merged(kind: str) -> Condition | None:
        old = before.get(kind)
        if (observation := observed.get(kind)) is None:
            return None if kind in observed else old
        unchanged = old is not None and old.status == observation.status
        return Condition(
            type=kind,
            status=observation.status,
            reason=observation.reason,
            message=one_line(observation.message, _LONGEST_MESSAGE),
            observed_generation=generation,
            last_transition_time=old.last_transition_time if old and unchanged else format_time(now),
        )

    return [condition for kind in TYPES if (condition := merged(kind))]


def faults_of(result: SweepResult, plan: Plan) -> list[Observation]:
    """Return what keeps the policy from doing its job, the gravest first."""
    # A large folder nearly always has a project that denies us, and Ready must not stay False for that.
    only_denied = len(plan.facts.unread) == len(plan.facts.coverage.denied) and locations_read(plan.facts) > 0
    regions = None if only_denied else _regions(plan)
    found = _store(result, plan), _projects(plan), regions, _registry(plan), _breaker(plan), _memory(result)
    return [each for each in found if each and each.status == "False"]


def still_billing(result: SweepResult) -> list[tuple[Identity, Record]]:
    """Return the clusters whose delete failed, unless the policy no longer looks where they are."""
    failed = [(identity, record) for identity, record in result.state.records.items() if record.billing]
    if not (failed and (plan := result.plan)):
        return failed
    selected, facts = {decision.cluster.identity for decision in plan.decisions}, plan.facts
    return [
        (identity, record)
        for identity, record in failed
        if identity in selected
        or facts.coverage.unfound
        or cluster_of(identity, record).location in facts.unread
    ]


def unsent_deletes(result: SweepResult) -> Iterator[tuple[datetime, RayCluster, str]]:
    """For each delete that is due, yield when it becomes overdue, its cluster, and why it is not sent."""
    for decision in result.plan.condemned if result.plan else ():
        if (record := result.state.records.get(decision.cluster.identity)) and (due := record.due):
            yield (
                due.since + decision.ruling.case.spec.delete_timeout,
                decision.cluster,
                due.obstacle or _QUEUED,
            )


def not_started(result: SweepResult, now: datetime) -> list[tuple[RayCluster, str]]:
    if result.plan is None or not windows.is_open(result.plan.spec.windows, now):
        return []
    return [(cluster, cause) for overdue, cluster, cause in unsent_deletes(result) if overdue <= now]


def _of_plan(result: SweepResult, plan: Plan, now: datetime) -> Observations:
    ready = Observation("True", "Swept", f"planned from {_extent(plan)}")
    if faults := faults_of(result, plan):
        ready = Observation("False", faults[0].reason, ". ".join(fault.message for fault in faults))
    observed: Observations = {
        READY: ready,
        RECONCILING: Observation("True", "WaitingForSlots", result.waiting) if result.waiting else None,
        STALLED: None,
        PAUSED: Observation("True", result.pause.reason, result.pause.why) if result.pause else None,
        REGIONS: _regions(plan),
        REGISTRY: _registry(plan),
        STORE: _store(result, plan),
        IDLE_PROBE: _probes(plan),
        DELETES: _deletes(result, now),
        REMEMBERED: _memory(result),
    }
    if plan.spec.notify is None:
        observed[NOTIFIED] = None
    elif result.notice:
        observed[NOTIFIED] = _notice(result)
    return observed


def _of_halt(result: SweepResult, halt: Halt) -> Observations:
    ready = Observation("False", halt.reason, halt.message)
    stalled = ready._replace(status="True") if halt.stalled else None
    store, memory = None, _memory(result)
    if result.unwritable:
        message = f"the store refuses writes, so its readers may not know of the holds: {result.unwritable}"
        store = Observation("False", Reason.STORE_UNAVAILABLE, message)
    if halt.reason == SUSPENDED:
        # A suspended policy's holds still apply, so it is Ready only if they can be saved and shared.
        ready = store or memory or ready._replace(status="True")
    return dict.fromkeys(TYPES) | {READY: ready, STALLED: stalled, STORE: store, REMEMBERED: memory}


def _extent(plan: Plan) -> str:
    read, projects = locations_read(plan.facts), counted(plan.facts.coverage.projects, "project")
    return f"{counted(read, 'location')} in {projects}" if plan.spec.scope else counted(read, "region")


def _projects(plan: Plan) -> Observation | None:
    if failure := plan.facts.coverage.unfound:
        message = f"could not find all of the scope's projects, so only those known are planned: {failure}"
        return Observation("False", "ProjectsUnreadable", message)
    return (
        Observation("False", "NoProjects", str(causes.NO_PROJECTS))
        if plan.facts.coverage.no_projects
        else None
    )


def _regions(plan: Plan) -> Observation:
    unread, coverage = plan.facts.unread, plan.facts.coverage
    if 0 < coverage.locations == len(coverage.skipped):
        return Observation("False", "RegionUnreadable", str(causes.ALL_SKIPPED))
    if unread:
        denied_last = sorted(unread.items(), key=lambda item: item[0] in coverage.denied)
        reason = "ProjectDenied" if len(unread) == len(coverage.denied) else "RegionUnreadable"
        return Observation("False", reason, f"could not list {locations_by_cause(denied_last)}")
    message = "every region was listed"
    if coverage.unlisted:
        message = (
            f"{counted(len(coverage.unlisted), 'location')} with no Ray cluster lately went unlisted, "
            f"for up to {format_duration(coverage.unlisted_for)}; the others were listed"
        )
    skipped = f", except {counted(len(coverage.skipped), 'skipped location')}" if coverage.skipped else ""
    return Observation("True", "Listed", message + skipped)


def _registry(plan: Plan) -> Observation | None:
    answer = plan.facts.registry
    if plan.spec.registry is None:
        return None
    if isinstance(answer, Failure):
        return Observation("False", Reason.REGISTRY_UNAVAILABLE, f"could not read the registry: {answer}")
    if answer is None:
        return Observation("True", "NotNeeded", "no cluster needed the registry, so it was not asked")
    return Observation("True", "Read", f"the registry was read{', and is empty' * answer.table_is_empty}")


def _store(result: SweepResult, plan: Plan) -> Observation | None:
    if isinstance(answer := plan.facts.store, Failure):
        message = f"could not read the store, so every cluster is kept: {answer}"
    elif result.unwritable:
        message = f"the store refuses writes, so no lease counts as lapsed: {result.unwritable}"
    else:
        return Observation("True", "Read", "the store was read") if answer else None
    return Observation("False", Reason.STORE_UNAVAILABLE, message)


def _breaker(plan: Plan) -> Observation | None:
    def held(reason: Reason) -> str:
        decisions = (each for each in plan.condemned if each.reason is Reason.TOO_MANY_UNKNOWN)
        names = [name_of(each.cluster) for each in decisions if each.ruling.reason is reason]
        return f", such as {names[0]}" if names else ""

    limits, parts = plan.spec.limits, []
    if plan.breaker_tripped:
        parts.append(
            f"more than limits.maxNoHeader {limits.max_no_header} clusters had no header"
            f"{held(Reason.NO_HEADER)}, so none of those is reaped; check spec.registry, or raise the limit"
        )
    if plan.too_many_lapsed:
        parts.append(
            f"more than limits.maxLapsed {limits.max_lapsed} clusters have a lapsed lease and are not "
            f"known to be idle{held(Reason.LEASE_LAPSED)}, so none of those is reaped; "
            "check that launchers can write to the store, or raise the limit"
        )
    return Observation("False", Reason.TOO_MANY_UNKNOWN, ". ".join(parts)) if parts else None


def _memory(result: SweepResult) -> Observation | None:
    if result.unsaved:
        message = f"the policy's state could not be written, so no delete starts: {result.unsaved}"
        return Observation("False", "StateUnwritable", message)
    if not (result.plan and result.state.left_out):
        return None
    message = (
        f"the memory is full: {result.state.left_out:,} clusters do not fit beside its {MOST_RECORDS:,}, "
        "so every inferred verdict waits; split the policy by project, region or selector"
    )
    return Observation("False", "MemoryFull", message)


def _probes(plan: Plan) -> Observation:
    answers = ((decision.cluster, decision.ruling.case.activity) for decision in plan.decisions)
    if silent := [(cluster, answer) for cluster, answer in answers if isinstance(answer, Failure)]:
        return Observation(
            "False", Reason.RAY_UNREACHABLE, f"no usable answer from {clusters_by_cause(silent, 3)}"
        )
    return Observation("True", "Answered", "every dashboard that was asked answered")


def _deletes(result: SweepResult, now: datetime) -> Observation:
    billing = [(cluster_of(key, r), r.billing.cause) for key, r in still_billing(result) if r.billing]
    parts = [f"still billing: {clusters_by_cause(billing, 10)}"] if billing else []
    if overdue := not_started(result, now):
        parts.append(f"due for over deleteTimeout with no delete sent: {clusters_by_cause(overdue, 3)}")
    if not parts:
        return Observation("True", "Verified", "no delete has failed or is overdue")
    return Observation("False", Outcome.STILL_BILLING if billing else "NotStarted", ". ".join(parts))


def _notice(result: SweepResult) -> Observation:
    if not isinstance(result.notice, Failure):
        return Observation("True", "Delivered", "the last notice was delivered")
    message = f"{result.notice}. It is sent again at each sweep"
    if unwarned := [d for d in result.unannounced if d.ruling.inferred and d.ruling.case.notice_required]:
        names = some_of([name_of(decision.cluster) for decision in unwarned])
        message += f", and until then warnBefore does not start for {names}"
    return Observation("False", "NotifyFailed", message)
