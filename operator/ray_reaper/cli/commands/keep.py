"""`ray-reaper keep`: an owner protects one cluster for a while."""

import asyncio
import getpass
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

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
from ray_reaper.cli.target_options import Where, projects_of_one_flag, where_options
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.store import Keep
from ray_reaper.store import objects
from ray_reaper.store.interface import ABSENT, DamagedError, Deadline, ObjectChangedError, ObjectInfo, Store
from ray_reaper.store.marker import require_store
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud

_LIMIT = f"a keep lasts at most {format_duration(objects.LONGEST_KEEP)}"
_WRONG_STORE = (
    "a keep binds only those that use its store: take --store from a notice, or from a policy's status.store"
)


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
            raise click.UsageError(f"--until: {_LIMIT}: write a time from now to {latest}")

        async def protect(cloud: Cloud) -> tuple[RayCluster, Keep]:
            cluster = _the_one(wanted, where, spec, await watch_listing(cloud, spec))
            key, end = objects.keep_key(cluster), until or length
            if end is None:
                return cluster, await _retried(partial(_release, opened_store, key, reason))
            _refuse_if_going(cluster, cluster)
            keep = await _retried(partial(_extend, opened_store, key, end, reason))
            with suppress(CloudError):  # a delete may have been sent between the listing and the write
                _refuse_if_going(cluster, await cloud.get(cluster))
            if not (await cloud.documents.refresh() or cloud.documents.stored):
                terminal.warn(f"no operator or `sweep` has its state in {url}, and {_WRONG_STORE}")
            return cluster, keep

        cluster, keep = session.run(endpoints, protect)

    if output == "json":
        which = {"name": cluster.name, "project": cluster.project, "region": cluster.region}
        terminal.say_json(which | {"until": format_time(keep.until), "by": keep.by, "reason": keep.reason})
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


def _refuse_if_going(cluster: RayCluster, found: RayCluster | None) -> None:
    if found is None or found.identity != cluster.identity or found.state == "STOPPING":
        why = "is being deleted (STOPPING) or has just gone, and no keep can undo that"
        raise CommandError(Exit.REFUSED, f"{cluster.name} {why}: `ray-reaper why` says who deleted it")


async def _retried(write: Callable[[], Keep]) -> Keep:
    return await asyncio.to_thread(retry_blocking, write)


def _extend(store: Store, key: str, end: datetime | timedelta, reason: str) -> Keep:
    """Write the keep unless a longer one is there, and return the one that stands."""
    deadline = Deadline(STORE_TIMEOUT)
    while True:
        with suppress(ObjectChangedError):  # someone else has just written one
            info, now = store.stat(key, deadline.left()), store.now(deadline.left())
            keep = Keep(end if isinstance(end, datetime) else now + end, _author(), reason)
            last = _read(store, info, deadline) if info else None
            if last and last.until > keep.until:
                terminal.remark("note", f"only --release shortens a keep, and it is kept {_describe(last)}")
                return last
            store.write(key, objects.encode_keep(keep), deadline.left(), info.generation if info else ABSENT)
            _note_replaced(last, now)
            return keep


def _release(store: Store, key: str, reason: str) -> Keep:
    """Write a keep that ends now, so that a release too records who and why."""
    deadline, last = Deadline(STORE_TIMEOUT), None
    keep = Keep(store.now(deadline.left()), _author(), reason)
    with suppress(CloudError):  # it is only for a note
        last = _read(store, info, deadline) if (info := store.stat(key, deadline.left())) else None
    store.write(key, objects.encode_keep(keep), STORE_TIMEOUT)
    _note_replaced(last, keep.until)
    return keep


def _note_replaced(last: Keep | None, now: datetime) -> None:
    if last and last.until > now:
        terminal.remark("note", f"it was kept {_describe(last)}")


def _read(store: Store, info: ObjectInfo, deadline: Deadline) -> Keep:
    """A damaged keep lasts as long as any can, as it does for a sweep. Other errors are raised."""
    try:
        data = store.read(info, objects.MOST_BYTES, deadline.left())
        return objects.capped(objects.decode_keep(data), info.written)
    except DamagedError as error:
        return objects.unreadable_keep(str(error), info.written)


def _describe(keep: Keep) -> str:
    return f"by {keep.by} until {format_time(keep.until)}" + (f": {keep.reason}" if keep.reason else "")


def _author() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = "someone"
    return f"{user}@{socket.gethostname()}"
