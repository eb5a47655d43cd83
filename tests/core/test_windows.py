from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_reaper.api.policy import Window
from ray_reaper.core.windows import is_open, next_opening


def window(opens, closes, zone="Europe/Oslo", days=None):
    return [Window.parse({"from": opens, "to": closes, "timeZone": zone} | ({"days": days} if days else {}))]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


FRIDAY_NIGHT = window("22:00", "06:00", days=["Fri"])
# In 2027 Oslo skips 02:00 to 03:00 on 28 March, and has it twice on 31 October.
SMALL_HOURS = window("02:30", "04:00")


@pytest.mark.parametrize(
    ("windows", "moment", "expected"),
    [
        (None, "2026-12-25 12:00", True),
        (FRIDAY_NIGHT, "2026-12-25 20:59:59", False),
        (FRIDAY_NIGHT, "2026-12-25 21:00", True),
        (FRIDAY_NIGHT, "2026-12-26 04:59:59", True),
        (FRIDAY_NIGHT, "2026-12-26 05:00", False),
        (FRIDAY_NIGHT, "2026-12-25 03:00", False),
        (FRIDAY_NIGHT, "2026-12-26 22:00", False),
        (FRIDAY_NIGHT, "2027-07-02 20:00", True),
        (window("09:00", "17:00", "UTC", ["Fri"]), "2026-12-25 08:59:59", False),
        (window("09:00", "17:00", "UTC", ["Fri"]), "2026-12-25 09:00", True),
        (window("09:00", "17:00", "UTC", ["Fri"]), "2026-12-25 17:00", False),
        (window("09:00", "17:00", "UTC", ["Thu"]), "2026-12-25 12:00", False),
        (window("00:00", "24:00", "UTC", ["Fri"]), "2026-12-25 23:59:59", True),
        (window("22:00", "00:00", "UTC"), "2026-12-25 00:00", False),
        (window("09:00", "10:00", "Asia/Kolkata") + FRIDAY_NIGHT, "2026-12-25 03:30", True),
        (SMALL_HOURS, "2027-03-28 00:59", False),
        (SMALL_HOURS, "2027-03-28 01:00", True),
        (SMALL_HOURS, "2027-03-28 02:00", False),
        (SMALL_HOURS, "2027-10-31 00:45", True),
        (SMALL_HOURS, "2027-10-31 01:15", False),
        (SMALL_HOURS, "2027-10-31 02:59", True),
    ],
)
def test_a_window_follows_the_wall_clock(windows, moment, expected):
    assert is_open(windows, utc(moment)) is expected


@pytest.mark.parametrize(
    ("windows", "moment", "expected"),
    [
        (FRIDAY_NIGHT, "2026-12-25 09:00", "2026-12-25 21:00"),
        (SMALL_HOURS + FRIDAY_NIGHT, "2026-12-25 09:00", "2026-12-25 21:00"),
        (FRIDAY_NIGHT, "2026-12-25 21:00", "2027-01-01 21:00"),
        (SMALL_HOURS, "2027-03-27 12:00", "2027-03-28 01:00"),
        (SMALL_HOURS, "2027-10-31 01:15", "2027-10-31 01:30"),
        (SMALL_HOURS, "2027-10-31 00:35", "2027-10-31 01:30"),
        (window("01:00", "02:30"), "2027-10-31 00:45", "2027-10-31 01:00"),
        (window("02:10", "02:50", days=["Sun"]), "2027-03-22 00:00", "2027-04-04 00:10"),
    ],
)
def test_the_next_opening_allows_for_summer_time(windows, moment, expected):
    assert next_opening(windows, utc(moment)) == utc(expected)


def test_with_no_windows_none_opens():
    assert next_opening(None, utc("2026-12-25 09:00")) is None


_CLOCKS = st.integers(0, 47).map(lambda half_hours: f"{half_hours // 2:02}:{half_hours % 2 * 30:02}")


@given(
    st.lists(_CLOCKS, min_size=2, max_size=2, unique=True),
    st.sampled_from(["Europe/Oslo", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "UTC"]),
    st.none() | st.lists(st.sampled_from(["Mon", "Sat", "Sun"]), min_size=1, max_size=3),
    st.sampled_from(["2027-03-13", "2027-03-27", "2027-04-03", "2027-09-04", "2027-10-02", "2027-10-30"]),
    st.integers(0, 96),
)
def test_the_next_opening_is_the_first_moment_at_which_a_closed_window_is_open(
    clocks, zone, days, day, steps
):
    windows, step = window(*clocks, zone, days), timedelta(minutes=30)
    moment = start = utc(day) + step * steps
    while not (is_open(windows, moment + step) and not is_open(windows, moment)):
        moment += step
    assert next_opening(windows, start) == moment + step
