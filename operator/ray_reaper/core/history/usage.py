"""From usage lines to what was spent, how much of it was unused, and what each TTL would have done."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from ray_reaper.api.status import Outcome
from ray_reaper.core.history.lines import HistoryLine, UsageLine
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.core.history.timeline import (
    CONNECTED,
    DOINGS,
    IDLE,
    NO_PRICE,
    UNKNOWN,
    Span,
    unused_runs,
    without_overlaps,
)

MOST_WASTEFUL = 20
COUNTED = {"idleTTL": (IDLE,), "connectedIdleTTL": (IDLE, CONNECTED)}  # by the policy's field
_INDEX_OF = {doing: index for index, doing in enumerate(DOINGS)}
_DAY = 86400
_USUAL_START = 30 * 60  # within which a new cluster starts to bill
FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)

ClusterId = tuple[str, str, str, float]  # project, region, name, and create time or 0


@dataclass(slots=True)
class Spend:
    """Dollars. `unused` and `unknown` are parts of `spent`."""

    spent: float = 0.0
    unused: float = 0.0
    unknown: float = 0.0
    earlier: float = 0.0  # billed before any policy looked, estimated at the first price. No part of `spent`
    priced: int = 0  # clusters, as is the next. One whose price was known only for a time is in both
    unpriced: int = 0

    @property
    def used(self) -> float:
        return max(self.spent - self.unused - self.unknown, 0)

    @property
    def billed(self) -> float:
        return self.spent + self.earlier

    @property
    def unused_share(self) -> float | None:
        """Only unused time is recorded from before a first look, so a share of `spent` would be too high."""
        return self.unused / self.billed if self.spent else None

    def add(self, by_doing: Sequence[float]) -> None:
        self.spent += sum(by_doing)
        self.unused += by_doing[IDLE] + by_doing[CONNECTED]
        self.unknown += by_doing[UNKNOWN]


@dataclass(slots=True)
class WhatIf:
    field: str
    ttl: timedelta
    reaped: int = 0
    saved: float = 0.0
    interrupted: int = 0
    undecided: int = 0  # of the reaped, those whose owners may yet come back


class Wasteful(NamedTuple):
    unused: float  # dollars
    cluster: ClusterId
    timeline: list[Span]  # within the period


@dataclass(slots=True)
class Usage:
    """Pass the lines through `by_cluster`, and hand all the spans of each cluster to `count`."""

    period: Period
    grouping: Grouping
    ttls: Sequence[timedelta]
    now: datetime = FAR_FUTURE

    total: Spend = field(default_factory=Spend)
    rows: dict[str, Spend] = field(default_factory=lambda: defaultdict(Spend))
    what_ifs: list[WhatIf] = field(init=False)  # the shortest first, and one for each field
    seen_seconds: float = 0.0  # of all clusters together, in which the activity is known
    unseen_seconds: float = 0.0  # in which it is unknown, or which a cluster's lines leave out
    earlier_seconds: float = 0.0  # in which clusters existed, before their first lines
    cut_short: int = 0  # runs that a delete ended
    shortest_cut: timedelta | None = None  # the length of the shortest of them
    _by_day: dict[float, list[float]] = field(default_factory=lambda: defaultdict(_no_dollars))
    _wasteful: list[Wasteful] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.what_ifs = [WhatIf(name, ttl) for ttl in sorted(set(self.ttls)) for name in COUNTED]

    @property
    def days_needed(self) -> Period:
        """A run may have begun before the period, and its owner may come back at any time after it."""
        if not self.ttls:
            return self.period
        return Period(self.period.start - max(self.ttls) - timedelta(seconds=1), FAR_FUTURE)

    @property
    def days(self) -> dict[date, Spend]:
        """In order, without the days on which nothing was priced. Clusters are not counted."""
        days: dict[date, Spend] = defaultdict(Spend)
        for day, by_doing in sorted(self._by_day.items()):
            days[datetime.fromtimestamp(day * _DAY, UTC).date()].add(by_doing)
        return dict(days)

    @property
    def most_wasteful(self) -> list[Wasteful]:
        return sorted(self._wasteful, reverse=True)

    def shortest_harmless(self, name: str) -> WhatIf | None:
        """Return the field's shortest duration that interrupted nobody.

        Unseen time proves nothing. Nor do runs that still go on, which are all that a first sweep finds.
        """
        rows = (row for row in self.what_ifs if row.field == name and not row.interrupted)
        harmless = (row for row in rows if not 0 < row.reaped == row.undecided)
        return next(harmless, None) if self.seen_seconds else None

    def by_cluster(self, lines: Iterable[HistoryLine | UsageLine]) -> dict[ClusterId, list[Span]]:
        """A verified delete becomes a span of no length. Every line gives its cluster an entry."""
        found: dict[tuple[str, str, str, datetime | None], list[Span]] = defaultdict(list)
        row_of = self.grouping.row_of
        for line in lines:
            spans, end = found[line.project, line.region, line.name, line.create_time], line.time.timestamp()
            if isinstance(line, HistoryLine):
                if line.outcome == Outcome.REAPED:
                    spans.append((end, end, UNKNOWN, False, NO_PRICE, ""))
            elif (start := line.start.timestamp()) < end:
                cost = float(line.hourly_cost or NO_PRICE)
                spans.append((start, end, _INDEX_OF[line.activity], line.protected, cost, row_of(line)))
        return {(p, r, n, made.timestamp() if made else 0.0): each for (p, r, n, made), each in found.items()}

    def count(self, cluster: ClusterId, spans: Sequence[Span]) -> None:
        timeline = without_overlaps(span for span in spans if span[0] < span[1])
        opens, closes = self.period.start.timestamp(), self.period.end.timestamp()
        self._count_spend(cluster, timeline, opens, closes)
        was_reaped = any(start == end >= opens for start, end, *_ in spans)
        for name in COUNTED if self.ttls else ():
            self._count_runs(name, timeline, was_reaped, opens, closes)

    def _count_spend(self, cluster: ClusterId, timeline: list[Span], opens: float, closes: float) -> None:
        if not (within := _clipped(timeline, opens, closes)):
            return
        priced: dict[str, list[float]] = defaultdict(_no_dollars)
        unpriced, seen, unbilled = set(), 0.0, 0.0
        for start, end, doing, _, cost, key in within:
            if doing != UNKNOWN:
                seen += end - start
            elif not cost:
                unbilled += end - start  # a cluster that is starting or has failed has no Ray to see
            if cost == NO_PRICE:
                unpriced.add(key)
            elif cost:
                priced[key][doing] += (billed := cost * (end - start) / 3600)
                self._by_day[start // _DAY][doing] += billed
        self._count_earlier(cluster[3], within, opens)
        self.seen_seconds += seen
        self.unseen_seconds += within[-1][1] - within[0][0] - seen - unbilled
        for key, by_doing in priced.items():
            self.rows[key].add(by_doing)
            self.rows[key].priced += 1
            self.total.add(by_doing)
        for key in unpriced:
            self.rows[key].unpriced += 1
        self.total.priced += bool(priced)
        self.total.unpriced += bool(unpriced)
        if unused := sum(each[IDLE] + each[CONNECTED] for each in priced.values()):
            is_full = len(self._wasteful) == MOST_WASTEFUL
            (heapq.heappushpop if is_full else heapq.heappush)(
                self._wasteful, Wasteful(unused, cluster, within)
            )

    def _count_earlier(self, created: float, within: list[Span], opens: float) -> None:
        start, _, _, _, cost, key = within[0]
        if created and start > max(opens, created + _USUAL_START):
            self.earlier_seconds += (seconds := start - max(opens, created))
            for spend in (self.rows[key], self.total) if cost > 0 else ():
                spend.earlier += cost * seconds / 3600

    def _count_runs(
        self, name: str, timeline: list[Span], was_reaped: bool, opens: float, closes: float
    ) -> None:
        rows = [(row.ttl.total_seconds(), row) for row in self.what_ifs if row.field == name]
        yesterday = self.now.timestamp() - _DAY
        for spans, came_back, is_last in unused_runs(timeline, COUNTED[name]):
            began, ended = spans[0][0], spans[-1][1]
            if ended <= opens or began >= closes:
                continue
            if was_reaped and is_last and name == "connectedIdleTTL":
                length = timedelta(seconds=ended - began)
                self.cut_short, self.shortest_cut = (
                    self.cut_short + 1,
                    min(length, self.shortest_cut or length),
                )
            for ttl, row in rows:
                if (passed := began + ttl) >= ended or passed >= closes:
                    break
                if passed >= opens:
                    row.reaped += 1
                    row.interrupted += came_back
                    row.undecided += is_last and ended > yesterday
                else:
                    passed = opens
                for start, end, _, _, cost, _ in spans:
                    if end > passed and start < closes and cost > 0:
                        seconds = (end if end < closes else closes) - (start if start > passed else passed)
                        row.saved += cost * seconds / 3600


def _no_dollars() -> list[float]:
    return [0.0] * len(DOINGS)


def _clipped(timeline: list[Span], opens: float, closes: float) -> list[Span]:
    if within := [span for span in timeline if span[1] > opens and span[0] < closes]:
        within[0] = (max(within[0][0], opens), *within[0][1:])
        within[-1] = (within[-1][0], min(within[-1][1], closes), *within[-1][2:])
    return within
