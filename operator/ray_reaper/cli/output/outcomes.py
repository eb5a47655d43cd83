"""Running a command's sweep: its progress, and the outcome of each delete, even after Ctrl-C."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Outcome
from ray_reaper.api.values.text import counted
from ray_reaper.backends.none import SingleSweep
from ray_reaper.cli.exits import Exit
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.describe import place_of
from ray_reaper.cli.output.problems import SERVICES, Problem
from ray_reaper.cli.output.progress import ListingProgress, showing
from ray_reaper.core.cluster import Identity
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.holds import Holds
from ray_reaper.core.plan import Plan
from ray_reaper.store.history.writer import HistoryWriter
from ray_reaper.sweep.locations import Inventory
from ray_reaper.sweep.services import Cloud

_COLOURS = {Outcome.REAPED: "green", Outcome.STILL_BILLING: "red"}


@dataclass(frozen=True, slots=True)
class Outcomes:
    """What became of a command's deletes. Empty for a preview."""

    decisions: Sequence[Decision] = ()
    results: dict[Identity, Result] = field(default_factory=dict)
    interrupted: bool = False
    history: HistoryWriter | None = None

    def count(self, outcome: Outcome) -> int:
        return sum(result.outcome is outcome for result in self.results.values())

    @property
    def problems(self) -> list[Problem]:
        """Read this after the Cloud is closed, since closing it makes the last try to write history."""
        problems = []
        for cluster in (decision.cluster for decision in self.decisions):
            if (result := self.results[cluster.identity]).unread:
                # A failure of one cluster, or of its Ray, has the cluster's region as its source.
                shared = result.unread in SERVICES and result.unread != "ray"
                source = result.unread if shared else cluster.region
                problems.append(
                    Problem(source, cluster.project, f"{cluster.name} was spared: {result.detail}")
                )
        if self.history and (lost := self.history.unwritten):
            missed = f"`report` and `why` will not know of {counted(lost, 'delete')}"
            problems.append(Problem("store", "", f"{missed}: {self.history.failure or 'see the log'}"))
        return problems

    @property
    def exit(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        return Exit.UNREAD if self.count(Outcome.STILL_BILLING) else Exit.DONE

    def lines(self, spec: PolicySpec) -> Iterator[str]:
        for cluster in (decision.cluster for decision in self.decisions):
            result = self.results[cluster.identity]
            outcome = terminal.bold(result.outcome, _COLOURS.get(result.outcome))
            yield f"  {cluster.name}  {place_of(cluster, spec)}  {outcome}: {terminal.safe(result.detail)}"


async def watch(sweep: SingleSweep, cloud: Cloud, spec: PolicySpec) -> Outcomes:
    """Run the sweep, and give each of its deletes a result, even if the task is cancelled."""
    listing = ListingProgress()
    sweep.inventory = Inventory(progress=listing)

    def describe() -> str:
        if sweep.chosen:
            return f"deleting and verifying: {len(sweep.results)} of {len(sweep.chosen)} ended"
        # Between the plan and the deletes, a drain shows its own progress.
        return "" if sweep.planned else listing.describe()

    try:
        with showing(describe):
            await sweep.run(cloud, spec)
    except asyncio.CancelledError:
        if not sweep.chosen:
            raise
        results = _after_interruption(sweep, cloud.now())
        return Outcomes(list(sweep.chosen.values()), results, interrupted=True, history=cloud.history)
    return Outcomes(list(sweep.chosen.values()), dict(sweep.results), history=cloud.history)


async def watch_preview(cloud: Cloud, spec: PolicySpec, holds: Holds) -> Plan:
    await watch(sweep := SingleSweep.for_preview(holds), cloud, spec)
    return sweep.plan


def _after_interruption(sweep: SingleSweep, now: datetime) -> dict[Identity, Result]:
    why = "interrupted with its delete under way, so it may still be billing: check with `ray-reaper list`"
    unsent = dict.fromkeys(
        sweep.chosen, Result(Outcome.SPARED, "interrupted before its delete was sent", now)
    )
    unverified = dict.fromkeys(sweep.under_way, Result(Outcome.STILL_BILLING, why, now))
    sent = (decision.cluster for identity, decision in sweep.chosen.items() if identity in sweep.under_way)
    under_way = [f"{cluster.name} ({place_of(cluster, sweep.plan.spec)})" for cluster in sent]
    names = f", not verified: {', '.join(under_way)}" if under_way else ""
    terminal.remark("interrupted", f"{counted(len(under_way), 'delete')} under way{names}")
    return unsent | dict(sweep.results) | unverified
