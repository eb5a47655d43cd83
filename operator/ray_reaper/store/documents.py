"""The state documents of this process's policies, and of the other policies that share its store."""

import asyncio
import json
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial, reduce
from typing import NamedTuple

from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.cloud.errors import CloudError, DeniedError
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.facts import Peers
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.holds import NO_HOLDS, Holds, Origin, restored_holds
from ray_reaper.core.state.codec import MOST_BYTES, decode_state
from ray_reaper.core.state.document import REMEMBERED_FOR, PolicyState, forgotten_by, last_swept
from ray_reaper.core.state.record import Seen, merged
from ray_reaper.store import objects
from ray_reaper.store.interface import DamagedError, Store, fetch
from ray_reaper.store.marker import require_store
from ray_reaper.store.state_objects import AsyncStore, StateObject

FOLDER = "state/documents/"
_READS_AT_ONCE = 16
_SHARED_FOR = 5.0  # seconds for which the sweeps of all policies reuse one listing


class Document(NamedTuple):
    origin: Origin
    state: PolicyState
    generation: str = ""  # of the object that it was read from


def document_key(policy: str, instance: str) -> str:
    """`instance` tells apart policies that have one namespace and name."""
    return f"{FOLDER}{policy}/{instance}.json"


def read_document(store: Store, key: str, timeout: float) -> Document | None:
    """This blocks. Raise DamagedError, or another CloudError."""
    if (found := fetch(store, key, MOST_BYTES, timeout)) is None:
        return None
    state = decode_document(found[1])
    return Document(Origin(state.policy, found[0].written, f"{store.url}/{key}"), state, found[0].generation)


def decode_document(data: bytes) -> PolicyState:
    try:
        return decode_state(json.loads(data))
    except json.JSONDecodeError:
        raise DamagedError("it is not JSON") from None
    except (ValueError, RecursionError) as error:
        raise DamagedError(str(error)) from None


