"""A policy from a file, with its state, its status and its lock in the store."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any

from ray_reaper.api.policy import SecretRef
from ray_reaper.api.values.times import format_time
from ray_reaper.backends.lasting import Json, LastingBackend, SaveError
from ray_reaper.backends.loading import Loaded, load
from ray_reaper.backends.policy import Policy
from ray_reaper.backends.store.lock import PolicyLock
from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.gate import Authority
from ray_reaper.core.holds import NO_HOLDS, Holds
from ray_reaper.core.scope.reach import Reach
from ray_reaper.core.state.codec import MOST_BYTES
from ray_reaper.core.state.document import PolicyState, digest
from ray_reaper.store import objects
from ray_reaper.store.documents import FOLDER, document_key, read_document
from ray_reaper.store.interface import ABSENT, DamagedError, ObjectChangedError
from ray_reaper.store.state_objects import AsyncStore, StateObject
from ray_reaper.sweep.backend import Order
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.result import Pause

WEBHOOK_ENV = "RAY_REAPER_WEBHOOK"
_LOCK_READ_FOR = 5.0
_MOST_NAMESAKES = 100
_SPECS_REMEMBERED = 6


@dataclass(slots=True)
class Run:
    """What the policies of one `ray-reaper sweep` share."""

    webhook: str
    changed_file: Callable[[], str | None]  # blocks, and returns a file that is no longer as it was read
    holds: Holds = NO_HOLDS
    # One policy's state can have holds that bind the others, so a fault in any stops every delete.
    faults: dict[str, Pause] = field(default_factory=dict)


class StoredPolicy:
    """One policy's objects in the store."""

    def __init__(self, store: AsyncStore, policy: str, instance: str, now: Callable[[], datetime]) -> None:
        self.key, self._now = document_key(policy, instance), now
        folder = f"state/policies/{policy}/{instance}"
        self.lock = PolicyLock(store, f"{folder}/lock.json", now)
        self.state = StateObject(store, self.key, ABSENT)
        self.status = StateObject(store, f"{folder}/status.json", ABSENT)

    @classmethod
    async def find(
        cls, store: AsyncStore, policy: str, spec: Json, now: Callable[[], datetime]
    ) -> "StoredPolicy":
        """Find a policy by its name and its projects, since two teams may use one name. Raise CloudError.

        An edited policy finds its old state as long as it keeps one of its projects.
        """
        names = Reach.of_spec(spec).names
        own = cls(store, policy, digest(" ".join(sorted(names))), now)
        listed = await store.call(partial(store.blocking.list_prefix, f"{FOLDER}{policy}/", _MOST_NAMESAKES))
        if own.key in (keys := [info.key for info in listed]) or (keys and await own.status.stat()):
            return own
        earlier = []
        for key in keys:
            with suppress(DamagedError):
                found = await store.call(partial(read_document, store.blocking, key))
                if found and found.state.spec_digest:
                    theirs = found.state.reach.names
                    earlier += [key] if not (names and theirs) or names & theirs else []
        return (
            cls(store, policy, earlier[0].rpartition("/")[2].removesuffix(".json"), now)
            if len(earlier) == 1
            else own
        )

    async def load(self, spec: Json) -> Loaded:
        """Raise CloudError. A spec that is not the stored one is the next generation."""
        (written, document), (_, view) = await asyncio.gather(_read(self.state), _read(self.status))
        view = view if isinstance(view, dict) else {"status": view and {"lastSweepTime": ""}}
        loaded = await in_thread(
            partial(load, document, {"spec": spec, "status": view.get("status")}, self._now())
        )
        state = replace(loaded.state, last_good_write=written or loaded.state.last_good_write)
        if not state.generation:  # the state is new, so the status's numbers carry on
            with suppress(LookupError, TypeError, ValueError, OverflowError, DamagedError):
                state = replace(
                    state, generation=int(view["generation"]), spec_digest=str(view["specDigest"])
                )
                state = replace(state, sweep_before=objects.decode_time(view, "sweepBefore"))
        if (current := digest(spec)) != state.spec_digest:
            state = replace(state, generation=state.generation + 1, spec_digest=current)
        return loaded._replace(state=state)


