"""A reaper that cannot do its job never looks healthy, whatever the weather."""

from collections import defaultdict

from tests.simulation.clock import now
from tests.simulation.process import PROCESS
from tests.simulation.world.orders import DELETE_TIMEOUT

_SHARED_LISTING = 6  # a sweep may use a listing that began so long before it
_RETRIED_FOR = 60
_UNREAD = ("StoreUnavailable", "RegistryUnavailable", "LeaseUnknown", "RayUnreachable")


class Honesty:
    def __init__(self, court):
        self._court = court
        self._due = defaultdict(dict)  # by policy, then cluster: since when it has waited for its delete
        self._last = {}  # by policy, its last sweep
        self._first = {}  # by policy, when this process first swept it
        self._spared = set()

    def on_restart(self):
        self._due.clear()
        self._last.clear()
        self._first.clear()

    def on_unwritten_sweep(self, name, started):
        self._due.pop(name, None)
        self._last.pop(name, None)

    def on_status(self, name, status):
        if status.get("mode") != "Enforce":  # nothing is due under a policy that is stalled or paused
            self._due.pop(name, None)
        for entry in status["recentDeletes"]:
            found = entry["message"].partition("a second look found ")[2].partition(":")[0]
            key = self._court.world.cluster_of(entry), entry["endTime"]
            if found and found not in _UNREAD and key not in self._spared:
                self._spared.add(key)
                self.on_dealt_with(key[0])

    def on_dealt_with(self, cluster):
        """A wait ends when any policy sends the delete, sees it end, or finds the cluster wanted."""
        for due in self._due.values():
            due.pop(cluster, None)

    def on_sweep(self, sweep):
        self._check_stuck_is_reported(sweep)
        self._check_blind_is_reported(sweep)
        self._check_refused_writes_are_reported(sweep)
        self._last[sweep.policy] = sweep

    def _check_stuck_is_reported(self, sweep):
        before = self._due.pop(sweep.policy, {})
        if any(each["reason"] == "MemoryFull" for each in sweep.status["conditions"]):
            return  # it is not Ready, and may have no room to note since when a delete is due
        for cluster, entry in sweep.entries.items() if sweep.status["mode"] == "Enforce" else ():
            if entry["verdict"] == "Reap" and cluster not in PROCESS.get().under_way:
                since = self._due[sweep.policy][cluster] = before.get(cluster, now())
                if sweep.started - since > DELETE_TIMEOUT + 1:
                    self._court.tally["reached: a delete that does not start"] += 1
                    if sweep.says("DeletesVerified") != "False":
                        self._court.fail(
                            "silently stuck", f"{sweep.policy} has had {cluster} due since {since:.0f}s"
                        )

    def _check_refused_writes_are_reported(self, sweep):
        # A refusal shows only once a write has been tried, and retried. A new policy has not had the time.
        has_tried = now() - self._first.setdefault(sweep.policy, now()) > _RETRIED_FOR
        if (last := self._last.get(sweep.policy)) and has_tried and sweep.says("StoreReadable") == "True":
            since = min(last.started, now() - sweep.orders.interval - _RETRIED_FOR)
            for spell in self._court.world.spells:
                if (
                    spell.cause == "store writes"
                    and spell.is_total
                    and spell.since < since < now() < spell.until
                ):
                    self._court.fail(
                        "blind but green", f"{sweep.policy} does not say that writes are refused"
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
