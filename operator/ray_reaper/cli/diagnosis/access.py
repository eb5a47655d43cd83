"""Whether the identity can sign in, find the projects, list their clusters and delete them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.text import counted, some_of
from ray_reaper.cli.diagnosis.check import Check
from ray_reaper.cli.output import problems
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cloud.calls.retry import PATIENCE, Attempts
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.finder import ProjectFinder
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.reach import containers_of
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.search import Found
from ray_reaper.sweep.services import Cloud
from ray_reaper.views.causes import shared_failures

_PERMISSION = "aiplatform.persistentResources."
_ACTIONS = ("list", "get", "delete")
_MOST_PROJECTS_TESTED = 150  # what Resource Manager's rate limit allows without a minute's wait
_MOST_CAUSES = 10


async def check_credentials(endpoints: Endpoints) -> Check:
    if endpoints.vertex_emulator:
        return Check("credentials", "ok", "none are needed with the emulators")
    # Here and not at the top: `--help` imports no Google client.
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
        yield Check.failed("scope", problems.NO_PROJECTS)
    if patterns := found.unmatched_exclusions:
        message = f"no project that was found matches {some_of(patterns, 10)} in scope.exclude"
        yield Check("scope", "warn", message, "check the spelling")


async def check_locations(cloud: Cloud, spec: PolicySpec, facts: Facts) -> list[Check]:
    """Return a check for each region that is named or, for a wide policy, for each cause of failure."""
    ray = [resource for resource in facts.resources if resource.is_ray]
    if spec.scope or spec.all_regions:
        return list(_by_cause(spec, facts, len(ray)))
    unread = {place.region: failure for place, failure in facts.unread.items()}

    async def check(region: str) -> Check:
        clusters = [cluster for cluster in ray if cluster.region == region]
        failure = unread.get(region) or (await _why_not_got(cloud, clusters[0]) if clusters else None)
        return (
            Check.failed(region, failure)
            if failure
            else Check(region, "ok", counted(len(clusters), "Ray cluster"))
        )

    return await asyncio.gather(*map(check, spec.regions))


async def _why_not_got(cloud: Cloud, cluster: RayCluster) -> Failure | None:
    """A delete needs this call too, for its second look and its proof."""
    try:
        await cloud.get(cluster)
    except CloudError as error:
        return error.failure
    return None


def _by_cause(spec: PolicySpec, facts: Facts, clusters: int) -> Iterator[Check]:
    if problems.any_was_read(facts):
        yield Check(
            "locations", "ok", f"{counted(clusters, 'Ray cluster')} in {describe_search(spec, facts)}"
        )
    elif not facts.unread and facts.coverage.skipped:
        yield Check.failed("locations", problems.ALL_SKIPPED)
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
    """Ask IAM. A grant on a folder is inherited, but a deny policy beneath it wins, so ask of both."""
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
    if untold := {place: why for place, why in answers.items() if isinstance(why, Failure)}:
        failure = next(iter(untold.values()))
        message = f"could not be checked in {some_of(list(untold))}: {failure.cause}"
        checks.append(Check("permissions", "warn", message, failure.fix or "try again in a minute"))
    if untested := len(projects[_MOST_PROJECTS_TESTED:]):
        message = f"not checked in {untested:,} more projects; those with clusters came first"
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
