"""Reading history a few objects at a time. Every call blocks, so none may be made on an event loop."""

import asyncio
import heapq
import io
import marshal
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import TypeVar

from ray_reaper.api.status import Outcome
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.cloud.errors import CloudError, TransientError
from ray_reaper.core.history.lines import HistoryEvent, HistoryLine, UsageLine, decode_any
from ray_reaper.core.history.marks import TrialMark
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.core.history.tally import DIGEST_FIELDS, Tally, TrialId
from ray_reaper.core.history.usage import FAR_FUTURE, Usage
from ray_reaper.core.state.codec import MOST_BYTES
from ray_reaper.core.state.stretches import unwritten_lines
from ray_reaper.store import documents
from ray_reaper.store.history import layout
from ray_reaper.store.interface import (
    DamagedError,
    Deadline,
    ObjectChangedError,
    ObjectInfo,
    Store,
    fetch,
)
from ray_reaper.store.marker import require_store
from ray_reaper.store.urls import is_bucket

_T = TypeVar("_T")
OnProgress = Callable[[str], None]

_LARGEST_OBJECT = 64 * 2**20
_PAGE = 1000
_AT_ONCE = 10
_BYTES_AT_ONCE = 4 * 2**20
_LINES_AT_ONCE = 20_000
_EVENTS_AT_ONCE = 200  # decoding and storing in batches is faster than one by one
_TIMEOUT = 20.0
# After this many, the object is probably not history, and could cause millions of warnings.
_MOST_DAMAGED_IN_A_ROW = 1000
_MOST_LATEST_LINES = 20
_EVENTS = list(HistoryEvent)
# A delete that is sent just before a period ends has its outcome in the next period.
_WAIT_FOR_OUTCOMES = timedelta(days=1)


class HistoryReader:
    """Damaged lines are skipped and reported to `warn`. A store that stops answering raises CloudError."""

    def __init__(self, store: Store, warn: Callable[[str], None], deadline: Deadline | None = None) -> None:
        self.unread = 0  # objects that we were not allowed to read, as opposed to damaged ones
        self._store, self._warn, self._lines_read = store, warn, 0
        self._timeout = deadline.left if deadline else lambda: _TIMEOUT
        # Threads hide a bucket's latency, and would only slow a directory.
        self._at_once = _AT_ONCE if is_bucket(store.url) else 1

    def lines_in(self, period: Period, progress: OnProgress) -> Iterator[HistoryLine]:
        """Yield the events of each day that the period touches."""
        listed = (info for info in self._listed_in(period) if not layout.has_only_usage(info.key))
        return (line for line in self._lines_of(listed, progress) if isinstance(line, HistoryLine))

    def events_and_usage_in(self, period: Period, progress: OnProgress) -> Iterator[HistoryLine | UsageLine]:
        """This includes the usage that is still in the policies' state documents, of any day."""
        # Usage moves from the documents into the history, so reading in this order misses none.
        for state in self._objects(documents.FOLDER, MOST_BYTES, documents.decode_document):
            yield from unwritten_lines(state)
        yield from self._lines_of(self._listed_in(period), progress)

    def lines_naming(self, name: str) -> Iterator[HistoryLine]:
        events = (info for info in self._listed(layout.HISTORY) if not layout.has_only_usage(info.key))
        lines = self._lines_of((info for info in events if layout.may_name(info.key, name)), lambda *_: None)
        return (line for line in lines if isinstance(line, HistoryLine) and line.name == name)

    def marks_since(self, moment: datetime) -> dict[TrialId, TrialMark]:
        """Return the marks of the trials that had not ended by then."""
        marks = self._objects(layout.MARKS, layout.LARGEST_MARK, layout.decode_mark)
        return {trial: mark for trial, mark in marks if mark.last_sweep >= moment}

    def _objects(self, folder: str, most_bytes: int, decode: Callable[[bytes], _T]) -> Iterator[_T]:
        for key, data in self._contents(self._listed(folder), most_bytes):
            try:
                yield decode(data)
            except DamagedError as error:
                self._warn(f"{key} was passed over: {error}")

    def _listed_in(self, period: Period) -> Iterator[ObjectInfo]:
        first, last = layout.day_folder(period.start), layout.day_folder(period.end - timedelta.resolution)
        month = first[: -len("DD/")]
        # "~" sorts after every name in the last day's folder.
        return self._listed(month if last.startswith(month) else layout.HISTORY, first, until=f"{last}~")

    def _lines_of(
        self, listed: Iterable[ObjectInfo], progress: OnProgress
    ) -> Iterator[HistoryLine | UsageLine]:
        for key, data in self._contents(listed):
            progress(f"reading {key.rpartition('/')[0]}: {self._lines_read:,} lines so far")
            self._lines_read += data.count(b"\n")
            yield from self._decoded(key, data)

    def _listed(self, prefix: str, after: str = "", until: str = "") -> Iterator[ObjectInfo]:
        self._call(partial(require_store, self._store))
        while True:
            page = self._call(partial(self._store.list_prefix, prefix, _PAGE, after=after))
            yield from (info for info in page if not until or info.key < until)
            if len(page) < _PAGE or (until and page[-1].key >= until):
                return
            after = page[-1].key

    def _contents(
        self, listed: Iterable[ObjectInfo], most_bytes: int = _LARGEST_OBJECT
    ) -> Iterator[tuple[str, bytes]]:
        for group in _groups(listed, self._at_once):
            calls = [partial(self._read, info, most_bytes) for info in group]
            answers = asyncio.run(_together(calls)) if len(calls) > 1 else [calls[0]()]
            for info, answer in zip(group, answers, strict=True):
                if isinstance(answer, bytes):
                    yield info.key, answer
                elif isinstance(answer, TransientError):
                    raise answer
                else:
                    self.unread += not isinstance(answer, DamagedError)
                    self._warn(f"{info.key} was passed over: {answer}")

    def _read(self, info: ObjectInfo, most_bytes: int) -> bytes | CloudError:
        try:
            try:
                return self._store.read(info, most_bytes, self._timeout())
            except (ObjectChangedError, TransientError):
                found = self._call(partial(fetch, self._store, info.key, most_bytes))
                return found[1] if found else b""  # the bucket's lifecycle rule can delete it at any time
        except CloudError as error:
            return error

    def _decoded(self, key: str, data: bytes) -> Iterator[HistoryLine | UsageLine]:
        in_a_row = 0
        for number, text in enumerate(io.BytesIO(data), 1):
            try:
                line = decode_any(text)
            except ValueError as error:
                if (in_a_row := in_a_row + 1) > _MOST_DAMAGED_IN_A_ROW:
                    self._warn(f"{key} was passed over from line {number:,}: it does not look like history")
                    return
                if not text.isspace():
                    self._warn(f"line {number:,} of {key} was passed over: {error}")
            else:
                in_a_row = 0
                yield line

    def _call(self, call: Callable[[float], _T]) -> _T:
        return retry_blocking(lambda: call(self._timeout()), self._timeout())


