"""Reading leases, keeps and the pause. They are untrusted: a bad object affects only its own clusters."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ray_reaper.api.values.text import one_line
from ray_reaper.cloud.errors import CloudError, TransientError
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.store import Holder, Keep
from ray_reaper.store import objects
from ray_reaper.store.interface import Deadline, ObjectChangedError, ObjectInfo, Store, fetch
from ray_reaper.store.urls import is_bucket

_T = TypeVar("_T")

_MOST_REMEMBERED = 50_000
_FEW_CLUSTERS = 20  # up to this many, looking each up is quicker than listing every keep
_ONE_PAGE = 1000
_LOCATIONS_FOR_A_PAGE = 20  # a page must replace this many look-ups, since those run in parallel
_KEEPS_OF_ONE_NAME = 20  # earlier clusters of the same name left their keeps in the same folder
_HOLDERS_ALWAYS_READ = 10
_SECONDS_FOR_ONE_LEASE = 2.0
_CROWDED_LEASE_FIX = "use a new id for each run, and delete the old holders"


class KeepScan(NamedTuple):
    found: list[tuple[RayCluster, ObjectInfo]]
    unscanned: list[list[RayCluster]]  # the clusters that the scan did not reach, grouped by location


class Lookups:
    """Blocking, and safe to use from many threads."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # What each object held when it was last read, and its digest or generation then.
        self._decoded: dict[tuple[str, str], tuple[str, Any]] = {}

    def pause(self, deadline: Deadline) -> str | None:
        if (info := self._store.stat(objects.PAUSE, deadline.left())) is None:
            return None
        _, reason = self._load(info, objects.decode_pause, deadline)
        return reason if reason and isinstance(reason, str) else f"{self._store.url}/{objects.PAUSE} exists"

    def leases(self, labels: Sequence[str], deadline: Deadline) -> dict[str, tuple[Holder, ...] | Failure]:
        found: dict[str, tuple[Holder, ...] | Failure] = {}
        ids = []
        for label in labels:
            try:
                ids.append(objects.parse_lease_id(label))
            except ValueError as error:
                found[label] = Failure(str(error).rpartition(": ")[0], "label clusters with `held.labels`")
        folders = self._store.list_folders(objects.LEASES, ids, objects.MOST_HOLDERS + 1, deadline.left())
        return found | {name: self._lease(name, folders[name], deadline) for name in ids}

    def scan_keeps(self, clusters: Sequence[RayCluster], deadline: Deadline) -> KeepScan:
        """List a bucket's keeps a page at a time, so that one request covers many locations."""
        if len(clusters) <= _FEW_CLUSTERS or not is_bucket(self._store.url):
            return KeepScan([], _by_location(clusters))
        wanted = {objects.keep_key(cluster): cluster for cluster in clusters}
        keys, found = sorted(wanted), []
        for _ in range(1 + len(_by_location(clusters)) // _LOCATIONS_FOR_A_PAGE):
            # Each page starts just before the next key that is wanted, and so skips the keeps in between.
            page = self._store.list_prefix(f"{objects.KEEPS}/", _ONE_PAGE, deadline.left(), keys[0][:-1])
            found += [(wanted[info.key], info) for info in page if info.key in wanted]
            keys = keys[bisect_right(keys, page[-1].key) :] if len(page) == _ONE_PAGE else []
            if not keys:
                break
        return KeepScan(found, _by_location([wanted[key] for key in keys]))

    def listed_keeps(
        self, found: Sequence[tuple[RayCluster, ObjectInfo]], deadline: Deadline
    ) -> dict[Identity, Keep]:
        return {cluster.identity: self._keep(info, deadline) for cluster, info in found}

    def keeps(
        self, clusters: Sequence[RayCluster], now: datetime, deadline: Deadline
    ) -> dict[Identity, Keep]:
        """The clusters are all in one location."""
        parents, names = zip(*map(objects.keep_folder, clusters), strict=True)
        folders = self._store.list_folders(parents[0], names, _KEEPS_OF_ONE_NAME, deadline.left())
        found = {}
        for cluster, name in zip(clusters, names, strict=True):
            if isinstance(listed := folders[name], CloudError):
                found[cluster.identity] = objects.unreadable_keep(listed.failure.cause, now)
            elif listed and (info := self._find(objects.keep_key(cluster), listed, deadline)):
                found[cluster.identity] = self._keep(info, deadline)
        return found

    def _lease(
        self, name: str, listed: list[ObjectInfo] | CloudError, deadline: Deadline
    ) -> tuple[Holder, ...] | Failure:
        if isinstance(listed, CloudError):
            return Failure(f"the lease {name} cannot be read: {listed.failure.cause}", listed.failure.fix)
        if not listed:
            cause = f"the lease {name} is missing from {self._store.url}"
            return Failure(cause, "check that the launcher uses this store")
        if len(listed) > objects.MOST_HOLDERS:
            cause = f"the lease {name} has over {objects.MOST_HOLDERS} holders"
            return Failure(cause, _CROWDED_LEASE_FIX)
        holders: list[Holder] = []
        give_up_at = time.monotonic() + _SECONDS_FOR_ONE_LEASE
        for each in listed:
            # One lease must not use up the deadline. What was read is cached, so the next try gets further.
            if len(holders) > _HOLDERS_ALWAYS_READ and time.monotonic() > give_up_at:
                cause = f"the lease {name} has too many holders to read at once ({len(listed)})"
                return Failure(cause, _CROWDED_LEASE_FIX)
            info, fields = self._load(each, partial(objects.decode_holder, url=self._store.url), deadline)
            if isinstance(fields, Failure):
                cause = one_line(f"{info.key} is damaged or unreadable: {fields.cause}", 400)
                return Failure(cause, fields.fix or "delete that object")
            holders.append(Holder(info.written, *fields))
        return tuple(holders)

    def _find(self, key: str, listed: list[ObjectInfo], deadline: Deadline) -> ObjectInfo | None:
        if len(listed) == _KEEPS_OF_ONE_NAME:
            # The listing was cut at its limit, so the keep may exist beyond it.
            return self._store.stat(key, deadline.left())
        return next((each for each in listed if each.key == key), None)

    def _keep(self, info: ObjectInfo, deadline: Deadline) -> Keep:
        info, keep = self._load(info, objects.decode_keep, deadline)
        if isinstance(keep, Failure):
            return objects.unreadable_keep(keep.cause, info.written)
        return objects.capped(keep, info.written)

    def _load(
        self, info: ObjectInfo, decode: Callable[[bytes], _T], deadline: Deadline
    ) -> tuple[ObjectInfo, _T | Failure]:
        """Return what the object holds, with newer `info` if it has been written since it was listed."""
        # Cache by digest if there is one. Renewals write the same bytes, so they then need no download.
        name = (info.key.partition("/")[0], info.digest or info.key)
        version = info.digest or info.generation
        if (known := self._decoded.get(name)) and known[0] == version:
            return info, known[1]
        try:
            try:
                value = decode(self._store.read(info, objects.MOST_BYTES, deadline.left()))
            except ObjectChangedError:
                if fresh := fetch(self._store, info.key, objects.MOST_BYTES, deadline.left()):
                    return fresh[0], decode(fresh[1])
                raise TransientError(f"{info.key} was deleted while it was being read") from None
        except TransientError:
            raise
        except CloudError as error:
            return info, error.failure
        except ValueError:
            return info, Failure("its name is not one that ray-reaper writes")
        if len(self._decoded) >= _MOST_REMEMBERED:
            self._decoded.clear()
        self._decoded[name] = version, value
        return info, value


def _by_location(clusters: Sequence[RayCluster]) -> list[list[RayCluster]]:
    located = defaultdict(list)
    for cluster in clusters:
        located[cluster.project_number, cluster.region].append(cluster)
    return list(located.values())