async def _read(stored: StateObject) -> tuple[datetime | None, Any]:
    """Return when it was written and its JSON, which is None if it is missing and text if it is damaged."""
    if (info := await stored.stat()) is None:
        return None, None
    stored.generation = info.generation
    with suppress(DamagedError, ValueError, RecursionError):
        if found := await stored.read(MOST_BYTES):
            return info.written, json.loads(found[1]) or "empty"
    return info.written, "damaged"


def after_spec(state: PolicyState, spec: Json) -> tuple[PolicyState, bool]:
    """Note the spec that this run has. Also return whether two files seem to take turns with the state.

    An edit that is taken back looks the same, so it takes two returns in a row to an earlier spec.
    """
    current, earlier = digest({key: spec[key] for key in spec if key != "suspend"}), state.earlier_specs
    if earlier[-1:] == (current,):
        return state, False
    clash = current in earlier and earlier[-1] in earlier[:-1]
    return replace(state, earlier_specs=(*earlier, current)[-_SPECS_REMEMBERED:]), clash


class StoreBackend(LastingBackend):
    def __init__(
        self, run: Run, stored: StoredPolicy, ledger: Ledger, policy: Policy, loaded: Loaded
    ) -> None:
        self._run, self._stored = run, stored
        self.lock_unread = ""  # why the gate could not read the lock, if it ever could not
        super().__init__(ledger, policy, loaded.status)

    def holds(self) -> Holds:
        return self._run.holds

    def leads(self) -> bool:
        return self._stored.lock.is_held()

    async def read_pause(self) -> Pause | None:
        fault = next(iter(self._run.faults.values()), None)
        return Pause(fault.reason, f"this run deletes nothing: {fault.why}") if fault else None

    async def authority(self, order: Order) -> Authority:
        changed, confirmed = await asyncio.gather(in_thread(self._run.changed_file), self._confirm_lock())
        holds, forbidden = self._run.holds, None
        if changed:
            # The change may have added a hold, so it counts as holds that could not be read.
            holds = Holds(unread={Reach(): f"{changed} has changed since this run read it"})
        if not (confirmed and self.leads()) or self.ledger.shared.stopping:
            forbidden = "this run is stopping, or is not sure that it still has the policy's lock"
        return Authority(forbidden, self.ledger.result.reapable, holds)

    async def webhook_url(self, secret: SecretRef) -> str | Failure:
        return self._run.webhook or Failure(f"{WEBHOOK_ENV} is not set", "set it to the webhook's URL")

    async def put_state(self, document: Json) -> None:
        await self._put(self._stored.state, json.dumps(document).encode())

    async def put_status(self, status: Json) -> None:
        state = self.ledger.state
        before = state.sweep_before and format_time(state.sweep_before)
        numbers = {"generation": state.generation, "specDigest": state.spec_digest, "sweepBefore": before}
        await self._put(self._stored.status, objects.encode(**numbers, status=status))

    async def _put(self, stored: StateObject, data: bytes) -> None:
        failure = None
        try:
            if not self.leads():
                raise SaveError("this run is not sure that it still has the policy's lock")
            try:
                await stored.write(data)
            except ObjectChangedError:
                # The change may be our own write, whose answer was lost. Read the generation before the
                # lock: if another run then takes the lock and writes, our second write fails too.
                found = await stored.stat()
                if not await self._stored.lock.confirm():
                    raise SaveError("this run no longer has the policy's lock") from None
                stored.generation = found.generation if found else ABSENT
                await stored.write(data)
        except CloudError as error:
            failure = error.failure
            raise SaveError(str(error)) from None
        finally:
            self.ledger.set(replace(self.ledger.result, unwritable=failure), quietly=True)

    async def _confirm_lock(self) -> bool:
        try:
            return await asyncio.wait_for(self._stored.lock.confirm(), _LOCK_READ_FOR)
        except (CloudError, TimeoutError) as error:
            self.lock_unread = str(error) or f"no answer in {_LOCK_READ_FOR:.0f}s"
            return False
