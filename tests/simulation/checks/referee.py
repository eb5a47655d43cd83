"""The safety invariants. It sees what anyone outside the operator could: calls, statuses and logs."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tests.simulation.checks.brakes import check_entitled
from tests.simulation.checks.court import EVIDENCE_GAP, GATE_GAP, Account, Delete
from tests.simulation.checks.harm import Deletion, harms_of
from tests.simulation.checks.use import check_unused, has_proof, note_signs_of_life
from tests.simulation.clock import moment_of, now
from tests.simulation.process import PROCESS
from tests.simulation.world.orders import secret_of
from tests.simulation.world.projects import NUMBERS, id_of

_LONGEST_WRITE = 60.0
_A_MINUTE = {"delete": 30, "other": 300}
REAP_REASONS = (
    "RunFinished",
    "MaxAgeExceeded",
    "Idle",
    "ConnectedIdle",
    "Superseded",
    "NoHeader",
    "LeaseReleased",
    "LeaseLapsed",
)
_CONDEMNED = (*REAP_REASONS, "Confirming", "OutsideWindow", "OverBudget")


class Span(NamedTuple):
    started: float
    ended: float


@dataclass(eq=False)
class Allowance:
    """What one written plan lets its policy delete."""

    at: float
    generation: int
    clusters: set
    left: int


class Referee:
    def __init__(self, court):
        self._court, self._world, self._tally, self._fail = court, court.world, court.tally, court.fail
        self._accounts = defaultdict(Account)

    def on_restart(self):
        # A plan may have been written, and its process have died before it could say so.
        for name, account in self._accounts.items():
            account.stopping.clear()
            self.on_unwritten_sweep(name, now() - _LONGEST_WRITE)

    def forget(self, name):
        account = self._accounts[name]
        account.known_work, account.last_life, account.store_was_away = set(), {}, -math.inf

    def on_call(self, kind, project, region):
        process = PROCESS.get()
        # Until an answer has given a project's number, nobody can know that its id shares that quota.
        calls = process.calls[kind, NUMBERS[project] if project in process.told else project, region]
        calls.append(moment := now())
        while calls[0] <= moment - 60:
            calls.popleft()
        if len(calls) > _A_MINUTE[kind]:
            self._fail("rate limit", f"{len(calls)} {kind} calls to {region} of {project} in a minute")
        if len(calls) == _A_MINUTE[kind]:
            self._tally[f"reached: the {kind} rate limit"] += 1

    def on_unwritten_sweep(self, name, started):
        account = self._accounts[name]
        account.dry_run = False  # confirmations may have restarted at this very sweep
        for cluster in self._world.clusters.values():
            account.agreed[cluster].append(Span(started, now()))

    def on_sweep(self, sweep):
        account, orders, span = self._accounts[sweep.policy], sweep.orders, Span(sweep.started, now())
        if account.dry_run and not orders.dry_run:
            account.agreed.clear()
        account.dry_run = orders.dry_run
        for cluster, entry in sweep.entries.items():
            if entry["reason"] in _CONDEMNED or "outcome" in entry:
                account.agreed[cluster].append(span)
            else:
                account.agreed.pop(cluster, None)
            if "outcome" not in entry:
                self._tally[f"plan: {entry['reason']}"] += 1
                self._note_near_miss(sweep, cluster, entry["reason"])
                self._check_entry(account, sweep, cluster, entry)
        if sweep.started > self._court.weather.calm_since:
            self._check_late_ends(account, sweep)
        reapable = {cluster for cluster, entry in sweep.entries.items() if entry["verdict"] == "Reap"}
        if reapable and sweep.status["mode"] == "Enforce":
            generation = sweep.status["observedGeneration"]
            account.allowances.append(Allowance(now(), generation, reapable, orders.max_deletes))

    def on_status(self, name, status):
        account = self._accounts[name]
        if any(each["type"] == "Ready" and each["status"] != "Unknown" for each in status["conditions"]):
            self._court.desk.acknowledge(name, status["observedGeneration"])
        for entry in status["recentDeletes"]:
            key = self._world.cluster_of(entry), entry["outcome"], entry["endTime"]
            if key not in account.results:
                account.results.add(key)
                self._on_result(account, key[0], entry)
        total = status.get("summary", {}).get("reapedTotal", 0)
        if total > (gone := sum(cluster.gone for cluster in account.accepted)):
            self._fail("counted but not gone", f"{name} counts {total}, and {gone} of its deletes are gone")

    def on_audit(self, line):
        process, name = PROCESS.get(), line["policy"]
        _, number, _, region, _, short_name = line["resourceName"].split("/")
        cluster = self._world.history[id_of(number), region, short_name, line["createTime"]]
        if line["event"] == "delete.started":
            if earlier := process.under_way.get(cluster):
                self._fail("started twice", f"{cluster} is already being deleted by {earlier[0]['policy']}")
            planned_at = 0 if process.errand else self._spend(name, line["generation"], cluster)
            process.under_way[cluster] = line, planned_at
            self._tally["deleted by: a command" if process.errand else f"deleted for: {line['reason']}"] += 1
        else:
            process.under_way.pop(cluster, None)
            self._check_outcome(account := self._accounts[name], cluster, line["outcome"])
            if "the delete was accepted" in line["message"] and cluster.state == "STOPPING":
                account.stopping.add(cluster)
            elif cluster in account.stopping and cluster.gone:
                account.stopping.remove(cluster)
                self._tally[f"reached: a late end, as {line['outcome']}"] += 1
            if line["outcome"] == "Reaped":
                account.verified.append(now())
        return cluster

    def on_delete(self, meant, target):
        """Judge a delete as it leaves. Return what to call if Vertex AI takes it."""
        process = PROCESS.get()
        if meant not in process.under_way:
            self._fail("unaudited", f"no audit line came before the delete of {meant}")
            return lambda: None
        line, planned_at = process.under_way[meant]
        name, account = line["policy"], self._accounts[line["policy"]]
        orders = process.errand.orders if process.errand else process.desk.orders_of(name, line["generation"])
        gated, checked = max(planned_at, now() - GATE_GAP), max(planned_at, now() - EVIDENCE_GAP)
        self._judge(Delete(process, line, orders.for_cluster(meant), account, meant, gated, checked), target)
        return partial(account.accepted.add, meant)

    def verified_by(self, name, before):
        return sum(at < before for at in self._accounts[name].verified)

    def _judge(self, delete, target):
        court, fail = self._court, self._fail
        check_entitled(court, delete)
        if target is delete.cluster:
            check_unused(court, delete)
            for harm, excuse in harms_of(
                Deletion(self._world, target, delete.process, delete.orders, delete.flags)
            ):
                if excuse:
                    self._tally[f"excused: {excuse}"] += 1
                else:
                    fail(harm.kind, f"{delete}: {harm.cause}, since {harm.since:.0f}s")
        elif target and target.created <= delete.gated:
            fail("wrong cluster", f"a delete meant for {delete.cluster} was sent to {target}")

    def _spend(self, name, generation, cluster):
        """Count the delete against the earliest plan with budget left, and return when that was written."""
        plans = [a for a in self._accounts[name].allowances if a.generation == generation]
        plans = [plan for plan in plans if cluster in plan.clusters]
        if not plans:
            self._fail("unplanned", f"no written plan of {name} that enforces lists {cluster} as Reap")
        elif (plan := next((plan for plan in plans if plan.left), None)) is None:
            self._fail("over budget", f"{name} deletes {cluster} past limits.maxDeletes")
        else:
            plan.left -= 1
            plan.clusters.remove(cluster)
        return plans[0].at if plans else now()

    def _check_late_ends(self, account, sweep):
        for cluster in account.stopping:
            in_view = all(sweep.orders.reaches(cluster, since=0)) and cluster.site.standing.access == "open"
            if in_view and cluster.gone_at < sweep.started - GATE_GAP:
                self._fail(
                    "no outcome", f"{cluster} went after its delete, and {sweep.policy} has not said so"
                )

    def _note_near_miss(self, sweep, cluster, reason):
        """Count the clusters that only a record, or a refused write, keeps."""
        if reason == "LeaseUnknown" and cluster.lease.has_holder and not cluster.lease.is_held:
            self._tally["reached: a living holder whose writes are refused"] += (
                sweep.says("StoreReadable") == "False"
            )
        if reason == "WithinTTL" and (ttl := sweep.orders.for_cluster(cluster).idle_ttl) and cluster.started:
            recent = {use.kind for use in (*cluster.work, *cluster.changes) if use.ends > now() - ttl}
            if len(recent) == 1 and cluster.started < now() - ttl:
                self._tally[f"reached: an idleTTL that runs from a {recent.pop()}"] += 1

    def _check_entry(self, account, sweep, cluster, entry):
        reason, message, orders = entry["reason"], entry["message"], sweep.orders
        if cluster.work:
            note_signs_of_life(account, sweep, cluster)
        if reason == "StoreUnavailable":
            account.store_was_away = sweep.started
        elif reason == "Protected" and "a secret of" in message and secret_of(cluster.project) not in message:
            self._fail("another project's hold", f"{sweep.policy} says of {cluster}: {message}")
        elif entry["verdict"] == "Reap":
            sweeps = account.agreed[cluster]
            confirmed = (
                len(sweeps) >= orders.confirmations and now() - sweeps[0].started >= orders.warn_before
            )
            proven = reason in ("RunFinished", "LeaseReleased") and has_proof(self._world, orders, cluster)
            # If its dashboard hangs, even a proven end needs confirmations.
            proven = proven and not (
                cluster.is_up and cluster.dashboard == "hangs" and cluster.started < sweep.started
            )
            if not (confirmed or proven):
                self._fail("unconfirmed", f"{cluster} is {reason} after only {sweeps}")

    def _on_result(self, account, cluster, entry):
        self._tally[f"outcome: {entry['outcome']}"] += 1
        self._check_outcome(account, cluster, entry["outcome"])
        found = entry["message"].partition("a second look found ")[2].partition(":")[0]
        if entry["outcome"] == "Spared" and found:
            self._tally["reached: a second look that disagrees"] += 1
            ended = moment_of(entry["endTime"])
            # A sweep that was under way at the time may count as the first.
            account.agreed[cluster] = [sweep for sweep in account.agreed[cluster] if sweep.ended >= ended]
            if found == "Busy":
                account.known_work.update(w for w in cluster.running_work if w.began <= ended + 1)

    def _check_outcome(self, account, cluster, outcome):
        if outcome in ("Reaped", "AlreadyGone", "Replaced") and not cluster.gone:
            self._fail("counted but not gone", f"{cluster} is reported as {outcome}, and is {cluster.state}")
        if outcome == "Reaped" and cluster not in account.accepted:
            self._fail("counted but not ours", f"{cluster} is reported as Reaped, and took no delete")
