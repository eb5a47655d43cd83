import random
from types import SimpleNamespace

import pytest

from ray_reaper.cloud.calls import retry
from ray_reaper.cloud.errors import DeniedError, TransientError


@pytest.fixture
def clock(monkeypatch):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr("tenacity.time", clock)
    monkeypatch.setattr("tenacity.nap.time", clock)
    return clock


def starts_of_attempts(clock, error, **limit):
    starts = []

    def call():
        starts.append(clock.monotonic())
        raise error

    with pytest.raises(type(error)):
        retry.retry_blocking(call, **limit)
    return starts


def test_retries_outlast_a_buckets_second_between_writes_and_soon_give_up(clock):
    assert 1 < starts_of_attempts(clock, TransientError("busy"))[-1] < 5


def test_no_attempt_starts_after_the_time_allowed(clock):
    assert 0 < starts_of_attempts(clock, TransientError("busy"), within=1)[-1] <= 1


def test_a_refusal_is_not_tried_again(clock):
    assert starts_of_attempts(clock, DeniedError("no")) == [0]


def test_it_draws_nothing_from_a_launchers_random_numbers(clock):
    before = random.getstate()
    assert len(starts_of_attempts(clock, TransientError("busy"))) > 1
    assert random.getstate() == before
