"""`ray-reaper why`: one cluster's facts, the rules tried on them, and what would change the verdict."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

import click

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.status import Mode
from ray_reaper.api.values.places import ALL_REGIONS, parse_project, parse_region
from ray_reaper.api.values.times import format_time
from ray_reaper.cli import session
from ray_reaper.cli.authority import check_authority
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.named.departures import (
    departure_entry,
    departure_lines,
    departures_among,
    find_lines,
    last_delete_of,
)
from ray_reaper.cli.named.explanation import Explanation, explain
from ray_reaper.cli.named.lookup import filled_in, report_absent, target_for
from ray_reaper.cli.named.policies import Look, compared, look_by_each, unread_by_any
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import document, problems, terminal
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cli.output.outcomes import Outcomes, watch_preview
from ray_reaper.cli.output.problems import Problem
from ray_reaper.cli.output.progress import watch_listing
from ray_reaper.cli.target import Files, Target, read_files, starter_spec
from ray_reaper.cli.target_options import Flags, Where, target_options
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.history.lines import HistoryLine
from ray_reaper.core.plan import Plan
from ray_reaper.core.wanted import Wanted
from ray_reaper.sweep.services import Cloud


@click.command("why", short_help="Explain one cluster's verdict, and what would change it.")
@click.argument("wanted", metavar="NAME", callback=parsed_by(Wanted.parse))
@target_options
@output_option()
def command(wanted: Wanted, flags: Flags, output: str) -> None:
    """Explain why a cluster is kept or reaped: the facts, each rule tried, and what would change it.

    NAME is a short name or a full resource name. With no --region, every region is searched.
    For a cluster that is gone, it says when and why it went, from the store's history or the policy's status.

    Given several policies, it judges by all of them, and says which would act first; --name picks the one to
    explain. Given none, it shows what the policies that use the store last decided.

    \b
    Examples:
      ray-reaper why sf-ray-demand-3f2a9c81d0b4 --project acme-ml
      ray-reaper why sf-ray-demand-3f2a9c81d0b4 --policy policy.yaml -o json
      kubectl get rayreappolicy -A -o yaml | ray-reaper why sf-ray-demand-3f2a9c81d0b4 --policy -
    """
    files = read_files(flags.policies)
    if sum(map(len, files.values())) > 1 and flags.policy_name is None:
        _explain_by_all(wanted, flags, files, output)
    _explain_by_one(wanted, flags, target_for(wanted, flags, files), output)


def _explain_by_all(wanted: Wanted, flags: Flags, files: Files, output: str) -> NoReturn:
    narrowed = replace(flags, where=filled_in(wanted, flags.where))
    looks = sorted(look_by_each(narrowed, files, partial(_look_by, wanted)), key=lambda look: look.rank)
    found = {each.cluster.identity: each.cluster for look in looks for each in look.found}
    asked = set(flags.where.projects)
    if clusters := [c for c in found.values() if not asked or asked & {c.project, c.project_number}]:
        _report_compared(wanted, flags.where, clusters, looks, None, output)

    # No policy sees it, so go on with one of them, as --name would.
    chosen = _fallback_look(wanted, flags.where, looks).manifest
    for look in looks:
        if look.plan and look.manifest is not chosen:
            searched = describe_search(look.plan.spec, look.plan.facts)
            terminal.remark("note", f"the policy {look.manifest.full_name} does not find it in {searched}")
            problems.complain_of(problems.of_listing(look.plan.facts))
    if flags.where != Where():
        terminal.remark(
            "note",
            f"no policy finds it, so {chosen.full_name} is tried where the flags say",
        )
    path = next(path for path in files if chosen in files[path])
    flags = replace(flags, policies=(path,), policy_name=chosen.full_name)
    _explain_by_one(wanted, flags, target_for(wanted, flags, files), output)


def _fallback_look(wanted: Wanted, where: Where, looks: list[Look]) -> Look:
    """Return a look whose policy can be used: if possible, one that knows how the cluster went."""
    if not (usable := [(look, look.target) for look in looks if isinstance(look.target, Target)]):
        raise PolicyError(*(f"{look.manifest.full_name}: {look.target}" for look in looks))
    for look, target in usable:
        if look.plan and find_lines(wanted, where, target, look.plan.facts)[0]:
            return look
    return usable[0][0]


def _explain_by_one(wanted: Wanted, flags: Flags, target: Target, output: str) -> NoReturn:
    check_authority(target, Mode.DRY_RUN)
    plan, explanations = _look(wanted, target)
    if explanations and target.policy and len(target.manifests) > 1:
        clusters = [each.cluster for each in explanations]
        own = Look(target.policy, target, plan, explanations)
        there = Flags(Where(regions=tuple(cluster.region for cluster in clusters)), store=flags.store)
        others = look_by_each(there, target.files, partial(_look_by, wanted), but=target.policy)
        _report_compared(wanted, flags.where, clusters, [own, *others], own, output)
    if explanations:
        _report(plan, [_with_delete(wanted, flags.where, each) for each in explanations], output)
    lines, errors = find_lines(wanted, flags.where, target, plan.facts)
    departures = departures_among(lines)
    errors += problems.of_plan(plan, ())
    spec, facts = plan.spec, plan.facts
    # An owner seldom knows the region, and a launcher uses a name again in whichever region has room.
    if not (flags.where.regions or wanted.location) and (departures or not spec.all_regions):
        spec = _everywhere(spec, departures)
        facts = session.run(target.endpoints(), lambda cloud: watch_listing(cloud, spec))
        errors += [problem for problem in problems.of_listing(facts) if problem not in errors]
        if regions := tuple(sorted({cluster.region for cluster in wanted.among(facts)})):
            _report_elsewhere(wanted, flags.where, target, regions, departures, output)
    # It is not known to be gone from a place that could not be read.
    departures = [line for line in departures if (line.project, line.region) not in facts.unread]
    problems.warn_of(plan.spec, plan.facts)
    if not departures:
        report_absent(wanted, plan, errors, output, wider=(spec, facts))
        if not target.store:
            terminal.remark("note", "with --store, `why` looks in the history for a cluster that is gone")
        leave(Exit.UNREAD)
    _report_gone(plan, departures, errors, describe_search(spec, facts), output)


def _look(wanted: Wanted, target: Target) -> tuple[Plan, list[Explanation]]:
    async def look(cloud: Cloud) -> tuple[Plan, list[Explanation]]:
        plan = await watch_preview(cloud, target.spec, target.holds)
        return plan, [await explain(cloud, cluster, plan, target) for cluster in wanted.among(plan.facts)]

    return session.run(target.endpoints(), look)


def _look_by(wanted: Wanted, target: Target) -> Look:
    assert target.policy is not None
    return Look(target.policy, target, *_look(wanted, target))


def _with_delete(wanted: Wanted, where: Where, explanation: Explanation) -> Explanation:
    lines, errors = find_lines(wanted, where, explanation.target, explanation.facts)
    for error in errors:  # the verdict does not rest on the history
        terminal.warn(f"whether a delete was sent is not known: {error.message}")
    return replace(explanation, delete=last_delete_of(explanation.cluster, lines))


def _report_compared(
    wanted: Wanted,
    where: Where,
    clusters: list[RayCluster],
    looks: list[Look],
    chosen: Look | None,
    output: str,
) -> NoReturn:
    pairs = [compared(cluster, looks, chosen) for cluster in clusters]
    plan = pairs[0][0].plan
    assert plan is not None
    explanations = [_with_delete(wanted, where, explanation) for _, explanation in pairs]
    unread = [problem for cluster in clusters for problem in unread_by_any(cluster, looks)]
    _report(plan, explanations, output, unread)


def _everywhere(spec: PolicySpec, departures: list[HistoryLine]) -> PolicySpec:
    """Return a spec for listing every region: of the projects that had the name, or else of all."""
    projects, regions = set(), set(spec.regions)
    for line in departures:
        with suppress(ValueError):  # anyone can edit the history, and a region becomes part of a host name
            projects.add(spec.project or parse_project(line.project))
            regions.add(parse_region(line.region))
    if projects:
        spec = starter_spec(Where(projects=tuple(sorted(projects)), regions=(ALL_REGIONS,)))
    return spec.model_copy(update={"written_regions": (ALL_REGIONS, *regions)})


def _report_elsewhere(
    wanted: Wanted,
    where: Where,
    target: Target,
    regions: tuple[str, ...],
    departures: list[HistoryLine],
    output: str,
) -> NoReturn:
    """Explain a live cluster that is outside the target's regions, as --region would have."""
    spec = target.spec.model_copy(update={"written_regions": regions})
    plan, explanations = _look(wanted, replace(target, spec=spec))
    if not explanations:
        report_absent(wanted, plan, problems.of_plan(plan, ()), output)
        leave(Exit.UNREAD)
    for last in departures[:1]:
        when = format_time(last.time)
        terminal.remark("note", f"an earlier {wanted.name} went from {last.region} at {when}")
    if target.policy_name and (there := ",".join(sorted(set(regions) - set(target.spec.regions)))):
        terminal.remark("note", f"the policy does not sweep {there}: this is its verdict if it did")
    _report(plan, [_with_delete(wanted, where, each) for each in explanations], output)


