import asyncio
import random

import pytest

from ray_reaper.cloud.ray.pool import AT_ONCE, SLOW_AFTER, SLOW_AT_ONCE, ProbePool
from ray_reaper.core.evidence.activity import Idle, Silent, Unclear
from tests.support.scene import cluster

pytestmark = pytest.mark.looptime

TAKES = {"quick": 1, "slow": 20, "hung": 30}


def fleet(kind, count):
    return [cluster(name=f"{kind}-{number}") for number in range(count)]


def now():
    return asyncio.get_running_loop().time()


class Dashboards:
    def __init__(self):
        self.open = self.most_open = 0

    async def ask(self, cluster):
        kind = cluster.name.partition("-")[0]
        self.open += 1
        self.most_open = max(self.open, self.most_open)
        try:
            await asyncio.sleep(TAKES[kind])
        finally:
            self.open -= 1
        return Silent("no answer") if kind == "hung" else Idle()


@pytest.fixture
def dashboards():
    return Dashboards()


@pytest.fixture
def pool(dashboards):
    return ProbePool(dashboards.ask)


def idle(answers):
    return {identity for identity, answer in answers.items() if answer == Idle()}


def identities(clusters):
    return {each.identity for each in clusters}


async def test_ten_thousand_are_asked_within_the_default_interval_though_some_hang(pool, dashboards):
    well, began = fleet("quick", 10_000), now()
    answers = await pool.ask_all([*fleet("hung", 500), *well])
    assert idle(answers) == identities(well)
    assert now() - began < 300
    assert dashboards.most_open == AT_ONCE + SLOW_AT_ONCE


async def test_a_cluster_that_was_not_asked_is_unclear(pool):
    answers = await pool.ask_all(fleet("quick", 3 * AT_ONCE), within=1.5)
    left = [answer for answer in answers.values() if answer != Idle()]
    assert len(left) == AT_ONCE
    assert all(isinstance(answer, Unclear) and "was not asked" in answer.cause for answer in left)


async def test_a_dashboard_is_silent_only_after_its_whole_timeout(pool):
    answers = await pool.ask_all(fleet("hung", AT_ONCE), within=10)
    kinds = [type(answer) for answer in answers.values()]
    assert (kinds.count(Silent), kinds.count(Unclear)) == (SLOW_AT_ONCE, AT_ONCE - SLOW_AT_ONCE)


async def test_slow_dashboards_that_were_put_off_are_asked_in_the_same_call(pool):
    slow = fleet("slow", 100)
    assert idle(await pool.ask_all(slow)) == identities(slow)


@pytest.mark.parametrize(("kind", "lanes"), [("quick", AT_ONCE), ("slow", SLOW_AT_ONCE)])
async def test_those_asked_longest_ago_go_first(pool, kind, lanes):
    clusters = fleet(kind, 3 * lanes)
    await pool.ask_all(clusters)
    turns = [idle(await pool.ask_all(clusters, within=0.5)) for _ in range(6)]
    assert set.union(*turns[:3]) == set.union(*turns[3:]) == identities(clusters)


async def test_policies_that_select_the_same_clusters_each_get_to_all_of_them(pool):
    clusters, seen = fleet("quick", 2 * AT_ONCE), {"a": set(), "b": set()}
    for asker in "abab":
        seen[asker] |= idle(await pool.ask_all(clusters, within=0.5, asker=asker))
    assert seen["a"] == seen["b"] == identities(clusters)


async def test_those_that_are_due_go_first_at_every_call(pool):
    clusters = fleet("quick", 1000)
    due = identities(clusters[-10:])
    for _ in range(2):
        assert due <= idle(await pool.ask_all(clusters, due=due, within=0.5))


async def test_new_processes_start_in_different_places_and_leave_the_global_generator_alone(dashboards):
    clusters, seen, state = fleet("quick", 2 * AT_ONCE), set(), random.getstate()
    for _ in range(20):
        seen |= idle(await ProbePool(dashboards.ask).ask_all(clusters, within=0.5))
    assert seen == identities(clusters)
    assert random.getstate() == state


async def test_one_policys_hung_dashboards_hold_up_no_other_policy(pool):
    hung, well = fleet("hung", 1000), fleet("quick", 3)
    for most_wait in (SLOW_AFTER, 0):  # The second time, they are known to be slow.
        other = asyncio.create_task(pool.ask_all(hung))
        await asyncio.sleep(1)
        began = now()
        assert idle(await pool.ask_all(well)) == identities(well)
        assert now() - began <= most_wait + TAKES["quick"]
        slow = fleet("slow", 1)
        assert idle(await pool.ask_all(slow, within=60)) == identities(slow)
        await other


async def test_a_cancelled_call_frees_its_slots(pool, dashboards):
    call = asyncio.create_task(pool.ask_all(fleet("hung", 200)))
    await asyncio.sleep(SLOW_AFTER + 1)
    call.cancel()
    await asyncio.wait([call])
    assert dashboards.open == 0

    dashboards.most_open = 0
    await pool.ask_all([cluster(name=f"hung-again-{number}") for number in range(200)])
    assert dashboards.most_open == AT_ONCE + SLOW_AT_ONCE


async def test_the_limit_on_concurrency_covers_all_calls_together(pool, dashboards):
    clusters = fleet("quick", AT_ONCE)
    calls = await asyncio.gather(*(pool.ask_all(clusters) for _ in range(3)))
    assert [idle(answers) for answers in calls] == [identities(clusters)] * 3
    assert dashboards.most_open == AT_ONCE