class Documents:
    """One for each process. A document is downloaded once for each write, however many policies ask."""

    def __init__(self, store: AsyncStore | None, now: Callable[[], datetime]) -> None:
        self.store, self._now = store, now
        self.stored: dict[str, Document] = {}  # other processes', by key
        self._own: dict[str, Document] = {}
        # The documents that record each cluster. Tuples of text cost the garbage collector nothing.
        self._keys_of: dict[Identity, tuple[str, ...]] = {}
        self._holds_and_stop: tuple[Holds, tuple[str, Origin] | None] = NO_HOLDS, None
        self._reading = SharedCall(self._read_all, _SHARED_FOR)

    def publish(self, key: str, state: PolicyState) -> None:
        """Show a policy's state to the others in this process. Its copy in the store is then not read."""
        self._index(key, self._own.get(key) or self.stored.get(key), state)
        self._own[key] = Document(Origin(state.policy), state)
        if self.stored.pop(key, None):
            self._collect_holds_and_stop()

    def withdraw(self, key: str) -> None:
        self._index(key, self._own.pop(key, None), PolicyState())

    async def refresh(self, since: float | None = None) -> Failure | None:
        """Read the store's documents, or reuse a recent reading if it began after `since`."""
        if self.store is None:
            return None
        try:
            if since is None:
                await self._reading.fresh_answer()
            else:
                now = asyncio.get_running_loop().time()
                await self._reading.answer(max(min(since, now), now - _SHARED_FOR))
        except CloudError as error:
            return error.failure
        return None

    def peers_of(self, own_key: str, clusters: Sequence[RayCluster]) -> Peers:
        """Return what other policies saw of these clusters, and the stored documents' holds and stop."""
        seen: dict[Identity, tuple[Seen, Origin]] = {}
        for identity in (cluster.identity for cluster in clusters if cluster.identity in self._keys_of):
            keys = sorted(key for key in self._keys_of[identity] if key != own_key)
            documents = (self._own.get(key) or self.stored[key] for key in keys)
            if reports := [(each.state.records[identity].seen, each.origin) for each in documents]:
                together = reduce(merged, (report for report, _ in reports))
                _, source = max(reports, key=lambda r: (r[0].last_used == together.last_used, r[0].in_use))
                seen[identity] = together, source
        others = (each.state for key, each in (self.stored | self._own).items() if key != own_key)
        return Peers(seen, *self._holds_and_stop, forgotten_by(others, clusters))

    def overlapping(self, own_key: str) -> list[str]:
        """Return this process's other policies whose last sweep selected a cluster that this one's did."""

        def selects(key: str, identity: Identity) -> bool:
            state = self._own[key].state
            return last_swept(state, state.records[identity]) == state.last_sweep and not state.paused

        shared = (each for each in self._own[own_key].state.records if len(self._keys_of[each]) > 1)
        others = {
            key
            for identity in shared
            if selects(own_key, identity)
            for key in self._keys_of[identity]
            if key != own_key and key in self._own and selects(key, identity)
        }
        return sorted(self._own[key].state.policy for key in others)

    async def try_writing(self) -> Failure | None:
        """Return why a test write failed. A denial does not count, since launchers have other rights."""
        if self.store is None:
            return None
        probe = StateObject(self.store, f"state/probes/{secrets.token_hex(8)}.json")
        try:
            await probe.write(objects.encode())
        except CloudError as error:
            return None if isinstance(error, DeniedError) else error.failure
        with suppress(CloudError):
            await probe.delete()
        return None

    async def _read_all(self) -> None:
        store = self.store
        assert store is not None
        listed = await store.call(partial(store.blocking.list_prefix, FOLDER, sys.maxsize))
        # Other objects are backups, or folders that Google's console made.
        listed = [info for info in listed if info.key.endswith(".json")]
        current = {i.key: i.generation for i in listed if self._now() - i.written <= REMEMBERED_FOR}
        changed = [key for key in current if key not in self._own and not self._is_at(key, current[key])]
        slots = asyncio.Semaphore(_READS_AT_ONCE)

        async def read(key: str) -> Document | None:
            try:
                async with slots:
                    return await store.call(partial(read_document, store.blocking, key))
            except DamagedError as error:
                cause = f"{store.url}/{key} may have holds, and cannot be read: {error.failure.cause}"
                raise CloudError(cause, "upgrade ray-reaper or, if it is damaged, delete it") from None

        found = dict(zip(changed, await asyncio.gather(*map(read, changed)), strict=True))
        if gone := self.stored.keys() - current.keys():
            # An unmounted directory lists as empty, which must not look as if the holds were removed.
            await store.call(partial(require_store, store.blocking))
        self._replace(dict.fromkeys(gone) | found)

    def _is_at(self, key: str, generation: str) -> bool:
        return key in self.stored and self.stored[key].generation == generation

    def _replace(self, changes: Mapping[str, Document | None]) -> None:
        for key, document in changes.items():
            if key not in self._own:
                self._index(key, self.stored.pop(key, None), document.state if document else PolicyState())
                if document:
                    self.stored[key] = document._replace(state=replace(document.state, news=()))
        if changes:
            self._collect_holds_and_stop()

    def _index(self, key: str, last: Document | None, state: PolicyState) -> None:
        if last and last.state.records is state.records:
            return
        before = last.state.records.keys() if last else set[Identity]()
        for identity in before - state.records.keys():
            if others := tuple(each for each in self._keys_of.pop(identity) if each != key):
                self._keys_of[identity] = others
        for identity in state.records.keys() - before:
            self._keys_of[identity] = (*self._keys_of.get(identity, ()), key)

    def _collect_holds_and_stop(self) -> None:
        documents = [(each.origin, each.state) for _, each in sorted(self.stored.items())]
        holds = (held for o, s in documents for held in restored_holds(o, s.holds, s.reach, s.allowance))
        self._holds_and_stop = (
            Holds(holds),
            next(((s.stop, origin) for origin, s in documents if s.stop), None),
        )