def _report(
    plan: Plan, explanations: list[Explanation], output: str, unread: Sequence[Problem] = ()
) -> NoReturn:
    problems.warn_of(plan.spec, plan.facts)
    decisions = [each.decision for each in explanations if each.decision]
    errors = list(dict.fromkeys([*problems.of_plan(plan, decisions), *unread]))
    if output == "json":
        summary = document.summary_of(
            plan, decisions, Outcomes(), unmanaged=len(explanations) - len(decisions)
        )
        document.say_document(summary, (each.entry() for each in explanations), errors)
    else:
        terminal.say("\n\n".join("\n".join(each.lines()) for each in explanations))
    problems.complain_of(errors)
    leave(Exit.UNREAD if errors else Exit.DONE)


def _report_gone(
    plan: Plan, departures: list[HistoryLine], errors: list[Problem], searched: str, output: str
) -> NoReturn:
    if output == "json":
        summary = document.summary_of(plan, [], Outcomes(), plan=f"{departures[0].name} is gone")
        document.say_document(summary, map(departure_entry, departures), errors)
    else:
        terminal.say("\n\n".join("\n".join(departure_lines(line, plan.facts.now)) for line in departures))
    terminal.remark("note", f"no cluster has this name now in {searched}")
    problems.complain_of(errors)
    leave(Exit.UNREAD if errors else Exit.DONE)
