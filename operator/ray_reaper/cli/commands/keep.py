"""`ray-reaper keep`: an owner protects one cluster for a while."""

import getpass
import socket
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

import click

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.api.values.places import ALL_REGIONS
from ray_reaper.api.values.times import format_time, parse_until
from ray_reaper.cli import session
from ray_reaper.cli.exits import CommandError, Exit
from ray_reaper.cli.named.lookup import Wanted, tell_apart
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import problems, terminal
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cli.output.progress import watch_listing
from ray_reaper.cli.store_option import STORE_TIMEOUT, opened, required, store_option
from ray_reaper.cli.target import starter_spec
from ray_reaper.cli.target_options import Where, last_project, where_options
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.store import Keep
from ray_reaper.store import objects
from ray_reaper.store.interface import Store, fetch
from ray_reaper.store.marker import require_store
from ray_reaper.sweep.endpoints import Endpoints

_LIMIT = f"a keep lasts at most {format_duration(objects.LONGEST_KEEP)}"


def _length(text: str) -> timedelta:
    if not timedelta(0) < (length := parse_duration(text)) <= objects.LONGEST_KEEP:
        raise ValueError(f"{_LIMIT}, and more than 0: write 3d, say, and keep it again before then")
    return length


def _reason(text: str) -> str:
    if len(text) > objects.LONGEST_REASON:
        raise ValueError(f"it has {len(text):,} characters: write at most {objects.LONGEST_REASON}")
    return text.strip()


@click.command("keep", short_help="Protect one cluster for up to 30 days.")
@click.argument("wanted", metavar="NAME", callback=parsed_by(Wanted.parse))
@click.option("--for", "length", metavar="DURATION", callback=parsed_by(_length), help="Such as 12h or 3d.")
@click.option(
    "--until",
    metavar="DATE",
    callback=parsed_by(parse_until),
    help="To the end of that day in UTC, or to a time with its offset.",
)
@click.option("--release", is_flag=True, help="End the keep now.")
@click.option(
    "--reason", metavar="TEXT", default="", callback=parsed_by(_reason), help="Shown with the keep."
)
@where_options(last_project, default_region="every region")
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
    """Protect a cluster from every policy that uses the store. A new keep replaces the cluster's last.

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
            raise click.UsageError(f"--until: {_LIMIT}: write a time from now to {latest}")
        facts = session.run(endpoints, lambda cloud: watch_listing(cloud, spec))
        cluster = _the_one(wanted, where, spec, facts)
        now = opened_store.now(STORE_TIMEOUT)  # again, since the search takes time
        keep = Keep(until or now + (length or timedelta(0)), _author(), reason)
        key = objects.keep_key(cluster)
        replaced = _keep_at(opened_store, key)
        # A release is a keep that ends now, so that it too records who and why.
        retry_blocking(lambda: opened_store.write(key, objects.encode_keep(keep), STORE_TIMEOUT))

    if replaced and replaced.until > now:
        why = f": {replaced.reason}" if replaced.reason else ""
        terminal.remark("note", f"it was kept by {replaced.by} until {format_time(replaced.until)}{why}")
    if output == "json":
        which = {"name": cluster.name, "project": cluster.project, "region": cluster.region}
        terminal.say_json(which | {"until": format_time(keep.until), "by": keep.by, "reason": reason})
    else:
        state = "has no keep now" if release else f"is kept until {format_time(keep.until)}"
        terminal.say(terminal.safe(f"{cluster.name} ({cluster.project}, {cluster.region}) {state}"))


def _search_for(wanted: Wanted, where: Where) -> PolicySpec:
    where = wanted.filled_in(where)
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
    if problems.any_was_read(facts) or not errors:
        near = wanted.near_names(cluster for cluster in facts.resources if cluster.is_ray)
        hint = f"did you mean {' or '.join(near)}?" if near else "see `ray-reaper list`"
        lines.insert(0, f"no Ray cluster {wanted.name} was found in {describe_search(spec, facts)}; {hint}")
    raise CommandError(Exit.UNREAD, *lines)


def _keep_at(store: Store, key: str) -> Keep | None:
    with suppress(CloudError):  # it is only for a note
        if found := fetch(store, key, objects.MOST_BYTES, STORE_TIMEOUT):
            return objects.capped(objects.decode_keep(found[1]), found[0].written)
    return None


def _author() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = "someone"
    return f"{user}@{socket.gethostname()}"
