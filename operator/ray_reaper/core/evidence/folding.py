"""Comparing a run id with what a cluster's name or label could spell of it."""

import re

# Read by Python and by BigQuery, which must agree.
UNSPELLABLE = "[^a-z0-9-]"
_PATTERN = re.compile(UNSPELLABLE)


def fold(run_id: str) -> str:
    """Return "demand-a1" for "Demand_A1"."""
    return _PATTERN.sub("-", run_id.lower())
