"""Sharing one call among concurrent callers, if its answer is recent enough for each."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")

_GATHERING = 0.02
_MOST_GATHERINGS = 25


class SharedCall(Generic[_T]):
    """Shares a call's answer, or its error, and forgets it `keep` seconds after it came."""

    def __init__(self, call: Callable[[], Awaitable[_T]], keep: float = _GATHERING) -> None:
        self._call = call
        self._keep = keep
        self._latest: tuple[float, asyncio.Future[_T]] | None = None
        self._callers: dict[asyncio.Future[_T], int] = {}
        self._expiry: asyncio.TimerHandle | None = None
        self._arrivals = 0
        self._gathering: asyncio.Future[None] | None = None

    async def answer(self, asked_since: float) -> _T:
        """Return an answer that was asked for at or after `asked_since`, on the loop's clock."""
        if self._latest is None or self._latest[0] < asked_since:
            self.forget()
            self._latest = asyncio.get_running_loop().time(), asyncio.ensure_future(self._call())
            self._latest[1].add_done_callback(self._on_done)
        call = self._latest[1]
        self._callers[call] = self._callers.get(call, 0) + 1
        try:
            # One caller's cancellation must not fail the others. `shield` would then log the call's error.
            await asyncio.wait([call])
            return call.result()
        finally:
            self._callers[call] -= 1
            if not self._callers[call]:
                del self._callers[call]
                if call.cancel() and self._is_latest(call):
                    self.forget()

    async def fresh_answer(self) -> _T:
        """Return an answer that was asked for after now. Callers that arrive together share it."""
        arrived = asyncio.get_running_loop().time()
        self._arrivals += 1
        if self._gathering is None or self._gathering.done():
            self._gathering = asyncio.ensure_future(self._gather())
        await asyncio.shield(self._gathering)
        # Add a margin: an earlier call may have begun at the same clock reading as this caller arrived.
        return await self.answer(arrived + _GATHERING / 100)

    async def _gather(self) -> None:
        """Wait until callers stop arriving: in a busy process, concurrent deletes come one by one."""
        for _ in range(_MOST_GATHERINGS):
            arrivals = self._arrivals
            await asyncio.sleep(_GATHERING)
            if self._arrivals == arrivals:
                return

    def forget(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._latest = self._expiry = None

    def _is_latest(self, call: asyncio.Future[_T]) -> bool:
        return self._latest is not None and self._latest[1] is call

    def _on_done(self, call: asyncio.Future[_T]) -> None:
        if not call.cancelled():
            call.exception()  # or asyncio would log it as never retrieved once every caller has left
        if self._is_latest(call):
            self._expiry = call.get_loop().call_later(self._keep, self.forget)
