"""From what was stored to a state and a status, whatever is missing or damaged."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import ValidationError

from ray_reaper.api.status import PolicyStatus
from ray_reaper.backends import migration
from ray_reaper.core.evidence.lease import Outage
from ray_reaper.core.state.codec import decode_state
from ray_reaper.core.state.document import PolicyState

_Path = tuple[int | str, ...]


class Loaded(NamedTuple):
    state: PolicyState
    status: PolicyStatus
    damage: str = ""  # what was wrong with the stored state, if anything


def load(document: object, policy: dict[str, Any], now: datetime) -> Loaded:
    """`document` is None if there is none. This takes long for a large state, and does no I/O."""
    status, state, damage = _readable(migration.upgraded(policy).get("status")), None, "it is missing"
    if document is not None:
        try:
            state = decode_state(document)
        except ValueError as error:
            damage = str(error)
    if migration.is_due(status, state):
        try:
            return Loaded(migration.migrated(_salvaged(status), status, policy.get("spec"), now), status)
        except ValueError as error:
            damage = str(error)
    if state:
        return Loaded(state, status)
    if document is None and status.last_sweep_time is None and not status.holds:
        return Loaded(PolicyState(), status)
    # What was lost may have said that any cluster was busy a moment ago, or that the store was away.
    return Loaded(replace(_salvaged(status), forgotten_at=now, outage=Outage()), status, damage)


def _salvaged(status: PolicyStatus) -> PolicyState:
    state = PolicyState(
        reaped_total=status.summary.reaped_total if status.summary else 0,
        recent_deletes=tuple(status.recent_deletes),
        holds=tuple(status.holds or ()),
        store=status.store,
    )
    with suppress(ValueError):
        if (last_sweep := datetime.fromisoformat(status.last_sweep_time or "")).tzinfo:
            return replace(state, last_sweep=last_sweep)
    return state


def _readable(raw: object) -> PolicyStatus:
    """Return all of the status that can be read: a bad part is dropped, and takes nothing else with it."""
    while isinstance(raw, dict):
        try:
            return PolicyStatus.model_validate(raw)
        except ValidationError as error:
            # For a missing field, it is the part that lacks it that goes.
            bad = {each["loc"][:-1] if each["type"] == "missing" else each["loc"] for each in error.errors()}
        rest = _without(raw, bad, ())
        raw = None if rest == raw else rest
    return PolicyStatus()


def _without(node: Any, bad: set[_Path], at: _Path) -> Any:
    if isinstance(node, dict):
        return {key: _without(v, bad, (*at, key)) for key, v in node.items() if (*at, key) not in bad}
    if isinstance(node, list):
        return [_without(v, bad, (*at, index)) for index, v in enumerate(node) if (*at, index) not in bad]
    return node
