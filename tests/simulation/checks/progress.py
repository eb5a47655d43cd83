"""Progress: once faults stop, every orphan goes, or the plan names the limit that holds it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.simulation.checks.orphans import orphans_of
from tests.simulation.clock import now
from tests.simulation.world.orders import DELETE_TIMEOUT

_LONGEST_LOOK = 50  # at one cluster, with the slowest registry and a dashboard that hangs
_LONGEST_SEARCH = 76 * 60  # until a scope has found a project, and listed again what was empty
_LIMITS = ("TooManyUnknown", "OutsideWindow", "OverBudget")
_GROUNDS = ("a notebook", "past maxAge", "past idleTTL", "in ERROR", "has no header", "lease")


@dataclass
class Wait:
    """How long one policy has kept one orphan waiting."""

    since: float
    grounds: str = ""
    grounds_since: float = 0
    sweeps: int = 0
    overtaken_by: Counter = field(default_factory=Counter)  # clusters, and other projects


class Progress:
    def __init__(self, court):
        self._court, self._desk, self._weather, self._fail = court, court.desk, court.weather, court.fail
        self._waits = defaultdict(dict)  # by policy, then cluster
        self._last_sweep = {}
        self._found = {}  # by policy and cluster, when a scope found one that it had missed
        self._tried = {}  # by cluster, when a delete was last sent

    def on_unwritten_sweep(self, name, started):
        self._last_sweep[name] = started
        self._waits.pop(name, None)

    def on_sweep(self, sweep):
        name, started, orders = sweep.policy, sweep.started, sweep.orders
        last, self._last_sweep[name] = self._last_sweep.get(name, 0), started
        # A failed delete stays in the plan, with no activity, even if the sweep did not list its cluster.
        listed = {cluster for cluster, entry in sweep.entries.items() if "activity" in entry}
        for cluster in self._court.world.clusters.values():
            if orders.scope and cluster not in listed:
                self._found[name, cluster] = math.inf
            elif self._found.get((name, cluster)) == math.inf:
                self._found[name, cluster] = now()
        if started < self._weather.calm_since or sweep.status["mode"] != "Enforce":
            self._waits.pop(name, None)
            return
        if last < self._weather.calm_since:
            # A fault came and went since the last sweep. `sweep` cannot even start while its store is away.
            self._waits.pop(name, None)
        if started - last < orders.interval / 2:
            return
        before, self._waits[name] = self._waits[name], {}
        for cluster in orphans_of(self._court, sweep):
            self._court.tally["checked: an orphan's progress"] += 1
            findable = max(cluster.created, cluster.site.standing.since, self._weather.calm_since)
            if cluster in listed:
                # Work whose end Ray does not date counts from the sweep that first finds the cluster.
                own = orders.for_cluster(cluster)
                ttl = own.connected_ttl if cluster.notebook else own.idle_ttl
                if started < self._found.get((name, cluster), -math.inf) + (ttl or 0):
                    continue
                wait = self._waits[name][cluster] = before.get(cluster) or Wait(started)
                self._check_wait(sweep, cluster, wait)
            elif not orders.scope or started > findable + _LONGEST_SEARCH + orders.interval:
                self._fail("overlooked", f"{cluster} is in no plan of {name}")

    def on_delete_started(self, name, cluster):
        self._tried[cluster] = now()
        for waiting, wait in self._waits[name].items():
            if waiting is cluster:
                wait.overtaken_by.clear()
            elif wait.grounds == "OverBudget":
                self._check_overtaking(self._desk.current(name), waiting, wait.overtaken_by, cluster)

    def check_on_time(self, not_before=0):
        # A sweep may wait a minute for the rate limit, if another policy uses it up.
        crowded = any(self._desk.current(name).interval < 10 for name in self._desk.policies)
        longest = _LONGEST_LOOK + 60 * crowded
        for name in filter(self._desk.is_swept, self._desk.policies):
            last = max(self._last_sweep.get(name, 0), self._weather.calm_since, not_before)
            if now() - last > self._desk.current(name).interval + 2 * longest:
                self._fail("no sweep", f"{name} has not been swept since {last:.0f}s")

    def unattended(self, name):
        """Return the orphans that have had no delete since they began to wait, and that no limit excuses."""
        excused = {"TooManyUnknown", "OutsideWindow"}
        if self._desk.current(name).max_deletes == 0:
            excused.add("OverBudget")
        return [
            cluster
            for cluster, wait in self._waits[name].items()
            if wait.grounds not in excused and not cluster.gone and self._tried.get(cluster, 0) < wait.since
        ]

    def _check_overtaking(self, orders, waiting, overtaken_by, cluster):
        overtaken_by[cluster] += 1
        # Twice can happen: its first turn may have been given before this one began to wait.
        if overtaken_by[cluster] > 2 and cluster.project == waiting.project:
            self._fail("starved", f"{waiting} waits while {cluster} is tried again and again")
        if cluster.project == waiting.project:
            for site in self._court.world.sites.values():
                del overtaken_by[site]
        else:
            overtaken_by[cluster.site] += 1
            if overtaken_by[cluster.site] > 2 * orders.max_deletes + 1:
                self._fail("crowded out", f"{waiting} waits while {cluster.project} has every delete")

    def _check_wait(self, sweep, cluster, wait):
        entry, orders = sweep.entries[cluster], sweep.orders
        if entry["verdict"] == "Reap" or entry["reason"] in _LIMITS:
            grounds = entry["reason"]
        elif entry["reason"] == "Confirming":
            # The count starts again on other grounds.
            grounds = next((each for each in _GROUNDS if each in entry["message"]), "finished")
        else:
            self._fail("orphan kept", f"{cluster} is kept as {entry['reason']}: {entry['message']}")
            return
        # A release overwrites its keep, so nobody can tell how long that stood. Either starts a count again.
        if grounds != wait.grounds or any(keep.until > wait.grounds_since for keep in cluster.keeps[-1:]):
            wait.grounds, wait.grounds_since, wait.sweeps = grounds, now(), 0
            wait.overtaken_by.clear()
        wait.sweeps += 1
        most = orders.confirmations + 1 + -(-orders.warn_before // orders.interval)
        if entry["reason"] == "Confirming" and wait.sweeps >= most and "outcome" not in entry:
            self._fail("orphan kept", f"{cluster} is still Confirming after {wait.sweeps} sweeps")
        # Every other cluster may have its turn first, and an earlier delete may have to time out.
        patience = 2 * DELETE_TIMEOUT + _LONGEST_LOOK * sweep.status["summary"]["reapable"] + orders.interval
        waited = now() - max(wait.grounds_since, self._tried.get(cluster, 0))
        if entry["verdict"] == "Reap" and waited > patience:
            self._fail("never started", f"{cluster} has been due for {waited:.0f}s, and has had no delete")
