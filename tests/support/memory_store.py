"""A store's objects in memory, for tests on a virtual clock."""

import asyncio
import itertools
import json
from collections import Counter

from ray_reaper.core.state.codec import decode_state, encode_state
from ray_reaper.store import objects
from ray_reaper.store.documents import FOLDER, document_key
from ray_reaper.store.interface import ABSENT, ObjectChangedError, ObjectInfo, check_key, check_size
from ray_reaper.store.state_objects import AsyncStore


class MemoryStore:
    """As much of `Store` as documents need. The plain methods are the test's, and are not counted."""

    def __init__(self, url, now):
        self.url, self._now = url, now
        self.objects = {}  # by key, its ObjectInfo and its bytes
        self.calls = Counter()  # by method, of those that concern documents
        self.write_error = None  # what each write and delete raises
        self.latency = 0.005
        self._generations = itertools.count(1)
        self.put(objects.MARKER, objects.encode())

    def for_the_loop(self):
        async def run(call):
            await asyncio.sleep(self.latency)
            return call()

        return AsyncStore(self, run)

    def put(self, key, data, written=None):
        info = ObjectInfo(key, len(data), written or self._now(), str(next(self._generations)))
        self.objects[key] = info, data
        return info

    def put_document(self, state, written=None):
        """Write it as another process would, and return its key."""
        key = document_key(state.policy, "elsewhere")
        return self.put(key, json.dumps(encode_state(state)).encode(), written).key

    @property
    def documents(self):
        """Each state, by the namespace/name of its policy."""
        stored = (data for key, (_, data) in self.objects.items() if key.startswith(FOLDER))
        return {state.policy: state for state in map(decode_state, map(json.loads, stored))}

    def stat(self, key, timeout):
        self._count("stat", key)
        return self.objects[key][0] if key in self.objects else None

    def read(self, info, most_bytes, timeout):
        self._count("read", info.key)
        self._require(info.key, info.generation)
        check_size(info, most_bytes)
        return self.objects[info.key][1]

    def write(self, key, data, timeout, if_generation=None):
        self._allow_change("write", key, if_generation)
        return self.put(key, data)

    def delete(self, key, timeout, if_generation=None):
        self._allow_change("delete", key, if_generation)
        self.objects.pop(key, None)

    def list_prefix(self, prefix, limit, timeout, after=""):
        self._count("list", prefix)
        keys = sorted(key for key in self.objects if key.startswith(prefix) and key > after)
        return [self.objects[key][0] for key in keys[:limit]]

    def _count(self, method, key):
        self.calls[method] += key.startswith(FOLDER)

    def _allow_change(self, method, key, generation):
        check_key(key)
        self._count(method, key)
        if self.write_error:
            raise type(self.write_error)(str(self.write_error))
        self._require(key, generation)

    def _require(self, key, generation):
        if generation not in (None, self.objects[key][0].generation if key in self.objects else ABSENT):
            raise ObjectChangedError(key)
