"""Leader election: at no moment do two replicas both believe that they lead."""

import asyncio
from asyncio import sleep
from datetime import timedelta

import pytest

from ray_reaper.controller.kube.leader import LEASE_SECONDS, SAFE_FOR, Elector
from tests.support.fake_kube import HOME, FakeKube
from tests.support.memory_cloud import MemoryCloud

pytestmark = pytest.mark.looptime


class Replica:
    """It shares the others' Leases, and has a way to them and a clock of its own."""

    def __init__(self, leases, name, skew):
        self.kube, self.skew, self.terms = FakeKube(), skew, 0
        self.kube.leases, self.kube._numbers = leases.leases, leases._numbers
        clock = MemoryCloud().now
        self.elector = Elector(self.kube, HOME, name, lambda: clock() + self.skew)
        self.leading = self.elector.leading
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        while True:
            await self.elector.acquire()
            self.terms += 1
            await self.elector.hold()


@pytest.fixture
async def pair():
    """Call it for a leader and a standby whose clock is an hour ahead."""
    leases, replicas, overlaps, tasks = FakeKube(), [], [], []

    async def look_for_two_leaders():
        while True:
            overlaps.append(all(replica.leading() for replica in replicas))
            await sleep(0.1)

    async def start():
        replicas.append(Replica(leases, "first", timedelta(0)))
        await sleep(0.5)
        replicas.append(Replica(leases, "second", timedelta(hours=1)))
        tasks.append(asyncio.create_task(look_for_two_leaders()))
        await sleep(60)
        assert [replica.leading() for replica in replicas] == [True, False]
        return replicas

    yield start
    for task in (*tasks, *(replica.task for replica in replicas)):
        task.cancel()
    assert overlaps and not any(overlaps)


async def test_standby_takes_over_once_a_killed_leaders_lease_has_run_out(pair):
    leader, standby = await pair()
    leader.task.cancel()
    await sleep(SAFE_FOR)
    assert not leader.leading() and not standby.leading()
    await sleep(LEASE_SECONDS - SAFE_FOR + 2)
    assert standby.leading()


async def test_standby_takes_over_a_released_lease_at_once(pair):
    leader, standby = await pair()
    leader.task.cancel()
    await leader.elector.release()
    await sleep(1.1)
    assert standby.leading()


async def test_leader_that_is_cut_off_stands_down_and_does_not_take_the_lease_back(pair):
    leader, standby = await pair()
    leader.kube.fail()
    await sleep(20)
    leader.kube.heal()
    await sleep(60)
    assert (leader.leading(), standby.leading()) == (False, True)


async def test_renewal_counts_from_when_it_was_sent(pair):
    leader, standby = await pair()
    leader.kube.after_call = lambda call: sleep(30)
    await sleep(35)
    assert standby.leading()


async def test_outage_for_all_suspends_the_term_without_ending_it(pair):
    leader, standby = await pair()
    leader.kube.fail()
    standby.kube.fail()
    await sleep(60)
    assert not leader.leading()
    leader.kube.heal()
    await sleep(3)
    assert (leader.leading(), leader.terms) == (True, 1)


async def test_machine_that_was_suspended_does_not_lead_on_waking(pair):
    leader, _ = await pair()
    leader.skew += timedelta(minutes=1)  # the loop's clock stood still meanwhile
    assert not leader.leading()


async def test_deleting_the_lease_does_not_make_two_leaders(pair):
    leader, standby = await pair()
    leader.kube.fail()
    leader.kube.leases.clear()
    await sleep(LEASE_SECONDS + 2)
    assert standby.leading()
