"""Asking Ray's dashboard whether a cluster has work."""

import asyncio
import re
from functools import partial

import aiohttp

from ray_reaper.api.values.text import quoted
from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.ray.fetch import fetch
from ray_reaper.cloud.ray.probe import Probe, TaskEnds
from ray_reaper.cloud.tls import ssl_context
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.activity import Activity, Silent, Unclear

_GOOGLE_HOST = r"(?:https://)?((?:[a-z0-9-]+\.)+aiplatform-training\.googleusercontent\.com)/?"
_LOOPBACK = r"(http://127\.0\.0\.1:[0-9]{1,5})/?"


class DashboardClient:
    def __init__(self, identity: GoogleIdentity, *, emulated: bool) -> None:
        self._identity = identity
        self._emulated = emulated
        self._task_ends = TaskEnds()
        self._parsing = asyncio.Lock()

    async def ask(self, cluster: RayCluster, timeout: float) -> Activity:
        """Return Busy, Connected, Idle, Unclear or Silent within `timeout` seconds, for all routes."""
        began = asyncio.get_running_loop().time()
        try:
            base = base_url(cluster.dashboard, emulated=self._emulated)
        except CloudError as error:
            return Silent(error.failure.cause, error.failure.fix, lasting=True)
        # Without a token the dashboard was never asked, so the answer is Unclear and not Silent.
        try:
            async with asyncio.timeout(timeout):
                headers = await self._headers()
            session = self._new_session()
        except CloudError as error:
            return Unclear(error.failure.cause, error.failure.fix)
        except TimeoutError:
            return Unclear(f"no Google token came in {timeout:g}s", "check the network path to Google")
        async with session:
            get = partial(fetch, session, base, headers, parsing=self._parsing)
            return await Probe(cluster.identity, get, self._task_ends, began, timeout).run()

    async def _headers(self) -> dict[str, str]:
        return {} if self._emulated else {"Authorization": f"Bearer {await self._identity.token()}"}

    def _new_session(self) -> aiohttp.ClientSession:
        """Each cluster is a host of its own, so a shared session would hold thousands of idle connections."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl_context()),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            trust_env=not self._emulated,
            # Do not buffer ahead of the parser: aiohttp drops its buffer if the connection breaks.
            read_bufsize=1,
            # aiohttp would decompress in steps of that buffer size, so `fetch` decompresses instead.
            auto_decompress=False,
            headers={"Accept-Encoding": "gzip"},
        )

    async def close(self) -> None:
        self._task_ends.clear()


def base_url(address: str, *, emulated: bool) -> str:
    """Return the dashboard's URL, or raise CloudError. The token must go only to Google's hosts."""
    if not address:
        raise CloudError("Vertex AI gives no dashboard address for it")
    if found := re.fullmatch(_LOOPBACK if emulated else _GOOGLE_HOST, address):
        return found[1] if emulated else f"https://{found[1]}"
    allowed = "http://127.0.0.1:PORT" if emulated else "under aiplatform-training.googleusercontent.com"
    raise CloudError(f"its dashboard address {quoted(address)} is not {allowed}, so it was not asked")
