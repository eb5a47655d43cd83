"""Posting to webhooks. The URL is a secret, and errors can quote it, so their text is never shown."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from ray_reaper.api.values.durations import format_duration
from ray_reaper.cloud.tls import ssl_context, tls_error
from ray_reaper.core.evidence.failure import Failure

_PATIENCE = 60.0  # no attempt at a message starts later than this
_GAP = 1.0  # Slack and Google Chat take about one message a second
_LONGEST_RETRY_AFTER = 6 * 3600  # so that one wrong header cannot silence a policy for good
_CHECK_URL = "check its URL"


@dataclass(frozen=True, slots=True)
class Deferred(Failure):
    """The webhook asked us to wait longer than `post` may. Send it nothing for `retry_after`."""

    retry_after: timedelta = field(kw_only=True)


class Webhooks:
    """Make one for the process, so that policies which share a URL also share its waits."""

    def __init__(self, *, emulated: bool, timeout: float = 10, pauses: Sequence[float] = (1, 4)) -> None:
        self._emulated, self._timeout, self._pauses = emulated, timeout, pauses
        self._not_before: dict[str, float] = {}  # on the loop's clock, for each URL that has asked us to wait

    async def post(self, url: str, body: Mapping[str, Any]) -> Failure | None:
        if not _is_allowed(url, self._emulated):
            return Failure("the webhook's address is not an https:// URL", "give its whole URL")
        try:
            return await self._deliver(url, body)
        except TimeoutError:
            return Failure(
                f"the webhook gave no answer in {self._timeout:g}s", "check the network path to it"
            )
        except (aiohttp.ClientError, ValueError) as error:
            if failed := tls_error(error, "the webhook"):
                return failed.failure
            return Failure(f"the webhook could not be reached ({type(error).__name__})", _CHECK_URL)

    async def _deliver(self, url: str, body: Mapping[str, Any]) -> Failure | None:
        now, pauses = asyncio.get_running_loop().time, list(self._pauses)
        deadline = now() + _PATIENCE
        while not (deferred := await self._take_turn(url, deadline)):
            status, retry_after = await self._post_once(url, body)
            if status == 429 or retry_after:
                self._not_before[url] = max(self._not_before.get(url, 0), now() + max(retry_after, _GAP))
            if retry_after:
                continue
            if not (pauses and _is_transient(status)):
                return _failure_of(status)
            await asyncio.sleep(pauses.pop(0))
        return deferred

    async def _take_turn(self, url: str, deadline: float) -> Deferred | None:
        now = asyncio.get_running_loop().time
        if url not in self._not_before:
            return None
        # Look again after sleeping: another policy may have taken the turn, or been told to wait longer.
        while (wait := self._not_before[url] - now()) > 0:
            if now() + wait > deadline:
                left = timedelta(seconds=math.ceil(wait))
                return Deferred(f"the webhook takes no message for {format_duration(left)}", retry_after=left)
            await asyncio.sleep(wait)
        self._not_before[url] = now() + _GAP
        return None

    async def _post_once(self, url: str, body: Mapping[str, Any]) -> tuple[int, float]:
        """Return the status, and the seconds that a 429 or 503 asks us to wait, or 0."""
        # A new session each time, since tenants must not share cookies. `trust_env` honours HTTPS_PROXY.
        timeout, remote = aiohttp.ClientTimeout(total=self._timeout), urlsplit(url).scheme == "https"
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=remote) as session,
            session.post(url, json=body, allow_redirects=False, ssl=ssl_context()) as response,
        ):
            header = response.headers.get("Retry-After", "") if response.status in (429, 503) else ""
        try:
            return response.status, min(Retry().parse_retry_after(header), _LONGEST_RETRY_AFTER)
        except (InvalidHeader, ValueError, OverflowError):
            return response.status, 0


def _failure_of(status: int) -> Failure | None:
    if status < 300:
        return None
    aside = ", and no redirect is followed" if status < 400 else ""
    return Failure(f"the webhook answered {status}{aside}", "" if _is_transient(status) else _CHECK_URL)


def _is_transient(status: int) -> bool:
    return status == 429 or status >= 500


def _is_allowed(url: str, emulated: bool) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if parts.scheme == "http":
        return emulated and parts.hostname in ("127.0.0.1", "localhost", "::1")
    return parts.scheme == "https" and bool(parts.hostname)
