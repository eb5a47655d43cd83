import asyncio

import pytest

from ray_reaper.api.values.ranges import parse_request
from ray_reaper.sweep.admission.slots import SlotPool, SweepSlots
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime


async def sweep(pool, concurrency, deletes, reasons=None):
    """Hold a slot for a second for each delete, and return the second in which each began."""
    loop = asyncio.get_running_loop()
    start = loop.time()
    slots = SweepSlots(pool, parse_request(concurrency), ([] if reasons is None else reasons).append)

    async def delete():
        async with slots.slot():
            began = round(loop.time() - start)
            await asyncio.sleep(1)
            return began

    return await asyncio.gather(*(delete() for _ in range(deletes)))


@pytest.mark.parametrize(
    ("concurrency", "at_once"), [(8, 8), ("2..4", 4), ("auto", 16), ("auto..3", 3), (99, 16), ("20..30", 16)]
)
async def test_a_sweep_gets_its_concurrency_clamped_to_the_pool(concurrency, at_once):
    began = await sweep(SlotPool(16), concurrency, 48)
    assert max(map(began.count, began)) == began.count(0) == at_once


async def test_a_thousand_deletes_do_not_starve_one_and_the_wait_is_explained():
    pool, reasons = SlotPool(16), []
    many = asyncio.create_task(sweep(pool, "auto", 1000))
    await asyncio.sleep(0.6)
    assert (await sweep(pool, "auto", 1, reasons))[0] <= 2
    assert (reasons[0], reasons[-1]) == (Naming("needs 1", "0 free"), None)
    await many


async def test_a_large_minimum_is_not_starved_by_small_requests():
    pool = SlotPool(16)
    many = asyncio.create_task(sweep(pool, "auto", 1000))
    await asyncio.sleep(0.6)
    assert max(await sweep(pool, 16, 16)) <= 3 and not many.done()
    await many


async def test_a_cancelled_sweep_gives_every_slot_back():
    pool = SlotPool(16)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.gather(sweep(pool, "auto", 99), sweep(pool, 8, 99)), 1.5)
    assert await sweep(pool, 16, 16) == [0] * 16
