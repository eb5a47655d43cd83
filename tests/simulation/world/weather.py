"""Which calls go wrong, and how."""

import asyncio
import math
from dataclasses import dataclass

from ray_reaper.cloud.errors import DeniedError, TransientError, UnansweredError
from tests.simulation.clock import later, now
from tests.simulation.world.spells import CHANGE, Spell

SERVICES = (
    "list",
    "get",
    "delete",
    "registry",
    "ray",
    "kubernetes",
    "status",
    "projects",
    "store",
    "store writes",  # everybody's, while reads work
    "renewals",  # the launchers' writes alone
)
FAULTS = ("denied", "unavailable", "hangs", "slow", "answers late", "loses its reply")
# After the last fault, until every retry, back-off and rate limit that it touched has run out.
_AFTERMATH = 90
_QUICK = 0.05


@dataclass(frozen=True)
class Trouble:
    service: str
    fault: str  # one of FAULTS, or "any"
    seconds: float
    share: float = 1.0  # of the calls
    region: str | None = None


class Weather:
    def __init__(self, dice, tally, spells):
        self.calm_since = -math.inf
        self.latency = {"store": 0.01}  # by service. It is no fault: every guarantee holds in spite of it
        self.last_fault = {}  # by service, when
        self._dice = dice
        self._tally = tally
        self._spells = spells
        self._troubles = []  # each with its spell

    def add(self, trouble):
        spell = Spell(trouble.service, now(), now() + trouble.seconds, is_total=trouble.share == 1)
        self._troubles = [pair for pair in self._troubles if now() < pair[0].until] + [(spell, trouble)]
        self._note(spell)

    def disturb(self, seconds=0):
        self._note(Spell(CHANGE, now(), now() + seconds))

    def clear(self):
        for spell, _ in self._troubles:
            spell.until = min(spell.until, now())
        self.calm_since = min(self.calm_since, now() + _AFTERMATH)

    def _note(self, spell):
        self._spells.append(spell)
        self.calm_since = max(self.calm_since, spell.until + _AFTERMATH)

    def fault_for(self, service, region=None):
        for spell, trouble in self._troubles:
            applies = trouble.service == service and (region is None or trouble.region in (None, region))
            if applies and now() < spell.until and self._dice.random() < trouble.share:
                fault = self._dice.choice(FAULTS) if trouble.fault == "any" else trouble.fault
                self._tally[f"fault: {fault}"] += 1
                self.last_fault[service] = now()
                return fault
        return None

    def delay(self, timeout):
        return self._dice.uniform(0.3, 0.99) * timeout

    def call(self, service, act, timeout, region=None):
        return self.carry(self.fault_for(service, region), act, timeout, service)

    async def carry(self, fault, act, timeout, service=None):
        """Return what `act` returns at the far end of a call, or raise it if it is an error."""
        if fault in ("denied", "unavailable"):
            await asyncio.sleep(_QUICK)
            raise DeniedError("403") if fault == "denied" else TransientError("503")
        if fault == "hangs":
            await asyncio.sleep(timeout + 1)
            raise UnansweredError("no answer came")
        # On a timer: a call that has left arrives even if its caller has given up, or died.
        arrived = asyncio.get_running_loop().create_future()
        later(
            self.delay(timeout) if fault == "slow" else self.latency.get(service, _QUICK),
            _arrive,
            act,
            arrived,
        )
        answer = await arrived
        if fault == "loses its reply":
            raise UnansweredError("the connection was reset")
        if fault == "answers late":
            await asyncio.sleep(self.delay(timeout))
        if isinstance(answer, Exception):
            raise answer
        return answer


def _arrive(act, arrived):
    answer = act()
    if not arrived.done():
        arrived.set_result(answer)
