"""Writing history in the background, so that a slow or unreachable store delays no delete."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from ray_reaper.api.values.text import counted
from ray_reaper.cloud.calls.retry import pauses
from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.cloud.errors import CloudError, TransientError
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.history.lines import HistoryLine, UsageLine, encode_line, encode_usage
from ray_reaper.core.history.marks import TrialMark
from ray_reaper.store.history import layout
from ray_reaper.store.interface import ABSENT, ObjectChangedError, Store, out_of_time
from ray_reaper.store.marker import require_store

logger = logging.getLogger(__name__)

MOST_PENDING_BYTES = 32 * 2**20
_OBJECT_BYTES = 2**20
_GATHER_FOR = 1.0
_LONGEST_PAUSE = 30.0
_TIMEOUT = 20.0

# Returns usage lines of one day and what to call once they are written, or None if no more are waiting.
UsageSource = Callable[[], tuple[Sequence[UsageLine], Callable[[], None]] | None]


@dataclass(slots=True)
class _Batch:
    """The lines of one object, all of one day."""

    time: datetime
    lines: list[bytes] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    size: int = 0
    key: str = ""  # set by the first attempt, which may have succeeded, so no line is added after it

    def takes(self, line: HistoryLine) -> bool:
        same_day = layout.day_folder(line.time) == layout.day_folder(self.time)
        return same_day and not self.key and self.size < _OBJECT_BYTES


class HistoryWriter:
    """One for each process, used from its event loop. `run` makes a blocking call without blocking it."""

    def __init__(
        self, store: Store, run: Callable[[Callable[[], object]], Awaitable[object]] = in_thread
    ) -> None:
        self.failure: Failure | None = None  # cleared once everything pending has been written
        self.dropped = 0
        self._store, self._run = store, run
        self._batches: deque[_Batch] = deque()
        self._marks: dict[str, bytes] = {}
        self._sources: deque[UsageSource] = deque()
        self._usage_tried = 0  # how many usage lines are in a write that has not succeeded yet
        self._task: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()  # a line that is added during `close` starts a second task

    @property
    def pending(self) -> int:
        return sum(len(batch.lines) for batch in self._batches) + self._usage_tried

    @property
    def unwritten(self) -> int:
        return self.pending + self.dropped

    def add(self, line: HistoryLine) -> None:
        """Never blocks or raises."""
        try:
            data = encode_line(line)
        except Exception:
            self.dropped += 1
            logger.exception("the history of %s could not be put into JSON", line.name)
            return
        if sum(batch.size for batch in self._batches) + len(data) > MOST_PENDING_BYTES:
            self.dropped += 1
            logger.error("too much history is waiting, so this line is dropped: %s", data.decode().strip())
            return
        if not (self._batches and self._batches[-1].takes(line)):
            self._batches.append(_Batch(line.time))
        batch = self._batches[-1]
        batch.lines.append(data)
        batch.names.add(line.name)
        batch.size += len(data)
        self._start()

    def mark_trial(self, policy: str, since: datetime, mark: TrialMark) -> None:
        """Record the trial's latest sweep. A report counts no avoidable dollars after that time."""
        self._marks[layout.mark_key(policy, since)] = layout.encode_mark(policy, since, mark)
        self._start()

    def draw_usage_from(self, source: UsageSource) -> None:
        """Usage is fetched a portion at a time, so it cannot fill the memory or delay an event."""
        if source not in self._sources:
            self._sources.append(source)
        self._start()

    async def flush_usage(self) -> None:
        if self._sources:
            await self._try_writing()

    async def close(self, timeout: float) -> list[str]:
        """Write what is waiting, for at most `timeout` seconds. Return the lines that may be unwritten."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        try:
            async with asyncio.timeout(timeout):
                for pause in pauses(0.25, 2):
                    if not isinstance(await self._try_writing(), TransientError):
                        break
                    await asyncio.sleep(pause)
        except TimeoutError:
            self.failure = self.failure or out_of_time().failure
        if self.pending:
            lost = counted(self.pending, "line")
            logger.error("%s of history could not be written to %s: %s", lost, self._store.url, self.failure)
        return [line.decode().strip() for batch in self._batches for line in batch.lines]

    def _start(self) -> None:
        if self._task is None or self._task.done():
            with suppress(RuntimeError):  # with no loop running, the lines wait for `close`
                self._task = asyncio.get_running_loop().create_task(self._keep_writing(), name="history")

    async def _keep_writing(self) -> None:
        for pause in pauses(_GATHER_FOR, _LONGEST_PAUSE):
            await asyncio.sleep(pause)
            if await self._try_writing() is None:
                return

    async def _try_writing(self) -> Exception | None:
        try:
            async with self._writing:
                await self._write_all()
        except Exception as error:
            known = error.failure if isinstance(error, CloudError) else None
            failure = known or Failure(f"an unexpected {type(error).__name__}", "report it, with the log")
            if failure != self.failure:
                text = "history could not be written to %s, and will be tried again: %s"
                logger.warning(text, self._store.url, failure, exc_info=not known)
            self.failure = failure
            return error
        if self.failure:
            logger.info("history is being written again")
        self.failure = None
        return None

    async def _write_all(self) -> None:
        if self._batches or self._marks or self._sources:
            await self._call(partial(require_store, self._store, _TIMEOUT))
        # Events go before marks, so that a trial's mark never covers a sweep whose events are unwritten.
        while self._batches or self._marks or self._sources:
            if self._batches:
                await self._write_batch()
            else:
                await (self._write_mark() if self._marks else self._write_usage())

    async def _write_batch(self) -> None:
        batch = self._batches[0]
        batch.key = batch.key or layout.new_key(batch.time, batch.names)
        try:
            await self._call(partial(self._store.write, batch.key, b"".join(batch.lines), _TIMEOUT, ABSENT))
        except ObjectChangedError:
            pass  # an earlier attempt succeeded, but its reply was lost
        except CloudError:
            self._batches.rotate(-1)  # so that one folder that cannot be written does not block other days
            raise
        self._batches.popleft()

    async def _write_mark(self) -> None:
        key, data = next(iter(self._marks.items()))
        await self._call(partial(self._store.write, key, data, _TIMEOUT))
        if (latest := self._marks.pop(key)) != data:
            self._marks[key] = latest  # a newer mark came during the write: queue it last

    async def _write_usage(self) -> None:
        if (portion := self._sources[0]()) is None:
            self._sources.popleft()
            return
        self._sources.rotate(-1)  # policies take turns
        lines, on_written = portion
        key, self._usage_tried = layout.new_usage_key(lines[0].start), len(lines)
        await self._call(lambda: self._store.write(key, b"".join(map(encode_usage, lines)), _TIMEOUT, ABSENT))
        self._usage_tried = 0
        on_written()

    async def _call(self, call: Callable[[], object]) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT + 2):  # a hung file system ignores the timeout of the call
                await self._run(call)
        except TimeoutError:
            raise out_of_time() from None
