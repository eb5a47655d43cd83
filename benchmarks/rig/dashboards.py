"""A stand-in for many dashboards at once, in a process that shares no GIL with what is timed."""

import asyncio
import json
import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from urllib.parse import parse_qs

from aiohttp import web

from ray_reaper.sandbox.demo.dashboard import RayState


@dataclass
class Served:
    requests: Counter[str] = field(default_factory=Counter)  # by path
    size: int = 0  # of all replies, in bytes
    first: float = 0
    last: float = 0

    @property
    def seconds(self) -> float:
        """From the first request to the last reply."""
        return self.last - self.first


class Dashboards:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self.url: str = pipe.recv()

    def take_served(self) -> Served:
        """Return what was served since this was last asked."""
        self._pipe.send(None)
        served: Served = self._pipe.recv()
        return served


@contextmanager
def serving_dashboards(ray: RayState, latency: float = 0) -> Iterator[Dashboards]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(theirs, ray, latency), daemon=True)
    process.start()
    theirs.close()
    try:
        yield Dashboards(ours)
    finally:
        ours.close()
        process.join()


def _run(pipe: Connection, ray: RayState, latency: float) -> None:
    # It ends when the pipe closes, which happens however the parent ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        asyncio.run(_serve(pipe, ray, latency))


async def _serve(pipe: Connection, ray: RayState, latency: float) -> None:
    served = Served()
    jobs = json.dumps(ray.jobs).encode()  # once, since a long list would keep this process busy

    async def answer(request: web.BaseRequest) -> web.Response:
        served.first = served.first or time.monotonic()
        await asyncio.sleep(latency)
        status, reply = ray.reply(request.path, parse_qs(request.query_string))
        body = jobs if reply is ray.jobs else json.dumps(reply).encode()
        served.requests[request.path] += 1
        served.size += len(body)
        served.last = time.monotonic()
        return web.Response(status=status, body=body, content_type="application/json")

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    pipe.send(f"http://127.0.0.1:{runner.addresses[0][1]}")
    while True:
        await asyncio.to_thread(pipe.recv)
        pipe.send(served)
        served = Served()
