"""When one policy's notices go out. No sweep waits for one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ray_reaper.api.policy import Notify, PolicySpec
from ray_reaper.api.values.times import format_time
from ray_reaper.backends.lasting import LastingBackend
from ray_reaper.cloud.webhook import Deferred
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.state.document import Change, Kind
from ray_reaper.core.state.transitions import after_notice
from ray_reaper.views.notices import Notice, messages_of

# Sends a JSON body to a webhook's URL. A Failure never quotes the URL.
Post = Callable[[str, Mapping[str, Any]], Awaitable[Failure | None]]
_LONGEST_DELAY_OF_A_WARNING = 10.0

logger = logging.getLogger(__name__)


class Notifier:
    """What is still to be told is in the state, so a notice that fails is made again after the next sweep."""

    def __init__(self, backend: LastingBackend, post: Post) -> None:
        self._backend, self._ledger, self._post = backend, backend.ledger, post
        self._sending = asyncio.Lock()

    def tell_after(self, deletes: Collection[asyncio.Task[None]]) -> None:
        """Send one notice, of all that is new once these deletes have ended."""
        policy, result = self._backend.policy, self._ledger.result
        notify = policy.spec.notify if isinstance(policy.spec, PolicySpec) else None
        if notify and (deletes or result.state.news or result.unannounced):
            self._ledger.shared.tasks.start(
                self._tell_after(notify, set(deletes)), f"the notice of {policy.key}"
            )

    async def _tell_after(self, notify: Notify, deletes: set[asyncio.Task[None]]) -> None:
        if deletes:
            # Other clusters' deletes must not use up the time that an owner has to react.
            if any(decision.reap_at for decision in self._ledger.result.unannounced):
                _, deletes = await asyncio.wait(deletes, timeout=_LONGEST_DELAY_OF_A_WARNING)
                if deletes:
                    await self._tell(notify)
            if deletes:
                await asyncio.wait(deletes)
        await self._tell(notify)

    async def _tell(self, notify: Notify) -> None:
        ledger = self._ledger
        async with self._sending:
            if not (ledger.state.news or ledger.result.unannounced) or not self._backend.leads():
                return
            if failure := await self._send(notify):
                logger.warning("%s: a notice was not delivered: %s", self._backend.policy.key, failure)
            ledger.set(replace(ledger.result, notice=failure or True))

    async def _send(self, notify: Notify) -> Failure | None:
        backend, ledger, now = self._backend, self._ledger, self._ledger.cloud.now
        if (wait := ledger.state.no_notice_before) and now() < wait:
            return Failure(f"the webhook asked for no message before {format_time(wait)}")
        if isinstance(url := await backend.webhook_url(notify.secret_ref), Failure):
            return url

        result = ledger.result
        planned = {decision.cluster.identity: decision.entry() for decision in result.unannounced}
        labels = {identity: result.state.records[identity].labels for identity in planned}
        warnings = [Change(Kind.PLANNED, entry, labels[identity]) for identity, entry in planned.items()]
        identities = {entry.cluster_key: identity for identity, entry in planned.items()}
        namespace, _, name = backend.policy.key.partition("/")
        store, worded = result.state.store or None, result.plan.facts.now if result.plan else now()
        # The warnings last, so that no older news of the same cluster takes the place of one.
        notice = Notice(
            namespace, name, result.mode, [*result.state.news, *warnings], store, backend.has_kubectl
        )

        for message in messages_of(notice, notify.format):
            if failure := await self._post(url, message.body):
                if isinstance(failure, Deferred):
                    ledger.update(partial(replace, no_notice_before=now() + failure.retry_after))
                return failure
            named = [
                identities[c.entry.cluster_key] for c in message.changes if c.entry and c.kind is Kind.PLANNED
            ]
            ledger.update(
                partial(after_notice, told=message.changes, named=named, worded=worded, taken=now())
            )
        # What was in no message had been overtaken by later news of its cluster.
        ledger.update(partial(after_notice, told=result.state.news, named=(), worded=worded, taken=now()))
        return None
