"""Whether calls go to Google or to local emulators, and which store is in use."""

import os
from dataclasses import dataclass

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.store.urls import STORAGE_EMULATOR, STORE_ENV, emulator_url, is_bucket, store_url

VERTEX_EMULATOR = "VERTEX_EMULATOR_HOST"
BIGQUERY_EMULATOR = "BIGQUERY_EMULATOR_HOST"


class NoStoreError(PolicyError):
    """The policy needs a store, and none is set."""


@dataclass(frozen=True, slots=True)
class Endpoints:
    """An empty address means the real service."""

    vertex_emulator: str = ""
    bigquery_emulator: str = ""
    store: str | None = None

    @classmethod
    def from_environment(cls, store: str | None = None) -> "Endpoints":
        """Raise PolicyError if neither `store` nor, failing that, RAY_REAPER_STORE can be a store."""
        try:
            store = store_url(store)
        except ValueError as error:
            raise PolicyError(str(error)) from None
        vertex = os.environ.get(VERTEX_EMULATOR, "").strip().removeprefix("http://").rstrip("/")
        return cls(vertex, emulator_url(BIGQUERY_EMULATOR), store)

    def check(self, spec: PolicySpec) -> None:
        """Raise PolicyError if the policy lacks a store that it needs, or would mix emulators with Google."""
        self.check_store()
        if spec.leases and not self.store:
            raise NoStoreError(
                f"spec.leases: leases are kept in a store, and none is set: pass --store, set {STORE_ENV} "
                "or the chart's value store, or set leases: false"
            )
        # A toy registry must not condemn real clusters.
        if spec.registry:
            self._check_mix("spec.registry", BIGQUERY_EMULATOR, self.bigquery_emulator)

    def check_store(self) -> None:
        """An emulated bucket has no real cluster's keeps, and a real one must not get emulated history."""
        if self.store and is_bucket(self.store):
            self._check_mix(f"the store {self.store}", STORAGE_EMULATOR, emulator_url(STORAGE_EMULATOR))

    def _check_mix(self, subject: str, variable: str, address: str) -> None:
        if bool(address) != bool(self.vertex_emulator):
            given, missing = (variable, VERTEX_EMULATOR) if address else (VERTEX_EMULATOR, variable)
            raise PolicyError(
                f"{subject}: {given} is set and {missing} is not, which would mix an emulator "
                "with the real service: set both or neither"
            )
