"""What a report is asked for: the stretch of time that it covers, and what its rows are keyed by."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

from ray_reaper.api.values.text import quoted

_NO_VALUE = "(none)"  # no label can have this value
# The clock of whoever wrote a line may be ahead of the reader's.
_SKEW = timedelta(days=1)
_OF_EVENTS = ("reason", "policy")


@dataclass(frozen=True, slots=True)
class Period:
    start: datetime
    end: datetime  # the first moment that is not in it

    @classmethod
    def last(cls, length: timedelta, now: datetime) -> "Period":
        return cls((now - length).replace(microsecond=0), now + _SKEW)

    @classmethod
    def month(cls, text: str) -> "Period":
        """Return that month in UTC, or raise ValueError."""
        if not (found := re.fullmatch("(2[0-9]{3})-(0?[1-9]|1[0-2])", text.strip())):
            raise ValueError(f"{quoted(text)} is not a month: write the year and the month, such as 2026-12")
        start = datetime(int(found[1]), int(found[2]), 1, tzinfo=UTC)
        return cls(start, (start + timedelta(days=31)).replace(day=1))


@dataclass(frozen=True, slots=True)
class Grouping:
    name: str
    row_of: Callable[[Any], str]  # takes a line

    @classmethod
    def of_clusters(cls, text: str) -> "Grouping":
        """As `parse`, for usage."""
        if (name := text.strip()) in _OF_EVENTS:
            raise ValueError(f"usage has no {name}: write project, cluster, label:KEY or project-label:KEY")
        return cls.parse(text)

    @classmethod
    def parse(cls, text: str) -> "Grouping":
        if (name := text.strip()) in ("project", *_OF_EVENTS):
            return cls(name, attrgetter(name))
        if name == "cluster":
            return cls(name, lambda line: f"{line.project}/{line.region}/{line.name}")
        if not (found := re.fullmatch(r"(project-)?label:([\w-]{1,63})", name)):
            raise ValueError(
                f"{quoted(text)} is not a grouping: write project, cluster, reason, policy, label:KEY or "
                "project-label:KEY, such as label:team"
            )
        if (label := found[2]) != label.lower():
            raise ValueError(f"a label's key has no capitals: write {name.lower()}")
        if found[1]:
            return cls(label, lambda line: (line.project_labels or {}).get(label) or _NO_VALUE)
        return cls(label, lambda line: line.labels.get(label) or _NO_VALUE)
