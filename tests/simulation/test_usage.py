"""Spent and unused dollars against the world's truth. `make soak` plays more seeds."""

from collections import Counter

import pytest

from tests.simulation.bugs.usage import USAGE_BUGS, is_caught
from tests.simulation.usage import SWEEPERS, play

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(len(SWEEPERS)))
def test_dollars_are_exact_but_for_one_interval_at_each_change_whatever_fails(seed):
    play(seed, tally := Counter())
    assert tally["checked: hours of usage"] > 4


@pytest.mark.parametrize("bug", USAGE_BUGS)
def test_a_planted_bug_is_caught(bug):
    assert is_caught(bug)
