"""When deletes may start. A window is open while the wall clock in its zone reads inside it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from ray_reaper.api.policy import Window

_DAY = timedelta(days=1)
_MINUTE = timedelta(minutes=1)


def is_open(windows: Sequence[Window] | None, now: datetime) -> bool:
    return windows is None or any(_contains(window, now) for window in windows)


def first_open(windows: Sequence[Window] | None, moment: datetime) -> datetime:
    """Return the moment itself, or the next opening if no window is open then."""
    return moment if is_open(windows, moment) else next_opening(windows, moment) or moment


def next_opening(windows: Sequence[Window] | None, now: datetime) -> datetime | None:
    """Return the first moment after `now` at which a window opens."""
    return min(filter(None, (next(_openings(window, now), None) for window in windows or ())), default=None)


def _wall_clock(window: Window, moment: datetime) -> tuple[datetime, timedelta]:
    """Return the local date, as a naive midnight, and the time of day."""
    local = moment.astimezone(window.time_zone).replace(tzinfo=None)
    midnight = local.replace(hour=0, minute=0, second=0, microsecond=0)
    return midnight, local - midnight


def _opens_on(window: Window, day: datetime) -> bool:
    return window.days is None or day.weekday() in window.days


def _contains(window: Window, moment: datetime) -> bool:
    day, time = _wall_clock(window, moment)
    if window.opens < window.closes:
        return window.opens <= time < window.closes and _opens_on(window, day)
    if time >= window.opens:
        return _opens_on(window, day)
    return time < window.closes and _opens_on(window, day - _DAY)


def _openings(window: Window, now: datetime) -> Iterator[datetime]:
    """Yield them in order."""
    today, _ = _wall_clock(window, now)
    # Two weeks, because a change to summer time can swallow a short weekly window whole.
    for day in (today + _DAY * ahead for ahead in range(-1, 15)):
        for moment in sorted(
            {*_readings(window, day + window.opens), *_readings(window, day + window.closes)}
        ):
            if moment > now and _contains(window, moment) and not _contains(window, moment - _MINUTE):
                yield moment


def _readings(window: Window, wall_clock: datetime) -> Iterator[datetime]:
    """Yield the moment at which the clock reads so or, where it is set back or forward, every candidate."""
    first, last = sorted(
        wall_clock.replace(tzinfo=window.time_zone, fold=fold).astimezone(UTC) for fold in (0, 1)
    )
    return (first + _MINUTE * step for step in range((last - first) // _MINUTE + 1))
