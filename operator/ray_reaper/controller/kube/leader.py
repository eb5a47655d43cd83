"""Leader election on a Lease. No replica trusts another's clock: each times what it has seen itself."""

import asyncio
import logging
import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

from ray_reaper.backends.kube.api import LEASE, ConflictError, Json, KubeError, LeaderLock
from ray_reaper.backends.renewal import Renewal

LEASE_SECONDS = 15
# We stop five seconds before the Lease expires, so that our last delete arrives in time.
SAFE_FOR = 10.0
_RENEW_EVERY = 2.0
_ASK_EVERY = 1.0
logger = logging.getLogger(__name__)


class Elector:
    def __init__(
        self, leases: LeaderLock, namespace: str, identity: str, now: Callable[[], datetime]
    ) -> None:
        self._leases = leases
        self._namespace = namespace
        self._identity = identity
        self._now = now
        self._renewed: Renewal | None = None
        self._rival: Json | None = None  # another's Lease, as last seen
        self._rival_expires = -math.inf
        self._last_error = ""
        self.lease_uid = LEASE  # the same for every replica of one operator, and for no other's

    def leading(self) -> bool:
        """Return whether no other replica can have taken the Lease yet."""
        return self._renewed is not None and self._renewed.age(self._now()) < SAFE_FOR

    async def acquire(self) -> None:
        while True:
            try:
                lease = await self._leases.get_lease(self._namespace, LEASE)
                if self._is_free(lease):
                    await self._take(lease)
                    logger.info("leading, as %s", self._identity)
                    return
            except ConflictError:
                pass  # another replica was quicker
            except KubeError as error:
                self._complain("acquired", error)
            await asyncio.sleep(_ASK_EVERY)

    async def hold(self) -> None:
        """Renew until the Lease is seen to be another's, or gone.

        An outage alone does not end the term. `leading` is False throughout it, and if nobody has
        taken over by its end, what was learned meanwhile is still good and can be written.
        """
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            try:
                lease = await self._leases.get_lease(self._namespace, LEASE)
                if lease is None or _holder(lease) != self._identity:
                    self._renewed = None
                    logger.warning("no longer leading: the Lease was taken or deleted")
                    return
                await self._put(lease)
            except KubeError as error:
                self._complain("renewed", error)

    async def release(self) -> None:
        """Let the next replica in without a wait. Call it only once no delete can start."""
        self._renewed = None
        try:
            try:
                await self._vacate()
            except ConflictError:
                await self._vacate()  # our own last renewal was still on its way
        except KubeError as error:
            self._complain("released", error)

    async def _vacate(self) -> None:
        lease = await self._leases.get_lease(self._namespace, LEASE)
        if lease and _holder(lease) == self._identity:
            await self._leases.put_lease({**lease, "spec": {**lease["spec"], "holderIdentity": ""}})

    def _is_free(self, lease: Json | None) -> bool:
        now = asyncio.get_running_loop().time()
        if lease is None:
            # The holder of a deleted Lease may not know yet, and may act until it would have expired.
            return now >= self._rival_expires
        if _holder(lease) in ("", self._identity):
            return True
        if lease["spec"] != self._rival:
            if self._rival is None or self._rival["holderIdentity"] != _holder(lease):
                logger.info("standing by: %s leads", _holder(lease))
            self._rival = lease["spec"]
            self._rival_expires = now + max(lease["spec"].get("leaseDurationSeconds", 0), LEASE_SECONDS)
        return now >= self._rival_expires

    async def _take(self, lease: Json | None) -> None:
        transitions = lease.get("spec", {}).get("leaseTransitions", 0) + 1 if lease else 0
        await self._put(
            lease or {"metadata": {"namespace": self._namespace, "name": LEASE}},
            holderIdentity=self._identity,
            leaseDurationSeconds=LEASE_SECONDS,
            acquireTime=_micro_time(self._now()),
            leaseTransitions=transitions,
        )
        self._rival, self._rival_expires = None, -math.inf

    async def _put(self, lease: Json, **changes: Any) -> None:
        sent = Renewal.sent(self._now())
        spec = {**lease.get("spec", {}), **changes, "renewTime": _micro_time(sent.on_wall)}
        written = await self._leases.put_lease({**lease, "spec": spec})
        self.lease_uid = written["metadata"].get("uid", self.lease_uid)
        self._renewed, self._last_error = sent, ""

    def _complain(self, verb: str, error: KubeError) -> None:
        if str(error) != self._last_error:
            logger.warning("the Lease %s/%s could not be %s: %s", self._namespace, LEASE, verb, error)
        self._last_error = str(error)


def _holder(lease: Json) -> str:
    return str(lease.get("spec", {}).get("holderIdentity") or "")


def _micro_time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
