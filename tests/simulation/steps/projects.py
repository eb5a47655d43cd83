"""What happens to projects, and to policies that have many."""

import math
from dataclasses import replace

from tests.simulation.steps.choices import (
    GLOBS,
    LASTS,
    ORDERS,
    PICKS,
    PROJECTS,
    SCOPES,
    hold_for,
    picked,
    step,
    with_scope,
)
from tests.simulation.steps.episodes import episode, policy
from tests.simulation.steps.fleet import leave_a_batch_behind
from tests.simulation.world.projects import DEV, HOME, LAB, ML, RESEARCH, SALES, SCIENCE, TEAM_RESEARCH, Scope
from tests.simulation.world.truth import REGIONS

_CHANGES = (
    *({"parent": folder} for folder in (SCIENCE, RESEARCH, SALES)),
    *({"labelled": each} for each in (False, True)),
)
_BY_AGE = {"registry": False, "max_age": 300}


@step(project=PROJECTS, changes=_CHANGES)
def move_or_relabel_a_project(sim, project, changes):
    sim.do(sim.change_project, project, **changes)


@step(project=PROJECTS, access=("denied", "API off"), seconds=(45, 320, 700))
def shut_us_out_for_a_while(sim, project, access, seconds):
    sim.do(sim.change_project, project, access=access)
    sim.wait(seconds)
    sim.do(sim.change_project, project, access="open")


@step(pick=PICKS, scope=SCOPES)
def give_a_policy_a_scope(sim, pick, scope):
    name = picked(sim.desk.policies, pick)
    sim.do(sim.apply, name, with_scope(sim.desk.current(name), scope))


@step(orders=ORDERS, scope=SCOPES, glob=GLOBS, lasts=LASTS, project=(None, None, ML))
def hold_throughout_a_scope(sim, orders, scope, glob, lasts, project):
    """Or, with `project`, in that one whatever the scope."""
    held = replace(with_scope(orders, scope), holds=hold_for(sim, glob, lasts), holds_project=project)
    if (name := f"{HOME}/wide") not in sim.desk.deleted:
        sim.do(sim.apply, name, held)


@step(size=(1, 3))
def leave_namesakes_behind(sim, size):
    """They have the same names, regions and create times in every project."""
    names = [f"sf-ray-twin-{next(sim.numbers):04}" for _ in range(size)]
    for project in sim.world.sites if len(sim.world.clusters) < 12 else ():
        for name in names:
            cluster = sim.do(sim.world.create, project, REGIONS[0], name, on_delete=2.0)
            sim.do(sim.world.boot, cluster)
            if project == LAB:
                sim.do(sim.world.start_work, cluster, "Serve application", 900)


def _changes_between_plan_and_delete(sim, **changes):
    before = sim.world.sites[DEV].standing
    leave_a_batch_behind(sim, DEV, 1)
    with policy(sim, scope=Scope((RESEARCH,), labelled=True, exclude=(LAB,)), **_BY_AGE):
        sim.wait(290)
        sim.ambushes.appendleft(lambda *_: sim.change_project(DEV, **changes))
        sim.wait(200)
    sim.do(sim.change_project, DEV, parent=before.parent, labelled=before.labelled)


@episode
def a_project_moves_between_plan_and_delete(sim):
    _changes_between_plan_and_delete(sim, parent=SALES)


@episode
def a_project_loses_its_label_between_plan_and_delete(sim):
    _changes_between_plan_and_delete(sim, labelled=False)


@episode
def a_search_fails(sim):
    leave_a_batch_behind(sim, DEV, 1)
    with policy(sim, scope=Scope((ML, RESEARCH)), dry_run=True, **_BY_AGE):
        sim.wait(100)
        sim.trouble("projects", "denied", 1000)
        sim.wait(1000)


def _one_project_has_many_orphans(sim, max_deletes):
    leave_a_batch_behind(sim, LAB, 1)
    leave_a_batch_behind(sim, DEV, 7 * max_deletes, nodes=8)
    with policy(sim, scope=Scope((RESEARCH,)), max_deletes=max_deletes, **_BY_AGE):
        sim.wait(800)


@episode
def one_project_has_many_orphans_and_another_has_one(sim):
    _one_project_has_many_orphans(sim, max_deletes=2)


@episode
def projects_take_turns_at_a_budget_of_one(sim):
    _one_project_has_many_orphans(sim, max_deletes=1)


@episode
def namesakes_differ(sim):
    leave_namesakes_behind(sim, 1)
    with policy(sim, scope=Scope((SCIENCE,)), registry=False, idle_ttl=200):
        sim.wait(700)


@episode
def a_tenant_reaches_past_its_allowance(sim):
    if TEAM_RESEARCH in sim.namespaces:
        leave_namesakes_behind(sim, 1)
        with policy(sim, TEAM_RESEARCH, scope=Scope((SCIENCE,)), **_BY_AGE) as name:
            sim.wait(400)
            sim.do(sim.edit, name, scope=Scope((RESEARCH,)))
            sim.wait(100)


@episode
def a_tenant_holds_everything_in_its_folder(sim):
    if TEAM_RESEARCH in sim.namespaces:
        leave_namesakes_behind(sim, 1)
        held = {"scope": Scope((RESEARCH,)), "holds": (("*", math.inf),), "suspend": True}
        with (
            policy(sim, TEAM_RESEARCH, **held, **_BY_AGE),
            policy(sim, scope=Scope((ML, DEV)), **_BY_AGE),
        ):
            sim.wait(600)
