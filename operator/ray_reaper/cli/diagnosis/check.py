"""One line of `doctor`'s report."""

from dataclasses import dataclass
from typing import Literal

from ray_reaper.core.evidence.failure import Failure


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str = ""

    @classmethod
    def failed(cls, name: str, failure: Failure) -> "Check":
        return cls(name, "fail", failure.cause, failure.fix or "try again in a minute")
