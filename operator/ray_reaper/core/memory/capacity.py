"""Which clusters the memory has room for, and what stands in for those that it has not."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.memory.state import BLANK, ClusterState, Memory, StateKey, key_of
from ray_reaper.core.scope.fairness import in_turns

CAPACITY = 1000


class Candidate(NamedTuple):
    key: StateKey
    state: ClusterState
    is_new: bool


def filled(memory: Memory, wanted: list[Candidate], idle_ttl: timedelta | None, now: datetime) -> Memory:
    """Return the memory with as many of these states as fit, in place of those that it had."""

    def is_only_history(each: Candidate) -> bool:
        """Return whether all that it holds is a sign of life too old to change a verdict."""
        sign = each.state.last_busy
        return each.state == ClusterState(last_busy=sign) and not (
            idle_ttl and sign and now - sign < idle_ttl
        )

    if len(wanted) > CAPACITY:
        # Those that are already remembered go first, so that a count, once begun, is not pushed out.
        wanted = sorted(wanted, key=lambda each: (is_only_history(each), each.is_new))
        wanted = sorted(in_turns(wanted, lambda each: each.key[0].project), key=is_only_history)
    kept, left_out = wanted[:CAPACITY], wanted[CAPACITY:]
    return replace(
        memory,
        states={each.key: each.state for each in kept},
        overflowed_at=_overflowed(memory, ((each.key, each.state) for each in left_out)),
        left_out=sum(not is_only_history(each) for each in left_out),
    )


def with_state(memory: Memory, cluster: RayCluster, state: ClusterState) -> Memory:
    key = key_of(cluster)
    if key in memory.states or (state != BLANK and len(memory.states) < CAPACITY):
        return replace(memory, states={**memory.states, key: state})
    return replace(memory, overflowed_at=_overflowed(memory, [(key, state)]))


def _overflowed(memory: Memory, left_out: Iterable[tuple[StateKey, ClusterState]]) -> dict[str, datetime]:
    # Any of a project's clusters could be the one whose sign of life was lost, so all count from the latest.
    latest = dict(memory.overflowed_at)
    for (location, _), state in left_out:
        if state.last_busy:
            latest[location.project] = max(state.last_busy, latest.get(location.project, state.last_busy))
    return latest
