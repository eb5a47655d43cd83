"""A policy's state in its RayReapState, with a copy in the store, and its view in the policy's status."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ray_reaper.api.policy import SecretRef
from ray_reaper.api.values.text import one_line
from ray_reaper.backends.kube.api import PAUSE_CONFIG_MAP, ConflictError, Json, Kube, KubeError, PolicyRef
from ray_reaper.backends.kube.policies import PolicyCache, Served
from ray_reaper.backends.lasting import RETRY_PAUSES, LastingBackend, SaveError
from ray_reaper.backends.loading import Loaded
from ray_reaper.cloud.calls.retry import pauses
from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.gate import Authority
from ray_reaper.core.holds import Holds
from ray_reaper.core.state.transitions import during_outage
from ray_reaper.store.documents import document_key
from ray_reaper.store.marker import require_store
from ray_reaper.store.state_objects import StateObject
from ray_reaper.sweep.backend import Order
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.result import PAUSED, Halt, Pause
from ray_reaper.sweep.services import Cloud
from ray_reaper.sweep.shared import Shared
from ray_reaper.views.events import Event

UNREAD_PAUSE = "PauseUnreadable"
_LONGEST_REASON = 300
_WRITES = 3

logger = logging.getLogger(__name__)


class Term:
    """What the policies of one term of leadership share."""

    def __init__(
        self,
        api: Kube,
        cloud: Cloud,
        shared: Shared,
        policies: PolicyCache,
        home: str,
        leading: Callable[[], bool],
    ) -> None:
        self.api, self.cloud, self.shared, self.policies, self.leading = api, cloud, shared, policies, leading
        self._home = home
        self.lost_store: Failure | None = None
        self.unwritable: Failure | None = None  # why the latest write of any policy's copy failed
        # For the gate, which does not trust the watch: the pause, and the namespaces that are unread.
        self.read_afresh = SharedCall(self._read).fresh_answer

    async def read_pause(self) -> Pause | None:
        name = f"the ConfigMap {self._home}/{PAUSE_CONFIG_MAP}"
        try:
            data = await self.api.get_config_map(self._home, PAUSE_CONFIG_MAP)
        except KubeError as error:
            return Pause(UNREAD_PAUSE, f"{name} could not be read, which counts as a pause: {error}")
        if data is None:
            return None
        reason = one_line(data.get("reason", "").strip(), _LONGEST_REASON)
        return Pause(PAUSED, f"the operator is paused by {name}{f': {reason}' if reason else ''}")

    async def _read(self) -> tuple[Pause | None, Mapping[str, str]]:
        return await asyncio.gather(self.read_pause(), self.policies.resync())


class KubernetesBackend(LastingBackend):
    has_kubectl = True

    def __init__(self, term: Term, served: Served, loaded: Loaded, state_version: str | None) -> None:
        self.ref, self._term, self._api = served.ref, term, term.api
        self._policy_version, self._state_version = served.resource_version, state_version
        self._document: Json = {}
        self._copy_is_behind = asyncio.Event()
        key, store = document_key(served.ref.key, served.ref.uid), term.cloud.documents.store
        self._copy = StateObject(store, key) if store else None
        super().__init__(Ledger(term.cloud, term.shared, key, loaded.state), served.policy, loaded.status)
        # A new policy's own first write would take all of its retries to fail.
        self.ledger.set(replace(self.ledger.result, unwritable=term.unwritable), quietly=True)

    def rebase(self, served: Served) -> None:
        self.ref, self._policy_version = served.ref, served.resource_version
        self.follow(served.policy)

    def holds(self) -> Holds:
        return self._term.policies.holds(self._term.policies.unread)

    def leads(self) -> bool:
        return self._term.leading()

    def after_listing(self, facts: Facts) -> Facts:
        return replace(super().after_listing(facts), store=self._term.lost_store)

    async def read_pause(self) -> Pause | None:
        return await self._term.read_pause()

    async def authority(self, order: Order) -> Authority:
        pause, unread = await self._term.read_afresh()
        # All the rest is read after that wait, since the process may have been frozen during it.
        current, forbidden = self._term.policies.get(self.ref.key), None
        if pause:
            forbidden = pause.why
        elif self._term.lost_store:
            forbidden = self._term.lost_store.cause
        elif current is None or current.ref.uid != self.ref.uid:
            forbidden = "the policy was deleted"
        elif current.ref.generation != order.author.generation or isinstance(current.policy.spec, Halt):
            forbidden = "the policy was changed"
        elif not self.leads() or self._term.shared.stopping:
            forbidden = "this process is stopping, or is not sure that it is still the leader"
        return Authority(forbidden, self.ledger.result.reapable, self._term.policies.holds(unread))

    async def webhook_url(self, secret: SecretRef) -> str | Failure:
        name = f"the Secret {self.ref.namespace}/{secret.name}"
        try:
            data = await self._api.get_secret(self.ref.namespace, secret.name)
        except KubeError as error:
            fix = "name it in the chart's notifySecrets, for the right to get it" * (error.code == 403)
            return Failure(f"{name} could not be read: {error}", fix)
        if data is None:
            return Failure(f"{name} does not exist", f"create it, with the webhook's URL under {secret.key}")
        if secret.key not in data:
            return Failure(f"{name} has no key {secret.key}", "add it, or set notify.secretRef.key")
        return data[secret.key].decode(errors="replace").strip()

    async def put_state(self, document: Json) -> None:
        async def put() -> None:
            self._state_version = await self._api.put_state(self.ref, self._state_version, document)

        async def reread() -> None:
            # The policy first: its state must not be made again once Kubernetes has removed both.
            await self._reread_policy()
            stored = await self._api.get_state(self.ref.namespace, self.ref.name)
            self._state_version = stored["metadata"]["resourceVersion"] if stored else None

        self._document = document
        self._copy_is_behind.set()
        await self._put(put, reread)

    async def put_status(self, status: Json) -> None:
        async def put() -> None:
            self._policy_version = await self._api.put_status(self.ref, self._policy_version, status)

        await self._put(put, self._reread_policy)

    def emit(self, events: Sequence[Event]) -> None:
        if events:
            self._term.shared.tasks.start(self._create(events), f"the events of {self.ref.key}")

    async def keep_copied(self) -> None:
        """Keep the store's copy current. This is a task of its own, so that a hung store delays no save."""
        waits = pauses(*RETRY_PAUSES)
        while self._copy:
            await self._copy_is_behind.wait()
            if await self.copy():
                waits = pauses(*RETRY_PAUSES)
            await asyncio.sleep(next(waits))

    async def copy(self) -> bool:
        store, ledger = self._term.cloud.documents.store, self.ledger
        if not (store and self._copy and self._copy_is_behind.is_set() and self.leads()):
            return False
        document, failure = self._document, None
        try:
            # Checked before each write, which would otherwise succeed under an empty mount point.
            await store.call(partial(require_store, store.blocking))
            written = (await self._copy.write(json.dumps(document).encode())).written
        except CloudError as error:
            failure = error.failure
        self._term.unwritable = failure
        if failure != ledger.result.unwritable:
            ledger.set(replace(ledger.result, unwritable=failure))
        if failure:
            ledger.update(during_outage, quietly=True)
            return False
        ledger.update(lambda state: replace(state, last_good_write=written), quietly=True)
        if document is self._document:
            self._copy_is_behind.clear()
        return True

    async def _put(self, put: Callable[[], Awaitable[None]], reread: Callable[[], Awaitable[None]]) -> None:
        try:
            for _ in range(_WRITES):
                # The resource version was read while we still led. If a new leader writes first, our
                # write conflicts, however late it arrives.
                if not (self.ledger.key and self.leads()):
                    raise SaveError("this process is not sure that it is still the leader")
                with suppress(ConflictError):
                    return await put()
                await reread()
        except KubeError as error:
            raise SaveError(str(error)) from None
        raise SaveError("something else keeps changing it")

    async def _reread_policy(self) -> None:
        raw = await self._api.get_policy(self.ref.namespace, self.ref.name)
        if raw is None or PolicyRef.of(raw).uid != self.ref.uid:
            raise SaveError("the policy was deleted")
        self._policy_version = raw["metadata"]["resourceVersion"]

    async def _create(self, events: Sequence[Event]) -> None:
        try:
            for event in events:
                await self._api.create_event(self.ref, event)
        except KubeError as error:
            logger.warning("%s: an event could not be created: %s", self.ref.key, error)
