"""The part of the store in which `ray-reaper sweep` keeps its statuses and locks."""

import itertools
import json
import math

from ray_reaper.cloud.errors import CloudError, UnansweredError
from ray_reaper.store.interface import ABSENT, ObjectChangedError, ObjectInfo
from tests.simulation.clock import now, on_the_wall
from tests.simulation.process import PROCESS

_DAMAGED = b'{"version": 1, "status": '


class Bucket:
    """For one policy. `on_status` is told of each status that is stored."""

    def __init__(self, url, weather, on_status, fail):
        self.url, self._weather, self._on_status, self._fail = url, weather, on_status, fail
        self._generations = itertools.count(1)
        self._objects = {}
        self._lock_holder, self._lock_written = None, -math.inf
        self._put("store.json", b'{"version": 1}')

    async def in_thread(self, call):
        """Stands in for the thread on which the product makes a blocking call."""

        def answer():
            try:
                return call()
            except CloudError as error:
                return error

        if PROCESS.get().is_dead:
            raise UnansweredError("the process has been killed")
        return await self._weather.call("state", answer, timeout=10)

    def damage_the_status(self):
        for key in [key for key in self._objects if key.endswith("/status.json")]:
            self._put(key, _DAMAGED)

    def remove_the_lock(self):
        self._objects = {key: each for key, each in self._objects.items() if not key.endswith("/lock.json")}
        self._pass_the_lock(None)

    def now(self, timeout):
        return on_the_wall(now())

    def stat(self, key, timeout):
        return self._objects[key][0] if key in self._objects else None

    def read(self, info, most_bytes, timeout):
        self._require(info.key, info.generation)
        data = self._objects[info.key][1]
        PROCESS.get().read_damage |= data == _DAMAGED
        return data

    def write(self, key, data, timeout, if_generation=None):
        self._require(key, if_generation)
        if key.endswith("/status.json"):
            self._on_status(json.loads(data)["status"])
        elif key.endswith("/lock.json"):
            if self._lock_holder not in (None, PROCESS.get()) and now() - self._lock_written < 60:
                self._fail("two runs", "a run takes a lock that another has only just renewed")
            self._pass_the_lock(PROCESS.get())
        return self._put(key, data)

    def delete(self, key, timeout, if_generation=None):
        self._require(key, if_generation)
        self._objects.pop(key, None)
        if key.endswith("/lock.json"):
            self._pass_the_lock(None)

    def _pass_the_lock(self, process):
        if self._lock_holder:
            self._lock_holder.locked_until = now()
        if process:
            process.locked_until = math.inf
        self._lock_holder, self._lock_written = process, now()

    def _require(self, key, generation):
        current = self._objects[key][0].generation if key in self._objects else ABSENT
        if generation not in (None, current):
            raise ObjectChangedError(key)

    def _put(self, key, data):
        info = ObjectInfo(key, len(data), on_the_wall(now()), str(next(self._generations)))
        self._objects[key] = info, data
        return info
