import asyncio
import json
import logging

import pytest

from ray_reaper.cloud.errors import DeniedError, TransientError, UnansweredError
from ray_reaper.core.history.marks import TrialMark
from ray_reaper.store import objects
from ray_reaper.store.history import layout, writer
from ray_reaper.store.history.writer import HistoryWriter
from ray_reaper.store.interface import fetch
from tests.simulation.clock import VirtualLoop, now
from tests.support.history import POLICY, at, line, put_lines, stored_lines


class Weather:
    """Makes the writer's calls, with no thread."""

    def __init__(self):
        self.error, self.latency, self.lost_answers, self.calls = None, 0, 0, 0

    async def __call__(self, call):
        self.calls += 1
        await asyncio.sleep(self.latency)
        if self.error:
            raise self.error
        if call() and self.lost_answers:
            self.lost_answers -= 1
            raise UnansweredError("no answer")


@pytest.fixture
def weather():
    return Weather()


@pytest.fixture
def history(directory_store, weather):
    return HistoryWriter(directory_store, weather)


def play(story):
    VirtualLoop(lambda context: pytest.fail(str(context))).run_until_complete(story())


def names(store):
    return sorted(each["name"] for each in stored_lines(store))


def test_lines_are_batched_into_one_object_for_each_day(store):
    put_lines(store, line("wouldReap", "a", 1), line("deleted", "b", 23), line("gone", "c", 24))
    days = [info.key.split("/")[1] for info in store.list_prefix("history/", 10, 30)]
    assert days == ["2025-03-01", "2025-03-02"] and names(store) == ["a", "b", "c"]


def test_a_line_is_written_within_seconds_without_a_close(history, directory_store):
    async def story():
        for name in "ab":
            history.add(line("deleted", name))
            assert history.pending == 1
            await asyncio.sleep(2)
            assert history.pending == 0 and name in names(directory_store)

    play(story)


@pytest.mark.parametrize("error", [TransientError("503"), DeniedError("403"), KeyError("a bug"), None])
def test_an_hours_outage_is_reported_once_and_loses_no_line(history, weather, directory_store, caplog, error):
    async def story():
        weather.error, weather.latency = error, 0 if error else 10**6
        for minute in range(60):
            history.add(line("deleted", f"c{minute:02}"))
            await asyncio.sleep(60)
        assert history.pending == 60 and history.failure and weather.calls < 130
        weather.error, weather.latency = None, 0
        await asyncio.sleep(60)
        assert (history.pending, history.failure) == (0, None)

    play(story)
    assert names(directory_store) == [f"c{minute:02}" for minute in range(60)]
    assert [record.levelno for record in caplog.records].count(logging.WARNING) == 1


def test_a_write_whose_answer_was_lost_is_not_repeated_and_swallows_no_later_line(
    history, weather, directory_store
):
    async def story():
        weather.lost_answers = 1
        history.add(line("deleted", "a"))
        await asyncio.sleep(1.5)
        assert history.failure and names(directory_store) == ["a"]
        history.add(line("deleted", "b"))
        assert await history.close(10) == []

    play(story)
    assert names(directory_store) == ["a", "b"]


@pytest.mark.parametrize(("error", "waited"), [(TransientError("503"), 10), (DeniedError("403"), 0)])
def test_close_retries_only_transient_errors_and_returns_the_unwritten_lines(
    history, weather, caplog, error, waited
):
    async def story():
        weather.error = error
        history.add(line("deleted", "a"))
        assert [json.loads(text)["name"] for text in await history.close(10)] == ["a"]
        assert now() == waited

    play(story)
    assert "1 line " in caplog.text


def test_a_day_that_cannot_be_written_does_not_block_the_next(history, directory_store):
    async def story():
        directory_store.write("history/2025-03-01", b"", 30)  # a file in the folder's place
        history.add(line("deleted", "a"))
        history.add(line("deleted", "b", 24))
        await asyncio.sleep(60)
        assert names(directory_store) == ["b"] and len(await history.close(1)) == 1

    play(story)


def test_lines_that_come_during_a_close_are_not_lost(history, weather, directory_store):
    async def story():
        weather.latency = 3
        history.add(line("deleted", "a"))
        closing = asyncio.create_task(history.close(60))
        await asyncio.sleep(0.5)
        history.add(line("deleted", "b", 24))
        assert await closing == [] and history.failure is None
        await asyncio.sleep(60)

    play(story)
    assert names(directory_store) == ["a", "b"]


def test_past_the_size_limit_new_lines_are_logged_and_dropped(history, directory_store, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MOST_PENDING_BYTES", 700)
    for name in "abc":
        history.add(line("wouldReap", name))
    assert (history.pending, history.dropped) == (2, 1) and '"name":"c"' in caplog.text


def test_a_line_that_is_no_json_raises_nothing(history):
    history.add(line("deleted", evidence={"odd": object()}))
    assert (history.pending, history.dropped) == (0, 1)


def test_a_large_backlog_is_cut_into_objects_of_about_a_megabyte(directory_store):
    put_lines(directory_store, *(line("deleted", resource={"x": "x" * 200_000}) for _ in range(13)))
    assert sorted(info.size // 200_000 for info in directory_store.list_prefix("history/", 9, 30)) == [
        1,
        6,
        6,
    ]


def test_nothing_is_written_where_there_is_no_store(store):
    store.delete(objects.MARKER, 30)
    history = HistoryWriter(store)
    history.add(line("deleted"))
    assert len(asyncio.run(history.close(30))) == 1
    assert "is not a store" in str(history.failure) and stored_lines(store) == []


def test_a_trials_latest_mark_is_kept_even_if_it_comes_during_a_write(history, weather, directory_store):
    async def story():
        weather.latency = 2
        history.mark_trial(POLICY, at(0), TrialMark(at(1)))
        await asyncio.sleep(4)
        history.mark_trial(POLICY, at(0), TrialMark(at(2)))
        await asyncio.sleep(10)

    play(story)
    _, data = fetch(directory_store, layout.mark_key(POLICY, at(0)), 1000, 30)
    assert layout.decode_mark(data)[1].last_sweep == at(2)
