"""`ray-reaper keep`: an owner protects one cluster for a while."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import click

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.places import ALL_REGIONS
from ray_reaper.api.values.times import format_time, parse_until
from ray_reaper.cli import session
from ray_reaper.cli.exits import CommandError, Exit
from ray_reaper.cli.named.lookup import filled_in, tell_apart
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import problems, terminal
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cli.output.progress import watch_listing
from ray_reaper.cli.store_option import STORE_TIMEOUT, opened, required, store_option
from ray_reaper.cli.target import starter_spec
from ray_reaper.cli.target_options import Where, projects_of_one_flag, where_options
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.store import Keep
from ray_reaper.core.wanted import Wanted
from ray_reaper.library.keeps import LIMIT, Keeper, TooLateError, parse_length, parse_reason
from ray_reaper.store import objects
from ray_reaper.store.marker import require_store
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud
from ray_reaper.views.causes import locations_read, name_of


@click.command("keep", short_help="Protect one cluster for up to 30 days.")
@click.argument("wanted", metavar="NAME", callback=parsed_by(Wanted.parse))
@click.option(
    "--for", "length", metavar="DURATION", callback=parsed_by(parse_length), help="Such as 12h or 3d."
)
@click.option(
    "--until",
    metavar="DATE",
    callback=parsed_by(parse_until),
    help="To the end of that day in UTC, or to a time with its offset.",
)
@click.option("--release", is_flag=True, help="End the keep now.")
@click.option(
    "--reason", metavar="TEXT", default="", callback=parsed_by(parse_reason), help="Shown with the keep."
)
@where_options(projects_of_one_flag, default_region="every region")
@store_option
@output_option()
def command(
    wanted: Wanted,
    length: timedelta | None,
    until: datetime | None,
    release: bool,
    reason: str,
    where: Where,
    store: str | None,
    output: str,
) -> None:
    """Protect a cluster from every policy that uses the store. Only --release shortens a keep.

    NAME is a short name or a full resource name.

    \b
    Examples:
      ray-reaper keep ray-cluster-tuning --project acme-ml --for 3d --reason "runs over the weekend"
      ray-reaper keep ray-cluster-tuning --project acme-ml --release
    """
    if [length is not None, until is not None, release].count(True) != 1:
        raise click.UsageError("pass one of --for 3d, --until DATE and --release")
    url, endpoints = required(store), Endpoints.from_environment(store)
    spec = _search_for(wanted, where)
    endpoints.check_store()
    with opened(url) as opened_store:
        require_store(opened_store, STORE_TIMEOUT)
        now = opened_store.now(STORE_TIMEOUT)
        if until and not now < until <= now + objects.LONGEST_KEEP:
            latest = format_time(now + objects.LONGEST_KEEP)
            raise click.UsageError(f"--until: {LIMIT}: write a time from now to {latest}")

        async def protect(cloud: Cloud) -> tuple[RayCluster, Keep]:
            cluster = _the_one(wanted, where, spec, await watch_listing(cloud, spec))
            keeper = Keeper(opened_store, reason, partial(terminal.remark, "note"), terminal.warn)
            end = until or length
            return cluster, await (keeper.keep(cloud, cluster, end) if end else keeper.release(cluster))

        try:
            cluster, keep = session.run(endpoints, protect)
        except TooLateError as error:
            raise CommandError(Exit.REFUSED, str(error)) from None

    if output == "json":
        which = {"name": cluster.name, "project": cluster.project, "region": cluster.region}
        terminal.say_json(which | {"until": format_time(keep.until), "by": keep.by, "reason": keep.reason})
    else:
        state = "has no keep now" if release else f"is kept until {format_time(keep.until)}"
        terminal.say(terminal.safe(f"{name_of(cluster)} {state}"))


def _search_for(wanted: Wanted, where: Where) -> PolicySpec:
    where = filled_in(wanted, where)
    spec = starter_spec(replace(where, regions=where.regions or (ALL_REGIONS,)))
    wanted.check_region(spec)
    return spec


def _the_one(wanted: Wanted, where: Where, spec: PolicySpec, facts: Facts) -> RayCluster:
    named, errors = [cluster for cluster in wanted.among(facts) if cluster.is_ray], problems.of_listing(facts)
    if len(named) > 1:
        places, flags = tell_apart(named, where)
        raise CommandError(Exit.USAGE, f"there is a {wanted.name} in {places}: pass {flags}")
    if named:
        if errors:
            terminal.warn(f"not every place could be searched, so check that this is your {wanted.name}")
        return named[0]
    lines = problems.in_brief(errors)
    if locations_read(facts) or not errors:
        searched = describe_search(spec, facts)
        lines.insert(0, f"no Ray cluster {wanted.name} was found in {searched}; {wanted.hint(facts)}")
    raise CommandError(Exit.UNREAD, *lines)
