"""The store with retries for use on the event loop, and the objects under state/ that sweeps rewrite."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from ray_reaper.cloud.calls.retry import Attempts
from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.store.interface import ObjectInfo, Store, fetch
from ray_reaper.store.urls import is_bucket

_T = TypeVar("_T")
_TIMEOUT = 10.0
_BETWEEN_WRITES_TO_A_BUCKET = 1.05  # a bucket allows one write a second to an object


class AsyncStore:
    """A store for the event loop. `run` makes a blocking call without blocking the loop."""

    def __init__(self, store: Store, run: Callable[[Callable[[], Any]], Awaitable[Any]] = in_thread) -> None:
        self.blocking, self.url, self._run = store, store.url, run

    async def call(self, call: Callable[[float], _T]) -> _T:
        """`call` is passed its timeout. Raise CloudError once its retries are used up."""
        attempts = Attempts(_TIMEOUT)
        answer: _T = await attempts.retry(lambda: attempts.make(lambda left: self._run(partial(call, left))))
        return answer


class StateObject:
    """With a `generation`, a change succeeds only if the object is at it, or raises ObjectChangedError."""

    def __init__(self, store: AsyncStore, key: str, generation: str | None = None) -> None:
        self.url, self.generation = f"{store.url}/{key}", generation
        self._store, self._key = store, key
        self._changeable_at = -math.inf

    async def stat(self) -> ObjectInfo | None:
        return await self._store.call(partial(self._store.blocking.stat, self._key))

    async def read(self, most_bytes: int) -> tuple[ObjectInfo, bytes] | None:
        return await self._store.call(partial(fetch, self._store.blocking, self._key, most_bytes))

    async def write(self, data: bytes) -> ObjectInfo:
        await self._wait_until_changeable()
        write = partial(self._store.blocking.write, self._key, data, if_generation=self.generation)
        written = await self._store.call(write)
        self.generation = self.generation and written.generation
        if is_bucket(self.url):
            self._changeable_at = asyncio.get_running_loop().time() + _BETWEEN_WRITES_TO_A_BUCKET
        return written

    async def delete(self) -> None:
        await self._wait_until_changeable()
        await self._store.call(partial(self._store.blocking.delete, self._key, if_generation=self.generation))

    async def _wait_until_changeable(self) -> None:
        await asyncio.sleep(max(self._changeable_at - asyncio.get_running_loop().time(), 0))
