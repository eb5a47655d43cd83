"""A dry run's trial: each figure lies between the least and the most that the truth allows."""

import math
from dataclasses import dataclass, field

from tests.simulation.clock import now
from tests.simulation.world.truth import TERMINAL

_SLACK = 60  # from a listing to its plan


@dataclass
class Watched:
    """A cluster that a written plan would have reaped, at some moment from `earliest` to `latest`."""

    earliest: float
    latest: float
    reason: str
    price: float = 0.0  # the highest that was shown
    last_price: float = 0.0
    surely_billed: float = 0.0
    seen_running: float | None = None  # when the last plan was written, if that showed it RUNNING
    surely_asked: bool = False
    surely_used: bool = False


@dataclass
class Trial:
    since: str
    watched: dict = field(default_factory=dict)
    last_sweep: object = None
    is_exact: bool = True  # this check has seen every one of its plans


class Trials:
    def __init__(self, court):
        self._court = court
        self._trials = {}  # by policy
        self._unseen = set()  # the policies that may have made a plan which was never written

    def on_restart(self):
        self._unseen.update(self._court.desk.policies)

    def on_unwritten_sweep(self, name, started):
        self._unseen.add(name)

    def forget(self, name):
        self._trials.pop(name, None)

    def on_sweep(self, sweep):
        name, shown, trial = sweep.policy, sweep.status.get("trial"), self._trials.get(sweep.policy)
        was_unseen = name in self._unseen
        self._unseen.discard(name)
        if not sweep.orders.dry_run:
            self._trials.pop(name, None)
            return
        if shown is None:
            self._court.fail("trial", f"the dry run {name} has no trial")
            return
        if trial is None or trial.since != shown["since"]:
            if trial and trial.last_sweep.status["observedGeneration"] == sweep.status["observedGeneration"]:
                self._court.fail("trial", f"that of {name} began again, and its spec is the same")
            trial = self._trials[name] = Trial(shown["since"])
        trial.is_exact &= not was_unseen
        self._follow(trial, sweep)
        self._check(trial, name, shown)

    def _follow(self, trial, sweep):
        calm = sweep.started > self._court.weather.calm_since
        for cluster, entry in sweep.entries.items():
            if "outcome" in entry and cluster not in trial.watched:
                # The entry of a failed delete may be an old one, if the cluster cannot be listed now.
                trial.is_exact = False
            elif cluster not in trial.watched and (
                entry["verdict"] == "Reap" or entry["reason"] == "OverBudget"
            ):
                trial.watched[cluster] = Watched(sweep.started, now(), entry["reason"])
            if (watched := trial.watched.get(cluster)) is None:
                continue
            running = entry["state"] == "RUNNING"
            price = float(entry["hourlyCost"])
            lower, watched.last_price = min(price, watched.last_price), price
            watched.price = max(watched.price, price)
            if running and watched.seen_running is not None:
                watched.surely_billed += lower * max(sweep.started - watched.seen_running, 0) / 3600
            # A cluster that is deleted in the middle of a sweep may have no Ray left when it is asked.
            answers = running and cluster.is_up and cluster.dashboard == "answers"
            if calm and answers and cluster.steady_since < sweep.started:
                watched.surely_asked = True
                watched.surely_used |= watched.latest < sweep.started and any(
                    work.began < sweep.started for work in cluster.running_work
                )
            watched.surely_used |= entry["reason"] == "Busy" and not cluster.notebooks
            watched.seen_running = now() if running else None
        trial.last_sweep = sweep

    def _check(self, trial, name, shown):
        all_of = trial.watched.items()
        unused = [(cluster, each) for cluster, each in all_of if not self._may_be_used(cluster, each)]
        most_billed = (
            each.price * (min(now(), cluster.gone_at + _SLACK) - each.earliest) / 3600
            for cluster, each in all_of
            if not each.surely_used
        )
        bounds = {
            "wouldHaveReaped": (len(all_of), len(all_of)),
            "usedAgain": (sum(each.surely_used for _, each in all_of), len(all_of) - len(unused)),
            "unobserved": (
                sum(
                    (
                        cluster.state == "PROVISIONING"
                        if cluster.started is None
                        else cluster.dashboard != "answers"
                    )
                    for cluster, _ in all_of
                ),
                len(all_of) - sum(each.surely_asked for _, each in unused),
            ),
            # Prices are shown to the cent.
            "avoidableDollars": (
                0.97 * sum(each.surely_billed for _, each in unused if trial.is_exact) - 0.01,
                1.03 * sum(most_billed) + 0.01,
            ),
        }
        for figure, (least, most) in bounds.items():
            if not least <= float(shown[figure]) <= (most if trial.is_exact else math.inf):
                self._court.fail(
                    "trial", f"{name} has {figure} {shown[figure]}, not {least:.2f} to {most:.2f}"
                )
        self._court.tally["checked: a trial"] += bool(all_of)
        self._court.tally["checked: a trial with a near miss"] += bool(bounds["usedAgain"][0])

    def _may_be_used(self, cluster, watched):
        since, rows = watched.earliest, self._court.world.records_of(cluster)
        return (
            any(use.ends > since for use in (*cluster.work, *cluster.changes))
            or (watched.reason != "ConnectedIdle" and any(each.ends > since for each in cluster.notebooks))
            or any(max(row.landed, row.created) > since or row.status not in TERMINAL for row in rows)
            or bool(cluster.lease and cluster.lease.holder_left + cluster.lease.ttl > since)
        )
