"""What would change a verdict, and when.

No rule is restated here. The same facts are judged again at later moments, or with one of them changed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import combinations
from typing import NamedTuple

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.api.values.times import format_time
from ray_reaper.core import limits, windows
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.activity import Busy, Connected, Idle
from ray_reaper.core.evidence.case import Case, open_cases
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.runs import RegistryRows
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.core.forecast import time_to_confirm
from ray_reaper.core.holds import KEEP_LABEL, NO_HOLDS, Holds
from ray_reaper.core.rules import Ruling, judge
from ray_reaper.core.state.document import PolicyState

# Seconds from now, to beyond the longest duration that a policy can hold.
_LOOKS_AHEAD = (0, *(2**power for power in range(33)))
_PROVISO = {
    Reason.NO_HEADER: " if no header appears",
    Reason.IDLE: " if Ray stays idle",
    Reason.CONNECTED_IDLE: " if no notebook runs anything on Ray",
    Reason.LEASE_LAPSED: " if its lease is not renewed",
    Reason.RUN_FINISHED: " if its run does not start again",
    Reason.MAX_AGE_EXCEEDED: ", even if it is busy",
}
_WHAT_LIFTS = {
    Reason.OTHER_REGISTRY: "only a policy for the registry that its label names can reap it",
    Reason.NOT_RUN_DERIVED: "only a policy that reads its run id, or has no registry, can reap it",
    Reason.STORE_UNAVAILABLE: "it is judged again once the store can be read",
    Reason.STOPPING: "a delete is already under way, and takes a minute or two",
    Reason.REGISTRY_UNAVAILABLE: "it is judged again once the registry can be read",
    Reason.OWNER_UNKNOWN: "it is judged like any other once a header has exactly its run id",
    Reason.LABEL_INVALID: "a label cannot be changed: once Ray is idle, `remove --drain` deletes it",
    Reason.TOO_MANY_UNKNOWN: "reapable if its limit is raised; check the registry or the store first",
    Reason.OVER_BUDGET: "reapable once its turn comes within limits.maxDeletes",
}


@dataclass(frozen=True, slots=True)
class Scene:
    """All that the rules see of one cluster."""

    identity: Identity
    spec: PolicySpec
    facts: Facts
    holds: Holds = NO_HOLDS
    state: PolicyState | None = None  # with what the sweep saw, so that time moves on from there

    def case(self, seconds_later: int = 0) -> Case:
        later, store = timedelta(seconds=seconds_later), self.facts.store
        if isinstance(store, StoreEvidence):
            store = replace(store, now=store.now + later)
        facts = replace(self.facts, now=self.facts.now + later, store=store)
        cases = open_cases(self.spec, facts, self.holds, self.state)
        return next(case for case in cases if case.cluster.identity == self.identity)


_Change = tuple[str, Callable[[Scene], Scene]]


class Way(NamedTuple):
    """A sentence on what would change the verdict."""

    sentence: str
    acts_at: datetime | None = None  # when an enforcing operator would then delete, if it would
    needs: frozenset[str] = frozenset()  # what must happen first, besides that time passes

    def is_before(self, other: "Way") -> bool:
        both = self.acts_at and other.acts_at and self.acts_at < other.acts_at
        return bool(both) and self.needs <= other.needs


def ways_to_change(decision: Decision, scene: Scene) -> list[Way]:
    now, case = scene.facts.now, decision.ruling.case
    scene = replace(scene, state=PolicyState(records={scene.identity: case.record._replace(seen=case.seen)}))
    if decision.reap:
        reapable, hold = _once_reapable(decision)
        return [Way(reapable, _acts_at(decision.ruling)), Way(hold)]
    if decision.reason is Reason.OUTSIDE_WINDOW and decision.reap_at:
        return [
            Way(f"reapable {_when(decision.reap_at, now)}, when a window opens", _acts_at(decision.ruling))
        ]
    if lifts := _WHAT_LIFTS.get(decision.reason):
        return [Way(lifts, _acts_at(decision.ruling) if decision.reason is Reason.OVER_BUDGET else None)]
    ways = list(_ways_to_reapable(scene)) or [Way(_why_never(scene))]
    if decision.reason is Reason.RUN_LIVE and not case.lifetime.idle:
        ways.append(
            Way("if its launcher was killed, its row stays live: set idleTTL, or use `remove --drain`")
        )
    return ways


def soonest(own: Sequence[Way], others: Mapping[str, Sequence[Way]]) -> list[str]:
    """Return this policy's sentences. Where another policy would delete sooner, use its sentence."""
    rivals = [(name, way) for name, ways in others.items() for way in ways if way.acts_at]
    every = [*own, *(way for _, way in rivals)]
    named = [way._replace(sentence=f"under the policy {name}, {way.sentence}") for name, way in rivals]
    return [way.sentence for way in (*named, *own) if not any(other.is_before(way) for other in every)]


def _acts_at(ruling: Ruling) -> datetime | None:
    return windows.first_open(ruling.case.spec.windows, ruling.case.now + time_to_confirm(ruling))


def _once_reapable(decision: Decision) -> Iterator[str]:
    spec, warn_before = decision.ruling.case.spec, decision.ruling.case.lifetime.warn_before
    wait = "at its next sweep"
    if decision.ruling.inferred:
        warning = f" and {warn_before}" if warn_before.length else ""
        wait = f"after {counted(spec.confirmations, 'confirming sweep')}{warning}"
    yield f"reapable now: `reap-clusters --yes` deletes it at once, and an enforcing operator {wait}"
    yield f"to keep it, add to the policy: holds: [{{name: {decision.cluster.name}}}]"


