"""From lines to a report's figures. It takes one cluster at a time, so a repeated line counts once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from ray_reaper.api.status import Outcome, Reason
from ray_reaper.core.history.lines import HistoryEvent, HistoryLine
from ray_reaper.core.history.marks import Billed, TrialMark, cluster_key
from ray_reaper.core.history.query import Grouping, Period

# A policy, and when its trial began.
TrialId = tuple[str, datetime | None]
# Until when in the period a trial followed its clusters, and what each had billed.
_Followed = tuple[float, Mapping[str, Billed]]
# What a report needs of a line. It is a bare tuple because a period's digests are sorted in a database.
Digest = tuple[str, float, int, int, str, str, float, str, int]
DIGEST_FIELDS = (
    "cluster",
    "time",
    "kind",
    "trial",
    "row_key",
    "hourly_cost",
    "last_seen",
    "billed",
    "unused",
)

# In the order in which they happen, since that is how lines of one second are sorted.
_WOULD_REAP, _USED_AGAIN, _GONE, _SENT, _SPARED, _STILL_BILLING, _FOUND_GONE, _REAPED = range(8)
_KINDS: Mapping[tuple[HistoryEvent, str | None], int] = {
    (HistoryEvent.WOULD_REAP, None): _WOULD_REAP,
    (HistoryEvent.USED_AGAIN, None): _USED_AGAIN,
    (HistoryEvent.GONE, None): _GONE,
    (HistoryEvent.DELETED, None): _SENT,
    (HistoryEvent.DELETED, Outcome.SPARED): _SPARED,
    (HistoryEvent.DELETED, Outcome.STILL_BILLING): _STILL_BILLING,
    (HistoryEvent.DELETED, Outcome.ALREADY_GONE): _FOUND_GONE,
    (HistoryEvent.DELETED, Outcome.REPLACED): _FOUND_GONE,
    (HistoryEvent.DELETED, Outcome.REAPED): _REAPED,
}
# A line from after the period adds to no figure, but can say how one of the period's deletes ended.
_KINDS_AFTER_PERIOD = {_GONE: _FOUND_GONE, _FOUND_GONE: _FOUND_GONE, _REAPED: _FOUND_GONE, _SPARED: _SPARED}
# A line from before the period adds to no count, but can begin or end a spell that is billed in the period.
_KINDS_BEFORE_PERIOD = {_WOULD_REAP: _WOULD_REAP, _USED_AGAIN: _USED_AGAIN, _GONE: _GONE, _REAPED: _GONE}
# Of a delete without Ray's answer, only these reasons show that nobody was using the cluster.
_DONE_WITH = (Reason.IDLE, Reason.RUN_FINISHED, Reason.NO_HEADER, Reason.LEASE_RELEASED, Reason.LEASE_LAPSED)


@dataclass(slots=True)
class Deletion:
    """A delete that was verified."""

    key: str
    cost: float | None
    unused: bool


@dataclass(slots=True)
class Spell:
    """The time for which one trial followed a cluster that it would have reaped, in seconds since 1970."""

    key: str
    cost: float | None
    start: float
    end: float
    needed: bool = False  # it was used afterwards, so none of its bill could have been avoided
    earlier: bool = False  # it began before the period

    def settle(self, dollars: float, last_seen: float, period_end: float) -> None:
        """Take the trial's own account, which has followed resizes and changes of state."""
        self.end = min(last_seen, period_end)
        if self.cost is not None and last_seen > self.start:
            self.cost = dollars * 3600 / (last_seen - self.start)


@dataclass(slots=True)
class PricedSum:
    known: float = 0.0
    priced: int = 0
    unpriced: int = 0

    def add(self, amount: float | None) -> None:
        if amount is None:
            self.unpriced += 1
        else:
            self.known += amount
            self.priced += 1

    @property
    def amount(self) -> float | None:
        """None if only clusters with no price went into it, which is not the same as nothing."""
        return None if self.unpriced and not self.priced else self.known


@dataclass(slots=True)
class Figures:
    """Each count is of clusters."""

    reaped: int = 0
    hourly_cost: PricedSum = field(default_factory=PricedSum)
    reaped_unused: int = 0
    unused_cost: PricedSum = field(default_factory=PricedSum)  # an hour, of those
    would_have_reaped: int = 0
    used_again: int = 0
    avoidable: PricedSum = field(default_factory=PricedSum)
    unpriced: int = 0
    unended: int = 0  # would have been reaped, and was seen neither to be used nor to go

    def add(self, deletion: Deletion | None, spells: Sequence[Spell], used: bool, went: bool) -> None:
        unpriced = False
        if deletion:
            self.reaped += 1
            self.hourly_cost.add(deletion.cost)
            unpriced = deletion.cost is None
            if deletion.unused:
                self.reaped_unused += 1
                self.unused_cost.add(deletion.cost)
        if spells:
            self.would_have_reaped += not all(spell.earlier for spell in spells)
            if wasted := [spell for spell in spells if not spell.needed]:
                self.avoidable.add(billed := _billed(wasted))
                self.unended += not went
                unpriced |= billed is None
        self.used_again += used
        self.unpriced += unpriced


