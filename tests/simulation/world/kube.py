"""The API server, with the faults that weather.py injects."""

import asyncio
from contextvars import copy_context

from ray_reaper.backends.kube.api import ConflictError, KubeError
from tests.simulation.world.projects import namespace_of
from tests.support.fake_kube import FakeKube
from tests.support.operator_checks import check_status

_TIMEOUT = 5.0
_AFTER_THE_WRITE = ("answers late", "loses its reply")


class ApiServer(FakeKube):
    """`on_status` is awaited after each status write, before the operator has its answer."""

    def __init__(self, desk, weather, on_status, fail):
        super().__init__()
        self._desk, self._weather, self._on_status, self._fail = desk, weather, on_status, fail

    def watch(self, manager):
        self.watchers = [_Watch(manager, self._desk)]

    async def put_status(self, ref, resource_version, status):
        fault = await self._begin_a_write(ref)
        if (last := self.policies.get(ref.key)) is None:
            raise KubeError("404 not found", 404)
        if (last["metadata"]["uid"], last["metadata"]["resourceVersion"]) != (ref.uid, resource_version):
            raise ConflictError("409 the object has been modified", 409)
        policy = self.policies[ref.key] = {**last, "metadata": dict(last["metadata"]), "status": status}
        # Most writes differ from the last only in their times, and checking those is a tenth of a run.
        if _shape(status) != _shape(last["status"]):
            try:
                check_status(policy, last)
            except (AssertionError, KeyError) as violation:
                self._fail("status", f"{violation!r} of {ref.key}: {status['conditions']}")
        self._changed(policy)
        version = policy["metadata"]["resourceVersion"]
        await self._on_status(ref.key, status)
        await self._end_a_write(fault)
        return version

    async def put_state(self, ref, resource_version, document):
        fault = await self._begin_a_write(ref)
        version = await super().put_state(ref, resource_version, document)
        await self._end_a_write(fault)
        return version

    async def _begin_a_write(self, ref):
        fault = self._weather.fault_for("kubernetes") or self._weather.fault_for("status")
        await self._arrive(ref.key, None if fault in _AFTER_THE_WRITE else fault)
        return fault

    async def _end_a_write(self, fault):
        if fault == "answers late":
            await asyncio.sleep(self._weather.delay(_TIMEOUT))
        elif fault == "loses its reply":
            raise KubeError("the API server: the connection was reset")

    async def _receive(self, method, subject):
        if method != "put_state":
            await self._arrive(subject, self._weather.fault_for("kubernetes"))

    async def _arrive(self, subject, fault):
        await asyncio.sleep(0)
        if self._desk.forbidden and namespace_of(subject) in self._desk.forbidden:
            raise KubeError("403 forbidden", 403)
        if fault in ("slow", "answers late"):
            await asyncio.sleep(self._weather.delay(_TIMEOUT))
        elif fault:
            await asyncio.sleep(_TIMEOUT if fault == "hangs" else 0.01)
            raise KubeError(f"the API server: {fault}")


def _shape(status):
    entries = [(each["verdict"], each.get("outcome")) for each in status.get("plan", ())]
    outcomes = [each.get("outcome") for each in status.get("recentDeletes", ())]
    return entries, outcomes, *map(status.get, ("observedGeneration", "conditions", "summary", "planOmitted"))


class _Watch:
    """Tells the operator of each change in a namespace that it may watch, in its own context."""

    def __init__(self, manager, desk):
        self._manager, self._desk, self._context = manager, desk, copy_context()

    def changed(self, ref):
        if ref.namespace not in self._desk.forbidden:
            self._context.run(self._manager.changed, ref)

    def deleted(self, ref):
        if ref.namespace not in self._desk.forbidden:
            self._context.run(self._manager.deleted, ref)
