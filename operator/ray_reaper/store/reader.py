"""Reading a sweep's evidence from the store. The cost grows with the clusters, not with the store."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.store import LEASE_LABEL, StoreEvidence
from ray_reaper.store.interface import Deadline, Store, out_of_time
from ray_reaper.store.lookups import Lookups
from ray_reaper.store.marker import require_store

_T = TypeVar("_T")
_K = TypeVar("_K")
_V = TypeVar("_V")

_THREADS = 32
# Fewer for one reading, so that a large plan leaves threads for the second looks.
_THREADS_EACH = 8
_BATCH = 100
_DOWNLOADS = 10  # in one batch, since each is a request


class StoreReader:
    """One for each process: it bounds the threads, and remembers the objects that it has read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lookups = Lookups(store)
        self._threads = asyncio.Semaphore(_THREADS)

    async def read(self, clusters: Sequence[RayCluster], timeout: float) -> StoreEvidence:
        """Make one attempt. Raise CloudError only if the store as a whole cannot be read."""
        try:
            async with asyncio.timeout(timeout):
                return await self._read(clusters, Deadline(timeout))
        except TimeoutError:
            raise out_of_time() from None

    async def _read(self, clusters: Sequence[RayCluster], deadline: Deadline) -> StoreEvidence:
        lookups = self._lookups
        # Read the clock before the leases. Otherwise a slow reading would make them seem older.
        now = await self._call(lambda: self._store.now(deadline.left()))
        await self._call(lambda: require_store(self._store, deadline.left()))

        ids = sorted({cluster.labels[LEASE_LABEL] for cluster in clusters if LEASE_LABEL in cluster.labels})
        leases = await self._merged([partial(lookups.leases, batch, deadline) for batch in _batches(ids)])

        scan = await self._call(partial(lookups.scan_keeps, clusters, deadline))
        unscanned = [batch for together in scan.unscanned for batch in _batches(together)]
        keeps = await self._merged(
            [partial(lookups.listed_keeps, batch, deadline) for batch in _batches(scan.found, _DOWNLOADS)]
            + [partial(lookups.keeps, batch, now, deadline) for batch in unscanned]
        )

        paused = await self._call(partial(lookups.pause, deadline))
        # Check again: if the directory was unmounted meanwhile, it seemed to have no keeps and no pause.
        await self._call(lambda: require_store(self._store, deadline.left()))
        return StoreEvidence(now, paused, leases, keeps)

    async def _call(self, call: Callable[[], _T]) -> _T:
        async with self._threads:
            return await in_thread(call)

    async def _merged(self, calls: Sequence[Callable[[], dict[_K, _V]]]) -> dict[_K, _V]:
        """Make the calls a few at a time, and merge their answers. The first error stops the rest."""
        merged: dict[_K, _V] = {}
        waiting = iter(calls)

        async def work() -> None:
            for call in waiting:
                merged.update(await self._call(call))

        workers = [asyncio.create_task(work()) for _ in range(min(_THREADS_EACH, len(calls)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return merged


def _batches(items: Sequence[_T], size: int = _BATCH) -> Iterator[Sequence[_T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
