"""What `why` says of a cluster: its facts, the rules tried on them, and what would change the verdict."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from ray_reaper.api.status import Mode, Reason, Verdict
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.times import format_time
from ray_reaper.cli.named.departures import departure_entry, describe_delete
from ray_reaper.cli.named.lookup import decision_on
from ray_reaper.cli.output import describe, terminal
from ray_reaper.cli.target import STARTER_FLAG, Target
from ray_reaper.core import sentences
from ray_reaper.core.cluster import RayCluster, why_unselected
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.lease import LeaseReading, read_lease
from ray_reaper.core.evidence.store import LEASE_LABEL, Keep, StoreEvidence
from ray_reaper.core.explain import Scene, Way, ways_to_change
from ray_reaper.core.history.lines import HistoryLine
from ray_reaper.core.plan import Plan
from ray_reaper.core.rules import rules_tried
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Record
from ray_reaper.sweep.services import Cloud

_ONLY_IF: dict[str, str] = {
    Mode.DRY_RUN: ", if it were not a dry run",
    Mode.PAUSED: ", if the pause has ended",
}


class PolicyVerdict(NamedTuple):
    policy: str
    mode: str  # as a status has it, or Stalled
    message: str
    verdict: str | None = None  # None if it does not judge the cluster
    reason: str | None = None
    acts_at: str | None = None  # with confirmations and warnBefore, if only time need pass

    def to_json(self) -> dict[str, str]:
        return {to_camel(key): value for key, value in self._asdict().items() if value}


def _policy_lines(verdicts: Sequence[PolicyVerdict]) -> Iterator[str]:
    yield terminal.bold("policies:")
    rows = [(v.policy, v.mode, v.verdict or "-", v.reason or "-", v.message) for v in verdicts]
    yield from terminal.columns(rows, "  ")


@dataclass(frozen=True, slots=True)
class Comparison:
    """What each of several policies says of one cluster."""

    verdicts: Sequence[PolicyVerdict]  # in the order in which they would act
    first: PolicyVerdict | None
    outlook: Sequence[str]
    sooner: str | None  # when a policy other than the explained one acts, if it is the first

    def added_to(self, entry: dict[str, Any]) -> dict[str, Any]:
        policies = [each.to_json() for each in self.verdicts]
        when = {"reapAt": min(entry.get("reapAt", self.sooner), self.sooner)} if self.sooner else {}
        return entry | when | {"policies": policies, "firstToAct": self.first and self.first.policy}

    def lines(self) -> Iterator[str]:
        yield from _policy_lines(self.verdicts)
        answer = "none of them, as things stand"
        if first := self.first:
            when = f"at about {first.acts_at}" if first.acts_at else "after one of the changes below"
            answer = f"{first.policy}, {when}{_ONLY_IF.get(first.mode, '')}"
        yield f"{terminal.bold('first to act:')} {terminal.safe(answer)}"


@dataclass(frozen=True, slots=True)
class Explanation:
    cluster: RayCluster
    decision: Decision | None  # None: the policy does not select it
    target: Target
    facts: Facts  # of this cluster and its namesakes in the project
    recorded: Sequence[PolicyVerdict] = ()  # with no policy: what those that use the store last decided
    delete: HistoryLine | None = None  # the latest that was sent for it
    comparison: Comparison | None = None  # if there are several policies

    def entry(self) -> dict[str, Any]:
        if self.decision is None:
            message = f"not selected: {why_unselected(self.cluster, self.target.spec)}"
            entry = describe.plain_entry(self.cluster, self.target.spec) | {"message": message}
        else:
            rules = [{"reason": reason, "when": when, "fits": fits} for fits, reason, when in self._trace()]
            entry = self.decision.entry().to_json() | {"rules": rules}
        if lease := self._lease():
            state = lease.standing.name.lower()
            entry["lease"] = {
                "id": self.cluster.labels[LEASE_LABEL],
                "state": state,
                "message": lease.sentence,
            }
        if keep := self._keep():
            entry["keep"] = {"until": format_time(keep.until), "by": keep.by, "reason": keep.reason}
        if self.delete:
            shown = departure_entry(self.delete).items()
            own = {key: value for key, value in shown if key in ("policy", "reason", "message", "outcome")}
            entry["lastDelete"] = {"time": format_time(self.delete.time), **own}
        if seen := self._seen_elsewhere():
            entry["seen"] = seen
        if self.recorded:
            entry["policies"] = [each.to_json() for each in self.recorded]
        if self.comparison:
            entry = self.comparison.added_to(entry | {"policy": self.target.policy_name})
        return entry | {"outlook": list(self._what_would_change())}

    def lines(self) -> Iterator[str]:
        cluster, decision, spec, now = self.cluster, self.decision, self.target.spec, self.facts.now
        store = self.facts.store
        facts = [
            *describe.cluster_facts(cluster, spec, now),
            *(describe.policy_facts(self.target) if decision or not self.recorded else ()),
            *([("policy", str(self.target.policy_name))] if self.comparison else ()),
            *([("store", f"could not be read: {store}")] if isinstance(store, Failure) else ()),
            *describe.store_facts(self._lease(), self._keep(), now),
            *(describe.case_facts(self._scene().case()) if decision else ()),
            *([("seen", seen)] if (seen := self._seen_elsewhere()) else ()),
            *([("delete", describe_delete(self.delete))] if self.delete else ()),
        ]
        yield describe.title_of(cluster, spec)
        yield from terminal.columns(facts, "  ")
        if decision:
            yield terminal.bold("rules tried:")
            yield from terminal.columns(
                [("YES" if fits else "no", *rule) for fits, *rule in self._trace()], "  "
            )
            verdict = terminal.bold(
                f"{decision.verdict}, {decision.reason}:", "red" if decision.reap else "green"
            )
            yield f"{terminal.bold('verdict:')} {verdict} {terminal.safe(decision.message)}"
        elif not self.recorded:
            yield f"{terminal.bold('not selected:')} {why_unselected(cluster, spec)}"
        if self.recorded:
            yield from _policy_lines(self.recorded)
        if self.comparison:
            yield from self.comparison.lines()
        yield terminal.bold("what would change it:")
        yield from (f"  {terminal.safe(change)}" for change in self._what_would_change())

    def ways(self) -> list[Way]:
        return ways_to_change(self.decision, self._scene()) if self.decision else []

    def _scene(self) -> Scene:
        return Scene(self.cluster.identity, self.target.spec, self.facts, self.target.holds)

    def _seen_elsewhere(self) -> str | None:
        case = self.decision.ruling.case if self.decision else None
        if not (case and case.seen_by and (used := case.seen.last_used)):
            return None
        return f"in use at {format_time(used)}{sentences.seen_by(case)}"

    def _lease(self) -> LeaseReading | None:
        store = self.facts.store
        return None if isinstance(store, Failure) else read_lease(self.cluster, store, None)

    def _keep(self) -> Keep | None:
        store = self.facts.store
        return store.keeps.get(self.cluster.identity) if isinstance(store, StoreEvidence) else None

    def _trace(self) -> list[tuple[bool, str, str]]:
        assert self.decision is not None
        ruling = self.decision.ruling
        return [(rule is ruling.rule, rule.reason, rule.when) for rule in rules_tried(ruling, self.facts)]

    def _what_would_change(self) -> Iterator[str]:
        cluster, store = self.cluster, self.target.store
        if self.comparison and self.comparison.outlook:
            yield from self.comparison.outlook
        elif self.decision:
            yield from (way.sentence for way in self.ways())
        elif self.target.policy_name:
            yield "this policy never touches it; only one whose selector matches a Ray cluster can"
        else:
            if not store:
                yield "an operator may still reap it: to see which of its policies judge it, pass its --store"
            if not self.recorded:
                yield f"to judge it by idle time, add {STARTER_FLAG}"
            yield "to see when a policy would reap it, pass --policy FILE, or pipe in the operator's:"
            yield f"kubectl get rayreappolicy -A -o yaml | ray-reaper why {cluster.name} --policy -"
        if store and (self.recorded or (self.decision and self.decision.ruling.reap)):
            where = f"--project {cluster.project} --region {cluster.region} --store {shlex.quote(store)}"
            yield f"to keep it for a while: ray-reaper keep {cluster.name} --for 3d {where}"
        if pause := self.facts.store_pause:
            yield f"nothing is deleted for now, since {pause}"


async def explain(cloud: Cloud, cluster: RayCluster, plan: Plan, target: Target) -> Explanation:
    """Also read the evidence that the verdict did not need, since the explanation shows it."""
    namesakes = [c for c in plan.facts.resources if (c.project, c.name) == (cluster.project, cluster.name)]
    facts = replace(plan.facts, resources=namesakes)
    if (decision := decision_on(cluster, plan)) is None:
        if isinstance(facts.store, StoreEvidence):
            facts = replace(facts, store=await cloud.read_store([cluster]))
    else:
        # A protected cluster is judged without these, but they say what happens when the protection ends.
        case = decision.ruling.case
        if decision.reason is Reason.PROTECTED and case.run_id:
            facts = replace(facts, registry=await cloud.read_registry(plan.spec, {case.run_id}))
        if cluster.may_run_ray and case.activity is None and decision.reason is not Reason.OTHER_REGISTRY:
            facts = replace(facts, activity={cluster.identity: await cloud.ask_ray(cluster)})
    if target.policy:
        return Explanation(cluster, decision, target, facts)
    if failure := await cloud.documents.refresh():
        terminal.warn(f"which policies judge {cluster.name} is not known: {failure}")
    recorded = [
        _last_verdict(document.state, record, facts.now)
        for _, document in sorted(cloud.documents.stored.items())
        if (record := document.state.records.get(cluster.identity))
    ]
    return Explanation(cluster, decision, target, facts, recorded)


def _last_verdict(state: PolicyState, record: Record, now: datetime) -> PolicyVerdict:
    """A state has no spec, so this says what the policy decided, but not when it will act."""
    seen, planned = record.seen, record.planned
    mode = Mode.DRY_RUN if state.dry_run else Mode.PAUSED if state.paused or state.stop else Mode.ENFORCE
    parts = [f"last judged {format_duration(now - min(seen.listed_at or now, now))} ago"]
    if seen.activity:
        parts.append(f"Ray was {seen.activity}")
    if seen.last_used and seen.activity != "busy":
        parts.append(f"last used at {format_time(seen.last_used)}")
    if planned is None:
        return PolicyVerdict(state.policy, mode, "; ".join(parts), Verdict.KEEP)
    message = "; ".join([f"its delete has been planned since {format_time(planned.since)}", *parts])
    return PolicyVerdict(state.policy, mode, message, Verdict.REAP, planned.reason)
