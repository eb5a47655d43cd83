"""Whether the operator can do its job in Kubernetes. Google's health is for each policy's status."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator

from ray_reaper.api.policy import GROUP, PLURAL, STATE_PLURAL
from ray_reaper.backends.kube.api import LEASE, PAUSE_CONFIG_MAP, KubeError
from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.controller.kube.client import Client
from ray_reaper.controller.replica import Replica

_CHECK_EVERY = 30.0
_RECHECK_EVERY = 2.0
# So many failures outlast the time between two checks, so an outage of the API server is noticed first.
_MOST_WATCH_FAILURES = 20
logger = logging.getLogger(__name__)


class Health:
    """Checks for the CRD and for each right, in standbys too, before anything depends on them."""

    def __init__(self, client: Client, tenants: Tenants, replica: Replica) -> None:
        self._client = client
        self._tenants = tenants
        self._replica = replica
        self._problems: list[str] = []
        # These fail /readyz but not /healthz, since restarting the operator cannot bring the API server back.
        self._unreachable = ["the API server has not been asked yet"]
        self._refusing: set[str] = set()  # tenants' namespaces
        self._watch_failures: Counter[str] = Counter()  # in a row, by path
        self.crd_found = asyncio.Event()

    def unhealthy(self) -> list[str]:
        found = [*self._problems, *(self._replica.manager.problems() if self._replica.manager else ())]
        if not self._unreachable and max(self._watch_failures.values(), default=0) >= _MOST_WATCH_FAILURES:
            found.append("the watch keeps failing; the log says why")
        return found

    def unready(self) -> list[str]:
        return self.unhealthy() + self._unreachable

    def watch_answered(self, path: str, status: int) -> None:
        # A 403 is left to the check of rights, which knows whose namespace it is.
        self._watch_failures[path] = 0 if status < 300 or status == 403 else self._watch_failures[path] + 1
        if self._watch_failures[path] == _MOST_WATCH_FAILURES:
            logger.error("the watch keeps failing: %s is answered with HTTP %d", path, status)

    async def run(self) -> None:
        while True:
            known = self._problems + self._unreachable
            try:
                self._problems, self._unreachable = await self._check(), []
            except KubeError as error:
                self._problems, self._unreachable = [], [str(error)]
                if error.code in (401, 403):  # with no token at all it is anonymous, and gets a 403
                    self._problems = ["the operator's credentials are refused: check its token or kubeconfig"]
            for fault in (faults := self._problems or self._unreachable):
                if fault not in known:
                    logger.error("%s", fault)
            await asyncio.sleep(_RECHECK_EVERY if faults else _CHECK_EVERY)

    async def _check(self) -> list[str]:
        if missing := sorted({PLURAL, STATE_PLURAL} - await self._client.served_plurals()):
            return [f"the CRD {missing[0]}.{GROUP} is missing: install the chart, or manifests/crd.yaml"]
        self.crd_found.set()
        home, *others = namespaces = self._tenants.namespaces
        at_home, *elsewhere = await asyncio.gather(*map(self._denied, namespaces))
        # A tenant's rights are only logged: a restart would not bring them back, and would stop the others.
        for namespace, denied in zip(others, elsewhere, strict=True):
            if denied and namespace not in self._refusing:
                self._refusing.add(namespace)
                fix = "restore its Role and RoleBinding there, or drop that --namespace"
                logger.error("the operator may not %s in %s: %s", ", ".join(denied), namespace, fix)
            elif not denied and namespace in self._refusing:
                self._refusing.remove(namespace)
                logger.info("the operator has its rights in %s again", namespace)
        return [f"the operator may not {right} in {home}: add that to its Role" for right in at_home]

    async def _denied(self, namespace: str) -> list[str]:
        return [
            right["verb"] + " " + "/".join(filter(None, map(right.get, ("resource", "subresource", "name"))))
            for right in _rights(namespace, self._tenants.home)
            if not await self._client.may({**right, "namespace": namespace})
        ]


def _rights(namespace: str, home: str) -> Iterator[dict[str, str]]:
    """Secrets are left out: a mistake in a policy's `notify` must not restart the operator."""
    policies = {"group": GROUP, "resource": PLURAL}
    yield from ({**policies, "verb": verb} for verb in ("get", "list", "watch"))
    yield {**policies, "subresource": "status", "verb": "update"}
    yield from (
        {"group": GROUP, "resource": STATE_PLURAL, "verb": verb} for verb in ("get", "create", "update")
    )
    yield {"resource": "events", "verb": "create"}
    if namespace == home:
        yield {"resource": "configmaps", "name": PAUSE_CONFIG_MAP, "verb": "get"}
        leases = {"group": "coordination.k8s.io", "resource": "leases"}
        yield {**leases, "verb": "create"}
        yield from ({**leases, "name": LEASE, "verb": verb} for verb in ("get", "update"))
