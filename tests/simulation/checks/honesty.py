"""A reaper that cannot do its job never looks healthy, whatever the weather."""

import math
from collections import defaultdict

from tests.simulation.clock import now
from tests.simulation.process import PROCESS
from tests.simulation.world.orders import DELETE_TIMEOUT

_SHARED_LISTING = 6  # a sweep may use a listing that began so long before it


class Honesty:
    def __init__(self, court, statuses):
        self._court = court
        self._statuses = statuses  # by policy, the last that was written
        self._due = defaultdict(dict)  # by policy, then cluster: since when it has been Reap, and for whom
        self._last = {}  # by policy, its last sweep

    def on_restart(self):
        self._due.clear()
        self._last.clear()

    def on_unwritten_sweep(self, name, started):
        self._due.pop(name, None)
        self._last.pop(name, None)

    def on_delete_started(self, cluster):
        self._end_waits_for(cluster)

    def on_sweep(self, sweep):
        self._check_stuck_is_reported(sweep)
        self._check_blind_is_reported(sweep)
        self._last[sweep.policy] = sweep

    def _check_stuck_is_reported(self, sweep):
        before = self._due.pop(sweep.policy, {})
        for cluster, entry in sweep.entries.items() if sweep.status["mode"] == "Enforce" else ():
            if entry["verdict"] == "Reap":
                # Of policies that overlap, one has the delete. If it drops out, the next starts its own wait.
                reapers = self._reapers_of(cluster)
                since, last_reapers = before.get(cluster, (now(), reapers))
                if not last_reapers <= reapers or self._may_have_been_wanted(cluster, sweep.policy):
                    since = now()
                self._due[sweep.policy][cluster] = since, reapers
                if sweep.started - since > DELETE_TIMEOUT + 1:
                    self._court.tally["reached: a delete that does not start"] += 1
                    if not self._is_reported(cluster):
                        self._court.fail("silently stuck", f"{cluster} has been due since {since:.0f}s")
        for cluster in before.keys() - self._due[sweep.policy].keys():
            self._end_waits_for(cluster)  # this policy may have been the one that had its delete

    def _end_waits_for(self, cluster):
        for due in self._due.values():
            due.pop(cluster, None)

    def _may_have_been_wanted(self, cluster, policy):
        """A second look that disagrees ends the wait too, even if the next plan reaps it again."""
        signs = [
            PROCESS.get().heard.get((cluster, "Busy"), -math.inf),
            *(row.written for row in self._court.world.records_of(cluster)),
            *(keep.since for keep in cluster.keeps),
        ]
        return policy in self._last and max(signs) > self._last[policy].started

    def _entries_on(self, cluster):
        for name in self._court.desk.policies:
            for entry in self._statuses.get(name, {}).get("plan", ()):
                if entry["name"] == cluster.name and self._court.world.cluster_of(entry) is cluster:
                    yield name, self._statuses[name], entry

    def _reapers_of(self, cluster):
        return {
            (name, status["observedGeneration"])
            for name, status, entry in self._entries_on(cluster)
            if entry["verdict"] == "Reap" and status.get("mode") == "Enforce"
        }

    def _is_reported(self, cluster):
        return any(
            each["type"] == "DeletesVerified" and each["status"] == "False"
            for _, status, _ in self._entries_on(cluster)
            for each in status["conditions"]
        )

    def _check_blind_is_reported(self, sweep):
        last, orders = self._last.get(sweep.policy), sweep.orders
        if sweep.says("Ready") != "True" or sweep.says("RegionsReadable") != "True":
            return
        # A scope looks again at an empty location only now and then, but at once at one that had clusters.
        owed = self._court.world.clusters.values()
        if orders.scope:
            owed = last.entries if last and last.orders == orders else ()
        for cluster in owed:
            if cluster in sweep.entries or cluster.gone or cluster.stranger:
                continue
            steady = all(each.access == "open" for each in cluster.site.standings)
            if (
                steady
                and cluster.created < sweep.started - _SHARED_LISTING
                and all(orders.reaches(cluster, since=0))
            ):
                self._court.fail(
                    "blind but green", f"{sweep.policy} is Ready, and its plan leaves out {cluster}"
                )
