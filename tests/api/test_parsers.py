from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.api.values.ranges import Request, parse_request
from ray_reaper.api.values.text import one_line
from ray_reaper.api.values.times import parse_clock, parse_until


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        (".5m", 30),
        ("1w1d", 691200),
        ("250ms", 0.25),
        ("1ns", 1e-6),
    ],
)
def test_durations_have_gos_syntax_with_days_and_weeks_added(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@given(st.integers(0, 99), st.integers(0, 999), st.integers(0, 9999))
def test_the_parts_of_a_duration_add_up(days, hours, seconds):
    assert parse_duration(f"{days}d{hours}h{seconds}s") == timedelta(days, seconds, hours=hours)


@given(st.integers(1, 10**9))
def test_a_formatted_duration_is_rounded_down_only_a_little(seconds):
    duration = timedelta(seconds=seconds)
    assert duration * 0.95 <= parse_duration(format_duration(duration)) <= duration


@given(st.integers(1, 10**8), st.integers(0, 10**8))
def test_a_range_keeps_its_ends(low, more):
    assert parse_request(f"{low}..{low + more}") == Request(low, low + more)
    assert parse_request(low) == parse_request(str(low)) == Request(low, low)
    assert parse_request(f"auto..{low}") == Request(None, low)


@given(
    st.integers(0, 4 * 10**9).filter(lambda seconds: seconds % 86400),
    st.integers(-14 * 60, 14 * 60),
    st.sampled_from("T "),
)
def test_a_time_with_any_offset_is_the_same_moment(seconds, offset, separator):
    moment = datetime(2001, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    assert parse_until(moment.astimezone(timezone(timedelta(minutes=offset))).isoformat(separator)) == moment


@pytest.mark.parametrize(
    "text", ["2027-01-15", "2027-01-15T00:00:00Z", "2027-01-15 00:00:00.000+00:00", "2027-01-15T01:00+01:00"]
)
def test_a_bare_date_and_midnight_utc_last_to_the_end_of_that_day(text):
    assert parse_until(text) == datetime(2027, 1, 16, tzinfo=UTC)


@given(st.integers(0, 23), st.integers(0, 59))
def test_a_time_of_day_needs_no_leading_zero(hours, minutes):
    expected = timedelta(hours=hours, minutes=minutes)
    assert parse_clock(f"{hours}:{minutes:02}") == parse_clock(f"{hours:02}:{minutes:02}") == expected


@given(st.text(st.characters()), st.integers(1, 40))
def test_any_text_becomes_one_short_printable_line(text, limit):
    line = one_line(text, limit)
    assert line.isprintable() and len(line) <= limit
