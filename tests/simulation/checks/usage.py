"""A report's dollars, held to what each cluster really did. It reads the store as `report --usage` does."""

import asyncio
from collections import defaultdict
from datetime import timedelta
from typing import NamedTuple

from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.core.history.usage import Usage
from ray_reaper.store.history.reader import HistoryReader
from tests.simulation.clock import now, on_the_wall
from tests.simulation.process import PROCESS, Process

_MACHINE_PER_HOUR = 0.2279988 + 100 * 0.000279452  # an n1-standard-4 and its disk
_BY_CLUSTER = Grouping.parse("cluster")
# A sweep reads the store before it asks Ray, so a slow store puts two answers over an interval apart.
_LONGEST_WAIT_FOR_THE_STORE = 30
_ROUNDING = 2  # seconds, since both the lines and our readings are rounded to whole ones


class Reading(NamedTuple):
    since: float
    activity: str
    hourly_cost: float
    notebook: object = None  # so that one which replaces another between two readings is a change too


class Meter:
    """Reads every cluster once a second, and keeps each reading that differs from the last."""

    def __init__(self, sim):
        self._sim = sim
        self._readings = defaultdict(list)
        self._breaks = []  # from and until when one of the sweepers could not sweep

    async def run(self):
        while True:
            for cluster in self._sim.world.history.values():
                readings, reading = self._readings[cluster], _read(cluster)
                if not readings or readings[-1][1:] != reading[1:]:
                    readings.append(reading)
            await asyncio.sleep(1)

    def note_break(self, seconds):
        """A change cannot be dated while no sweep runs, so that time is added to the error allowed."""
        self._breaks.append((now(), now() + seconds))

    def check(self, interval):
        """Each change may be misplaced by one interval. Everywhere else the dollars must be exact."""
        PROCESS.set(Process(self._sim.panel, has_store=True))
        reader = HistoryReader(self._sim.bucket, self._fail)
        all_time = Period(on_the_wall(0), on_the_wall(now()))
        lines = reader.events_and_usage_in(all_time, lambda _: None)
        spans = Usage(all_time, _BY_CLUSTER, ()).by_cluster(lines)
        by_name = {key[2]: (key, each) for key, each in spans.items()}
        for cluster, readings in self._readings.items():
            ends = [*(reading.since for reading in readings[1:]), now()]
            for reading, end in zip(readings, ends, strict=True):
                since = self._after(reading.since, interval + self._slack(reading.since, interval))
                until = self._before(end, interval + self._slack(end, interval))
                if since < until:
                    self._compare(cluster, reading, since, until, by_name.get(cluster.name))

    def _compare(self, cluster, reading, since, until, recorded):
        usage = Usage(Period(on_the_wall(since), on_the_wall(until)), _BY_CLUSTER, ())
        if recorded:
            usage.count(*recorded)
        billed = reading.hourly_cost * timedelta(seconds=until - since) / timedelta(hours=1)
        true = billed, billed * (reading.activity != "busy"), 0
        reported = usage.total.spent, usage.total.unused, usage.total.unknown
        self._sim.tally["checked: hours of usage"] += (until - since) / 3600
        if any(abs(one - other) > 1e-6 for one, other in zip(true, reported, strict=True)):
            self._fail(
                f"{cluster} was {reading.activity} from {since:.0f}s to {until:.0f}s: its spent, unused "
                f"and unknown dollars are {true}, and the report has {reported}"
            )

    def _slack(self, moment, interval):
        is_calm = self._sim.world.spells.none_between(["store"], moment - interval, moment + interval)
        return _ROUNDING + (0 if is_calm else _LONGEST_WAIT_FOR_THE_STORE)

    def _after(self, moment, seconds):
        reach = moment + seconds
        for since, until in sorted(self._breaks):
            if until > moment and since <= reach:
                reach = max(reach, until + seconds)
        return reach

    def _before(self, moment, seconds):
        reach = moment - seconds
        for since, until in sorted(self._breaks, key=lambda each: -each[1]):
            if since < moment and until >= reach:
                reach = min(reach, since - seconds)
        return reach

    def _fail(self, detail):
        self._sim.court.fail("wrong dollars", detail)


def _read(cluster):
    if not cluster.is_up:
        return Reading(now(), "not billed", 0)
    activity = "busy" if cluster.running_work else "connected" if cluster.notebook else "idle"
    return Reading(now(), activity, round(cluster.nodes * _MACHINE_PER_HOUR, 2), cluster.notebook)
