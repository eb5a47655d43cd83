"""One request to the dashboard: GET only, no redirects, and the reply is never logged or quoted."""

import asyncio
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial

import aiohttp

from ray_reaper.cloud.ray.reading import OVERLOADED, Reading
from ray_reaper.cloud.ray.records import MalformedError, RecordParser
from ray_reaper.cloud.ray.routes import Route
from ray_reaper.cloud.tls import tls_error
from ray_reaper.core.evidence.failure import Failure

# The most that is parsed before other tasks get their turn: a millisecond or two.
_SLICE = 32 << 10
_RAYS_ERROR = b'{"result": false'

_IN_THE_WAY = "a login page or a proxy may be in the way"
_NO_PATH = "check that DNS, the firewall and any proxy let ray-reaper reach *.googleusercontent.com:443"
_FIXES = {
    401: "check that the credentials are valid and have the cloud-platform scope",
    403: (
        "let this identity open the Ray dashboard: grant it roles/aiplatform.user in the cluster's project, "
        "and check any VPC Service Controls perimeter"
    ),
    404: "the cluster may be starting or going away",
    429: "too many requests reach the dashboard: try again later, or raise `interval`",
}


async def fetch(
    session: aiohttp.ClientSession,
    base: str,
    headers: Mapping[str, str],
    route: Route,
    reading: Reading,
    parsing: asyncio.Lock,
) -> None:
    """Fill in `reading`. If this is cancelled, it stays unfinished and keeps the work that it has seen."""
    url = base + route.path + route.query
    try:
        async with session.get(url, headers=headers, allow_redirects=False) as response:
            reading.status = response.status
            if response.status == 200:
                await _read(response, route, reading, parsing)
            elif response.status not in route.absent_with:
                await _note_status(response, reading)
    except (aiohttp.ClientError, OSError) as error:
        # Only the type: the text of such an error can quote the reply.
        kind = type(error).__name__
        if reading.ray_answered:
            reading.failure = Failure(f"the reply from {route.path} was cut off ({kind})", OVERLOADED)
        elif named := tls_error(error, "the dashboard"):
            reading.failure = named.failure
        else:
            reading.add_failure(f"the dashboard could not be reached ({kind})", _NO_PATH)
    reading.finished = True


async def _note_status(response: aiohttp.ClientResponse, reading: Reading) -> None:
    status = response.status
    fix = _FIXES.get(status, OVERLOADED if status >= 500 else _IN_THE_WAY)
    reading.add_failure(f"{reading.route} answered {status}", fix)
    if status == 429 or status >= 500:
        # Ray's own error means that its head is up, and jobs may be running under it.
        reading.ray_answered = await response.content.read(len(_RAYS_ERROR)) == _RAYS_ERROR


async def _read(
    response: aiohttp.ClientResponse, route: Route, reading: Reading, parsing: asyncio.Lock
) -> None:
    reading.ray_answered = True
    outermost = dict if route.records_at else route.records_in
    slices = _Gzip().slices if response.headers.get("Content-Encoding") == "gzip" else _slices
    parser = RecordParser(route.records_at, route.fields, partial(route.take, reading), route.note_nested)
    with closing(parser):
        try:
            # Take everything that has arrived, since aiohttp drops its buffer if the connection breaks.
            while arrived := await response.content.readany():
                for text in slices(arrived):
                    # One slice in each turn of the event loop, however many long replies are arriving.
                    async with parsing:
                        parser.feed(text)
                        await asyncio.sleep(0)
            parser.finish()
        except MalformedError as error:
            if parser.outermost is outermost:
                reading.failure = Failure(f"the reply from {route.path} {error}")
                return
    if parser.found is not route.records_in:
        reading.ray_answered, reading.work, reading.omitted, reading.sessions = False, [], 0, []
        reading.failure = Failure(f"the reply from {route.path} is not Ray's", _IN_THE_WAY)
    else:
        route.finish(reading, parser.envelope, parser.count)


def _slices(arrived: bytes) -> Iterator[bytes]:
    for start in range(0, len(arrived), _SLICE):
        yield arrived[start : start + _SLICE]


class _Gzip:
    def __init__(self) -> None:
        self._stream = zlib.decompressobj(16 + zlib.MAX_WBITS)

    def slices(self, arrived: bytes) -> Iterator[bytes]:
        try:
            while not self._stream.eof and (text := self._stream.decompress(arrived, _SLICE)):
                arrived = self._stream.unconsumed_tail
                yield text
        except zlib.error:
            raise MalformedError("is not valid gzip") from None
