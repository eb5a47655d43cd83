"""Finding the cluster that a person named, and saying so when there is none."""

from collections.abc import Sequence
from dataclasses import replace

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cli.output import document, problems, terminal
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cli.output.outcomes import Outcomes
from ray_reaper.cli.output.problems import Problem
from ray_reaper.cli.target import Files, Target, load_target
from ray_reaper.cli.target_options import Flags, Where
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.plan import Plan
from ray_reaper.core.wanted import Wanted
from ray_reaper.library.settings import read_environment
from ray_reaper.views.causes import locations_read


def filled_in(wanted: Wanted, where: Where) -> Where:
    """Return the flags. A full resource name gives the project and the region that they leave out."""
    if wanted.location is None:
        return where
    projects = where.projects if where.names_projects else (wanted.location.project,)
    return replace(where, projects=projects, regions=where.regions or (wanted.location.region,))


def target_for(wanted: Wanted, flags: Flags, files: Files | None = None) -> Target:
    """Return the target. A full name fills in what no flag, file or project variable gives."""
    if not flags.policies:
        where = filled_in(wanted, flags.where)
        if read_environment().project_id:
            # The registry is SF_PROJECT_ID's, and must not judge a cluster of another project.
            where = replace(where, projects=flags.where.projects)
        flags = replace(flags, where=where)
    target = load_target(flags, files=files)
    wanted.check_region(target.spec)
    return target


def decision_on(cluster: RayCluster, plan: Plan) -> Decision | None:
    """Return None if the policy does not select the cluster."""
    return next((decision for decision in plan.decisions if decision.cluster is cluster), None)


def tell_apart(namesakes: Sequence[RayCluster], where: Where) -> tuple[str, str]:
    """Return where clusters of one name are, and the flags that pick one."""
    places = sorted(cluster.location for cluster in namesakes)
    projects = {place.project for place in places}
    if len(projects) == 1:
        return " and ".join(place.region for place in places), "--region"
    flags = "--project" if len(projects) == len(places) else "--project and --region"
    rest = f" and {len(places) - 10:,} more" if len(places) > 10 else ""
    return " and ".join("/".join(place) for place in places[:10]) + rest, flags + where.narrowing_hint


def report_absent(
    wanted: Wanted,
    plan: Plan,
    errors: list[Problem],
    output: str,
    wider: tuple[PolicySpec, Facts] | None = None,
) -> None:
    """Say where the cluster was looked for, which names are like it, and where its audit line would be.

    `wider` is a second search, if one covered more than the plan's.
    """
    spec, facts = wider or (plan.spec, plan.facts)
    of_project = f" of project {wanted.location.project}" if wanted.location else ""
    absent = f"no cluster {wanted.name}{of_project} in {describe_search(spec, facts)}"
    near = wanted.near_names(facts.resources)
    message = absent + (f"; did you mean {' or '.join(near)}?" if near else "")
    problems.complain_of(errors)
    # If nothing could be read, nothing is known to be absent.
    if not errors or locations_read(facts):
        terminal.complain(message)
        terminal.remark(
            "note",
            "if ray-reaper deleted it, the audit line is in the log of the operator or command that did; "
            f'in Cloud Logging: jsonPayload.event="delete.ended" jsonPayload.resourceName:"{wanted.name}"',
        )
        sources = ["projects"] if plan.spec.scope else plan.regions_read
        errors = errors + [Problem(source, plan.spec.project or "", message) for source in sources]
    if output == "json":
        document.say_document(document.summary_of(plan, [], Outcomes(), plan=absent), [], errors)
