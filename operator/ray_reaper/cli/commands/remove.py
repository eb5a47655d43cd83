"""`ray-reaper remove`: one verified delete."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import NoReturn

import click

from ray_reaper.api.status import Mode, Outcome
from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.api.values.text import some_of
from ray_reaper.cli import session
from ray_reaper.cli.authority import CommandSweep, check_authority
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.named.drain import drain
from ray_reaper.cli.named.lookup import decision_on, report_absent, target_for, tell_apart
from ray_reaper.cli.named.review import Review, review_for
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import document, problems, terminal
from ray_reaper.cli.output.describe import plain_entry
from ray_reaper.cli.output.outcomes import Outcomes, watch
from ray_reaper.cli.target import DEFAULTS_IN_USE, PASS_A_POLICY, Target
from ray_reaper.cli.target_options import Flags, Where, target_options
from ray_reaper.core.cluster import why_unselected
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.facts import Unread
from ray_reaper.core.gate import Intent
from ray_reaper.core.plan import Plan
from ray_reaper.core.wanted import Wanted
from ray_reaper.sweep.services import Cloud

_DRAIN_TIMEOUT = timedelta(minutes=30)


@click.command("remove", short_help="Delete one cluster, and verify that it is gone.")
@click.argument("wanted", metavar="NAME", callback=parsed_by(Wanted.parse))
@target_options
@click.option(
    "--drain", "drains", is_flag=True, help="Wait for Ray to be idle, then delete, even if its run is live."
)
@click.option(
    "--drain-timeout",
    metavar="DURATION",
    callback=parsed_by(parse_duration),
    help="How long --drain waits before it gives up and keeps the cluster. Default: 30m.",
)
@click.option("--force", is_flag=True, help="Delete although the rules keep it or Ray has work.")
@click.option("--yes", is_flag=True, help="Delete. Without it, say what would happen.")
@output_option()
def command(
    wanted: Wanted,
    flags: Flags,
    drains: bool,
    drain_timeout: timedelta | None,
    force: bool,
    yes: bool,
    output: str,
) -> None:
    """Delete one cluster, and verify that it is gone.

    A cluster that the rules keep, or on which Ray has work, is refused. No flag deletes another
    registry's, a protected or an unselected cluster.

    \b
    Examples:
      ray-reaper remove sf-ray-demand-3f2a9c81d0b4 --policy policy.yaml --yes
      ray-reaper remove sf-ray-promo-b71e04c9a2d6 --policy policy.yaml --drain --drain-timeout 1h --yes
    """
    if drain_timeout is not None and not drains:
        raise click.UsageError("--drain-timeout limits --drain: add --drain")
    target = target_for(wanted, flags)
    intent = Intent("remove" + (" --drain" if drains else "") + (" --force" if force else ""))
    patience = _DRAIN_TIMEOUT if drain_timeout is None else drain_timeout
    endpoints, mode = target.endpoints(), Mode.ENFORCE if yes else Mode.DRY_RUN
    check_authority(target, mode)
    review: Review | str = ""  # or, as text, why the name does not pick one selected cluster
    undrained: Outcomes | None = None

    async def choose(cloud: Cloud, plan: Plan) -> Sequence[Decision]:
        nonlocal review, undrained
        if isinstance(decision := _the_one(wanted, flags.where, plan, target), str):
            review = decision
            return []
        review = await review_for(intent, cloud, plan, decision)
        if output == "text":
            terminal.say("\n".join(review.lines(target)))
        if yes and drains and not review.refusal:
            undrained = await drain(cloud, decision, review.activity, patience)
        return [] if review.refusal or undrained else [decision]

    async def remove(cloud: Cloud) -> tuple[Plan, Outcomes]:
        sweep = CommandSweep(target, intent, mode, partial(choose, cloud), intent)
        deletes = await watch(sweep, cloud, target.spec)
        return sweep.plan, undrained or deletes

    plan, deletes = session.run(endpoints, remove)
    problems.warn_of(plan.spec, plan.facts)
    if isinstance(review, str):
        _report_no_match(wanted, plan, review, output)
    waits = f" once Ray is idle, waiting up to {format_duration(patience)}" if drains else ""
    _report(review, plan, deletes, f"would delete {wanted.name}{waits}", output)


def _the_one(wanted: Wanted, where: Where, plan: Plan, target: Target) -> Decision | str:
    """Return the decision on the one cluster that the name can mean, or else why there is none."""
    clusters, name = wanted.among(plan.facts), wanted.name
    if len(clusters) != 1:
        places, flags = tell_apart(clusters, where)
        return f"{name} is in {places}: pick one with {flags}" if clusters else f"there is no {name}"
    cluster, spec = clusters[0], plan.spec
    if plan.facts.failures and not wanted.location:
        unread = some_of(list(dict.fromkeys(_name_of(each, plan) for each in plan.facts.failures)))
        flags = (f"--project {cluster.project} " if spec.scope else "") + f"--region {cluster.region}"
        return f"{unread} may hold another {name}: pick this one with {flags}{where.narrowing_hint}"
    if decision := decision_on(cluster, plan):
        return decision
    why = why_unselected(cluster, spec)
    if target.policy_name:
        return f"the policy does not select {name}, and no flag overrides that: {why}"
    return f"{DEFAULTS_IN_USE}, and they do not select {name} ({why}): {PASS_A_POLICY}"


def _name_of(unread: Unread, plan: Plan) -> str:
    return (unread.project or "a project that was not found") if plan.spec.scope else unread.source


def _report_no_match(wanted: Wanted, plan: Plan, why: str, output: str) -> NoReturn:
    errors = problems.of_plan(plan, ())
    if not (clusters := wanted.among(plan.facts)):
        report_absent(wanted, plan, errors, output)
        leave(Exit.UNREAD)
    if output == "json":
        entries = (plain_entry(cluster, plan.spec) | {"message": f"refused: {why}"} for cluster in clusters)
        document.say_document(
            document.summary_of(plan, [], Outcomes(), plan=f"refused: {why}"), entries, errors
        )
    problems.complain_of(errors)
    terminal.remark("refused", why)
    leave(Exit.UNREAD if errors else Exit.REFUSED)


def _report(review: Review, plan: Plan, deletes: Outcomes, preview: str, output: str) -> NoReturn:
    decision, refusal = review.decision, review.refusal
    errors = review.problems(plan) + deletes.problems
    result = deletes.results.get(decision.cluster.identity)
    conclusion = (
        f"{result.outcome}: {result.detail}" if result else f"refused: {refusal}" if refusal else preview
    )
    if output == "json":
        unjudged = int(bool(review.unread))
        summary = document.summary_of(plan, [decision], deletes, plan=conclusion, unjudged=unjudged)
        document.say_document(summary, [document.entry_of(decision, deletes) | {"ends": review.ends}], errors)
    elif not refusal:
        terminal.say(terminal.safe(conclusion) if result else f"Dry run: {preview}. Add --yes to do so.")
    problems.complain_of(errors)
    if refusal:
        terminal.remark("refused", refusal)
    kept = refusal or (result and result.outcome in (Outcome.SPARED, Outcome.REPLACED))
    leave(deletes.exit, Exit.UNREAD if errors else Exit.DONE, Exit.REFUSED if kept else Exit.DONE)
