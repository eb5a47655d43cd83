"""The one sweep. The operator, the commands and the library differ only in the host and the observer."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.case import open_cases
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.plan import History, Plan, make_plan
from ray_reaper.sweep.delete import Deleter
from ray_reaper.sweep.gather import gather_evidence, sources_for_plan
from ray_reaper.sweep.host import DeleteObserver, SweepHost
from ray_reaper.sweep.large_fleets import compute, is_large
from ray_reaper.sweep.locations import find_projects
from ray_reaper.sweep.services import Cloud

_TRIES_IN_A_THREAD = 3


async def sweep(cloud: Cloud, spec: PolicySpec, host: SweepHost, observer: DeleteObserver) -> Plan:
    """Return the plan once each of its deletes has an outcome."""
    found = await find_projects(cloud, spec, since=host.inventory.requested_at)

    # Clusters before runs: the other way round, a run launched in between would seem to have no header.
    facts = await host.inventory.list_clusters(cloud, spec, found)

    # One source after another, because each answer can settle a cluster and save asking the next.
    for source in sources_for_plan(cloud, spec, host.holds(), await host.recall() is not None):
        cases = open_cases(spec, facts, host.holds())
        facts = await gather_evidence([source], await compute(facts, partial(list, cases)), facts)

    # Nothing is awaited from the latest history to the record, so no other sweep can plan the same deletes.
    plan = await _plan_by_latest_history(cloud, spec, facts, host)
    due = await host.record(plan)

    deleter = Deleter(cloud, spec, host, observer)
    await asyncio.gather(*map(deleter.delete, due))
    return plan


async def _plan_by_latest_history(cloud: Cloud, spec: PolicySpec, facts: Facts, host: SweepHost) -> Plan:
    def planner(history: History | None) -> Callable[[], Plan]:
        current = replace(facts, now=cloud.now())
        return partial(make_plan, spec, current, built_in_prices(), host.holds(), history)

    history = await host.recall()
    # Deletes go on while a thread plans. If they change the history, that plan is thrown away.
    for _ in range(_TRIES_IN_A_THREAD if is_large(facts) else 0):
        plan = await compute(facts, planner(history))
        planned_by, history = history, await host.recall()
        if history == planned_by:
            return plan
    return planner(history)()
