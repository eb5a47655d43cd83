"""The checks that `doctor` makes, in its order: access first, then evidence. Every call only reads."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason
from ray_reaper.api.values.text import counted, some_of
from ray_reaper.cli.output import problems
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cloud.calls.retry import PATIENCE, Attempts
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.finder import ProjectFinder
from ray_reaper.core.cluster import RayCluster, why_unselected
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import Plan
from ray_reaper.core.scope.reach import containers_of
from ray_reaper.store.documents import Document
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.search import Found
from ray_reaper.sweep.services import Cloud
from ray_reaper.views.causes import ALL_SKIPPED, NO_PROJECTS, locations_read, shared_failures

_PERMISSION = "aiplatform.persistentResources."
_ACTIONS = ("list", "get", "delete")
_MOST_PROJECTS_TESTED = 150  # more would wait a minute for Resource Manager's rate limit
_MOST_CAUSES = 10
_MOST_RAY_CAUSES = 5


@dataclass(frozen=True, slots=True)
class Check:
    """One line of the report."""

    name: str
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str = ""

    @classmethod
    def failed(cls, name: str, failure: Failure) -> "Check":
        return cls(name, "fail", failure.cause, failure.fix or "try again in a minute")


async def check_credentials(endpoints: Endpoints) -> Check:
    if endpoints.vertex_emulator:
        return Check("credentials", "ok", "none are needed with the emulators")
    # Imported here, so that `--help` loads no Google client.
    from ray_reaper.cloud.credentials import GoogleIdentity

    try:
        await Attempts(PATIENCE).make(lambda _: GoogleIdentity().token())
    except CloudError as error:
        return Check.failed("credentials", error.failure)
    return Check("credentials", "ok", "Application Default Credentials gave a token")


def check_scope(found: Found) -> Iterator[Check]:
    if found.failure:
        yield Check.failed("scope", found.failure)
    elif names := sorted([*found.named, *found.searched]):
        yield Check("scope", "ok", f"{counted(len(names), 'project')}: {some_of(names, 10)}")
    else:
        yield Check.failed("scope", NO_PROJECTS)
    if patterns := found.unmatched_exclusions:
        message = f"no project that was found matches {some_of(patterns, 10)} in scope.exclude"
        yield Check("scope", "warn", message, "check the spelling")


async def check_locations(cloud: Cloud, spec: PolicySpec, facts: Facts) -> list[Check]:
    """Return a check for each region that is named or, for a scope or all regions, each cause of failure."""
    ray = [resource for resource in facts.resources if resource.is_ray]
    if spec.scope or spec.all_regions:
        return list(_by_cause(spec, facts, len(ray)))
    unread = {place.region: failure for place, failure in facts.unread.items()}

    async def check(region: str) -> Check:
        clusters = [cluster for cluster in ray if cluster.region == region]
        failure = unread.get(region) or (await _why_get_fails(cloud, clusters[0]) if clusters else None)
        return (
            Check.failed(region, failure)
            if failure
            else Check(region, "ok", counted(len(clusters), "Ray cluster"))
        )

    return await asyncio.gather(*map(check, spec.regions))


async def _why_get_fails(cloud: Cloud, cluster: RayCluster) -> Failure | None:
    """A delete gets the cluster before and after, so that call must work too."""
    try:
        await cloud.get(cluster)
    except CloudError as error:
        return error.failure
    return None


def _by_cause(spec: PolicySpec, facts: Facts, clusters: int) -> Iterator[Check]:
    if locations_read(facts):
        yield Check(
            "locations", "ok", f"{counted(clusters, 'Ray cluster')} in {describe_search(spec, facts)}"
        )
    elif not facts.unread and facts.coverage.skipped:
        yield Check.failed("locations", ALL_SKIPPED)
    groups = shared_failures(facts.unread.items())
    for group in groups[:_MOST_CAUSES]:
        yield Check.failed("locations", Failure(str(group), group.failure.fix))
    if rest := sum(len(group.locations) for group in groups[_MOST_CAUSES:]):
        yield Check(
            "locations", "fail", f"{rest:,} more cannot be read", "`ray-reaper list -o json` has them all"
        )


async def check_permissions(
    finder: ProjectFinder, spec: PolicySpec, found: Found, facts: Facts
) -> list[Check]:
    """Test folders and their projects both, since a project's deny policy overrides a folder's grant."""
    skipped = Counter(place.project for place in facts.coverage.skipped)
    occupied = {cluster.project for cluster in facts.resources}
    projects = [name for name in (*found.named, *found.searched) if skipped[name] < len(spec.regions)]
    projects.sort(key=lambda name: (name not in occupied, name not in found.named, name))
    containers = containers_of(spec.scope) if spec.scope else []
    places = [*containers, *projects[:_MOST_PROJECTS_TESTED]]

    async def lacking(place: str) -> tuple[str, ...] | Failure:
        resource = place if place in containers else f"projects/{place}"
        try:
            held = await finder.permitted(resource, [_PERMISSION + action for action in _ACTIONS])
        except CloudError as error:
            return error.failure
        return tuple(action for action in _ACTIONS if _PERMISSION + action not in held)

    answers = dict(zip(places, await asyncio.gather(*map(lacking, places)), strict=True))
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for place, answer in answers.items():
        if not isinstance(answer, Failure):
            groups[answer].append(place)
    checks = [_permission_check(spec, lacks, where, containers) for lacks, where in sorted(groups.items())]
    if failed := {place: why for place, why in answers.items() if isinstance(why, Failure)}:
        failure = next(iter(failed.values()))
        message = f"could not be checked in {some_of(list(failed))}: {failure.cause}"
        checks.append(Check("permissions", "warn", message, failure.fix or "try again in a minute"))
    if over_limit := len(projects[_MOST_PROJECTS_TESTED:]):
        message = f"not checked in {over_limit:,} more projects; those with clusters came first"
        checks.append(
            Check("permissions", "warn", message, "check them with a narrower --folder or --project")
        )
    return checks


def _permission_check(
    spec: PolicySpec, lacks: tuple[str, ...], places: list[str], containers: list[str]
) -> Check:
    where = some_of(places, 20)
    if not lacks:
        return Check("permissions", "ok", f"may list, get and delete in {where}")
    fix = f"grant {', '.join(_PERMISSION + action for action in lacks)} there"
    message = f"may not {' or '.join(lacks)} in {where}"
    if set(places) <= set(containers):
        return Check(
            "permissions", "warn", f"{message} as a whole, so a new project needs its own grant", fix
        )
    if lacks == ("delete",) and spec.dry_run:
        return Check("permissions", "warn", f"{message}, which a dry run does not need", fix)
    return Check("permissions", "fail", message, fix)


def check_selector(plan: Plan) -> Check:
    selected, unmanaged = len(plan.decisions), plan.unmanaged
    if selected or not unmanaged:
        return Check(
            "selector", "ok", f"selects {selected} of {counted(selected + len(unmanaged), 'Ray cluster')}"
        )
    labels = Counter(
        f"{key}={value}" for cluster in unmanaged for key, value in sorted(cluster.labels.items())
    )
    carried = some_of([f"{label} ({count})" for label, count in labels.most_common()], 8) or "no labels"
    why = f"{unmanaged[0].name}, for one, because {why_unselected(unmanaged[0], plan.spec)}"
    return Check(
        "selector",
        "warn",
        f"selects none of {counted(len(unmanaged), 'Ray cluster')} ({why}); they carry {carried}",
        "in a --policy, put some of them under selector.matchLabels, or set selector.matchAll: true",
    )


def check_holds(plan: Plan) -> Iterator[Check]:
    if names := problems.names_of(plan.unmatched_holds):
        fix = "correct the name, or remove the hold if its cluster is gone"
        yield Check("holds", "warn", f"no cluster is covered by {', '.join(names)}", fix)
    elif plan.spec.holds:
        yield Check("holds", "ok", f"{counted(len(plan.spec.holds), 'hold')}, and none looks mistyped")


def check_registry(plan: Plan) -> Iterator[Check]:
    spec, rows = plan.spec, plan.facts.registry
    if spec.registry is None or rows is None:
        return
    table = f"{spec.registry_project}.{spec.registry.dataset}.{spec.registry.table}"
    fix = "check that registry.dataset (or --dataset) is the one that the launchers write to"
    owners = {d.ruling.case.owner for d in plan.decisions if d.reason is Reason.OTHER_REGISTRY}
    if isinstance(rows, Failure):
        yield Check("registry", "fail", rows.cause, f"{rows.fix or fix}; or use a --policy with no registry")
    elif rows.table_is_empty:
        yield Check("registry", "warn", f"{table} has no rows, so no cluster can be judged by its run", fix)
    elif owners and all(decision.reason is Reason.OTHER_REGISTRY for decision in plan.decisions):
        yield Check("registry", "warn", f"every selected cluster belongs to {some_of(sorted(owners))}", fix)
    elif plan.breaker_tripped:
        yield Check(
            "registry", "warn", f"more clusters than limits.maxNoHeader have no header in {table}", fix
        )
    else:
        yield Check("registry", "ok", f"{table} can be read, and has the columns needed")


def check_store(plan: Plan, url: str | None, documents: Collection[Document]) -> Iterator[Check]:
    if isinstance(store := plan.facts.store, Failure):
        yield Check.failed("store", store)
        return
    if pause := plan.facts.store_pause:
        how = f"remove {url}/pause" if store and store.paused else "end the operator's emergency stop"
        yield Check("store", "warn", pause, f"to go on deleting, {how}")
    elif store:
        counts = f"{counted(len(store.leases), 'lease')} and {counted(len(store.keeps), 'keep')}"
        yield Check("store", "ok", f"{url} can be read; the selected clusters have {counts}")
    if documents:
        names = some_of(sorted({document.origin.policy for document in documents}))
        held = sum(_is_held_by_a_document(decision.cluster, plan.facts) for decision in plan.decisions)
        holds = f"their holds cover {counted(held, 'selected cluster')}"
        yield Check("policies", "ok", f"the store has the state of {names}; {holds}")
    if unknown := [decision for decision in plan.decisions if decision.reason is Reason.LEASE_UNKNOWN]:
        names, first = some_of([decision.cluster.name for decision in unknown]), unknown[0]
        message = f"{names} cannot be judged; {first.cluster.name}: {first.message}"
        yield Check("leases", "fail", message, "pass --store, with the store that the launchers write to")


def _is_held_by_a_document(cluster: RayCluster, facts: Facts) -> bool:
    return any(held.may_bind(cluster, facts.places) for held in facts.peers.holds.naming(cluster, facts.now))


async def check_dashboards(cloud: Cloud, plan: Plan) -> list[Check]:
    ours = (decision.cluster for decision in plan.decisions if decision.reason is not Reason.OTHER_REGISTRY)
    running = [cluster for cluster in ours if cluster.may_run_ray]
    answers = await cloud.ask_rays(running)
    silent: dict[Failure, list[str]] = {}
    for cluster in running:
        if isinstance(answer := answers[cluster.identity], Failure):
            silent.setdefault(answer, []).append(cluster.name)

    def check(failure: Failure, names: list[str]) -> Check:
        message = f"{len(names)} of {len(running)} gave no usable answer; {some_of(names)}: {failure.cause}"
        fix = failure.fix or "look at the cluster in the Google Cloud console, or rely on maxAge"
        if any(decision.ruling.case.lifetime.idle for decision in plan.decisions):
            return Check("dashboards", "fail", message, fix)
        return Check("dashboards", "warn", f"{message} (so Ray cannot stop a delete of them)", fix)

    commonest = sorted(silent.items(), key=lambda item: -len(item[1]))[:_MOST_RAY_CAUSES]
    answered = f"{len(running)} of {len(running)} answered" if running else "no running cluster to ask"
    return [check(*each) for each in commonest] or [Check("dashboards", "ok", answered)]
