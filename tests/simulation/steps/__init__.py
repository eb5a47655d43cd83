"""What can happen in a history. Each module adds its steps and episodes as it is imported."""

from tests.simulation.steps import (
    cron,
    faults,
    fleet,
    holds,
    lifetimes,
    policies,
    projects,
    records,
    sharing,
    store,
    trials,
    veto,
)

__all__ = [
    "cron",
    "faults",
    "fleet",
    "holds",
    "lifetimes",
    "policies",
    "projects",
    "records",
    "sharing",
    "store",
    "trials",
    "veto",
]
