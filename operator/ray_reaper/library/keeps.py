"""An owner protects one cluster for a while: what `ray-reaper keep` and `ray_reaper.keep` share."""

import asyncio
import getpass
import logging
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.api.values.places import ALL_REGIONS
from ray_reaper.api.values.text import some_of
from ray_reaper.api.values.times import format_time
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.tls import check_ca_file
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.store import Keep
from ray_reaper.core.wanted import Wanted
from ray_reaper.library.background import run_in_background
from ray_reaper.library.settings import PROJECT_ENV, endpoints_for, read_environment
from ray_reaper.library.sweeps import UnreadableError
from ray_reaper.store import objects
from ray_reaper.store.interface import ABSENT, DamagedError, Deadline, ObjectChangedError, ObjectInfo, Store
from ray_reaper.store.marker import require_store
from ray_reaper.store.urls import STORE_ENV, open_store
from ray_reaper.sweep.locations import list_clusters
from ray_reaper.sweep.services import Cloud, connect

LIMIT = f"a keep lasts at most {format_duration(objects.LONGEST_KEEP)}"
_TIMEOUT = 20.0

logger = logging.getLogger(__name__)


class TooLateError(RuntimeError):
    """The cluster is being deleted."""


def parse_length(text: str) -> timedelta:
    if not timedelta(0) < (length := parse_duration(text)) <= objects.LONGEST_KEEP:
        raise ValueError(f"{LIMIT}, and more than 0: write 3d, say, and keep it again before then")
    return length


def parse_reason(text: str) -> str:
    if len(text) > objects.LONGEST_REASON:
        raise ValueError(f"the reason has {len(text):,} characters: write at most {objects.LONGEST_REASON}")
    return text.strip()


def keep(
    name: str,
    duration: str | timedelta,
    *,
    project: str | None = None,
    region: str | None = None,
    store: str | None = None,
    reason: str = "",
) -> datetime:
    """Protect a cluster from every policy that uses the store, and return when its keep ends.

    `name` is a short name or a full resource name, and `duration` is such as "3h". A longer keep stands.
    Left out, the project is SF_PROJECT_ID, the store is RAY_REAPER_STORE, and every region is searched.

    Raise ValueError for a bad argument, LookupError if there is no such cluster, and RuntimeError if it
    is being deleted, or if Vertex AI or the store fails (UnreadableError).
    """
    wanted, reason = Wanted.parse(name), parse_reason(reason)
    length = parse_length(f"{duration.total_seconds():f}s" if isinstance(duration, timedelta) else duration)
    spec = _search_for(wanted, project, region)
    endpoints = endpoints_for(spec, store)
    if not endpoints.store:
        raise ValueError(f'no store is given: pass store="gs://BUCKET", or set {STORE_ENV}, to the reaper\'s')

    async def protect(opened: Store) -> Keep:
        async with connect(endpoints) as cloud:
            cluster = _the_one(wanted, spec, await list_clusters(cloud, spec))
            return await Keeper(opened, reason, logger.warning, logger.warning).keep(cloud, cluster, length)

    try:
        check_ca_file()
        with closing(open_store(endpoints.store)) as opened:
            require_store(opened, _TIMEOUT)
            return run_in_background(lambda: protect(opened)).until
    except CloudError as error:
        raise UnreadableError(f"{wanted.name} is not kept: {error}") from None


def _search_for(wanted: Wanted, project: str | None, region: str | None) -> PolicySpec:
    default_project, default_region = wanted.location or (read_environment().project_id, ALL_REGIONS)
    if not (project := default_project if project is None else project):
        raise ValueError(f'no project is given: pass project="acme-ml", or set {PROJECT_ENV}')
    where = {"project": project, "regions": [default_region if region is None else region]}
    return PolicySpec.parse(where | {"selector": {"matchAll": True}, "idleTTL": "never"}, path="keep")


