"""Where to sweep, for callers that have no policy file."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.text import quoted
from ray_reaper.sweep.endpoints import Endpoints

DEFAULT_MIN_AGE_SECONDS = 1800.0
PROJECT_ENV = "SF_PROJECT_ID"
_DEFAULT_DATASET = "scale_forecasting"
_DEFAULT_REGION = "us-central1"


class LibrarySpec(PolicySpec):
    """The library's sweeps ignore the two lifetime labels, since no policy has opted in to them."""

    obeys_labels: ClassVar[bool] = False


class SettingsLike(Protocol):
    @property
    def project_id(self) -> str: ...
    @property
    def registry_dataset_id(self) -> str: ...
    @property
    def region(self) -> str: ...


@dataclass(frozen=True)
class Settings:
    """A project, the BigQuery dataset that holds its registry, and the region to sweep by default.

    A job row with one of `ignored_job_statuses` is ignored once it is past the age floor.
    """

    project_id: str
    dataset_id: str = _DEFAULT_DATASET
    region: str = _DEFAULT_REGION
    ignored_job_statuses: Sequence[str] = ("EMITTED",)

    @property
    def registry_dataset_id(self) -> str:
        return self.dataset_id

    @classmethod
    def resolve(cls) -> Self:
        """Read SF_PROJECT_ID, SF_REGISTRY_DATASET_ID or else SF_DATASET_ID, and SF_REGION."""
        settings = cls(**vars(read_environment()))
        if not settings.project_id:
            raise ValueError(f"no project is given: set {PROJECT_ENV}, or pass settings=Settings('acme-ml')")
        return settings


def read_environment() -> Settings:
    """The project is empty if it is not set."""

    def read(name: str) -> str:
        return os.environ.get(name, "").strip()

    dataset = read("SF_REGISTRY_DATASET_ID") or read("SF_DATASET_ID") or _DEFAULT_DATASET
    return Settings(read(PROJECT_ENV), dataset, read("SF_REGION") or _DEFAULT_REGION)


def as_duration(seconds: float) -> str:
    if isinstance(seconds, bool) or not math.isfinite(seconds) or not 0 <= seconds <= 10**9:
        raise ValueError(f"{quoted(seconds)} is not an age floor: give seconds, from 0 to 1e9, such as 1800")
    return f"{abs(seconds):.6f}s"


def endpoints_for(spec: PolicySpec, store: str | None = None) -> Endpoints:
    endpoints = Endpoints.from_environment(store)
    endpoints.check(spec)
    return endpoints
