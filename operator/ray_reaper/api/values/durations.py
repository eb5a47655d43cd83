"""Durations as Go writes them (`90s`, `1h30m`, `1.5h`), plus `d` and `w`."""

import math
import re
from datetime import timedelta
from fractions import Fraction

from ray_reaper.api.values.text import quoted, trimmed

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86400 * 10**9,
    "w": 7 * 86400 * 10**9,
}
_PART = rf"([0-9]+(?:[.][0-9]*)?|[.][0-9]+)({'|'.join(_NANOSECONDS)})"
PATTERN = rf"^(0|({_PART})+)$"
MAX_LENGTH = 32
FORMS = "write a number with its unit, such as 90s, 30m, 1h30m or 2d"
# Far enough from the end of the calendar that adding one to any real time cannot overflow.
LONGEST = timedelta(days=36_500)
# Longer than the whole calendar, so that no age reaches it. It cannot be added to a time.
NEVER = timedelta(days=4_000_000)


def parse_duration(value: object, forms: str = FORMS) -> timedelta:
    value = trimmed(value)
    if type(value) is int and value == 0:
        return timedelta(0)
    if not isinstance(value, str) or len(value) > MAX_LENGTH or not re.fullmatch(PATTERN, value):
        raise ValueError(f"{quoted(value)} is not a duration: {forms}")
    nanoseconds = sum(Fraction(number) * _NANOSECONDS[unit] for number, unit in re.findall(_PART, value))
    # Rounded up, so that nothing positive becomes the zero that turns a field off.
    microseconds = math.ceil(Fraction(nanoseconds) / 1000)
    if microseconds > LONGEST // timedelta(microseconds=1):
        raise ValueError(f"{quoted(value)} is over 100 years: write at most {LONGEST.days}d")
    return timedelta(microseconds=microseconds)


def format_duration(duration: timedelta) -> str:
    """Return the two largest units, such as `2d3h` or `12m`, rounded down."""
    if duration == NEVER:
        return "never"
    seconds = int(duration.total_seconds())
    if seconds < 1:
        milliseconds = duration // timedelta(milliseconds=1)
        return f"{milliseconds}ms" if milliseconds > 0 else "0s"
    for size, unit, smaller_size, smaller_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if seconds >= size:
            rest = seconds % size // smaller_size
            return f"{seconds // size}{unit}{rest}{smaller_unit}" if rest else f"{seconds // size}{unit}"
    return f"{seconds}s"
