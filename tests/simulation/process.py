"""One process of the product: a life of the operator, a run of `sweep`, a command or a library call."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.simulation.clock import now


class Errand(NamedTuple):
    """What a command or the library was asked to do."""

    orders: object
    holds: frozenset = frozenset()  # those that bound when its file was read
    handed: object = None  # the desk whose policies it was given
    has_status: bool = False  # the operator had written one into its policy
    cluster: object = None  # for `remove`
    flags: tuple[str, ...] = ()


@dataclass(eq=False)
class Process:
    panel: object  # the checks that hear of it
    has_store: bool
    desk: object = None  # whose policies it sweeps again and again: the operator's, or cron's
    errand: Errand | None = None  # if it has no desk
    started: float = field(default_factory=now)
    exited: float = math.inf  # for `sweep`
    locked_until: float = math.inf  # for `sweep`, until when it had its policy's lock
    read_damage: bool = False  # for `sweep`, in the stored state
    is_dead: bool = False
    history: object = None  # its writer, if the simulation has any
    on_store: Callable = lambda verb, key, data: None
    calls: dict = field(default_factory=lambda: defaultdict(deque))  # their times, by kind and location
    under_way: dict = field(default_factory=dict)  # by cluster: its audit line, and when it was planned
    heard: dict = field(default_factory=dict)  # by cluster and kind of answer, when the last came
    told: dict = field(default_factory=dict)  # by a project's id, when a listing first gave its number

    def knew(self, project, moment):
        return self.told.get(project, math.inf) <= moment


# Tasks inherit it, so each call and log line can be traced to its process.
PROCESS = ContextVar("process")
