"""The world's store, behind the product's `Store` protocol. Every way in shares it."""

from ray_reaper.cloud.errors import DeniedError, TransientError
from ray_reaper.store.interface import ABSENT, ObjectChangedError, ObjectInfo, check_key, check_size
from tests.simulation.clock import now, on_the_wall
from tests.simulation.process import PROCESS
from tests.simulation.world.objects import DAMAGED


class Bucket:
    """Calls return at once. wiring.py adds the delays, and the faults that affect reads too."""

    url = "/nonexistent/store"

    def __init__(self, objects, weather):
        self._objects, self._weather = objects, weather

    def now(self, timeout):
        return on_the_wall(now())

    def stat(self, key, timeout):
        return self._info(key) if key in self._objects else None

    def read(self, info, most_bytes, timeout):
        self._require(info.key, info.generation)
        check_size(info, most_bytes)
        PROCESS.get().on_store("read", info.key, data := self._objects[info.key].data)
        if data == DAMAGED:  # it stops all who read it, until it is replaced
            self._weather.disturb()
        return data

    def write(self, key, data, timeout, if_generation=None):
        self._allow_a_change(key, if_generation)
        self._objects.put(key, data)
        PROCESS.get().on_store("write", key, data)
        return self._info(key)

    def delete(self, key, timeout, if_generation=None):
        self._allow_a_change(key, if_generation)
        self._objects.pop(key, None)
        PROCESS.get().on_store("delete", key, None)

    def list_prefix(self, prefix, limit, timeout, after=""):
        keys = sorted(key for key in self._objects if key.startswith(prefix) and key > after)
        return list(map(self._info, keys[:limit]))

    def list_folders(self, parent, names, limit, timeout):
        beneath = self.list_prefix(f"{parent}/", len(self._objects), timeout)
        return {
            name: [each for each in beneath if each.key.startswith(f"{parent}/{name}/")][:limit]
            for name in names
        }

    def close(self):
        pass

    def _allow_a_change(self, key, generation):
        check_key(key)
        if fault := self._weather.fault_for("store writes"):
            raise DeniedError("403") if fault == "denied" else TransientError("503")
        self._require(key, generation)

    def _require(self, key, generation):
        current = self._objects[key].generation if key in self._objects else ABSENT
        if generation not in (None, current):
            raise ObjectChangedError(key)

    def _info(self, key):
        data, written, generation = self._objects[key]
        return ObjectInfo(key, len(data), on_the_wall(written), generation)
