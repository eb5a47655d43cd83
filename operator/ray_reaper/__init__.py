"""Find and delete orphaned Ray clusters on Vertex AI.

The names in `__all__` are the whole public interface. Every module under this package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ray_reaper._version import __version__

__all__ = [
    "DEFAULT_MIN_AGE_SECONDS",
    "SWEEP_ON_LAUNCH_ENV",
    "Lease",
    "LeaseError",
    "RayCluster",
    "ReapCandidate",
    "ReapPlan",
    "Settings",
    "UnreadableError",
    "__version__",
    "classify_clusters",
    "format_reap_plan",
    "keep",
    "lease",
    "plan_reap_clusters",
    "reap_clusters",
    "sweep_on_launch",
]

if TYPE_CHECKING:
    from ray_reaper.core.cluster import RayCluster
    from ray_reaper.library.classify import classify_clusters
    from ray_reaper.library.keeps import keep
    from ray_reaper.library.leases import Lease, LeaseError, lease
    from ray_reaper.library.plans import ReapCandidate, ReapPlan, format_reap_plan
    from ray_reaper.library.settings import DEFAULT_MIN_AGE_SECONDS, Settings
    from ray_reaper.library.sweeps import (
        SWEEP_ON_LAUNCH_ENV,
        UnreadableError,
        plan_reap_clusters,
        reap_clusters,
        sweep_on_launch,
    )
else:
    # Each is imported on first use, so that a launcher that only takes a lease loads nothing of a sweep.
    _NAMES = {
        "core.cluster": ("RayCluster",),
        "library.classify": ("classify_clusters",),
        "library.keeps": ("keep",),
        "library.leases": ("Lease", "LeaseError", "lease"),
        "library.plans": ("ReapCandidate", "ReapPlan", "format_reap_plan"),
        "library.settings": ("DEFAULT_MIN_AGE_SECONDS", "Settings"),
        "library.sweeps": (
            "SWEEP_ON_LAUNCH_ENV",
            "UnreadableError",
            "plan_reap_clusters",
            "reap_clusters",
            "sweep_on_launch",
        ),
    }

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names:
                return getattr(import_module(f"ray_reaper.{module}"), name)
        raise AttributeError(f"module 'ray_reaper' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
