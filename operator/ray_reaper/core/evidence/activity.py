"""What Ray says of a cluster."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ray_reaper.core.evidence.failure import Failure


@dataclass(frozen=True, slots=True)
class Busy:
    """Ray has work: a job, a driver, a Serve application or an actor that is not Ray's own."""

    work: tuple[str, ...]  # a phrase for each of the first few
    omitted: int = 0  # how many more were seen
    complete: bool = True  # False if a part of the answer went unread, so that there may be more still

    def summary(self, most: int = 2) -> str:
        """Return "a, b and 4 more"."""
        named = ", ".join(self.work[:most])
        if not (rest := len(self.work[most:]) + self.omitted):
            return named
        return f"{named} and {rest:,} more" if self.complete else f"{named} and at least {rest:,} more"


@dataclass(frozen=True, slots=True, kw_only=True)
class Connected(Busy):
    """The only work is Ray Client sessions that run nothing, such as open notebooks."""

    # The latest start of a session, or end of a job, a task or an actor. Ray's housekeeping is left out.
    last_use: datetime | None = None
    future_end: datetime | None = None  # as for Idle
    task_count: int = 0  # of the live sessions' tasks. Any change, up or down, is a sign of life
    last_task_end_known: bool = False  # if not, a task may have ended after `last_use`


@dataclass(frozen=True, slots=True)
class Idle:
    """Ray has no work."""

    last_end: datetime | None = None  # of a job, or of an actor that is not Ray's own
    # The latest end that lies in the future, by a wrong clock. It is kept apart so that it hides no real one.
    future_end: datetime | None = None


@dataclass(frozen=True, slots=True)
class Unclear(Failure):
    """Ray was not asked, or not all of its answer could be read. What is unread may show work."""


@dataclass(frozen=True, slots=True)
class Silent(Failure):
    """No route answered as Ray does."""

    lasting: bool = False  # waiting cannot help: there is no usable address, or the answer was 401 or 403


# Any Failure that is not Unclear counts as silence.
Activity = Busy | Idle | Failure


def word_for(activity: Activity | None) -> Literal["busy", "connected", "idle", "unknown"]:
    if isinstance(activity, Busy):
        return "connected" if isinstance(activity, Connected) else "busy"
    return "idle" if isinstance(activity, Idle) else "unknown"
