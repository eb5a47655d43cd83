"""What a command could not read, and what it warns of. Text output has a few lines, and JSON has all."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ray_reaper.api.hold import Hold
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.text import some_of
from ray_reaper.cli.output import terminal
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Facts, Unread
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.store import LEASE_LABEL
from ray_reaper.core.plan import Plan
from ray_reaper.core.rules import unread_source
from ray_reaper.core.unmatched_holds import unmatched_holds
from ray_reaper.views.causes import ALL_SKIPPED, NO_PROJECTS, shared_failures

_MOST_LINES = 10
SERVICES = (
    "projects",
    "registry",
    "ray",
    "store",
    "label",
)  # a problem's source is one of these, or a region


class Problem(NamedTuple):
    """An entry of `errors`."""

    source: str
    project: str  # empty if it is about none, or several
    message: str

    def __str__(self) -> str:
        place = f"{self.project}/" if self.project and self.source not in SERVICES else ""
        return f"{place}{self.source}: {self.message}"

    def to_json(self) -> dict[str, str]:
        return {key: value for key, value in self._asdict().items() if value}


def of_listing(facts: Facts) -> list[Problem]:
    return _of_failures(facts.failures, facts)


def of_plan(plan: Plan, decisions: Iterable[Decision]) -> list[Problem]:
    """Return what the plan could not read, and what left any of these decisions unjudged."""
    problems = _of_failures(plan.failures, plan.facts)
    reported = {problem.source for problem in problems}
    return problems + by_cause(
        (source, decision.cluster, _cause(decision, source, plan))
        for decision in decisions
        if (source := unread_source(decision.ruling)) and source not in reported
    )


def by_cause(unread: Iterable[tuple[str, RayCluster, str]]) -> list[Problem]:
    """Return one problem for each source and cause, however many clusters it concerns."""
    groups: dict[tuple[str, str], list[RayCluster]] = defaultdict(list)
    for source, cluster, cause in unread:
        groups[source, cause].append(cluster)
    problems = []
    for (source, cause), clusters in groups.items():
        project, *others = {cluster.project for cluster in clusters}
        names = some_of([f"{c.project}/{c.name}" if others else c.name for c in clusters])
        what = f"{names} cannot be judged" if source == "label" else f"could not be read for {names}"
        problems.append(Problem(source, "" if others else project, f"{what}: {cause}"))
    return problems


def complain_of(problems: Sequence[Problem]) -> None:
    for line in in_brief(problems):
        terminal.complain(line)


def in_brief(problems: Sequence[Problem]) -> list[str]:
    # Services come before regions, since a failed search for projects matters more than any one region.
    services = Counter(str(problem) for problem in problems if problem.source in SERVICES)
    regions = shared_failures(
        (Location(project, source), Failure(message))
        for source, project, message in problems
        if source not in SERVICES
    )
    lines = [*services.items(), *((str(shared), len(shared.locations)) for shared in regions)]
    rest = sum(count for _, count in lines[_MOST_LINES:])
    more = [f"and {rest:,} more, which -o json lists"] if rest else []
    return [*(line for line, _ in lines[:_MOST_LINES]), *more]


def warn_of(spec: PolicySpec, facts: Facts) -> None:
    """Warn of exclusions and holds that match nothing, which are probably mistyped."""
    if patterns := facts.coverage.unmatched_exclusions:
        terminal.warn(
            f"no project that was found matches {some_of(patterns, 10)} in scope.exclude: check the spelling"
        )
    if names := names_of(unmatched_holds(spec, facts)):
        holds = "this hold covers" if len(names) == 1 else "these holds cover"
        terminal.warn(f"{holds} no cluster that was listed, so check the spelling: {', '.join(names)}")


def names_of(holds: Iterable[Hold]) -> list[str]:
    """Name each with its project, since the typing error may be there."""
    return [f"{hold.project}/{hold.name}" if hold.project else hold.name for hold in holds]


def _of_failures(failures: Iterable[Unread], facts: Facts) -> list[Problem]:
    problems = [Problem(source, project, f"could not be read: {why}") for source, project, why in failures]
    # One skipped location is normal. If all are, the cause may be a proxy that answers 404 to everything.
    if 0 < facts.coverage.locations == len(facts.coverage.skipped):
        problems.append(Problem("projects", "", str(ALL_SKIPPED)))
    if facts.coverage.no_projects:
        problems.append(Problem("projects", "", str(NO_PROJECTS)))
    return problems


def _cause(decision: Decision, source: str, plan: Plan) -> str:
    case = decision.ruling.case
    if source == "ray":
        return str(case.activity)
    if source == "label":
        return "; ".join(case.lifetime.bad_labels)
    if case.lease is None:
        return decision.message
    # Without the lease's id, so that a thousand leases which fail alike are one problem.
    lease = re.escape(decision.cluster.labels[LEASE_LABEL])
    cause = re.sub(rf"(?<=lease) {lease}(?= )|(?<=leases/){lease}\b", "", case.lease.sentence)
    return cause if plan.facts.store else f"{cause}; pass --store, with the store that its launcher writes to"
