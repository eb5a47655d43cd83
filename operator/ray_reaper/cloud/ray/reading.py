"""What one request to the dashboard has shown so far, and what several add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ray_reaper.core.evidence.activity import Activity, Busy, Idle, Silent, Unclear
from ray_reaper.core.evidence.failure import Failure

MOST_NAMED = 20
OVERLOADED = "the cause is usually on the cluster: check its head node's load and size, and its networking"


@dataclass(slots=True)
class Reading:
    """Filled in while the reply arrives, so that what it showed outlasts a deadline or a cut."""

    route: str
    heard: bool = False  # something answered, and nothing says that it was not Ray
    finished: bool = False
    work: list[str] = field(default_factory=list)
    omitted: int = 0
    last_end: datetime | None = None
    failure: Failure | None = None

    def add_work(self, phrase: str) -> None:
        if len(self.work) < MOST_NAMED:
            self.work.append(phrase)
        else:
            self.omitted += 1

    def doubt(self, cause: str, fix: str = "") -> None:
        self.failure = self.failure or Failure(cause, fix)


def combine(readings: Sequence[Reading], timeout: float) -> Activity:
    """Any sign of work makes the cluster busy. It is idle only if every reply was read and shows none."""
    failures = [each.failure for each in readings if each.failure]
    failures += [_late(each, timeout) for each in readings if not each.finished]
    if work := [phrase for each in readings for phrase in each.work]:
        omitted = len(work[MOST_NAMED:]) + sum(each.omitted for each in readings)
        return Busy(tuple(work[:MOST_NAMED]), omitted, complete=not failures)
    if failures:
        kind = Unclear if any(each.heard for each in readings) else Silent
        return kind(failures[0].cause, failures[0].fix)
    return Idle(max((each.last_end for each in readings if each.last_end), default=None))


def _late(reading: Reading, timeout: float) -> Failure:
    what = "finish its answer" if reading.heard else "answer"
    return Failure(f"the dashboard did not {what} in {timeout:g}s ({reading.route})", OVERLOADED)
