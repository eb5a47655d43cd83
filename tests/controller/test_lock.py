"""The lock of `ray-reaper sweep`, on a virtual clock."""

import asyncio
import os
import time
from pathlib import Path

import pytest

from ray_reaper.backends.store.lock import LOCK_SECONDS, PolicyLock
from ray_reaper.cloud.errors import CloudError, UnansweredError
from ray_reaper.store.state_objects import AsyncStore
from tests.support.scene import NOW

pytestmark = pytest.mark.looptime
KEY = "state/lock.json"


@pytest.fixture
def new_lock(directory_store):
    async def at_once(call):
        return call()

    return lambda: PolicyLock(AsyncStore(directory_store, at_once), KEY, lambda: NOW)


def age(store, seconds):
    os.utime(Path(store.url, KEY), (time.time() - seconds,) * 2)


@pytest.mark.parametrize(
    ("seconds", "free"), [(LOCK_SECONDS - 5, False), (LOCK_SECONDS + 5, True), (-86400, True)]
)
async def test_lock_is_free_only_once_it_has_run_out(new_lock, directory_store, seconds, free):
    first, second = new_lock(), new_lock()
    assert await first.acquire()
    age(directory_store, seconds)
    assert (await second.acquire(), await first.confirm()) == (free, not free)


async def test_lock_is_held_while_it_is_renewed_and_given_up_well_before_it_runs_out(
    new_lock, directory_store, monkeypatch
):
    def refuse(*_, **__):
        raise CloudError("the disk is full")

    lock = new_lock()
    await lock.acquire()
    renewing = asyncio.create_task(lock.keep_renewed())
    await asyncio.sleep(600)
    assert lock.is_held()
    monkeypatch.setattr(directory_store, "write", refuse)
    await asyncio.sleep(LOCK_SECONDS / 2 + 1)
    assert not lock.is_held() and not await lock.confirm()
    renewing.cancel()


async def test_write_whose_answer_was_lost_still_gives_the_lock(new_lock, directory_store, monkeypatch):
    def lose_the_answer(*arguments, **more):
        monkeypatch.setattr(directory_store, "write", write)
        write(*arguments, **more)
        raise UnansweredError("no answer")

    write, lock = directory_store.write, new_lock()
    monkeypatch.setattr(directory_store, "write", lose_the_answer)
    assert await lock.acquire() and lock.is_held()
    assert directory_store.write is write, "no answer was lost"
    await lock.release()
    assert await new_lock().acquire()


async def test_of_two_runs_that_both_find_the_lock_free_one_gets_it(new_lock):
    assert sorted(await asyncio.gather(new_lock().acquire(), new_lock().acquire())) == [False, True]
