import asyncio

import pytest

from ray_reaper.cloud.calls.rate_limit import Purpose, RateLimit

pytestmark = pytest.mark.looptime


async def call(limit, purpose=Purpose.LIST, seconds=0, used=True):
    """Return how long it waited for its turn."""
    clock = asyncio.get_running_loop().time
    arrived = clock()
    async with limit.turn(purpose) as turn:
        waited, turn.used = clock() - arrived, used
        await asyncio.sleep(seconds)
    return round(waited)


async def test_a_turn_is_free_again_a_minute_after_its_call_ends():
    limit = RateLimit(2, {})
    assert await asyncio.gather(*(call(limit, seconds=5) for _ in range(5))) == [0, 0, 65, 65, 130]


async def test_an_unused_turn_is_free_again_at_once():
    limit = RateLimit(1, {})
    assert await asyncio.gather(call(limit, seconds=5, used=False), call(limit)) == [0, 5]


async def test_reserved_turns_are_not_taken_by_another_purpose():
    limit = RateLimit(2, {Purpose.DELETE: 1})
    assert await asyncio.gather(call(limit), call(limit), call(limit, Purpose.DELETE)) == [0, 60, 0]


async def test_a_caller_that_gives_up_waiting_neither_loses_nor_adds_a_turn():
    limit = RateLimit(1, {})
    await call(limit)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(limit), 10)
    assert await asyncio.gather(call(limit), call(limit)) == [50, 110]
