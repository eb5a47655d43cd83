"""An object under state/ that a run reads, and then writes again and again."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ray_reaper.cloud.calls.retry import Attempts
from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.store.interface import ABSENT, ObjectInfo, Store, fetch
from ray_reaper.store.urls import is_bucket

_T = TypeVar("_T")

_TIMEOUT = 10.0
_BETWEEN_WRITES_TO_A_BUCKET = 1.05  # it takes one a second for each object


async def call_store(call: Callable[[float], _T]) -> _T:
    """Make a blocking call, which is told its timeout. Raise CloudError once its retries are used up."""
    attempts = Attempts(_TIMEOUT)
    return await attempts.retry(lambda: attempts.make(lambda timeout: in_thread(partial(call, timeout))))


class StateObject:
    """A change succeeds only if the object is as this last saw it. Otherwise ObjectChangedError is raised."""

    def __init__(self, store: Store, key: str) -> None:
        self.url = f"{store.url}/{key}"
        self.generation = ABSENT
        self._store, self._key = store, key
        self._changeable_at = -math.inf

    async def stat(self) -> ObjectInfo | None:
        return await call_store(partial(self._store.stat, self._key))

    async def read(self, most_bytes: int) -> tuple[ObjectInfo, bytes] | None:
        return await call_store(partial(fetch, self._store, self._key, most_bytes))

    async def write(self, data: bytes) -> None:
        await self._turn()
        write = partial(self._store.write, self._key, data, if_generation=self.generation)
        self.generation = (await call_store(write)).generation
        if is_bucket(self.url):
            self._changeable_at = asyncio.get_running_loop().time() + _BETWEEN_WRITES_TO_A_BUCKET

    async def delete(self) -> None:
        await self._turn()
        await call_store(partial(self._store.delete, self._key, if_generation=self.generation))
        self.generation = ABSENT

    async def _turn(self) -> None:
        await asyncio.sleep(max(self._changeable_at - asyncio.get_running_loop().time(), 0))
