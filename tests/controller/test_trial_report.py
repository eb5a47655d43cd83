"""The report and `status.trial` are worked out separately, and must tell the same story."""

from asyncio import sleep
from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.cloud.errors import DeniedError
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.store.history.reader import HistoryReader, tally_of
from tests.controller.test_trial import BUSY, DOLLAR_A_MINUTE

pytestmark = pytest.mark.looptime


@pytest.fixture
def reported(rig, history):
    def total():
        reader = HistoryReader(history, pytest.fail)
        period = Period.last(timedelta(days=1), rig.world.cloud.now())
        found = tally_of(reader, period, Grouping.parse("policy"), lambda *_: None).total
        return found.reaped, found.would_have_reaped, found.used_again, found.avoidable.amount

    return total


def shown_dollars(rig):
    return pytest.approx(float(rig.status["trial"]["avoidableDollars"]), abs=0.05)


async def test_report_agrees_with_the_status_through_an_outage_and_after_enforcing(rig, reported):
    leaving, *_ = map(rig.orphan, ("leaving", "back", "stays"))
    rig.apply(dryRun=True, prices=DOLLAR_A_MINUTE)
    await sleep(330)
    rig.world.ray["sf-ray-back"] = BUSY
    await sleep(60)
    await rig.kill()
    rig.world.remove(leaving)
    await sleep(1200)
    rig.start()
    await sleep(90)
    assert reported() == (0, 3, 1, shown_dollars(rig)) and reported()[3] > 30

    rig.edit(dryRun=False)
    await sleep(600)
    assert reported() == (len(rig.world.deletes), 3, 1, shown_dollars(rig)) and rig.world.deletes


async def test_a_cluster_that_an_edit_spares_stops_adding_dollars(rig, reported):
    rig.orphan()
    rig.apply(dryRun=True, prices=DOLLAR_A_MINUTE)
    await sleep(330)
    before = shown_dollars(rig)
    rig.edit(holds=[{"name": "sf-ray-done"}])
    await sleep(1200)
    assert rig.status["trial"]["wouldHaveReaped"] == 0
    assert reported() == (0, 1, 0, before) and reported()[3] > 4


@pytest.mark.parametrize("then", ["stays", "goes"])
async def test_a_cluster_that_stops_billing_stops_adding_dollars(rig, reported, then):
    orphan = rig.orphan()
    rig.apply(dryRun=True, prices=DOLLAR_A_MINUTE)
    await sleep(330)
    rig.world.put(replace(orphan, state="ERROR"))
    await sleep(1200)
    if then == "goes":
        rig.world.remove(orphan)
        await sleep(120)
    assert reported() == (0, 1, 0, shown_dollars(rig)) and 4 < reported()[3] < 7


async def test_a_cluster_adds_no_dollars_while_its_region_cannot_be_read(rig, reported):
    orphan = rig.orphan()
    rig.apply(dryRun=True, prices=DOLLAR_A_MINUTE)
    await sleep(330)
    rig.world.refusals[orphan.region] = DeniedError("no")
    await sleep(1200)
    assert reported() == (0, 1, 0, shown_dollars(rig)) and 4 < reported()[3] < 7
