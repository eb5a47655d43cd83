"""The store's objects. Launchers and owners write it in the forms that docs/store.md gives."""

import itertools
import json
from typing import NamedTuple

from tests.simulation.clock import now

DAMAGED = b'{"version": 1, "data": '


class Stored(NamedTuple):
    data: bytes
    written: float
    generation: str


class Objects(dict):
    """By key."""

    def __init__(self):
        super().__init__()
        self._generations = itertools.count(1)
        self.put_json("store.json", written=0)

    def put(self, key, data, written=None):
        self[key] = Stored(data, now() if written is None else written, str(next(self._generations)))

    def put_json(self, key, written=None, **fields):
        self.put(key, json.dumps({"version": 1, **fields}).encode(), written)