def tally_of(reader: HistoryReader, period: Period, grouping: Grouping, progress: OnProgress) -> Tally:
    """Add up a period's events, in memory that does not grow with the history."""
    tally, marks = Tally(period, grouping), reader.marks_since(period.start)
    fields, values = ", ".join(DIGEST_FIELDS), ", ".join("?" * len(DIGEST_FIELDS))
    with _scratch_database() as database:

        def take(days: Period) -> None:
            lines = reader.lines_in(days, progress)
            while batch := list(islice(lines, _EVENTS_AT_ONCE)):
                database.executemany(f"INSERT INTO digests VALUES ({values})", list(tally.digests(batch)))

        database.execute(f"CREATE TABLE digests ({fields})")
        take(Period(period.start, period.end + _WAIT_FOR_OUTCOMES))
        # A cluster that bills in the period may have become reapable at any time since its trial began.
        first_day = period.start.replace(hour=0, minute=0, second=0, microsecond=0)
        if (began := min((t for _, t in (*tally.trials, *marks) if t), default=first_day)) < first_day:
            take(Period(began, first_day))
        tally.count(database.execute(f"SELECT * FROM digests ORDER BY {fields}"), marks)
    return tally


def usage_of(
    reader: HistoryReader,
    period: Period,
    grouping: Grouping,
    ttls: Sequence[timedelta],
    progress: OnProgress,
    now: datetime = FAR_FUTURE,
) -> Usage:
    """Add up a period's usage, and what each TTL would have done, in bounded memory."""
    usage = Usage(period, grouping, ttls, now)
    lines = reader.events_and_usage_in(usage.days_needed, progress)
    with _scratch_database() as database:
        database.execute("CREATE TABLE parts (cluster, part)")
        while parts := usage.by_cluster(islice(lines, _LINES_AT_ONCE)):
            rows = ((repr(cluster), marshal.dumps((cluster, part))) for cluster, part in parts.items())
            database.executemany("INSERT INTO parts VALUES (?, ?)", rows)
        database.execute("CREATE INDEX by_cluster ON parts (cluster)")
        in_order = database.execute("SELECT * FROM parts ORDER BY cluster")
        for _, of_cluster in groupby(in_order, itemgetter(0)):
            clusters, pieces = zip(*(marshal.loads(part) for _, part in of_cluster), strict=True)
            progress("adding up")
            usage.count(clusters[0], list(chain.from_iterable(pieces)))
    return usage


@contextmanager
def _scratch_database() -> Iterator[sqlite3.Connection]:
    try:
        # A database with no name is a temporary file, which SQLite removes.
        with closing(sqlite3.connect("")) as database:
            yield database
    except sqlite3.OperationalError as error:
        cause = f"the history could not be sorted in a temporary file: {error}"
        raise CloudError(cause, "set TMPDIR to a folder with free space") from None


def latest_lines(
    store: Store,
    name: str,
    warn: Callable[[str], None],
    timeout: float,
    wanted: Callable[[HistoryLine], bool] = lambda _: True,
) -> list[HistoryLine]:
    """Return the last 20 wanted lines about clusters of this name, newest first, and each of them once."""
    latest: dict[object, HistoryLine] = {}
    for line in filter(wanted, HistoryReader(store, warn, Deadline(timeout)).lines_naming(name)):
        where = line.project, line.region, line.create_time
        # A delete can be tried many times, and each try is an event of its own.
        attempt = line.time if line.event is HistoryEvent.DELETED and line.outcome != Outcome.REAPED else None
        same = where, line.event, line.outcome, line.policy, line.trial_since, attempt
        # An event can be written twice, and the earlier line has its true time.
        latest[same] = min(line, latest.get(same, line), key=_order)
    return heapq.nlargest(_MOST_LATEST_LINES, latest.values(), key=_order)


def _order(line: HistoryLine) -> tuple[datetime, int, bool]:
    """Times are whole seconds. Within one, an outcome follows the sending of its delete."""
    return line.time, _EVENTS.index(line.event), line.outcome is not None


def _groups(listed: Iterable[ObjectInfo], most: int) -> Iterator[list[ObjectInfo]]:
    group: list[ObjectInfo] = []
    for info in listed:
        group.append(info)
        if len(group) == most or sum(each.size for each in group) >= _BYTES_AT_ONCE:
            yield group
            group = []
    if group:
        yield group


async def _together(calls: Sequence[Callable[[], _T]]) -> list[_T]:
    return await asyncio.gather(*map(in_thread, calls))
