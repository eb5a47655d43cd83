import os
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ray_reaper.cloud.calls import retry
from ray_reaper.cloud.errors import CloudError, TransientError
from ray_reaper.core.history.lines import encode_line
from ray_reaper.core.history.marks import Billed, TrialMark
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.store import objects
from ray_reaper.store.history import layout, reader
from ray_reaper.store.history.reader import HistoryReader, latest_lines
from tests.support.history import POLICY, at, line, put_lines
from tests.support.wording import Naming

MARCH = Period.month("2025-03")
KEY = "history/2025-03-01/by-hand.jsonl"
GOOD = encode_line(line("deleted", "good"))


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0)


def read(store, period=MARCH):
    warnings = []
    lines = HistoryReader(store, warnings.append).lines_in(period, lambda *_: None)
    return sorted(each.name for each in lines), warnings


def tallied(store, warn=pytest.fail):
    return reader.tally_of(HistoryReader(store, warn), MARCH, Grouping.parse("project"), lambda *_: None)


def spy(monkeypatch, store, method):
    answers, real = [], getattr(store, method)

    def record(*arguments, **keywords):
        answers.append(real(*arguments, **keywords))
        return answers[-1]

    monkeypatch.setattr(store, method, record)
    return answers


def test_only_the_period_is_listed_and_read(store, monkeypatch):
    hours = {"before": -0.01, "first": 0, "last": 31 * 24 - 0.01, "after": 31 * 24}
    put_lines(store, *(line("deleted", name, hour) for name, hour in hours.items()))
    listed = spy(monkeypatch, store, "list_prefix")
    assert read(store) == (["first", "last"], [])
    assert [info.key.split("/")[1] for page in listed for info in page] == ["2025-03-01", "2025-03-31"]


def test_whole_days_are_read_of_a_period_that_spans_two_years(store, monkeypatch):
    monkeypatch.setattr(reader, "_PAGE", 2)
    hours = {"a": -2400, "b": -2399, "c": -50, "d": 0, "e": 30, "f": 31, "g": 60, "h": 90, "i": 120}
    put_lines(store, *(line("deleted", name, hour) for name, hour in hours.items()))
    assert read(store, Period(at(-2399), at(31))) == (list("abcdef"), [])


def test_a_damaged_line_is_named_and_its_neighbours_are_read(store):
    store.write(KEY, GOOD + b'{"version":1,"ev\n\n' + b"x" * 300_000 + b"\n" + GOOD.rstrip(), 30)
    names, warnings = read(store)
    assert names == ["good", "good"]
    assert warnings == [Naming("line 2 ", KEY), Naming("line 4 ", KEY)]


def test_a_huge_object_is_passed_over_unread(directory_store):
    put_lines(directory_store, line("deleted", "good"))
    with open(f"{directory_store.url}/{KEY}", "wb") as file:
        file.truncate(2**40)
    names, (warning,) = read(directory_store)
    assert names == ["good"] and "too large" in warning


def test_an_object_with_only_damaged_lines_is_abandoned(directory_store):
    directory_store.write(KEY, b"x\n" * 2_000_000, 30)
    _, warnings = read(directory_store)
    assert len(warnings) == 1001 and "does not look like history" in warnings[-1]


def test_a_pipe_does_not_hang_the_reader(directory_store):
    put_lines(directory_store, line("deleted", "good"))
    os.mkfifo(f"{directory_store.url}/{KEY}")
    assert read(directory_store) == (["good"], [Naming(KEY, "plain file")])


def test_an_object_that_changes_or_goes_after_the_listing_is_no_error(store, monkeypatch):
    listed = [store.write(f"{KEY}{number}", b"old", 30) for number in (1, 2)]
    store.write(f"{KEY}1", GOOD, 30)
    store.delete(f"{KEY}2", 30)
    monkeypatch.setattr(store, "list_prefix", lambda *_, **__: listed)
    assert read(store) == (["good"], [])