class Tally:
    """Pass the lines through `digests`, sort those, and hand them to `count`."""

    def __init__(self, period: Period, grouping: Grouping) -> None:
        self.rows: dict[str, Figures] = defaultdict(Figures)
        self.total = Figures()
        self.unverified = 0  # clusters that were sent a delete, and never seen to go
        self.trials: dict[TrialId, int] = {}
        self._start, self._end = period.start.timestamp(), period.end.timestamp()
        self._row_of = grouping.row_of

    def digests(self, lines: Iterable[HistoryLine]) -> Iterator[Digest]:
        for line in lines:
            kind, time = _KINDS.get((line.event, line.outcome)), line.time.timestamp()
            if kind is not None and time >= self._end:
                kind = _KINDS_AFTER_PERIOD.get(kind)
            elif kind is not None and time < self._start:
                kind = _KINDS_BEFORE_PERIOD.get(kind)
            if kind is None:
                continue
            trial = line.policy, line.trial_since
            yield (
                cluster_key(line.name, line.region, line.project, line.create_time),
                time,
                kind,
                self.trials.setdefault(trial, len(self.trials)) if kind <= _GONE else -1,
                self._row_of(line),
                line.hourly_cost or "",
                line.last_seen.timestamp() if line.last_seen else time,
                line.avoidable_dollars or "",
                int(kind in (_SENT, _REAPED) and _was_unused(line)),  # SQLite takes a bool more slowly
            )

    def count(self, digests: Iterable[Digest], marks: Mapping[TrialId, TrialMark]) -> None:
        numbered = {
            self.trials[trial]: (min(mark.last_sweep.timestamp(), self._end), mark.billed)
            for trial, mark in marks.items()
            if trial in self.trials
        }
        for _, of_cluster in groupby(digests, itemgetter(0)):
            self._count_cluster(of_cluster, numbered)

    def _count_cluster(self, digests: Iterable[Digest], marks: Mapping[int, _Followed]) -> None:
        spells: dict[int, Spell] = {}  # by trial
        used: list[str] = []  # the keys under which it was used again
        reaped: Deletion | None = None
        tries: list[tuple[float, int]] = []  # the time and kind of each other line about a delete
        went = unused_when_sent = False
        for cluster, time, kind, trial, key, price, last_seen, billed, unused in digests:
            cost = float(price) if price else None
            if kind == _WOULD_REAP:
                spell = spells.setdefault(trial, Spell(key, cost, time, time))
                if trial in marks:
                    spell.end, bills = marks[trial]
                    if cluster in bills:
                        spell.settle(*bills[cluster], self._end)
            elif kind == _USED_AGAIN:
                if time >= self._start:
                    used.append(spells[trial].key if trial in spells else key)
                # Every trial that would have reaped it by now was wrong, even one that had stopped looking.
                for spell in spells.values():
                    spell.needed = True
            elif kind in (_GONE, _REAPED):
                if kind == _REAPED:
                    reaped = reaped or Deletion(key, cost, bool(unused) or unused_when_sent)
                if not went:
                    for number, spell in spells.items():
                        spell.end = last_seen if number == trial else min(spell.end, time)
                    if billed and trial in spells:
                        spells[trial].settle(float(billed), last_seen, self._end)
                went = True
            else:
                tries.append((time, kind))
                unused_when_sent = bool(unused) if kind == _SENT else unused_when_sent
        if tries and not went:
            self.unverified += _is_unverified(tries)

        every = [spell for spell in spells.values() if spell.start >= self._start]
        for spell in spells.values():
            if spell.start < self._start < spell.end and not spell.needed:
                every.insert(0, replace(spell, start=self._start, earlier=True))
        self.total.add(reaped, every, bool(used), went)
        # Two policies, or two reasons, can each have a claim to one cluster. It is then in both rows.
        for key in {*used, *[spell.key for spell in every], *([reaped.key] if reaped else [])}:
            own = [spell for spell in every if spell.key == key]
            self.rows[key].add(reaped if reaped and reaped.key == key else None, own, key in used, went)


def _was_unused(line: HistoryLine) -> bool:
    """A resumed delete has no evidence, and early releases did not always ask Ray."""
    if isinstance(ray := (line.evidence or {}).get("ray"), dict):
        return "idleSince" in ray or "unusedSince" in ray
    return line.reason in _DONE_WITH


def _is_unverified(tries: Sequence[tuple[float, int]]) -> bool:
    """Whether a delete may have been sent, and no later try found the cluster gone."""
    kinds, sent = {kind for _, kind in tries}, 0
    # Spared takes back only the delete that was about to be sent, and not an earlier one.
    for _, kind in dict.fromkeys(tries):
        sent = max(sent + (kind == _SENT) - (kind == _SPARED), 0)
    return _FOUND_GONE not in kinds and (sent > 0 or _STILL_BILLING in kinds)


def _billed(spells: Sequence[Spell]) -> float | None:
    """Return the dollars for spells in the order of their starts. Where they overlap, it billed once."""
    dollars, reached = None, 0.0
    for spell in spells:
        if spell.cost is not None:
            seconds = max(spell.end - max(spell.start, reached), 0)
            dollars, reached = (dollars or 0) + spell.cost * seconds / 3600, max(reached, spell.end)
    return dollars
