"""`ray-reaper reap-clusters`: one sweep."""

from collections.abc import Iterator, Sequence

import click

from ray_reaper.api.status import Mode, Reason
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.cli import session
from ray_reaper.cli.authority import CommandSweep, check_authority
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import document, problems, terminal
from ray_reaper.cli.output.describe import describe_search, place_of
from ray_reaper.cli.output.outcomes import watch
from ray_reaper.cli.output.starter import first_plan
from ray_reaper.cli.target import DEFAULTS_IN_USE, Target, load_target
from ray_reaper.cli.target_options import Flags, target_options
from ray_reaper.core.cluster import why_unselected
from ray_reaper.core.cost.estimate import dollars, total_cost
from ray_reaper.core.decision import Decision
from ray_reaper.core.gate import Intent
from ray_reaper.core.plan import Plan
from ray_reaper.library.plans import DELETE_HEADING, KEEP_HEADING, header_lines, reap_plan_of, verdict_lines
from ray_reaper.library.settings import as_duration

_COUNT = click.IntRange(0, 1_000_000)


@click.command("reap-clusters", short_help="Show which clusters are orphans; with --yes, delete them.")
@target_options
@click.option(
    "--min-age-seconds",
    "min_age",
    type=float,
    metavar="N",
    callback=parsed_by(as_duration),
    help="A younger cluster is reaped only on proof that its launcher is done. Default: 1800.",
)
@click.option("--max-deletes", type=_COUNT, metavar="N", help="The most deletes to start. Default: 50.")
@click.option(
    "--max-no-header",
    type=_COUNT,
    metavar="N",
    help="If more clusters than this have no run in the registry, none of them is reaped. Default: 5.",
)
@click.option(
    "--yes", is_flag=True, help="Delete. Without it nothing is deleted, even if the policy has dryRun: false."
)
@output_option()
def command(
    flags: Flags,
    min_age: str | None,
    max_deletes: int | None,
    max_no_header: int | None,
    yes: bool,
    output: str,
) -> None:
    """Show which Ray clusters are orphans, and why the others stay.

    With --yes, each orphan is checked again, deleted, and watched until it is gone.

    \b
    Examples:
      ray-reaper reap-clusters --project acme-ml --all-regions --idle-ttl 4h
      ray-reaper reap-clusters --project acme-ml --region us-central1,us-east4
      ray-reaper reap-clusters --policy policy.yaml --yes
    """
    limits = {"maxDeletes": max_deletes, "maxNoHeader": max_no_header}
    target = load_target(flags, {"minAge": min_age, "limits": limits})
    spec, endpoints = target.spec, target.endpoints()
    mode = Mode.ENFORCE if yes else Mode.DRY_RUN
    check_authority(target, mode)
    if yes:
        _warn_of_ignored_fields(target)

    async def show(plan: Plan) -> Sequence[Decision]:
        if output == "text":
            terminal.say("\n".join(_plan_lines(plan, target)))
        problems.warn_of(spec, plan.facts)
        return () if plan.facts.store_pause else plan.due

    sweep = CommandSweep(target, "reap-clusters", mode, show, Intent.SWEEP)
    deletes = session.run(endpoints, lambda cloud: watch(sweep, cloud, spec))
    plan = sweep.plan
    errors = problems.of_plan(plan, plan.decisions) + deletes.problems
    summary = document.summary_of(plan, plan.decisions, deletes, unmanaged=len(plan.unmanaged))
    if output == "json":
        entries = (document.entry_of(decision, deletes) for decision in plan.decisions)
        document.say_document(summary, entries, errors)
        if plan.unmanaged and not target.policy_name:
            terminal.remark("note", f"{DEFAULTS_IN_USE}: {_describe_unselected(plan, target)}")
    elif deletes.results:
        terminal.say("\n".join(["", terminal.bold("outcome:"), *deletes.lines(spec), "", summary["plan"]]))
    elif plan.due and not plan.facts.store_pause:
        terminal.say(f"\nDry run: nothing was deleted. Add --yes to delete {_describe_due(plan)}.")
    problems.complain_of(errors)
    held = list(_why_held(plan))
    for why in held:
        terminal.remark("held", why)
    if pause := plan.facts.store_pause:
        terminal.remark("paused", f"{pause}; nothing is deleted until the pause is removed")
    refused = held or (yes and pause) or sweep.was_stopped
    leave(deletes.exit, Exit.UNREAD if errors else Exit.DONE, Exit.REFUSED if refused else Exit.DONE)


