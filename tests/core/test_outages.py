"""When the store's outage began and ended, and which leases get a fresh ttl after it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.lease import Outage, read_lease
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.transitions import before_judging, during_outage
from tests.support.leased import LEASED, LEASES, released, renewed, stored
from tests.support.scene import NOW, ago, decide, policy

REFUSED = Failure("403")


def outage(began, ended=None):
    return Outage(ago(began), ago(ended))


@pytest.mark.parametrize(
    ("last", "last_good_write", "began"),
    [
        (None, "5m", "5m"),
        (None, None, None),
        (outage("1h"), "5m", "1h"),
        (outage("1h", "7m"), "5m", "5m"),
        (outage("1h", "6m59s"), "5m", "1h"),
        (outage("1h", "7m"), None, "1h"),
    ],
    ids=[
        "the first",
        "never written",
        "going on",
        "back for long enough",
        "back briefly",
        "not written since",
    ],
)
def test_an_outage_begins_at_the_last_good_write_that_launchers_had_time_to_follow(
    last, last_good_write, began
):
    state = PolicyState(outage=last, last_good_write=ago(last_good_write))
    assert during_outage(state).outage == outage(began)


def after_a_sweep(state=PolicyState(), **facts):  # noqa: B008
    state = replace(state, last_good_write=ago("1h"))
    return before_judging(state, policy(interval="10m"), Facts(NOW, (), **facts), 1, paused=False).outage


def test_a_store_that_cannot_be_read_or_written_is_in_an_outage_and_no_store_is_in_none():
    assert after_a_sweep(store=REFUSED) == after_a_sweep(store=stored(), unwritable=REFUSED) == outage("1h")
    assert after_a_sweep(store=stored()) is after_a_sweep() is None


@pytest.mark.parametrize(
    ("last", "before", "is_a_gap"),
    [("17m", None, False), ("17m1s", None, True), ("47m", "77m", False), ("47m1s", "77m1s", True)],
)
def test_a_gap_of_half_as_long_again_as_usual_and_two_minutes_counts_as_an_outage(last, before, is_a_gap):
    found = after_a_sweep(PolicyState(last_sweep=ago(last), sweep_before=ago(before)), store=stored())
    assert found == (Outage(ago("1h"), NOW) if is_a_gap else None)


@pytest.mark.parametrize(
    ("holder", "last_outage", "standing"),
    [
        (renewed("30m"), outage("20m1s", "1m"), "HELD"),
        (renewed("30m"), outage("20m", "1m"), "LAPSED"),
        (renewed("30m"), outage(None, "1m"), "HELD"),
        (renewed("30m"), outage("25m", "10m"), "LAPSED"),
        (renewed("30m"), outage("1m"), "UNKNOWN"),
        (released("30m"), outage("1h"), "RELEASED"),
    ],
)
def test_only_a_lease_that_was_held_when_the_outage_began_gets_a_fresh_ttl(holder, last_outage, standing):
    assert read_lease(LEASED, stored(holder), last_outage).standing.name == standing


def test_a_command_that_cannot_write_takes_no_lease_for_lapsed():
    def reason(**facts):
        return decide(LEASED, spec=policy(**LEASES), store=stored(renewed("1h")), **facts).reason

    assert (reason(), reason(unwritable=REFUSED)) == ("LeaseLapsed", "LeaseUnknown")


def test_the_fresh_ttl_is_the_holders_own():
    holder = replace(renewed("2h"), ttl=timedelta(hours=1))
    assert "30m to be renewed" in read_lease(LEASED, stored(holder), outage("90m", "30m")).sentence
