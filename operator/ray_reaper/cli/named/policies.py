"""Judging a named cluster by each of several policies, to tell which would act first."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from ray_reaper.api.section import PolicyError
from ray_reaper.api.status import Entry, Mode, Reason
from ray_reaper.api.values.places import ALL_REGIONS
from ray_reaper.api.values.times import format_time
from ray_reaper.cli.named.explanation import Comparison, Explanation, PolicyVerdict
from ray_reaper.cli.output import problems
from ray_reaper.cli.output.problems import Problem
from ray_reaper.cli.target import Files, Target, load_target
from ray_reaper.cli.target_options import Flags, Where
from ray_reaper.core.cluster import RayCluster, why_unselected
from ray_reaper.core.explain import Way, soonest
from ray_reaper.core.plan import Plan
from ray_reaper.policyfile.manifests import Manifest

_STALLED = "Stalled"
# Enforcing policies come first, then dry runs, then those that do not sweep.
_RANKS: dict[str, int] = {Mode.ENFORCE: 0, Mode.PAUSED: 0, Mode.DRY_RUN: 1, Mode.SUSPENDED: 2, _STALLED: 2}
_INACTIVE = 2


@dataclass(frozen=True, slots=True)
class Look:
    """What one policy finds when it searches for the name."""

    manifest: Manifest
    target: Target | PolicyError
    plan: Plan | None = None  # None if it cannot be used, or sweeps none of the regions that matter
    found: Sequence[Explanation] = ()

    @property
    def mode(self) -> str:
        if isinstance(self.target, PolicyError) or self.manifest.is_stalled():
            return _STALLED
        if (spec := self.target.spec).suspended or spec.dry_run:
            return Mode.SUSPENDED if spec.suspended else Mode.DRY_RUN
        paused = self.manifest.pause() or (self.plan and self.plan.facts.store_pause)
        return Mode.PAUSED if paused else Mode.ENFORCE

    @property
    def rank(self) -> int:
        return _RANKS[self.mode]


def look_by_each(
    flags: Flags, files: Files, look: Callable[[Target], Look], but: Manifest | None = None
) -> Iterator[Look]:
    """Each policy searches its own projects and regions, as in the operator. --region only narrows them."""
    asked = flags.where.regions or (ALL_REGIONS,)
    for path, manifest in [(name, each) for name in files for each in files[name] if each is not but]:
        own = replace(flags, where=Where(), policies=(path,), policy_name=manifest.full_name)
        try:
            (target := load_target(own, files=files)).endpoints()
        except PolicyError as error:
            yield Look(manifest, error)
            continue
        if ALL_REGIONS in asked:
            yield look(target)
        elif regions := tuple(region for region in target.spec.regions if region in asked):
            yield look(replace(target, spec=target.spec.model_copy(update={"written_regions": regions})))
        else:
            yield Look(manifest, target)


class _Judgement(NamedTuple):
    """One policy's verdict on one cluster, and the ways in which it could change."""

    look: Look
    explanation: Explanation | None
    ways: list[Way]

    @property
    def acts_at(self) -> datetime | None:
        """When it would delete the cluster, if nothing but time changes."""
        return next((way.acts_at for way in self.ways if way.acts_at and not way.needs), None)

    def order(self) -> tuple[bool, int, bool, int, float]:
        """Sort by: it selects the cluster, its mode, the fewest changes needed, and the earliest delete."""
        ways = [(len(way.needs), way.acts_at.timestamp()) for way in self.ways if way.acts_at]
        selects = self.explanation is not None and self.explanation.decision is not None
        return not selects, self.look.rank if ways else _INACTIVE, not ways, *min(ways, default=(0, 0.0))


def compared(cluster: RayCluster, looks: Sequence[Look], chosen: Look | None) -> tuple[Look, Explanation]:
    """Return the chosen policy's explanation, or else that of the first to act, with all the verdicts."""
    judgements = sorted((_judgement(look, cluster) for look in looks), key=_Judgement.order)
    main = next(each for each in judgements if each.explanation and chosen in (None, each.look))
    assert main.explanation is not None
    able = [each for each in judgements if each.look.rank < _INACTIVE]
    rivals = {
        each.look.manifest.full_name: each.ways
        for each in able
        if each is not main and each.look.rank <= main.look.rank
    }
    first = next((each for each in able if any(way.acts_at for way in each.ways)), None)
    verdict = _verdict(first, cluster) if first else None
    sooner = verdict.acts_at if verdict and verdict.policy in rivals else None
    verdicts = [_verdict(each, cluster) for each in judgements]
    comparison = Comparison(verdicts, verdict, soonest(main.ways, rivals), sooner)
    return main.look, replace(main.explanation, comparison=comparison)


def unread_by_any(cluster: RayCluster, looks: Sequence[Look]) -> Iterator[Problem]:
    """Yield each failed read that hides what an active policy would do with the cluster."""
    for look in (each for each in looks if each.rank < _INACTIVE):
        if look.plan and _could_not_list(look.plan, cluster):
            yield from problems.of_listing(look.plan.facts)
        for each in look.found:
            if look.plan and each.decision and each.cluster.identity == cluster.identity:
                yield from problems.of_plan(look.plan, [each.decision])


def _could_not_list(plan: Plan, cluster: RayCluster) -> bool:
    facts, names = plan.facts, (cluster.project, cluster.project_number)
    unread = any((name, cluster.region) in facts.unread for name in names)
    return unread or bool(facts.coverage.unfound and not facts.was_listed(*names, cluster.region))


def _judgement(look: Look, cluster: RayCluster) -> _Judgement:
    found = next((each for each in look.found if each.cluster.identity == cluster.identity), None)
    ways = found.ways() if found else []
    # The operator may have counted confirmations already, so the time in its status is better than ours.
    if found and found.decision and found.decision.reap:
        key = found.decision.entry().cluster_key
        for raw in look.manifest.status_entries("plan"):
            with suppress(ValueError):
                entry = Entry.model_validate(raw)
                if entry.cluster_key == key and entry.reason is Reason.CONFIRMING:
                    due = datetime.fromisoformat(entry.reap_at or "").astimezone()
                    ways[0] = ways[0]._replace(acts_at=max(due, found.facts.now))
    return _Judgement(look, found, ways)


def _verdict(judgement: _Judgement, cluster: RayCluster) -> PolicyVerdict:
    look, found = judgement.look, judgement.explanation
    name, mode = look.manifest.full_name, look.mode
    if found and (decision := found.decision):
        when = format_time(judgement.acts_at) if judgement.acts_at and look.rank < _INACTIVE else None
        return PolicyVerdict(name, mode, decision.message, decision.verdict, decision.reason, when)
    if isinstance(look.target, PolicyError):
        return PolicyVerdict(name, mode, f"it cannot be used: {look.target}")
    if found:
        return PolicyVerdict(name, mode, f"not selected: {why_unselected(cluster, look.target.spec)}")
    unlisted = look.plan and _could_not_list(look.plan, cluster)
    return PolicyVerdict(
        name, mode, f"{'could not read' if unlisted else 'does not sweep'} {'/'.join(cluster.location)}"
    )
