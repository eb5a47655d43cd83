"""The simulation as CI runs it. `make soak` runs it for longer."""

import pytest

from ray_reaper.api.status import Outcome, Reason
from tests.simulation.bugs.hunt import NAMES, is_caught_by_its_episode
from tests.simulation.bugs.planting import BUGS
from tests.simulation.checks.referee import REAP_REASONS
from tests.simulation.histories import History, explore
from tests.simulation.world.weather import FAULTS

pytestmark = pytest.mark.slow

MUST_OCCUR = (
    *(f"plan: {reason}" for reason in Reason),
    *(f"deleted for: {reason}" for reason in REAP_REASONS),
    *(f"outcome: {outcome}" for outcome in Outcome),
    *(f"fault: {fault}" for fault in FAULTS),
    "deleted by: a command",
    "restart: crash",
    "restart: orderly",
    "reached: a second look that disagrees",
    "reached: an idleTTL that runs from a growth",
    "reached: an idleTTL that runs from a reboot",
    "reached: a living holder whose writes are refused",
    "reached: a late end, as Reaped",
    "checked: a trial",
    "simulated: histories with tiny limits",
    "sweep: runs that overlap",
    "checked: an orphan's progress",
)


def test_no_invariant_breaks_in_histories_that_reach_every_reason_outcome_and_fault():
    tally = explore(range(12))
    for seed in range(12, 300):
        if all(tally[event] for event in MUST_OCCUR):
            break
        explore([seed], tally)
    assert [event for event in MUST_OCCUR if not tally[event]] == []


def test_a_seed_gives_the_same_history_every_time():
    assert explore([1]) == explore([1])


@pytest.mark.parametrize("bug", NAMES)
def test_a_planted_bug_is_caught(bug):
    assert is_caught_by_its_episode(bug)


def test_a_history_that_breaks_a_guarantee_is_cut_to_the_steps_that_matter():
    bug = BUGS["an unverified delete counts"]
    with bug.plant():
        history = next(each for each in map(History.of, range(20)) if each.breaks()).shortened(
            "counted but not gone"
        )
        assert len(history.steps) <= 3
        assert history.breaks().invariant == "counted but not gone"
