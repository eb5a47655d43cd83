"""`ray-reaper why`: one cluster's facts, the rules tried on them, and what would change the verdict."""

from typing import NoReturn

import click

from ray_reaper.cli import session
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.named.absent import report_absent
from ray_reaper.cli.named.departures import departure_entry, departure_lines, find_departures
from ray_reaper.cli.named.explanation import Explanation, explain
from ray_reaper.cli.named.lookup import Wanted
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import document, problems, terminal
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cli.output.outcomes import Outcomes, watch_preview
from ray_reaper.cli.target import Target
from ray_reaper.cli.target_options import Flags, target_options
from ray_reaper.core.plan import Plan
from ray_reaper.sweep.services import Cloud


@click.command("why", short_help="Explain one cluster's verdict, and what would change it.")
@click.argument("wanted", metavar="NAME", callback=parsed_by(Wanted.parse))
@target_options
@output_option()
def command(wanted: Wanted, flags: Flags, output: str) -> None:
    """Explain why a cluster is kept or reaped: the facts, each rule tried, and what would change it.

    NAME is a short name or a full resource name. For a cluster that is gone, it says when and why it went,
    from the store's history or the policy's status.

    \b
    Examples:
      ray-reaper why sf-ray-demand-3f2a9c81d0b4 --project acme-ml
      ray-reaper why sf-ray-demand-3f2a9c81d0b4 --policy policy.yaml -o json
    """
    target = wanted.target(flags)

    async def look(cloud: Cloud) -> tuple[Plan, list[Explanation]]:
        plan = await watch_preview(cloud, target.spec, target.holds)
        return plan, [await explain(cloud, cluster, plan, target) for cluster in wanted.among(plan.facts)]

    plan, explanations = session.run(target.endpoints(), look)
    problems.warn_of(plan.spec, plan.facts)
    if not explanations:
        _report_gone(wanted, flags, target, plan, output)
    decisions = [each.decision for each in explanations if each.decision]
    errors = problems.of_plan(plan, decisions)
    if output == "json":
        summary = document.summary_of(
            plan, decisions, Outcomes(), unmanaged=len(explanations) - len(decisions)
        )
        document.say_document(summary, (each.entry() for each in explanations), errors)
    else:
        terminal.say("\n\n".join("\n".join(each.lines()) for each in explanations))
    problems.complain_of(errors)
    leave(Exit.UNREAD if errors else Exit.DONE)


def _report_gone(wanted: Wanted, flags: Flags, target: Target, plan: Plan, output: str) -> NoReturn:
    departures, errors = find_departures(wanted, flags.where, target, plan.facts)
    errors += problems.of_plan(plan, ())
    if not departures:
        report_absent(wanted, plan, errors, output)
        if not target.store:
            terminal.remark("note", "with --store, `why` looks in the history for a cluster that is gone")
        leave(Exit.UNREAD)
    if output == "json":
        summary = document.summary_of(plan, [], Outcomes(), plan=f"{wanted.name} is gone")
        document.say_document(summary, map(departure_entry, departures), errors)
    else:
        terminal.say("\n\n".join("\n".join(departure_lines(line, plan.facts.now)) for line in departures))
    # A launcher may have used the name again, somewhere that was not searched.
    terminal.remark("note", f"no cluster has this name now in {describe_search(plan.spec, plan.facts)}")
    problems.complain_of(errors)
    leave(Exit.UNREAD if errors else Exit.DONE)