def test_a_transient_error_is_retried_and_a_lasting_one_gives_no_partial_answer(bucket_store, storage):
    put_lines(bucket_store, line("deleted", "a"), line("deleted", "b", 24))
    storage.fail(action="read", prefix="team/history/", times=2)
    assert read(bucket_store) == (["a", "b"], [])
    storage.fail(action="read", prefix="team/history/2025-03-02")
    with pytest.raises(TransientError):
        read(bucket_store)


def test_a_place_that_is_no_store_does_not_read_as_empty(store):
    store.delete(objects.MARKER, 30)
    with pytest.raises(CloudError, match="is not a store"):
        read(store)
    with pytest.raises(CloudError, match="is not a store"):
        latest_lines(store, "one", pytest.fail, 30)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.integers(0, len(GOOD)), st.integers(0, 20), st.binary(max_size=20))
def test_any_damage_to_a_line_or_a_mark_leaves_the_rest_counted(directory_store, start, length, noise):
    def damaged(data):
        return data[: start % len(data)] + noise + data[start % len(data) + length :]

    sound = encode_line(line("wouldReap", "sound"))
    directory_store.write(KEY, damaged(GOOD) + b"\n" + sound, 30)
    mark = layout.encode_mark(POLICY, at(0), TrialMark(at(5), {"one": Billed(1.5, 60)}))
    directory_store.write(layout.mark_key(POLICY, at(0)), damaged(mark), 30)
    total = tallied(directory_store, warn=str).total
    assert total.would_have_reaped == 1 and total.reaped <= 1 and total.avoidable.known >= 0


def test_each_trial_is_counted_to_its_own_mark(store):
    lines = line("wouldReap", "a", 1), line("wouldReap", "b", 20, trial=20)
    put_lines(store, *lines, marks=[(POLICY, at(0), at(11)), (POLICY, at(20), at(21)), ("x", at(0), at(99))])
    assert tallied(store).total.avoidable.amount == 2 * (10 + 1)


def test_lines_far_apart_are_joined_in_memory_that_does_not_hold_them_all(directory_store):
    for event, hours in (("wouldReap", 0), ("gone", 1), ("gone", 2)):
        text = encode_line(line(event, "NAME", hours))
        for part in range(20):
            data = b"".join(text.replace(b"NAME", b"c%d-%d" % (number, part)) for number in range(100))
            directory_store.write(f"{KEY}{hours}-{part}", data, 30)
    tracemalloc.start()
    try:
        total = tallied(directory_store).total
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (total.would_have_reaped, total.unended, total.avoidable.amount) == (2000, 0, 4000)
    assert peak < 800_000  # the digests alone would take 1.5 MB


def test_a_names_lines_come_newest_first_and_once_each(store):
    wanted = [line("deleted", hours=900), line("usedAgain", hours=5), line("wouldReap", hours=5)]
    put_lines(store, *wanted, line("deleted", hours=901), line("deleted", "other", 5))
    store.write(KEY, encode_line(older := line("deleted", create_time=at(-999))), 30)
    assert latest_lines(store, "one", pytest.fail, 30) == [*wanted, older]
    assert latest_lines(store, "one", pytest.fail, 30, lambda each: each.time < at(1)) == [older]


def test_a_search_for_a_name_reads_few_of_the_objects(directory_store, monkeypatch):
    put_lines(directory_store, *(line("deleted", f"c{day}", 24 * day) for day in range(40)))
    reads = spy(monkeypatch, directory_store, "read")
    assert [each.name for each in latest_lines(directory_store, "c7", pytest.fail, 30)] == ["c7"]
    assert len(reads) == 2  # with store.json


def test_each_try_at_a_delete_is_kept_and_its_outcome_follows_it(store):
    tries = [(0, None), (0, "Spared"), (1, None), (1, "StillBilling"), (2, None)]
    lines = [line("deleted", hours=hours, outcome=outcome) for hours, outcome in tries]
    put_lines(store, *lines)
    assert latest_lines(store, "one", pytest.fail, 30) == lines[::-1]