def _why_held(plan: Plan) -> Iterator[str]:
    if plan.breaker_tripped:
        fix = "check --dataset; if the registry is right, raise --max-no-header"
        yield f"too many clusters have no header (TooManyUnknown): {fix}"
    if plan.too_many_lapsed:
        fix = "check that launchers can write to the store; if they can, raise limits.maxLapsed"
        yield f"too many leases have lapsed (TooManyUnknown): {fix}"


def _warn_of_ignored_fields(target: Target) -> None:
    spec = target.spec
    warnings = [spec.warn_before, *(each.warn_before for each in spec.overrides or ())]
    warn_before = max(filter(None, warnings), default=spec.warn_before)
    fields = {
        "dryRun": spec.dry_run,
        f"confirmations ({spec.confirmations})": spec.confirmations > 1,
        f"warnBefore ({format_duration(warn_before)})": warn_before,
        "notify": spec.notify,
    }
    if target.policy_name and (ignored := [name for name, is_set in fields.items() if is_set]):
        terminal.warn(
            f"--yes deletes at once, and ignores the policy's {', '.join(ignored)}; "
            "on a schedule, use `ray-reaper sweep`, which obeys them"
        )


def _plan_lines(plan: Plan, target: Target) -> Iterator[str]:
    spec, reap_plan = plan.spec, reap_plan_of(plan, {})
    yield f"policy: {target.policy_name or target.why_no_policy}"
    if spec.scope:
        yield f"searched: {describe_search(spec, plan.facts)}"
    else:
        yield f"project: {spec.project}"
        yield from header_lines(reap_plan)
    for line in verdict_lines(reap_plan, lambda cluster: place_of(cluster, spec), spec.prices):
        yield terminal.bold(line) if line.startswith((DELETE_HEADING, KEEP_HEADING)) else line
    if not target.policy_name:
        yield from _suggest_connected_ttl(plan)
    if plan.unmanaged:
        yield from ("", terminal.safe(_describe_unselected(plan, target)))
    elif not (plan.decisions or spec.scope or spec.all_regions):
        yield "there may be some in other regions: try --all-regions"


def _suggest_connected_ttl(plan: Plan) -> Iterator[str]:
    """Open notebooks are often the dearest waste, and --idle-ttl alone never reaps them."""
    costs = [
        decision.hourly_cost
        for decision in plan.decisions
        if decision.reason is Reason.BUSY and (case := decision.ruling.case).unused_since
        if case.lifetime.source == "policy" and case.lifetime.idle and not case.lifetime.connected.ends
    ]
    if costs:
        kept = f"kept only by an open notebook: {counted(len(costs), 'cluster')}{_describe_cost(', ', costs)}"
        yield from ("", f"{kept}; to judge those too, add --connected-idle-ttl 24h")


def _describe_unselected(plan: Plan, target: Target) -> str:
    first = plan.unmanaged[0]
    count = counted(len(plan.unmanaged), "other Ray cluster" if plan.decisions else "Ray cluster")
    ways = f"pass --policy FILE, or go by idle time: {first_plan(plan.spec)}"
    fix = "see `ray-reaper list`" if target.policy_name else f"to judge other launchers' clusters, {ways}"
    return f"not selected: {count}, such as {first.name} ({why_unselected(first, plan.spec)}); {fix}"


def _describe_due(plan: Plan) -> str:
    costs = [decision.hourly_cost for decision in plan.due]
    return counted(len(costs), "cluster") + _describe_cost(" and save ", costs)


def _describe_cost(prefix: str, costs: Sequence[float | None]) -> str:
    total = dollars(total_cost(costs) or None)
    return f"{prefix}{'over' if None in costs else 'about'} ${total}/h" if total else ""
