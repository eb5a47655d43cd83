"""What every check can see: the truth, and what each policy has shown of itself."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.simulation.process import Process
from tests.simulation.world.desk import Desk
from tests.simulation.world.orders import Orders
from tests.simulation.world.truth import Cluster, World
from tests.simulation.world.weather import Weather

GATE_GAP = 10.0  # the longest from the last look at the cluster, the policies and the pause, to the delete
EVIDENCE_GAP = 45.0  # and from any other answer on which the delete rests
FOUND_FOR = 16 * 60  # what Resource Manager answered, or failed to, may stand for so long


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
    last_life: dict = field(
        default_factory=dict
    )  # by cluster, the latest sign of life that it must have seen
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
    """A delete as it leaves. Its last check has to have seen whatever was so at `gated` and `checked`."""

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