def _the_one(wanted: Wanted, spec: PolicySpec, facts: Facts) -> RayCluster:
    named = [cluster for cluster in wanted.among(facts) if cluster.is_ray]
    if len(named) > 1:
        raise ValueError(f"there is a {wanted.name} in {some_of([c.region for c in named])}: pass region=")
    if unread := facts.failures:
        problem = f"{some_of([each.source for each in unread])} could not be read: {unread[0].failure}"
        if not named:
            raise UnreadableError(f"{wanted.name} was not found, and {problem}")
        logger.warning("check that this is your %s, in %s, since %s", wanted.name, named[0].region, problem)
    if not named:
        where = f"{spec.project} ({'any region' if spec.all_regions else spec.regions[0]})"
        raise LookupError(f"no Ray cluster {wanted.name} was found in {where}; {wanted.hint(facts)}")
    return named[0]


@dataclass(frozen=True, slots=True)
class Keeper:
    """Writes keeps. `note` and `warn` are told what the owner should know of one."""

    store: Store
    reason: str
    note: Callable[[str], None]
    warn: Callable[[str], None]

    async def keep(self, cloud: Cloud, cluster: RayCluster, end: datetime | timedelta) -> Keep:
        """Write the keep unless a longer one is there, and return the one that stands."""
        _refuse_if_being_deleted(cluster, cluster)
        kept = await asyncio.to_thread(retry_blocking, lambda: self._extend(objects.keep_key(cluster), end))
        with suppress(CloudError):  # a delete may have been sent between the listing and the write
            _refuse_if_being_deleted(cluster, await cloud.get(cluster))
        if not (await cloud.documents.refresh() or cloud.documents.stored):
            self.warn(
                f"no operator or `sweep` has its state in {self.store.url}, and a keep binds only those that "
                "use its store: take the store from a notice, or from a policy's status.store"
            )
        return kept

    async def release(self, cluster: RayCluster) -> Keep:
        """Write a keep that ends now, so that a release too records who and why."""
        return await asyncio.to_thread(retry_blocking, lambda: self._release(objects.keep_key(cluster)))

    def _extend(self, key: str, end: datetime | timedelta) -> Keep:
        store, deadline = self.store, Deadline(_TIMEOUT)
        while True:
            with suppress(ObjectChangedError):  # someone else has just written one
                info, now = store.stat(key, deadline.left()), store.now(deadline.left())
                new = Keep(end if isinstance(end, datetime) else now + end, _author(), self.reason)
                last = _read(store, info, deadline) if info else None
                if last and last.until > new.until:
                    self.note(f"only --release shortens a keep, and it is kept {_describe(last)}")
                    return last
                store.write(
                    key, objects.encode_keep(new), deadline.left(), info.generation if info else ABSENT
                )
                self._note_replaced(last, now)
                return new

    def _release(self, key: str) -> Keep:
        store, deadline, last = self.store, Deadline(_TIMEOUT), None
        ended = Keep(store.now(deadline.left()), _author(), self.reason)
        with suppress(CloudError):  # the old keep is read only to mention it
            last = _read(store, info, deadline) if (info := store.stat(key, deadline.left())) else None
        store.write(key, objects.encode_keep(ended), _TIMEOUT)
        self._note_replaced(last, ended.until)
        return ended

    def _note_replaced(self, last: Keep | None, now: datetime) -> None:
        if last and last.until > now:
            self.note(f"it was kept {_describe(last)}")


def _refuse_if_being_deleted(cluster: RayCluster, found: RayCluster | None) -> None:
    if found is None or found.identity != cluster.identity or found.state == "STOPPING":
        why = "is being deleted (STOPPING) or has just gone, and no keep can undo that"
        raise TooLateError(f"{cluster.name} {why}: `ray-reaper why` says who deleted it")


def _read(store: Store, info: ObjectInfo, deadline: Deadline) -> Keep:
    """A damaged keep lasts as long as any can, as it does for a sweep. Other errors are raised."""
    try:
        data = store.read(info, objects.MOST_BYTES, deadline.left())
        return objects.capped(objects.decode_keep(data), info.written)
    except DamagedError as error:
        return objects.unreadable_keep(str(error), info.written)


def _describe(kept: Keep) -> str:
    return f"by {kept.by} until {format_time(kept.until)}" + (f": {kept.reason}" if kept.reason else "")


def _author() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = "someone"
    return f"{user}@{socket.gethostname()}"
