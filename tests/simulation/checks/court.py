"""What every check can read: the true world, and what each policy's statuses and logs have said."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.simulation.process import Process
from tests.simulation.world.desk import Desk
from tests.simulation.world.orders import Orders
from tests.simulation.world.truth import Cluster, World
from tests.simulation.world.weather import Weather

# How old, in seconds, what the product has read may be when its delete leaves.
GATE_GAP = 10.0  # the cluster, the policies and the pause
EVIDENCE_GAP = 45.0  # Ray, the registry and the store
FOUND_FOR = 16 * 60  # Resource Manager's answers and failures, which are cached


@dataclass(frozen=True)
class Court:
    world: World
    desk: Desk
    weather: Weather
    tally: Counter
    fail: Callable[[str, str], None]  # takes the invariant and the details, and returns


@dataclass
class Account:
    """What is known of one policy."""

    allowances: list = field(default_factory=list)
    agreed: dict = field(default_factory=lambda: defaultdict(list))  # by cluster, sweeps in a row
    known_work: set = field(default_factory=set)  # that its status has shown
    last_life: dict = field(default_factory=dict)  # by cluster, the latest sign of life that it saw
    store_was_away: float = -math.inf  # when its status last said so
    accepted: set = field(default_factory=set)
    stopping: set = field(default_factory=set)  # after a delete that was accepted, and timed out
    results: set = field(default_factory=set)
    verified: list[float] = field(default_factory=list)
    dry_run: bool = True


@dataclass(frozen=True)
class Sweep:
    """A plan that has reached its policy's status."""

    policy: str
    orders: Orders
    started: float
    status: dict
    entries: dict[Cluster, dict]

    def says(self, condition):
        return next((each["status"] for each in self.status["conditions"] if each["type"] == condition), None)


@dataclass(frozen=True)
class Delete:
    """A delete as it leaves. The product must know of all that happened before `gated` and `checked`."""

    process: Process
    line: dict  # of the audit log
    orders: Orders
    account: Account
    cluster: Cluster
    gated: float  # for the cluster, the policies and the pause
    checked: float  # for the evidence

    def __str__(self):
        return f"{self.line['policy']} deletes {self.cluster}"

    @property
    def flags(self):
        return self.process.errand.flags if self.process.errand else ()

    def has_heard(self, *answers):
        return any(
            self.process.heard.get((self.cluster, each), -math.inf) >= self.checked for each in answers
        )
