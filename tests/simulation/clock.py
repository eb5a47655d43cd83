"""An event loop whose clock jumps to the next timer. It starts at 0, which is `NOW` on the wall."""

import asyncio
import itertools
from collections import deque
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from heapq import heappop, heappush

NOW = datetime(2026, 12, 25, 9, tzinfo=UTC)  # a Friday


class _Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.callback = self.arguments = None


class VirtualLoop(asyncio.AbstractEventLoop):
    """It has no sockets and no threads, so nothing that runs on it can wait for real time.

    asyncio's own loop would serve, but spends a sixth of a simulation on what is left out here.
    """

    def __init__(self, on_error):
        self.call_exception_handler = on_error
        self._now = 0.0
        self._ready = deque()
        self._timers = []
        self._order = itertools.count()

    def time(self):
        return self._now

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self, **options)

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(handle := _Handle(callback, arguments, context))
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        heappush(self._timers, (when, next(self._order), handle := _Handle(callback, arguments, context)))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._now + delay, callback, *arguments, context=context)

    async def run_in_executor(self, executor, call, *arguments):
        return call(*arguments)

    def run_until_complete(self, coroutine):
        task, ready, timers = self.create_task(coroutine), self._ready, self._timers
        asyncio._set_running_loop(self)
        try:
            while ready or not task.done():
                if ready:
                    handle = ready.popleft()
                else:
                    assert timers, "everything waits, and no timer is set"
                    when, _, handle = heappop(timers)
                    self._now = max(self._now, when)
                if handle.callback:
                    try:
                        handle.context.run(handle.callback, *handle.arguments)
                    except Exception as error:
                        self.call_exception_handler({"exception": error})
        finally:
            asyncio._set_running_loop(None)
        return task.result()


def now():
    return asyncio.get_running_loop().time()


def later(seconds, callback, *arguments):
    asyncio.get_running_loop().call_later(seconds, callback, *arguments)


@lru_cache(maxsize=4096)
def on_the_wall(moment):
    return None if moment is None else NOW + timedelta(seconds=moment)


@lru_cache(maxsize=4096)
def stamp(wall_time):
    return f"{wall_time:%Y-%m-%dT%H:%M:%SZ}"


def moment_of(text):
    return (datetime.fromisoformat(text) - NOW).total_seconds()
