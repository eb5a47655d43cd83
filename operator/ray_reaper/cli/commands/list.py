"""`ray-reaper list`: every Ray cluster that is paid for, and what it costs."""

import asyncio
from dataclasses import replace

import click

from ray_reaper.cli import session
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.options import output_option
from ray_reaper.cli.output import document, problems, terminal
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cli.output.fleet import Fleet
from ray_reaper.cli.output.progress import showing, watch_listing
from ray_reaper.cli.output.starter import suggest_first_plan
from ray_reaper.cli.target import load_listing_spec
from ray_reaper.cli.target_options import Flags, every_project, policy_options, where_options
from ray_reaper.core.cluster import Identity
from ray_reaper.core.evidence.activity import Activity
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud
from ray_reaper.views.causes import locations_read

_RAYS_AT_ONCE = 32


@click.command("list", short_help="List the Ray clusters that you pay for. Start here.")
@where_options(every_project)
@policy_options
@click.option("--idle", is_flag=True, help="Ask Ray on each cluster whether it is unused, and since when.")
@click.option("--all-resources", is_flag=True, help="List the persistent resources without Ray too.")
@output_option("csv")
def command(flags: Flags, idle: bool, all_resources: bool, output: str) -> None:
    """List every Ray cluster, selected or not, dearest first.

    It needs no policy and no registry, and changes nothing.

    \b
    Examples:
      ray-reaper list --organization 88123 --all-regions --idle
      ray-reaper list --project acme-ml,acme-dev --region us-central1,us-east4 -o csv
    """
    spec = load_listing_spec(flags)

    async def survey(cloud: Cloud) -> Facts:
        facts = await watch_listing(cloud, spec)
        return await _with_activity(cloud, facts) if idle else facts

    # Only Vertex AI is read, so there is no need to check for an emulator mixed with a real service.
    facts = session.run(Endpoints.from_environment(), survey)
    fleet = Fleet(spec, facts, all_resources)
    errors = problems.of_listing(facts) + problems.by_cause(
        ("ray", cluster, str(answer))
        for cluster in fleet.clusters
        if isinstance(answer := facts.activity.get(cluster.identity), Failure)
    )
    if output == "json":
        document.say_document(fleet.summary(), map(fleet.entry, fleet.listed), errors)
    elif output == "csv":
        terminal.say_csv(fleet.as_csv())
    else:
        _say_text(fleet, flags)
    problems.warn_of(spec, facts)
    problems.complain_of(errors)
    leave(Exit.UNREAD if errors else Exit.DONE)


def _say_text(fleet: Fleet, flags: Flags) -> None:
    if fleet.clusters:
        terminal.say(fleet.as_text())
    elif locations_read(fleet.facts):
        terminal.say(f"no Ray clusters found in {describe_search(fleet.spec, fleet.facts)}")
    if fleet.without_ray:
        terminal.say(fleet.text_without_ray())
    if fleet.clusters and not flags.policies:
        terminal.say(suggest_first_plan(fleet.clusters, fleet.spec))


async def _with_activity(cloud: Cloud, facts: Facts) -> Facts:
    """Ask Ray on every running cluster, without the two-minute limit that a sweep has."""
    running = [cluster for cluster in facts.resources if cluster.may_run_ray]
    answers: dict[Identity, Activity] = {}
    waiting = iter(running)

    async def work() -> None:
        for cluster in waiting:
            answers[cluster.identity] = await cloud.ask_ray(cluster)

    with showing(lambda: f"asking Ray: {len(answers):,} of {len(running):,} clusters"):
        await asyncio.gather(*(work() for _ in range(_RAYS_AT_ONCE)))
    return replace(facts, now=cloud.now(), activity=answers, probed_at=facts.now)