def _ways_to_reapable(scene: Scene) -> Iterator[Way]:
    """Try time alone, then each change, then several; say only what is sooner than with fewer changes."""
    changes, now = list(_changes(scene.case())), scene.facts.now
    renewed = (lease := scene.case().lease) is not None and lease.renewed
    told: list[tuple[set[_Change], datetime]] = []
    for chosen in (some for count in range(len(changes) + 1) for some in combinations(changes, count)):
        changed = scene
        for _, change in chosen:
            changed = change(changed)
        if (ruling := _first_reap(changed)) is None:
            continue
        due = limits.await_window([Decision.of(ruling, None)], scene.spec, ruling.case.now)[0]
        moment = due.reap_at or ruling.case.now
        if any(fewer <= set(chosen) and earlier <= moment for fewer, earlier in told):
            continue
        told.append((set(chosen), moment))
        window = ", when a window opens" if due.reap_at else ""
        if chosen:
            condition = " and ".join(phrase for phrase, _ in chosen)
            sentence = f"if {condition} now: reapable {_when(moment, now)}{window} ({ruling.reason})"
        else:
            proviso = _PROVISO.get(ruling.reason, "")
            lease_ends = renewed and ruling.case.lease and ruling.case.lease.ended_for is not None
            if lease_ends and not scene.spec.leases:
                proviso += " and its lease is not renewed"
            grounds = f"{ruling.reason}, {format_time(moment)}"
            sentence = f"reapable {_when(moment, now)}{proviso}{window} ({grounds})"
        yield Way(sentence, _acts_at(ruling), frozenset(phrase for phrase, _ in chosen))


def _first_reap(scene: Scene) -> Ruling | None:
    """Return the first Reap that time alone brings, to the second."""
    kept = 0
    for reaped in _LOOKS_AHEAD:
        if judge(scene.case(reaped)).reap:
            while reaped - kept > 1:
                middle = (kept + reaped) // 2
                kept, reaped = (kept, middle) if judge(scene.case(middle)).reap else (middle, reaped)
            return judge(scene.case(reaped))
        kept = reaped
    return None


def _changes(case: Case) -> Iterator[_Change]:
    if case.protection:
        yield "its protection is lifted", _unprotected
    if case.runs and case.runs.unended:
        yield "its run ends", _run_ended
    if case.runs and case.runs.table_is_empty:
        yield "the registry gets its first row", _registry_in_use
    if isinstance(case.activity, Connected):
        yield "its notebooks disconnect", _ray_idle
    elif case.cluster.may_run_ray and case.activity and not isinstance(case.activity, Idle):
        yield "Ray's work ends" if isinstance(case.activity, Busy) else "Ray reports idle", _ray_idle


def _unprotected(scene: Scene) -> Scene:
    clusters = [replace(c, labels={**c.labels, KEEP_LABEL: "false"}) for c in scene.facts.resources]
    spec = scene.spec.model_copy(update={"holds": ()})
    store = scene.facts.store
    store = replace(store, keeps={}) if isinstance(store, StoreEvidence) else store
    facts = replace(
        scene.facts, resources=clusters, store=store, peers=replace(scene.facts.peers, holds=NO_HOLDS)
    )
    return replace(scene, spec=spec, facts=facts, holds=NO_HOLDS)


def _run_ended(scene: Scene) -> Scene:
    rows, runs, registry = scene.facts.registry, scene.case().runs, scene.spec.registry
    assert isinstance(rows, RegistryRows) and runs and registry
    status, now = next(iter(registry.terminal_statuses), None), scene.facts.now
    headers, jobs = (
        [replace(row, status=status, ended_at=now) if row in runs.unended else row for row in table]
        for table in (runs.headers, runs.jobs)
    )
    return replace(scene, facts=replace(scene.facts, registry=replace(rows, headers=headers, jobs=jobs)))


def _registry_in_use(scene: Scene) -> Scene:
    rows = scene.facts.registry
    assert isinstance(rows, RegistryRows)
    return replace(scene, facts=replace(scene.facts, registry=replace(rows, table_is_empty=False)))


def _ray_idle(scene: Scene) -> Scene:
    now = scene.facts.now
    return replace(scene, facts=replace(scene.facts, activity={scene.identity: Idle(now)}, probed_at=now))


def _why_never(scene: Scene) -> str:
    case = scene.case()
    if case.protection:
        ruling = judge(_unprotected(scene).case())
        return f"without its protection it would still be kept ({ruling.reason}): {ruling.message}"
    if case.lease and case.lease.ended_for is None and not case.lease.renewed:
        return "it is judged once its lease can be read; until then only maxAge or --force ends it"
    if case.lease and not case.spec.leases:
        return "the end of its lease would make it reapable only under a policy with leases: true"
    if case.finished and case.spec.max_ttl and case.finished_at is None:
        return "the operator starts maxTTL when it first sees the run finished; a command has no such memory"
    return "neither time nor the end of its work makes it reapable under this policy"


def _when(moment: datetime, now: datetime) -> str:
    return f"in {format_duration(moment - now)}" if moment > now else "at once"
