"""A plan as the library's callers see it, and as text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ray_reaper.api.values.text import counted, one_line
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.cost.estimate import describe_cost
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.plan import Plan
from ray_reaper.library.settings import DEFAULT_MIN_AGE_SECONDS

DELETE_HEADING = "will DELETE"
KEEP_HEADING = "leaving alone"
_LONGEST_SENTENCE = 4000
_MOST_REGIONS = 20  # more than this are counted, not named
_Prices = Mapping[str, float] | None  # a policy's


@dataclass(frozen=True)
class ReapCandidate:
    """A cluster and its verdict. `reap` is what was planned; only `outcome` says what became of it."""

    cluster: RayCluster
    run_id_prefix: str | None
    matched_runs: tuple[str, ...]  # every run id that starts with the prefix, sorted
    reap: bool
    reason: str  # a sentence for a person
    reason_code: str = ""  # such as RunFinished
    hourly_cost: float | None = None  # US dollars, estimated
    outcome: str | None = None  # Reaped, AlreadyGone, Replaced, Spared or StillBilling
    outcome_detail: str = ""
    cost_basis: str | None = None  # why the cost is no list price: estimated, otherRegion or minimum


@dataclass(frozen=True)
class ReapPlan:
    """The verdict on every selected cluster. `registry` is PROJECT.DATASET."""

    registry: str
    regions: tuple[str, ...] = ()
    candidates: tuple[ReapCandidate, ...] = ()
    min_age_seconds: float = DEFAULT_MIN_AGE_SECONDS
    unmanaged: int = 0  # Ray clusters that were found, but are not selected

    @property
    def reapable(self) -> tuple[ReapCandidate, ...]:
        return tuple(candidate for candidate in self.candidates if candidate.reap)

    @property
    def kept(self) -> tuple[ReapCandidate, ...]:
        return tuple(candidate for candidate in self.candidates if not candidate.reap)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to reap."""
        return not self.reapable


def candidate_of(decision: Decision, result: Result | None = None) -> ReapCandidate:
    case = decision.ruling.case
    rows = case.runs.headers + case.runs.set_aside if case.runs else ()
    return ReapCandidate(
        cluster=decision.cluster,
        run_id_prefix=case.run_id,
        matched_runs=tuple(sorted(row.run_id for row in rows if row.run_id.startswith(case.run_id or ""))),
        reap=decision.reap,
        reason=decision.message,
        reason_code=decision.reason.value,
        hourly_cost=decision.hourly_cost,
        outcome=result.outcome.value if result else None,
        outcome_detail=result.detail if result else "",
        cost_basis=decision.cost.basis,
    )


def reap_plan_of(plan: Plan, results: Mapping[Identity, Result]) -> ReapPlan:
    spec = plan.spec
    return ReapPlan(
        registry=f"{spec.registry_project}.{spec.registry.dataset}" if spec.registry else "",
        # Only the regions that were read, so that an unread one does not seem to have no clusters.
        regions=tuple(plan.regions_read),
        candidates=tuple(candidate_of(d, results.get(d.cluster.identity)) for d in plan.decisions),
        min_age_seconds=spec.min_age.total_seconds(),
        unmanaged=len(plan.unmanaged),
    )


def format_reap_plan(plan: ReapPlan) -> str:
    """Return the plan as text: what goes, what stays, and why."""
    lines = [*header_lines(plan), *verdict_lines(plan, lambda cluster: cluster.region)]
    if plan.unmanaged:
        count = counted(plan.unmanaged, "Ray cluster")
        fix = "to judge other launchers' clusters, use `ray-reaper reap-clusters --idle-ttl 4h`"
        lines += ["", f"not selected: {count} without the label app=scale-forecasting; {fix}"]
    return "\n".join(lines)


def header_lines(plan: ReapPlan) -> Iterator[str]:
    yield f"registry: {one_line(plan.registry, _LONGEST_SENTENCE) or 'none'}"
    count = len(plan.regions)
    regions = count if count > _MOST_REGIONS else ", ".join(map(one_line, plan.regions))
    yield f"regions read: {regions or 'none'}"
    yield f"age floor: {plan.min_age_seconds:.10g}s"


def verdict_lines(
    plan: ReapPlan, place: Callable[[RayCluster], str], prices: _Prices = None
) -> Iterator[str]:
    if plan.candidates:
        yield from _section(DELETE_HEADING, plan.reapable, place, prices)
        yield from _section(KEEP_HEADING, plan.kept, place, prices)
    elif not plan.unmanaged:
        yield from ("", "no Ray clusters found to judge")


def _section(
    heading: str, candidates: Sequence[ReapCandidate], place: Callable[[RayCluster], str], prices: _Prices
) -> Iterator[str]:
    yield ""
    yield f"{heading} ({len(candidates)}):"
    for candidate in candidates:
        cluster = candidate.cluster
        facts = [cluster.name, place(cluster), cluster.state]
        # A caller's own cluster class need not have pools.
        if getattr(cluster, "pools", ()):
            facts.append(describe_cost(cluster, candidate.hourly_cost, prices))
        yield "  " + "  ".join(map(one_line, facts))
        yield _labelled(candidate.reason_code, candidate.reason)
        if candidate.outcome:
            yield _labelled(candidate.outcome, candidate.outcome_detail)


def _labelled(label: str, sentence: str) -> str:
    return "    " + one_line(f"{label}: {sentence}" if label else sentence, _LONGEST_SENTENCE)
