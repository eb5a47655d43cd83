"""What one run leaves for the next under state/. docs/store.md describes the same for people."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from pydantic import ValidationError

from ray_reaper.api.status import PolicyStatus
from ray_reaper.controller.kube.api import Json
from ray_reaper.controller.status.codec import read_status
from ray_reaper.core.memory import codec
from ray_reaper.core.memory.state import digest, to_millis
from ray_reaper.core.scope.reach import Reach
from ray_reaper.store import objects
from ray_reaper.store.interface import DamagedError

MOST_BYTES = 1 << 20  # four times the largest status
_LATE_START = 120.0  # seconds by which a job may start late


@dataclass(frozen=True, slots=True)
class State:
    generation: int
    status: Json
    sweep_before: str | None = None  # when the sweep before the status's last one started
    damage: str = ""  # what was wrong with the stored state, if anything


def folder_of(namespace: str, name: str, spec: Json) -> str:
    """Two teams' files may use one name, and must not share a lock or undo each other's confirmations."""
    projects = " ".join(sorted(Reach.of_spec(spec).names))
    return f"state/policies/{namespace}/{name}/{digest(projects)}"


def encode(spec: Json, found: State, status: Json) -> bytes:
    last = found.status.get("lastSweepTime")
    before = found.sweep_before if status.get("lastSweepTime") == last else last
    fields = {"generation": found.generation, "specDigest": _digest_of(spec), "sweepBefore": before}
    return objects.encode(**fields, status=status)


def decode(data: bytes, spec: Json, now: datetime) -> State:
    """Take any bytes. A spec that is not the stored one is the next generation."""
    fields: dict[str, Any] = {}
    try:
        fields = objects.decode(data)
        _check(fields, now)
    except DamagedError as error:
        return after_damage(str(error), fields.get("status"), now)
    generation = fields["generation"] + (fields["specDigest"] != _digest_of(spec))
    return State(generation, fields["status"], fields.get("sweepBefore"))


def seconds_since_sweep(state: State, now: datetime) -> float | None:
    return _seconds(state.status.get("lastSweepTime"), now.isoformat())


def allowing_for_missed_runs(state: State, interval: timedelta, now: datetime) -> State:
    """A run that finds the store away can write that nowhere, so a gap in the runs is taken for an outage.

    Each lease then gets a fresh ttl. The usual gap is measured, since cron need not keep to the interval.
    """
    usual = max(
        _seconds(state.sweep_before, state.status.get("lastSweepTime")) or 0, interval.total_seconds()
    )
    if (seconds_since_sweep(state, now) or 0) <= 1.5 * usual + _LATE_START:
        return state
    return replace(state, status={**state.status, "memory": {**state.status["memory"], "storeFailing": True}})


def after_damage(damage: str, status: object, now: datetime) -> State:
    """Keep the totals, the holds and the like, if they can be read. Every count and wait starts again."""
    salvaged = read_status({"status": status}).to_json()
    kept = {
        key: value
        for key, value in salvaged.get("memory", {}).items()
        if key in ("holds", "accepted", "trial")
    }
    # What was lost may have said that any cluster was busy a moment ago, or that the store was away.
    memory = {**kept, "crowdedAt": to_millis(now), "storeFailing": True}
    return State(1, {**salvaged, "observedGeneration": -1, "conditions": [], "memory": memory}, damage=damage)


def _check(fields: dict[str, Any], now: datetime) -> None:
    generation = fields.get("generation")
    if type(generation) is not int or generation < 1 or not isinstance(fields.get("specDigest"), str):
        raise DamagedError("it lacks its generation or its specDigest")
    try:
        memory = PolicyStatus.model_validate(fields.get("status")).memory
    except ValidationError as error:
        path = ".".join(map(str, ("status", *error.errors()[0]["loc"])))
        raise DamagedError(f"{path} is not valid") from None
    # The memory's own reader drops what it cannot read, without a word.
    if memory is None or sum(map(len, memory.clusters.values())) != len(codec.load(memory, now).states):
        raise DamagedError("status.memory is missing or cannot be read")


def _seconds(start: Any, end: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    return None


def _digest_of(spec: Json) -> str:
    return digest(json.dumps(spec, sort_keys=True, default=str))
