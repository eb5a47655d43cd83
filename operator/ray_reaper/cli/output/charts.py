"""Where the marks of the page's charts go. Positions are percentages, so that a chart fits any width."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from ray_reaper.core.history.timeline import DOINGS, Span

_MOST_DATES = 5
_MOST_GRID_LINES = 5
_SLOTS = 250


@dataclass(frozen=True)
class DayAxis:
    first: date
    days: int

    def place(self, day: date) -> float:
        return 100 * (day - self.first).days / self.days

    def dates(self) -> list[date]:
        """Return the few days that get a label: whole weeks apart, if there are enough."""
        step = math.ceil(self.days / _MOST_DATES)
        step = 7 * math.ceil(step / 7) if step > 4 else step
        # A label starts at its day, so one near the end would not fit.
        return [self.first + timedelta(n) for n in range(0, math.ceil(self.days * 0.85), step)]

    def paths(self, timeline: Iterable[Span]) -> dict[str, str]:
        """Return an SVG path for each activity: a horizontal line wherever the cluster was doing that."""
        lines: dict[str, list[list[float]]] = defaultdict(list)
        for doing, start, end in self._pieces(timeline):
            if (drawn := lines[DOINGS[doing]]) and math.isclose(drawn[-1][1], start):
                drawn[-1][1] = end
            else:
                drawn.append([start, end])
        return {doing: "".join(f"M{a:.2f} 1H{b:.2f}" for a, b in drawn) for doing, drawn in lines.items()}

    def _pieces(self, timeline: Iterable[Span]) -> Iterator[tuple[int, float, float]]:
        """Join each activity's time within a narrow slot, so that a year stays small enough to mail."""
        origin = datetime.combine(self.first, time(), UTC).timestamp()
        slot_seconds = self.days * 86400 / _SLOTS
        starts: dict[int, float] = {}
        shares: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for start, end, doing, *_ in timeline:
            left, right = (start - origin) / slot_seconds, (end - origin) / slot_seconds
            for slot in range(max(math.floor(left), 0), min(math.ceil(right), _SLOTS)):
                starts.setdefault(slot, max(left, slot))
                shares[slot][doing] += min(right, slot + 1) - max(left, slot)
        for slot, reached in starts.items():
            for doing, share in shares[slot].items():
                yield doing, 100 * reached / _SLOTS, 100 * (reached + share) / _SLOTS
                reached += share


def grid_lines(highest: float) -> list[int]:
    """Return round numbers of dollars, from 0 to the first that is not below `highest`."""
    least = max(highest / _MOST_GRID_LINES, 1)
    power: int = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return list(range(0, max(math.ceil(highest), 1) + step, step))
