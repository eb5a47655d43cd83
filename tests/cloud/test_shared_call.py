import asyncio

import pytest

from ray_reaper.cloud.calls.shared import SharedCall

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize(("callers", "calls"), [(30, 1), (70, 2)])
async def test_callers_that_arrive_one_by_one_share_a_call_but_cannot_delay_it_for_ever(callers, calls):
    clock = asyncio.get_running_loop().time

    async def call():
        began = clock()
        await asyncio.sleep(1)
        return began

    shared = SharedCall(call)

    async def ask(after):
        await asyncio.sleep(after)
        arrived, began = clock(), await shared.fresh_answer()
        assert arrived < began < arrived + 0.6
        return began

    assert len(set(await asyncio.gather(*(ask(0.0113 * number) for number in range(callers))))) == calls


async def test_an_error_after_one_caller_has_left_reaches_the_other_and_is_not_logged(caplog):
    async def call():
        await asyncio.sleep(2)
        raise OSError("refused")

    shared = SharedCall(call)
    leaving, staying = await asyncio.gather(
        asyncio.wait_for(shared.answer(0), 1), shared.answer(0), return_exceptions=True
    )
    await asyncio.sleep(1)
    assert (type(leaving), str(staying), caplog.text) == (TimeoutError, "refused", "")
