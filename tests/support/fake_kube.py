"""Kubernetes in memory, for tests on a virtual clock. It checks every status that is written to it."""

import asyncio
import inspect
import itertools
import json
from typing import NamedTuple

from ray_reaper.backends.kube.api import SWEEP_REQUEST, ConflictError, KubeError, PolicyRef
from ray_reaper.views.events import Event
from tests.support.operator_checks import check_status

HOME = "ray-reaper"


class Call(NamedTuple):
    method: str  # as the protocols name it
    subject: str  # a namespace, or namespace/name


def _copy(value):
    return json.loads(json.dumps(value))


class FakeKube:
    """Both `Kube` and `LeaderLock`. The plain methods are the test's kubectl."""

    def __init__(self):
        self.policies = {}  # by namespace/name
        self.states = {}  # each policy's RayReapState, by namespace/name
        self.config_maps = set()
        self.config_map_data = {}
        self.secrets = {}
        self.leases = {}
        self.events: list[tuple[str, Event]] = []
        self.written = []  # each policy as a status write left it
        self.violations = []  # of the conventions; the operator would swallow an exception
        self.calls = []
        self.latency = 0.002
        self.before_call = lambda call: None  # may be async, and may raise KubeError
        self.after_call = lambda call: None  # the same, once a write has landed
        self.watchers = []  # each has changed(ref) and deleted(ref); empty it for a silent watch
        self._numbers = itertools.count(1)
        self._damaged = set()

    def apply(self, name, spec, namespace=HOME):
        key = f"{namespace}/{name}"
        if key not in self.policies:
            metadata = {"namespace": namespace, "name": name, "uid": f"uid-{next(self._numbers)}"}
            self.policies[key] = {
                "metadata": metadata | {"generation": 0},
                "status": {"observedGeneration": -1},
            }
        policy = self.policies[key]
        if policy.get("spec") != spec:
            policy["spec"] = _copy(spec)
            policy["metadata"]["generation"] += 1
            self._changed(policy)

    def edit(self, name, namespace=HOME, **fields):
        self.apply(name, self.get(name, namespace)["spec"] | fields, namespace)

    def request_sweep(self, name, token, namespace=HOME):
        self.annotate(name, SWEEP_REQUEST, token, namespace)

    def annotate(self, name, key, value, namespace=HOME):
        policy = self.get(name, namespace)
        policy["metadata"].setdefault("annotations", {})[key] = value
        self._changed(policy)

    def overwrite_status(self, name, status, namespace=HOME):
        policy = self.get(name, namespace)
        policy["status"] = _copy(status)
        self._damaged.add(policy["metadata"]["uid"])
        self._changed(policy)

    def delete(self, name, namespace=HOME):
        ref = PolicyRef.of(self.policies.pop(f"{namespace}/{name}"))
        self.states.pop(ref.key, None)  # as the garbage collector does
        for watcher in self.watchers:
            watcher.deleted(ref)

    def get(self, name, namespace=HOME):
        return self.policies[f"{namespace}/{name}"]

    def fail(self, *methods, code=None):
        """Fail these methods, or all of them, until `heal`."""

        def refuse(call):
            if not methods or call.method in methods:
                raise KubeError(f"{code or 'no answer'} for {call.method}", code)

        self.before_call = refuse

    def heal(self):
        self.before_call = self.after_call = lambda call: None

    async def list_policies(self, namespace):
        await self._receive("list_policies", namespace)
        return [
            PolicyRef.of(each)
            for each in self.policies.values()
            if each["metadata"]["namespace"] == namespace
        ]

    async def get_policy(self, namespace, name):
        await self._receive("get_policy", f"{namespace}/{name}")
        return _copy(self.policies.get(f"{namespace}/{name}"))

    async def put_status(self, ref, resource_version, status):
        await self._receive("put_status", ref.key)
        if (last := self.policies.get(ref.key)) is None:
            raise KubeError("404 not found", 404)
        if (last["metadata"]["uid"], last["metadata"]["resourceVersion"]) != (ref.uid, resource_version):
            raise ConflictError("409 the object has been modified", 409)
        policy = self.policies[ref.key] = {
            **last,
            "metadata": dict(last["metadata"]),
            "status": _copy(status),
        }
        try:
            check_status(policy, None if ref.uid in self._damaged else last)
        except (AssertionError, KeyError) as violation:
            self.violations.append(violation)
        self._damaged.discard(ref.uid)
        self.written.append(policy)
        self._changed(policy)
        version = policy["metadata"]["resourceVersion"]
        await self._react(self.after_call, Call("put_status", ref.key))
        return version

    async def get_state(self, namespace, name):
        await self._receive("get_state", f"{namespace}/{name}")
        return _copy(self.states.get(f"{namespace}/{name}"))

    async def put_state(self, ref, resource_version, document):
        await self._receive("put_state", ref.key)
        if self.states.get(ref.key, {}).get("metadata", {}).get("resourceVersion") != resource_version:
            raise ConflictError("409 the object has been modified", 409)
        version = str(next(self._numbers))
        if self.policies.get(ref.key, {}).get("metadata", {}).get("uid") == ref.uid:
            metadata = {"resourceVersion": version, "ownerReferences": [{"uid": ref.uid}]}
            self.states[ref.key] = _copy({"metadata": metadata, **document})
        await self._react(self.after_call, Call("put_state", ref.key))
        return version

    async def create_event(self, ref, event):
        await self._receive("create_event", ref.key)
        self.events.append((ref.key, event))

    async def get_config_map(self, namespace, name):
        await self._receive("get_config_map", f"{namespace}/{name}")
        return dict(self.config_map_data) if f"{namespace}/{name}" in self.config_maps else None

    async def get_secret(self, namespace, name):
        await self._receive("get_secret", f"{namespace}/{name}")
        return self.secrets.get(f"{namespace}/{name}")

    async def get_lease(self, namespace, name):
        await self._receive("get_lease", f"{namespace}/{name}")
        return _copy(self.leases.get(f"{namespace}/{name}"))

    async def put_lease(self, lease):
        key = "{namespace}/{name}".format(**lease["metadata"])
        await self._receive("put_lease", key)
        current = self.leases.get(key, {}).get("metadata", {}).get("resourceVersion")
        if lease["metadata"].get("resourceVersion") != current:
            raise ConflictError("409 the object has been modified", 409)
        stored = self.leases[key] = _copy(lease)
        stored["metadata"]["resourceVersion"] = str(next(self._numbers))
        await self._react(self.after_call, Call("put_lease", key))
        return _copy(stored)

    def _changed(self, policy):
        policy["metadata"]["resourceVersion"] = str(next(self._numbers))
        for watcher in self.watchers:
            watcher.changed(PolicyRef.of(policy))

    async def _receive(self, method, subject):
        self.calls.append(call := Call(method, subject))
        await asyncio.sleep(self.latency)
        await self._react(self.before_call, call)

    async def _react(self, hook, call):
        if inspect.isawaitable(reaction := hook(call)):
            await reaction
