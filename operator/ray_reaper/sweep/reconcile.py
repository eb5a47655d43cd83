"""The one reconcile. The operator, `sweep`, the commands and the library differ only in the backend."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial, reduce
from typing import Any

from ray_reaper.api.status import Mode
from ray_reaper.core.cluster import Identity
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.case import Case, open_cases
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import Plan, PlanContext, make_plan
from ray_reaper.core.rules import Ruling, kept_without_ray
from ray_reaper.core.state.record import location_of
from ray_reaper.core.state.trial import mark_of
from ray_reaper.sweep.backend import Backend, Order
from ray_reaper.sweep.delete import Deleter
from ray_reaper.sweep.follow_up import end_late, verify_accepted
from ray_reaper.sweep.gather import gather_evidence, ray_for_plan, sources_before_ray
from ray_reaper.sweep.large_fleets import off_the_loop
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.result import PAUSED, Pause, SweepResult
from ray_reaper.sweep.search import find_projects


async def reconcile(order: Order, backend: Backend, next_sweep: datetime | None = None) -> SweepResult:
    """Return once the plan is committed. Its deletes go on in `backend.ledger.deletes`."""
    ledger, claims = backend.ledger, backend.ledger.shared.claims
    started = ledger.cloud.now()
    facts, kept = await _observe(order, backend)
    plan = await _decide(order, backend, facts, kept, started, next_sweep)

    # A plan that was made in a thread may not know of another policy's latest deletes.
    free = [d for d in plan.due if d.cluster.identity not in claims.under_way.keys() | claims.gone]
    unstarted = {d.cluster.identity for d in free} if ledger.result.mode is Mode.ENFORCE else set()
    for identity in (decision.cluster.identity for decision in plan.reapable):
        if identity in unstarted or identity in claims.under_way:
            claims.follow(identity, ledger.no_longer_due)
    try:
        deleter = Deleter(order, backend)
        for decision in await backend.commit(replace(plan, due=free)):
            unstarted.discard(decision.cluster.identity)
            _start(ledger, deleter.delete(decision), decision.cluster.name)
    finally:
        for identity in unstarted:
            ledger.release(identity)
    return ledger.result


def resume(ledger: Ledger, timeout: timedelta) -> None:
    """Verify the deletes that an earlier process left accepted. Nothing is sent again."""
    for identity, record in ledger.state.records.items():
        if record.delete and record.delete.accepted and not record.billing:
            ledger.shared.claims.settle(identity)
            _start(ledger, verify_accepted(ledger, identity, record, timeout), identity[0])


async def _observe(order: Order, backend: Backend) -> tuple[Facts, dict[Identity, Ruling]]:
    """Return the facts, and the rulings on the clusters that a command keeps without asking Ray."""
    spec, ledger = order.spec, backend.ledger
    found = await find_projects(ledger.cloud, spec, since=ledger.inventory.requested_at)
    recorded = {location_of(identity, record) for identity, record in ledger.state.records.items()}
    # Clusters before runs: the other way round, a run launched in between would seem to have no header.
    facts = backend.after_listing(await ledger.inventory.list_clusters(ledger.cloud, spec, found, recorded))
    # One source after another, because each answer can settle a cluster and save asking the next.
    cases, opened_on = list[Case](), None
    for source in sources_before_ray(spec, ledger, backend.remembers):
        if facts != opened_on:  # a source that had nothing to add leaves the cases as they are
            opened_on, opening = facts, open_cases(spec, facts, backend.holds())
            cases = await off_the_loop(len(facts.resources), partial(list, opening))
        facts = await gather_evidence([source], cases, facts)

    # A policy that remembers asks every Ray, since a later verdict may need to know of today's work.
    kept = dict[Identity, Ruling]()
    if not backend.remembers:
        opening = open_cases(spec, replace(facts, now=ledger.cloud.now()), backend.holds())
        kept = await off_the_loop(len(facts.resources), partial(kept_without_ray, opening))
    undecided = [case for case in cases if case.cluster.identity not in kept]
    return await gather_evidence([ray_for_plan(ledger)], undecided, facts), kept


async def _decide(
    order: Order,
    backend: Backend,
    facts: Facts,
    kept: dict[Identity, Ruling],
    started: datetime,
    next_sweep: datetime | None,
) -> Plan:
    """Make the plan, and enter it in the ledger."""
    spec, ledger, claims = order.spec, backend.ledger, backend.ledger.shared.claims
    pause = await backend.read_pause() or _store_pause(facts, ledger.result)
    mode = Mode.PAUSED if pause else Mode.DRY_RUN if spec.dry_run else Mode.ENFORCE
    generation, earlier = order.author.generation or 0, ledger.result.outcomes
    # If the pause could not be read, it is not known to have begun or ended.
    paused = pause is not None and (pause.reason == PAUSED or ledger.state.paused)
    context = PlanContext(ledger.state, generation, mode, paused, set(claims.under_way), set(claims.gone))
    facts = replace(facts, now=ledger.cloud.now(), unwritable=ledger.result.unwritable)
    remembered = context if backend.remembers else None
    planner = partial(make_plan, spec, facts, built_in_prices(), backend.holds(), remembered, kept)

    meanwhile = ledger.meanwhile = []
    try:
        plan = await off_the_loop(len(facts.resources), planner)
    finally:
        ledger.meanwhile = None
    ledger.keeps_news = backend.remembers and spec.notify is not None
    state = reduce(lambda state, transition: transition(state), meanwhile, plan.state)
    ledger.set(
        replace(
            ledger.result,
            state=state if ledger.keeps_news else replace(state, news=()),
            plan=plan,
            halt=None,
            starting=None,
            generation=generation,
            request=order.request,
            started=started,
            next_sweep=next_sweep,
            mode=mode,
            pause=pause,
            outcomes={key: end for key, end in ledger.result.outcomes.items() if end is not earlier.get(key)},
        )
    )
    _report(plan, ledger)
    return plan


def _store_pause(facts: Facts, last: SweepResult) -> Pause | None:
    if isinstance(facts.store, Failure):
        # A pause that was read from the store stays in force while the store cannot be read.
        return last.pause if last.pause and last.pause.in_store else None
    return Pause(PAUSED, facts.store_pause, in_store=True) if facts.store_pause else None


def _report(plan: Plan, ledger: Ledger) -> None:
    ledger.announce(plan.changes)
    for identity, record in plan.late_ends:
        end_late(ledger, identity, record)
    # The lines go before the state: after a crash, a repeated line is harmless and a lost one is not.
    if history := ledger.cloud.history:
        for line in plan.lines:
            history.add(line)
        ledger.write_usage()
        if plan.spec.dry_run and (trial := plan.state.trial) and trial.would_have_reaped:
            history.mark_trial(plan.state.policy, trial.since, mark_of(plan.state, plan.facts.now))


def _start(ledger: Ledger, delete: Coroutine[Any, Any, None], name: str) -> None:
    task: asyncio.Task[None] = ledger.shared.tasks.start(delete, f"the delete of {name}")
    ledger.deletes.add(task)
    task.add_done_callback(ledger.deletes.discard)
