"""A launcher's lease, as the store has it."""

import math

from tests.simulation.clock import later, now


class Lease:
    """Its holder renews it three times in each ttl, whenever the store takes the write."""

    def __init__(self, name, ttl, objects, weather):
        self.name, self.ttl = name, ttl
        self.written = self.held_since = now()
        self.released = False
        self.holder_left = math.inf
        self._objects, self._weather = objects, weather
        # An earlier task of its pipeline released the lease long ago.
        objects.put_json(f"leases/{name}/earlier.json", written=-600, ttlSeconds=ttl, released=True)
        self._put(released=False)
        later(ttl / 3, self._renew)

    def __repr__(self):
        return f"the lease {self.name}, last written at {self.written:.0f}s for {self.ttl}s"

    @property
    def has_holder(self):
        return self.holder_left == math.inf

    @property
    def is_held(self):
        return not self.released and now() <= self.written + self.ttl

    @property
    def ended(self):
        return self.written if self.released else self.written + self.ttl

    def leave(self, *, killed):
        self.holder_left = now()
        if not killed:
            self.released = self._write(released=True)

    def _renew(self):
        if self.has_holder:
            self._write(released=False)
            later(self.ttl / 3, self._renew)

    def _write(self, *, released):
        if self._weather.fault_for("store writes") or self._weather.fault_for("renewals"):
            return False
        if not self.is_held:
            self.held_since = now()
        self.written = now()
        self._put(released=released)
        return True

    def _put(self, *, released):
        self._objects.put_json(f"leases/{self.name}/holder.json", ttlSeconds=self.ttl, released=released)
