"""One policy's lock, so that of two runs that overlap only one sweeps it. Its age is by the store's clock."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from ray_reaper.backends.renewal import Renewal
from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.cloud.errors import CloudError
from ray_reaper.store import objects
from ray_reaper.store.interface import ABSENT, DamagedError, ObjectChangedError
from ray_reaper.store.state_objects import AsyncStore, StateObject

LOCK_SECONDS = 120
# We stop a minute before the lock expires, so that our last delete or write arrives in time.
_SAFE_FOR = 60.0
_RENEW_EVERY = 15.0
logger = logging.getLogger(__name__)


class PolicyLock:
    def __init__(self, store: AsyncStore, key: str, now: Callable[[], datetime]) -> None:
        self._store, self._object, self._now = store, StateObject(store, key, ABSENT), now
        self._body = objects.encode(holder=f"{socket.gethostname()}_{secrets.token_hex(8)}")
        self._renewed: Renewal | None = None
        # Reads the lock, and returns whether it is still ours. It raises CloudError if that cannot be told.
        self.confirm = SharedCall(self._confirm).fresh_answer

    def is_held(self) -> bool:
        """Return whether no other run can have taken the lock yet."""
        return self._renewed is not None and self._renewed.age(self._now()) < _SAFE_FOR

    async def acquire(self) -> bool:
        """Return False if another run has the lock. Raise CloudError."""
        if found := await self._object.stat():
            # A lock from the future, as a restored backup can leave, must not block until then.
            age = await self._store.call(self._store.blocking.now) - found.written
            if abs(age.total_seconds()) < LOCK_SECONDS:
                return False
        self._object.generation = found.generation if found else ABSENT
        return await self._write()

    async def keep_renewed(self) -> None:
        while self._renewed:
            await asyncio.sleep(_RENEW_EVERY)
            try:
                if not await self._write():
                    logger.warning("the lock %s was removed or taken over", self._object.url)
            except CloudError as error:
                logger.warning("the lock %s could not be renewed: %s", self._object.url, error)

    async def release(self) -> None:
        """A lock that cannot be removed runs out by itself."""
        self._renewed = None
        with suppress(CloudError):
            if generation := await self._own_generation():
                self._object.generation = generation
                await self._object.delete()

    async def _write(self) -> bool:
        sent = Renewal.sent(self._now())
        try:
            await self._object.write(self._body)
        except ObjectChangedError:
            # The change may be an earlier write of our own, whose answer was lost.
            if (generation := await self._own_generation()) is None:
                self._renewed = None
                return False
            self._object.generation = generation
            self._renewed = self._renewed or sent
        else:
            self._renewed = sent
        return True

    async def _confirm(self) -> bool:
        if await self._own_generation() is None:
            self._renewed = None
        return self.is_held()

    async def _own_generation(self) -> str | None:
        with suppress(DamagedError):
            if (found := await self._object.read(objects.MOST_BYTES)) and found[1] == self._body:
                return found[0].generation
        return None
