"""When one policy's notices go out. No sweep waits for one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ray_reaper.api.policy import Notify, PolicySpec
from ray_reaper.api.status import Mode
from ray_reaper.api.values.times import format_time
from ray_reaper.backends.lasting import LastingBackend
from ray_reaper.cloud.webhook import Deferred
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.state.document import Change, Kind
from ray_reaper.core.state.transitions import after_notice
from ray_reaper.sweep.large_fleets import off_the_loop
from ray_reaper.sweep.result import SweepResult
from ray_reaper.views.notices import Message, Notice, messages_of, warning_of

# Sends a JSON body to a webhook's URL. A Failure never quotes the URL.
Post = Callable[[str, Mapping[str, Any]], Awaitable[Failure | None]]
_LONGEST_DELAY_OF_A_WARNING = 10.0

logger = logging.getLogger(__name__)


class Notifier:
    """What is still to be told is in the state, so a notice that fails is made again after the next sweep."""

    def __init__(self, backend: LastingBackend, post: Post) -> None:
        self._backend, self._ledger, self._post = backend, backend.ledger, post
        self._sending, self._is_queued = asyncio.Lock(), False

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
        """`notify` serves if the policy has been halted since. Otherwise its current webhook does."""
        if self._is_queued:
            return  # that notice will tell all that this one would
        self._is_queued = True
        async with self._sending:
            self._is_queued, ledger, spec = False, self._ledger, self._backend.policy.spec
            current = spec.notify if isinstance(spec, PolicySpec) else notify
            if not (current and (ledger.state.news or ledger.result.unannounced) and self._backend.leads()):
                return
            if failure := await self._send(current):
                logger.warning("%s: a notice was not delivered: %s", self._backend.policy.key, failure)
            ledger.set(replace(ledger.result, notice=failure or True))

    async def _send(self, notify: Notify) -> Failure | None:
        ledger, now = self._ledger, self._ledger.cloud.now
        if (wait := ledger.state.no_notice_before) and now() < wait:
            return Failure(f"the webhook asked for no message before {format_time(wait)}")
        if isinstance(url := await self._backend.webhook_url(notify.secret_ref), Failure):
            return url

        result = ledger.result
        planned = {each.cluster.identity: each for each in result.unannounced}
        worded = result.plan.facts.now if result.plan else now()
        messages = await off_the_loop(
            len(planned) + len(result.state.news), partial(self._messages, result, planned, notify)
        )
        for message, named in messages:
            if failure := await self._post(url, message.body):
                if isinstance(failure, Deferred):
                    ledger.update(partial(replace, no_notice_before=now() + failure.retry_after))
                return failure
            ledger.update(
                partial(after_notice, told=message.changes, named=named, worded=worded, taken=now())
            )
        # What was in no message had been overtaken by later news of its cluster.
        ledger.update(partial(after_notice, told=result.state.news, named=(), worded=worded, taken=now()))
        return None

    def _messages(
        self, result: SweepResult, planned: Mapping[Identity, Decision], notify: Notify
    ) -> list[tuple[Message, list[Identity]]]:
        """Return each message, with the clusters that it warns of."""
        state, mode = result.state, result.mode
        if mode is Mode.PAUSED and not state.paused:
            # A pause that could not be read ends with no new warning, so no owner may be told to rely on it.
            mode = Mode.DRY_RUN if state.dry_run else Mode.ENFORCE
        entries = {identity: warning_of(decision) for identity, decision in planned.items()}
        identities = {entry.cluster_key: identity for identity, entry in entries.items()}
        warnings = [Change(Kind.PLANNED, entry, state.records[key].labels) for key, entry in entries.items()]
        namespace, _, name = self._backend.policy.key.partition("/")
        # The warnings last, so that no older news of the same cluster takes the place of one.
        changes = [*state.news, *warnings]
        notice = Notice(
            namespace, name, mode, changes, state.store or None, self._backend.has_kubectl, notify.owners
        )

        def warned_in(message: Message) -> list[Identity]:
            named = (change.entry for change in message.changes if change.kind is Kind.PLANNED)
            return [identities[entry.cluster_key] for entry in named if entry]

        return [(message, warned_in(message)) for message in messages_of(notice, notify.format)]
