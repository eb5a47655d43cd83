"""What the owners of policies do to them."""

from dataclasses import replace

from tests.simulation.clock import now
from tests.simulation.steps.choices import (
    GLOBS,
    LASTS,
    ORDERS,
    PAUSES,
    PICKS,
    hold_for,
    one_edit,
    picked,
    step,
)
from tests.simulation.steps.fleet import leave_a_batch_behind
from tests.simulation.world.projects import ALLOWANCES, HOME, LAB, ML, TEAM_LAB, TEAM_ML

TYPOS = {
    "selector": lambda orders: replace(orders, mistyped=True),
    "regions": lambda orders: replace(orders, regions=("us-west1",)),
    "scope": lambda orders: replace(
        orders, project=LAB, scope=orders.scope and orders.scope._replace(exclude=("acme-*",))
    ),
}


@step(policy=PICKS, changes=one_edit)
def edit(sim, policy, changes):
    sim.do(sim.edit, picked(sim.desk.policies, policy), **changes)


@step(policy=PICKS, switch=("dry_run", "suspend", "misspelt"), seconds=PAUSES)
def switch_off_for_a_while(sim, policy, switch, seconds):
    edit(sim, policy, {switch: True})
    sim.wait(seconds)
    edit(sim, policy, {switch: False})


@step(policy=PICKS, typo=sorted(TYPOS), serves_for=(0, 260))
def mistype_for_one_sweep(sim, policy, typo, serves_for):
    """Each Serve application is deleted just as the typing error is mended, and so leaves no trace."""
    name = picked(sim.desk.policies, policy)
    orders = sim.desk.current(name)
    for cluster in list(sim.world.clusters.values()) if serves_for else ():
        sim.do(sim.world.start_work, cluster, "Serve application", serves_for + 20)
    sim.wait(serves_for)
    sim.do(sim.apply, name, TYPOS[typo](orders))
    sim.wait(20)
    sim.do(sim.apply, name, orders)


@step(policy=PICKS, glob=GLOBS, lasts=LASTS)
def hold(sim, policy, glob, lasts):
    edit(sim, policy, {"holds": hold_for(sim, glob, lasts)})


@step(policy=PICKS, opens_in=(None, -1, 3), minutes=(2, 600))
def set_a_window(sim, policy, opens_in, minutes):
    opens = (int(sim.do(now)) // 60 + (opens_in or 0)) * 60
    edit(sim, policy, {"window": None if opens_in is None else (opens, opens + minutes * 60)})


@step(orders=ORDERS)
def add_or_delete_an_overlapping_policy(sim, orders):
    if len(sim.desk.policies) == 1:
        sim.do(sim.apply, f"{HOME}/other-{next(sim.numbers)}", orders)
    else:
        sim.do(sim.delete_policy, sim.desk.policies[1])


@step(
    tenant=(TEAM_ML, TEAM_ML, TEAM_LAB),
    orders=ORDERS,
    glob=GLOBS,
    lasts=LASTS,
    twist=(None, "strays", "unseen"),
)
def hold_as_a_tenant(sim, tenant, orders, glob, lasts, twist):
    """The policy may then stray to a project that it may not name, or be one that the operator cannot see."""
    name, project = f"{tenant}/theirs", ALLOWANCES[tenant][0]
    if tenant in sim.namespaces and name not in sim.desk.deleted:
        if twist == "unseen":
            sim.do(sim.set_forbidden, tenant, True)
        sim.do(sim.apply, name, replace(orders, project=project, holds=hold_for(sim, glob, lasts)))
        leave_a_batch_behind(sim, project, 1)
        if twist == "strays":
            sim.wait(20)
            sim.do(sim.edit, name, project=LAB if project == ML else ML)


@step(seconds=PAUSES)
def pause_for_a_while(sim, seconds):
    sim.do(sim.set_pause, True)
    sim.wait(seconds)
    sim.do(sim.set_pause, False)


@step(policy=PICKS, times=(1, 4))
def request_sweeps(sim, policy, times):
    for _ in range(times):
        sim.do(sim.request_sweep, picked(sim.desk.policies, policy), str(next(sim.numbers)))
        sim.wait(2)
