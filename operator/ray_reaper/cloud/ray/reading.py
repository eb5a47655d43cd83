"""What one request to the dashboard has shown so far, and what several add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from ray_reaper.api.values.times import format_time
from ray_reaper.core.evidence.activity import Activity, Busy, Connected, Idle, Silent, Unclear
from ray_reaper.core.evidence.failure import Failure

MOST_NAMED = 20
OVERLOADED = "the cause is usually on the cluster: check its head node's load and size, and its networking"


class Session(NamedTuple):
    """A live Ray Client session, which is how a notebook connects."""

    job_id: str
    started: datetime


class SessionTasks(NamedTuple):
    """What is known of the tasks of all sessions, once none was found unfinished."""

    total: int
    last_end_known: bool


@dataclass(slots=True)
class Reading:
    """Filled in while the reply arrives, so work is still reported if the reply is cut short."""

    route: str
    needed: bool = True  # False if it only refines a time. Its failure is then ignored
    status: int | None = None
    ray_answered: bool = False  # False for no reply, and for one that is clearly not from Ray
    finished: bool = False
    work: list[str] = field(default_factory=list)
    omitted: int = 0  # how much more work there is than `work` names
    sessions: list[Session] = field(default_factory=list)
    own_actors: list[str] = field(default_factory=list)  # the ids of those that run Ray's housekeeping
    matching: int = 0  # how many rows of a listing match its filters, sent or not
    last_end: datetime | None = None
    future_end: datetime | None = None
    failure: Failure | None = None

    def add_work(self, phrase: str) -> None:
        if len(self.work) < MOST_NAMED:
            self.work.append(phrase)
        else:
            self.omitted += 1

    def add_end(self, time: datetime) -> None:
        if time > datetime.now(UTC):
            self.future_end = max(time, self.future_end or time)
        else:
            self.last_end = max(time, self.last_end or time)

    def add_failure(self, cause: str, fix: str = "") -> None:
        """Only the first failure is kept."""
        self.failure = self.failure or Failure(cause, fix)


def sessions_in(readings: Sequence[Reading]) -> list[Session]:
    return list(dict.fromkeys(session for each in readings for session in each.sessions))


def combine(readings: Sequence[Reading], tasks: SessionTasks | None, timeout: float) -> Activity:
    """Any sign of work makes the cluster busy. It is unused only if every reply was read and shows none."""
    needed = [each for each in readings if each.needed]
    failures = [each.failure for each in needed if each.failure]
    failures += [_late(each, timeout) for each in needed if not each.finished]
    work = [phrase for each in readings for phrase in each.work]
    omitted = sum(each.omitted for each in readings)
    last_end = max((each.last_end for each in readings if each.last_end), default=None)
    future_end = max((each.future_end for each in readings if each.future_end), default=None)

    if sessions := [
        f"a Ray Client session is connected since {format_time(each.started)}"
        for each in sessions_in(readings)
    ]:
        if tasks and not work and not failures:
            return Connected(
                tuple(sessions[:MOST_NAMED]),
                len(sessions[MOST_NAMED:]),
                last_use=last_end,
                future_end=future_end,
                task_count=tasks.total,
                last_task_end_known=tasks.last_end_known,
            )
        if failures and not work:
            sessions[0] += f", and may be in use ({failures[0].cause})"
    if work := work + sessions:
        return Busy(tuple(work[:MOST_NAMED]), omitted + len(work[MOST_NAMED:]), complete=not failures)
    if not failures:
        return Idle(last_end, future_end)
    if _any_answered(needed):
        return Unclear(failures[0].cause, failures[0].fix)
    return Silent(failures[0].cause, failures[0].fix, all(each.status in (401, 403) for each in needed))


def _any_answered(readings: Sequence[Reading]) -> bool:
    # A 404 is how a Ray without Serve answers that route. But a proxy with no Ray behind it gives
    # the same status on the other routes too.
    errors = {each.status for each in readings if each.failure}
    return any(
        each.ray_answered or (each.finished and not each.failure and each.status not in errors)
        for each in readings
    )


def _late(reading: Reading, timeout: float) -> Failure:
    what = "finish its answer" if reading.ray_answered else "answer"
    return Failure(f"the dashboard did not {what} in {timeout:g}s ({reading.route})", OVERLOADED)
